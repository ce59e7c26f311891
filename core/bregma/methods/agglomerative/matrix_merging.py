"""Agglomerative clustering on a condensed matrix of pairwise costs.

A reducible linkage merges all reciprocal nearest-neighbor pairs in rounds. Once a round finds too
few pairs, and for the other linkages, a priority queue merges one pair at a time.
"""

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.pairwise import Pairs
from bregma.methods.agglomerative.condensed_matrix import build_condensed_matrix
from bregma.methods.agglomerative.linkages import LinkageRule
from bregma.methods.agglomerative.matrix_queue import merge_matrix_sequentially
from bregma.methods.agglomerative.reciprocal_neighbors import (
    find_reciprocal_pairs,
    merge_reciprocal_pairs,
)
from bregma.neighbors.edge_list import EdgeList, concatenate_edges
from bregma.runtime.progress import report_progress, track_stage

# With more clusters than this per merge in a round, the priority queue is faster.
_MAX_CLUSTERS_PER_MERGE = 32


def compute_matrix_merges(pairs: Pairs, weights: FloatArray, linkage_rule: LinkageRule) -> EdgeList:
    """Compute the `len(pairs) - 1` merges in order, in O(n²) memory.

    Costs are heights, or their squares if `linkage_rule.has_squared_costs`.
    """
    row_count = len(pairs)
    with track_stage(0, 0.5):
        matrix, column_min_costs = build_condensed_matrix(
            pairs, weights.copy() if linkage_rule.uses_weights else np.ones(row_count), linkage_rule
        )
    rows, round_merges = np.arange(row_count), []
    while linkage_rule.is_reducible and len(rows) > 2 * _MAX_CLUSTERS_PER_MERGE:
        report_progress(1 - (len(rows) / row_count) ** 2 / 2)
        reciprocal_pairs = find_reciprocal_pairs(matrix, column_min_costs)
        if len(reciprocal_pairs.low_slots) * _MAX_CLUSTERS_PER_MERGE < len(rows):
            break
        round_merges.append(
            EdgeList(
                rows[reciprocal_pairs.low_slots],
                rows[reciprocal_pairs.high_slots],
                reciprocal_pairs.costs,
            )
        )
        matrix, column_min_costs = merge_reciprocal_pairs(matrix, reciprocal_pairs, linkage_rule)
        rows = rows[reciprocal_pairs.retained_slots]
    with track_stage(1 - (len(rows) / row_count) ** 2 / 2, 1):
        queue_merges = merge_matrix_sequentially(matrix, linkage_rule)
    merges = concatenate_edges([*round_merges, queue_merges.map_vertices(rows)])
    return merges.sort_by_cost() if linkage_rule.is_reducible else merges
