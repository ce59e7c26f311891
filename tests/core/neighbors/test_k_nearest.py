"""Nearest neighbors and mutual reachability trees equal those of the full distance matrix."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, squareform

import bregma
from bregma.distances.pairwise import prepare_pairs
from bregma.neighbors import mutual_reachability
from bregma.neighbors.edge_list import build_linkage_matrix
from bregma.neighbors.k_nearest import NeighborSearch, find_k_nearest, query_k_nearest
from bregma.neighbors.mutual_reachability import compute_core_distances, compute_reachability_tree
from bregma.options.option_values import ALL_DISTANCES
from hdbscan_oracle import compute_reachability_matrix
from tree_oracles import compute_distance_matrix

generator = np.random.default_rng(0)
DATASETS = {
    "line": np.arange(301.0)[:, None] ** 2,
    "plane": generator.normal(size=(603, 2)),
    "grid with duplicates": generator.integers(0, 7, (500, 3)).astype(float),
    "wide": generator.normal(size=(205, 40)),
    "distant groups": generator.random((150, 20)) + 1e7 * (np.arange(150) % 2)[:, None],
    "two rows": np.array([[0.0], [3.0]]),
}
CASES = [
    *((name, "euclidean") for name in DATASETS),
    *(("positive", distance) for distance in (*ALL_DISTANCES, "precomputed")),
]
DATASETS["positive"] = generator.random((211, 3)) + 0.1


def prepare_case(name, distance):
    rows = DATASETS[name][:, :2] if distance == "haversine" else DATASETS[name]
    weights = np.ones(len(rows))
    if distance == "precomputed":
        distances = cdist(rows, rows)
        return prepare_pairs(bregma.Condensed(squareform(distances)), weights), distances
    pairs = prepare_pairs(rows, weights, distance, p=3)
    distances = compute_distance_matrix(rows, distance, p=3)
    np.fill_diagonal(distances, 0)
    if distance == "mahalanobis":  # The oracle's covariance divides by n − 1.
        distances *= np.linalg.norm(pairs.rows[0] - pairs.rows[1]) / distances[0, 1]
    return pairs, distances


def assert_nearest(nearest, distances):
    expected = np.sort(distances)[:, : nearest.indices.shape[1]]
    np.testing.assert_allclose(nearest.distances, expected, atol=1e-12)
    np.testing.assert_allclose(
        np.take_along_axis(distances, nearest.indices, 1), expected, atol=1e-12
    )
    assert (np.diff(np.sort(nearest.indices)) > 0).all()


def test_datasets_cover_the_kdtree_and_the_scan():
    assert NeighborSearch(prepare_case("plane", "euclidean")[0]).kdtree
    assert not NeighborSearch(prepare_case("wide", "euclidean")[0]).kdtree


@pytest.mark.parametrize(("name", "distance"), CASES)
def test_k_nearest_equal_the_sorted_matrix(name, distance):
    pairs, distances = prepare_case(name, distance)
    for neighbor_count in (1, 7, 64, 65, len(pairs)):
        assert_nearest(find_k_nearest(pairs, min(neighbor_count, len(pairs))), distances)


@pytest.mark.parametrize("name", DATASETS)
def test_k_nearest_of_other_queries_equal_the_sorted_matrix(name):
    points = DATASETS[name]
    queries = points[::2] + np.random.default_rng(1).normal(size=points[::2].shape)
    for neighbor_count in (1, min(100, len(points))):
        assert_nearest(query_k_nearest(points, queries, neighbor_count), cdist(queries, points))


@pytest.mark.parametrize(("name", "distance"), CASES)
def test_reachability_tree_is_minimal(name, distance, monkeypatch):
    monkeypatch.setattr(mutual_reachability, "MAX_BLOCK_ELEMENTS", 2000)
    pairs, distances = prepare_case(name, distance)
    row_count = len(pairs)
    uneven_weights = np.random.default_rng(2).lognormal(0, 1.5, row_count)
    for weights, min_samples in [
        (np.ones(row_count), 1),
        (np.ones(row_count), 5),
        (uneven_weights, 70),
    ]:
        min_samples = min(min_samples, 0.9 * weights.sum())
        expected = compute_reachability_matrix(distances, weights, min_samples)
        edges, core_distances, neighbors = compute_reachability_tree(pairs, weights, min_samples, 2)
        np.testing.assert_allclose(core_distances, np.diag(expected), atol=1e-12)
        np.testing.assert_array_equal(
            core_distances, compute_core_distances(pairs, weights, min_samples)
        )
        np.testing.assert_allclose(edges.costs, expected[edges.a, edges.b], atol=1e-12)
        heights = linkage(squareform(expected, checks=False), "single")[:, 2]
        np.testing.assert_allclose(
            build_linkage_matrix(edges, row_count)[0][:, 2], heights, atol=1e-12
        )
        np.testing.assert_allclose(
            np.take_along_axis(distances, neighbors, 1), np.sort(distances)[:, :2], atol=1e-12
        )
