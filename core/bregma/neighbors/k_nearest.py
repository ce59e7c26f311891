"""Exact k nearest neighbors, by a kd-tree, a float32 prefilter or a scan of all distances."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import DISTANCES, Pairs, RowPairs
from bregma.neighbors.brute_force_k_nearest import scan_distances, scan_with_prefilter
from bregma.neighbors.float32_prefilter import Prefilter, build_prefilter
from bregma.neighbors.kdtree import build_kdtree
from bregma.neighbors.kdtree_index import LEAF_SIZE, build_euclidean_index
from bregma.neighbors.kdtree_k_nearest import search_kdtree
from bregma.neighbors.neighbor_heap import KNearest
from bregma.neighbors.spanning_tree import try_build_index


class NeighborSearch:
    """The fastest search structure for the rows of `pairs`, for repeated queries.

    It works on positions and costs. `order` has the row at each position, and `convert_costs`
    is the increasing function from costs to distances.
    """

    def __init__(self, pairs: Pairs) -> None:
        self._euclidean_distance = None
        self.order, self.kdtree = np.arange(len(pairs)), None
        if isinstance(pairs, RowPairs) and pairs.distance.is_euclidean:
            self._euclidean_distance = pairs.distance
            pairs = replace(pairs, distance=DISTANCES["squared_euclidean"])
            if indexed_rows := try_build_index(pairs):
                self.order, self.kdtree = indexed_rows
                pairs = replace(pairs, rows=self.kdtree.points)
        self.pairs = pairs
        """The costs between positions."""

    @cached_property
    def _prefiltered_points(self) -> tuple[FloatArray, Prefilter]:
        assert isinstance(self.pairs, RowPairs)
        points, count = self.pairs.rows, len(self.pairs)
        return points, build_prefilter(points, np.full(count, 0.5), np.zeros(count))

    def find_k_nearest(self, positions: IndexArray, neighbor_count: int) -> KNearest:
        """Find the positions nearest to each of the ascending `positions`, with their costs."""
        if self.kdtree:
            return search_kdtree(self.kdtree, self.kdtree.points, positions, neighbor_count)
        if self._euclidean_distance:
            return scan_with_prefilter(*self._prefiltered_points, positions, neighbor_count)
        return scan_distances(self.pairs, positions, neighbor_count)

    def convert_costs(self, costs: FloatArray) -> FloatArray:
        distance = self._euclidean_distance
        return distance.convert_squared_lengths(costs) if distance else costs


def build_euclidean_pairs(points: FloatArray) -> RowPairs:
    """Return the Euclidean distances between finite `points`, of shape (count, column_count)."""
    return RowPairs(DISTANCES["euclidean"], _convert_to_kernel_layout(points))


def find_k_nearest(pairs: Pairs, neighbor_count: int) -> KNearest:
    """Find each row's `neighbor_count` nearest rows, itself included; at most `len(pairs)`.

    Rows at equal distances are in an arbitrary but reproducible order. Time is O(n log n) where a
    kd-tree prunes, and O(n²) otherwise. Memory is that of the result.
    """
    search = NeighborSearch(pairs)
    positions, costs = search.find_k_nearest(np.arange(len(pairs)), neighbor_count)
    nearest = KNearest(search.order.take(positions), search.convert_costs(costs))
    return _restore_query_order(nearest, search.order)


def query_k_nearest(points: FloatArray, queries: FloatArray, neighbor_count: int) -> KNearest:
    """Find the `points` nearest to each of `queries` by Euclidean distance, in a kd-tree.

    Both have shape (*, column_count) and at least one row. Their squared distances must be finite.
    """
    order, search_index = build_euclidean_index(_convert_to_kernel_layout(points))
    queries = _convert_to_kernel_layout(queries)
    query_order = build_kdtree(queries, LEAF_SIZE).order
    positions, costs = search_kdtree(search_index, queries, query_order, neighbor_count)
    return _restore_query_order(KNearest(order.take(positions), np.sqrt(costs)), query_order)


def _convert_to_kernel_layout(points: FloatArray) -> FloatArray:
    return np.require(points, np.float64, ["C", "W"])


def _restore_query_order(nearest: KNearest, query_order: IndexArray) -> KNearest:
    """Return `nearest` with its row i moved to `query_order[i]`."""
    positions = np.empty_like(query_order)
    positions[query_order] = np.arange(len(query_order))
    return KNearest(
        nearest.indices.take(positions, axis=0), nearest.distances.take(positions, axis=0)
    )
