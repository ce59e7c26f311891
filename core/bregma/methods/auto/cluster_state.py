"""Sufficient statistics of clusters and of their boundaries, which merge without reading rows."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.graph import (
    NEAR_NEIGHBOR_COUNT,
    RADIUS,
    SCALE_COUNT,
    STATISTIC_COUNT,
    NeighborGraph,
)
from bregma.runtime.jit import kernel, subroutine

MAX_SAMPLE_SIZE = 256

# Columns of `ClusterState.boundaries`: three sums over the crossing edges, the logarithm of the
# shortest one's length, and from SADDLE on, the least radius on an edge at each smoothing scale.
EDGE_COUNT, NEAR_EDGE_COUNT, RADIUS_SUM, GAP, SADDLE = range(5)
# Columns of `ClusterState.pairs`: two adjacent clusters, and the ends of their shortest edge.
FIRST, SECOND, SOURCE_ROW, TARGET_ROW = range(4)


class ClusterState(NamedTuple):
    """Statistics of k clusters and of their adjacent pairs. A merged cluster has size 0."""

    labels: IndexArray  # (row_count,), before any merge
    roots: IndexArray  # (k,), the cluster that each has been merged into
    sizes: IndexArray  # (k,)
    sums: FloatArray  # (k, column_count)
    products: FloatArray  # (k, column_count, column_count), lower triangles
    statistic_sums: FloatArray  # (k, STATISTIC_COUNT)
    peaks: FloatArray  # (k, SCALE_COUNT), the least radii
    external_edge_counts: FloatArray  # (k,)
    samples: IndexArray  # (k, MAX_SAMPLE_SIZE), the lowest row indices; rows are in random order
    pair_indices: IndexArray  # (k, k), -1 unless adjacent
    pairs: IndexArray  # (pair_count, 4)
    boundaries: FloatArray  # (pair_count, SADDLE + SCALE_COUNT)


@kernel
def _accumulate_rows(graph: NeighborGraph, state: ClusterState) -> None:
    rows, statistics = graph.rows, graph.row_statistics
    for row in range(len(rows)):
        cluster = state.labels[row]
        if state.sizes[cluster] < MAX_SAMPLE_SIZE:
            state.samples[cluster, state.sizes[cluster]] = row
        state.sizes[cluster] += 1
        for column in range(rows.shape[1]):
            value = rows[row, column]
            state.sums[cluster, column] += value
            for other in range(column + 1):
                state.products[cluster, column, other] += value * rows[row, other]
        for index in range(STATISTIC_COUNT):
            state.statistic_sums[cluster, index] += statistics[row, index]
        for scale in range(SCALE_COUNT):
            state.peaks[cluster, scale] = min(state.peaks[cluster, scale], statistics[row, scale])


@kernel
def _accumulate_edges(graph: NeighborGraph, state: ClusterState) -> int:
    """Fill the pairs and their boundaries, and return the number of pairs."""
    statistics, neighbor_count = graph.row_statistics, graph.neighbors.shape[1] - 1
    pair_count = 0
    for row in range(len(statistics)):
        first = state.labels[row]
        for rank in range(neighbor_count + 1):
            neighbor = graph.neighbors[row, rank]
            second = state.labels[neighbor]
            if first == second:
                continue
            if state.pair_indices[first, second] < 0:
                state.pair_indices[first, second] = state.pair_indices[second, first] = pair_count
                state.pairs[pair_count, FIRST], state.pairs[pair_count, SECOND] = first, second
                for column in range(SADDLE + SCALE_COUNT):
                    state.boundaries[pair_count, column] = 0.0 if column < GAP else np.inf
                pair_count += 1
            pair = state.pair_indices[first, second]
            boundary, length = state.boundaries[pair], graph.log_distances[row, rank]
            boundary[EDGE_COUNT] += 1
            boundary[NEAR_EDGE_COUNT] += rank < min(NEAR_NEIGHBOR_COUNT, neighbor_count // 2)
            boundary[RADIUS_SUM] += (statistics[row, RADIUS] + statistics[neighbor, RADIUS]) / 2
            state.external_edge_counts[first] += 1
            state.external_edge_counts[second] += 1
            if length < boundary[GAP]:
                boundary[GAP] = length
                state.pairs[pair, SOURCE_ROW], state.pairs[pair, TARGET_ROW] = row, neighbor
            for scale in range(SCALE_COUNT):
                radius = max(max(statistics[row, scale], statistics[neighbor, scale]), length)
                boundary[SADDLE + scale] = min(boundary[SADDLE + scale], radius)
    return pair_count


def build_state(graph: NeighborGraph, labels: IndexArray) -> ClusterState:
    """Compute the statistics of the partition `labels`, in which no cluster is empty."""
    k, column_count = int(labels.max()) + 1, graph.rows.shape[1]
    capacity = min(k * (k - 1) // 2, graph.neighbors.size)
    state = ClusterState(
        labels=labels,
        roots=np.arange(k),
        sizes=np.zeros(k, np.int64),
        sums=np.zeros((k, column_count)),
        products=np.zeros((k, column_count, column_count)),
        statistic_sums=np.zeros((k, STATISTIC_COUNT)),
        peaks=np.full((k, SCALE_COUNT), np.inf),
        external_edge_counts=np.zeros(k),
        samples=np.empty((k, MAX_SAMPLE_SIZE), np.int64),
        pair_indices=np.full((k, k), -1),
        pairs=np.empty((capacity, 4), np.int64),
        boundaries=np.empty((capacity, SADDLE + SCALE_COUNT)),
    )
    _accumulate_rows(graph, state)
    pair_count = _accumulate_edges(graph, state)
    return state._replace(pairs=state.pairs[:pair_count], boundaries=state.boundaries[:pair_count])


@subroutine
def compute_covariance(state: ClusterState, cluster: int, row: int, column: int) -> float:
    """Compute one element, with `column <= row`, of the covariance matrix of `cluster`."""
    size = state.sizes[cluster]
    mean_product = state.sums[cluster, row] * state.sums[cluster, column] / size
    return float((state.products[cluster, row, column] - mean_product) / size)


@subroutine
def _merge_samples(state: ClusterState, first: int, second: int) -> None:
    """Merge two sorted samples from the back, dropping the highest row indices."""
    target, source = state.samples[first], state.samples[second]
    target_count = min(state.sizes[first], MAX_SAMPLE_SIZE)
    source_count = min(state.sizes[second], MAX_SAMPLE_SIZE)
    while source_count > 0:
        index = target_count + source_count - 1
        if target_count > 0 and target[target_count - 1] > source[source_count - 1]:
            target_count -= 1
            row = target[target_count]
        else:
            source_count -= 1
            row = source[source_count]
        if index < MAX_SAMPLE_SIZE:
            target[index] = row


@subroutine
def merge_pair(state: ClusterState, pair: int) -> None:
    """Merge the second cluster of `pair` into the first. Obsolete pairs get -1 as their first."""
    pairs, boundaries, pair_indices = state.pairs, state.boundaries, state.pair_indices
    first, second = pairs[pair, FIRST], pairs[pair, SECOND]
    _merge_samples(state, first, second)
    state.sizes[first] += state.sizes[second]
    state.sizes[second] = 0
    for row in range(state.sums.shape[1]):
        state.sums[first, row] += state.sums[second, row]
        for column in range(row + 1):
            state.products[first, row, column] += state.products[second, row, column]
    for index in range(STATISTIC_COUNT):
        state.statistic_sums[first, index] += state.statistic_sums[second, index]
    for scale in range(SCALE_COUNT):
        state.peaks[first, scale] = min(state.peaks[first, scale], state.peaks[second, scale])
    state.external_edge_counts[first] += (
        state.external_edge_counts[second] - 2 * boundaries[pair, EDGE_COUNT]
    )
    pairs[pair, FIRST] = pair_indices[first, second] = pair_indices[second, first] = -1
    for other in range(len(state.roots)):
        if state.roots[other] == second:
            state.roots[other] = first
        source = pair_indices[second, other]
        if source < 0:
            continue
        pair_indices[other, second] = -1
        target = pair_indices[first, other]
        if target < 0:
            pair_indices[first, other] = pair_indices[other, first] = source
            pairs[source, FIRST], pairs[source, SECOND] = first, other
            continue
        pairs[source, FIRST] = -1
        if boundaries[source, GAP] < boundaries[target, GAP]:
            pairs[target, SOURCE_ROW] = pairs[source, SOURCE_ROW]
            pairs[target, TARGET_ROW] = pairs[source, TARGET_ROW]
        for column in range(SADDLE + SCALE_COUNT):
            old, new = boundaries[target, column], boundaries[source, column]
            boundaries[target, column] = old + new if column < GAP else min(old, new)
