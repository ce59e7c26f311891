"""The float32 prefilter and candidate lists never discard the closest pair."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bregma
from bregma.distances.pairwise_kernels import (
    TERM_SQUARE,
    TRANSFORM_IDENTITY,
    fill_distance_tiles,
    pack_panels,
)
from bregma.methods.agglomerative.memory import estimate_merge_tree_memory

ROWS = {
    "noise": lambda rng, n, d: rng.normal(size=(n, d)),
    "tight distant clusters": lambda rng, n, d: (
        rng.random((n, d)) + 1e6 * rng.integers(-1, 2, (n, 1))
    ),
    "outliers": lambda rng, n, d: rng.random((n, d)) * 1e30 ** (rng.random((n, 1)) < 0.02),
    "every scale": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-40, 40, (n, 1)),
    "tiny": lambda rng, n, d: rng.normal(size=(n, d)) * 1e-90,
    "ties": lambda rng, n, d: rng.integers(0, 2, (n, d)).astype(float),
    "near ties": lambda rng, n, d: rng.integers(0, 2, (n, d)) + 1e-7 * rng.random((n, d)),
    "sorted": lambda rng, n, d: np.cumsum(rng.random((n, d)), axis=0),
}
WEIGHTS = {
    "even": lambda rng, n: np.ones(n),
    "uneven": lambda rng, n: 10 ** rng.uniform(-2, 2, n),
    "extreme": lambda rng, n: 10.0 ** rng.choice([-45, 0, 45], n),
}


def assert_closest_pairs_merge(rows, weights, linkage, matrix):
    """Replay the merges, recomputing each cost from the clusters' rows."""
    n = len(rows)
    rows, weights = rows.astype(np.longdouble), weights.astype(np.longdouble)
    memberships = np.zeros((2 * n - 1, n), np.longdouble)
    centers = np.zeros((2 * n - 1, rows.shape[1]), np.longdouble)
    total_weights, variances = np.zeros((2, 2 * n - 1), np.longdouble)
    costs, active = np.full((2 * n - 1, 2 * n - 1), np.inf), []

    def add_cluster(node, membership, weight):
        memberships[node], total_weights[node], centers[node] = (
            membership,
            weight,
            membership @ rows,
        )
        variances[node] = membership @ np.square(rows - centers[node]).sum(axis=1)
        cost = np.square(centers[active] - centers[node]).sum(axis=1)
        if linkage == "ward":
            cost *= 2 * weight * total_weights[active] / (weight + total_weights[active])
        costs[node, active] = cost + (linkage == "average") * (variances[node] + variances[active])
        active.append(node)

    for row in range(n):
        add_cluster(row, np.arange(n) == row, weights[row])
    for node, (a, b) in enumerate(matrix[:, :2].astype(int), n):
        assert costs[b, a] <= costs.min() * (1 + 1e-8)
        active[:] = [active_node for active_node in active if active_node not in (a, b)]
        costs[[a, b]] = costs[:, [a, b]] = np.inf
        parts = np.ones(2) if linkage == "median" else total_weights[[a, b]]
        add_cluster(
            node, parts / parts.sum() @ memberships[[a, b]], total_weights[a] + total_weights[b]
        )


@pytest.mark.parametrize("linkage", ["ward", "average", "centroid", "median"])
@pytest.mark.parametrize("weight_kind", WEIGHTS)
@pytest.mark.parametrize("kind", ROWS)
def test_each_merge_joins_closest_pair(kind, weight_kind, linkage):
    rng = np.random.default_rng(0)
    rows, weights = ROWS[kind](rng, 170, 37), WEIGHTS[weight_kind](rng, 170)
    distance = "squared_euclidean" if linkage == "average" else "euclidean"
    result = bregma.merge_tree(rows, 1, linkage=linkage, distance=distance, weights=weights)
    assert_closest_pairs_merge(rows, weights, linkage, result.tree.linkage)


@pytest.mark.parametrize("shape", [(3, 100_000), (300, 2000), (5000, 9)])
def test_memory_estimate_covers_prefilter(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    bregma.merge_tree(rows, 2)  # Excludes compilation from the measurement.
    tracemalloc.start()
    bregma.merge_tree(rows, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.nbytes + peak <= estimate_merge_tree_memory(rows)


@pytest.mark.parametrize(("row_count", "column_count"), [(8, 3), (24, 5), (136, 700)])
def test_distances_are_independent_of_simd_width(row_count, column_count):
    rows = np.random.default_rng(0).normal(size=(row_count, column_count))
    queries, (narrow, wide) = np.arange(1, 8), np.empty((2, 7, row_count))
    for in_pairs, out in ((False, narrow), (True, wide)):
        fill_distance_tiles(
            TERM_SQUARE,
            TRANSFORM_IDENTITY,
            in_pairs,
            rows,
            pack_panels(rows),
            np.empty(0),
            queries,
            0,
            out,
        )
    np.testing.assert_array_equal(narrow, wide)
    np.testing.assert_allclose(wide, cdist(rows[queries], rows, "sqeuclidean"), rtol=1e-12)
