"""The upper triangle of the matrix of merge costs, with the minimum of each row."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_with_progress, partition_triangle_rows
from bregma.methods.agglomerative.linkages import WARD, LinkageRule, compute_updated_cost
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    broadcast_scalar,
    is_any_less,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.intrinsics import (
    VECTOR_WIDTH,
    extract_lane,
    round_up_to_multiple,
    select_min,
)

_ROWS_PER_CHUNK = 32

RowMinimum = tuple[float, int]
"""The minimum cost in a row, and its column index."""


class CondensedMatrix(NamedTuple):
    """An upper triangular matrix: the cost between clusters i < j is `values[offsets[i] + j]`."""

    kind: int
    values: FloatArray
    offsets: IndexArray
    weights: FloatArray
    min_costs: FloatArray  # each row's minimum, or a lower bound on it
    neighbors: IndexArray  # the column at which that minimum was found


def estimate_matrix_bytes(cluster_count: int) -> int:
    """Return an upper bound on the bytes of `CondensedMatrix.values`, padding included."""
    return 4 * cluster_count * (cluster_count + _ROWS_PER_CHUNK + 2 * VECTOR_WIDTH)


def build_condensed_matrix(
    pairs: Pairs, weights: FloatArray, linkage_rule: LinkageRule
) -> tuple[CondensedMatrix, FloatArray]:
    """Compute the costs between all rows in parallel; return the matrix and its column minima.

    The matrix is stored as consecutive rectangular chunks of `_ROWS_PER_CHUNK` rows.
    """
    cluster_count = len(pairs)
    rows = np.arange(cluster_count)
    start_columns = rows // _ROWS_PER_CHUNK * _ROWS_PER_CHUNK
    row_ends = np.cumsum(round_up_to_multiple(cluster_count) - start_columns)
    offsets = row_ends - round_up_to_multiple(cluster_count)
    values = np.empty(row_ends[-1])
    matrix = CondensedMatrix(
        linkage_rule.kind, values, offsets, weights, np.empty(cluster_count), np.empty_like(rows)
    )

    def fill_row_range(row_range: range) -> FloatArray:
        column_min_costs = np.full(cluster_count, np.inf)
        for start_row in row_range[::_ROWS_PER_CHUNK]:
            stop_row = min(start_row + _ROWS_PER_CHUNK, cluster_count)
            chunk = values[offsets[start_row] + start_row : row_ends[stop_row - 1]].reshape(
                stop_row - start_row, -1
            )
            pairs.fill_distances(rows[start_row:stop_row], start_row, chunk)
            costs = chunk[:, : cluster_count - start_row]
            if linkage_rule.has_squared_costs:
                costs *= costs
            if linkage_rule.kind == WARD:
                costs /= 0.5 / weights[start_row:stop_row, None] + 0.5 / weights[start_row:]
            _compute_minima(matrix, start_row, stop_row, column_min_costs)
        return column_min_costs

    return matrix, reduce(
        np.minimum,
        map_with_progress(fill_row_range, partition_triangle_rows(cluster_count, _ROWS_PER_CHUNK)),
    )


@kernel
def _compute_minima(
    matrix: CondensedMatrix, start: int, stop: int, column_min_costs: FloatArray
) -> None:
    """Store the minima of the rows `start:stop`, and update `column_min_costs` with those rows."""
    values, cluster_count = matrix.values, len(matrix.offsets)
    for row in range(start, stop):
        offset, simd_stop = (
            matrix.offsets[row],
            cluster_count - (cluster_count - row - 1) % VECTOR_WIDTH,
        )
        row_minimum = np.inf, row
        for column in range(row + 1, simd_stop, VECTOR_WIDTH):
            row_minimum = update_minima_simd(
                load_vector(values, offset + column), column, column_min_costs, row_minimum
            )
        for column in range(simd_stop, cluster_count):
            row_minimum = update_minima_scalar(
                values[offset + column], column, column_min_costs, row_minimum
            )
        matrix.min_costs[row], matrix.neighbors[row] = row_minimum


@inlined
def update_minima_simd(
    costs: Float64x8, start_column: int, column_min_costs: FloatArray, row_minimum: RowMinimum
) -> RowMinimum:
    """Update `column_min_costs` with eight `costs` from `start_column`; return the row minimum."""
    store_vector(
        column_min_costs,
        start_column,
        select_min(costs, load_vector(column_min_costs, start_column)),
    )
    return update_row_minimum(costs, start_column, row_minimum)


@inlined
def update_minima_scalar(
    cost: float, column: int, column_min_costs: FloatArray, row_minimum: RowMinimum
) -> RowMinimum:
    """Update `column_min_costs[column]` with `cost`, and return the new row minimum."""
    column_min_costs[column] = min(column_min_costs[column], cost)
    return (cost, column) if cost < row_minimum[0] else row_minimum


@inlined
def update_row_minimum(costs: Float64x8, start_column: int, row_minimum: RowMinimum) -> RowMinimum:
    """Return the minimum of `row_minimum` and the eight `costs` from `start_column`."""
    if is_any_less(costs, broadcast_scalar(row_minimum[0])):
        for lane_index in range(VECTOR_WIDTH):
            if extract_lane(costs, lane_index) < row_minimum[0]:
                row_minimum = extract_lane(costs, lane_index), start_column + lane_index
    return row_minimum


@inlined
def get_pair_index(offsets: IndexArray, i: int, j: int) -> int:
    """Return the index in `values` of the cost between clusters `i` and `j`, in either order."""
    return int(offsets[np.uint64(min(i, j))] + max(i, j))


@subroutine
def merge_rows(matrix: CondensedMatrix, a: int, b: int, cost_ab: float, target: int) -> None:
    """Write the Lance–Williams costs from the union of `a` < `b` to all slots after `b`.

    They are stored in row `target`, which is `a` or `b`.
    """
    kind, values, offsets, weights, _, _ = matrix
    target_costs, other_weights = values[offsets[target] + b + 1 :], weights[b + 1 :]
    source_costs = values[offsets[a + b - target] + b + 1 :]
    target_weight, source_weight = weights[target], weights[a + b - target]
    for j in range(len(other_weights)):
        target_costs[j] = compute_updated_cost(
            kind,
            source_costs[j],
            target_costs[j],
            cost_ab,
            source_weight,
            target_weight,
            other_weights[j],
        )
