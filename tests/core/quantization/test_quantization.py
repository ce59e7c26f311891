"""`/quantization` through a real server."""

import numpy as np
import pytest

import bregma
from response_helpers import (
    CUSTOMERS,
    encode_npy,
    get_warning_codes,
    parse_problem,
    parse_result,
    post_body,
    post_json,
)

ROWS = np.random.default_rng(0).random((6000, 2))


def request_plan(client, **fields):
    return parse_result(post_json(client, "/quantization", **fields))


def test_plan_predicts_cluster_distortion(client):
    upload = {
        "body": encode_npy(ROWS),
        "media_type": "application/x-npy",
        "distance": "kl",
        "order": 0.5,
    }
    planned = parse_result(post_body(client, path="/quantization", target_error=0.07, **upload))
    clustered = parse_result(post_body(client, k=planned["k"], **upload))
    assert clustered["metrics"]["distortion"] / len(ROWS) == pytest.approx(0.07, rel=0.1)
    assert (planned["basis"], planned["rate_exponent"], planned["warnings"]) == (
        "theorem",
        -0.5,
        [],
    )
    assert planned["predicted_error"] == pytest.approx(planned["coefficient"] / planned["k"] ** 0.5)
    assert planned["k_range"][0] < planned["k"] < planned["k_range"][1]


@pytest.mark.parametrize(
    "options",
    [
        {"distance": "norm_like", "alpha": 4, "order": 2, "seed": 3},
        {"distance": "mahalanobis", "precision": [[2, 1], [1, 2]]},
        {"distance": "itakura_saito", "smoothing": 0.2, "weights": ROWS[:, 0].tolist()},
        {"distance": "cosine"},
    ],
)
def test_options_are_passed_to_library(client, options):
    result = request_plan(client, data=ROWS.tolist(), k=30, points=[[0.4, 0.5]], **options)
    expected = bregma.plan_codebook(ROWS, 30, **options)
    assert result["coefficient_range"] == list(expected.coefficient_range)
    assert result["error_range"] == list(expected.error_range)
    assert result["center_density"] == expected.center_density([[0.4, 0.5]]).tolist()
    assert result["new_rows_error"] == expected.new_rows_error
    assert "k_range" not in result


def test_density_preserves_row_indices_and_scales_points(client):
    data = (ROWS * [100, 3] + 50).tolist()
    data[2][0] = None
    at_rows = request_plan(
        client, data=data, k=9, scale="range", missing="skip", include=["center_density"]
    )
    at_points = request_plan(
        client, data=data, k=9, scale="range", missing="skip", points=data[3:9]
    )
    assert len(at_rows["center_density"]) == len(data)
    assert at_rows["center_density"][2] is None
    assert at_points["center_density"] == pytest.approx(at_rows["center_density"][3:9])


def test_small_table_gets_error_range_and_warnings(client):
    result = parse_result(
        post_body(client, CUSTOMERS.read_bytes(), path="/quantization", k=4, scale="standard")
    )
    error = (
        parse_result(post_body(client, CUSTOMERS.read_bytes(), k=4, scale="standard"))["metrics"][
            "distortion"
        ]
        / 120
    )
    assert result["error_range"][0] <= error <= result["error_range"][1]
    assert {"outside_theory", "few_rows_per_center"} <= set(get_warning_codes(result))
    assert "age" in result["columns"]


def test_four_rows_have_no_coefficient(client):
    result = request_plan(client, data=[[1, 2], [1, 3], [9, 9], [9, 8]], k=2)
    assert result["coefficient"] is None
    assert result["predicted_error"] == pytest.approx(0.25, rel=0.1)
    assert "no_coefficient" in get_warning_codes(result)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "bad_option"),
        ({"k": 2, "target_error": 1}, "bad_option"),
        ({"target_error": 0}, "bad_option"),
        ({"k": 2, "effort": "fast"}, "unknown_option"),
        ({"k": 2, "distance": "manhattan"}, "bad_distance"),
        ({"k": 2, "points": [[1, 2, 3]]}, "bad_points"),
        ({"k": 2, "points": [[1, -2]], "distance": "kl"}, "bad_points"),
        ({"k": 2, "points": [[0, 0]], "scale": "row_sum"}, "bad_points"),
        ({"k": 2, "points": []}, "empty_data"),
        ({"k": 2, "data": [1, 2, 3], "include": ["center_density"]}, "no_density"),
    ],
)
def test_invalid_options_are_rejected(client, fields, code):
    parse_problem(
        post_json(client, "/quantization", **{"data": ROWS[:99].tolist(), **fields}), 422, code
    )


@pytest.mark.parametrize("missing", ["skip", "auto", "mean"])
def test_invalid_value_is_located(client, missing):
    response = post_json(
        client,
        "/quantization",
        data=[[1, None], [1, 2], [3, -4]],
        k=2,
        distance="kl",
        missing=missing,
    )
    problem = parse_problem(response, 422, "outside_domain")
    assert (problem.row, problem.column) == (2, 1)
