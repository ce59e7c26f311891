"""Small files whose decompressed or decoded size exceeds a limit."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from bregma.options.media_types import ARROW, CSV, JSON, NPY, PARQUET, XLSX
from live_server import LiveServer
from response_helpers import encode_npy, parse_problem, parse_result, post_body, post_json

MB = 2**20
LONG = "x" * 30_000


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    limits = {
        "max_decompressed_bytes": 8 * MB,
        "max_job_memory_bytes": 64 * MB,
        "max_columns": 20_000,
    }
    with LiveServer(tmp_path_factory.mktemp("limits"), workers=1, **limits) as live_server:
        yield live_server.client


def build_arrow_stream(column, compression=None):
    file, table = io.BytesIO(), pa.table({"x": column})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(file, table.schema, options=options) as writer:
        writer.write_table(table)
    return ARROW, file.getvalue()


def build_parquet_file(column, **options):
    file = io.BytesIO()
    parquet.write_table(pa.table({"x": column}), file, store_schema=False, **options)
    return PARQUET, file.getvalue()


def build_arrow_file(column):
    file = io.BytesIO()
    feather.write_feather(pa.table({"x": column}), file, compression="zstd")
    return ARROW, file.getvalue()


def build_dictionary_array(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [value])


def build_workbook(cells, change=lambda part: part):
    book, original, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for address, value in cells.items():
        book.active[address] = value
    book.save(original)
    with (
        zipfile.ZipFile(original) as old,
        zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)))
    return XLSX, changed.getvalue()


FILES = {
    "arrow zstd": lambda: build_arrow_stream(np.zeros(2 * MB), "zstd"),
    "arrow lz4": lambda: build_arrow_stream(np.zeros(2 * MB), "lz4"),
    "arrow dictionary": lambda: build_arrow_stream(build_dictionary_array(LONG, 100_000)),
    "arrow runs": lambda: build_arrow_stream(pa.RunEndEncodedArray.from_arrays([100_000], [LONG])),
    "arrow nulls": lambda: build_arrow_stream(pa.Array.from_buffers(pa.null(), 10**9, [None])),
    "parquet dictionary": lambda: build_parquet_file(build_dictionary_array(LONG, 100_000)),
    "parquet shared prefixes": lambda: build_parquet_file(
        [LONG] * 1000, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "arrow file": lambda: build_arrow_file(np.zeros(2 * MB)),
    "parquet vectors": lambda: build_parquet_file(
        pa.FixedSizeListArray.from_arrays(np.zeros(2 * MB), 512)
    ),
    "workbook padding": lambda: build_workbook(
        {"A1": 1}, lambda part: part.replace(b"<sheetData>", b"<sheetData>" + b" " * (6 * MB))
    ),
    "workbook corners": lambda: build_workbook(
        {f"A{row}": 1 for row in range(1, 999)} | {"XFD9": 1}
    ),
    "workbook edge": lambda: build_workbook({f"XFD{row}": "" for row in range(1, 9999)}),
    "csv of short lines": lambda: (CSV, "a," * 9999 + "a\n" + "1," * 9999 + "1\n" + "1\n" * 9999),
    "csv of one line": lambda: (CSV, "1," * 10**6),
    "records with own keys": lambda: (
        JSON,
        json.dumps({"records": [{index: 1} for index in range(9999)]}),
    ),
    "json of tiny values": lambda: (JSON, '{"data":[' + "[[]]," * MB + "[1]]}"),
    "json of tiny numbers": lambda: (JSON, '{"data":[' + "0," * (9 * MB) + "1]}"),
    "nested option": lambda: (JSON, '{"data":[1],"weights":' + "[" * 40 + "]" * 40 + "}"),
}


@pytest.mark.parametrize("name", FILES)
def test_file_expanding_past_limit_is_rejected(client, name):
    media_type, body = FILES[name]()
    problem = parse_problem(post_body(client, body, media_type, k=1), 413)
    assert problem.estimate > problem.limit


def test_options_exceeding_memory_limit_are_rejected(client):
    text = "name,x\n" + "".join(f"n{index},{index}\n" for index in range(9999))
    parse_problem(post_body(client, text, k=2, categorical="name"), 413, "memory_limit")
    wide = np.eye(3, 2000)
    for options in ({"include": ["scatter_matrices"]}, {"distance": "mahalanobis"}):
        parse_problem(post_json(client, "/cluster", data=wide, k=2, **options), 413, "memory_limit")


def test_file_expanding_within_limit_is_accepted(client):
    headers = {"Content-Type": NPY, "Content-Encoding": "gzip"}
    body = gzip.compress(encode_npy(np.eye(1000, 500)))
    assert parse_result(client.post("/cluster?k=1", content=body, headers=headers))["sizes"] == [
        1000
    ]
    media_type, body = build_workbook({"A1": 1, "A2": 2, "A1000000": 3})
    assert parse_result(post_body(client, body, media_type, k=1))["sizes"] == [3]
