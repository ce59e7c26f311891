"""The neighbor graph of the rows, their density estimates, and the basins of the density."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.neighbors.edge_list import EdgeList
from bregma.neighbors.k_nearest import build_euclidean_pairs, find_k_nearest
from bregma.neighbors.rooted_tree import build_rooted_tree
from bregma.neighbors.spanning_tree import compute_spanning_tree
from bregma.runtime.jit import kernel

NEIGHBOR_COUNT = 14
NEAR_NEIGHBOR_COUNT = 5

# Columns of `NeighborGraph.row_statistics`. The first three are logarithms of the distance to the
# neighbors, with increasing smoothing. GROWTH is about proportional to 1 / intrinsic dimension.
# REGULARITY is higher on a lattice than in a random sample.
RAW_RADIUS, RADIUS, SMOOTH_RADIUS, GROWTH, REGULARITY, SQUARED_RADIUS = range(6)
SCALE_COUNT = 3
STATISTIC_COUNT = 6


class NeighborGraph(NamedTuple):
    """The k-nearest-neighbor graph of `rows`, joined with their minimum spanning tree.

    `neighbors` and `log_distances` have shape (row_count, neighbor_count + 1). The last column is
    the row's parent in the spanning tree, which connects the graph; row 0 is its own parent.
    """

    rows: FloatArray
    neighbors: IndexArray
    log_distances: FloatArray
    row_statistics: FloatArray


@kernel
def _smooth_values(neighbors: IndexArray, values: FloatArray, smoothed: FloatArray) -> None:
    """Average `values` over each row and the nearer half of its neighbors."""
    neighbor_count = neighbors.shape[1] // 2
    for row in range(len(values)):
        total = values[row]
        for rank in range(neighbor_count):
            total += values[neighbors[row, rank]]
        smoothed[row] = total / (neighbor_count + 1)


def build_graph(rows: FloatArray) -> NeighborGraph:
    """Build the graph of at least 3 distinct `rows`, of shape (row_count, column_count)."""
    row_count = len(rows)
    neighbor_count = min(NEIGHBOR_COUNT, max(2, row_count // 4))
    pairs = build_euclidean_pairs(rows)
    nearest = find_k_nearest(pairs, neighbor_count + 1)
    neighbors, distances = nearest.indices[:, 1:], nearest.distances[:, 1:]
    edges = compute_spanning_tree(pairs)
    tree = build_rooted_tree(edges)
    parents = tree.positions.argsort()[tree.parents[tree.positions]]
    neighbors = np.column_stack([neighbors, parents])
    parent_distances = np.linalg.norm(rows - rows[parents], axis=1)
    log_distances = np.log(np.column_stack([distances, parent_distances]) + 1e-12)

    statistics = np.empty((row_count, STATISTIC_COUNT))
    raw_radii = np.log(distances[:, :10].mean(axis=1) + 1e-12)
    statistics[:, RAW_RADIUS] = raw_radii
    radii, buffer = raw_radii.copy(), np.empty(row_count)
    for column, repeat_count in (RADIUS, 1), (SMOOTH_RADIUS, 5):
        for _ in range(repeat_count):
            _smooth_values(neighbors, radii, buffer)
            _smooth_values(neighbors, buffer, radii)
        # The bound keeps an outlier from inheriting the density of its neighbors.
        statistics[:, column] = np.maximum(radii, raw_radii - 0.4)
    growths = log_distances[:, neighbor_count - 1] - log_distances[:, neighbor_count // 4]
    statistics[:, GROWTH] = np.minimum(growths, 2.5)
    statistics[:, REGULARITY] = np.maximum(log_distances[:, 0] - log_distances[:, 1], -3)
    statistics[:, SQUARED_RADIUS] = statistics[:, RADIUS] ** 2
    return NeighborGraph(rows, neighbors, log_distances, statistics)


def get_spanning_tree(graph: NeighborGraph) -> EdgeList:
    """Return the edges of the minimum spanning tree, sorted by length."""
    children = np.arange(1, len(graph.rows))
    return EdgeList(
        children, graph.neighbors[1:, -1], np.exp(graph.log_distances[1:, -1])
    ).sort_by_cost()


def find_basins(graph: NeighborGraph) -> IndexArray:
    """Label the trees that result from linking each row to its nearest denser neighbor.

    This is quick shift (Vedaldi and Soatto 2008) on the graph. Return shape (row_count,).
    """
    radii = graph.row_statistics[:, RADIUS]
    indices = np.arange(len(radii))
    neighbor_count = min(NEAR_NEIGHBOR_COUNT, graph.neighbors.shape[1] // 2)
    neighbors = graph.neighbors[:, :neighbor_count]
    is_denser = radii[neighbors] < radii[:, None]
    # A long link from the sparse end of a curve would reach the next curve.
    is_denser &= graph.log_distances[:, :neighbor_count] < graph.log_distances[:, 1:2] + 0.45
    parents = np.where(is_denser.any(axis=1), neighbors[indices, is_denser.argmax(axis=1)], indices)
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return np.asarray(np.cumsum(parents == indices)[parents] - 1)
