"""Numerical and structural edge cases of k-means."""

import numpy as np
import pytest

import bregma
from kmeans_contract import run_checked_k_means
from oracles import group_row_indices

EFFORTS = ("fast", "balanced", "thorough")


def approximate(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def capture_input_error(data, **options):
    with pytest.raises(bregma.InputError) as exception_info:
        bregma.k_means(data, **options)
    return exception_info.value


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("seed", range(5))
def test_close_rows_at_large_offset_are_separated(effort, seed):
    data = [-1e10, 1e10, 1e10 + 1, 1e10 + 4, 1e10 + 5]
    result = run_checked_k_means(data, k=3, effort=effort, seed=seed)
    assert group_row_indices(result.labels) == [[0], [1, 2], [3, 4]]
    assert result.distortion.within == approximate(1)


def test_distortion_avoids_cancellation():
    result = run_checked_k_means(
        [a * 2.0**20 + b * 2.0**-10 for a in (1, -1) for b in (1, -1)], k=2
    )
    assert result.distortion.within == approximate(3.814697265625e-6)
    assert result.scatter.within_trace == approximate(3.814697265625e-6)


def test_empty_cluster_is_repaired():
    result = run_checked_k_means([0, 1, 2, 30, 31, 33], initial_centers=[1, 1000], tolerance=0)
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert result.distortion.within == approximate(20 / 3)


def test_labels_match_returned_centers():
    result = run_checked_k_means([0, 2, 3, 10, 12], initial_centers=[0, 2], max_iterations=1)
    assert not result.converged
    assert [notice.code for notice in result.notices] == ["not_converged"]
    assert result.centers.ravel().tolist() == [0, 6.75]
    assert result.labels.tolist() == [0, 0, 0, 1, 1]
    assert result.distortion.within == approximate(51.125)


@pytest.mark.parametrize("max_iterations", [1, 2, 300])
def test_fit_and_assign_break_ties_identically(max_iterations):
    data = [1, 4, 10, 15, 23]
    result = run_checked_k_means(data, initial_centers=[30, 37, -3], max_iterations=max_iterations)
    assert result.model.assign(data).labels.tolist() == result.labels.tolist()


@pytest.mark.parametrize("k", [3, 4, 7, 8, 40])
@pytest.mark.parametrize("copies", [1, 5000])
def test_k_above_distinct_row_count_is_rejected(k, copies):
    error = capture_input_error(([[0.1, 0.7]] * 4 + [[0.3, 0.2]] * 3) * copies, k=k)
    assert error.code == "too_few_distinct_rows"
    assert "2 distinct rows" in error.detail


@pytest.mark.parametrize("effort", EFFORTS)
def test_distinct_rows_outside_coreset_are_found(effort):
    data = np.r_[np.zeros(20_000), np.full(20_000, 1e6), [1, 2, 3]]
    assert run_checked_k_means(data, k=5, effort=effort).distortion.within == 0


@pytest.mark.parametrize("seed", range(10))
def test_seeding_respects_weights(seed):
    data, weights = [0, 2, 10, 12, 1e6], [1, 1, 1, 1, 0]
    result = run_checked_k_means(data, k=2, weights=weights, seed=seed, effort="fast")
    assert sorted(result.centers.ravel()) == [1, 11]
    assert result.distortion.within == approximate(4)


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, 1]])
def test_invalid_weights_are_rejected(weights):
    assert capture_input_error([1, 2, 3], k=2, weights=weights).code == "bad_weights"


def test_tied_optima_are_deterministic():
    data = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 500, axis=0)
    result = run_checked_k_means(data, k=2)
    assert result.distortion.within == approximate(500)
    assert bregma.k_means(data, 2).labels.tobytes() == result.labels.tobytes()


@pytest.mark.parametrize("start", [{"k": 2}, {"initial_centers": [[0, 0, 3], [4, 0, 0]]}])
def test_kl_accepts_zeros(start):
    data = [[4, 0, 0], [2, 2, 0], [0, 0, 3], [0, 0, 5]]
    result = run_checked_k_means(data, distance="kl", **start)
    assert sorted(result.centers.tolist()) == [[0, 0, 4], [3, 1, 0]]
    assert result.distortion.within == approximate(1.97876397392639)


@pytest.mark.parametrize(
    ("distance", "value"), [("kl", -1), ("itakura_saito", 0), ("norm_like", -1)]
)
def test_value_outside_domain_is_located(distance, value):
    data = np.ones((6000, 3))
    data[5000, 2] = value
    error = capture_input_error(data, k=2, distance=distance)
    assert (error.code, error.row, error.column) == ("outside_domain", 5000, 2)
    assert ("smoothing" in error.detail) == (value == 0)


@pytest.mark.parametrize("scale", [1, 2.0**-70])
def test_itakura_saito_is_scale_invariant(scale):
    result = run_checked_k_means(scale * np.array([1, 4, 100, 400]), k=2, distance="itakura_saito")
    assert group_row_indices(result.labels) == [[0, 1], [2, 3]]
    assert result.distortion.within == approximate(0.892574205256839)


def test_kl_is_accurate_near_ratio_one():
    result = bregma.k_means([99999999, 100000001], 1, distance="kl")
    assert result.distortion.within == approximate(1e-8)


def test_kl_is_unnormalized_from_row_to_center():
    result = run_checked_k_means([[1, 3], [3, 9]], k=1, distance="kl")
    assert result.centers.tolist() == [[2, 6]]
    assert result.distortion.within == approximate(2.09299257505819)


@pytest.mark.parametrize("data", [[-1e200, 0, 2e200], [-1e-200, 0, 2e-200]])
def test_magnitudes_that_overflow_or_underflow_are_rejected(data):
    assert capture_input_error(data, k=2).code == "magnitude"


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_value_is_located(value):
    error = capture_input_error([[1, 2], [3, value]], k=1)
    assert (error.code, error.row, error.column) == ("not_finite", 1, 1)


@pytest.mark.parametrize("data", [[[1, 2, 3], [4]], [[1, [2]], [3, 4]], [["1"], ["2"]], [], [[]]])
def test_invalid_shapes_are_rejected(data):
    assert capture_input_error(data, k=1).code in ("not_numeric", "empty_data")


@pytest.mark.parametrize("data", [[1, 1, 5, 5], [0.1] * 3 + [0.7] * 3])
def test_zero_variance_clusters_have_undefined_scores_and_rank_best(data):
    result = bregma.k_means(data)
    assert result.k == 2
    assert result.distortion.within == 0
    assert (result.separation.csm, result.separation.calinski_harabasz) == (None, None)
    assert len(result.separation.notices) == 2


def test_parallel_rows_are_one_row_under_cosine():
    rows = np.vstack([np.outer(np.arange(1, 60), row) for row in ([1, 2, 3], [7, 0, 11])])
    with pytest.raises(bregma.InputError, match="there are 2 distinct rows"):
        bregma.k_means(rows, 3, distance="cosine")


@pytest.mark.parametrize("fill_value", [-9999999, 1e12, 9.97e36])
@pytest.mark.parametrize("seed", range(3))
def test_rows_of_huge_fill_value_take_only_one_center(fill_value, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(12, size=30_000)
    rows = 30 * np.eye(12)[truth] + rng.normal(size=(30_000, 12))
    is_filled = rng.random(30_000) < 0.002
    rows[is_filled], truth[is_filled] = fill_value, 12
    result = bregma.k_means(rows, 13, effort="fast", seed=seed)
    assert group_row_indices(result.labels) == group_row_indices(truth)
