"""Agglomerative clustering on centroids, in linear memory.

A reducible linkage merges all reciprocal nearest-neighbor pairs in rounds, with parallel searches.
If a round finds few, as on a chain, and for other linkages, a priority queue merges one at a time.
"""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.divergences import QUADRATIC, Divergence
from bregma.methods.agglomerative.brute_force_search import find_neighbors_brute_force
from bregma.methods.agglomerative.centroid_priority_queue import (
    find_divergence_neighbors,
    merge_centroids_sequentially,
)
from bregma.methods.agglomerative.centroid_state import (
    INACTIVE,
    CentroidState,
    create_singletons,
    has_valid_neighbor,
    merge_with_neighbor,
    rebuild_index,
)
from bregma.methods.agglomerative.linkages import LinkageRule
from bregma.neighbors.edge_list import EdgeList, allocate_edges
from bregma.neighbors.kdtree_index import LEAF_SIZE, refit_boxes
from bregma.neighbors.kdtree_query import (
    can_use_kdtree,
    estimate_kdtree_min_rows,
    find_nearest_neighbors,
)
from bregma.runtime.jit import kernel
from bregma.runtime.progress import report_progress, track_stage

# With more clusters than this per merge in a round, the priority queue is faster.
_MAX_CLUSTERS_PER_MERGE = 100
_MIN_PREFILTER_ELEMENTS = 30_000  # Scanning fewer is faster than building a prefilter.
# A brute-force scan rejects this many points in the time that a kd-tree search visits one.
_SCAN_SPEEDUP = 16.0


def compute_centroid_merges(
    points: FloatArray, weights: FloatArray, linkage_rule: LinkageRule, divergence: Divergence
) -> EdgeList:
    """Return the merges of distinct `points` in order. Costs are squares, or added distortions."""
    row_count, uses_rounds = len(points), linkage_rule.is_reducible and divergence.is_quadratic
    # In the priority queue's search, a bounding box costs as much as 8 points.
    leaf_size = LEAF_SIZE if uses_rounds else LEAF_SIZE + 8 * points.shape[1]
    clusters = create_singletons(points, weights, linkage_rule, divergence)
    clusters = _reindex_clusters(
        clusters, divergence, leaf_size if can_use_kdtree(points) else None
    )
    # A non-quadratic divergence has no prefilter, so the kd-tree is never much slower than a scan.
    can_drop_kdtree = _uses_kdtree(clusters) and divergence.is_quadratic
    min_kdtree_count = (
        estimate_kdtree_min_rows(clusters.centers, _SCAN_SPEEDUP) if can_drop_kdtree else 0
    )
    merges, merge_count = allocate_edges(row_count - 1), 0
    while (cluster_count := row_count - merge_count) > 1:
        report_progress(progress := 1 - (1 - merge_count / row_count) ** 2)
        should_use_kdtree = _uses_kdtree(clusters) and cluster_count >= min_kdtree_count
        min_active_count = _get_min_active_fraction(clusters) * len(clusters.representative_rows)
        if cluster_count < min_active_count or should_use_kdtree != _uses_kdtree(clusters):
            clusters = _reindex_clusters(
                clusters, divergence, leaf_size if should_use_kdtree else None
            )
        elif merge_count and should_use_kdtree:
            refit_boxes(clusters.centers)
        if uses_rounds or not merge_count:
            with track_stage(progress, progress):
                _update_stale_neighbors(clusters, merge_count)
        pair_count = _merge_reciprocal_pairs(clusters, merges, merge_count) if uses_rounds else 0
        merge_count += pair_count
        if (
            pair_count * _MAX_CLUSTERS_PER_MERGE < cluster_count
            or cluster_count <= _MAX_CLUSTERS_PER_MERGE
        ):
            batch_size = (
                int((row_count - merge_count) * (1 - _get_min_active_fraction(clusters))) + 1
            )
            stop = (
                row_count - 1
                if cluster_count <= _MAX_CLUSTERS_PER_MERGE
                else merge_count + batch_size
            )
            with track_stage(progress, 1 - (1 - stop / row_count) ** 2):
                merge_centroids_sequentially(clusters, merges, merge_count, stop)
            merge_count = stop
    return merges.sort_by_cost() if uses_rounds else merges


def _reindex_clusters(
    clusters: CentroidState, divergence: Divergence, leaf_size: int | None
) -> CentroidState:
    clusters = rebuild_index(clusters, divergence, leaf_size)
    if _uses_kdtree(clusters):
        refit_boxes(clusters.centers)
    return clusters


def _uses_kdtree(clusters: CentroidState) -> bool:
    return len(clusters.centers.boxes.left) > 1


def _get_min_active_fraction(clusters: CentroidState) -> float:
    """Return the fraction of active slots below which the index should be rebuilt."""
    if _uses_kdtree(clusters):
        return 0.5
    return 0.25 if clusters.centers.points.size < _MIN_PREFILTER_ELEMENTS else 0.75


def _update_stale_neighbors(clusters: CentroidState, merge_count: int) -> None:
    stale_slots = np.empty(len(clusters.representative_rows), np.int64)
    stale_slots = stale_slots[: _find_stale_slots(clusters, stale_slots)]
    clusters.costs[stale_slots], clusters.searched_at[stale_slots] = np.inf, merge_count
    if clusters.formula.kind != QUADRATIC:
        find_divergence_neighbors(clusters, stale_slots)
    elif _uses_kdtree(clusters):
        find_nearest_neighbors(clusters.centers, stale_slots, clusters.costs, clusters.neighbors)
    else:
        find_neighbors_brute_force(clusters, stale_slots)


@kernel
def _find_stale_slots(clusters: CentroidState, stale_slots: IndexArray) -> int:
    stale_count = 0
    for slot in range(len(stale_slots)):
        stale_slots[stale_count] = slot
        stale_count += (clusters.modified_at[slot] != INACTIVE) & (
            not has_valid_neighbor(clusters, slot)
        )
    return stale_count


@kernel
def _merge_reciprocal_pairs(clusters: CentroidState, merges: EdgeList, merge_count: int) -> int:
    """Merge all mutual nearest neighbors, and return the number of pairs."""
    neighbors, pair_count = clusters.neighbors, 0
    for slot in range(len(neighbors)):
        if (slot < neighbors[slot]) & (neighbors[neighbors[slot]] == slot):
            merge_with_neighbor(clusters, slot, merges, merge_count + pair_count)
            pair_count += 1
    return pair_count
