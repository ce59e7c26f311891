"""Size bounds always hold, and the constrained assignment equals that of a linear program."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_iris

import bregma
import oracles
from bregma.options.operations import ClusterOptions
from bregma.options.option_values import BREGMAN_DISTANCES

SKEWED_VALUES = [0, 1, 2, 3, 4, 5, 6, 20, 40]


def solve_linear_program(costs, min_size, max_size):
    """Return the least total of `costs`, of shape (n, k), within the bounds."""
    row_count, k = costs.shape
    row_sums = sparse.kron(sparse.eye(row_count), np.ones((1, k)))
    sizes = sparse.kron(np.ones((1, row_count)), sparse.eye(k))
    limits = np.repeat([max_size, -min_size], k)
    inequalities = sparse.vstack([sizes, -sizes])
    return linprog(costs.ravel(), inequalities, limits, row_sums, np.ones(row_count)).fun


def test_labels_are_not_reassigned_to_the_nearest_center(client):
    request = {"data": SKEWED_VALUES, "k": 3, "max_size": 3, "include": ["model"]}
    result = client.post("/cluster", json=request).json()
    assert result["labels"] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(result["centers"], [[1], [4], [22]])
    assert result["metrics"]["distortion"] == pytest.approx(588)
    assigned = client.post("/assign", json={"data": SKEWED_VALUES, "model": result["model"]})
    assert assigned.json()["labels"] == [0, 0, 0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"k": 2, "max_size": 4}, "min_size must be at most 4 and max_size at least 5"),
        ({"k": 2, "min_size": 4.5}, "min_size must be at most 4 and max_size at least 5"),
        ({"k": 3, "min_size": 3, "max_size": 2}, "at most 3 and max_size at least 3"),
        ({"k": 2, "max_size": 9, "weights": [1] * 8 + [10]}, "at most 8 and max_size at least 10"),
        ({"k": 2, "max_size": 11, "weights": [2] * 7 + [4, 4]}, "No assignment of whole rows"),
        ({"max_size": 4}, "with k, initial_centers or model"),
        ({"k": 2, "max_size": 5, "trim": 0.2}, "without trim"),
        ({"k": 2, "max_size": 5, "order": 2}, "order=1"),
        ({"k": 2, "max_size": 5, "method": "divisive"}, "kmeans"),
    ],
)
def test_infeasible_and_unsupported_requests_are_rejected(client, options, expected_message):
    response = client.post("/cluster", json={"data": SKEWED_VALUES} | options)
    assert response.status_code == 422
    assert expected_message in response.json()["detail"]


def test_source_is_rejected():
    with pytest.raises(bregma.InputError, match=r"do not apply to source\. Upload the rows"):
        ClusterOptions(k=2, max_size=5).resolve_method("source")


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
@pytest.mark.parametrize("seed", range(4))
def test_labels_are_optimal_for_the_centers_and_centers_are_means(distance, seed):
    rng = np.random.default_rng(seed)
    rows, k = rng.lognormal(size=(int(rng.integers(60, 140)), 3)), int(rng.integers(2, 20))
    min_size = [len(rows) // k, 1, len(rows) // k - 1, len(rows) // k][seed]
    max_size = [len(rows) // k + 1, len(rows) // k + 2, len(rows) // k + 3, len(rows)][seed]
    parameters = {"precision": np.diag([1.0, 2, 3])} if distance == "mahalanobis" else {}
    result = bregma.cluster(
        rows, k=k, distance=distance, min_size=min_size, max_size=max_size, **parameters
    )
    assert min_size <= result.sizes.min() <= result.sizes.max() <= max_size
    np.testing.assert_array_equal(np.bincount(result.labels), result.sizes)
    costs = oracles.compute_divergences(rows, result.centers, distance, **parameters)
    distortion = result.to_dict()["metrics"]["distortion"]
    assert distortion == pytest.approx(costs[np.arange(len(rows)), result.labels].sum())
    assert distortion == pytest.approx(solve_linear_program(costs, min_size, max_size))
    means = oracles.compute_means(rows, result.labels, np.ones(len(rows)), distance)
    np.testing.assert_allclose(result.centers, means)


def test_iris_reaches_the_best_known_distortion():
    result = bregma.cluster(load_iris().data, k=3, max_size=50)
    assert result.to_dict()["metrics"]["distortion"] == pytest.approx(81.2778)


@pytest.mark.parametrize("seed", range(12))
def test_weight_bounds_hold_whenever_exhaustive_search_can_meet_them(seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.random((8, 2)), rng.integers(1, 30, 8)
    labelings = np.array(list(product(range(3), repeat=8)))
    max_size = int(np.max([(labelings == label) @ weights for label in range(3)], axis=0).min())
    result = bregma.cluster(rows, k=3, weights=weights, max_size=max_size, effort="fast")
    assert np.bincount(result.labels, weights).max() == max_size
    with pytest.raises(bregma.InputError, match="max_size"):
        bregma.cluster(rows, k=3, weights=weights, max_size=max_size - 1, effort="fast")


def test_weighted_rows_are_nearly_as_good_as_their_copies():
    rng = np.random.default_rng(0)
    rows, weights = rng.lognormal(0, 0.5, (600, 2)), rng.integers(0, 5, 600)
    bounds = {"k": 7, "min_size": int(weights.sum()) // 7, "max_size": int(weights.sum()) // 7 + 1}
    weighted = bregma.cluster(rows, weights=weights, **bounds)
    assert np.ptp(np.bincount(weighted.labels, weights)) <= 1
    copies = bregma.cluster(np.repeat(rows, weights, axis=0), **bounds)
    distortions = [result.to_dict()["metrics"]["distortion"] for result in (weighted, copies)]
    assert distortions[0] < 1.03 * distortions[1]


def test_rounded_weight_sums_satisfy_the_bounds():
    result = bregma.cluster(SKEWED_VALUES, k=3, weights=[0.1] * 9, min_size=0.3, max_size=0.3)
    assert result.sizes.tolist() == [3, 3, 3]


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl"])
def test_sparse_rows_with_disjoint_supports_are_balanced(distance):
    rng = np.random.default_rng(0)
    rows = np.repeat(np.repeat(np.eye(3, 50), 4, axis=1), [70, 15, 5], axis=0)
    rows = sparse.csr_array(rows * rng.integers(1, 9, rows.shape))
    result = bregma.cluster(rows, k=3, max_size=30, distance=distance)
    assert result.sizes.tolist() == [30, 30, 30]
    assert np.isfinite(result.to_dict()["metrics"]["distortion"])


@pytest.mark.parametrize(
    ("values", "distance"),
    [
        ([0] * 57 + [1, 2, 3], "euclidean"),
        (np.r_[np.arange(59), 1e40], "euclidean"),
        (np.logspace(-40, 40, 60), "itakura_saito"),
    ],
)
def test_duplicates_and_extreme_magnitudes_are_balanced(values, distance):
    assert bregma.cluster(values, k=4, min_size=15, distance=distance).sizes.tolist() == [15] * 4


def test_initial_centers_and_a_model_keep_their_numbering():
    options = {"max_size": 3, "include": ["history", "stability"]}
    result = bregma.cluster(SKEWED_VALUES, initial_centers=[[30], [0], [9]], **options)
    assert result.labels.tolist() == [1, 1, 1, 2, 2, 2, 0, 0, 0]
    assert result.history[-1] == pytest.approx(588)
    assert np.isfinite(result.stability).all()
    retrained = bregma.cluster(np.add(SKEWED_VALUES, 1), model=result.model.to_dict(), max_size=3)
    np.testing.assert_array_equal(retrained.labels, result.labels)


def test_memory_is_below_a_cost_matrix_and_progress_is_monotonic():
    rows, fractions = np.random.default_rng(0).random((20_000, 2)), []
    bregma.cluster(rows[:2000], k=200, max_size=10, effort="fast")  # Loads the kernels.
    tracemalloc.start()
    with bregma.watch_progress(fractions.append):
        result = bregma.cluster(rows, k=200, max_size=100, effort="fast", max_iterations=3)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.sizes.tolist() == [100] * 200
    assert peak_bytes < 8 * 20_000 * 200 / 2
    assert len(fractions) > 3
    assert (np.diff(fractions) > -1e-12).all()
