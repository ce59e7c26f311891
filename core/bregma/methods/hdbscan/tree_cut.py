"""A greedy cut of a spanning tree into exactly k parts.

Each step removes the edge that maximizes

    length × |A||B| / (|A| + |B|) / crossing weight,

where A and B are the two resulting parts, and each row contributes its weight to the crossing
weight once for each of its nearest neighbors in the other part; so do the edge's two rows. That is
the edge's length over the ratio cut (Hagen and Kahng 1992) of the neighbor graph. Outliers have
long edges but little weight, and as in Lumbermark (Gagolewski 2026), a part has a minimum weight.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray, LabelArray
from bregma.methods.hdbscan.condensed_tree import TIE_TOLERANCE
from bregma.neighbors.edge_list import EdgeList, find_root
from bregma.neighbors.mutual_reachability import WEIGHT_TOLERANCE
from bregma.neighbors.rooted_tree import RootedTree, build_rooted_tree, find_common_ancestor
from bregma.results.partition import find_cluster_minima
from bregma.runtime.jit import kernel
from bregma.runtime.progress import report_progress
from bregma.runtime.threads import map_blocks, map_items

CUT_NEIGHBOR_COUNT = 10
"""The neighbors of each row, itself included, that `cut_spanning_tree` should receive."""
_MIN_SHARE_OF_MEAN_SIZE = 1 / 16


class _Graph(NamedTuple):
    """The tree and the neighbor graph, by position in the tree."""

    tree: RootedTree
    lengths: FloatArray  # of the edge to the parent
    weights: FloatArray
    neighbors: IndexArray
    common_ancestors: IndexArray  # of each position and each of its neighbors
    parts: LabelArray
    sums: FloatArray  # (count, 2): the weight and the crossing weight of a subtree in its part


def cut_spanning_tree(
    edges: EdgeList, neighbors: IndexArray, weights: FloatArray, k: int, min_size: float = 0
) -> LabelArray:
    """Label each row with one of `k` connected parts of the spanning tree `edges`.

    `neighbors` has shape (row_count, neighbor_count), `weights` are positive, and `k` is at most
    the row count. A part weighs at least `min_size` and 1/16 of the mean; while no edge satisfies
    that bound, it is halved. Time is O(n log n) if the splits are balanced, and O(nk) at worst.
    """
    if k == 1:
        return np.zeros(len(weights), np.int32)
    graph = _build_graph(edges, neighbors, weights)
    min_size = max(min_size, _MIN_SHARE_OF_MEAN_SIZE * weights.sum() / k) * WEIGHT_TOLERANCE
    members, changed_parts = [np.arange(len(weights))], [0]
    splits: list[tuple[float, float, int, int]] = []
    while len(members) < k:
        report_progress(len(members) / k)
        for split in map_items(
            lambda part: (*_find_best_split(graph, members[part], min_size), part), changed_parts
        ):
            heapq.heappush(splits, split)
        _, _, position, part = heapq.heappop(splits)
        subtree_range = position, position + graph.tree.subtree_sizes[position]
        subtree = slice(*np.searchsorted(members[part], subtree_range))
        changed_parts = [part, len(members)]
        graph.parts[members[part][subtree]] = len(members)
        members.append(members[part][subtree].copy())
        members[part] = np.delete(members[part], subtree)
    return graph.parts[graph.tree.positions]


def _build_graph(edges: EdgeList, neighbors: IndexArray, weights: FloatArray) -> _Graph:
    tree, row_count = build_rooted_tree(edges), len(weights)
    rows = np.empty(row_count, np.int64)
    rows[tree.positions] = np.arange(row_count)
    graph = _Graph(
        tree,
        edges.costs[tree.parent_edges],
        weights[rows],
        tree.positions.take(neighbors.take(rows, axis=0)),
        np.empty(neighbors.shape, np.int64),
        np.zeros(row_count, np.int32),
        np.empty((row_count, 2)),
    )
    map_blocks(lambda start, stop: _fill_common_ancestors(graph, start, stop), row_count, 200)
    return graph


@kernel
def _fill_common_ancestors(graph: _Graph, start: int, stop: int) -> None:
    for position in range(start, stop):
        for rank, neighbor in enumerate(graph.neighbors[position]):
            graph.common_ancestors[position, rank] = find_common_ancestor(
                graph.tree, position, neighbor
            )


@kernel
def _find_best_split(
    graph: _Graph, members: IndexArray, min_size: float
) -> tuple[float, float, int]:
    """Find the best edge in the part whose ascending positions are `members`.

    Return how often `min_size` must be halved for it, its negated score, and its lower position.
    """
    tree, lengths, weights, neighbors, common_ancestors, parts, sums = graph
    total_weight = 0.0
    for position in members:
        sums[position, 0], sums[position, 1] = weights[position], 0
        total_weight += weights[position]
    # A neighbor pair crosses the edges from both its positions up to their common ancestor.
    for position in members:
        for rank, neighbor in enumerate(neighbors[position]):
            weight = weights[position] if parts[neighbor] == parts[position] else 0.0
            if weight:
                sums[position, 1] += weight
                sums[neighbor, 1] += weight
                sums[common_ancestors[position, rank], 1] -= 2 * weight
    best_split = np.inf, 0.0, 0
    for position in members[:0:-1]:
        parent, size, crossing_weight = tree.parents[position], sums[position, 0], sums[position, 1]
        sums[parent, 0] += size
        sums[parent, 1] += crossing_weight
        other_size = max(total_weight - size, weights[parent])  # In case of cancellation.
        crossing_weight = max(crossing_weight, 0.0) + weights[position] + weights[parent]
        score = lengths[position] * (size / total_weight) * (other_size / crossing_weight)
        smaller_size, halving_count = min(size, other_size), 0.0
        if smaller_size < min_size:
            if not best_split[0]:
                continue
            halving_count = np.ceil(math.log2(min_size) - math.log2(smaller_size))
        if (halving_count, -score) < best_split[:2]:
            best_split = halving_count, -score, position
    return best_split


def find_cut_noise(
    edges: EdgeList, labels: LabelArray, weights: FloatArray, birth_distances: FloatArray
) -> BoolArray:
    """Mark the rows outside the heaviest component that each part has at its birth distance."""
    row_count, edge_labels = len(labels), labels[edges.a]
    is_short = edges.costs * TIE_TOLERANCE <= birth_distances[edge_labels]
    roots = np.full(row_count, -1)
    _find_components(edges, is_short & (edge_labels == labels[edges.b]), roots)
    _, heaviest_rows = find_cluster_minima(
        -np.bincount(roots, weights)[roots], labels, len(birth_distances)
    )
    is_noise: BoolArray = roots != roots[heaviest_rows][labels]
    return is_noise


@kernel
def _find_components(edges: EdgeList, is_included: BoolArray, roots: IndexArray) -> None:
    """Fill `roots`, initially -1, with the lowest row of each row's component, by union-find."""
    for edge in range(len(is_included)):
        if is_included[edge]:
            a, b = find_root(roots, edges.a[edge]), find_root(roots, edges.b[edge])
            roots[max(a, b)] = min(a, b)
    for row in range(len(roots)):
        roots[row] = row if roots[row] < 0 else roots[roots[row]]
