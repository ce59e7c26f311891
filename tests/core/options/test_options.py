"""Option validation, and k-means edge cases over HTTP."""

import numpy as np
import pytest

from kmeans_contract import assert_k_means_result
from response_helpers import (
    encode_npy,
    generate_blobs,
    get_warning_codes,
    group_row_indices,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

ROWS = [[1, 2], [1, 3], [9, 9], [9, 8]]


def test_unknown_option_error_lists_valid_options(client):
    for response in (
        post_json(client, "/cluster", data=ROWS, distanse="kl"),
        post_body(client, "x\n1", distanse="kl"),
    ):
        detail = parse_problem(response, 422, "unknown_option").detail
        assert "Did you mean distance?" in detail
        assert "weight_column" in detail


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"linkage": "ward"}, "method=agglomerative"),
        ({"p": 2}, "distance=minkowski"),
        ({"k": 2, "k_max": 5}, "left to be chosen"),
        ({"include": ["newick"]}, "row_distances"),
        ({"method": "agglomerative", "order": 2}, "linkage"),
        ({"method": "agglomerative", "k": 2, "height": 1}, "without k"),
        ({"columns": ["a"]}, "records"),
        ({"sheet": "a"}, "xlsx"),
    ],
)
def test_inapplicable_option_error_names_alternatives(client, options, expected_message):
    response = post_json(client, "/cluster", data=ROWS, **options)
    assert expected_message in parse_problem(response, 422, "inapplicable_option").detail


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": "2"},
        {"k": True},
        {"k": 2.5},
        {"k": 10**30},
        {"seed": -1},
        {"order": 0.4},
        {"distance": "x" * 100_000},
        {"weights": ["a"] * 100_000},
        {"weights": [1, 1]},
        {"weights": [1, -1, 1, 1]},
        {"weights": [0, 0, 0, 0]},
        {"initial_centers": [[1, 2], [3]]},
        {"initial_centers": []},
        {"initial_centers": [[1]], "scale": "standard"},
        {"k_min": 5, "k_max": 3},
    ],
)
def test_invalid_value_error_names_option_without_echoing_it(client, options):
    detail = parse_problem(post_json(client, "/cluster", data=ROWS, **options), 422).detail
    assert next(iter(options)).rstrip("s") in detail


def test_null_option_equals_omitted_option(client):
    nulls = {"linkage": None, "method": None, "records": None}
    assert request_clustering(client, data=ROWS, k=2, **nulls) == request_clustering(
        client, data=ROWS, k=2
    )


def test_query_accepts_lists_and_matrices(client):
    query = {"weights": [1, 3, 1, 1], "initial_centers": "[[9,9],[1,1]]"}
    result = parse_result(post_body(client, encode_npy(ROWS), "application/x-npy", **query))
    assert result["centers"] == [[9, 8.5], [1, 2.75]]
    parse_problem(
        post_body(client, encode_npy(ROWS), "application/x-npy", k=[2, 3]), 422, "bad_option"
    )
    parse_problem(
        post_body(client, encode_npy(ROWS), "application/x-npy", tolerance="nan"), 422, "bad_option"
    )
    parse_problem(client.post("/cluster?k=2", json={"data": ROWS, "k": 3}), 422, "bad_option")


@pytest.mark.parametrize(
    "options",
    [
        {"distance": "euclidean", "weights": list(range(90))},
        {"distance": "mahalanobis"},
        {"distance": "cosine"},
        {"distance": "kl", "smoothing": 0.5},
        {"distance": "itakura_saito"},
        {"distance": "norm_like", "alpha": 2.5},
    ],
)
def test_results_satisfy_invariants(client, options):
    data, options = generate_blobs(), options | {"k": 3, "tolerance": 0}
    extras = ["scatter_matrices", "csm_matrix", "row_distances", "exemplars", "history"]
    result = request_clustering(client, data=data, include=extras, **options)
    metrics, labels = result["metrics"], result["labels"]
    assert_k_means_result(data, labels, result["centers"], metrics["distortion"], options, True)
    assert result["sizes"] == sorted(np.bincount(labels), reverse=True)
    scatter = metrics["scatter"]
    np.testing.assert_allclose(scatter["total"], np.add(scatter["within"], scatter["between"]))
    weights = options.get("weights", np.ones(90))
    assert np.dot(weights, result["row_distances"]) == pytest.approx(metrics["distortion"])
    assert result["history"][-1] == pytest.approx(metrics["distortion"])
    assert [labels[row] for row in result["exemplars"]] == [0, 1, 2]
    assert min(np.array(result["csm_matrix"])[np.triu_indices(3, 1)]) == pytest.approx(
        metrics["csm"]
    )


def test_k_is_selected_when_omitted(client):
    result = request_clustering(client, data=generate_blobs(), method="kmeans", k_min=2, k_max=6)
    assert result["k"] == 3
    assert [score["k"] for score in result["k_scores"]] == [2, 3, 4, 5, 6]


def test_k_above_distinct_row_count_is_rejected(client):
    data = [[0.1, 0.7]] * 4 + [[0.3, 0.2]] * 3
    assert "2 distinct" in parse_problem(post_json(client, "/cluster", data=data, k=4), 422).detail


@pytest.mark.parametrize(("distance", "value"), [("kl", -1), ("itakura_saito", 0)])
def test_value_outside_domain_is_located(client, distance, value):
    data = generate_blobs(6000)
    data[5000, 1] = value
    problem = parse_problem(post_json(client, "/cluster", data=data, k=2, distance=distance), 422)
    assert (problem.row, problem.column) == (5000, 1)
    assert ("smoothing" in problem.detail) == (value == 0)


def test_overflowing_magnitude_is_rejected(client):
    response = post_json(client, "/cluster", data=[-1e200, 0, 2e200], k=2)
    assert "magnitude" in parse_problem(response, 422).detail


def test_json_preserves_precision_at_large_offset(client):
    result = request_clustering(client, data=[-1e10, 1e10, 1e10 + 1, 1e10 + 4, 1e10 + 5], k=3)
    assert group_row_indices(result["labels"]) == [[0], [1, 2], [3, 4]]
    assert result["metrics"]["distortion"] == 1


def test_tied_optima_give_identical_responses(client):
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]] * 500
    assert len({post_json(client, "/cluster", data=corners, k=2).content for _ in range(8)}) == 1


def test_degenerate_scores_are_null_with_reason(client):
    result = request_clustering(client, data=[1, 1, 5, 5], method="kmeans", include=["csm_matrix"])
    assert result["k"] == 2
    assert result["metrics"]["csm"] is result["metrics"]["calinski_harabasz"] is None
    assert result["csm_matrix"] == [[0, None], [None, 0]]
    assert get_warning_codes(result) == ["undefined_score"] * 4
