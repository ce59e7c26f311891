"""Feature column selection, and file formats with typed columns."""

import csv
import datetime
import decimal
import io

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from bregma.options.media_types import ARROW, PARQUET, XLSX
from response_helpers import (
    CUSTOMERS,
    generate_blobs,
    get_warning_codes,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

HEADER, *CELLS = csv.reader(io.StringIO(CUSTOMERS.read_text()))
ROWS = [[*row[:2], int(row[2]), *map(float, row[3:])] for row in CELLS]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def serialize(write, table, **options):
    file = io.BytesIO()
    write(table, file, **options)
    return file.getvalue()


def write_stream(table, file, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(file, table.schema, options=options) as stream:
        stream.write_table(table, max_chunksize=50)


def build_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def encode_xlsx(book):
    return serialize(lambda book, file: book.save(file), book)


def test_every_format_gives_identical_response(client):
    options = {"k": 4, "scale": "standard", "categorical": ["region"], "include": ["model"]}
    expected = post_body(client, CUSTOMERS.read_bytes(), **options)
    assert parse_result(expected)["columns"][:2] == ["region=East", "region=North"]
    table = pa.Table.from_pylist(RECORDS)
    dictionary_encoded = table.set_column(1, "region", table["region"].dictionary_encode())
    files = [
        (PARQUET, serialize(parquet.write_table, table, row_group_size=50)),
        (ARROW, serialize(write_stream, table)),
        (ARROW, serialize(write_stream, dictionary_encoded, compression="zstd")),
        (ARROW, serialize(feather.write_feather, table)),
        (XLSX, encode_xlsx(build_workbook(Data=[HEADER, *ROWS]))),
        ("text/tab-separated-values", CUSTOMERS.read_bytes().replace(b",", b"\t")),
    ]
    for media_type, body in files:
        assert post_body(client, body, media_type, **options).content == expected.content
        upload = {"file": ("upload", body, "application/vnd.ms-excel")}
        assert client.post("/cluster", files=upload, data=options).content == expected.content
    assert post_json(client, "/cluster", records=RECORDS, **options).content == expected.content


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float64(), 3)])
def test_vector_column_expands_to_features(client, kind):
    vectors = generate_blobs().astype(np.float32).tolist()
    table = pa.table({"doc_id": range(91), "e": pa.array([None, *vectors], kind), "n": [1] * 91})
    expected = request_clustering(
        client, data=[[None] * 4, *([*vector, 1] for vector in vectors)], k=3
    )
    for result in (
        parse_result(post_body(client, serialize(write_stream, table), ARROW, k=3)),
        parse_result(post_body(client, serialize(parquet.write_table, table), PARQUET, k=3)),
        request_clustering(client, records=table.to_pylist(), k=3),
    ):
        assert result["columns"] == ["e[0]", "e[1]", "e[2]", "n"]
        assert (result["labels"], result["centers"]) == (expected["labels"], expected["centers"])


@pytest.mark.parametrize("invalid_value", [[1], [1, "x"], [1, True], [1, [2]], "text", 5])
def test_invalid_vector_is_located(client, invalid_value):
    records = [{"n": 1, "e": [1, 2]}, {"n": 2, "e": invalid_value}, {"n": 3, "e": [3, 4.5]}]
    problem = parse_problem(post_json(client, "/cluster", records=records, k=1), 422)
    assert (problem.row, problem.column, problem.column_name) == (1, 1, "e")


def test_non_numeric_typed_columns_are_ignored(client):
    columns = {
        "when": [datetime.date(2024, 1, 1)] * 2,
        "blob": [b"\xff", b"\x00"],
        "tags": [["a"], []],
        "points": [[{"x": 1}], [{"x": 2}]],
        "void": [None, None],
        "order_date": [45_000, 45_001],
        "price": [decimal.Decimal("1.50"), decimal.Decimal("2.50")],
        "digits": ["1", "3"],
    }
    result = parse_result(
        post_body(client, serialize(parquet.write_table, pa.table(columns)), PARQUET, k=1)
    )
    assert (result["columns"], result["centers"]) == (["price", "digits"], [[2, 2]])
    assert [column["name"] for column in result["ignored_columns"]] == list(columns)[:-2]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("CustomerID", ["007", "010", "002"], "id"),
        ("userid", ["12345678901234567890", "12345678901234567891", "3"], "id"),
        ("", ["Ohio", "Utah", "Iowa"], "id"),
        ("Unnamed: 0", ["0", "1", "2"], "id"),
        ("name", ["Ada", "NA", "Bo"], "id"),
        ("store_id", ["1", "1", "2"], "ignored"),
        ("acid", ["1", "2", "3"], "feature"),
        ("ID", ["1.5", "2.5", "3.5"], "feature"),
        ("refractive index", ["1.5", "1.6", "1.7"], "feature"),
        ("number_of_rooms", ["1", "2", "3"], "feature"),
    ],
)
def test_id_columns_are_distinguished_from_features(client, name, cells, role):
    text = f"{name},x\n" + "".join(f"{cell},{index % 2}\n" for index, cell in enumerate(cells))
    result = parse_result(post_body(client, text, k=1))
    assert result.get("ids") == (cells if role == "id" else None)
    assert result["columns"] == ([name, "x"] if role == "feature" else ["x"])


