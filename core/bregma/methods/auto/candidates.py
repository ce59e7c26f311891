"""The partitions that compete: cuts of the density hierarchy, Gaussian mixtures and k-means."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.gaussians import (
    agglomerate_cells,
    find_cells,
    refine_centers,
    refine_mixture,
)
from bregma.methods.auto.graph import NeighborGraph, find_basins, get_spanning_tree
from bregma.methods.auto.merging import MergeSequence, cut_sequence, merge_clusters, renumber_labels
from bregma.methods.auto.network import Network
from bregma.methods.hdbscan.tree_cut import CUT_NEIGHBOR_COUNT, cut_spanning_tree

_CUT_LOGITS = np.array([-1.5, 0.0, 1.3, 2.7, 4.5])


class Origin(IntEnum):
    """How a candidate was found."""

    DENSITY = 0
    REFINED_DENSITY = 1
    MIXTURE = 2
    MERGED_MIXTURE = 3
    KMEANS = 4
    BALANCED_DENSITY = 5
    SPANNING_TREE = 6


class Proposal(NamedTuple):
    origin: Origin
    labels: IndexArray


def _count_clusters(sequence: MergeSequence, logits: FloatArray) -> list[int]:
    """Count the clusters that remain before the first merge above each of `logits`."""
    merge_counts = np.searchsorted(np.maximum.accumulate(sequence.logits), logits)
    return [len(sequence.logits) + 1 - int(count) for count in merge_counts]


def _find_elbows(increases: FloatArray, offset: float, count: int) -> list[int]:
    """Find the `count` values of k at which the next merge costs most relative to the last one."""
    costs = np.maximum.accumulate(np.maximum(increases, 0))[::-1] + offset
    return [int(index) + 2 for index in np.argsort(costs[1:] / costs[:-1], kind="stable")[:count]]


def _generate_proposals(
    graph: NeighborGraph, columns: FloatArray, network: Network, k_min: int, k_max: int
) -> Iterator[Proposal]:
    def clip_counts(*counts: int) -> list[int]:
        return sorted({min(max(count, k_min), k_max) for count in counts} - {1})

    row_count = columns.shape[1]
    if k_min < k_max:
        yield Proposal(Origin.DENSITY, np.zeros(row_count, np.int64))
    density = merge_clusters(graph, find_basins(graph), network)
    counts = _count_clusters(density, _CUT_LOGITS)
    for k in clip_counts(*counts, *_find_elbows(density.logits, 2, 2)):
        yield Proposal(Origin.DENSITY, cut_sequence(density, k))
    if k_min == k_max:
        # Small groups of outliers must not use up the k clusters.
        fine_labels = cut_sequence(density, 3 * k_min + 10)
        balanced = merge_clusters(graph, fine_labels, network, min_size=row_count // (4 * k_min))
        yield Proposal(Origin.BALANCED_DENSITY, cut_sequence(balanced, k_min))
        neighbors = graph.neighbors[:, :-1][:, : CUT_NEIGHBOR_COUNT - 1].copy()
        parts = cut_spanning_tree(get_spanning_tree(graph), neighbors, np.ones(row_count), k_min)
        yield Proposal(Origin.SPANNING_TREE, renumber_labels(parts.astype(np.int64), k_min))
    for k in clip_counts(counts[0]):
        yield Proposal(Origin.REFINED_DENSITY, refine_mixture(columns, cut_sequence(density, k), 8))

    cell_count = max(
        min(round(1.1 * math.sqrt(row_count)), 48), min(4 * counts[1], 200), 3 * k_min, 6
    )
    cells = find_cells(columns, min(cell_count, row_count))
    ward = agglomerate_cells(columns, cells, is_spherical=True)
    for k in clip_counts(2, *_find_elbows(ward.logits, 1e-12, 2)):
        labels = refine_centers(columns, cut_sequence(ward, k))
        yield Proposal(Origin.KMEANS, labels)
        if k_min == k_max:
            yield Proposal(Origin.MIXTURE, refine_mixture(columns, labels, 30))

    gaussian = agglomerate_cells(columns, cells, is_spherical=False)
    penalty = 1.5 * math.log(row_count)
    (penalized_count,) = _count_clusters(gaussian, np.array([penalty]))
    mixtures = {}
    for k in clip_counts(penalized_count, *_find_elbows(gaussian.logits, 2 * penalty, 2)):
        mixtures[k] = refine_mixture(
            columns, cut_sequence(gaussian, k), 30 if k_min == k_max else 10
        )
        yield Proposal(Origin.MIXTURE, mixtures[k])

    # A cluster that is not Gaussian takes several components, which no valley separates.
    component_count = max(penalized_count, k_min + 1 + k_min // 2)
    if component_count not in mixtures:
        mixtures[component_count] = refine_mixture(
            columns, cut_sequence(gaussian, component_count), 8
        )
    merged = merge_clusters(graph, mixtures[component_count], network)
    for k in clip_counts(*_count_clusters(merged, _CUT_LOGITS[:2])):
        yield Proposal(Origin.MERGED_MIXTURE, cut_sequence(merged, k))


def propose_partitions(
    graph: NeighborGraph, columns: FloatArray, network: Network, k_min: int, k_max: int
) -> list[Proposal]:
    """Propose partitions of the graph's rows into `k_min` to `k_max` clusters.

    For a range of k, the first is a single cluster, and others may also have fewer than `k_min`.
    """
    proposals = _generate_proposals(graph, columns, network, k_min, k_max)
    return [
        proposal for proposal in proposals if k_min < k_max or proposal.labels.max() + 1 == k_min
    ]
