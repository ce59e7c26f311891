"""Trimmed k-means reaches the optimum of an exhaustive search, and is a fixed point."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import bregma
import oracles
from bregma.options.option_values import BREGMAN_DISTANCES

TWO_GROUPS = np.r_[np.linspace(0, 1, 47), np.linspace(10, 11, 46), 100 * np.arange(1, 8)]


def generate_contaminated_rows(row_count, k, outlier_count, seed=0):
    """Return positive rows and their classes, with -1 for the outliers."""
    rng = np.random.default_rng(seed)
    classes = np.r_[np.arange(row_count) % k, np.full(outlier_count, -1)]
    rows = rng.uniform(10, 50, (k, 5))[classes] + rng.normal(0, 0.3, (len(classes), 5))
    rows[row_count:] = np.exp(rng.uniform(0, 7, (outlier_count, 5)))
    return rows, classes


@pytest.mark.parametrize(("trim", "expected_count"), [(0.07, 7), (0.29, 29), (0.075, 7), (0, 0)])
def test_trimmed_count_is_rounded_down_without_rounding_errors(trim, expected_count):
    result = bregma.cluster(TWO_GROUPS, k=2, trim=trim)
    assert (result.labels == -1).sum() == expected_count == 100 - result.sizes.sum()
    if expected_count == 7:
        assert result.labels.tolist() == [0] * 47 + [1] * 46 + [-1] * 7
        np.testing.assert_allclose(result.centers, [[0.5], [10.5]])


@pytest.mark.parametrize("distance", ["euclidean", "kl", "itakura_saito"])
def test_distortion_equals_that_of_an_exhaustive_search(distance):
    for seed in range(8):
        values = np.sort(np.random.default_rng(seed).lognormal(size=10))[:, None]
        expected = min(  # In one column, optimal clusters are intervals.
            sum(
                oracles.compute_divergences(part, [part.mean(axis=0)], distance).sum()
                for part in np.split(values[list(retained)], [cut])
            )
            for retained in combinations(range(10), 8)
            for cut in range(1, 8)
        )
        result = bregma.cluster(values, k=2, trim=0.2, distance=distance)
        assert result.metrics["distortion"] == pytest.approx(expected)


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_result_is_a_fixed_point_that_its_model_reproduces(distance, is_weighted):
    rows, _ = generate_contaminated_rows(200, 4, 12)
    weights = (np.arange(212) % 4 if is_weighted else np.ones(212)).astype(float)
    parameters = {"precision": np.diag([1.0, 2, 3, 4, 5])} if distance == "mahalanobis" else {}
    result = bregma.cluster(rows, k=4, trim=0.1, distance=distance, weights=weights, **parameters)
    divergences = oracles.compute_divergences(rows, result.centers, distance, **parameters)
    labels, nearest, is_retained = result.labels, divergences.min(axis=1), result.labels >= 0
    np.testing.assert_array_equal(labels[is_retained], divergences.argmin(axis=1)[is_retained])
    assert nearest[is_retained].max() < nearest[~is_retained].min()
    assert 0 <= 0.1 * weights.sum() - weights[~is_retained].sum() < weights.max()
    means = oracles.compute_means(rows, labels, weights, distance)
    np.testing.assert_allclose(result.centers, means)
    assert result.metrics["distortion"] == pytest.approx((weights * nearest)[is_retained].sum())
    assert (np.diff(result.sizes) <= 0).all()
    model = bregma.Model.from_dict(result.model.to_dict())
    np.testing.assert_array_equal(model.assign(rows).labels, labels)


@pytest.mark.parametrize(
    ("row_count", "k", "options"), [(900, 30, {}), (27_000, 6, {}), (450, 3, {"order": 0.5})]
)
def test_outliers_take_no_center(row_count, k, options):
    rows, classes = generate_contaminated_rows(row_count, k, row_count // 9)
    result = bregma.cluster(rows, k=k, trim=0.1, **options)
    assert adjusted_rand_score(classes, result.labels) == 1
    assert result.converged


def test_initial_centers_and_a_model_keep_their_numbering():
    options = {"trim": 0.07, "include": ["history"]}
    result = bregma.cluster(TWO_GROUPS, initial_centers=[[12], [2]], **options)
    np.testing.assert_allclose(result.centers, [[10.5], [0.5]])
    assert (np.diff(result.history) <= 0).all()
    retrained = bregma.cluster(TWO_GROUPS + 1, model=result.model.to_dict(), **options)
    np.testing.assert_array_equal(retrained.labels, result.labels)
    np.testing.assert_allclose(retrained.center_shifts, [1, 1])


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl"])
def test_sparse_rows_are_trimmed(distance):
    rng = np.random.default_rng(0)
    rows = rng.poisson(np.repeat(rng.random((2, 200)) < 0.04, 48, axis=0) * 9.0)
    rows = sparse.csr_array(np.r_[rows, 300 * np.eye(4, 200)])
    result = bregma.cluster(rows, k=2, trim=0.04, distance=distance)
    assert result.labels.tolist() == [0] * 48 + [1] * 48 + [-1] * 4


def test_equal_rows_are_trimmed_from_the_end():
    result = bregma.cluster([1, 1, 1, 5, 5, 5, 5, 1], k=2, trim=0.25)
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, -1, -1]


def test_too_few_remaining_rows_are_rejected():
    with pytest.raises(bregma.InputError, match=r"k is 3, but fewer distinct rows remain"):
        bregma.cluster([1, 2, 3, 4], k=3, trim=0.5)
