"""Brute-force nearest-neighbor search, with cached candidate lists that avoid most rescans.

When a cluster's nearest neighbor is merged, each candidate is replaced by the cluster that now
contains it. The best of those is the new nearest neighbor, unless it costs more than the last
candidate did at the scan. Any other cluster either cost at least that much, or is a newer union,
which has had its own search and, under a reducible linkage, costs no less.
"""

import numpy as np

from bregma.data.arrays import IndexArray
from bregma.distances.divergences import compute_squared_distance
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.methods.agglomerative.centroid_state import CANDIDATE_COUNT, INACTIVE, CentroidState
from bregma.neighbors.float32_prefilter import (
    SCAN_BLOCK_SIZE,
    QueryBatch,
    allocate_query_batch,
    match_first_query,
    match_six_queries,
    set_query_threshold,
    store_query,
)
from bregma.neighbors.kdtree_index import NO_INDEX, NeighborIndex, compute_centroid_cost
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import TILE_WIDTH, count_trailing_zeros
from bregma.runtime.simd.gemm_microkernel import REGISTER_BLOCK_SIZE

_BATCH_SIZE = 16 * REGISTER_BLOCK_SIZE
_ROUNDING_FACTOR = 1 + 2.0**-20  # Two sums of the same squares may round differently.


def find_neighbors_brute_force(clusters: CentroidState, slots: IndexArray) -> None:
    """Find the nearest neighbor of each cluster in the ascending `slots`, which is overwritten."""
    slots = slots[: _select_slots_to_scan(clusters, slots)]

    def scan_slots(start: int) -> None:
        batch_slots = slots[start : start + _BATCH_SIZE]
        _scan_batch(
            clusters,
            batch_slots,
            allocate_query_batch(len(batch_slots), clusters.prefilter.tiles.shape[1]),
        )

    map_with_progress(scan_slots, range(0, len(slots), _BATCH_SIZE))


@inlined
def find_neighbor_brute_force(clusters: CentroidState, slot: int, query_batch: QueryBatch) -> None:
    """Find the nearest neighbor of `slot`, from its candidate list or else by a full scan."""
    if _try_cached_candidates(clusters, slot):
        return
    prefilter, block_start = clusters.prefilter, slot // SCAN_BLOCK_SIZE * SCAN_BLOCK_SIZE
    _initialize_query(clusters, query_batch, 0, slot)
    for _ in range(0, len(prefilter.norm_lower_bounds), SCAN_BLOCK_SIZE):
        match_mask = match_first_query(prefilter, block_start, query_batch)
        if match_mask:
            _insert_candidates(clusters, query_batch, 0, slot, block_start, match_mask)
        block_start = (
            block_start + SCAN_BLOCK_SIZE
            if block_start + SCAN_BLOCK_SIZE < len(prefilter.norm_lower_bounds)
            else 0
        )


@kernel
def _scan_batch(clusters: CentroidState, slots: IndexArray, query_batch: QueryBatch) -> None:
    """Scan all clusters for the nearest neighbors of `slots`, six queries per tile at a time."""
    prefilter = clusters.prefilter
    for query_index in range(len(slots)):
        _initialize_query(clusters, query_batch, query_index, slots[query_index])
    # Start near the queries and wrap around: in sorted rows, every tile before them would improve
    # the candidates.
    for step in range(len(prefilter.tiles)):
        tile = (slots[0] // TILE_WIDTH + step) % len(prefilter.tiles)
        for start_query in range(0, len(slots), REGISTER_BLOCK_SIZE):
            match_masks = match_six_queries(prefilter, tile, query_batch, start_query)
            if (
                match_masks[0]
                | match_masks[1]
                | match_masks[2]
                | match_masks[3]
                | match_masks[4]
                | match_masks[5]
            ):
                for query_index, match_mask in enumerate(match_masks, start_query):
                    if match_mask:
                        _insert_candidates(
                            clusters,
                            query_batch,
                            query_index,
                            slots[query_index],
                            tile * TILE_WIDTH,
                            match_mask,
                        )


@inlined
def _initialize_query(
    clusters: CentroidState, query_batch: QueryBatch, query_index: int, slot: int
) -> None:
    store_query(clusters.prefilter, query_batch, query_index, slot)
    set_query_threshold(
        clusters.prefilter,
        query_batch,
        query_index,
        slot,
        clusters.candidate_costs[slot, CANDIDATE_COUNT - 1],
    )


@inlined
def _insert_candidates(
    clusters: CentroidState,
    query_batch: QueryBatch,
    query_index: int,
    slot: int,
    start_slot: int,
    match_mask: int,
) -> None:
    """Compute exact costs for the prefilter's matches, and insertion-sort them into the list.

    Bit i of `match_mask` selects the slot `start_slot + i`.
    """
    candidates, costs = clusters.candidates[slot], clusters.candidate_costs[slot]
    while match_mask:
        candidate, match_mask = (
            start_slot + count_trailing_zeros(match_mask),
            match_mask & (match_mask - 1),
        )
        cost, rank = _compute_merge_cost(clusters.centers, slot, candidate), CANDIDATE_COUNT - 1
        if cost < costs[rank] and candidate != slot:
            while rank and cost < costs[rank - 1]:
                candidates[rank], costs[rank], rank = (
                    candidates[rank - 1],
                    costs[rank - 1],
                    rank - 1,
                )
            candidates[rank], costs[rank] = candidate, cost
    clusters.neighbors[slot], clusters.costs[slot] = candidates[0], costs[0]
    set_query_threshold(
        clusters.prefilter, query_batch, query_index, slot, costs[CANDIDATE_COUNT - 1]
    )


@kernel
def _select_slots_to_scan(clusters: CentroidState, slots: IndexArray) -> int:
    """Move the `slots` whose candidate lists give no neighbor to the front; return their count."""
    scan_count = 0
    for slot in slots:
        slots[scan_count] = slot
        scan_count += not _try_cached_candidates(clusters, slot)
    return scan_count


@inlined
def _try_cached_candidates(clusters: CentroidState, slot: int) -> bool:
    """Set the nearest neighbor of `slot` from its candidate list, if that provably contains it.

    Otherwise return False and clear the list, leaving the maximum cost of its candidates as the
    threshold for the scan.
    """
    candidates, costs = clusters.candidates[slot], clusters.candidate_costs[slot]
    best_cost, neighbor, max_cost = np.inf, NO_INDEX, -1.0
    for rank in range(CANDIDATE_COUNT):
        while clusters.modified_at[candidates[rank]] == INACTIVE:
            candidates[rank] = clusters.neighbors[candidates[rank]]
        if candidates[rank] != slot:
            cost = _compute_merge_cost(clusters.centers, slot, candidates[rank])
            best_cost, neighbor = (
                (cost, candidates[rank]) if cost < best_cost else (best_cost, neighbor)
            )
            max_cost = max(max_cost, cost)
    if best_cost <= costs[CANDIDATE_COUNT - 1]:
        clusters.costs[slot], clusters.neighbors[slot] = best_cost, neighbor
        return True
    for rank in range(CANDIDATE_COUNT):
        candidates[rank], costs[rank] = (
            slot,
            np.inf if max_cost < 0 else max_cost * _ROUNDING_FACTOR + 1e-300,
        )
    return False


@inlined
def _compute_merge_cost(search_index: NeighborIndex, a: int, b: int) -> float:
    points, half_inverse_weights, variances, _, _ = search_index
    return compute_centroid_cost(
        compute_squared_distance(points, a, points, b),
        half_inverse_weights[a] + half_inverse_weights[b],
        variances[a] + variances[b],
    )
