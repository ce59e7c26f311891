"""`plan_codebook` on data that satisfies or violates the theorems' assumptions."""

import math

import numpy as np
import pytest
from scipy import sparse

import bregma
import oracles
from bregma.distances.bregman_transform import fit_space
from bregma.quantization.cell_moments import compute_cell_moment_bounds
from bregma.quantization.empirical_distribution import build_empirical_distribution
from bregma.quantization.recursive_bisection import RecursiveBisection
from edge_case_distributions import DISTRIBUTIONS


def generate_uniform(rows, column_count, seed=0):
    return np.random.default_rng(seed).random((rows, column_count))


def get_notice_codes(plan):
    return {notice.code for notice in plan.notices}


def get_plan_values(plan):
    return (plan.k, plan.coefficient, plan.predicted_error, *plan.error_range)


def test_cell_moments_match_closed_forms():
    assert compute_cell_moment_bounds(1, 2) == pytest.approx((1 / 80, 1 / 80))
    assert compute_cell_moment_bounds(2, 1) == pytest.approx((5 / (18 * math.sqrt(3)),) * 2)
    mean_distance = math.sqrt(2 / (3 * math.sqrt(3))) * (1 / 3 + math.log(3) / 4)
    assert compute_cell_moment_bounds(2, 0.5)[0] == pytest.approx(mean_distance)
    assert np.divide(compute_cell_moment_bounds(3, 1), 3) == pytest.approx(
        (0.0770, 0.1158), abs=1e-4
    )


@pytest.mark.parametrize("order", [0.5, 1, 3])
@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl", "itakura_saito", "norm_like"])
def test_recursive_bisection_error_matches_definition(distance, order):
    rows, weights = generate_uniform(700, 3) + 0.01, generate_uniform(700, 1, seed=1)[:, 0]
    halving = RecursiveBisection(
        build_empirical_distribution(fit_space(rows, weights, distance), rows, order, weights),
        order,
    )
    halving.add_cuts(60)
    for size in (1, 2, 17, 60):
        labels = halving.compute_labels(size)
        divergences = oracles.compute_divergences(
            rows, oracles.compute_means(rows, labels, weights, distance), distance
        )
        row_divergences = np.maximum(divergences[np.arange(len(rows)), labels], 0)
        assert divergences.shape[1] == size
        assert halving.compute_loss_sums(1)[size - 1] == pytest.approx(
            np.average(row_divergences**order, weights=weights)
        )


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_error_range_contains_k_means_error(name):
    generate_rows, options = DISTRIBUTIONS[name]
    rows = generate_rows(np.random.default_rng(5), 4000)
    for k in (3, 30):
        plan = bregma.plan_codebook(rows, k, **options)
        error = bregma.k_means(rows, k, **options).distortion.within / len(rows)
        low, high = plan.error_range
        assert low <= error <= high
        assert low <= plan.predicted_error <= high < 40 * low
        assert (plan.basis == "halving") == ("outside_theory" in get_notice_codes(plan))
        if plan.basis == "theorem":
            assert plan.predicted_error == pytest.approx(error, rel=0.12)


@pytest.mark.parametrize(
    ("name", "dimension", "code"),
    [
        ("plane in 40 columns", 2, "lower_dimension"),
        ("helix", 1, "lower_dimension"),
        ("simplex, kl", 2, "lower_dimension"),
        ("sphere, cosine", 2, None),
        ("normal, d = 8", 8, "outside_theory"),
        ("normal, d = 64", 64, "no_coefficient"),
        ("Cauchy", 2, "heavy_tails"),
        ("41 × 41 grid", 2, "repeated_rows"),
    ],
)
def test_plan_reports_dimension_and_notices(name, dimension, code):
    generate_rows, options = DISTRIBUTIONS[name]
    plan = bregma.plan_codebook(generate_rows(np.random.default_rng(0), 8000), 40, **options)
    assert (plan.dimension, plan.rate_exponent) == (dimension, -2 / dimension)
    assert code in get_notice_codes(plan) if code else not plan.notices


