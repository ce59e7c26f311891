"""Mahalanobis with outliers, dependent columns and few rows."""

import tracemalloc

import numpy as np
import pytest

import bregma
from bregma.distances.whitening import fit_whitening


@pytest.mark.parametrize("outlier", [1e18, -1e18, 1e36])
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("precision", [None, [[2.0]]])
def test_outlier_does_not_round_other_rows(outlier, offset, precision):
    rows = np.append(offset + np.array([0, 1, 2, 10, 11, 12, 13]), outlier)
    result = bregma.k_means(rows, 3, distance="mahalanobis", precision=precision)
    assert result.converged
    np.testing.assert_allclose(result.centers[:, 0], [offset + 11.5, offset + 1, outlier], 1e-14)
    assert result.distortion.within > 0


def test_centers_are_means_when_outlier_makes_covariance_singular():
    rows = np.array([[0, 5], [1, 7], [20, 31], [21, 30], [22, 35], [1e18, 1e18]])
    result = bregma.k_means(rows, 3, distance="mahalanobis")
    np.testing.assert_allclose(result.centers, [[21, 32], [0.5, 6], [1e18, 1e18]], 1e-12)


@pytest.mark.parametrize("row_count", [20, 200])
def test_low_rank_rows_use_pseudo_inverse(row_count):
    rng = np.random.default_rng(0)
    factors, weights = rng.normal(size=(row_count, 3)), rng.integers(1, 4, row_count)
    rows = np.column_stack([factors @ rng.normal(size=(3, 50)) + 7, np.full(row_count, 0.1)])
    whitening = fit_whitening(rows, weights.astype(float))
    whitened = whitening.apply(rows)
    np.testing.assert_allclose(np.cov(whitened.T, fweights=weights), np.eye(3), atol=1e-10)
    np.testing.assert_allclose(whitening.invert(whitened), rows, atol=1e-10)


@pytest.mark.parametrize(("column_count", "copies"), [(40, 1), (50, 1), (50, 3), (3000, 1)])
def test_too_few_distinct_rows_are_rejected_in_linear_memory(column_count, copies):
    rows = np.random.default_rng(0).normal(size=(40, column_count)).repeat(copies, axis=0)
    bregma.k_means(rows[:, :2], 2, distance="mahalanobis")  # Loads the kernels.
    tracemalloc.start()
    try:
        with pytest.raises(bregma.InputError, match=f"40 rows and {column_count} columns"):
            bregma.k_means(rows, 2, distance="mahalanobis")
        assert tracemalloc.get_traced_memory()[1] < 20 * rows.nbytes + 2**20
    finally:
        tracemalloc.stop()
