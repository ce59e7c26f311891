"""Each assignment strategy, under each divergence, against the definition."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import bregma
import oracles
from bregma.assignment.affine_scores import ScoreFrame
from bregma.assignment.bounded_assignment import BoundedAssigner
from bregma.assignment.dense_assignment import DenseAssigner
from bregma.assignment.exact_assignment import BruteForceAssigner
from bregma.assignment.kdtree_assignment import KdTreeAssigner
from bregma.assignment.sparse_assignment import SparseAssigner
from bregma.distances.divergences import get_divergence
from bregma.options.option_values import BREGMAN_DISTANCES

DIVERGENCES = [
    ("euclidean", 3),
    ("kl", 3),
    ("itakura_saito", 3),
    ("norm_like", 3),
    ("norm_like", 2.5),
]

# Positive, to lie in every divergence's domain.
EDGE_CASE_ROWS = {
    "uniform": lambda rng, n, d: rng.random((n, d)) + 1e-9,
    "far from zero": lambda rng, n, d: 1e8 + rng.normal(size=(n, d)),
    "wide range": lambda rng, n, d: np.exp(rng.normal(size=(n, 1)) * 9 + rng.normal(size=(n, d))),
    "grid of ties": lambda rng, n, d: rng.integers(1, 9, (n, d)).astype(float),
    "outliers": lambda rng, n, d: rng.random((n, d)) + 1e12 * (rng.random((n, 1)) < 0.004),
    "two distant clusters": lambda rng, n, d: (
        rng.random((n, d)) + 1e10 * rng.integers(0, 2, (n, 1))
    ),
    "tiny": lambda rng, n, d: (1 + rng.random((n, d))) * 1e-50,
    "uneven columns": lambda rng, n, d: rng.random((n, d)) * 10.0 ** rng.integers(-9, 9, d),
}


def generate_center_sequence(rows, k, rng):
    """Yield centers after large, small and zero moves, and finally with a smaller k."""
    centers = rows[rng.choice(len(rows), k)]
    for fraction in (0, 0.5, 0.05, 0.01, 0, 1e-7, 0.003, 1):
        moves = (rng.random(len(centers)) < 0.5)[:, None] * fraction
        centers = (1 - moves) * centers + moves * rows[rng.choice(len(rows), len(centers))]
        yield centers
    yield centers[: k // 2 + 1].copy()


def assert_matches_brute_force(assigner, rows, divergence, k, rng):
    labels, expected = np.zeros((2, len(rows)), np.int32)
    for centers in generate_center_sequence(rows, k, rng):
        assigner.assign_labels(centers, labels)
        BruteForceAssigner(rows, divergence.formula).assign_labels(centers, expected)
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize(("distance", "alpha"), DIVERGENCES)
@pytest.mark.parametrize("kind", EDGE_CASE_ROWS)
@pytest.mark.parametrize(
    ("assigner_type", "row_count", "column_count", "k"),
    [
        (KdTreeAssigner, 700, 1, 30),
        (KdTreeAssigner, 700, 2, 9),
        (KdTreeAssigner, 700, 3, 40),
        (KdTreeAssigner, 700, 4, 5),
        (DenseAssigner, 401, 1, 2),
        (DenseAssigner, 400, 3, 200),
        (DenseAssigner, 300, 37, 35),
        (BoundedAssigner, 400, 3, 200),
        (BoundedAssigner, 300, 37, 35),
    ],
)
def test_assigners_match_brute_force(
    assigner_type, row_count, column_count, k, kind, distance, alpha
):
    rng = np.random.default_rng(column_count)
    rows, divergence = (
        EDGE_CASE_ROWS[kind](rng, row_count, column_count),
        get_divergence(distance, alpha),
    )
    assert_matches_brute_force(
        assigner_type(rows, ScoreFrame(rows, divergence)), rows, divergence, k, rng
    )


@pytest.mark.parametrize(("distance", "alpha"), DIVERGENCES[:4])
@pytest.mark.parametrize("kind", EDGE_CASE_ROWS)
def test_16_bit_prefilter_matches_brute_force(kind, distance, alpha):
    rng = np.random.default_rng(5)
    rows, divergence = EDGE_CASE_ROWS[kind](rng, 1001, 41), get_divergence(distance, alpha)
    assert_matches_brute_force(
        DenseAssigner(rows, ScoreFrame(rows, divergence)), rows, divergence, 43, rng
    )


@pytest.mark.parametrize("assigner_type", [DenseAssigner, BoundedAssigner])
def test_near_ties_are_resolved_exactly(assigner_type):
    rng, divergence = np.random.default_rng(6), get_divergence("euclidean")
    centers, rows = rng.normal(size=(50, 64)), rng.normal(size=(3000, 64))
    pairs = rng.permuted(np.tile(np.arange(50), (2000, 1)), axis=1)[:, :2]
    fraction = 0.5 + 10.0 ** rng.uniform(-12, -3, (2000, 1))
    rows[1000:] = fraction * centers[pairs[:, 0]] + (1 - fraction) * centers[pairs[:, 1]]
    labels, expected = np.zeros((2, len(rows)), np.int32)
    assigner_type(rows, ScoreFrame(rows, divergence)).assign_labels(centers, labels)
    BruteForceAssigner(rows, divergence.formula).assign_labels(centers, expected)
    np.testing.assert_array_equal(labels, expected)
    assert np.mean(labels[1000:] == pairs[:, 0]) > 0.99


@pytest.mark.parametrize("distance", ["euclidean", "norm_like"])
def test_distant_row_gets_exactly_nearest_center(distance):
    # Both divergences round to the same number, but the larger center is the nearer.
    model = bregma.k_means([1, 2], distance=distance, initial_centers=[1, 2]).model
    assert model.assign([1e20]).labels.tolist() == [1]


@pytest.mark.parametrize("assigner_type", [DenseAssigner, BoundedAssigner])
@pytest.mark.parametrize("min_value", [1, 1e-300])
@pytest.mark.parametrize("column_count", [2, 40])
def test_prefilter_ranks_infinite_divergences(column_count, min_value, assigner_type):
    rng = np.random.default_rng(1)
    rows = rng.poisson(0.7, (900, column_count)) * np.where(
        rng.random((900, column_count)) < 0.3, min_value, 1.0
    )
    divergence = get_divergence("kl")
    assert_matches_brute_force(
        assigner_type(rows, ScoreFrame(rows, divergence)), rows, divergence, 40, rng
    )


@pytest.mark.parametrize("distance", ["euclidean", "kl"])
def test_sparse_assigner_matches_brute_force(distance):
    rng = np.random.default_rng(2)
    rows = rng.random((500, 90)) * (rng.random((500, 90)) < 0.1)
    csr_rows, divergence = sparse.csr_array(rows), get_divergence(distance)
    assert_matches_brute_force(
        SparseAssigner(csr_rows, ScoreFrame(csr_rows, divergence)), rows, divergence, 12, rng
    )


def generate_mixture(rng, row_count, column_count, k):
    means = rng.normal(size=(k, column_count))
    return np.exp(
        (means[rng.integers(k, size=row_count)] + rng.normal(size=(row_count, column_count))) / 3
    )


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
@pytest.mark.parametrize(
    ("row_count", "column_count", "k"),
    [(60, 3, 4), (45_000, 2, 6), (3000, 4, 20), (2000, 33, 40), (9000, 2, 40)],
)
def test_lloyd_equals_definition(distance, row_count, column_count, k):
    rng = np.random.default_rng(row_count + column_count)
    rows, weights = generate_mixture(rng, row_count, column_count, k), rng.integers(1, 4, row_count)
    precision = np.linalg.inv(np.cov(rows.T, fweights=weights))
    labels, centers = oracles.run_lloyd(rows, rows[:k], 8, weights, distance, precision=precision)
    result = bregma.k_means(
        rows, distance=distance, weights=weights, initial_centers=rows[:k], max_iterations=8
    )
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_allclose(result.centers, centers, rtol=1e-9)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl"])
@pytest.mark.parametrize("density", [0.05, 0.3])
def test_sparse_and_dense_rows_equal_definition(distance, density):
    rng = np.random.default_rng(3)
    rows = rng.random((1000, 300)) * (rng.random((1000, 300)) < density)
    start = rows[:60].reshape(6, 10, -1).mean(axis=1)
    labels, centers = oracles.run_lloyd(rows, start, 5, np.ones(1000), distance)
    for data in (rows, sparse.csr_matrix(rows), sparse.coo_array(rows)):
        result = bregma.k_means(data, distance=distance, initial_centers=start, max_iterations=5)
        np.testing.assert_array_equal(result.labels, labels)
        np.testing.assert_allclose(result.centers, centers, rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_digits_labels_match_scikit_learn(seed):
    rows = load_digits().data
    start = rows[np.random.default_rng(seed).choice(len(rows), 10, replace=False)]
    peer = KMeans(10, init=start, n_init=1, tol=0).fit(rows)
    result = bregma.k_means(rows, initial_centers=start)
    np.testing.assert_array_equal(result.labels, peer.labels_)
    assert result.distortion.within == pytest.approx(peer.inertia_, rel=1e-9)
