"""The k nearest neighbors by a scan of all rows.

A scan starts near its query and wraps around: in sorted rows, every earlier row would otherwise
enter the heap.
"""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.divergences import compute_squared_distance
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_distance_chunks, map_with_progress
from bregma.neighbors.float32_prefilter import (
    Prefilter,
    QueryBatch,
    allocate_query_batch,
    match_six_queries,
    set_query_threshold,
    store_query,
)
from bregma.neighbors.neighbor_heap import KNearest, allocate_heaps, push_candidate, sort_heap
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import TILE_WIDTH, count_trailing_zeros
from bregma.runtime.simd.float64x8 import broadcast_scalar, is_any_less, load_vector
from bregma.runtime.simd.gemm_microkernel import REGISTER_BLOCK_SIZE
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH

_BATCH_SIZE = 16 * REGISTER_BLOCK_SIZE


def scan_distances(pairs: Pairs, queries: IndexArray, neighbor_count: int) -> KNearest:
    """Find the rows nearest to the ascending rows `queries`, under any distance."""
    nearest = allocate_heaps(len(queries), neighbor_count)

    def scan_chunk(rows: IndexArray, _: int, chunk: FloatArray) -> None:
        start = int(np.searchsorted(queries, rows[0]))
        _scan_chunk(chunk, len(pairs), rows, nearest.slice_queries(start, start + len(rows)))

    map_distance_chunks(pairs, queries, scan_chunk)
    return nearest


@kernel
def _scan_chunk(chunk: FloatArray, row_count: int, rows: IndexArray, nearest: KNearest) -> None:
    for query in range(len(rows)):
        distances, start = chunk[query], rows[query] // VECTOR_WIDTH * VECTOR_WIDTH
        for _ in range(0, row_count, VECTOR_WIDTH):
            threshold = broadcast_scalar(nearest.distances[query, 0])
            if is_any_less(load_vector(distances, start), threshold):
                for row in range(start, min(start + VECTOR_WIDTH, row_count)):
                    push_candidate(nearest, query, row, distances[row])
            start = start + VECTOR_WIDTH if start + VECTOR_WIDTH < row_count else 0
        sort_heap(nearest, query)


def scan_with_prefilter(
    points: FloatArray, prefilter: Prefilter, queries: IndexArray, neighbor_count: int
) -> KNearest:
    """Find the `points` nearest to `points[queries]`, with squared Euclidean distances."""
    nearest = allocate_heaps(len(queries), neighbor_count)

    def scan_batch(start: int) -> None:
        rows = queries[start : start + _BATCH_SIZE]
        query_batch = allocate_query_batch(len(rows), points.shape[1])
        heaps = nearest.slice_queries(start, start + _BATCH_SIZE)
        _scan_batch(points, prefilter, rows, query_batch, heaps)

    map_with_progress(scan_batch, range(0, len(queries), _BATCH_SIZE))
    return nearest


@kernel
def _scan_batch(
    points: FloatArray,
    prefilter: Prefilter,
    rows: IndexArray,
    query_batch: QueryBatch,
    nearest: KNearest,
) -> None:
    for query in range(len(rows)):
        store_query(prefilter, query_batch, query, rows[query])
        set_query_threshold(prefilter, query_batch, query, rows[query], np.inf)
    for step in range(len(prefilter.tiles)):
        tile = (rows[0] // TILE_WIDTH + step) % len(prefilter.tiles)
        for start_query in range(0, len(rows), REGISTER_BLOCK_SIZE):
            masks = match_six_queries(prefilter, tile, query_batch, start_query)
            if masks[0] | masks[1] | masks[2] | masks[3] | masks[4] | masks[5]:
                for query, mask in enumerate(masks, start_query):
                    if mask:
                        row = rows[query]
                        _push_matches(points, row, tile * TILE_WIDTH, mask, nearest, query)
                        threshold = nearest.distances[query, 0]
                        set_query_threshold(prefilter, query_batch, query, row, threshold)
    for query in range(len(rows)):
        sort_heap(nearest, query)


@inlined
def _push_matches(
    points: FloatArray, row: int, start_point: int, mask: int, nearest: KNearest, query: int
) -> None:
    """Push the point `start_point + i` for each set bit i of `mask`, at its float64 distance."""
    while mask:
        point, mask = start_point + count_trailing_zeros(mask), mask & (mask - 1)
        push_candidate(nearest, query, point, compute_squared_distance(points, row, points, point))
