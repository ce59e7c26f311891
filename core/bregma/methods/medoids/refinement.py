"""Medoid swaps over all rows, with distances computed on demand."""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.methods.medoids.assignment import (
    MIN_RELATIVE_GAIN,
    compute_distances,
    compute_loss,
    map_cross_distances,
    reassign_rows,
)
from bregma.methods.medoids.swap_kernels import MedoidState, fill_swap_changes, find_best_swap
from bregma.runtime.progress import track_stage

_MIN_SHORTLIST_SIZE = 256
_CANDIDATES_PER_CLUSTER = 4
_CENTRALITY_SAMPLE_SIZE = 512
# Restricted candidates give no exact optimum, so their search stops at this gain per round.
_RESTRICTED_TOLERANCE = 1e-4


def refine_medoids(
    pairs: Pairs, state: MedoidState, max_pair_count: int, rng: np.random.Generator
) -> None:
    """Lower the loss of `state` in place, in rounds that evaluate about `max_pair_count` distances.

    A round scores candidates in parallel, then swaps eagerly among the best. If all rows can be
    candidates, the result is a local optimum of swaps.
    """
    row_count, k = len(pairs), len(state.medoids)
    is_exhaustive = row_count**2 <= max_pair_count
    shortlist_size = max(_MIN_SHORTLIST_SIZE, _CANDIDATES_PER_CLUSTER * k)
    candidate_count = max(max_pair_count // row_count // 4, _CANDIDATES_PER_CLUSTER * k)
    progress = 0.0
    while loss := compute_loss(state):
        if is_exhaustive:
            candidates = np.arange(row_count)
        else:
            candidates = _select_candidates(pairs, state, candidate_count, rng)
        with track_stage(progress, progress := (1 + progress) / 2):
            changes = _score_candidates(pairs, state, candidates)
        if changes.min() >= -MIN_RELATIVE_GAIN * loss:
            return
        shortlist = candidates[np.argsort(changes, kind="stable")[:shortlist_size]]
        while _sweep_candidates(pairs, state, shortlist) and is_exhaustive:
            pass
        if compute_loss(state) >= loss * (1 if is_exhaustive else 1 - _RESTRICTED_TOLERANCE):
            return


def _score_candidates(pairs: Pairs, state: MedoidState, candidates: IndexArray) -> FloatArray:
    """Compute the change in the loss from each candidate's best swap."""

    def score_chunk(rows: IndexArray, start_column: int, chunk: FloatArray) -> FloatArray:
        changes = np.empty(len(rows))
        fill_swap_changes(state, rows, chunk, np.empty(len(state.medoids)), changes)
        return changes

    return np.concatenate(map_distance_chunks(pairs, candidates, score_chunk))


def _sweep_candidates(pairs: Pairs, state: MedoidState, candidates: IndexArray) -> bool:
    """Apply each candidate's best swap if it lowers the loss. Return whether any did."""
    removal_costs, has_swapped = np.empty(len(state.medoids)), False
    threshold = -MIN_RELATIVE_GAIN * compute_loss(state)
    for start in range(0, len(candidates), 8):
        block = candidates[start : start + 8]
        for candidate, distances in zip(block, compute_distances(pairs, block), strict=True):
            cluster, change = find_best_swap(state, candidate, distances, removal_costs)
            if change < threshold:
                state.medoids[cluster], has_swapped = candidate, True
                is_stale = (state.nearest == cluster) | (state.second == cluster)
                is_stale |= distances[: len(pairs)] < state.second_distances
                reassign_rows(pairs, state, np.flatnonzero(is_stale))
    return has_swapped


def _select_candidates(
    pairs: Pairs, state: MedoidState, candidate_count: int, rng: np.random.Generator
) -> IndexArray:
    """Select each cluster's most central rows, and a quarter as many rows drawn by their loss."""
    losses = state.weights * state.nearest_distances
    selected = [rng.choice(len(pairs), candidate_count // 4, p=losses / losses.sum())]
    order, sizes = np.argsort(state.nearest, kind="stable"), np.bincount(state.nearest)
    for members in filter(len, np.split(order, np.cumsum(sizes)[:-1])):
        sums = _estimate_distance_sums(pairs, members, state.weights[members], rng)
        selected.append(members[np.argsort(sums, kind="stable")[: candidate_count // len(sizes)]])
    return np.unique(np.concatenate(selected))


def _estimate_distance_sums(
    pairs: Pairs, members: IndexArray, weights: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Estimate, up to a factor, each member's weighted sum of distances to `members`."""
    targets = members
    if len(members) > _CENTRALITY_SAMPLE_SIZE:
        targets = rng.choice(members, _CENTRALITY_SAMPLE_SIZE, p=weights / weights.sum())
        weights = np.ones(len(targets))
    sums = map_cross_distances(
        pairs,
        members,
        targets,
        lambda _, chunk: np.einsum("ij,j", chunk[:, : len(weights)], weights),
    )
    return np.concatenate(sums)
