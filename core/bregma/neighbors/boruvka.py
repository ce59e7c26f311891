"""The minimum spanning tree of low-dimensional points, by Borůvka's algorithm on a kd-tree.

In each round, every component adds its shortest outgoing edge. A point's nearest neighbor stays
cached while it is in another component, and the point is queried again only if it could improve on
its component's shortest edge.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.neighbors.edge_list import EdgeList, allocate_edges, find_root
from bregma.neighbors.kdtree_index import NO_INDEX, NeighborIndex, update_box_groups
from bregma.neighbors.kdtree_query import NO_CORE_COSTS, find_nearest_neighbors
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.progress import track_stage


class _Forest(NamedTuple):
    """The state of Borůvka's algorithm. Components are the index's groups, numbered from 0."""

    groups: FloatArray
    costs: FloatArray  # per point; only a lower bound if its neighbor is NO_INDEX
    neighbors: IndexArray
    min_edge_costs: FloatArray  # per component: the cost of its shortest known outgoing edge
    min_edge_points: IndexArray  # per component: the source point of that edge


def compute_boruvka_tree(
    search_index: NeighborIndex,
    core_costs: FloatArray = NO_CORE_COSTS,
    core_neighbors: IndexArray | None = None,
) -> EdgeList:
    """Compute the minimum spanning tree of an index from `build_euclidean_index`.

    Return unsorted edges between positions in the index, with squared distances as costs. With
    `core_costs`, an edge costs at least those of its endpoints. `core_neighbors` then has, for each
    point, another that it reaches at its own core cost, or `NO_INDEX`; these need no first search.
    """
    point_count = len(search_index.points)
    costs, min_edge_costs = np.full((2, point_count), np.inf)
    forest = _Forest(
        search_index.groups,
        costs,
        np.empty(point_count, np.int64),
        min_edge_costs,
        np.empty(point_count, np.int64),
    )
    edges, edge_count = allocate_edges(point_count - 1), 0
    query_buffer, component_labels = np.arange(point_count), np.empty(point_count, np.int64)
    queries = query_buffer
    if core_neighbors is not None:
        costs[:], forest.neighbors[:] = core_costs, core_neighbors
        queries = query_buffer[
            : _start_round(forest, np.arange(point_count), point_count, query_buffer)
        ]
    while True:
        with track_stage(edge_count / point_count, edge_count / point_count):
            find_nearest_neighbors(search_index, queries, costs, forest.neighbors, True, core_costs)
        edge_count = _merge_components(
            forest, queries, component_labels[: point_count - edge_count], edges, edge_count
        )
        if edge_count == point_count - 1:
            return edges
        queries = query_buffer[
            : _start_round(forest, component_labels, point_count - edge_count, query_buffer)
        ]
        update_box_groups(search_index)


@kernel
def _merge_components(
    forest: _Forest,
    queries: IndexArray,
    component_labels: IndexArray,
    edges: EdgeList,
    edge_count: int,
) -> int:
    """Add each component's shortest edge to `edges`, and return the new `edge_count`.

    `component_labels` receives the label of the merged component that contains each old one.
    """
    groups, costs, neighbors, _, min_edge_points = forest
    for query_index in range(len(queries)):
        _update_min_edge(forest, queries[query_index], neighbors[queries[query_index]] != NO_INDEX)
    parents = component_labels
    for group in range(len(parents)):
        parents[group] = -1
    for group in range(len(parents)):
        point = min_edge_points[group]
        a, b = find_root(parents, group), find_root(parents, int(groups[neighbors[point]]))
        if a != b:
            parents[max(a, b)] = min(a, b)
            edges.a[edge_count], edges.b[edge_count], edges.costs[edge_count] = (
                point,
                neighbors[point],
                costs[point],
            )
            edge_count += 1
    label_count = 0
    for group in range(len(parents)):  # A parent has a lower index than its children.
        parent = group if parents[group] < 0 else parents[group]
        component_labels[group] = label_count
        component_labels[group] = component_labels[parent]
        label_count += parent == group
    return edge_count


@kernel
def _start_round(
    forest: _Forest, component_labels: IndexArray, component_count: int, query_buffer: IndexArray
) -> int:
    """Relabel the groups, and invalidate cached neighbors that are in the same component.

    Write the points that need a new search to `query_buffer`, and return their count.
    """
    groups, costs, neighbors, min_edge_costs, _ = forest
    for group in range(component_count):
        min_edge_costs[group] = np.inf
    for point in range(len(groups)):
        groups[point] = component_labels[np.uint32(groups[point])]
    cached_count = 0
    for point in range(len(groups)):  # Collecting the indices first avoids branches.
        query_buffer[np.uint64(cached_count)] = point
        cached_count += neighbors[point] != NO_INDEX
    for query_index in range(cached_count):
        point = query_buffer[query_index]
        neighbor = neighbors[np.uint64(point)]
        is_outgoing = groups[np.uint64(neighbor)] != groups[np.uint64(point)]
        neighbors[np.uint64(point)] = neighbor | (is_outgoing - 1)
        _update_min_edge(forest, point, is_outgoing)
    query_count = 0
    for point in range(len(groups)):
        cost, limit = costs[point], min_edge_costs[np.uint32(groups[point])]
        query_buffer[np.uint64(query_count)], costs[point] = point, max(cost, limit)
        query_count += cost < limit
    return query_count


@inlined
def _update_min_edge(forest: _Forest, point: int, is_outgoing: bool) -> None:
    """Record the edge of `point` as its component's shortest, if `is_outgoing` and shorter."""
    group, cost = np.uint32(forest.groups[np.uint64(point)]), forest.costs[np.uint64(point)]
    if is_outgoing & (cost < forest.min_edge_costs[group]):
        forest.min_edge_costs[group], forest.min_edge_points[group] = cost, point
