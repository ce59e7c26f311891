"""Files from other writers, text encodings and corrupt files."""

import io
import subprocess
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import feather, parquet

from bregma.options.media_types import ARROW, ARROW_FILE, PARQUET, XLSX
from live_server import BREGMA
from response_helpers import parse_problem, parse_result, post_body, request_clustering

TABLE = pa.table({"id": ["a", "b", "c"], "x": [1.0, 2, 9]})


def serialize(write, *arguments, **options):
    file = io.BytesIO()
    write(*arguments, file, **options)
    return file.getvalue()


def build_workbook(rows, formula_results=None):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        for cell, value in (formula_results or {}).items():
            sheet.write_formula(cell, "=A2*2", None, value)
    return file.getvalue()


def replace_in_archive(body, replacements):
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(body)) as source, zipfile.ZipFile(output, "w") as target:
        for name in source.namelist():
            part = source.read(name)
            for old, new in replacements.items():
                part = part.replace(old, new)
            target.writestr(name, part)
    return output.getvalue()


@pytest.mark.parametrize("compression", ["uncompressed", "zstd", "lz4"])
@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream", "write_parquet"])
@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["a", "b"]), pl.String])
def test_polars_files_are_read(client, method, compression, dtype):
    frame = pl.DataFrame({"x": [1.0, 2, 9, 5], "c": pl.Series(["a", "a", "b", None], dtype=dtype)})
    body = serialize(getattr(frame, method), compression=compression)
    options = {"k": 2, "categorical": "c", "scale": "none", "missing": "skip"}
    result = parse_result(post_body(client, body, "application/octet-stream", **options))
    assert result["centers"] == [[1.5, 1, 0], [9, 0, 1]]


def test_arrow_file_media_type_is_accepted(client):
    body = serialize(feather.write_feather, TABLE)
    assert parse_result(post_body(client, body, ARROW_FILE, k=2))["labels"] == [0, 0, 1]


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_string_encodings_are_read(client, encoding):
    table = TABLE.append_column("tags", [[["p"], [], ["q"]]])
    options = {"use_dictionary": False, "column_encoding": {"id": encoding}, "row_group_size": 2}
    body = serialize(parquet.write_table, table, **options)
    assert parse_result(post_body(client, body, PARQUET, k=2))["ids"] == ["a", "b", "c"]


def test_uuid_column_is_returned_as_ids(client):
    ids = [uuid.UUID(int=1), None, uuid.UUID(int=2**127 + 0xABC)]
    table = TABLE.set_column(0, "id", pa.array([one and one.bytes for one in ids], pa.uuid()))
    for media_type, body in [
        (PARQUET, serialize(parquet.write_table, table)),
        (ARROW, serialize(feather.write_feather, table, chunksize=2)),
    ]:
        assert parse_result(post_body(client, body, media_type, k=2))["ids"] == [
            str(one or "") for one in ids
        ]


@pytest.mark.parametrize(
    ("index", "expected_ids"),
    [
        (pd.Index([10, 500, 30], name="customer"), ["10", "500", "30"]),
        (pd.Index(["p", "q", "r"], name="town"), ["p", "q", "r"]),
        (pd.Index([0.5, 7.5, 1.5], name="depth"), None),
        (pd.MultiIndex.from_arrays([[1, 1, 2], [7, 8, 8]], names=["a", "b"]), None),
        (pd.period_range("2020", periods=3, freq="Y", name="year"), None),
    ],
)
def test_pandas_index_and_periods_are_not_features(client, index, expected_ids):
    periods = pd.period_range("2024-01", periods=3, freq="M")
    frame = pd.DataFrame({"x": [1.0, 2, 9], "p": periods}, index=index)
    result = parse_result(post_body(client, frame.to_parquet(), PARQUET, k=2))
    assert (result["columns"], result.get("ids")) == (["x"], expected_ids)


def test_uncomputed_formulas_are_rejected_if_used(client):
    rows = [["x", "y"], [1, "=A2*2"], [2, "=A3*2"], [9, "=A4*2"]]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for body in (build_workbook(rows), serialize(book.save)):
        problem = parse_problem(post_body(client, body, XLSX, k=2), 422, "uncomputed_formula")
        assert (problem.row, problem.column_name) == (0, "y")
        result = parse_result(post_body(client, body, XLSX, k=2, ignore_columns="y"))
        assert result["centers"] == [[1.5], [9]]


