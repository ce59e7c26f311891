"""Closed-form divergences against 60-digit arithmetic, for ratios near 1 and far from 1."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

from bregma.distances.cluster_sums import compute_row_divergences
from bregma.distances.divergences import get_divergence, replace_with_gradient

DEFINITIONS = {
    "euclidean": lambda x, c, a: (x - c) ** 2,
    "kl": lambda x, c, a: x * (x / c).ln() - x + c,
    "itakura_saito": lambda x, c, a: x / c - (x / c).ln() - 1,
    "norm_like": lambda x, c, a: x**a + (a - 1) * c**a - a * x * c ** (a - 1),
}
CASES = [
    ("euclidean", 3),
    ("kl", 3),
    ("itakura_saito", 3),
    ("norm_like", 3),
    ("norm_like", 2.5),
    ("norm_like", 7),
]


@pytest.mark.parametrize(("name", "alpha"), CASES)
def test_closed_forms_match_high_precision_reference(name, alpha):
    rng = np.random.default_rng(0)
    centers = 10.0 ** rng.uniform(-12, 12, 400)
    rows = centers * np.exp(rng.choice([-1, 1], 400) * 10.0 ** rng.uniform(-14, 1.5, 400))
    actual = compute_row_divergences(
        get_divergence(name, alpha).formula,
        rows[:, None].copy(),
        centers[:, None].copy(),
        np.arange(400, dtype=np.int32),
    )
    with localcontext(prec=60):
        expected = [
            float(DEFINITIONS[name](Decimal(x), Decimal(c), Decimal(alpha)))
            for x, c in zip(rows, centers, strict=True)
        ]
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize(("name", "alpha"), CASES)
def test_gradient_hessian_and_offset_match_closed_form(name, alpha):
    divergence, points = get_divergence(name, alpha), np.array([[0.3], [1.0], [2.5]])

    def compute_divergences(rows, center):
        return compute_row_divergences(
            divergence.formula, rows, np.array([[center]]), np.zeros(3, np.int32)
        )

    def compute_gradient(point):
        values = np.array(point).reshape(-1)
        return values, replace_with_gradient(divergence.formula, values)[0]

    def compute_score(center):
        slope, offset = compute_gradient(center)
        return offset - points[:, 0] * slope

    np.testing.assert_allclose(
        compute_divergences(points, 0.7) - compute_divergences(points, 1.9),
        compute_score(0.7) - compute_score(1.9),
    )
    slope = (compute_gradient(points + 1e-6)[0] - compute_gradient(points - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(divergence.compute_hessian(points[:, 0]), slope, rtol=1e-7)


def test_kl_handles_zero_and_subnormal_values():
    rows, centers = np.array([[0, 0, 2, 1, 5e-324]]).T, np.array([[0, 3, 0, 5e-324, 1]]).T
    formula, labels = get_divergence("kl").formula, np.arange(5, dtype=np.int32)
    actual = compute_row_divergences(formula, rows.copy(), centers.copy(), labels)
    np.testing.assert_allclose(actual, [0, 3, np.inf, -np.log(5e-324) - 1, 1], rtol=1e-14)
