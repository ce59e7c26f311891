"""A nearest-neighbor index: points in kd-tree order, with bounding boxes for pruning."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.neighbors.kdtree import build_kdtree
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    add_square,
    broadcast_scalar,
    load_broadcast,
    load_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, select_max, select_min

NO_INDEX = -1
LEAF_SIZE = 24


class BoundingBoxes(NamedTuple):
    """The nodes of a `KdTree`, with aggregates over the points of each node."""

    start: IndexArray
    stop: IndexArray
    left: IndexArray
    split_axis: IndexArray  # the widest axis of the box
    low: FloatArray
    high: FloatArray
    max_half_inverse_weights: FloatArray  # the maximum over the node's points
    groups: FloatArray  # the group shared by all of the node's points, or NO_INDEX


class NeighborIndex(NamedTuple):
    """Points, of shape (point_count, column_count), in kd-tree order.

    A point's nearest neighbor minimizes `center_cost` over the points of other groups.
    """

    points: FloatArray
    half_inverse_weights: FloatArray  # empty if costs are squared Euclidean distances
    variances: FloatArray  # infinite for an inactive point
    groups: FloatArray  # integers, stored as float64 to match the SIMD lanes
    boxes: BoundingBoxes


def build_bounding_boxes(points: FloatArray, leaf_size: int) -> tuple[IndexArray, BoundingBoxes]:
    """Build a kd-tree over `points`, and return their permutation and the bounding boxes.

    The boxes do not yet prune by weight or by group.
    """
    _, order, start, stop, left, low, high = build_kdtree(points, leaf_size)
    return order, _create_boxes(start, stop, left, low, high)


def create_unbounded_box(point_count: int, column_count: int) -> BoundingBoxes:
    """Create a single infinite box, with which a query is a brute-force search."""
    zero, infinity = np.zeros(1, np.int64), np.full((1, column_count), np.inf)
    return _create_boxes(zero, zero + point_count, zero, -infinity, infinity)


def _create_boxes(
    start: IndexArray, stop: IndexArray, left: IndexArray, low: FloatArray, high: FloatArray
) -> BoundingBoxes:
    max_half_inverse_weights, groups = (
        np.full(len(left), np.inf),
        np.full(len(left), float(NO_INDEX)),
    )
    return BoundingBoxes(
        start,
        stop,
        left,
        np.argmax(high - low, axis=1),
        low,
        high,
        max_half_inverse_weights,
        groups,
    )


def build_euclidean_index(points: FloatArray) -> tuple[IndexArray, NeighborIndex]:
    """Return the kd-tree order of `points` and a squared-distance index, one group per point."""
    order, boxes = build_bounding_boxes(points, LEAF_SIZE)
    empty, groups = np.empty(0), np.arange(float(len(points)))
    return order, NeighborIndex(points.take(order, axis=0), empty, empty, groups, boxes)


@inlined
def clamp_to_box(boxes: BoundingBoxes, bound_index: int, values: Float64x8) -> Float64x8:
    """Clamp `values` to a box along one axis. `bound_index` is node × column_count + column."""
    return select_min(
        select_max(values, load_broadcast(boxes.low, bound_index)),
        load_broadcast(boxes.high, bound_index),
    )


@inlined
def compute_box_distances(boxes: BoundingBoxes, node: int, packet: FloatArray) -> Float64x8:
    """Compute the squared distances from a (1, column_count, 8) `packet` to the box of `node`."""
    total, column_count = broadcast_scalar(0.0), packet.shape[1]
    for column in range(column_count):
        values = load_vector(packet, column * VECTOR_WIDTH)
        total = add_square(
            total, values - clamp_to_box(boxes, node * column_count + column, values)
        )
    return total


@inlined
def push_children(
    boxes: BoundingBoxes, node: int, packet: FloatArray, stack: IndexArray, stack_size: int
) -> int:
    """Push the children of `node`, the one nearer to `packet` last; return the new stack size."""
    child, axis = boxes.left[node], boxes.split_axis[node]
    is_right = packet[0, axis, VECTOR_WIDTH // 2] >= boxes.low[child + 1, axis]
    stack[stack_size], stack[stack_size + 1] = child + 1 - is_right, child + is_right
    return stack_size + 2


@kernel
def update_box_groups(search_index: NeighborIndex) -> None:
    """Update `boxes.groups` bottom-up. Groups may only have merged since the last call."""
    boxes = search_index.boxes
    for node in range(len(boxes.left) - 1, -1, -1):
        child, group = boxes.left[node], search_index.groups[boxes.start[node]]
        if child:
            is_uniform = (boxes.groups[child] == group) & (boxes.groups[child + 1] == group)
        elif boxes.groups[node] != NO_INDEX:
            is_uniform = True
        else:
            leaf_groups, is_uniform = (
                search_index.groups[boxes.start[node] : boxes.stop[node]],
                True,
            )
            for position in range(len(leaf_groups)):
                is_uniform &= leaf_groups[position] == group
        boxes.groups[node] = group if is_uniform else NO_INDEX


@kernel
def refit_boxes(search_index: NeighborIndex) -> None:
    """Recompute each box's bounds and maximum half inverse weight from its active points."""
    points, variances, boxes = search_index.points, search_index.variances, search_index.boxes
    low, high = boxes.low, boxes.high
    for node in range(len(boxes.left) - 1, -1, -1):
        child = boxes.left[node]
        if child:
            boxes.max_half_inverse_weights[node] = max(
                boxes.max_half_inverse_weights[child], boxes.max_half_inverse_weights[child + 1]
            )
            for column in range(points.shape[1]):
                low[node, column] = min(low[child, column], low[child + 1, column])
                high[node, column] = max(high[child, column], high[child + 1, column])
            continue
        # An active point, if there is one, is read in place of each inactive one, to avoid a
        # branch.
        start, stop = boxes.start[node], boxes.stop[node]
        active_point, leaf_maximum = start, 0.0
        for point in range(start, stop):
            active_point = point if variances[np.uint64(point)] < np.inf else active_point
        for column in range(points.shape[1]):
            min_value = max_value = points[active_point, column]
            for point in range(start, stop):
                source_point = np.uint64(
                    point if variances[np.uint64(point)] < np.inf else active_point
                )
                min_value, max_value = (
                    min(min_value, points[source_point, column]),
                    max(max_value, points[source_point, column]),
                )
                leaf_maximum = max(leaf_maximum, search_index.half_inverse_weights[source_point])
            low[node, column], high[node, column] = min_value, max_value
        boxes.max_half_inverse_weights[node] = leaf_maximum


@subroutine
def expand_boxes(search_index: NeighborIndex, point: int) -> None:
    """Expand the boxes from the root to the leaf of `point` to contain its new coordinates."""
    boxes, node = search_index.boxes, 0
    while True:
        for column in range(search_index.points.shape[1]):
            value = search_index.points[point, column]
            boxes.low[node, column] = min(boxes.low[node, column], value)
            boxes.high[node, column] = max(boxes.high[node, column], value)
        child = boxes.left[node]
        if not child:
            return
        node = child + (point >= boxes.stop[child])


@inlined
def compute_centroid_cost[Value: float](
    squared_distance: Value, half_inverse_weight_sum: Value, variance: Value
) -> Value:
    """Compute the merge cost from the centers' squared distance and two sums over both clusters.

    Under Ward's linkage a cluster's half inverse weight is 1/(2·weight), which gives twice the
    added sum of squares; otherwise it is 1/2. Its variance counts only under the average linkage.
    """
    return squared_distance / half_inverse_weight_sum + variance  # type: ignore[return-value]
