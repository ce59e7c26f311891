"""The k nearest neighbors in a kd-tree, for SIMD packets of eight queries."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.distances.pairwise_kernels import TERM_SQUARE, compute_tile_sums
from bregma.neighbors.kdtree import MAX_DEPTH
from bregma.neighbors.kdtree_index import NeighborIndex, compute_box_distances, push_children
from bregma.neighbors.neighbor_heap import KNearest, allocate_heaps, push_candidate, sort_heap
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    broadcast_scalar,
    compare_less,
    is_any_less,
    load_vector,
    select_by_mask,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, select_max, select_min

# Up to this length, an O(k) insertion into eight sorted lists at once is faster than eight heaps.
_MAX_LIST_LENGTH = 64
_CHUNK_SIZE = 256 * VECTOR_WIDTH


class _Workspace(NamedTuple):
    """One thread's buffers."""

    packet: FloatArray  # the eight queries as a panel
    stack: IndexArray
    # (list_length, 8): a sorted list in each lane. With heaps, one row that holds their roots.
    distances: FloatArray
    indices: FloatArray


def search_kdtree(
    search_index: NeighborIndex, points: FloatArray, queries: IndexArray, neighbor_count: int
) -> KNearest:
    """Find the positions in `search_index` nearest to `points[queries]`, with squared distances.

    Consecutive queries should be close together, since a packet visits the nodes of all its lanes.
    """
    shape, list_length = (len(queries), neighbor_count), neighbor_count
    if neighbor_count <= _MAX_LIST_LENGTH:
        nearest = KNearest(np.empty(shape, np.int64), np.empty(shape))
    else:
        nearest, list_length = allocate_heaps(*shape), 1
    chunk_size = min(_CHUNK_SIZE, VECTOR_WIDTH * (len(queries) // 64 + 32))

    def search_chunk(start: int) -> None:
        workspace = _Workspace(
            np.empty((1, points.shape[1], VECTOR_WIDTH)),
            np.empty(MAX_DEPTH + 2, np.int64),
            *np.zeros((2, list_length, VECTOR_WIDTH)),
        )
        stop = start + chunk_size
        _search_packets(
            search_index, points, queries[start:stop], nearest.slice_queries(start, stop), workspace
        )

    map_with_progress(search_chunk, range(0, len(queries), chunk_size))
    return nearest


@kernel
def _search_packets(
    search_index: NeighborIndex,
    points: FloatArray,
    queries: IndexArray,
    nearest: KNearest,
    workspace: _Workspace,
) -> None:
    packet, _, distances, indices = workspace
    for start in range(0, len(queries), VECTOR_WIDTH):
        query_count = min(VECTOR_WIDTH, len(queries) - start)
        for lane in range(VECTOR_WIDTH):
            query = queries[start + min(lane, query_count - 1)]
            for column in range(points.shape[1]):
                packet[0, column, lane] = points[query, column]
            for rank in range(len(distances)):  # An unused lane accepts no candidate.
                distances[rank, lane] = np.inf if lane < query_count else -np.inf
        _search_packet(search_index, nearest, start, workspace)
        for lane in range(query_count):
            if len(distances) < nearest.indices.shape[1]:
                sort_heap(nearest, start + lane)
                continue
            for rank in range(len(distances)):
                nearest.distances[start + lane, rank] = distances[rank, lane]
                nearest.indices[start + lane, rank] = indices[rank, lane]


@inlined
def _search_packet(
    search_index: NeighborIndex, nearest: KNearest, start_query: int, workspace: _Workspace
) -> None:
    points, boxes = search_index.points, search_index.boxes
    packet, stack, distances, _ = workspace
    last_offset = (len(distances) - 1) * VECTOR_WIDTH
    stack[0], stack_size = 0, 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        lower_bounds = compute_box_distances(boxes, node, packet)
        if not is_any_less(lower_bounds, load_vector(distances, last_offset)):
            continue
        if boxes.left[node]:
            stack_size = push_children(boxes, node, packet, stack, stack_size)
            continue
        last = boxes.stop[node] - 1
        for a in range(boxes.start[node], last + 1, 4):
            tile_points = a, min(a + 1, last), min(a + 2, last), min(a + 3, last)
            tile = compute_tile_sums(TERM_SQUARE, points, tile_points, packet, 0)
            tile_minima = select_min(select_min(tile[0], tile[1]), select_min(tile[2], tile[3]))
            if is_any_less(tile_minima, load_vector(distances, last_offset)):
                for point, candidates in enumerate(tile, a):
                    if point <= last and is_any_less(
                        candidates, load_vector(distances, last_offset)
                    ):
                        _insert_point(point, candidates, nearest, start_query, workspace)


@inlined
def _insert_point(
    point: int, candidates: Float64x8, nearest: KNearest, start_query: int, workspace: _Workspace
) -> None:
    """Insert `point`, at the distances `candidates`, into each lane's sorted list or heap."""
    _, _, distances, indices = workspace
    if len(distances) < nearest.indices.shape[1]:
        for lane in range(VECTOR_WIDTH):
            if extract_lane(candidates, lane) < distances[0, lane]:
                push_candidate(nearest, start_query + lane, point, extract_lane(candidates, lane))
                distances[0, lane] = nearest.distances[start_query + lane, 0]
        return
    # Each entry becomes the median of itself, the candidate and the previous entry.
    previous, carried_indices = broadcast_scalar(-np.inf), broadcast_scalar(point)
    for offset in range(0, distances.size, VECTOR_WIDTH):
        current, current_indices = load_vector(distances, offset), load_vector(indices, offset)
        is_shifted = compare_less(candidates, current)
        store_vector(distances, offset, select_min(current, select_max(previous, candidates)))
        store_vector(indices, offset, select_by_mask(is_shifted, carried_indices, current_indices))
        previous = current
        carried_indices = select_by_mask(is_shifted, current_indices, broadcast_scalar(point))
