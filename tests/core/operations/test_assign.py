"""`/assign`: model contents, column matching and rejection of invalid models."""

import io
import json

import numpy as np
import pytest

from response_helpers import (
    CUSTOMERS,
    encode_npy,
    generate_blobs,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)


def request_assignment(client, **fields):
    return parse_result(post_json(client, "/assign", **fields))


def test_fit_and_assign_break_ties_identically(client):
    data = [1, 4, 10, 15, 23]
    result = request_clustering(
        client, data=data, initial_centers=[[30], [37], [-3]], include=["model"]
    )
    assert (
        request_assignment(client, data=data, model=result["model"])["labels"] == result["labels"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard"},
        {"scale": "standard", "distance": "cosine", "missing": "mean"},
        {"scale": "range", "distance": "mahalanobis"},
        {"scale": "row_sum", "distance": "kl"},
        {"distance": "itakura_saito", "smoothing": 0.1, "order": 0.5},
        {"distance": "norm_like", "alpha": 2.5, "missing_values": ["3"]},
    ],
)
def test_model_reproduces_training_labels(client, options):
    data = np.random.default_rng(0).integers(1, 5, (300, 3)).tolist()  # Full of ties.
    data[7][1] = None
    result = request_clustering(
        client, data=data, k=6, include=["model", "row_distances"], **options
    )
    assigned = request_assignment(client, data=data, model=result["model"])
    assert assigned["labels"] == result["labels"]
    assert assigned["row_distances"] == result["row_distances"]


@pytest.fixture(scope="module")
def segments(client):
    options = {"k": 4, "scale": "standard", "categorical": "region", "missing": "mean"}
    return parse_result(post_body(client, CUSTOMERS.read_bytes(), include="model", **options))


def test_multipart_form_accepts_file_and_model(client, segments):
    lines = CUSTOMERS.read_text().splitlines()
    reordered = "\n".join(";".join([*line.split(",")[::-1], "7"]) for line in lines)
    file, model = ("new.csv", reordered), json.dumps(segments["model"])
    for response in (
        client.post("/assign", files={"file": file, "model": ("model.json", model)}),
        client.post("/assign", files={"file": file}, data={"options": f'{{"model":{model}}}'}),
    ):
        result = parse_result(response)
        assert (result["labels"], result["ids"]) == (segments["labels"], segments["ids"])


RECORD = {
    "Age": 24,
    "annual spend": 600,
    "visits_per_month": 9,
    "basket_size": 14,
    "region": "East",
}


def test_one_record_is_matched_by_name(client, segments):
    assert request_assignment(client, records=[RECORD], model=segments["model"])["labels"] == [0]
    incomplete_fields = {
        "records": [RECORD | {"basket_size": None, "region": None}],
        "model": segments["model"],
    }
    assert request_assignment(client, **incomplete_fields)["labels"] == [0]
    assert request_assignment(client, missing="skip", **incomplete_fields)["labels"] == [-1]


@pytest.mark.parametrize(
    ("rows", "code", "expected_message"),
    [
        ({"records": [{"age": 1, "region": "East"}]}, "column_mismatch", "annual_spend"),
        ({"records": [RECORD | {"region": "Mars"}]}, "unknown_category", "Mars"),
        ({"records": [RECORD | {"Age": "old"}]}, "not_numeric", "old"),
        ({"data": [[1, 2]]}, "column_mismatch", "8 features"),
    ],
)
def test_incompatible_rows_are_rejected(client, segments, rows, code, expected_message):
    response = post_json(client, "/assign", model=segments["model"], **rows)
    assert expected_message in parse_problem(response, 422, code).detail


def test_rows_without_names_are_matched_in_order(client):
    result = request_clustering(client, data=generate_blobs(), k=3, include=["model"])
    model = json.dumps(result["model"])
    text = "a,b,c\n" + "\n".join(",".join(map(repr, row)) for row in generate_blobs().tolist())
    for body in (encode_npy(generate_blobs()), text):
        response = client.post("/assign", files={"file": ("rows", body)}, data={"model": model})
        assert parse_result(response)["labels"] == result["labels"]