def test_stored_formula_results_are_read(client):
    rows = [["x", "y"], [1, "=0"], [3, "=0"]]
    body = build_workbook(rows, {"B3": 6})
    assert parse_result(post_body(client, body, XLSX, k=1))["centers"] == [[2, 3]]
    body = replace_in_archive(build_workbook(rows), {b' fullCalcOnLoad="1"': b""})
    assert parse_result(post_body(client, body, XLSX, k=1))["centers"] == [[2, 0]]


def test_strict_workbook_is_read(client):
    replacements = {
        b"schemas.openxmlformats.org/%s/2006/" % name: b"purl.oclc.org/ooxml/%s/" % name
        for name in (b"spreadsheetml", b"officeDocument", b"drawingml")
    } | {b"<workbook ": b'<workbook conformance="strict" '}
    body = replace_in_archive(build_workbook([["x"], [1], [2], [9]]), replacements)
    result = parse_result(post_body(client, body, XLSX, k=2))
    assert (result["columns"], result["labels"]) == (["x"], [0, 0, 1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_is_detected(client, encoding):
    ids = ["Zoë", "„Gruß“", "€5 café"]
    body = "".join(f"{name},{value}\n" for name, value in zip(["id", *ids], "x129", strict=True))
    assert parse_result(post_body(client, body.encode(encoding), k=1))["ids"] == ids


def test_invalid_byte_in_utf8_is_located(client):
    body = "id,x\nZoë,1\n".encode() + b"a\xff,2\n"
    assert (
        "line 3 has the byte 0xFF"
        in parse_problem(post_body(client, body), 422, "bad_encoding").detail
    )


def test_form_parts_are_decoded_with_their_charset(client):
    content_type = "text/csv; charset=windows-1251"
    files = {
        "file": ("a.csv", "имя,x\nЖук,1\nДом,2".encode("cp1251"), content_type),
        "id_column": (None, "имя".encode("cp1251"), content_type),
    }
    assert parse_result(client.post("/cluster?k=1", files=files))["ids"] == ["Жук", "Дом"]
    files["id_column"] = (None, "имя".encode("cp1251"))
    problem = parse_problem(client.post("/cluster?k=1", files=files), 422, "bad_encoding")
    assert "'id_column'" in problem.detail


def test_query_must_be_utf8(client):
    response = client.post("/cluster?missing_values=caf%E9", json={"data": [1, 2]})
    parse_problem(response, 422, "bad_encoding")


def build_corrupt_parquet(values):
    """Make the optional column required, which contradicts its definition level histogram."""
    table = pa.table({"x": values})
    body = serialize(parquet.write_table, table, compression="none", store_schema=False)
    assert body.count(b"\x25\x02\x18\x01x") == 1
    return body.replace(b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x")


@pytest.mark.parametrize("values", [[1.0, 2, 9], ["1", "2", "9"]])
def test_corrupt_parquet_metadata_error_names_file(client, values):
    response = client.post(
        "/cluster", files={"file": ("Q1.parquet", build_corrupt_parquet(values))}
    )
    assert "'Q1.parquet'" in parse_problem(response, 400, "bad_parquet").detail


def test_command_line_names_corrupt_file(tmp_path):
    path = tmp_path / "Q1.parquet"
    path.write_bytes(build_corrupt_parquet([1.0, 2, 9]))
    process = subprocess.run(
        [*BREGMA, "cluster", path], capture_output=True, text=True, check=False
    )
    assert (process.returncode, "'Q1.parquet'" in process.stderr) == (1, True)


@pytest.mark.parametrize(
    ("media_type", "write"), [(PARQUET, parquet.write_table), (ARROW, feather.write_feather)]
)
def test_fuzzed_files_cause_no_server_error(client, media_type, write):
    table = TABLE.append_column("e", [[[1.0, 2.0]] * 3])
    original, random = serialize(write, table), np.random.default_rng(0)
    for offset in random.integers(len(original), size=150):
        body = bytearray(original)
        body[offset] = random.choice([0, 1, 2, 255])
        assert post_body(client, bytes(body), media_type, k=1).status_code in (200, 400, 413, 422)


def test_sparse_column_count_may_be_integral_float(client):
    sparse = {"indptr": [0, 1], "indices": [1], "values": [3], "n_columns": 2.0}
    assert request_clustering(client, sparse=sparse, k=1)["sizes"] == [1]
