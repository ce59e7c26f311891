"""HDBSCAN from distances to labels: spanning tree, condensed tree, and selection or cut."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray, LabelArray
from bregma.data.duplicates import find_first_duplicates
from bregma.distances.pairwise import Pairs, RowPairs
from bregma.errors import InputError
from bregma.methods.hdbscan.condensed_tree import (
    CondensedTree,
    compute_peak_distances,
    condense_tree,
    select_clusters,
)
from bregma.methods.hdbscan.tree_cut import CUT_NEIGHBOR_COUNT, cut_spanning_tree, find_cut_noise
from bregma.neighbors.edge_list import EdgeList
from bregma.neighbors.mutual_reachability import (
    WEIGHT_TOLERANCE,
    ReachabilityTree,
    compute_reachability_tree,
)
from bregma.neighbors.spanning_tree import find_attachment_edges
from bregma.results.tree import check_cut
from bregma.runtime.progress import track_stage

_DEFAULT_MIN_SAMPLES = 5


class Vertices(NamedTuple):
    """The distinct rows of positive weight, which are the vertices of the spanning tree."""

    rows: IndexArray
    weights: FloatArray  # summed over duplicates
    row_vertices: IndexArray  # each row's vertex; for a row of weight 0, the nearest one
    row_offsets: FloatArray  # each row's distance to its vertex


class Clusters(NamedTuple):
    """Clusters of the vertices."""

    labels: LabelArray  # -1 only where `is_noise`
    is_noise: BoolArray
    birth_distances: FloatArray  # by cluster: where it separates from the last other cluster
    edges: EdgeList  # a spanning tree of the clusters
    nodes: IndexArray | None  # by cluster: its node in the condensed tree, unless k was given


@dataclass(frozen=True)
class DensityFit:
    """An HDBSCAN fit. Its properties have shape (row_count,)."""

    min_cluster_size: float
    min_samples: float
    vertices: Vertices
    condensed: CondensedTree
    clusters: Clusters

    @cached_property
    def labels(self) -> LabelArray:
        """Each row's cluster. With k given, noise has the label of its part of the tree."""
        return self.clusters.labels[self.vertices.row_vertices]

    @cached_property
    def is_noise(self) -> BoolArray:
        max_offsets = np.append(self.clusters.birth_distances, 0)[self.labels]
        is_too_far: BoolArray = self.vertices.row_offsets > max_offsets
        return is_too_far | self.clusters.is_noise[self.vertices.row_vertices]

    @property
    def probabilities(self) -> FloatArray:
        """Each row's density relative to that at which its cluster ends; 0 for noise."""
        condensed, (labels, is_noise, birth_distances, _, nodes) = self.condensed, self.clusters
        if nodes is None:
            end_distances = np.full(len(birth_distances), np.inf)
            is_used = (condensed.exit_distances > 0) & ~is_noise
            np.minimum.at(end_distances, labels[is_used], condensed.exit_distances[is_used])
        else:
            end_distances = np.maximum(condensed.end_distances, self._peak_distances)[nodes]
        densities = self._compute_relative_densities(np.append(end_distances, 1)[self.labels])
        return np.where(self.is_noise, 0, densities)

    @property
    def outlier_scores(self) -> FloatArray:
        """GLOSH: 1 − each row's density relative to the peak of the node that it falls out of."""
        nodes = self.condensed.row_nodes[self.vertices.row_vertices]
        return 1 - self._compute_relative_densities(self._peak_distances[nodes])

    @cached_property
    def _peak_distances(self) -> FloatArray:
        return compute_peak_distances(self.condensed)

    def _compute_relative_densities(self, reference_distances: FloatArray) -> FloatArray:
        _, _, row_vertices, row_offsets = self.vertices
        distances = np.maximum(self.condensed.exit_distances[row_vertices], row_offsets)
        is_sparser = distances > reference_distances
        densities = np.ones(len(distances))
        return np.divide(reference_distances, distances, out=densities, where=is_sparser)


