"""Construction of a kd-tree with tight bounding boxes, for rows with few columns."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import kernel, subroutine
from bregma.runtime.simd.float64x8 import load_broadcast, load_vector
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, select_max, select_min
from bregma.runtime.threads import map_items

MAX_DEPTH = 64
"""The maximum depth of a node, which gives a traversal's stack a fixed size."""

# From this matrix size on, the subtrees below `_SERIAL_DEPTH` are built in parallel.
_MIN_PARALLEL_ELEMENTS, _SERIAL_DEPTH = 40_000, 3


class KdTree(NamedTuple):
    """A kd-tree as arrays. Node 0 is the root; a node covers positions `start[node]:stop[node]`.

    Its children are `left[node]` and `left[node] + 1`, both greater than `node`; a leaf has `left`
    0. A leaf exceeds `leaf_size` only if its points are all equal, or at `MAX_DEPTH`.
    """

    columns: FloatArray  # (column_count, row_count), so that loops over a leaf vectorize
    order: IndexArray  # the row index at each position
    start: IndexArray
    stop: IndexArray
    left: IndexArray
    low: FloatArray  # (node_count, column_count): the bounding boxes' lower corners
    high: FloatArray


def build_kdtree(rows: FloatArray, leaf_size: int) -> KdTree:
    """Build a kd-tree over `rows`, of shape (row_count, column_count), in O(n log n).

    Each node is split along the widest axis of its bounding box, near the median.
    """
    build_subtree = partial(_build_subtree, rows.T.copy(), np.arange(len(rows)), leaf_size)
    if rows.size < _MIN_PARALLEL_ELEMENTS:
        return build_subtree(MAX_DEPTH, 0, len(rows))
    top_tree = build_subtree(_SERIAL_DEPTH, 0, len(rows))
    leaves = np.flatnonzero(top_tree.left == 0).tolist()
    subtrees = map_items(
        lambda leaf: build_subtree(
            MAX_DEPTH - _SERIAL_DEPTH, top_tree.start[leaf], top_tree.stop[leaf]
        ),
        leaves,
    )
    return _attach_subtrees(top_tree, leaves, subtrees)


def _build_subtree(
    columns: FloatArray,
    order: IndexArray,
    leaf_size: int,
    max_depth: int,
    start_position: int,
    stop_position: int,
) -> KdTree:
    """Build a tree over positions `start_position:stop_position`, of at most `max_depth`.

    Permutes that range of `columns` and `order` in place.
    """
    # Unwritten pages use no memory, so worst-case capacity is free.
    node_capacity = min(2 * int(stop_position - start_position), 2 << max_depth)
    start, stop, left = (np.empty(node_capacity, np.int64) for _ in range(3))
    low, high = np.empty((node_capacity, len(columns))), np.empty((node_capacity, len(columns)))
    start[0], stop[0] = start_position, stop_position
    stack, swap_positions = (
        np.empty((max_depth + 2, 2), np.int64),
        np.empty(stop_position - start_position + 2, np.int64),
    )
    tree = KdTree(columns, order, start, stop, left, low, high)
    used_nodes = slice(_split_nodes(tree, leaf_size, max_depth, stack, swap_positions))
    return KdTree(
        columns,
        order,
        start[used_nodes],
        stop[used_nodes],
        left[used_nodes],
        low[used_nodes],
        high[used_nodes],
    )


def _attach_subtrees(top_tree: KdTree, leaves: list[int], subtrees: list[KdTree]) -> KdTree:
    """Return `top_tree` with `subtrees[i]` rooted at `leaves[i]` and their other nodes appended."""
    node_count = len(top_tree.left)
    for leaf, subtree in zip(leaves, subtrees, strict=True):
        subtree.left[subtree.left > 0] += node_count - 1
        top_tree.left[leaf] = subtree.left[0]
        node_count += len(subtree.left) - 1
    fields = {
        name: np.concatenate(
            [getattr(top_tree, name), *(getattr(subtree, name)[1:] for subtree in subtrees)]
        )
        for name in ("start", "stop", "left", "low", "high")
    }
    return top_tree._replace(**fields)


