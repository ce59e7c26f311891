"""Sequential merging of the minimum-cost pair of centroids, with a lazy priority queue.

Of any two clusters, the one searched more recently has a key no higher than the pair's cost. So the
minimum key is the global minimum if that cluster's nearest neighbor is unchanged; otherwise the
cluster is searched again.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.divergences import QUADRATIC, compute_merge_cost
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.distances.pairwise_kernels import pack_panels
from bregma.methods.agglomerative.brute_force_search import find_neighbor_brute_force
from bregma.methods.agglomerative.centroid_state import (
    CentroidState,
    has_valid_neighbor,
    merge_with_neighbor,
)
from bregma.methods.agglomerative.linkages import compute_ward_lower_bound
from bregma.methods.agglomerative.tournament_tree import build_tournament_tree, set_key
from bregma.neighbors.edge_list import EdgeList
from bregma.neighbors.float32_prefilter import QueryBatch, allocate_query_batch
from bregma.neighbors.kdtree import MAX_DEPTH
from bregma.neighbors.kdtree_index import (
    NO_INDEX,
    NeighborIndex,
    clamp_to_box,
    compute_centroid_cost,
    expand_boxes,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.progress import report_progress
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    add_square,
    broadcast_scalar,
    is_any_less,
    load_broadcast,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, extract_lane, select_min

# Searches or merges per kernel call. A batch of cheap merges is extended until it has scanned
# `_ELEMENTS_PER_PROGRESS_REPORT` elements.
_BATCH_SIZE, _ELEMENTS_PER_PROGRESS_REPORT = 256, 2**28


class _Workspace(NamedTuple):
    """The buffers of one thread."""

    node_stack: IndexArray  # the nodes still to visit
    lower_bounds: FloatArray  # a lower bound on the cost in each of those nodes
    clamped_points: FloatArray  # (2, column_count, 8): the query clamped to two boxes
    midpoint: FloatArray
    query_batch: QueryBatch


def _create_workspace(column_count: int) -> _Workspace:
    return _Workspace(
        node_stack=np.empty(MAX_DEPTH + 2, np.int64),
        lower_bounds=np.empty(MAX_DEPTH + 2),
        clamped_points=np.empty((2, column_count, VECTOR_WIDTH)),
        midpoint=np.empty((1, column_count)),
        query_batch=allocate_query_batch(1, column_count),
    )


def merge_centroids_sequentially(
    clusters: CentroidState, merges: EdgeList, merge_count: int, stop_count: int
) -> None:
    """Merge the minimum-cost pair repeatedly, filling `merges` at `merge_count:stop_count`."""
    points = clusters.centers.points
    tournament, workspace = np.empty(2 * len(points), np.int64), _create_workspace(points.shape[1])
    panels = pack_panels(points[:0] if clusters.uses_brute_force else points)
    batch_size = max(_ELEMENTS_PER_PROGRESS_REPORT // points.size, _BATCH_SIZE)
    build_tournament_tree(tournament, clusters.costs)
    for start in range(merge_count, stop_count, batch_size):
        report_progress((start - merge_count) / (stop_count - merge_count))
        _merge_min_cost_pairs(
            clusters,
            panels,
            merges,
            start,
            min(start + batch_size, stop_count),
            tournament,
            workspace,
        )


def find_divergence_neighbors(clusters: CentroidState, slots: IndexArray) -> None:
    """Find the nearest neighbor of each cluster in `slots` in parallel, under any divergence."""
    panels = pack_panels(clusters.centers.points)

    def search_batch(start: int) -> None:
        _search_batch(
            clusters, panels, slots[start : start + _BATCH_SIZE], _create_workspace(panels.shape[1])
        )

    map_with_progress(search_batch, range(0, len(slots), _BATCH_SIZE))


@kernel
def _search_batch(
    clusters: CentroidState, panels: FloatArray, slots: IndexArray, workspace: _Workspace
) -> None:
    for query_index in range(len(slots)):
        _find_nearest_neighbor(clusters, panels, slots[query_index], workspace)


@kernel
def _merge_min_cost_pairs(
    clusters: CentroidState,
    panels: FloatArray,
    merges: EdgeList,
    merge_count: int,
    stop_count: int,
    tournament: IndexArray,
    workspace: _Workspace,
) -> None:
    """Process the queue's minimum until there are `stop_count` merges."""
    costs, uses_brute_force = clusters.costs, len(clusters.candidates) > 0
    while merge_count < stop_count:
        slot = tournament[1]
        if has_valid_neighbor(clusters, slot):
            neighbor = clusters.neighbors[slot]
            merged_slot = merge_with_neighbor(clusters, slot, merges, merge_count)
            set_key(tournament, costs, slot + neighbor - merged_slot, np.inf)
            slot, merge_count = merged_slot, merge_count + 1
            if not uses_brute_force:
                _update_indexed_center(clusters.centers, panels, slot)
        if uses_brute_force:
            find_neighbor_brute_force(clusters, slot, workspace.query_batch)
        else:
            _find_nearest_neighbor(clusters, panels, slot, workspace)
        clusters.searched_at[slot] = merge_count
        set_key(tournament, costs, slot, costs[slot])


