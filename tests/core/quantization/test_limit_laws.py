"""k-means and the planner against Liu and Belkin's theorems, in small experiments."""

from dataclasses import replace

import numpy as np
import pytest

import bregma
from limit_laws import NON_UNIFORM, OTHER_ORDERS, PAPER, Case

CASES = PAPER + OTHER_ORDERS + NON_UNIFORM


def run_k_means(case, rows, k, **options):
    partition = bregma.k_means(rows, k, **case.options, **options)
    return partition.distortion.within / len(rows), partition.centers


@pytest.mark.parametrize(
    ("case", "coefficient"),
    [
        (Case("euclidean", 1), 1 / 12),
        (Case("kl", 1), 0.140625),
        (Case("norm_like", 1), 0.10546875),
        (Case("kl", 1, 0.5), 0.31427),
        (Case("kl", 1, 2), 0.040188),
    ],
    ids=str,
)
def test_quadrature_gives_closed_forms(case, coefficient):
    assert case.coefficient == pytest.approx(coefficient, rel=1e-4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_centers_error_and_plan_follow_theorems(case):
    k, max_ks_distance = (60, 0.045) if case.dimension == 1 else (81, 0.085)
    rows = case.rows(30_000, seed=1)
    error, centers = run_k_means(case, rows, k)
    plan = bregma.plan_codebook(rows, k, **case.options)
    assert case.ks_distance(centers) < max_ks_distance
    assert error == pytest.approx(case.error(k), rel=0.1)
    assert plan.predicted_error == pytest.approx(error, rel=0.1)
    assert plan.coefficient == pytest.approx(case.coefficient, rel=0.08)
    assert plan.rate_exponent == case.rate
    if case.distance in ("kl", "norm_like", "itakura_saito"):
        without_hessian = replace(case, has_hessian=False)
        assert plan.coefficient != pytest.approx(without_hessian.coefficient, rel=0.05)
        assert without_hessian.ks_distance(centers) > max_ks_distance


@pytest.mark.parametrize("case", [PAPER[1], PAPER[3], OTHER_ORDERS[2], OTHER_ORDERS[4]], ids=str)
def test_error_decreases_at_predicted_rate(case):
    rows, sizes = case.rows(10_000, seed=2), (12, 24, 48)
    errors = [run_k_means(case, rows, k)[0] for k in sizes]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(case.rate, rel=0.05)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_center_density_matches_theorem_2(case):
    rows, points = case.rows(20_000, seed=3), case.rows(400, seed=4)
    plan = bregma.plan_codebook(rows, 50, **case.options)
    for actual, query_points in [
        (plan.center_density(points), points),
        (plan.center_density(), rows),
    ]:
        assert np.median(np.abs(actual / case.density(query_points) - 1)) < 0.08
    if case.distance in ("kl", "norm_like", "itakura_saito"):
        without_hessian = replace(case, has_hessian=False)
        assert np.median(np.abs(actual / without_hessian.density(rows) - 1)) > 0.08
