"""Radius queries in a kd-tree, for SIMD packets of eight queries."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.distances.pairwise_kernels import (
    TERM_ABSOLUTE,
    TERM_MAX_ABSOLUTE,
    TERM_SQUARE,
    FourVectors,
    compute_tile_sums,
)
from bregma.neighbors.edge_list import find_root
from bregma.neighbors.kdtree import MAX_DEPTH
from bregma.neighbors.kdtree_index import (
    LEAF_SIZE,
    BoundingBoxes,
    clamp_to_box,
    compute_box_distances,
    push_children,
)
from bregma.neighbors.radius_query import (
    FINISHED,
    JOIN_SETS,
    SUM_WEIGHTS,
    RadiusQuery,
    find_common_root,
    get_first_target,
    join_sets,
    visit_pair,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import (
    count_trailing_zeros,
    get_less_bitmask,
    get_less_equal_bitmask,
)
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    broadcast_scalar,
    compare_less,
    compute_abs,
    load_vector,
    select_by_mask,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, select_max, select_min

KDTREE_TERMS = (TERM_SQUARE, TERM_ABSOLUTE, TERM_MAX_ABSOLUTE)
_MAX_CHUNK_SIZE = 512 * VECTOR_WIDTH


class RadiusTree(NamedTuple):
    """Points by position, and a kd-tree over the targets among them.

    A node may be empty. A leaf of more than `LEAF_SIZE` points ends with its lowest row index.
    """

    term: int  # one of `KDTREE_TERMS`; a cost is its total over the columns
    points: FloatArray
    boxes: BoundingBoxes
    is_joined: BoolArray  # whether a node's points are known to be in one set


class _Packet(NamedTuple):
    """One thread's eight queries, and its traversal stack."""

    panel: FloatArray  # (1, column_count, 8)
    positions: IndexArray
    max_costs: FloatArray
    weight_sums: FloatArray
    roots: FloatArray  # JOIN_SETS: a present or former root of each query's set
    stack: IndexArray


