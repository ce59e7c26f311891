"""Encoded vectors, nested fields, JSON layouts, ARFF, archives and files that are not tables."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from pyarrow import parquet

import bregma
from bregma.errors import InputError, LimitError
from bregma.options import media_types
from response_helpers import encode_npy, parse_problem, parse_result, post_body

ROWS = np.array([[0.5, 0, -1.25], [1.5, 0, -2.25], [20.5, 7.5, 0], [21.5, 8.5, 0], [24, 8, 0]])
CENTERS = [[1, 0, -1.75], [22, 8, 0]]
FRAME = pd.DataFrame(ROWS, columns=["x", "y", "z"])
CSV = FRAME.to_csv(index=False)
ARFF = "% Lengths\n@RELATION\t'a b'\n@attribute x real\n@ATTRIBUTE\ty\tNUMERIC\n@attribute z real\n"


@pytest.fixture
def cluster_file(tmp_path):
    def write_and_cluster(content, name="rows.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return bregma.cluster(path, **{"k": 2, "scale": "none"} | options).to_dict()

    return write_and_cluster


def assert_centers(result, expected=CENTERS):
    np.testing.assert_allclose(sorted(np.asarray(result["centers"]).tolist()), expected, atol=1e-9)


def encode_cells(cells, name="v"):
    ids = [f"row{index}" for index in range(len(cells))]
    return pd.DataFrame({"id": ids, name: cells}).to_csv(index=False)


def encode_zip(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def encode_with(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def encode_parquet(columns):
    return encode_with(lambda file: parquet.write_table(pa.table(columns), file))


def join_values(values, separator=","):
    return separator.join(map(str, values))


def find_entries(row):
    return {int(index): float(row[index]) for index in np.flatnonzero(row)}


def build_spark_vector(row):
    if row[0] == 24:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    entries = find_entries(row)
    return {"type": 0, "size": 3, "indices": list(entries), "values": list(entries.values())}


VECTOR_PRINTERS = {
    "list": lambda row: str(row.tolist()),
    "tuple": lambda row: str(tuple(row.tolist())),
    "numpy": str,
    "numpy_repr": lambda row: repr(row.astype(np.float32)),
    "numpy_scalars": lambda row: str(list(row)),
    "numpy_scalar_tuple": lambda row: str(tuple(row.astype(np.float32))),
    "batch_of_one": lambda row: str([row.tolist()]),
    "strings": lambda row: str(list(map(str, row))),
    "torch": lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    "postgres": lambda row: f"{{{join_values(row)}}}",
    "r": lambda row: f"c({join_values(row, ', ')})",
    "decimal_comma": lambda row: f"[{join_values(row, '; ')}]".replace(".", ","),
    "bare_spaces": lambda row: join_values(row, " "),
    "bare_commas": join_values,
    "bare_bars": lambda row: join_values(row, "|"),
    "spark": lambda row: f"(3,{list(find_entries(row))},{list(find_entries(row).values())})",
    "pyspark": lambda row: f"SparseVector(3, {find_entries(row)})",
    "pgvector": lambda row: f"{find_entries(np.append(0, row))}/3",
}


@pytest.mark.parametrize("printer", VECTOR_PRINTERS)
def test_printed_vectors_are_decoded(cluster_file, printer):
    result = cluster_file(encode_cells(list(map(VECTOR_PRINTERS[printer], ROWS))))
    assert result["columns"] == ["v[0]", "v[1]", "v[2]"]
    assert_centers(result)


def test_notes_below_vectors_are_not_rows(cluster_file):
    content = encode_cells(list(map(str, ROWS))) + "Source: a survey\n```\n"
    assert len(cluster_file(content)["labels"]) == len(ROWS)


def test_note_below_a_column_does_not_change_its_role(cluster_file):
    content = "".join(f"{1001 + row},{row % 7}.5,{row % 3}.5\n" for row in range(30))
    for footer in ("", "Source: a survey\n"):
        assert cluster_file(content + footer)["columns"] == ["column_1", "column_2"]


def test_nan_in_a_json_file_is_missing(cluster_file):
    records = [{"id": 'a"NaN', "x": 1}, {"id": "NaN\\", "x": np.nan}, {"id": "c", "x": 5}]
    result = cluster_file(json.dumps(records), "rows.json", missing="skip")
    assert result["ids"] == [record["id"] for record in records]
    assert list(result["labels"]) == [0, -1, 1]


def test_null_vector_element_is_missing(cluster_file):
    cells = [*(f"{{{join_values(row)}}}" for row in ROWS), "{1,NULL,2}", ""]
    result = cluster_file(encode_cells(cells), missing="skip")
    assert list(result["labels"][-2:]) == [-1, -1]
    assert_centers(result)


@pytest.mark.parametrize(
    "cells",
    [
        ["(0.0, 10.0]", "(10.0, 20.0]"],
        ["(555) 010 1234", "555 010 9999"],
        ["10.0.0.1", "10.0.0.2"],
        ["Wait...", "1, 2, 3..."],
        ["0123456789abcdef" * 2, "fedcba9876543210" * 2],
        ["1. Never", "2. Sometimes"],
        ["1 Low", "3 High"],
    ],
)
def test_text_with_digits_is_not_a_feature(cluster_file, cells):
    result = cluster_file(FRAME.assign(note=[cells[0]] * 3 + [cells[1]] * 2).to_csv(index=False))
    assert result["columns"] == ["x", "y", "z"]


def test_plural_unit_equals_singular(cluster_file):
    assert_centers(cluster_file("term\n1 year\n3 years\n20 years\n"), [[2], [20]])


def test_decoded_column_keeps_its_text_as_a_category(cluster_file):
    result = cluster_file(encode_cells(["(1, 2)", "(3, 4)", "(1, 2)"]), categorical="v")
    assert result["columns"] == ["v=(1, 2)", "v=(3, 4)"]


@pytest.mark.parametrize(
    "cell",
    [
        "[0.1 0.2 ... 0.9]",
        "[0.1, 0.2, -0.3...",
        "[0.1, 0.2, …]",
        "array([0.1, ..., 0.9], shape=(1536,), dtype=float32)",
        "tensor([0.1, 0.2,  ..., 0.9])",
    ],
)
def test_truncated_vectors_are_rejected_unless_excluded(cluster_file, cell):
    content = FRAME.assign(v=cell).to_csv(index=False)
    with pytest.raises(InputError) as caught:
        cluster_file(content)
    assert (caught.value.code, caught.value.column_name) == ("truncated_vector", "v")
    assert_centers(cluster_file(content, ignore_columns="v"))


@pytest.mark.parametrize(("name", "pattern"), [("v", "{:064b}"), ("ecfp4", "0x{:016x}")])
def test_fingerprint_strings_become_bits(cluster_file, name, pattern):
    bits = np.random.default_rng(0).integers(2, size=(2, 64))
    cells = [pattern.format(int(join_values(row, ""), 2)) for row in bits]
    assert_centers(cluster_file(encode_cells(cells * 2, name)), sorted(bits.tolist()))


def test_spark_vectors_are_expanded(cluster_file):
    vectors = list(map(build_spark_vector, ROWS))
    assert_centers(cluster_file(encode_parquet({"features": vectors}), "rows.parquet"))
    lines = "\n".join(json.dumps({"features": vector}) for vector in vectors)
    assert_centers(cluster_file(lines, "rows.json"))
    vectors[1]["indices"] = [0, 3]
    with pytest.raises(InputError) as caught:
        cluster_file(encode_parquet({"features": vectors}), "rows.parquet")
    assert (caught.value.code, caught.value.row) == ("bad_sparse", 1)


NESTED_RECORDS = [{"a": {"x": x, "b": {"y": y}}, "z": z} for x, y, z in ROWS.tolist()]


@pytest.mark.parametrize(
    "content",
    [json.dumps(NESTED_RECORDS), encode_parquet(pa.Table.from_pylist(NESTED_RECORDS))],
    ids=["json", "parquet"],
)
def test_nested_fields_are_named_by_path(cluster_file, content):
    result = cluster_file(content, "rows")
    assert result["columns"] == ["a.x", "a.b.y", "z"]
    assert_centers(result)


JSON_LINES = FRAME.to_json(orient="records", lines=True)
FILES = {
    **{
        f"{orient}.json": FRAME.to_json(orient=orient)
        for orient in ("records", "columns", "index", "split", "values")
    },
    "table.json": FRAME.to_json(orient="table", index=False),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "data.json": json.dumps({"data": NESTED_RECORDS}),
    "response.json": json.dumps({"status": 200, "body": {"count": 5, "items": NESTED_RECORDS}}),
    "concatenated.json": "\n".join(json.dumps(record, indent=1) for record in NESTED_RECORDS),
    "rows.jsonl": JSON_LINES,
    "windows.ndjson": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "carriage_returns.jsonl": JSON_LINES.replace("\n", "\r"),
    "list.jsonl": json.dumps(NESTED_RECORDS),
    "lines.txt": JSON_LINES,
    "arrays.jsonl": "\n".join(map(str, ROWS.tolist())),
    "rows.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "dense.arff": f"{ARFF}@data\n" + "".join(f"{join_values(row, ', ')} % a\r\n" for row in ROWS),
    "sparse_arff": f"{ARFF}@DATA\n"
    + "\n".join(str(find_entries(row)).replace(":", "") for row in ROWS),
    "rows.npz": encode_with(np.savez, ROWS),
    "labeled.npz": encode_with(np.savez_compressed, X=ROWS, y=np.arange(5)),
    **{
        f"{layout}.npz": encode_with(
            scipy.sparse.save_npz, scipy.sparse.csr_array(ROWS).asformat(layout)
        )
        for layout in ("csr", "csc", "coo")
    },
    "csv.zip": encode_zip(
        {"a/": "", "a/rows.csv": CSV, "__MACOSX/a/._rows.csv": "\0", "README.txt": "Lengths"}
    ),
    "xlsx.zip": encode_zip({"rows.xlsx": encode_with(FRAME.to_excel, index=False)}),
    "npy.zip": encode_zip({"a/rows.npy": encode_npy(ROWS)}),
}


@pytest.mark.parametrize("name", FILES)
def test_file_layouts_give_the_same_rows(cluster_file, name):
    assert_centers(cluster_file(FILES[name], name))


@pytest.mark.parametrize(
    ("name", "media_type"),
    [
        ("records.json", media_types.JSON),
        ("rows.jsonl", media_types.JSON_LINES),
        ("rows.jsonl", media_types.NDJSON),
        ("dense.arff", media_types.ARFF),
        ("rows.npz", media_types.NPZ),
        ("rows.npz", "application/octet-stream"),
        ("csv.zip", media_types.ZIP),
    ],
)
def test_service_reads_raw_bodies_and_uploads(client, name, media_type):
    assert_centers(parse_result(post_body(client, FILES[name], media_type, k=2)))
    assert_centers(parse_result(client.post("/cluster?k=2", files={"file": (name, FILES[name])})))


@pytest.mark.parametrize("name", ["rows.jsonl", "sparse_arff", "csc.npz", "coo.npz", "csv.zip"])
def test_corrupted_files_raise_only_input_errors(cluster_file, name):
    content = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    rng, error_codes = np.random.default_rng(0), set()
    for _ in range(100):
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[rng.integers(len(content), size=2)] = rng.choice(corrupted, 2)
        try:
            cluster_file(corrupted.tobytes(), name, k=1)
        except InputError as error:
            error_codes.add(error.code)
    assert error_codes & {"bad_json", "bad_arff", "bad_zip"}


def test_arff_attribute_types_determine_the_features(cluster_file):
    result = cluster_file(
        "@relation r\n@attribute 'leaf size' integer\n@attribute grade{1,2,3}\n"
        '@attribute flag {0,1}\n@attribute id string\n@attribute seen date "yyyy-MM-dd"\n@data\n'
        "1,1,0,'it\\'s, 5%',2024-01-01\n9,3,1,\"b c\",?\n?,2,1,d,2024-01-03\n",
        missing="skip",
    )
    assert result["columns"] == ["leaf size", "flag"]
    assert result["ids"] == ["it's, 5%", "b c", "d"]
    assert_centers(result, [[1, 0], [9, 1]])


@pytest.mark.parametrize(
    ("name", "content", "code", "fragment"),
    [
        ("a.jsonl", '{"x": 1}\n{"x": 2}\n{"x": }\n', "bad_json", "line 3"),
        ("a.json", '{"a": [{"x": 1}], "b": [{"x": 2}]}', "bad_shape", "'a', 'b'"),
        ("a.arff", f"{ARFF}@data\n1,2,3\n1,2\n", "bad_arff", "Line 8"),
        ("a.arff", f"{ARFF}@data\n{{3 1}}\n", "bad_arff", "index outside 0 to 2"),
        ("a.arff", ARFF, "bad_arff", "@data"),
        ("a.arff", f"{ARFF}@data\n", "empty_data", "no rows"),
        ("a.npz", encode_with(np.savez, a=ROWS, b=ROWS), "ambiguous_archive", "'a', 'b'"),
        ("a.npz", encode_with(np.savez, np.array([{}])), "not_numeric", "object"),
        ("a.zip", encode_zip({"a.csv": CSV, "b.csv": CSV}), "ambiguous_archive", "'b.csv'"),
        ("a.zip", encode_zip({}), "ambiguous_archive", "no file"),
        ("a.zip", FILES["csv.zip"][:-30], "bad_zip", "truncated"),
        ("a.zip", encode_zip({"a.csv": CSV}, zipfile.ZIP_BZIP2), "bad_zip", "Deflate"),
        ("a.zip", encode_zip({"a.zip": FILES["csv.zip"]}), "unsupported_media_type", "inside"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_invalid_files_name_the_cause(cluster_file, name, content, code, fragment):
    with pytest.raises(InputError) as caught:
        cluster_file(content, name)
    assert caught.value.code == code
    assert fragment in caught.value.detail


@pytest.mark.parametrize(
    ("description", "content"),
    {
        "a PNG image": b"\x89PNG\r\n\x1a\n" + bytes(40),
        "a JPEG image": b"\xff\xd8\xff\xe0\0\x10JFIF",
        "a PDF document": b"%PDF-1.7\n1 0 obj\n2 0 obj\n",
        "a Word document": encode_zip({"[Content_Types].xml": "", "word/document.xml": ""}),
        "an HTML page": b"\n<!DOCTYPE html>\n<p>1,2</p>\n",
        "binary data": np.random.default_rng(0).bytes(3000),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_with_the_readable_formats(client, description, content):
    upload = client.post("/cluster", files={"file": ("rows.csv", content)})
    for response in (upload, post_body(client, content)):
        detail = parse_problem(response, 415, "unsupported_media_type").detail
        assert description in detail
        assert "not a table" in detail
        assert "CSV, TSV, .xlsx, Parquet" in detail


@pytest.mark.parametrize(
    "content",
    [
        encode_zip({"rows.csv": "1,2\n" * 2**20}),
        encode_zip({"rows.csv.gz": gzip.compress(b"1,2\n" * 2**20)}),
        encode_zip({str(index): "" for index in range(4000)}),
        encode_with(np.savez_compressed, np.zeros((2**18, 2))),
        encode_with(scipy.sparse.save_npz, scipy.sparse.coo_array((2**40, 2))),
        encode_cells(["(1000000,[0],[1.0])"] * 3),
        "@relation r\n" + "@attribute a real\n" * 200 + "@data\n" + "{}\n" * 2000,
        '{"x":1}\n' * 2**15,
    ],
    ids=["zip", "gzip_in_zip", "directory", "npz", "coo", "sparse_vector", "arff", "json_lines"],
)
def test_limits_apply_before_expansion(cluster_file, monkeypatch, content):
    monkeypatch.setenv("BREGMA_MAX_JOB_MEMORY_BYTES", str(2**21))
    with pytest.raises(LimitError) as caught:
        cluster_file(content, "rows")
    assert "job's estimated memory" not in caught.value.detail
