"""Sequential merging in a condensed cost matrix, with a priority queue of row minima."""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.agglomerative.condensed_matrix import (
    CondensedMatrix,
    RowMinimum,
    get_pair_index,
    merge_rows,
    update_row_minimum,
)
from bregma.methods.agglomerative.linkages import LinkageRule, compute_updated_cost
from bregma.methods.agglomerative.tournament_tree import build_tournament_tree, set_key
from bregma.neighbors.edge_list import EdgeList, allocate_edges
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.progress import report_progress
from bregma.runtime.simd.float64x8 import load_vector
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, prefetch_element

_BATCH_SIZE, _PREFETCH_DISTANCE = 1024, 96


def merge_matrix_sequentially(matrix: CondensedMatrix, linkage_rule: LinkageRule) -> EdgeList:
    """Merge the minimum-cost pair of `matrix` until one cluster remains; return those merges."""
    cluster_count = len(matrix.offsets)
    merges, active_slots = (
        allocate_edges(cluster_count - 1),
        np.arange(cluster_count + _PREFETCH_DISTANCE).clip(max=cluster_count - 1),
    )
    inactive_mask, tournament = np.zeros(cluster_count), np.empty(2 * cluster_count, np.int64)
    build_tournament_tree(tournament, matrix.min_costs)
    for merge_count in range(0, cluster_count - 1, _BATCH_SIZE):
        report_progress(1 - (1 - merge_count / cluster_count) ** 2)
        stop_count = min(merge_count + _BATCH_SIZE, cluster_count - 1)
        _merge_min_cost_pairs(
            matrix,
            linkage_rule.uses_weights,
            active_slots,
            inactive_mask,
            tournament,
            merges,
            merge_count,
            stop_count,
        )
    return merges


@kernel
def _merge_min_cost_pairs(
    matrix: CondensedMatrix,
    uses_weights: bool,
    active_slots: IndexArray,
    inactive_mask: FloatArray,
    tournament: IndexArray,
    merges: EdgeList,
    merge_count: int,
    stop_count: int,
) -> None:
    """Process the queue's minimum until there are `stop_count` merges.

    `active_slots[merge_count:]` lists the active clusters in ascending order. `inactive_mask` is 0
    for those and infinite for the others.
    """
    _, values, offsets, weights, min_costs, neighbors = matrix
    while merge_count < stop_count:
        a = tournament[1]
        b, cost = neighbors[a], min_costs[a]
        if inactive_mask[b] == 0 and values[offsets[a] + b] == cost:
            merges.a[merge_count], merges.b[merge_count], merges.costs[merge_count] = a, b, cost
            _merge_columns(matrix, a, b, active_slots[merge_count:], tournament)
            merge_rows(matrix, a, b, cost, a)
            weights[a] += weights[b] if uses_weights else 0.0
            inactive_mask[b], merge_count = np.inf, merge_count + 1
            set_key(tournament, min_costs, b, np.inf)
        cost, neighbors[a] = _find_active_row_minimum(values, offsets[a], inactive_mask, a)
        set_key(tournament, min_costs, a, cost)


@inlined
def _merge_columns(
    matrix: CondensedMatrix, a: int, b: int, active_slots: IndexArray, tournament: IndexArray
) -> None:
    """Store under `a` the Lance–Williams costs from the union of `a`, `b` to the slots below `b`.

    Those slots shift by one in `active_slots`, overwriting `b`. The access is column-wise, so it
    causes cache misses.
    """
    kind, values, offsets, weights, min_costs, neighbors = matrix
    cost_ab, weight_a, weight_b = min_costs[a], weights[a], weights[b]
    other_slot, list_index = active_slots[0], np.uint64(0)
    while other_slot != b:
        prefetch_slot = active_slots[list_index + np.uint64(_PREFETCH_DISTANCE)]
        prefetch_element(values, get_pair_index(offsets, a, prefetch_slot))
        prefetch_element(values, offsets[np.uint64(prefetch_slot)] + b)
        if other_slot != a:
            row = np.uint64(other_slot)
            index_a, cost_b = (
                np.uint64(get_pair_index(offsets, a, other_slot)),
                values[np.uint64(offsets[row] + b)],
            )
            values[index_a] = merged_cost = compute_updated_cost(
                kind, values[index_a], cost_b, cost_ab, weight_a, weight_b, weights[row]
            )
            if other_slot < a and merged_cost < min_costs[row]:
                neighbors[row] = a
                set_key(tournament, min_costs, other_slot, merged_cost)
        list_index += np.uint64(1)
        other_slot, active_slots[list_index] = active_slots[list_index], other_slot


@subroutine
def _find_active_row_minimum(
    values: FloatArray, offset: int, inactive_mask: FloatArray, row: int
) -> RowMinimum:
    """Return the minimum cost in `row` over the active columns, and its column."""
    cluster_count = len(inactive_mask)
    row_minimum, simd_stop = (np.inf, row), cluster_count - (cluster_count - row - 1) % VECTOR_WIDTH
    for column in range(row + 1, simd_stop, VECTOR_WIDTH):
        row_minimum = update_row_minimum(
            load_vector(values, offset + column) + load_vector(inactive_mask, column),
            column,
            row_minimum,
        )
    for column in range(simd_stop, cluster_count):
        if values[offset + column] + inactive_mask[column] < row_minimum[0]:
            row_minimum = values[offset + column], column
    return row_minimum
