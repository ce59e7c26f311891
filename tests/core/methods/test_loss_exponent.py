"""k-means with `order != 1`, where the optimal center is not the mean."""

import numpy as np
import pytest
from scipy.optimize import minimize

import bregma
import oracles

DISTANCES = ["euclidean", "mahalanobis", "cosine", "kl", "itakura_saito", "norm_like"]
ORDERS = [0.5, 0.75, 2, 3]
PRECISION = np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 0.5]])


def build_options(distance):
    return {"distance": distance, **({"precision": PRECISION} if distance == "mahalanobis" else {})}


def generate_skewed_rows(seed, row_count):
    rng = np.random.default_rng(seed)
    return np.exp(rng.normal(scale=0.7, size=(row_count, 3))), rng.integers(1, 4, row_count)


def compute_loss(rows, weights, centers, order, **options):
    nearest = oracles.compute_divergences(rows, centers, **options).min(axis=1)
    return weights @ np.maximum(nearest, 0) ** order


def minimize_loss(rows, weights, order, **options):
    """Minimize with Nelder-Mead over log(center), so that the center stays positive."""
    best = np.log(np.average(rows, 0, weights))
    for _ in range(2):
        solution = minimize(
            lambda log_center: np.log(
                compute_loss(rows, weights, np.exp(log_center)[None], order, **options)
            ),
            best,
            method="Nelder-Mead",
            options={"xatol": 1e-7, "fatol": 1e-12},
        )
        best = solution.x
    return np.exp(solution.fun), np.exp(best)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("distance", DISTANCES)
def test_loss_is_non_increasing(distance, order):
    options = build_options(distance)
    for seed in range(3):
        rows, weights = generate_skewed_rows(seed, 300)
        partition = bregma.k_means(
            rows, initial_centers=rows[:5], weights=weights, order=order, history=True, **options
        )
        history = np.array(partition.history)
        assert len(history) > 3
        assert (history[1:] <= history[:-1] * (1 + 1e-12)).all()
        assert history[0] == pytest.approx(compute_loss(rows, weights, rows[:5], order, **options))
        assert history[-1] == pytest.approx(
            compute_loss(rows, weights, partition.centers, order, **options)
        )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("distance", DISTANCES)
def test_centers_match_nelder_mead(distance, order):
    (rows, weights), options = generate_skewed_rows(7, 80), build_options(distance)
    partition = bregma.k_means(rows, 2, weights=weights, order=order, tolerance=0, **options)
    for label, center in enumerate(partition.centers):
        members = partition.labels == label
        min_loss, best = minimize_loss(rows[members], weights[members], order, **options)
        assert partition.distortion.per_cluster[label] == pytest.approx(min_loss, rel=1e-7)
        if distance == "cosine":
            best /= np.linalg.norm(best)
        assert center == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("order", [0.5, 0.75])
@pytest.mark.parametrize("distance", DISTANCES)
def test_center_initialized_on_row_reaches_optimum(distance, order):
    (rows, weights), options = generate_skewed_rows(8, 30), build_options(distance)
    min_loss, _ = minimize_loss(rows, weights, order, **options)
    for start in rows[:6]:
        partition = bregma.k_means(
            rows, initial_centers=[start], weights=weights, order=order, **options
        )
        assert partition.distortion.within == pytest.approx(min_loss, rel=1e-6)


@pytest.mark.parametrize(("distance", "offset"), [("euclidean", 1e-12), ("mahalanobis", 1e-15)])
def test_center_initialized_near_row_reaches_optimum(distance, offset):
    (rows, weights), options = generate_skewed_rows(8, 30), build_options(distance)
    min_loss, _ = minimize_loss(rows, weights, 0.5, **options)
    for start in rows[:6] + offset:
        partition = bregma.k_means(
            rows, initial_centers=[start], weights=weights, order=0.5, **options
        )
        assert partition.distortion.within == pytest.approx(min_loss, rel=1e-6)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("start", [0, 1])
def test_row_with_dominant_weight_is_median(distance, start):
    (rows, weights), options = generate_skewed_rows(9, 20), build_options(distance)
    weights[0] = 10 * weights.sum()
    partition = bregma.k_means(
        rows, initial_centers=rows[[start]], weights=weights, order=0.5, **options
    )
    expected = rows[0] / np.linalg.norm(rows[0]) if distance == "cosine" else rows[0]
    assert partition.centers[0] == pytest.approx(expected, rel=1e-6)


def test_order_one_half_is_robust_to_outliers():
    rng = np.random.default_rng(0)
    truth = np.array([[0, 0], [10, 0], [0, 10]])
    rows = np.vstack([truth.repeat(300, axis=0) + rng.normal(size=(900, 2)), [[400, 400]] * 2])

    def compute_max_center_error(order):
        centers = bregma.k_means(rows, 3, order=order).centers
        return np.sqrt(oracles.compute_divergences(truth, centers).min(axis=1).max())

    assert compute_max_center_error(0.5) < 0.3
    assert compute_max_center_error(1) > 4
