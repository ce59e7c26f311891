"""Agglomeration of adjacent clusters, in increasing order of their estimated separation."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.methods.auto.cluster_state import FIRST, SECOND, ClusterState, build_state, merge_pair
from bregma.methods.auto.graph import NeighborGraph
from bregma.methods.auto.network import Network, compute_logit
from bregma.methods.auto.pair_features import (
    PAIR_FEATURE_COUNT,
    PairWorkspace,
    allocate_workspace,
    compute_pair_features,
)
from bregma.runtime.jit import kernel

# Below this logit a merge is safe, so the pairs that earlier merges changed need no new test first.
_SAFE_LOGIT = -2.5


class PairTests(NamedTuple):
    """A ring buffer of pair tests: the merge count and the two clusters, and the features."""

    subjects: IndexArray  # (capacity, 3)
    features: FloatArray  # (capacity, PAIR_FEATURE_COUNT)


class MergeSequence(NamedTuple):
    """The initial `labels`, and for each merge its two clusters and its logit of separation."""

    labels: IndexArray  # (row_count,)
    merges: IndexArray  # (k - 1, 2); the second cluster is merged into the first
    logits: FloatArray  # (k - 1,)


def allocate_tests(capacity: int) -> PairTests:
    """Allocate a buffer that retains the last `capacity` pair tests. Unused subjects are -1."""
    return PairTests(np.full((capacity, 3), -1), np.empty((capacity, PAIR_FEATURE_COUNT)))


@kernel
def _run_merges(
    graph: NeighborGraph,
    state: ClusterState,
    network: Network,
    workspace: PairWorkspace,
    tests: PairTests,
    pair_logits: FloatArray,
    is_stale: BoolArray,
    merges: IndexArray,
    merge_logits: FloatArray,
    min_size: int,
) -> None:
    """Test all pairs, then make `len(merges)` merges. A changed pair is tested again lazily."""
    pairs, sizes = state.pairs, state.sizes
    merge_count, test_count, best = 0, 0, -1
    while True:
        start, stop = (0, len(pairs)) if best < 0 else (best, best + 1)
        for pair in range(start, stop):
            first, second = pairs[pair, FIRST], pairs[pair, SECOND]
            if is_stale[pair] and first >= 0:
                index = test_count % len(tests.features)
                test_count += 1
                subject, features = tests.subjects[index], tests.features[index]
                subject[0], subject[1], subject[2] = merge_count, first, second
                compute_pair_features(graph, state, pair, workspace, features)
                logit = compute_logit(network, features)
                if min(sizes[first], sizes[second]) < min_size:
                    logit = min(logit - 4, _SAFE_LOGIT + logit / 100 - 1)
                pair_logits[pair], is_stale[pair] = logit, False
        if merge_count == len(merges):
            return
        is_current = best < 0
        while merge_count < len(merges):
            best, best_logit = -1, np.inf
            for pair in range(len(pairs)):
                if pair_logits[pair] < best_logit and pairs[pair, FIRST] >= 0:
                    best, best_logit = pair, pair_logits[pair]
            if best_logit > _SAFE_LOGIT and not is_current:
                best = -1
                break
            if is_stale[best]:
                break
            first = pairs[best, FIRST]
            merges[merge_count, 0], merges[merge_count, 1] = first, pairs[best, SECOND]
            merge_logits[merge_count] = best_logit
            merge_pair(state, best)
            merge_count += 1
            is_current = False
            for other in range(len(sizes)):
                if state.pair_indices[first, other] >= 0:
                    is_stale[state.pair_indices[first, other]] = True


def _merge_pairs(
    graph: NeighborGraph,
    state: ClusterState,
    network: Network,
    tests: PairTests,
    merge_count: int,
    min_size: int = 0,
) -> tuple[FloatArray, MergeSequence]:
    pair_logits, is_stale = np.empty(len(state.pairs)), np.ones(len(state.pairs), np.bool_)
    merges, logits = np.empty((merge_count, 2), np.int64), np.empty(merge_count)
    workspace = allocate_workspace(graph.rows.shape[1])
    min_size = max(min_size, min(5, 2 + len(graph.rows) // 30))
    _run_merges(
        graph, state, network, workspace, tests, pair_logits, is_stale, merges, logits, min_size
    )
    return pair_logits, MergeSequence(state.labels, merges, logits)


def score_pairs(
    graph: NeighborGraph, state: ClusterState, network: Network
) -> tuple[FloatArray, FloatArray]:
    """Compute the logit of separation and the features of each adjacent pair of `state`."""
    tests = allocate_tests(len(state.pairs))
    return _merge_pairs(graph, state, network, tests, 0)[0], tests.features


def merge_clusters(
    graph: NeighborGraph,
    labels: IndexArray,
    network: Network,
    tests: PairTests | None = None,
    min_size: int = 0,
) -> MergeSequence:
    """Merge the clusters of `labels` until one remains, recording the pair tests in `tests`.

    Clusters of fewer than `min_size` rows are merged before any pair that may be separated.
    """
    state = build_state(graph, labels)
    return _merge_pairs(
        graph, state, network, tests or allocate_tests(1), len(state.sizes) - 1, min_size
    )[1]


@kernel
def _renumber_labels(labels: IndexArray, numbers: IndexArray) -> None:
    cluster_count = 0
    for row in range(len(labels)):
        if numbers[labels[row]] == 0:
            cluster_count += 1
            numbers[labels[row]] = cluster_count
        labels[row] = numbers[labels[row]] - 1


def renumber_labels(labels: IndexArray, k: int) -> IndexArray:
    """Renumber `labels`, which are below `k`, in place in order of first appearance."""
    _renumber_labels(labels, np.zeros(k, np.int64))
    return labels


def cut_sequence(sequence: MergeSequence, k: int) -> IndexArray:
    """Compute the labels at the step of `sequence` with `k` clusters, or at its start if fewer."""
    roots = np.arange(len(sequence.merges) + 1)
    merges = sequence.merges[: max(len(roots) - k, 0)]
    roots[merges[:, 1]] = merges[:, 0]
    for _ in range(len(merges).bit_length()):
        roots = roots[roots]
    return renumber_labels(roots[sequence.labels], len(roots))
