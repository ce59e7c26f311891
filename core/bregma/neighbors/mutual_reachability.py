"""The minimum spanning tree under mutual reachability: max(core(a), core(b), d(a, b)).

A row's core distance is the smallest radius around it that contains a weight of `min_samples`,
its own included (Campello, Moulavi and Sander 2013).
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.neighbors.boruvka import compute_boruvka_tree
from bregma.neighbors.edge_list import EdgeList
from bregma.neighbors.filter_kruskal import compute_filter_kruskal_tree
from bregma.neighbors.k_nearest import NeighborSearch
from bregma.neighbors.kdtree_index import NO_INDEX
from bregma.neighbors.neighbor_heap import KNearest
from bregma.runtime.jit import kernel
from bregma.runtime.progress import track_stage

WEIGHT_TOLERANCE = 1 - 1e-9
"""The factor for a threshold on a sum of weights, so that ten weights of 0.1 reach 1."""
MAX_BLOCK_ELEMENTS = 1 << 20
"""The number of neighbors that are stored at once."""
_MAX_CANDIDATE_COUNT = 8


class ReachabilityTree(NamedTuple):
    edges: EdgeList  # sorted by length
    core_distances: FloatArray
    neighbors: IndexArray  # (row_count, neighbor_count), as from `find_k_nearest`


class _Neighborhoods(NamedTuple):
    """The results of the neighbor search, by position."""

    core_costs: FloatArray
    core_ranks: IndexArray  # the rank of the neighbor that is at the core cost
    neighbors: IndexArray  # the first few neighbors


def compute_reachability_tree(
    pairs: Pairs, weights: FloatArray, min_samples: float, neighbor_count: int = 0
) -> ReachabilityTree:
    """Compute the rows' core distances and a minimum spanning tree under mutual reachability.

    `weights` are positive and sum to at least `min_samples`. Memory is
    linear in the row count. Time is O(n log n) where a kd-tree prunes, and O(n²) otherwise.
    The same search yields `neighbor_count` neighbors of each row, at most the row count.
    """
    search = NeighborSearch(pairs)
    with track_stage(0, 0.5):
        neighborhoods = _find_neighborhoods(
            search, weights[search.order], min_samples, neighbor_count
        )
    core_costs = neighborhoods.core_costs
    with track_stage(0.5, 1):
        if search.kdtree:
            core_neighbors = np.empty(len(pairs), np.int64)
            _select_core_neighbors(neighborhoods, core_neighbors)
            edges = compute_boruvka_tree(search.kdtree, core_costs, core_neighbors)
            # Many costs tie, which slows a stable sort, and their order does not matter.
            edges = edges.map_vertices(search.order).select_edges(np.argsort(edges.costs))
        else:
            edges = compute_filter_kruskal_tree(search.pairs, core_costs)
    neighbors = np.empty((len(pairs), neighbor_count), np.int64)
    neighbors[search.order] = search.order.take(neighborhoods.neighbors[:, :neighbor_count])
    edges = edges._replace(costs=search.convert_costs(edges.costs))
    return ReachabilityTree(edges, _convert_core_costs(search, core_costs), neighbors)


def compute_core_distances(pairs: Pairs, weights: FloatArray, min_samples: float) -> FloatArray:
    """Compute each row's core distance; the largest distance if `weights` sum to too little."""
    search = NeighborSearch(pairs)
    neighborhoods = _find_neighborhoods(search, weights[search.order], min_samples, 0)
    return _convert_core_costs(search, neighborhoods.core_costs)


def _convert_core_costs(search: NeighborSearch, core_costs: FloatArray) -> FloatArray:
    """Convert costs by position to distances by row."""
    core_distances = np.empty(len(core_costs))
    core_distances[search.order] = search.convert_costs(core_costs)
    return core_distances


def _find_neighborhoods(
    search: NeighborSearch, weights: FloatArray, min_samples: float, min_neighbor_count: int
) -> _Neighborhoods:
    """Search block by block, doubling the neighbor count where the neighbors weigh too little."""
    row_count, min_weight = len(weights), min_samples * WEIGHT_TOLERANCE
    typical_weight = max(np.median(weights[:: row_count // 1000 + 1]), min_weight / row_count)
    neighbor_count = min(max(int(min_weight / typical_weight) + 1, min_neighbor_count), row_count)
    stored_count = max(min(neighbor_count, _MAX_CANDIDATE_COUNT), min_neighbor_count)
    neighborhoods = _Neighborhoods(
        np.empty(row_count),
        np.empty(row_count, np.int64),
        np.empty((row_count, stored_count), np.int64),
    )
    pending = np.arange(row_count)
    while len(pending):
        block_size = max(MAX_BLOCK_ELEMENTS // neighbor_count, 1)
        for start in range(0, len(pending), block_size):
            positions = pending[start : start + block_size]
            completed_count = row_count - len(pending) + start
            with track_stage(
                completed_count / row_count, (completed_count + len(positions)) / row_count
            ):
                nearest = search.find_k_nearest(positions, neighbor_count)
            _store_neighborhoods(nearest, positions, weights, min_weight, neighborhoods)
        pending = np.flatnonzero(np.isnan(neighborhoods.core_costs))
        neighbor_count = min(2 * neighbor_count, row_count)
    return neighborhoods


@kernel
def _store_neighborhoods(
    nearest: KNearest,
    positions: IndexArray,
    weights: FloatArray,
    min_weight: float,
    neighborhoods: _Neighborhoods,
) -> None:
    """Store the cost at which `nearest` reaches `min_weight`, or NaN if it needs more neighbors."""
    core_costs, core_ranks, neighbors = neighborhoods
    neighbor_count = nearest.indices.shape[1]
    for query, position in enumerate(positions):
        rank, total_weight = 0, weights[nearest.indices[query, 0]]
        while total_weight < min_weight and rank + 1 < neighbor_count:
            rank += 1
            total_weight += weights[np.uint64(nearest.indices[query, rank])]
        is_complete = total_weight >= min_weight or neighbor_count == len(weights)
        core_costs[position] = nearest.distances[query, rank] if is_complete else np.nan
        core_ranks[position] = rank
        for rank in range(neighbors.shape[1]):
            neighbors[position, rank] = nearest.indices[query, rank]


@kernel
def _select_core_neighbors(neighborhoods: _Neighborhoods, core_neighbors: IndexArray) -> None:
    """Select the densest neighbor within each position's core cost, unless it is less dense."""
    core_costs, core_ranks, neighbors = neighborhoods
    for position in range(len(neighbors)):
        densest, min_cost = NO_INDEX, core_costs[position]
        for neighbor in neighbors[position, : core_ranks[position] + 1]:
            cost = core_costs[np.uint64(neighbor)]
            is_denser = (cost <= min_cost) & (neighbor != position)
            densest, min_cost = neighbor if is_denser else densest, min(cost, min_cost)
        core_neighbors[position] = densest
