"""Scale-invariant statistics that tell whether two adjacent clusters are separated."""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.methods.auto.cluster_state import (
    EDGE_COUNT,
    FIRST,
    GAP,
    MAX_SAMPLE_SIZE,
    NEAR_EDGE_COUNT,
    RADIUS_SUM,
    SADDLE,
    SECOND,
    SOURCE_ROW,
    TARGET_ROW,
    ClusterState,
    compute_covariance,
)
from bregma.methods.auto.graph import (
    GROWTH,
    RADIUS,
    REGULARITY,
    SCALE_COUNT,
    SQUARED_RADIUS,
    NeighborGraph,
)
from bregma.methods.auto.linear_algebra import (
    compute_dot_product,
    factorize_cholesky,
    solve_lower,
    solve_transposed,
)
from bregma.runtime.jit import subroutine

PAIR_FEATURE_COUNT = 41
# The features that the ranking of partitions also reads.
SEPARATION, VALLEY_DEPTH, VALLEY_SIGNIFICANCE = 0, 4, 5
_BIN_COUNT = 32


class PairWorkspace(NamedTuple):
    matrix: FloatArray
    vector: FloatArray
    histogram: FloatArray


def allocate_workspace(column_count: int) -> PairWorkspace:
    """Allocate the buffers of `compute_pair_features`."""
    return PairWorkspace(
        np.empty((column_count, column_count)), np.empty(column_count), np.empty(_BIN_COUNT)
    )