def fit_hdbscan(
    pairs: Pairs,
    weights: FloatArray,
    k: int | None = None,
    min_cluster_size: float | None = None,
    min_samples: float | None = None,
) -> DensityFit:
    """Cluster the rows of `pairs` by HDBSCAN. `weights`, of shape (row_count,), count copies.

    The clusters are the most stable nodes of the condensed tree, or else `k` parts of the
    spanning tree.
    """
    with track_stage(0, 0):
        vertices = _select_vertices(pairs, weights)
    vertex_count, weights = len(vertices.rows), vertices.weights
    check_cut(k, None, vertex_count, "distinct rows of positive weight")
    node_size, min_samples = _resolve_sizes(weights, min_cluster_size, min_samples)
    with track_stage(0, 0.9):
        tree = compute_reachability_tree(
            pairs if vertex_count == len(pairs) else pairs.select_rows(vertices.rows),
            weights,
            min_samples,
            min(CUT_NEIGHBOR_COUNT, vertex_count) if k else 0,
        )
    condensed = condense_tree(tree, weights, node_size)
    with track_stage(0.9, 1):
        clusters = (
            _cut_tree(tree, weights, k, min_cluster_size or min(min_samples, node_size))
            if k
            else _select_stable_clusters(condensed, weights)
        )
    return DensityFit(node_size, min_samples, vertices, condensed, clusters)


def _select_vertices(pairs: Pairs, weights: FloatArray) -> Vertices:
    row_count = len(pairs)
    sources, offsets = np.arange(row_count), np.zeros(row_count)
    if isinstance(pairs, RowPairs):
        sources = find_first_duplicates(pairs.rows)
    weights = np.bincount(sources, weights, row_count).astype(np.float64, copy=False)
    is_vertex = weights > 0
    if not weights[sources].all():
        nearest_rows, rows, distances = find_attachment_edges(pairs, ~is_vertex)
        sources[rows], offsets[rows] = nearest_rows, distances
    rows = np.flatnonzero(is_vertex)
    return Vertices(rows, weights[rows], (np.cumsum(is_vertex) - 1)[sources], offsets)


def _resolve_sizes(
    weights: FloatArray, min_cluster_size: float | None, min_samples: float | None
) -> tuple[float, float]:
    """Return `min_cluster_size` and `min_samples`, with their defaults filled in.

    Defaults count vertices of the median weight, so that they suit weights of any magnitude.
    """
    total_weight, unit = float(weights.sum()), float(np.median(weights))
    if min_cluster_size is None:
        # Random fluctuations of the density form larger nodes as the row count grows.
        size = max(_DEFAULT_MIN_SAMPLES, math.sqrt(len(weights))) * unit
        size = max(min(size, total_weight / 4), 2 * min(unit, 1))
        min_cluster_size = math.ceil(size) if unit >= 1 else size
        min_samples = min_samples or min(
            _DEFAULT_MIN_SAMPLES * unit, min_cluster_size, total_weight
        )
    min_samples = min_samples or min_cluster_size
    if total_weight < min_samples * WEIGHT_TOLERANCE:
        raise InputError(
            "too_few_rows",
            f"min_samples, which defaults to min_cluster_size, is {min_samples:g}, but the rows' "
            f"total weight is {total_weight:g}. A row without a weight counts 1. Use a smaller "
            "value, or omit both options.",
        )
    return min_cluster_size, min_samples


def _select_stable_clusters(condensed: CondensedTree, weights: FloatArray) -> Clusters:
    nodes, node_labels, edges = select_clusters(condensed, weights)
    labels = node_labels[condensed.row_nodes]
    return Clusters(labels, labels < 0, condensed.get_birth_distances()[nodes], edges, nodes)


def _cut_tree(tree: ReachabilityTree, weights: FloatArray, k: int, min_size: float) -> Clusters:
    """Cut `tree` into `k` parts. Each is born at the shortest removed edge that it touches."""
    labels = cut_spanning_tree(tree.edges, tree.neighbors, weights, k, min_size)
    edges = tree.edges.map_vertices(labels.astype(np.int64))
    edges = edges.select_edges(np.flatnonzero(edges.a != edges.b))
    birth_distances = np.full(k, np.inf)
    np.minimum.at(birth_distances, np.concatenate(edges[:2]), np.tile(edges.costs, 2))
    is_noise = find_cut_noise(tree.edges, labels, weights, birth_distances)
    return Clusters(labels, is_noise, birth_distances, edges, None)
