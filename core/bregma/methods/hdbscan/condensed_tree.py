"""The condensed tree of Campello, Moulavi and Sander (2013), and the clusters selected from it.

As the distance decreases, edges are removed from the spanning tree, all tied edges at once. A
component lighter than `min_cluster_size` falls out of its node. A node ends when it splits into
two or more heavier components, its children, or when its last row falls out.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.neighbors.edge_list import EdgeList, build_linkage_matrix
from bregma.neighbors.mutual_reachability import WEIGHT_TOLERANCE, ReachabilityTree
from bregma.runtime.jit import kernel

TIE_TOLERANCE = 1 - 1e-12
"""Distances within this factor are tied: they differ only by the rounding of their sums."""
_NOT_FALLEN_OUT = -1.0


class CondensedTree(NamedTuple):
    """Node 0 is the root, and a parent precedes its children."""

    parents: IndexArray  # -1 at the root
    sizes: FloatArray  # the weight of each node when it appears
    end_distances: FloatArray  # where each node ends, and its children appear
    row_nodes: IndexArray  # the node from which each row falls out
    exit_distances: FloatArray  # the distance at which it does

    def get_birth_distances(self) -> FloatArray:
        """Return the distance at which each node appears; infinite for the root."""
        return np.concatenate([[np.inf], self.end_distances[self.parents[1:]]])


class _Dendrogram(NamedTuple):
    """The state of each single-linkage node: first the rows, then the merges."""

    heights: FloatArray  # of a row, its core distance
    weights: FloatArray
    heavy_counts: LabelArray  # the heavy components that remain when its tied edges are removed
    nodes: IndexArray  # its node in the condensed tree
    exit_distances: FloatArray


def condense_tree(
    tree: ReachabilityTree, weights: FloatArray, min_cluster_size: float
) -> CondensedTree:
    """Condense the single-linkage dendrogram of `tree`, in O(n α(n))."""
    row_count = len(weights)
    linkage, count = build_linkage_matrix(tree.edges, row_count)[0], 2 * row_count - 1
    dendrogram = _Dendrogram(
        np.concatenate([tree.core_distances, tree.edges.costs]),
        np.concatenate([weights, np.empty(row_count - 1)]),
        np.zeros(count, np.int32),
        np.zeros(count, np.int64),
        np.full(count, _NOT_FALLEN_OUT),
    )
    # Unwritten pages use no memory, so worst-case capacity is free.
    parents, sizes, end_distances = np.empty(count, np.int64), np.empty(count), np.empty(count)
    rows = slice(row_count)
    condensed = CondensedTree(
        parents, sizes, end_distances, dendrogram.nodes[rows], dendrogram.exit_distances[rows]
    )
    nodes = slice(_condense(linkage, min_cluster_size * WEIGHT_TOLERANCE, dendrogram, condensed))
    return CondensedTree(
        parents[nodes].copy(), sizes[nodes].copy(), end_distances[nodes].copy(), *condensed[3:]
    )


@kernel
def _condense(
    linkage: FloatArray, min_size: float, dendrogram: _Dendrogram, condensed: CondensedTree
) -> int:
    """Count heavy components bottom-up, then fill `condensed` top-down; return its node count."""
    heights, weights, heavy_counts, nodes, exit_distances = dendrogram
    row_count = len(linkage) + 1
    for merge in range(row_count, len(heights)):
        weight, heavy_count = 0.0, 0
        for side in range(2):
            child = np.uint32(linkage[merge - row_count, side])
            is_tied = heights[child] >= heights[merge] * TIE_TOLERANCE
            weight += weights[child]
            heavy_count += heavy_counts[child] if is_tied else weights[child] >= min_size
        weights[merge], heavy_counts[merge] = weight, heavy_count
    parents, sizes, end_distances, _, _ = condensed
    parents[0], sizes[0], end_distances[0], node_count = -1, weights[-1], heights[-1], 1
    if row_count == 1:
        exit_distances[0] = heights[0]
    for merge in range(len(heights) - 1, row_count - 1, -1):
        height, is_in_node = heights[merge], exit_distances[merge] == _NOT_FALLEN_OUT
        for side in range(2):
            child, node = np.uint32(linkage[merge - row_count, side]), nodes[merge]
            exit_distance = exit_distances[merge]
            if is_in_node:
                if heights[child] >= height * TIE_TOLERANCE:
                    heavy_counts[child] = heavy_counts[merge]
                elif weights[child] < min_size:
                    exit_distance = height
                elif heavy_counts[merge] > 1:
                    parents[node_count], sizes[node_count] = node, weights[child]
                    node, node_count = node_count, node_count + 1
                    end_distances[node] = heights[child]
                else:
                    end_distances[node] = heights[child]
                if child < row_count and exit_distance == _NOT_FALLEN_OUT:
                    exit_distance = heights[child]
            nodes[child], exit_distances[child] = node, exit_distance
    return node_count


def select_clusters(
    condensed: CondensedTree, weights: FloatArray
) -> tuple[IndexArray, LabelArray, EdgeList]:
    """Select the disjoint nodes, other than the root, of greatest total stability.

    A node's stability is its excess of mass: the sum of 1/exit distance − 1/birth distance over
    its rows. Return the selected nodes, each node's cluster (-1 above the selected nodes), and a
    spanning tree of the clusters whose costs are the distances at which they separate.
    """
    parents, sizes, end_distances, row_nodes, exit_distances = condensed
    node_count = len(parents)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        birth_densities = 1 / condensed.get_birth_distances()
        row_terms = weights * (1 / exit_distances - birth_densities[row_nodes])
        child_terms = sizes[1:] * (birth_densities[1:] - birth_densities[parents[1:]])
    stabilities = np.bincount(row_nodes, row_terms, node_count)
    stabilities += np.bincount(parents[1:], child_terms, node_count)
    node_labels, descendant_labels = np.full((2, node_count), -1, np.int32)
    _select_nodes(parents, stabilities, np.zeros(node_count), node_labels, descendant_labels)
    children = np.arange(1, node_count)
    selected = children[(node_labels[1:] >= 0) & (node_labels[parents[1:]] < 0)]
    children = children[descendant_labels[1:] != descendant_labels[parents[1:]]]
    a, b = descendant_labels[[children, parents[children]]].astype(np.int64)
    return selected, node_labels, EdgeList(a, b, end_distances[parents[children]])


@kernel
def _select_nodes(
    parents: IndexArray,
    stabilities: FloatArray,
    descendant_stabilities: FloatArray,
    node_labels: LabelArray,
    descendant_labels: LabelArray,
) -> None:
    """Fill `node_labels`, and `descendant_labels` with a cluster at or below each node."""
    for node in range(len(parents) - 1, 0, -1):
        descendant_stabilities[parents[node]] += max(
            stabilities[node], descendant_stabilities[node]
        )
    cluster_count = 0
    for node in range(1, len(parents)):
        node_labels[node] = node_labels[parents[node]]
        if node_labels[node] < 0 and stabilities[node] >= descendant_stabilities[node]:
            node_labels[node], cluster_count = cluster_count, cluster_count + 1
    for node in range(len(parents) - 1, 0, -1):
        descendant_labels[node] = max(descendant_labels[node], node_labels[node])
        descendant_labels[parents[node]] = descendant_labels[node]


def compute_peak_distances(condensed: CondensedTree) -> FloatArray:
    """Compute the smallest positive distance at which a row or a child leaves each node's subtree.

    Duplicate rows leave at distance 0, which would make every other row infinitely less dense.
    """
    peak_distances = condensed.get_birth_distances()
    is_positive = condensed.exit_distances > 0
    np.minimum.at(
        peak_distances, condensed.row_nodes[is_positive], condensed.exit_distances[is_positive]
    )
    _propagate_minima(condensed.parents, peak_distances)
    return peak_distances


@kernel
def _propagate_minima(parents: IndexArray, values: FloatArray) -> None:
    for node in range(len(parents) - 1, 0, -1):
        values[parents[node]] = min(values[parents[node]], values[node])
