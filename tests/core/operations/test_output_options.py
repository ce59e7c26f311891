"""`include=input` and `exclude`."""

import csv
import io
import json
import tracemalloc
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

import bregma
from bregma.api import plan_operation
from bregma.inputs.python_objects import build_request
from bregma.options.operations import ClusterOptions, ExcludedField
from response_helpers import CUSTOMERS, parse_problem, parse_result, post_body, post_json

CSV_HEADERS = {"Content-Type": "text/csv", "Accept": "text/csv"}
TABLE = """id,height,width,note,note
007,1.50,-2e0," padded ",=1+1
008,1.60,-2.10,"a, ""b""\",@x
009,NA,,"two
lines",-1+A1
010,9.00,+7.0,Zoë,
011,9.10,7.10,x;=y,-3
"""


def parse_csv(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def request_labeled_input(client, text, **options):
    parameters = {"k": 2, "include": "input", **options}
    response = client.post("/cluster", content=text, params=parameters, headers=CSV_HEADERS)
    assert response.status_code == 200, response.text
    return response


def test_cells_are_as_typed_and_formulas_are_escaped(client):
    response = request_labeled_input(client, TABLE, missing="skip")
    assert response.content.startswith(b"\xef\xbb\xbf")
    assert parse_csv(response.text) == [
        ["id", "height", "width", "note", "note", "cluster"],
        ["007", "1.50", "-2e0", " padded ", "'=1+1", "0"],
        ["008", "1.60", "-2.10", 'a, "b"', "'@x", "0"],
        ["009", "NA", "", "two\nlines", "'-1+A1", "-1"],
        ["010", "9.00", "+7.0", "Zoë", "", "1"],
        ["011", "9.10", "7.10", "x;'=y", "-3", "1"],
    ]


def test_existing_cluster_columns_are_retained(client):
    text = "x,Cluster,cluster_2,=f\n1.0,a,b,c\n9.0,d,e,f\n"
    assert request_labeled_input(client, text).text == (
        "x,Cluster,cluster_2,'=f,cluster_3\n1.0,a,b,c,0\n9.0,d,e,f,1\n"
    )


def test_title_and_total_rows_are_omitted(client):
    text = "Sales\n\nshop;x;y\na;-1,5;1\nb;-1,0;2\nc;9,0;30\nd;9,5;31\nTotal;16,0;64\n"
    assert request_labeled_input(client, text).text == (
        'shop,x,y,cluster\na,"-1,5",1,0\nb,"-1,0",2,0\nc,"9,0",30,1\nd,"9,5",31,1\n'
    )


def test_long_table_is_unchanged_and_within_the_memory_estimate(tmp_path):
    rows = np.random.default_rng(0).normal(size=(30_000, 6))
    lines = ["a,b,c,d,e,f", *(",".join(f"{value:.3f}" for value in row) for row in rows)]
    (path := tmp_path / "table.csv").write_text("\n".join(lines))
    labels = bregma.cluster(path, k=2).labels
    request = build_request(ClusterOptions, path, {"k": 2, "include": "input"}, copy=True)
    plan = plan_operation("cluster", request)
    tracemalloc.start()
    text = plan.run().document["input"]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text.splitlines() == list(map("{},{}".format, lines, ["cluster", *labels], strict=True))
    assert peak_bytes < plan.memory


def test_typed_inputs_are_formatted():
    assert bregma.cluster([[1.5, -2], [9, 8], [None, None]], k=2, include="input").input == (
        "column_0,column_1,cluster\n1.5,-2,0\n9,8,1\n,,-1\n"
    )
    records = [{"x": 1.5, "rare": "a"}, {"x": 1.25}, {"x": 9.5}]
    assert bregma.cluster(records, k=2, include="input").input == (
        "x,rare,cluster\n1.5,a,0\n1.25,,0\n9.5,,1\n"
    )
    table = pa.table({"vector": [[1.5, 2], [9, 8]], "bytes": [b"\xff", None]})
    result = bregma.cluster(table, k=2, include=["input", "row_distances"])
    assert parse_csv(result.input)[:2] == [
        ["vector", "bytes", "cluster", "row_distance"],
        ["[1.5, 2.0]", "ff", "0", "0.0"],
    ]


def test_input_without_cells_is_rejected(client):
    response = post_json(client, "/cluster", fingerprints=["0f", "f0"], k=2, include=["input"])
    assert "needs a table" in parse_problem(response, 422, "inapplicable_option").detail


def test_assign_and_jobs_return_the_same_table(client):
    body = CUSTOMERS.read_bytes()
    result = parse_result(post_body(client, body, k=2, include=["input", "model"]))
    assert request_labeled_input(client, body).text == result["input"]
    parameters = {"model": json.dumps(result["model"]), "include": "input"}
    assigned = client.post("/assign", content=body, params=parameters, headers=CSV_HEADERS)
    assert assigned.text == result["input"]
    job = post_body(client, body, path="/jobs", k=2, include="input", exclude="labels")
    client.get(path := job.headers["location"], params={"wait": 30})
    assert client.get(f"{path}/result", headers={"Accept": "text/csv"}).text == result["input"]


@pytest.mark.parametrize("field", get_args(ExcludedField))
def test_exclude_omits_only_its_field(client, field):
    options = {"method": "agglomerative", "k_max": 3, "missing": "skip"}
    expected = parse_result(post_body(client, TABLE, **options))
    del expected[field]
    assert parse_result(post_body(client, TABLE, exclude=field, **options)) == expected


def test_excluded_field_that_the_response_needs_is_rejected(client):
    for options, accept in (
        ({"exclude": "labels"}, "text/csv"),
        ({"exclude": "metrics"}, "text/html"),
        ({"exclude": "metrics", "include": "silhouette"}, "application/json"),
    ):
        headers = CSV_HEADERS | {"Accept": accept}
        response = client.post(
            "/cluster", content=TABLE, params={"k": 2, **options}, headers=headers
        )
        assert "exclude" in parse_problem(response, 422, "inapplicable_option").detail


@pytest.mark.parametrize("field", sorted(set(get_args(ExcludedField)) - {"metrics"}))
def test_report_renders_without_an_excluded_field(field):
    assert "</html>" in bregma.cluster(CUSTOMERS, k=2, exclude=field).report()
