"""Minimum spanning trees and nearest-neighbor edges, by kd-tree or by brute force."""

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.distances.pairwise import Pairs, RowPairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.neighbors.boruvka import compute_boruvka_tree
from bregma.neighbors.edge_list import EdgeList, concatenate_edges
from bregma.neighbors.filter_kruskal import compute_filter_kruskal_tree
from bregma.neighbors.kdtree_index import (
    NO_INDEX,
    NeighborIndex,
    build_euclidean_index,
    update_box_groups,
)
from bregma.neighbors.kdtree_query import (
    can_use_kdtree,
    estimate_kdtree_min_rows,
    find_nearest_neighbors,
)

_SCAN_ADVANTAGE = 6
_MIN_CHUNK_SIZE = 256


def compute_spanning_tree(pairs: Pairs) -> EdgeList:
    """Compute a minimum spanning tree's edges, sorted by length: the merges of single linkage."""
    if isinstance(pairs, RowPairs) and (indexed_rows := try_build_index(pairs)):
        order, index = indexed_rows
        a, b, squared_distances = compute_boruvka_tree(index).map_vertices(order).sort_by_cost()
        return EdgeList(a, b, pairs.distance.convert_squared_lengths(squared_distances))
    return compute_filter_kruskal_tree(pairs, np.zeros(len(pairs)))


def find_attachment_edges(pairs: Pairs, is_unattached: BoolArray) -> EdgeList:
    """Find the edge from each row where `is_unattached` to the nearest attached row."""
    if isinstance(pairs, RowPairs) and (indexed_rows := try_build_index(pairs)):
        order, index = indexed_rows
        index.groups[:] = is_unattached[order]
        update_box_groups(index)
        unattached = np.flatnonzero(index.groups)
        squared_distances, neighbors = np.full(len(pairs), np.inf), np.full(len(pairs), NO_INDEX)
        find_nearest_neighbors(index, unattached, squared_distances, neighbors)
        lengths = pairs.distance.convert_squared_lengths(squared_distances[unattached])
        return EdgeList(neighbors[unattached], unattached, lengths).map_vertices(order)
    attached, unattached = np.flatnonzero(~is_unattached), np.flatnonzero(is_unattached)

    def find_nearest(rows: IndexArray, _: int, chunk: FloatArray) -> EdgeList:
        distances = chunk[:, : len(attached)]
        return EdgeList(distances.argmin(axis=1), rows, distances.min(axis=1))

    # Distances among the queries are computed too, so chunks are small relative to `attached`.
    chunk_size, edges = max(len(attached) // 8, _MIN_CHUNK_SIZE), []
    for start in range(0, len(unattached), chunk_size):
        order = np.concatenate([attached, unattached[start : start + chunk_size]])
        queries = np.arange(len(attached), len(order))
        edges.append(
            concatenate_edges(
                map_distance_chunks(pairs.select_rows(order), queries, find_nearest)
            ).map_vertices(order)
        )
    return concatenate_edges(edges)


def try_build_index(pairs: RowPairs) -> tuple[IndexArray, NeighborIndex] | None:
    """Return the rows' tree order and kd-tree, or None if a brute-force search is faster."""
    if not (pairs.distance.is_euclidean and can_use_kdtree(pairs.rows)):
        return None
    order, index = build_euclidean_index(pairs.rows)
    return (
        (order, index) if len(pairs) >= estimate_kdtree_min_rows(index, _SCAN_ADVANTAGE) else None
    )
