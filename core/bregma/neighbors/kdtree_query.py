"""Nearest-neighbor queries in a kd-tree, in SIMD packets of eight."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.distances.pairwise_kernels import TERM_SQUARE, compute_tile_sums
from bregma.neighbors.kdtree import MAX_DEPTH
from bregma.neighbors.kdtree_index import (
    NO_INDEX,
    NeighborIndex,
    build_euclidean_index,
    compute_box_distances,
    compute_centroid_cost,
    push_children,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    broadcast_scalar,
    compare_equal,
    compare_less,
    is_any_less,
    load_broadcast,
    load_vector,
    select_by_mask,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, select_max, select_min

_MAX_UNPROBED_COLUMNS, _MAX_UNSAMPLED_COLUMNS = 3, 32
_MIN_ROWS_PER_COLUMN, _MIN_PROBED_ROWS, _PROBE_COUNT = 64, 1000, 24
_SAMPLE_STRIDE, _SAMPLE_SCAN_ADVANTAGE = 8, 12
_GROUP_CACHE_SIZE = 64
_HALF_INVERSE_WEIGHT, _VARIANCE, _GROUP, _MAX_COST, _CORE_COST = range(5)
NO_CORE_COSTS = np.empty(0)


class _Workspace(NamedTuple):
    """One thread's buffers."""

    packet: FloatArray  # the eight queries as a panel
    attributes: (
        FloatArray  # (5, 8): their half inverse weight, variance, group, maximum and core cost
    )
    stack: IndexArray
    group_cache: FloatArray  # direct-mapped: a group, and its minimum cost so far


def _allocate_workspace(column_count: int) -> _Workspace:
    packet, attributes = np.empty((1, column_count, VECTOR_WIDTH)), np.zeros((5, VECTOR_WIDTH))
    group_cache = np.full((_GROUP_CACHE_SIZE, 2), float(NO_INDEX))
    return _Workspace(packet, attributes, np.empty(MAX_DEPTH + 2, np.int64), group_cache)


def can_use_kdtree(points: FloatArray) -> bool:
    """Return whether a kd-tree of `points` may be fast enough to build and probe."""
    point_count, column_count = points.shape
    if column_count <= _MAX_UNSAMPLED_COLUMNS:
        min_rows = (
            _MIN_ROWS_PER_COLUMN * column_count
            if column_count <= _MAX_UNPROBED_COLUMNS
            else _MIN_PROBED_ROWS
        )
        return bool(point_count >= min_rows)
    # Many columns can still have a low intrinsic dimension. Their tree is expensive, so a sample
    # is tried first: a kd-tree's advantage only grows with the point count.
    sample = points[::_SAMPLE_STRIDE]
    if len(sample) < _MIN_PROBED_ROWS:
        return False
    _, index = build_euclidean_index(np.ascontiguousarray(sample))
    return len(sample) >= estimate_kdtree_min_rows(index, _SAMPLE_SCAN_ADVANTAGE)


def estimate_kdtree_min_rows(index: NeighborIndex, scan_advantage: float) -> float:
    """Estimate, from a few probe queries, the row count above which `index` beats a scan.

    A scan rejects `scan_advantage` points in the time that a tree search takes to visit one.
    """
    point_count, column_count = index.points.shape
    if column_count <= _MAX_UNPROBED_COLUMNS:
        return float(_MIN_ROWS_PER_COLUMN * column_count)
    starts = np.linspace(0, point_count - VECTOR_WIDTH, _PROBE_COUNT).astype(np.int64)
    queries = (starts[:, None] + np.arange(VECTOR_WIDTH)).ravel()
    costs, neighbors = np.full(point_count, np.inf), np.empty(point_count, np.int64)
    visit_count = _search_packets(
        index, queries, costs, neighbors, False, NO_CORE_COSTS, _allocate_workspace(column_count)
    )
    return scan_advantage * visit_count / _PROBE_COUNT


