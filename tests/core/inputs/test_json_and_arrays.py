"""JSON, .npy, multipart and gzip inputs: equal rows give equal responses; errors are located."""

import gzip
import json
import pickle

import numpy as np
import pytest
from scipy import sparse

from response_helpers import (
    encode_npy,
    generate_blobs,
    get_warning_codes,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

JSON, NPY = "application/json", "application/x-npy"


@pytest.mark.parametrize("rows", [90, 40_000])
def test_every_encoding_gives_identical_response(client, rows):
    data, options = (
        generate_blobs(rows),
        {"k": 3, "effort": "fast", "include": ["model", "exemplars"]},
    )
    expected = post_json(client, "/cluster", data=data, **options)
    parse_result(expected)
    file, text = ("rows.npy", encode_npy(data)), json.dumps(options)
    gzip_headers = {"Content-Type": NPY, "Content-Encoding": "gzip"}
    responses = [
        post_body(client, encode_npy(data), NPY, **options),
        post_body(client, encode_npy(np.asfortranarray(data)), NPY, **options),
        post_body(client, encode_npy(data.astype(">f8")), "application/octet-stream", **options),
        post_body(client, json.dumps({"data": data.tolist()}, indent=1), JSON, **options),
        client.post(
            "/cluster",
            params=options,
            content=gzip.compress(encode_npy(data), 1),
            headers=gzip_headers,
        ),
        client.post("/cluster", files={"file": file}, data={"options": text}),
        client.post(
            "/cluster", files={"file": ("a.npy.gz", gzip.compress(file[1], 1))}, data=options
        ),
        client.post(
            "/cluster", files={"file": ("a.json", json.dumps(data.tolist()))}, data=options
        ),
    ]
    assert [response.content == expected.content for response in responses] == [True] * len(
        responses
    )


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "bool"])
def test_arrays_of_any_real_type_are_read(client, dtype):
    data = np.array([[0, 0], [0, 0], [1, 1], [1, 1], [1, 0]]).astype(dtype)
    result = parse_result(post_body(client, encode_npy(data), NPY, k=3))
    assert result["centers"] == [[0, 0], [1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("data", "code", "row", "column"),
    [
        ("[[1,2,3],[4]]", "ragged_rows", 1, None),
        ("[[1,2],[3],[4,5,6]]", "ragged_rows", 1, None),
        ("[[1,2],3,4]", "ragged_rows", 1, None),
        ('[[1,2],"ab"]', "ragged_rows", 1, None),
        ('[[1,2],{"a":1,"b":2}]', "ragged_rows", 1, None),
        ("[[1,[2]],[3,4]]", "not_numeric", 0, 1),
        ("[[1,2],[[3,4],[]]]", "not_numeric", 1, 0),
        ("[1,[2],3]", "not_numeric", 1, 0),
        ("[[1,2],[3,true]]", "not_numeric", 1, 1),
        ('[[1,2],["3",4]]', "not_numeric", 1, 0),
        ("[[1,2],[3,NaN]]", "not_finite", 1, 1),
        ("[[1,2],[5,6],[-Infinity,4]]", "not_finite", 2, 0),
        ("[[1,1e999],[3,4]]", "not_finite", 0, 1),
        ("[[1,2],[-1e999,4]]", "not_finite", 1, 0),
        (f"[[1,{'9' * 400}],[3,4]]", "not_finite", 0, 1),
        ("[]", "empty_data", None, None),
        ("[[],[]]", "empty_data", None, None),
        ('"rows"', "bad_shape", None, None),
    ],
)
@pytest.mark.parametrize("extra_fields", ["", '"include":["model"],'])
def test_invalid_rows_are_located(client, data, code, row, column, extra_fields):
    problem = parse_problem(
        post_body(client, f'{{{extra_fields}"k":1,"data":{data}}}', JSON), 422, code
    )
    assert (problem.row, problem.column) == (row, column)


def test_big_integer_and_flat_list_are_accepted(client):
    result = request_clustering(client, data=[10**29, 1, 3], k=2)
    assert result["centers"] == [[2], [1e29]]


def test_bracket_in_string_does_not_affect_parsing(client):
    result = request_clustering(client, data=[[1, 2], [3, 4]], k=1, missing_values=["[["])
    assert result["centers"] == [[2, 3]]


@pytest.mark.parametrize("body", [b"", b"{", b'{"data":[[1]],}', b'{"data":"\xff"}', b"{} {}"])
def test_malformed_json_returns_400(client, body):
    parse_problem(post_body(client, body, JSON), 400, "bad_json")


@pytest.mark.parametrize(
    "body",
    ["[[1,2]]", "null", '{"k":1}', '{"data":[[1]],"records":[]}', '{"k":1,"k":2,"data":[[1]]}'],
)
def test_body_must_be_object_with_one_input(client, body):
    parse_problem(post_body(client, body, JSON), 422)


def test_null_is_missing_value(client):
    data = [[0, 1], [None, 7], [2, 1], [10, 4]]
    include = ["row_distances", "exemplars"]
    skipped = request_clustering(client, data=data, k=2, missing="skip", include=include)
    assert skipped["labels"] == [0, -1, 0, 1]
    assert skipped["row_distances"] == [1, None, 1, 0]
    assert skipped["exemplars"] == [0, 3]
    assert get_warning_codes(skipped) == ["rows_skipped"]
    assert [4, 7] in request_clustering(client, data=data, k=4, missing="mean")["centers"]
    problem = parse_problem(post_json(client, "/cluster", data=data, k=2, missing="error"), 422)
    assert (problem.code, problem.row, problem.column) == ("missing_cell", 1, 0)


def test_error_row_index_includes_skipped_rows(client):
    data = [[None, 1], [1, 1], [None, 1], [2, -1]]
    problem = parse_problem(post_json(client, "/cluster", data=data, k=1, distance="kl"), 422)
    assert (problem.row, problem.column) == (3, 1)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_nan_in_array_is_missing_only_on_request(client, scale):
    body = encode_npy(np.array([[1, 2], [3, np.nan], [5, 6]]))
    problem = parse_problem(post_body(client, body, NPY, k=1, scale=scale), 422, "not_finite")
    assert (problem.row, problem.column) == (1, 1)
    assert "missing" in problem.detail
    result = parse_result(post_body(client, body, NPY, k=1, scale=scale, missing="skip"))
    assert result["labels"] == [0, -1, 0]


def test_array_is_never_unpickled(client, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    parse_problem(
        post_body(client, encode_npy(np.array([FileCreator()]), allow_pickle=True), NPY), 422
    )
    parse_problem(post_body(client, pickle.dumps(FileCreator()), NPY), 400, "bad_npy")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "array",
    [np.ones((2, 2, 2)), np.float64(1), np.ones((0, 2)), np.ones(2, complex), np.array(["a"])],
)
def test_unsupported_arrays_are_rejected(client, array):
    parse_problem(post_body(client, encode_npy(array), NPY), 422)


def test_invalid_media_types_and_encodings_are_rejected(client):
    parse_problem(post_body(client, "<a/>", "application/xml"), 415, "unsupported_media_type")
    parse_problem(post_body(client, "1,2", "application/octet-stream"), 415)
    for encoding, status in (("br", 415), ("gzip", 400)):
        headers = {"Content-Type": JSON, "Content-Encoding": encoding}
        parse_problem(client.post("/cluster", content=b"{}", headers=headers), status)
    truncated_body = '--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nx\n1\n2'
    for media_type in ("multipart/form-data; boundary=b", "multipart/form-data"):
        parse_problem(post_body(client, truncated_body, media_type), 400, "bad_multipart")
    assert "file" in parse_problem(client.post("/cluster", files={"rows": ("a", "1")}), 422).detail


def convert_to_csr_fields(matrix):
    rows = sparse.csr_array(matrix)
    arrays = {"indptr": rows.indptr, "indices": rows.indices, "values": rows.data}
    return arrays | {"n_columns": rows.shape[1]}


@pytest.mark.parametrize(
    ("distance", "scale"), [("euclidean", "none"), ("cosine", "none"), ("kl", "row_sum")]
)
def test_sparse_and_dense_rows_agree(client, distance, scale):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.1, 2, (3, 80))[rng.integers(3, size=120)])
    options = {"k": 3, "distance": distance, "scale": scale, "include": ["model"]}
    dense = request_clustering(client, data=counts, **options)
    result = request_clustering(client, sparse=convert_to_csr_fields(counts), **options)
    assert result["labels"] == dense["labels"]
    np.testing.assert_allclose(result["centers"], dense["centers"], atol=1e-12)
    assigned = parse_result(
        post_json(client, "/assign", sparse=convert_to_csr_fields(counts), model=result["model"])
    )
    assert assigned["labels"] == result["labels"]


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"indices": [0, 2]},
        {"indices": [0, -1]},
        {"indices": [0, 0.5]},
        {"indices": [0]},
        {"indices": [0, [1]]},
        {"indptr": [0, 3]},
        {"indptr": [0, 2, 1, 2]},
        {"indptr": []},
        {"values": [1, None]},
        {"n_columns": True},
        {"shape": [2, 2]},
    ],
)
def test_invalid_sparse_rows_are_rejected(client, invalid_fields):
    parse_problem(
        post_json(
            client, "/cluster", sparse=convert_to_csr_fields(np.eye(2)) | invalid_fields, k=1
        ),
        422,
    )