@subroutine
def _measure_valley(histogram: FloatArray, width: int) -> tuple[float, float]:
    """Find the deepest window of `width` bins in the middle half of a cumulative `histogram`.

    Return the log ratio of the lower of the peaks on its two sides to it, and a Poisson z-score.
    """
    best_depth, best_score = 0.0, -np.inf
    for start in range(_BIN_COUNT // 4 - 1, 3 * _BIN_COUNT // 4 - width):
        left_peak = right_peak = 0.0
        for index in range(_BIN_COUNT - width):
            count = histogram[index + width] - histogram[index]
            if index < start:
                left_peak = max(left_peak, count)
            elif index > start:
                right_peak = max(right_peak, count)
        peak, valley = min(left_peak, right_peak), histogram[start + width] - histogram[start]
        score = (peak - valley) / math.sqrt(peak + valley + 1)
        if score > best_score:
            best_depth, best_score = (peak + 1) / (valley + 1), score
    return math.log(best_depth), math.asinh(best_score)


@subroutine
def _compute_projection_features(
    rows: FloatArray,
    state: ClusterState,
    small: int,
    large: int,
    workspace: PairWorkspace,
    features: FloatArray,
) -> None:
    """Write 6 features of the rows' projection on Fisher's linear discriminant."""
    matrix, direction, histogram = workspace
    sizes, column_count = state.sizes, len(direction)
    shrinkage = column_count / (column_count + 2.0 * sizes[small] + sizes[large])
    for row in range(column_count):
        direction[row] = (
            state.sums[large, row] / sizes[large] - state.sums[small, row] / sizes[small]
        )
        for column in range(row + 1):
            value = compute_covariance(state, small, row, column)
            value += compute_covariance(state, large, row, column)
            matrix[row, column] = value + 1e-14 if row == column else value * (1 - shrinkage)
    factorize_cholesky(matrix)
    solve_lower(matrix, direction)
    solve_transposed(matrix, direction)
    origin = compute_dot_product(direction, state.sums[small]) / sizes[small]
    distance = compute_dot_product(direction, state.sums[large]) / sizes[large] - origin + 1e-12

    for index in range(_BIN_COUNT):
        histogram[index] = 0.0
    small_deviation = large_deviation = 0.0
    for side in range(2):
        cluster = large if side else small
        sample_size = min(sizes[cluster], MAX_SAMPLE_SIZE)
        weight, square_sum = sizes[cluster] / sample_size, 0.0
        for index in range(sample_size):
            projection = compute_dot_product(direction, rows[state.samples[cluster, index]])
            position = (projection - origin) / distance  # The means are at 0 and 1.
            square_sum += (position - side) ** 2
            if -0.5 < position < 1.499:
                histogram[int((position + 0.5) * (_BIN_COUNT // 2))] += weight
        small_deviation, large_deviation = (
            large_deviation,
            math.sqrt(square_sum / sample_size) + 1e-3,
        )
    for index in range(1, _BIN_COUNT):
        histogram[index] += histogram[index - 1]
    features[SEPARATION] = math.log(2 / (small_deviation + large_deviation))
    features[1] = math.log(small_deviation / large_deviation)
    features[2], features[3] = _measure_valley(histogram, 2)
    features[VALLEY_DEPTH], features[VALLEY_SIGNIFICANCE] = _measure_valley(histogram, 5)


@subroutine
def _measure_endpoint(
    graph: NeighborGraph, state: ClusterState, row: int, opposite_row: int
) -> tuple[float, float]:
    """Describe the neighbors of `row` within its cluster, relative to the edge to `opposite_row`.

    Return their mean cosine with the edge, which is -1 where a curve is interrupted and 0 beside a
    curve, and the log ratio of the edge's length to the distance of the nearest few.
    """
    rows, cluster = graph.rows, state.roots[state.labels[row]]
    squared_length = 1e-24
    for column in range(rows.shape[1]):
        squared_length += (rows[opposite_row, column] - rows[row, column]) ** 2
    cosine_sum, log_distance, count = 0.0, graph.log_distances[row, 0], 0
    for rank in range(graph.neighbors.shape[1] - 1):
        neighbor = graph.neighbors[row, rank]
        if state.roots[state.labels[neighbor]] == cluster:
            product = 0.0
            for column in range(rows.shape[1]):
                origin = rows[row, column]
                product += (rows[neighbor, column] - origin) * (rows[opposite_row, column] - origin)
            cosine_sum += product * math.exp(-graph.log_distances[row, rank])
            count += 1
            if count <= 4:
                log_distance = graph.log_distances[row, rank]
    length = math.sqrt(squared_length)
    return cosine_sum / (length * max(count, 1)), math.log(length) - log_distance


@subroutine
def compute_pair_features(
    graph: NeighborGraph,
    state: ClusterState,
    pair: int,
    workspace: PairWorkspace,
    features: FloatArray,
) -> None:
    """Write the `PAIR_FEATURE_COUNT` statistics of `pair` to `features`, in bounded time."""
    sizes, sums, boundary = state.sizes, state.statistic_sums, state.boundaries[pair]
    small, large = state.pairs[pair, FIRST], state.pairs[pair, SECOND]
    if sizes[small] > sizes[large]:
        small, large = large, small
    small_row, large_row = state.pairs[pair, SOURCE_ROW], state.pairs[pair, TARGET_ROW]
    if state.roots[state.labels[small_row]] != small:
        small_row, large_row = large_row, small_row
    _compute_projection_features(graph.rows, state, small, large, workspace, features)

    # Density is radius ** -dimension, so this factor turns log radii into log densities.
    growth = (sums[small, GROWTH] + sums[large, GROWTH]) / (sizes[small] + sizes[large])
    dimension = 1.3 / (growth + 0.02)
    edge_count = boundary[EDGE_COUNT]
    features[6] = math.log(edge_count)
    features[7] = math.log(boundary[NEAR_EDGE_COUNT] + 0.5)
    features[8] = math.log(len(graph.rows))
    features[9] = math.log(graph.rows.shape[1])
    features[10] = math.log(edge_count / sizes[small]) + math.log(sizes[small]) / max(
        dimension, 1.0
    )
    features[11] = math.asinh(
        (boundary[SADDLE + RADIUS] - max(state.peaks[small, RADIUS], state.peaks[large, RADIUS]))
        * dimension
    )
    features[12] = math.asinh(
        boundary[GAP] - max(sums[small, RADIUS] / sizes[small], sums[large, RADIUS] / sizes[large])
    )
    for side in range(2):
        cluster = large if side else small
        size, output = sizes[cluster], features[13 + 14 * side :]
        radius = sums[cluster, RADIUS] / size
        variance = max(sums[cluster, SQUARED_RADIUS] / size - radius**2, 0.0)
        output[0] = math.log(size)
        output[1] = sums[cluster, GROWTH] / size
        output[2] = sums[cluster, REGULARITY] / size
        output[3] = math.asinh(math.sqrt(variance) * dimension)
        output[4] = math.sqrt(edge_count / state.external_edge_counts[cluster])
        output[5] = math.asinh(boundary[GAP] - radius)
        output[6] = math.asinh((boundary[RADIUS_SUM] / edge_count - radius) * dimension)
        output[7] = math.asinh((boundary[SADDLE + RADIUS] - radius) * dimension)
        output[8] = math.sqrt(state.external_edge_counts[cluster] / size)
        row, opposite_row = (large_row, small_row) if side else (small_row, large_row)
        output[9], output[10] = _measure_endpoint(graph, state, row, opposite_row)
        for scale in range(SCALE_COUNT):
            depth = boundary[SADDLE + scale] - state.peaks[cluster, scale]
            output[11 + scale] = math.asinh(depth * dimension)
