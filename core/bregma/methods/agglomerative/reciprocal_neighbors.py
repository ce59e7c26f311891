"""Merging of all reciprocal nearest-neighbor pairs of a condensed cost matrix in one round.

A round reads each row once, in parallel, and compacts it in place.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise_chunks import partition_triangle_rows
from bregma.methods.agglomerative.condensed_matrix import (
    CondensedMatrix,
    RowMinimum,
    get_pair_index,
    merge_rows,
    update_minima_scalar,
    update_minima_simd,
)
from bregma.methods.agglomerative.linkages import LinkageRule, compute_updated_cost
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float64x8 import gather_elements, store_vector
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, prefetch_element
from bregma.runtime.threads import map_items


class ReciprocalPairs(NamedTuple):
    """Disjoint pairs of slots, low < high, sorted by the high slot, which receives the union."""

    low_slots: IndexArray
    high_slots: IndexArray
    costs: FloatArray
    weights: FloatArray  # (pair_count, 2): of the low and the high cluster
    retained_slots: IndexArray  # all slots except `low_slots`


def find_reciprocal_pairs(matrix: CondensedMatrix, column_min_costs: FloatArray) -> ReciprocalPairs:
    """Find disjoint pairs of mutual nearest neighbors from the row and column minima."""
    neighbor_costs = np.minimum(matrix.min_costs, column_min_costs)
    low_slots = np.flatnonzero(matrix.min_costs[:-1] == neighbor_costs[:-1])
    low_slots = low_slots[
        matrix.min_costs[low_slots] == neighbor_costs[matrix.neighbors[low_slots]]
    ]
    # With ties, a cluster can be in several pairs. Retain the first in which it is the high slot,
    # if there is one.
    high_slots, first_indices = np.unique(matrix.neighbors[low_slots], return_index=True)
    is_retained = np.ones(len(neighbor_costs), np.bool_)
    is_retained[high_slots] = False
    is_disjoint = is_retained[low_slots[first_indices]]
    low_slots, high_slots = low_slots[first_indices][is_disjoint], high_slots[is_disjoint]
    is_retained[:] = True
    is_retained[low_slots] = False
    weights = matrix.weights[np.column_stack([low_slots, high_slots])]
    return ReciprocalPairs(
        low_slots, high_slots, matrix.min_costs[low_slots], weights, np.flatnonzero(is_retained)
    )


def merge_reciprocal_pairs(
    old_matrix: CondensedMatrix, pairs: ReciprocalPairs, linkage_rule: LinkageRule
) -> tuple[CondensedMatrix, FloatArray]:
    """Merge `pairs`, and return the compacted matrix and its column minima.

    The result reuses the buffer of `old_matrix`, which becomes invalid.
    """
    retained_slots, cluster_count = pairs.retained_slots, len(pairs.retained_slots)
    weights = old_matrix.weights.copy()
    if linkage_rule.uses_weights:
        weights[pairs.high_slots] += weights[pairs.low_slots]
    offsets = old_matrix.offsets[retained_slots] + retained_slots - np.arange(cluster_count)
    new_matrix = CondensedMatrix(
        old_matrix.kind,
        old_matrix.values,
        offsets,
        weights[retained_slots],
        np.empty(cluster_count),
        np.empty_like(retained_slots),
    )

    def update_row_range(row_range: range) -> FloatArray:
        column_min_costs = np.full(cluster_count, np.inf)
        _update_rows(
            old_matrix, pairs, new_matrix, row_range.start, row_range.stop, column_min_costs
        )
        return column_min_costs

    return new_matrix, reduce(
        np.minimum, map_items(update_row_range, partition_triangle_rows(cluster_count))
    )


@kernel
def _update_rows(
    old_matrix: CondensedMatrix,
    pairs: ReciprocalPairs,
    new_matrix: CondensedMatrix,
    start: int,
    stop: int,
    column_min_costs: FloatArray,
) -> None:
    """Update and compact the rows `start:stop` of `new_matrix` in place.

    The only other rows read are those being removed, so row ranges can run in parallel.
    """
    pair_index = 0
    for slot in range(start, stop):
        row = pairs.retained_slots[slot]
        while pair_index < len(pairs.high_slots) and pairs.high_slots[pair_index] < row:
            pair_index += 1
        if pair_index < len(pairs.high_slots) and pairs.high_slots[pair_index] == row:
            merge_rows(old_matrix, pairs.low_slots[pair_index], row, pairs.costs[pair_index], row)
            _merge_columns(old_matrix, pairs, row, new_matrix.weights[slot], pair_index + 1, True)
        else:
            _merge_columns(old_matrix, pairs, row, new_matrix.weights[slot], pair_index, False)
        new_matrix.min_costs[slot], new_matrix.neighbors[slot] = _compact_row(
            old_matrix, pairs.retained_slots, slot, column_min_costs
        )


@inlined
def _merge_columns(
    old_matrix: CondensedMatrix,
    pairs: ReciprocalPairs,
    row: int,
    weight: float,
    start_pair: int,
    is_merged_row: bool,
) -> None:
    """Write the Lance–Williams costs from `row` to the unions of the pairs from `start_pair` on.

    With `is_merged_row`, `row` is itself the union of pair `start_pair - 1`.
    """
    kind, values, offsets, weights, _, _ = old_matrix
    low_slots, high_slots, costs, pair_weights, _ = pairs
    offset = offsets[row]
    # Unsigned indices avoid numba's check for negative ones.
    for pair_index in range(np.uint64(start_pair), np.uint64(len(high_slots))):
        low_slot, union_index = low_slots[pair_index], np.uint64(offset + high_slots[pair_index])
        low_index = get_pair_index(offsets, row, low_slot)
        low_cost = values[np.uint64(low_index)]
        # For later rows, if the access is column-wise.
        prefetch_element(values, low_index + VECTOR_WIDTH)
        if is_merged_row and low_slot < row:
            merged_slot, cost_ab = low_slots[start_pair - 1], costs[start_pair - 1]
            merged_slot_cost, weight_a, weight_b = (
                values[get_pair_index(offsets, merged_slot, low_slot)],
                weights[merged_slot],
                weights[row],
            )
            low_cost = compute_updated_cost(
                kind, merged_slot_cost, low_cost, cost_ab, weight_a, weight_b, weights[low_slot]
            )
        weight_a, weight_b = pair_weights[pair_index, 0], pair_weights[pair_index, 1]
        values[union_index] = compute_updated_cost(
            kind, low_cost, values[union_index], costs[pair_index], weight_a, weight_b, weight
        )


@inlined
def _compact_row(
    old_matrix: CondensedMatrix, retained_slots: IndexArray, slot: int, column_min_costs: FloatArray
) -> RowMinimum:
    """Remove the inactive columns of a row and return its minimum, prefetching the next row."""
    values, offset, cluster_count = (
        old_matrix.values,
        old_matrix.offsets[retained_slots[slot]],
        len(retained_slots),
    )
    new_offset, next_offset = (
        offset + retained_slots[slot] - slot,
        old_matrix.offsets[retained_slots[min(slot + 1, cluster_count - 1)]],
    )
    row_minimum, simd_stop = (
        (np.inf, slot),
        cluster_count - (cluster_count - slot - 1) % VECTOR_WIDTH,
    )
    for column in range(slot + 1, simd_stop, VECTOR_WIDTH):
        prefetch_element(values, next_offset + retained_slots[np.uint64(column)])
        prefetch_element(
            values, next_offset + retained_slots[np.uint64(column + VECTOR_WIDTH // 2)]
        )
        costs = gather_elements(values, offset, retained_slots, column)
        store_vector(values, new_offset + column, costs)
        row_minimum = update_minima_simd(costs, column, column_min_costs, row_minimum)
    for column in range(simd_stop, cluster_count):
        values[new_offset + column] = cost = values[offset + retained_slots[column]]
        row_minimum = update_minima_scalar(cost, column, column_min_costs, row_minimum)
    return row_minimum