@kernel
def _split_nodes(
    tree: KdTree, leaf_size: int, max_depth: int, stack: IndexArray, swap_positions: IndexArray
) -> int:
    """Split nodes depth first from the root, and return the node count."""
    stack[0, 0], stack[0, 1] = 0, 0
    stack_size, node_count = 1, 1
    while stack_size:
        stack_size -= 1
        node, depth = stack[stack_size, 0], stack[stack_size, 1]
        start, stop = tree.start[node], tree.stop[node]
        axis = _compute_bounding_box(tree, node)
        tree.left[node] = 0
        low, high = tree.low[node, axis], tree.high[node, axis]
        if stop - start <= leaf_size or low == high or depth == max_depth:
            continue
        pivot = _estimate_median(tree.columns[axis, start:stop])
        if pivot == high:
            pivot = np.nextafter(high, low)
        split_position = _partition_points(tree, axis, pivot, start, stop, swap_positions)
        tree.left[node] = node_count
        tree.start[node_count], tree.stop[node_count] = start, split_position
        tree.start[node_count + 1], tree.stop[node_count + 1] = split_position, stop
        for child in (node_count + 1, node_count):
            stack[stack_size, 0], stack[stack_size, 1] = child, depth + 1
            stack_size += 1
        node_count += 2
    return node_count


@subroutine
def _compute_bounding_box(tree: KdTree, node: int) -> int:
    """Store the bounding box of `node`, and return its widest axis."""
    widest_axis, max_extent = 0, 0.0
    for axis in range(tree.columns.shape[0]):
        values = tree.columns[axis, tree.start[node] : tree.stop[node]]
        lane_minima = lane_maxima = load_broadcast(values, 0)
        simd_stop = len(values) // VECTOR_WIDTH * VECTOR_WIDTH
        for position in range(0, simd_stop, VECTOR_WIDTH):
            vector = load_vector(values, position)
            lane_minima, lane_maxima = (
                select_min(lane_minima, vector),
                select_max(lane_maxima, vector),
            )
        low = high = values[0]
        for lane_index in range(VECTOR_WIDTH):
            tail_value = values[np.uint64(min(simd_stop + lane_index, len(values) - 1))]
            low = min(low, min(extract_lane(lane_minima, lane_index), tail_value))
            high = max(high, max(extract_lane(lane_maxima, lane_index), tail_value))
        tree.low[node, axis], tree.high[node, axis] = low, high
        if high - low > max_extent:
            widest_axis, max_extent = axis, high - low
    return widest_axis


@subroutine
def _compute_median_of_three(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@subroutine
def _estimate_median(values: FloatArray) -> float:
    """Estimate the median of `values` by Tukey's ninther: the median of three medians of three."""
    step = (len(values) - 1) // 8
    return _compute_median_of_three(
        _compute_median_of_three(values[0], values[3 * step], values[6 * step]),
        _compute_median_of_three(values[step], values[4 * step], values[7 * step]),
        _compute_median_of_three(values[2 * step], values[5 * step], values[8 * step]),
    )


@subroutine
def _partition_points(
    tree: KdTree, axis: int, pivot: float, start: int, stop: int, swap_positions: IndexArray
) -> int:
    """Move the points with `axis` value <= `pivot` to the front, and return the split position.

    Collecting `swap_positions` before swapping avoids branches.
    """
    values = tree.columns[axis, start:stop]
    left_count = 0
    for position in range(len(values)):
        left_count += values[position] <= pivot
    swap_count = 0
    for position in range(left_count):
        swap_positions[swap_count] = start + position
        swap_count += values[position] > pivot
    write_index = swap_count
    for position in range(left_count, len(values)):
        swap_positions[write_index] = start + position
        write_index += values[position] <= pivot
    for swap in range(swap_count):
        a, b = swap_positions[swap], swap_positions[swap_count + swap]
        tree.order[a], tree.order[b] = tree.order[b], tree.order[a]
        for column in range(tree.columns.shape[0]):
            tree.columns[column, a], tree.columns[column, b] = (
                tree.columns[column, b],
                tree.columns[column, a],
            )
    return start + left_count
