"""Column statistics, and the scaling that is built from them."""

import numpy as np
import pytest

from bregma.preprocessing.moments import compute_column_moments
from response_helpers import parse_result, post_json, request_clustering


def test_merged_moments_match_definition():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 4)) * [1, 1e-5, 1e5, 0] + [0, 1, 1e9, 0.1]
    weights, is_missing = rng.integers(0, 4, 60).astype(float), rng.random((60, 4)) < 0.3
    is_missing[:20, 0], weights[20:25] = True, 0
    first, second, third = (
        compute_column_moments(rows[part], weights[part], is_missing[part])
        for part in (slice(20), slice(20, 25), slice(25, None))
    )
    for moments in first + second + third, compute_column_moments(rows, weights, is_missing):
        for column in range(4):
            values = rows[:, column].repeat(weights.astype(int) * ~is_missing[:, column])
            assert moments.compute_mean()[column] == pytest.approx(values.mean(), rel=1e-12)
            assert moments.standard_deviation[column] == pytest.approx(values.std(), rel=1e-9)
            assert moments.min_magnitude[column] == np.abs(values).min()
        assert moments.compute_mean()[3] == 0.1


def test_moments_of_many_blocks_match_numpy():
    rows = np.random.default_rng(0).normal(5, 2, (50_000, 16))
    moments = compute_column_moments(rows, None)
    np.testing.assert_allclose(moments.compute_mean(), rows.mean(axis=0), 1e-12)
    np.testing.assert_allclose(moments.standard_deviation, rows.std(axis=0), 1e-12)


@pytest.mark.parametrize("scale", ["standard", "range"])
@pytest.mark.parametrize("outlier", [1e18, -1e18])
def test_outlier_does_not_round_other_rows(client, scale, outlier):
    data = [0, 1, 2, 10, 11, 12, 13, outlier]
    result = request_clustering(client, data=data, k=3, scale=scale, include=["model"])
    np.testing.assert_allclose(result["centers"], [[11.5], [1], [outlier]], 1e-12)
    assert result["metrics"]["distortion"] > 0
    assigned = parse_result(post_json(client, "/assign", data=data, model=result["model"]))
    assert assigned["labels"] == result["labels"]
