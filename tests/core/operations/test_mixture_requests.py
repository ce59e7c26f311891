"""Mixtures and trimming through a real server."""

import numpy as np
import pytest

from response_helpers import (
    generate_blobs,
    parse_problem,
    parse_result,
    post_json,
    request_clustering,
)

ROWS = generate_blobs()


@pytest.mark.parametrize(
    "options",
    [
        *({"covariance": name} for name in ("full", "tied", "diagonal", "spherical")),
        {"distance": "mahalanobis"},
        {"method": "kmeans", "trim": 0.1},
    ],
)
def test_assign_reproduces_the_labels(client, options):
    options = {"method": "mixture", "k": 5, "scale": "standard", "include": ["model"]} | options
    result = request_clustering(client, data=ROWS, **options)
    assert result["model"]["format_version"] == 2
    for rows in (slice(None), slice(7, 8)):
        response = post_json(client, "/assign", data=ROWS[rows], model=result["model"])
        assert parse_result(response)["labels"] == result["labels"][rows]


def test_probabilities_do_not_underflow(client):
    rows = [[1e6, 9e6], [1.2e6, 9.4e6], [8e6, 2e6], [8.6e6, 2.2e6]]
    result = request_clustering(
        client, data=rows, method="mixture", k=2, distance="kl", include=["probabilities"]
    )
    assert result["labels"] == [0, 0, 1, 1]
    np.testing.assert_allclose(result["centers"], [[1.1e6, 9.2e6], [8.3e6, 2.1e6]])
    np.testing.assert_allclose(result["probabilities"], np.eye(2)[[0, 0, 1, 1]], atol=1e-9)
    assert np.isfinite(result["metrics"]["log_likelihood"])


def test_a_skipped_row_has_null_probabilities(client):
    records = [{"x": x, "y": y} for x, y, _ in ROWS] + [{"x": 1.5, "y": None}]
    options = {"missing": "skip", "include": ["probabilities", "covariances"]}
    result = request_clustering(client, records=records, method="mixture", **options)
    assert result["probabilities"][-1] == [None] * result["k"]
    assert np.shape(result["covariances"]) == (result["k"], 2, 2)
    assert sum(result["proportions"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "mixture", "distance": "kl", "covariance": "full"}, "distance=euclidean"),
        ({"method": "mixture", "distance": "kl", "include": ["covariances"]}, "distance=euclidean"),
        ({"method": "kmeans", "covariance": "full"}, "method=mixture"),
        ({"method": "mixture", "k": 2, "trim": 0.1}, "method=kmeans"),
        ({"trim": 0.1}, "with k"),
        ({"k": 2, "trim": 1}, "less than 1"),
        ({"method": "mixture", "k": 91}, "distinct"),
    ],
)
def test_invalid_options_name_a_valid_combination(client, options, expected):
    assert (
        expected in parse_problem(post_json(client, "/cluster", data=ROWS, **options), 422).detail
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"proportions": [1.0]},
        {"proportions": [1.0, 0.0]},
        {"covariances": None},
        {"covariances": []},
        {"covariances": [[]]},
        {"covariances": [[[1.0]]]},
        {"covariances": np.ones((2, 3, 3))},
        {"variances": [[1.0], [1.0]]},
        {"covariances": None, "variances": [[1.0], [0.0]]},
    ],
)
def test_inconsistent_mixture_model_is_rejected(client, fields):
    model = request_clustering(client, data=ROWS, method="mixture", k=2, include=["model"])["model"]
    model["mixture"] |= fields
    parse_problem(post_json(client, "/assign", data=ROWS, model=model), 422, "bad_model")