def test_infinite_distance_is_null(client):
    model = request_clustering(
        client, data=[[1, 0], [2, 0]], k=1, distance="kl", include=["model"]
    )["model"]
    result = request_assignment(client, data=[[1, 1]], model=model)
    assert (result["labels"], result["row_distances"]) == ([0], [None])
    assert result["warnings"]


def generate_invalid_copies(node):
    """Yield copies of `node` with one element removed, truncated or of the wrong type."""
    yield "invalid" if not isinstance(node, str) else 5
    if isinstance(node, list):
        yield node[:-1]
        yield from ([part, *node[1:]] for part in generate_invalid_copies(node[0]))
    elif isinstance(node, dict):
        yield node | {"extra": 1}
        for name in node:
            yield {key: value for key, value in node.items() if key != name}
            yield from (node | {name: part} for part in generate_invalid_copies(node[name]))


def test_invalid_model_is_rejected(client):
    options = {"scale": "range", "distance": "mahalanobis", "missing": "mean"}
    model = request_clustering(client, data=generate_blobs(), k=3, include=["model"], **options)[
        "model"
    ]
    changes = [{"format_version": 2}, {"labels": [0, 0, 1]}, {"distance": "tanimoto"}]
    for corrupt in [*generate_invalid_copies(model), *(model | change for change in changes)]:
        parse_problem(
            post_json(client, "/assign", data=generate_blobs(3), model=corrupt), 422, "bad_model"
        )


def test_response_can_be_structured_npy_array(client):
    model = request_clustering(client, data=generate_blobs(), k=3, include=["model"])["model"]
    fields = {"model": model, "data": [*generate_blobs(seed=1).tolist(), [1, None, 2]]}
    expected = request_assignment(client, **fields)
    response = client.post("/assign", json=fields, headers={"Accept": "application/x-npy"})
    records = np.load(io.BytesIO(response.content))
    assert records["label"].tolist() == expected["labels"]
    np.testing.assert_array_equal(
        records["row_distance"], [*expected["row_distances"][:-1], np.nan]
    )


def test_model_lists_centers_in_label_order(client):
    result = request_clustering(client, data=[1, 2, 9, 10, 11], k=2, include=["model"])
    model = result["model"]
    assert (model["centers"], model["labels"]) == (result["centers"], [0, 1])
    assert model["format_version"] == 1


def test_tree_model_has_prototypes_that_are_validated(client):
    data = [*range(10), 12]
    options = {"method": "agglomerative", "linkage": "single", "k": 2}
    result = request_clustering(client, data=data, include=["model", "row_distances"], **options)
    model = result["model"]
    assigned = request_assignment(client, data=data, model=model)
    assert model["format_version"] == 2
    assert assigned["labels"] == result["labels"]
    assert assigned["row_distances"] == result["row_distances"]
    out_of_range = model["prototypes"] | {"labels": [2**40, *model["prototypes"]["labels"][1:]]}
    changes = [{"format_version": 1}, {"format_version": 3}, {"prototypes": out_of_range}]
    changes += [{"prototypes": invalid} for invalid in generate_invalid_copies(model["prototypes"])]
    for change in changes:
        parse_problem(
            post_json(client, "/assign", data=data, model=model | change), 422, "bad_model"
        )


def test_sparse_training_rows_are_accepted(client):
    sparse = {"indptr": [0, 1, 2, 3], "indices": [0, 1, 0], "values": [1, 2, 9], "n_columns": 2}
    options = {"method": "agglomerative", "distance": "mahalanobis", "k": 2}
    result = request_clustering(client, sparse=sparse, include=["model"], **options)
    assert (
        request_assignment(client, sparse=sparse, model=result["model"])["labels"]
        == result["labels"]
    )


def test_errors_name_only_options_that_assign_accepts(client):
    options = {"distance": "itakura_saito", "missing": "error", "k": 2}
    model = request_clustering(client, data=[1, 2, 9], include=["model"], **options)["model"]
    problem = parse_problem(
        post_json(client, "/assign", data=[0], model=model), 422, "outside_domain"
    )
    assert "fit a new model with smoothing" in problem.detail
    problem = parse_problem(
        post_json(client, "/assign", data=[1, None], model=model), 422, "missing_cell"
    )
    assert problem.detail.endswith("set missing to skip.")