def find_nearest_neighbors(
    index: NeighborIndex,
    queries: IndexArray,
    costs: FloatArray,
    neighbors: IndexArray,
    by_group: bool = False,
    core_costs: FloatArray = NO_CORE_COSTS,
) -> None:
    """For each query, find the minimum-cost neighbor whose cost is below `costs[query]`.

    With `by_group`, a query may stop once another of its group has a lower cost. Its neighbor is
    then `NO_INDEX`, and its cost is a lower bound. Ascending `queries` make packets compact.
    With `core_costs`, one for each point, a pair costs at least the core costs of both its points.
    """
    column_count = index.points.shape[1]
    chunk_size = VECTOR_WIDTH * max(1, 256 // column_count, len(queries) // (64 * VECTOR_WIDTH))

    def search_chunk(start: int) -> None:
        workspace = _allocate_workspace(column_count)
        _search_packets(
            index,
            queries[start : start + chunk_size],
            costs,
            neighbors,
            by_group,
            core_costs,
            workspace,
        )

    map_with_progress(search_chunk, range(0, len(queries), chunk_size))


@kernel
def _search_packets(
    index: NeighborIndex,
    queries: IndexArray,
    costs: FloatArray,
    neighbors: IndexArray,
    by_group: bool,
    core_costs: FloatArray,
    workspace: _Workspace,
) -> int:
    """Run `find_nearest_neighbors` on one thread. Return the number of points visited."""
    attributes, group_cache, visit_count = workspace.attributes, workspace.group_cache, 0
    for start in range(0, len(queries), VECTOR_WIDTH):
        query_count = min(VECTOR_WIDTH, len(queries) - start)
        for lane in range(VECTOR_WIDTH):
            query = queries[start + min(lane, query_count - 1)]
            for column in range(index.points.shape[1]):
                workspace.packet[0, column, lane] = index.points[query, column]
            if len(index.half_inverse_weights):
                attributes[_HALF_INVERSE_WEIGHT, lane] = index.half_inverse_weights[query]
                attributes[_VARIANCE, lane] = index.variances[query]
            if len(core_costs):
                attributes[_CORE_COST, lane] = core_costs[query]
            group, max_cost = index.groups[query], costs[query]
            slot = int(group) & (_GROUP_CACHE_SIZE - 1)
            attributes[_GROUP, lane] = group
            attributes[_MAX_COST, lane] = (
                min(max_cost, group_cache[slot, 1]) if group_cache[slot, 0] == group else max_cost
            )
        min_costs, nearest, packet_visit_count = _search_packet(index, core_costs, workspace)
        visit_count += packet_visit_count
        for lane in range(query_count):
            query, cost = queries[start + lane], extract_lane(min_costs, lane)
            costs[query], neighbors[query] = cost, int(extract_lane(nearest, lane))
            if by_group:
                slot = int(attributes[_GROUP, lane]) & (_GROUP_CACHE_SIZE - 1)
                if group_cache[slot, 0] != attributes[_GROUP, lane] or cost < group_cache[slot, 1]:
                    group_cache[slot, 0], group_cache[slot, 1] = attributes[_GROUP, lane], cost
    return visit_count


@inlined
def _search_packet(
    index: NeighborIndex, core_costs: FloatArray, workspace: _Workspace
) -> tuple[Float64x8, Float64x8, int]:
    points, boxes = index.points, index.boxes
    packet, attributes, stack, _ = workspace
    is_unweighted = len(index.half_inverse_weights) == 0
    min_costs, nearest = (
        load_vector(attributes, _MAX_COST * VECTOR_WIDTH),
        broadcast_scalar(NO_INDEX),
    )
    stack[0], stack_size, visit_count = 0, 1, 0
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        lower_bound = compute_box_distances(boxes, node, packet)
        if len(core_costs):
            lower_bound = select_max(
                lower_bound, load_vector(attributes, _CORE_COST * VECTOR_WIDTH)
            )
        if not is_unweighted:
            max_half_inverse_weight = load_vector(
                attributes, _HALF_INVERSE_WEIGHT * VECTOR_WIDTH
            ) + load_broadcast(boxes.max_half_inverse_weights, node)
            lower_bound = compute_centroid_cost(
                lower_bound,
                max_half_inverse_weight,
                load_vector(attributes, _VARIANCE * VECTOR_WIDTH),
            )
        is_same_group = compare_equal(
            load_vector(attributes, _GROUP * VECTOR_WIDTH), load_broadcast(boxes.groups, node)
        )
        if not is_any_less(select_by_mask(is_same_group, min_costs, lower_bound), min_costs):
            continue
        if boxes.left[node]:
            stack_size = push_children(boxes, node, packet, stack, stack_size)
            continue
        last = boxes.stop[node] - 1
        visit_count += boxes.stop[node] - boxes.start[node]
        for a in range(boxes.start[node], last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            to_a, to_b, to_c, to_d = compute_tile_sums(TERM_SQUARE, points, (a, b, c, d), packet, 0)
            if len(core_costs):
                query_costs = load_vector(attributes, _CORE_COST * VECTOR_WIDTH)
                to_a = select_max(to_a, select_max(query_costs, load_broadcast(core_costs, a)))
                to_b = select_max(to_b, select_max(query_costs, load_broadcast(core_costs, b)))
                to_c = select_max(to_c, select_max(query_costs, load_broadcast(core_costs, c)))
                to_d = select_max(to_d, select_max(query_costs, load_broadcast(core_costs, d)))
            min_costs, nearest = _update_nearest(index, attributes, a, to_a, min_costs, nearest)
            min_costs, nearest = _update_nearest(index, attributes, b, to_b, min_costs, nearest)
            min_costs, nearest = _update_nearest(index, attributes, c, to_c, min_costs, nearest)
            min_costs, nearest = _update_nearest(index, attributes, d, to_d, min_costs, nearest)
    return min_costs, nearest, visit_count


@inlined
def _update_nearest(
    index: NeighborIndex,
    attributes: FloatArray,
    point: int,
    cost: Float64x8,
    min_costs: Float64x8,
    nearest: Float64x8,
) -> tuple[Float64x8, Float64x8]:
    """Return `min_costs` and `nearest`, updated in the lanes where `point` has a lower cost."""
    _, half_inverse_weights, variance, group, _ = index
    if len(half_inverse_weights):
        cost = compute_centroid_cost(
            cost,
            load_vector(attributes, _HALF_INVERSE_WEIGHT * VECTOR_WIDTH)
            + load_broadcast(half_inverse_weights, point),
            load_vector(attributes, _VARIANCE * VECTOR_WIDTH) + load_broadcast(variance, point),
        )
    is_same_group = compare_equal(
        load_vector(attributes, _GROUP * VECTOR_WIDTH), load_broadcast(group, point)
    )
    cost = select_by_mask(is_same_group, broadcast_scalar(np.inf), cost)
    return select_min(cost, min_costs), select_by_mask(
        compare_less(cost, min_costs), broadcast_scalar(point), nearest
    )
