"""Scaling, and centers in the input's units."""

import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

from response_helpers import (
    generate_blobs,
    get_warning_codes,
    group_row_indices,
    parse_problem,
    post_json,
    request_clustering,
)

DATA = generate_blobs() * [1, 1000, 0.001]


def test_rounding_noise_is_not_amplified(client):
    data = np.column_stack(
        [[0.3, 0.30000000000000004] * 3, 1e-10 * np.array([0, 1, 2, 10, 11, 12])]
    )
    result = request_clustering(client, data=data, k=2, scale="standard")
    assert group_row_indices(result["labels"]) == [[0, 1, 2], [3, 4, 5]]
    assert result["metrics"]["distortion"] == pytest.approx(12 / 77, rel=1e-9)
    np.testing.assert_allclose(result["centers"], [[0.3, 1e-10], [0.3, 11e-10]], rtol=1e-9)


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("scale", "reference_scaler"),
    [
        ("standard", StandardScaler().fit_transform),
        ("range", MinMaxScaler().fit_transform),
        ("row_sum", lambda rows: normalize(rows, "l1")),
    ],
)
def test_scaling_matches_scikit_learn(client, scale, reference_scaler, distance):
    options = {"k": 3, "distance": distance, "tolerance": 0}
    result = request_clustering(client, data=DATA, scale=scale, **options)
    expected = request_clustering(client, data=reference_scaler(DATA), **options)
    assert result["labels"] == expected["labels"]
    assert result["metrics"]["distortion"] == pytest.approx(expected["metrics"]["distortion"])
    means = [DATA[np.equal(result["labels"], label)].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(result["centers"], means, rtol=1e-9)


def test_weights_equal_repeated_rows(client):
    weights = np.arange(90) % 4
    result = request_clustering(client, data=DATA, weights=weights, k=3, scale="standard")
    copies = request_clustering(
        client, data=np.repeat(DATA, weights, axis=0), k=3, scale="standard"
    )
    assert result["metrics"]["distortion"] == pytest.approx(copies["metrics"]["distortion"])


@pytest.mark.parametrize("factor", [1e-250, 1e250])
def test_scaling_accepts_extreme_magnitudes(client, factor):
    result = request_clustering(client, data=DATA * factor, k=3, scale="standard")
    assert (
        result["labels"] == request_clustering(client, data=DATA, k=3, scale="standard")["labels"]
    )


def test_returned_centers_serve_as_initial_centers(client):
    options = {"data": DATA, "scale": "range", "distance": "itakura_saito", "smoothing": 0.1}
    first = request_clustering(client, k=3, tolerance=0, **options)
    restarted = request_clustering(client, initial_centers=first["centers"][::-1], **options)
    np.testing.assert_allclose(restarted["centers"], first["centers"][::-1])


@pytest.mark.parametrize(
    ("scale", "distance"),
    [("standard", "kl"), ("standard", "norm_like"), ("range", "itakura_saito")],
)
def test_scaling_outside_domain_is_rejected(client, scale, distance):
    response = post_json(client, "/cluster", data=DATA, k=2, scale=scale, distance=distance)
    assert f"scale={scale}" in parse_problem(response, 422, "outside_domain").detail


def test_zero_sum_row_is_located(client):
    response = post_json(client, "/cluster", data=[[None, 1], [1, 2], [0, 0]], k=1, scale="row_sum")
    assert parse_problem(response, 422).row == 2


def test_dominant_column_causes_warning(client):
    result = request_clustering(client, data=DATA, k=3)
    assert get_warning_codes(result) == ["dominant_column"]
    assert "Column 1 " in result["warnings"][0]["message"]
    assert not request_clustering(client, data=DATA, k=3, scale="standard")["warnings"]
    assert not request_clustering(client, data=DATA / DATA.std(axis=0), k=3)["warnings"]