def test_sphere_has_coefficient_and_density_of_its_area():
    rows = np.random.default_rng(0).normal(size=(20_000, 3))
    plan = bregma.plan_codebook(rows, 100, distance="cosine")
    assert plan.coefficient == pytest.approx(5 / (18 * math.sqrt(3)) * 4 * math.pi / 2, rel=0.03)
    assert plan.center_density(7 * rows[:500]).mean() == pytest.approx(1 / (4 * math.pi), rel=0.03)


def test_sampling_is_unbiased_when_data_uses_same_seed():
    assert bregma.plan_codebook(generate_uniform(50_000, 1), 9).coefficient == pytest.approx(
        1 / 12, 0.03
    )


def test_three_dimensions_give_both_bounds():
    plan = bregma.plan_codebook(generate_uniform(20_000, 3), 100)
    assert plan.coefficient_range == pytest.approx(compute_cell_moment_bounds(3, 1), rel=0.1)
    assert plan.coefficient == plan.coefficient_range[0]


@pytest.mark.parametrize("name", ["uniform, d = 2", "normal, d = 8", "simplex, kl", "41 × 41 grid"])
@pytest.mark.parametrize("k", [1, 7, 60, 300])
def test_target_is_met_on_training_rows_and_on_new_rows(name, k):
    make_rows, options = DISTRIBUTIONS[name]
    rows, new_rows = np.split(make_rows(np.random.default_rng(1), 48_000), [8000])
    target = bregma.plan_codebook(rows, k, **options).predicted_error
    plan = bregma.plan_codebook(rows, target_error=target, **options)
    assert max(plan.predicted_error, plan.new_rows_error) <= target
    assert plan.k_range[0] <= k <= plan.k <= plan.k_range[1]
    partition = bregma.k_means(rows, plan.k, **options)
    actual_error = partition.model.assign(new_rows).row_distances.mean()
    assert max(partition.distortion.within / len(rows), actual_error) <= target
    # The estimate is conservative when there are few distinct rows per center.
    assert 0.94 < plan.new_rows_error / actual_error < 1.1


def test_error_on_new_rows_is_extrapolated_for_large_codebook():
    rows = generate_uniform(40_000, 2)
    actual = bregma.k_means(rows, 3000, effort="fast").model.assign(
        generate_uniform(40_000, 2, seed=1)
    )
    expected = pytest.approx(actual.row_distances.mean(), rel=0.08)
    assert bregma.plan_codebook(rows, 3000).new_rows_error == expected


def test_target_that_only_overfitting_meets_is_rejected():
    rows = np.random.default_rng(0).normal(size=(400, 64))
    with pytest.raises(bregma.InputError, match="Send more rows") as exception_info:
        bregma.plan_codebook(rows, target_error=40)
    assert exception_info.value.code == "target_unreachable"


def test_small_sample_of_density_plans_larger_codebook():
    plan = bregma.plan_codebook(generate_uniform(3000, 2), target_error=1e-7)
    assert plan.k == pytest.approx(5 / (18 * math.sqrt(3)) / 1e-7, rel=0.08)
    assert (plan.basis, get_notice_codes(plan)) == ("extrapolation", {"few_rows_per_center"})
    assert plan.new_rows_error is None


def test_weights_equal_repeated_rows():
    rows, weights = generate_uniform(3000, 2), np.random.default_rng(1).integers(0, 4, 3000)
    weighted = bregma.plan_codebook(rows, 20, weights=weights, distance="kl")
    copied = bregma.plan_codebook(rows.repeat(weights, axis=0), 20, distance="kl")
    assert get_plan_values(weighted) == pytest.approx(get_plan_values(copied))


def test_weights_affect_density():
    rows = generate_uniform(30_000, 1)
    plan = bregma.plan_codebook(rows, 40, weights=rows[:, 0])
    assert plan.coefficient == pytest.approx(2 * (3 / 4) ** 3 / 12, rel=0.03)