def test_options_select_columns(client):
    text = "code,a,b,w,Size\n01,1,10,3,2\n02,5,20,1,2.0\n03,9,30,,3\n"
    query = {
        "columns": ["B", "a"],
        "id_column": "code",
        "weight_column": "w",
        "categorical": "size",
    }
    result = parse_result(post_body(client, text, k=1, **query))
    assert result["columns"] == ["b", "a", "Size=2", "Size=3"]
    assert result["centers"] == [[12.5, 2, 1, 0]]
    assert (result["ids"], result["labels"]) == (["01", "02", "03"], [0, 0, -1])
    assert (
        "'Size'"
        in parse_problem(post_body(client, text, columns="c"), 422, "unknown_column").detail
    )
    parse_problem(post_body(client, text, columns="w", weight_column="w"), 422, "bad_option")


def test_number_can_be_missing_token(client):
    result = parse_result(
        post_body(
            client, "a;b\n1,5;2\n-200,0;3\n2,5;-200", k=1, missing_values="-200", missing="skip"
        )
    )
    assert result["labels"] == [0, -1, -1]


def test_domain_error_uses_input_row_and_column(client):
    text = "id,kind,note,x\n1,a,p,\n2,b,q,1\n3,a,r,-1"
    problem = parse_problem(post_body(client, text, k=1, distance="kl", categorical="kind"), 422)
    assert (problem.row, problem.column, problem.column_name) == (2, 3, "x")


def test_records_allow_missing_keys_and_reject_invalid_values(client):
    assert request_clustering(
        client, records=[{"a": 1}, {"a": 10**29, "b": 2}], k=1, missing="skip"
    )["labels"] == [
        -1,
        0,
    ]
    for invalid_value in (True, "x", {"a": 1}):
        response = post_json(
            client, "/cluster", records=[{"a": 1.5}, {"a": invalid_value}, {"a": 2}], k=1
        )
        assert parse_problem(response, 422, "not_numeric").row == 1
    assert parse_problem(post_json(client, "/cluster", records=[{"a": 1}, [2]]), 422).row == 1


def test_workbook_with_title_total_and_extra_sheets_is_read(client):
    data = [[], [None, "Weights"], [], [None, "id", "kg"], [None, 7, 1.234], [None, 8, "2,5"]]
    book = build_workbook(
        Cover=[["Read me"]], Data=[*data, [None, "Total", 3.734]], Old=[["x"], [9]]
    )
    book["Data"]["B5"].number_format = "000"
    result = parse_result(post_body(client, encode_xlsx(book), XLSX, k=2))
    assert (result["ids"], result["centers"]) == (["007", "8"], [[1.234], [2.5]])
    assert get_warning_codes(result)[:2] == ["other_sheets", "rows_left_out"]
    assert parse_result(post_body(client, encode_xlsx(book), XLSX, k=1, sheet="Old"))[
        "centers"
    ] == [[9]]
    parse_problem(post_body(client, encode_xlsx(book), XLSX, sheet="New"), 422, "unknown_sheet")


@pytest.mark.parametrize("media_type", [PARQUET, ARROW, XLSX])
def test_corrupt_file_returns_400(client, media_type):
    table = pa.Table.from_pylist(RECORDS)
    body = {
        PARQUET: serialize(parquet.write_table, table),
        ARROW: serialize(write_stream, table),
        XLSX: encode_xlsx(build_workbook(Data=ROWS)),
    }[media_type]
    for corrupt in (body[: len(body) // 2], b"a,b\n1,2"):
        parse_problem(post_body(client, corrupt, media_type, k=1), 400)


def test_csv_response_escapes_formulas(client):
    ids = ["=1+1", "@a", "-5", "+x", 'a,"b"', "x;=2", "Zoë"]
    records = [{"id": name, "x": None if index == 2 else 1} for index, name in enumerate(ids)]
    response = client.post(
        "/cluster", json={"records": records, "k": 1}, headers={"Accept": "text/csv"}
    )
    assert response.headers["content-type"].startswith("text/csv")
    header, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert header == ["id", "label"]
    assert [row[0] for row in rows] == ["'=1+1", "'@a", "-5", "'+x", 'a,"b"', "x;'=2", "Zoë"]
    assert [row[1] for row in rows] == ["0", "0", "-1", "0", "0", "0", "0"]


@pytest.mark.parametrize(
    ("accept", "start"),
    [("text/csv, */*", b"row,"), ("text/csv;q=0.1, */*", b"{"), ("image/png", b"{"), ("*/*", b"{")],
)
def test_accept_header_selects_output_format(client, accept, start):
    response = client.post("/cluster", json={"data": [1, 2], "k": 1}, headers={"Accept": accept})
    assert response.content.startswith(start)
