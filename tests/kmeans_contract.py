"""Invariants of every k-means result."""

import numpy as np
import pytest

import bregma
import oracles


def convert_to_matrix(data):
    return np.asarray(data, float).reshape(len(data), -1)


def assert_k_means_result(data, labels, centers, distortion, options, is_fixed_point):
    """`options` were passed to k-means; `is_fixed_point` means that it converged exactly."""
    rows = convert_to_matrix(data) + options.get("smoothing", 0)
    labels, centers = np.asarray(labels), np.asarray(centers, float)
    weights = np.asarray(options.get("weights", np.ones(len(rows))), float)
    distance, order = options.get("distance", "euclidean"), options.get("order", 1)
    precision = options.get("precision")
    if distance == "mahalanobis" and precision is None:
        covariance = np.cov(rows.T, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
        precision = np.linalg.pinv(np.atleast_2d(covariance), hermitian=True)
    divergences = oracles.compute_divergences(
        rows, centers, distance, options.get("alpha", 3.0), precision
    )
    row_divergences = divergences[np.arange(len(rows)), labels]
    # The non-Euclidean reference formulas have cancellation error of about this size.
    rounding_error = 0 if distance == "euclidean" else 1e-13 * max(1.0, np.abs(rows).max())

    assert sorted(set(labels[weights > 0].tolist())) == list(range(len(centers)))
    assert len(centers) == options.get("k", len(centers))
    assert (row_divergences <= divergences.min(axis=1) * (1 + 1e-9) + rounding_error).all()
    expected = weights[weights > 0] @ np.maximum(row_divergences[weights > 0], 0) ** order
    assert distortion == pytest.approx(expected, rel=1e-9, abs=rounding_error ** min(order, 1))
    if is_fixed_point:
        means = oracles.compute_means(rows, labels, weights, distance)
        np.testing.assert_allclose(centers, means, rtol=1e-9, atol=1e-12 * np.abs(means).max())


def run_checked_k_means(data, **options):
    """Run `k_means` and assert its invariants, including scale and thread count invariance."""
    result = bregma.k_means(data, **options)
    has_exact_stop = options.get("tolerance") == 0 and options.get("order", 1) == 1
    assert_k_means_result(
        data,
        result.labels,
        result.centers,
        result.distortion.within,
        options,
        has_exact_stop and result.converged,
    )
    rows = convert_to_matrix(data)
    weights = np.asarray(options.get("weights", np.ones(len(rows))), float)
    total = oracles.compute_scatter_matrices(rows, result.labels, weights)[2]
    assert result.scatter.total_trace == pytest.approx(np.trace(total), rel=1e-9, abs=1e-25)
    np.testing.assert_array_equal(result.model.assign(data).labels, result.labels)

    scaled_options = {
        name: np.multiply(value, 16) if name in ("initial_centers", "smoothing") else value
        for name, value in options.items()
    }
    np.testing.assert_array_equal(bregma.k_means(rows * 16, **scaled_options).labels, result.labels)
    with bregma.limit_threads(1):
        single_threaded = bregma.k_means(data, **options)
    np.testing.assert_array_equal(single_threaded.labels, result.labels)
    np.testing.assert_array_equal(single_threaded.centers, result.centers)
    assert single_threaded.distortion.within == result.distortion.within
    return result
