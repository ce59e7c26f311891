"""Radius queries by a scan of all targets, through a float32 prefilter or under any distance."""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.neighbors.float32_prefilter import (
    Prefilter,
    QueryBatch,
    allocate_query_batch,
    build_prefilter,
    match_six_queries,
    set_query_threshold,
    store_query,
)
from bregma.neighbors.radius_query import (
    FIND_NEAREST,
    FINISHED,
    JOIN_SETS,
    RadiusQuery,
    find_common_root,
    get_first_target,
    is_pair_needed,
    visit_pair,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import TILE_WIDTH, count_trailing_zeros, get_less_equal_bitmask
from bregma.runtime.simd.float64x8 import add_square, broadcast_scalar, load_broadcast, load_vector
from bregma.runtime.simd.gemm_microkernel import REGISTER_BLOCK_SIZE
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, round_up_to_multiple

_BATCH_SIZE = 16 * REGISTER_BLOCK_SIZE
_CHUNK_ELEMENTS, _MIN_CHUNK_ROWS = 1 << 18, 16


def estimate_chunk_memory(row_count: int) -> int:
    """Return the bytes of the distances that one thread of `scan_distances` holds."""
    return 8 * max(2 * _CHUNK_ELEMENTS, _MIN_CHUNK_ROWS * row_count)


def scan_distances(pairs: Pairs, query: RadiusQuery, positions: IndexArray) -> None:
    """Run `query` for the descending `positions`, with the distances of `pairs` as costs."""
    chunk_size = max(
        _MIN_CHUNK_ROWS, _CHUNK_ELEMENTS // (len(pairs) - query.target_start + VECTOR_WIDTH)
    )

    def scan_chunk(start: int) -> None:
        rows = positions[start : start + chunk_size]
        first_target = int(rows[-1]) if query.operation == JOIN_SETS else query.target_start
        start_column = first_target // VECTOR_WIDTH * VECTOR_WIDTH
        chunk = np.empty((len(rows), round_up_to_multiple(len(pairs)) - start_column))
        pairs.fill_distances(rows, start_column, chunk)
        _scan_chunk(query, rows, start_column, chunk)

    map_with_progress(scan_chunk, range(0, len(positions), chunk_size))


@kernel
def _scan_chunk(
    query: RadiusQuery, positions: IndexArray, start_column: int, chunk: FloatArray
) -> None:
    stop = len(query.max_costs)
    for chunk_row, position in enumerate(positions):
        costs, first_target = chunk[chunk_row], get_first_target(query, position)
        for start in range(start_column, stop, VECTOR_WIDTH):
            lanes = get_less_equal_bitmask(
                load_vector(costs, start - start_column), load_broadcast(query.max_costs, position)
            )
            while lanes:
                target, lanes = start + count_trailing_zeros(lanes), lanes & (lanes - 1)
                if first_target <= target < stop:
                    visit_pair(query, position, target, costs[target - start_column])


def scan_with_prefilter(points: FloatArray, query: RadiusQuery, positions: IndexArray) -> None:
    """Run `query` for the descending `positions`, with squared Euclidean distances as costs."""
    prefilter = build_prefilter(points, np.full(len(points), 0.5), np.zeros(len(points)))

    def scan_batch(start: int) -> None:
        batch_positions = positions[start : start + _BATCH_SIZE].copy()
        query_batch = allocate_query_batch(len(batch_positions), points.shape[1])
        _scan_batch(points, prefilter, query, batch_positions, query_batch)

    map_with_progress(scan_batch, range(0, len(positions), _BATCH_SIZE))


@kernel
def _scan_batch(
    points: FloatArray,
    prefilter: Prefilter,
    query: RadiusQuery,
    positions: IndexArray,
    query_batch: QueryBatch,
) -> None:
    """Scan from the queries' own tile and wrap around, since nearby targets finish them sooner."""
    first_target = get_first_target(query, positions[-1])
    first_tile, stop_tile = first_target // TILE_WIDTH, (len(points) - 1) // TILE_WIDTH + 1
    tile, active_count, batch_root = max(positions[-1] // TILE_WIDTH, first_tile), 0, -1
    is_stale = True
    for _ in range(first_tile, stop_tile):
        if is_stale:
            active_count = _load_batch(prefilter, query, positions, query_batch)
            positions, is_stale = positions[:active_count], False
            if not active_count:
                return
            batch_root = _find_batch_root(query, positions)
        start = tile * TILE_WIDTH
        stop = min(start + TILE_WIDTH, len(points))
        if batch_root < 0 or find_common_root(query.links, start, stop) != batch_root:
            is_changed = False
            for start_query in range(0, active_count, REGISTER_BLOCK_SIZE):
                masks = match_six_queries(prefilter, tile, query_batch, start_query)
                if not masks[0] | masks[1] | masks[2] | masks[3] | masks[4] | masks[5]:
                    continue
                is_changed = True
                for index, mask in enumerate(masks, start_query):
                    if mask and index < active_count:
                        position = positions[index]
                        _visit_matches(points, query, position, start, mask)
                        max_cost = query.max_costs[position]
                        is_stale |= max_cost == FINISHED
                        if query.operation == FIND_NEAREST:
                            set_query_threshold(prefilter, query_batch, index, position, max_cost)
            if is_changed:
                batch_root = _find_batch_root(query, positions)
        tile = tile + 1 if tile + 1 < stop_tile else first_tile


@inlined
def _load_batch(
    prefilter: Prefilter, query: RadiusQuery, positions: IndexArray, query_batch: QueryBatch
) -> int:
    """Move the unfinished `positions` to the front and into `query_batch`; return their count."""
    active_count = 0
    for position in positions:
        max_cost = query.max_costs[position]
        if max_cost != FINISHED:
            positions[active_count] = position
            store_query(prefilter, query_batch, active_count, position)
            set_query_threshold(prefilter, query_batch, active_count, position, max_cost)
            active_count += 1
    return active_count


@inlined
def _find_batch_root(query: RadiusQuery, positions: IndexArray) -> int:
    """Return the root of the set that has all `positions`, or -1 if none has."""
    if query.operation != JOIN_SETS:
        return -1
    return find_common_root(query.links, positions[-1], positions[0] + 1)


@inlined
def _visit_matches(
    points: FloatArray, query: RadiusQuery, position: int, start: int, mask: int
) -> None:
    """Visit the target `start + i` for each set bit i of `mask`, at its float64 cost."""
    column_count, first_target = points.shape[1], get_first_target(query, position)
    while mask:
        target, mask = start + count_trailing_zeros(mask), mask & (mask - 1)
        if target < first_target or not is_pair_needed(query, position, target):
            continue
        # The operations of `compute_tile_sums`, so that every search gives a pair the same cost.
        cost = broadcast_scalar(0.0)
        for column in range(column_count):
            x = load_broadcast(points, position * column_count + column)
            cost = add_square(cost, x - load_broadcast(points, target * column_count + column))
        visit_pair(query, position, target, extract_lane(cost, 0))