def test_plan_is_invariant_to_smoothing_shift_sparsity_and_threads():
    rows = generate_uniform(30_000, 2) * (generate_uniform(30_000, 2, seed=1) > 0.01)
    plan = bregma.plan_codebook(rows, 50, distance="itakura_saito", smoothing=0.5)
    with bregma.limit_threads(1):
        shifted = bregma.plan_codebook(rows + 0.5, 50, distance="itakura_saito")
    assert get_plan_values(plan) == get_plan_values(shifted)
    assert plan.center_density(rows[:9]) == pytest.approx(shifted.center_density(rows[:9] + 0.5))
    sparse_plan = bregma.plan_codebook(sparse.csr_array(rows), 50, distance="kl")
    assert get_plan_values(sparse_plan) == get_plan_values(
        bregma.plan_codebook(rows, 50, distance="kl")
    )
    assert np.isfinite(sparse_plan.center_density()).all()


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_units_scale_error_and_density(scale):
    rows = generate_uniform(3000, 2)
    plan, scaled = bregma.plan_codebook(rows, 20), bregma.plan_codebook(rows * scale, 20)
    assert scaled.predicted_error / scale**2 == pytest.approx(plan.predicted_error)
    assert scaled.center_density() * scale**2 == pytest.approx(plan.center_density())


def test_outlier_uses_one_center():
    rows = generate_uniform(8000, 2)
    plan = bregma.plan_codebook(np.vstack([rows, [1e12, 1e12]]), 41)
    assert (plan.dimension, plan.basis) == (2, "halving")
    assert plan.predicted_error == pytest.approx(
        bregma.plan_codebook(rows, 40).predicted_error, 0.15
    )


def test_center_density_is_zero_outside_support():
    rows = generate_uniform(5000, 2)
    inside, outside = bregma.plan_codebook(rows, 9).center_density([[0.5, 0.5], [1.2, 0.5]])
    assert (inside, outside) == (pytest.approx(1, rel=0.25), 0)
    plane = bregma.plan_codebook(np.column_stack([rows, rows[:, 0]]), 9)
    on, off = plane.center_density([[0.5, 0.5, 0.5], [0.5, 0.5, 0.9]])
    assert (on, off) == (pytest.approx(2**-0.5, rel=0.25), 0)


@pytest.mark.parametrize(
    ("rows", "options", "code"),
    [
        ([1, 2, 3], {}, "bad_option"),
        ([1, 2, 3], {"k": 2, "target_error": 1}, "bad_option"),
        ([1, 2, 3], {"k": 0}, "bad_option"),
        ([1, 2, 3], {"target_error": math.nan}, "bad_option"),
        ([1, 2, 3], {"k": 2, "order": 0.4}, "bad_option"),
        ([1, 2, 3], {"k": 2, "distance": "manhattan"}, "bad_distance"),
        ([1, 2, 3, 3], {"k": 4}, "too_few_distinct_rows"),
        ([0.1] * 99, {"k": 1}, "no_spread"),
        ([1, -2, 3], {"k": 2, "distance": "kl"}, "outside_domain"),
        ([-1e200, 0, 2e200], {"k": 2}, "magnitude"),
        (generate_uniform(3000, 2), {"target_error": 1e-300}, "bad_option"),
    ],
)
def test_invalid_arguments_are_rejected(rows, options, code):
    with pytest.raises(bregma.InputError) as exception_info:
        bregma.plan_codebook(rows, **options)
    assert exception_info.value.code == code


def test_plan_is_independent_of_input_array_and_accepts_no_seed():
    rows = generate_uniform(3000, 2)
    plan, expected = bregma.plan_codebook(rows, 20), bregma.plan_codebook(rows.copy(), 20)
    assert bregma.plan_codebook(rows, 20, seed=None).new_rows_error == pytest.approx(
        plan.new_rows_error, rel=0.1
    )
    rows[:] = 0
    assert plan.center_density().tolist() == expected.center_density().tolist()