@inlined
def _update_indexed_center(search_index: NeighborIndex, panels: FloatArray, slot: int) -> None:
    """Propagate the new center of `slot` to the bounding boxes and to `panels`."""
    expand_boxes(search_index, slot)
    for column in range(panels.shape[1]):
        panels[slot // VECTOR_WIDTH, column, slot % VECTOR_WIDTH] = search_index.points[
            slot, column
        ]


@inlined
def _find_nearest_neighbor(
    clusters: CentroidState, panels: FloatArray, slot: int, workspace: _Workspace
) -> None:
    """Find the nearest neighbor of `slot` by branch and bound, visiting the nearer child first."""
    boxes, node_stack, lower_bounds = (
        clusters.centers.boxes,
        workspace.node_stack,
        workspace.lower_bounds,
    )
    best_cost, neighbor = np.inf, NO_INDEX
    node_stack[0], lower_bounds[0], stack_size = 0, 0.0, 1
    while stack_size:
        stack_size -= 1
        node = node_stack[stack_size]
        if not lower_bounds[stack_size] < best_cost:
            continue
        child = boxes.left[node]
        if child:
            left_bound, right_bound = _compute_child_bounds(
                clusters, slot, child, workspace.clamped_points
            )
            near_index = stack_size + (left_bound <= right_bound)
            far_index = 2 * stack_size + 1 - near_index
            (
                node_stack[near_index],
                lower_bounds[near_index],
                node_stack[far_index],
                lower_bounds[far_index],
            ) = child, left_bound, child + 1, right_bound
            stack_size += 2
        else:
            best_cost, neighbor = _scan_leaf(
                clusters, panels, slot, node, best_cost, neighbor, workspace.midpoint
            )
    clusters.costs[slot], clusters.neighbors[slot] = best_cost, neighbor


@inlined
def _compute_child_bounds(
    clusters: CentroidState, slot: int, child: int, clamped_points: FloatArray
) -> tuple[float, float]:
    """Return lower bounds on the cost from `slot` to the nodes `child` and `child + 1`.

    Each is the cost to a cluster of the node's minimum weight at the nearest point of its box.
    """
    points, boxes = clusters.centers.points, clusters.centers.boxes
    column_count = points.shape[1]
    for column in range(column_count):
        value = load_broadcast(points, slot * column_count + column)
        for side in range(2):
            clamped = clamp_to_box(boxes, (child + side) * column_count + column, value)
            store_vector(clamped_points, (side * column_count + column) * VECTOR_WIDTH, clamped)
    half_inverse_a, half_inverse_b = (
        broadcast_scalar(boxes.max_half_inverse_weights[child]),
        broadcast_scalar(boxes.max_half_inverse_weights[child + 1]),
    )
    costs_a, costs_b = _compute_panel_costs(
        clusters, slot, clamped_points, 0, 1, half_inverse_a, half_inverse_b
    )
    return extract_lane(costs_a, 0), extract_lane(costs_b, 0)


