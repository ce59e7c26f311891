"""Defaults and limits of `/cluster` that depend on the input, and the spellings of its options."""

import numpy as np
import pytest

from response_helpers import (
    get_warning_codes,
    group_row_indices,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

FINGERPRINTS = ["f0", "e0", "0f", "07"]
RECORDS = [{"a": 1, "b": 100}, {"a": 2, "b": 101}, {"a": 100, "b": 1}, {"a": 101, "b": 2}]
REVERSED_RECORDS = [dict(reversed(record.items())) for record in RECORDS]


@pytest.mark.parametrize("options", [{}, {"distance": "tanimoto"}, {"scale": "range"}])
def test_fingerprints_default_to_tanimoto(client, options):
    result = request_clustering(
        client, fingerprints=["ff00", "fe00", "7f00", "ef00", "00ff", "00fe", "007f"], **options
    )
    assert (result["distance"], result["labels"]) == ("tanimoto", [0, 0, 0, 0, 1, 1, 1])
    result = request_clustering(client, fingerprints=FINGERPRINTS, k=2, **options)
    assert (result["method"], result["distance"]) == ("agglomerative", "tanimoto")
    assert result["labels"] == [0, 0, 1, 1]


@pytest.mark.parametrize("options", [{"method": "kmeans"}, {"distance": "euclidean"}])
def test_fingerprints_take_explicit_k_means(client, options):
    result = request_clustering(client, fingerprints=FINGERPRINTS, k=2, **options)
    assert (result["method"], result["distance"]) == ("kmeans", "euclidean")


def test_k_means_options_on_fingerprints_require_method(client):
    response = post_json(client, "/cluster", fingerprints=FINGERPRINTS, effort="fast")
    assert "method=kmeans" in parse_problem(response, 422, "inapplicable_option").detail


def test_trees_under_small_memory_limit(start_server):
    client = start_server(max_job_memory_bytes=200 * 2**20, max_k=300).client
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=20_000)
    bits = (rng.random((3, 128)) < 0.2)[classes] ^ (rng.random((len(classes), 128)) < 0.03)
    fingerprints = [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
    for options in ({}, {"k": 3}):
        result = request_clustering(client, fingerprints=fingerprints, **options)
        assert group_row_indices(result["labels"]) == group_row_indices(classes)
        assert ("sampled_tree" in get_warning_codes(result)) == ("k" in options)
    response = post_json(client, "/cluster", fingerprints=fingerprints, method="agglomerative")
    parse_problem(response, 413, "memory_limit")

    options = {"method": "divisive", "height": 0}
    response = post_json(client, "/cluster", data=list(range(1000)), **options)
    assert parse_problem(response, 413, "too_many_clusters").estimate == 301
    rows = {"indptr": list(range(1001)), "indices": [0] * 1000, "values": list(range(1, 1001))}
    response = post_json(client, "/cluster", sparse=rows | {"n_columns": 20_000}, **options)
    problem = parse_problem(response, 413, "memory_limit")
    assert problem.limit < problem.estimate < 1.05 * problem.limit


@pytest.mark.parametrize("records", [RECORDS, REVERSED_RECORDS])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_initial_centers_are_independent_of_key_order(client, records, scale):
    options = {"records": records, "scale": scale}
    objects, lists = [{"b": 100, "a": 1}, {"a": 100, "b": 1}], [[1, 100], [100, 1]]
    assert request_clustering(client, initial_centers=objects, **options)["labels"] == [0, 0, 1, 1]
    result = request_clustering(client, initial_centers=lists, columns=["a", "b"], **options)
    assert result["labels"] == [0, 0, 1, 1]
    response = post_json(client, "/cluster", initial_centers=lists, **options)
    assert "columns" in parse_problem(response, 422, "bad_initial_centers").detail


def test_initial_centers_match_csv_columns_by_name(client):
    centers = '[{"b": 1, "a": 9}, {"b": 9, "a": 1}]'
    assert parse_result(post_body(client, "a,b\n1,9\n9,1", initial_centers=centers))["labels"] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"records": RECORDS, "initial_centers": [{"a": 1}]}, "no value for 'b'"),
        ({"records": RECORDS, "initial_centers": [{"a": 1, "b": 1, "c": 1}]}, "has 'c'"),
        ({"records": RECORDS, "initial_centers": [{"a": 1, "b": "1"}]}, "valid number"),
        ({"data": [1, 2], "initial_centers": [{"a": 1}]}, "no column names"),
    ],
)
def test_invalid_center_objects_are_rejected(client, fields, expected):
    assert expected in parse_problem(post_json(client, "/cluster", **fields), 422).detail


@pytest.mark.parametrize(
    "options",
    [
        {"k": 2, "seed": 7, "max_iterations": 5, "reference_labels": [0, 0, 1]},
        {"k_min": 2, "k_max": 3, "branches": 3},
    ],
)
def test_integer_options_accept_integral_floats(client, options):
    fields = {"data": [1, 2, 9], "method": "divisive" if "branches" in options else "kmeans"}
    floats = {name: np.array(value, float) for name, value in options.items()}
    assert request_clustering(client, **fields, **floats) == request_clustering(
        client, **fields, **options
    )


def test_fractional_labels_are_rejected(client):
    response = post_json(client, "/evaluate", data=[1, 2, 9], labels=[0.0, 0.5, 1])
    assert "labels[1]" in parse_problem(response, 422, "bad_option").detail
