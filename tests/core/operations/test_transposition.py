"""`transpose`."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import bregma
from response_helpers import parse_problem, parse_result, post_body, post_json

TABLE = b"gene_id,a,note,b,c,d\ng1,1,x,1.5,9,9.5\ng2,20,y,21,5,4\ng3,3,z,2,7,8\n"


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_result_equals_that_of_the_transposed_matrix(convert):
    random = np.random.default_rng(0)
    matrix, weights = random.random((7, 30)), random.uniform(1, 2, 30)
    options = {"k": 3, "weights": weights, "scale": "row_sum"}
    expected = bregma.cluster(convert(matrix.T.copy()), **options).to_dict()
    assert bregma.cluster(convert(matrix), transpose=True, **options).to_dict() == expected


def test_column_names_and_ids_are_exchanged(client):
    result = parse_result(post_body(client, TABLE, k=2, transpose=True, include="model"))
    assert (result["ids"], result["labels"]) == (["a", "b", "c", "d"], [0, 0, 1, 1])
    assert result["columns"] == ["g1", "g2", "g3"]
    assert result["centers"] == [[1.25, 20.5, 2.5], [9.25, 4.5, 7.5]]
    records = [{"g3": 7, "g2": 4, "g1": 9}]
    assigned = post_json(client, "/assign", model=result["model"], records=records)
    assert parse_result(assigned)["labels"] == [1]
    form = client.post("/cluster", files={"file": TABLE}, data={"k": 2, "transpose": "True"})
    assert parse_result(form)["ids"] == result["ids"]
    assert len(parse_result(post_body(client, TABLE, k=2, transpose=False))["labels"]) == 3


def test_error_refers_to_the_cell_as_sent(client):
    response = post_body(client, TABLE.replace(b",5,", b",-5,"), k=2, transpose=True, distance="kl")
    problem = parse_problem(response, 422, "outside_domain")
    assert (problem.row, problem.column, problem.column_name) == (1, 4, "c")


def test_invalid_requests_are_rejected(client):
    parse_problem(post_body(client, TABLE, transpose="maybe"), 422, "bad_option")
    for response in (
        post_body(client, TABLE, transpose=True, weight_column="a"),
        post_body(client, TABLE, transpose=True, include="input"),
        post_json(client, "/cluster", fingerprints=["0f", "f0"], transpose=True),
    ):
        assert "transpose" in parse_problem(response, 422, "inapplicable_option").detail