@inlined
def _scan_leaf(
    clusters: CentroidState,
    panels: FloatArray,
    slot: int,
    node: int,
    best_cost: float,
    neighbor: int,
    midpoint: FloatArray,
) -> tuple[float, int]:
    """Return `best_cost` and `neighbor`, updated with the clusters of the leaf `node`."""
    points, half_inverse_weights, variances, _, boxes = clusters.centers
    formula, weights = clusters.formula, clusters.weights
    first_panel, last_panel = (
        boxes.start[node] // VECTOR_WIDTH,
        (boxes.stop[node] - 1) // VECTOR_WIDTH,
    )
    # Start near `slot` and wrap around: in sorted rows, every panel before it would improve
    # `best_cost`.
    panel_b = min(max(slot // VECTOR_WIDTH, first_panel), last_panel) - 1
    for _ in range(first_panel, last_panel + 1, 2):
        panel_a = panel_b + 1 if panel_b < last_panel else first_panel
        panel_b = panel_a + 1 if panel_a < last_panel else first_panel
        half_inverse_a, half_inverse_b = (
            load_vector(half_inverse_weights, panel_a * VECTOR_WIDTH),
            load_vector(half_inverse_weights, panel_b * VECTOR_WIDTH),
        )
        costs_a, costs_b = _compute_panel_costs(
            clusters, slot, panels, panel_a, panel_b, half_inverse_a, half_inverse_b
        )
        costs_a, costs_b = (
            costs_a + load_vector(variances, panel_a * VECTOR_WIDTH),
            costs_b + load_vector(variances, panel_b * VECTOR_WIDTH),
        )
        if not is_any_less(select_min(costs_a, costs_b), broadcast_scalar(best_cost)):
            continue
        for start, costs in ((panel_a * VECTOR_WIDTH, costs_a), (panel_b * VECTOR_WIDTH, costs_b)):
            for candidate in range(start, start + VECTOR_WIDTH):
                cost = extract_lane(costs, candidate - start)
                if cost < best_cost and candidate != slot:
                    if formula.kind != QUADRATIC:
                        cost = compute_merge_cost(
                            formula,
                            points,
                            slot,
                            weights[slot],
                            points,
                            candidate,
                            weights[candidate],
                            midpoint,
                        )
                    if cost < best_cost:
                        best_cost, neighbor = cost, candidate
    return best_cost, neighbor


@inlined
def _compute_panel_costs(
    clusters: CentroidState,
    slot: int,
    panels: FloatArray,
    panel_a: int,
    panel_b: int,
    half_inverse_a: Float64x8,
    half_inverse_b: Float64x8,
) -> tuple[Float64x8, Float64x8]:
    """Compute the costs from `slot` to two panels of clusters, excluding the panels' variances.

    Under a non-quadratic divergence, the results are lower bounds.
    """
    search_index, formula, column_count = clusters.centers, clusters.formula, panels.shape[1]
    half_inverse, variance = (
        load_broadcast(search_index.half_inverse_weights, slot),
        load_broadcast(search_index.variances, slot),
    )
    costs_a = costs_b = broadcast_scalar(0.0)
    if formula.kind == QUADRATIC:
        for column in range(column_count):  # Two accumulators hide the addition latency.
            value = load_broadcast(search_index.points, slot * column_count + column)
            costs_a = add_square(
                costs_a,
                value - load_vector(panels, (panel_a * column_count + column) * VECTOR_WIDTH),
            )
            costs_b = add_square(
                costs_b,
                value - load_vector(panels, (panel_b * column_count + column) * VECTOR_WIDTH),
            )
    else:
        degree, curvature, points = formula.degree, clusters.curvature, search_index.points
        costs_a = compute_ward_lower_bound(
            degree,
            curvature,
            points,
            slot,
            panels,
            panel_a,
            half_inverse / (half_inverse + half_inverse_a),
        )
        costs_b = compute_ward_lower_bound(
            degree,
            curvature,
            points,
            slot,
            panels,
            panel_b,
            half_inverse / (half_inverse + half_inverse_b),
        )
    return compute_centroid_cost(
        costs_a, half_inverse + half_inverse_a, variance
    ), compute_centroid_cost(costs_b, half_inverse + half_inverse_b, variance)