def search_kdtree(tree: RadiusTree, query: RadiusQuery, positions: IndexArray) -> int:
    """Run `query` for the descending `positions`, and return the number of points visited."""
    chunk_size = min(_MAX_CHUNK_SIZE, VECTOR_WIDTH * (len(positions) // 256 + 32))

    def search_chunk(start: int) -> int:
        packet = _Packet(
            np.empty((1, tree.points.shape[1], VECTOR_WIDTH)),
            np.empty(VECTOR_WIDTH, np.int64),
            np.empty(VECTOR_WIDTH),
            np.empty(VECTOR_WIDTH),
            np.empty(VECTOR_WIDTH),
            np.empty(MAX_DEPTH + 2, np.int64),
        )
        return _search_packets(tree, query, positions[start : start + chunk_size], packet)

    return sum(map_with_progress(search_chunk, range(0, len(positions), chunk_size)))


@kernel
def _search_packets(
    tree: RadiusTree, query: RadiusQuery, positions: IndexArray, packet: _Packet
) -> int:
    points, boxes, stack, visit_count = tree.points, tree.boxes, packet.stack, 0
    for start in range(0, len(positions), VECTOR_WIDTH):
        query_count = min(VECTOR_WIDTH, len(positions) - start)
        for lane in range(VECTOR_WIDTH):
            position = packet.positions[lane] = positions[start + min(lane, query_count - 1)]
            for column in range(points.shape[1]):
                packet.panel[0, column, lane] = points[position, column]
            packet.max_costs[lane] = query.max_costs[position] if lane < query_count else FINISHED
            packet.roots[lane] = position
        first_target = get_first_target(query, packet.positions[VECTOR_WIDTH - 1])
        store_vector(packet.weight_sums, 0, broadcast_scalar(0.0))
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            first, stop = max(boxes.start[node], first_target), boxes.stop[node]
            if first >= stop:
                continue
            lower_bounds = _compute_box_costs(tree, node, packet)
            lanes = get_less_equal_bitmask(lower_bounds, load_vector(packet.max_costs, 0))
            if lanes and query.operation == JOIN_SETS:
                lanes = _exclude_joined_lanes(tree, query, node, packet, lanes)
            if not lanes:
                continue
            if boxes.left[node]:
                stack_size = push_children(boxes, node, packet.panel, stack, stack_size)
            elif query.operation == SUM_WEIGHTS:
                visit_count += _sum_leaf_weights(tree, query, packet, first, stop, lanes)
                if not get_less_equal_bitmask(
                    broadcast_scalar(0.0), load_vector(packet.max_costs, 0)
                ):
                    break
            else:
                axis = boxes.split_axis[node]
                is_constant = boxes.low[node, axis] == boxes.high[node, axis]
                if is_constant and stop - boxes.start[node] > LEAF_SIZE:
                    first = stop - 1  # A leaf of equal points has no size limit; one represents it.
                _visit_leaf(tree, query, packet, first, stop, lanes)
                visit_count += stop - first
        for lane in range(query_count if query.operation == SUM_WEIGHTS else 0):
            query.weight_sums[packet.positions[lane]] = packet.weight_sums[lane]
    return visit_count


@inlined
def _compute_box_costs(tree: RadiusTree, node: int, packet: _Packet) -> Float64x8:
    """Compute the costs from the queries to the nearest points of the box of `node`."""
    if tree.term == TERM_SQUARE:
        return compute_box_distances(tree.boxes, node, packet.panel)
    costs, column_count = broadcast_scalar(0.0), tree.points.shape[1]
    for column in range(column_count):
        values = load_vector(packet.panel, column * VECTOR_WIDTH)
        gaps = compute_abs(values - clamp_to_box(tree.boxes, node * column_count + column, values))
        costs = costs + gaps if tree.term == TERM_ABSOLUTE else select_max(costs, gaps)
    return costs


@inlined
def _compute_tile(tree: RadiusTree, packet: _Packet, start: int, stop: int) -> FourVectors:
    """Compute the costs to four points from `start`, repeating the last one before `stop`."""
    last = stop - 1
    targets = start, min(start + 1, last), min(start + 2, last), min(start + 3, last)
    if tree.term == TERM_SQUARE:  # This branch lets LLVM specialize the loop.
        return compute_tile_sums(TERM_SQUARE, tree.points, targets, packet.panel, 0)
    return compute_tile_sums(tree.term, tree.points, targets, packet.panel, 0)


@inlined
def _sum_leaf_weights(
    tree: RadiusTree, query: RadiusQuery, packet: _Packet, start: int, stop: int, lanes: int
) -> int:
    """Add the neighbors in `start:stop` until `lanes` are finished; return the points visited."""
    sums, max_costs = load_vector(packet.weight_sums, 0), load_vector(packet.max_costs, 0)
    zero, limit, target = broadcast_scalar(0.0), broadcast_scalar(query.weight_limit), start
    while target < stop and get_less_bitmask(sums, limit) & lanes:
        a, b, c, d = _compute_tile(tree, packet, target, stop)
        minima = select_min(select_min(a, b), select_min(c, d))
        if get_less_equal_bitmask(minima, max_costs):
            for offset, costs in enumerate((a, b, c, d)):
                weight = (
                    query.weights[np.uint64(target + offset)] if target + offset < stop else 0.0
                )
                sums = sums + select_by_mask(
                    compare_less(max_costs, costs), zero, broadcast_scalar(weight)
                )
        target += 4
    store_vector(packet.weight_sums, 0, sums)
    max_costs = select_by_mask(compare_less(sums, limit), max_costs, broadcast_scalar(FINISHED))
    store_vector(packet.max_costs, 0, max_costs)
    return target - start


@inlined
def _visit_leaf(
    tree: RadiusTree, query: RadiusQuery, packet: _Packet, start: int, stop: int, lanes: int
) -> None:
    """Visit the pairs of the queries in the bit mask `lanes` with their neighbors in a leaf."""
    for tile_start in range(start, stop, 4):
        tile = _compute_tile(tree, packet, tile_start, stop)
        minima = select_min(select_min(tile[0], tile[1]), select_min(tile[2], tile[3]))
        if get_less_equal_bitmask(minima, load_vector(packet.max_costs, 0)) & lanes:
            for target, costs in enumerate(tile, tile_start):
                matches = get_less_equal_bitmask(costs, load_vector(packet.max_costs, 0)) & lanes
                if matches and target < stop:
                    _visit_matches(query, packet, target, costs, matches)


@inlined
def _visit_matches(
    query: RadiusQuery, packet: _Packet, target: int, costs: Float64x8, lanes: int
) -> None:
    """Visit the pairs of `target` with the queries in the bit mask `lanes`."""
    if query.operation == JOIN_SETS:
        lanes &= ~_match_root(packet, find_root(query.links, target))
    while lanes:
        lane, lanes = count_trailing_zeros(lanes), lanes & (lanes - 1)
        position = packet.positions[lane]
        if query.operation == JOIN_SETS:
            join_sets(query.links, position, target)
            packet.roots[lane] = find_root(query.links, position)
        else:
            visit_pair(query, position, target, extract_lane(costs, lane))
            packet.max_costs[lane] = query.max_costs[position]


@inlined
def _match_root(packet: _Packet, root: int) -> int:
    """Return the bit mask of the lanes that are known to be in the set of `root`."""
    roots, expected = load_vector(packet.roots, 0), broadcast_scalar(root)
    return int(get_less_equal_bitmask(roots, expected) & get_less_equal_bitmask(expected, roots))


@inlined
def _exclude_joined_lanes(
    tree: RadiusTree, query: RadiusQuery, node: int, packet: _Packet, lanes: int
) -> int:
    """Clear the `lanes` whose set has all points of `node`, so that dense regions cost no more."""
    boxes, is_joined, parents = tree.boxes, tree.is_joined, query.links
    start, stop, child = boxes.start[node], boxes.stop[node], boxes.left[node]
    if not is_joined[node]:
        if child and not (is_joined[child] and is_joined[child + 1]):
            return lanes
        if find_root(parents, start) != find_root(parents, stop - 1):
            return lanes
        if not child and find_common_root(parents, start, stop) < 0:
            return lanes
        is_joined[node] = True
    return lanes & ~_match_root(packet, find_root(parents, stop - 1))
