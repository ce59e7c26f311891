"""Distortion, scatter, scores and models, against their definitions."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

import bregma
import oracles
from bregma.options.option_values import BREGMAN_DISTANCES

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.gamma(3.0, size=(400, 5)), RNG.integers(1, 4, 400).astype(float)
PRECISION = np.linalg.inv(np.cov(ROWS.T, aweights=WEIGHTS, ddof=0) / (1 - 1 / WEIGHTS.sum()))


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
def test_metrics_equal_their_definitions(distance):
    result = bregma.k_means(ROWS, 4, distance=distance, weights=WEIGHTS)
    labels, distortion = result.labels, result.distortion

    def divergences(rows, centers):
        return oracles.compute_divergences(rows, centers, distance, precision=PRECISION)

    row_divergences = divergences(ROWS, result.centers)[np.arange(400), labels]
    global_mean = oracles.compute_means(ROWS, np.zeros(400, int), WEIGHTS, distance)
    np.testing.assert_allclose(result.row_distances(), row_divergences, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(
        distortion.per_cluster, np.bincount(labels, WEIGHTS * row_divergences), 1e-9
    )
    assert distortion.total == pytest.approx(
        WEIGHTS @ divergences(ROWS, global_mean)[:, 0], rel=1e-9
    )
    assert distortion.total == pytest.approx(distortion.within + distortion.between, rel=1e-9)
    assert result.exemplars().tolist() == [
        np.where(labels == j, row_divergences, np.inf).argmin() for j in range(4)
    ]

    matrices = result.scatter_matrices()
    within, between, total = oracles.compute_scatter_matrices(ROWS, labels, WEIGHTS)
    for actual, trace, expected in [
        (matrices.within, result.scatter.within_trace, within),
        (matrices.between, result.scatter.between_trace, between),
        (matrices.total, result.scatter.total_trace, total),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)
        assert trace == pytest.approx(np.trace(expected), rel=1e-9)
    np.testing.assert_allclose(matrices.within_eigenvalues, np.linalg.eigvalsh(within)[::-1], 1e-9)

    means = oracles.compute_means(ROWS, labels, WEIGHTS)
    sigmas = np.sqrt(np.trace(matrices.clusters, axis1=1, axis2=2) / np.bincount(labels, WEIGHTS))
    csm = cdist(means, means) / np.add.outer(sigmas, sigmas)
    np.testing.assert_allclose(result.csm_matrix(), csm, rtol=1e-9)
    assert result.separation.csm == pytest.approx(csm[csm > 0].min(), rel=1e-9)


def test_scores_equal_scikit_learn():
    result = bregma.k_means(ROWS, 6)
    scores = result.separation
    assert scores.calinski_harabasz == pytest.approx(
        calinski_harabasz_score(ROWS, result.labels), rel=1e-9
    )
    assert scores.davies_bouldin == pytest.approx(
        davies_bouldin_score(ROWS, result.labels), rel=1e-9
    )


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
def test_model_assigns_new_rows_to_nearest_center(distance):
    result = bregma.k_means(ROWS, 5, distance=distance, weights=WEIGHTS, smoothing=0.25)
    new_rows = np.random.default_rng(1).gamma(3.0, size=(6000, 5))
    divergences = oracles.compute_divergences(
        new_rows + 0.25, result.centers, distance, precision=PRECISION
    )
    assignment = result.model.assign(new_rows)
    np.testing.assert_array_equal(assignment.labels, divergences.argmin(axis=1))
    np.testing.assert_allclose(
        assignment.row_distances, divergences.min(axis=1), rtol=1e-9, atol=1e-12
    )
    with pytest.raises(bregma.InputError, match="5 columns, not 4"):
        result.model.assign(new_rows[:, :4])


def test_mahalanobis_ignores_units_and_repeated_columns():
    baseline = bregma.k_means(ROWS, initial_centers=ROWS[:4], distance="mahalanobis")
    redundant_rows = np.column_stack(
        [ROWS * [1e-9, 1, 1e9, 1, 1], 2 * ROWS[:, 1], np.full(400, 0.1)]
    )
    result = bregma.k_means(
        redundant_rows, initial_centers=redundant_rows[:4], distance="mahalanobis"
    )
    np.testing.assert_array_equal(result.labels, baseline.labels)
    np.testing.assert_allclose(
        result.centers, oracles.compute_means(redundant_rows, result.labels, np.ones(400)), 1e-9
    )
    assert [notice.code for notice in result.notices] == ["singular_covariance"]


def test_results_are_read_only_and_input_is_unmodified():
    rows = ROWS.copy()
    result = bregma.k_means(rows, 3, distance="cosine", smoothing=1)
    np.testing.assert_array_equal(rows, ROWS)
    for array in (result.labels, result.centers, result.sizes, result.distortion.per_cluster):
        assert not array.flags.writeable


@pytest.mark.parametrize("k", [2, 7, 8, 9, 301])
def test_davies_bouldin_matches_scikit_learn_for_any_k(k):
    rows, labels = np.random.default_rng(k).normal(size=(3 * k, 5)), np.arange(3 * k) % k
    actual = bregma.evaluate(rows, labels).partition.separation.davies_bouldin
    assert actual == pytest.approx(davies_bouldin_score(rows, labels), rel=1e-9)
