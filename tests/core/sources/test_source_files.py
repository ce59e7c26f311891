"""Path resolution of a `source`, errors for invalid files, and atomic label output."""

import os

import pyarrow as pa
import pytest
from pyarrow import parquet

import bregma
from bregma.sources import labels
from bregma.sources.filesystem import SourceRoot
from source_helpers import cluster_source, generate_blob_table, read_labels, write_parts

NAMES = ["a/part.2.parquet", "a/part.10.parquet", "a/deep/0", "b[1]/x.parquet", "top.parquet"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A source root with a sibling directory that has the root's name as a prefix."""
    root = tmp_path / "root"
    for name in (*NAMES, "a/_SUCCESS", "a/deep_$folder$", "a/.x.crc", "../root-secrets/x.parquet"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(generate_blob_table(10), root / name)
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(root))
    monkeypatch.delenv("BREGMA_DASK_SCHEDULER", raising=False)
    return root


def list_published_labels(root):
    return [path for path in root.glob("_labels/*") if path.name != ".drafts"]


@pytest.mark.parametrize(
    ("pattern", "expected_indices"),
    [
        ("top.parquet", [4]),
        ("./a/", [2, 0, 1]),
        ("a/*.parquet", [0, 1]),
        ("**/*.parquet", [0, 1, 3, 4]),
        ("a/**", [2, 0, 1]),
        ("b[1]", [3]),
        ("[a]/part.?.parquet", [0]),
        (".", [2, 0, 1, 3, 4]),
        ("**/" * 60 + "0", [2]),
    ],
)
def test_paths_directories_and_globs_are_resolved(root, pattern, expected_indices):
    assert SourceRoot.open(root.as_uri()).find_files(pattern) == [
        NAMES[index] for index in expected_indices
    ]


def test_symlinks_inside_root_are_deduplicated(root):
    (root / "a/deep/cycle").symlink_to(root / "a")
    (root / "a/twin").symlink_to(root / "a/part.2.parquet")
    os.mkfifo(root / "a/pipe")
    assert len(SourceRoot.open(str(root)).find_files("a")) == 3


@pytest.mark.parametrize(
    "pattern",
    [
        *("../root-secrets", "a/../../root-secrets/*", "{outside}", "file://{outside}", "*/.."),
        *("s3://127.0.0.1:1/x", "out", "out/x.parquet", "out/absent", "o*/*", "**/x.parquet"),
        *("linked", "linked/*.parquet"),
    ],
)
def test_paths_outside_root_are_rejected(root, pattern):
    outside = root.with_name("root-secrets")
    (root / "out").symlink_to(outside)
    (root / "linked").mkdir()
    (root / "linked/x.parquet").symlink_to("../../root-secrets/x.parquet")
    assert cluster_source(pattern.format(outside=outside), k=2)["code"] == "outside_source_root"


def test_labels_are_not_written_outside_root(root):
    (root / "_labels").symlink_to(root.with_name("root-secrets"))
    assert cluster_source("a", k=2)["code"] == "outside_source_root"
    assert len(list(root.with_name("root-secrets").iterdir())) == 1


@pytest.mark.parametrize("pattern", ["", "a\0", "a\\b", 7, ["a"], "a" * 2000])
def test_invalid_source_pattern_is_rejected(root, pattern):
    assert cluster_source(pattern, k=2)["code"] == "bad_source"


def test_missing_files_and_settings_are_reported(root, monkeypatch):
    assert cluster_source("a/*.csv")["code"] == "source_not_found"
    assert cluster_source("top.parquet/x")["code"] == "source_not_found"
    assert str(root) not in cluster_source("a" * 300)["detail"]
    (root / "_labels").touch()
    problem = cluster_source("a")
    assert problem["code"] == "labels_unwritable"
    assert str(root) not in problem["detail"]
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(root / "absent"))
    assert cluster_source("a")["code"] == "source_unavailable"
    monkeypatch.delenv("BREGMA_SOURCE_ROOT")
    assert cluster_source("a")["code"] == "source_disabled"


@pytest.mark.parametrize("corruption", ["cut", "empty", "page", "flipped"])
def test_corrupt_file_is_reported(root, corruption):
    write_parts(
        generate_blob_table(60_000, 2), root / "rows", write_page_checksum=corruption == "flipped"
    )
    path = root / "rows/part.2.parquet"
    content = bytearray(path.read_bytes())
    if corruption == "page":
        index = parquet.read_metadata(path).row_group(0).column(2).data_page_offset
        content[index : index + 40] = b"\xff" * 40
    content[-100_000] ^= corruption == "flipped"
    path.write_bytes({"cut": content[:-100], "empty": b""}.get(corruption, content))
    problem = cluster_source("rows", k=2)
    assert problem["code"] == "bad_parquet"
    assert "'rows/part.2.parquet'" in problem["detail"]
    assert not list_published_labels(root)


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        (generate_blob_table(5, 5), "lacks 'x5'"),
        (generate_blob_table(5, 7), "adds 'x6'"),
        (
            generate_blob_table(5, 5).append_column("x5", [list("abcde")]),
            "holds string in 'x5' in place of double",
        ),
    ],
)
def test_different_columns_are_reported(root, table, expected_message):
    parquet.write_table(table, root / "a/part.3.parquet")
    problem = cluster_source("a", k=2)
    assert problem["code"] == "column_mismatch"
    assert f"'a/part.3.parquet' {expected_message}" in problem["detail"]


def test_file_that_changes_during_job_is_reported(root):
    def rewrite(fraction):
        parquet.write_table(generate_blob_table(10, seed=1), root / "top.parquet")

    with bregma.watch_progress(rewrite):
        assert cluster_source("top.parquet", k=2)["code"] == "source_changed"


def test_labels_are_published_atomically(root, monkeypatch):
    write_parts(generate_blob_table(5000), root / "rows")
    writer, calls = labels._open_writer, []

    def raise_disk_full(sink, schema):
        assert not list_published_labels(root)
        calls.append(sink)
        if len(calls) == 4:
            raise OSError("No space left on device")
        return writer(sink, schema)

    with monkeypatch.context() as patch:
        patch.setattr(labels, "_open_writer", raise_disk_full)
        assert "No space left" in cluster_source("rows", k=2)["detail"]
    assert [path.name for path in root.glob("_labels/**/*")] == [".drafts"]

    (root / "_labels/.drafts/1000-of-a-killed-job").mkdir()
    result = cluster_source("rows", k=2)
    next((root / result["labels_path"]).iterdir()).unlink()
    assert cluster_source("rows", k=2) == result
    assert read_labels(root, result)["id"].equals(generate_blob_table(5000)["id"])
    assert len(list_published_labels(root)) == 1
    assert not list(root.glob("_labels/.drafts/*"))


def test_ids_keep_their_type(root):
    ids = pa.array([2**62 + 1, 2**62 + 3, 5])
    parquet.write_table(pa.table({"key": ids, "x": [1.0, 2.0, 9.0]}), root / "top.parquet")
    written = read_labels(root, cluster_source("top.parquet", k=2, id_column="key"))
    assert written.to_pydict() == {"row": [0, 1, 2], "id": ids.to_pylist(), "label": [0, 0, 1]}


def test_pandas_index_is_not_feature(root):
    metadata = {"pandas": '{"index_columns": ["customer"]}'}
    table = pa.table({"x": [1.0, 2.0, 9.0], "customer": [10, 500, 30]}, metadata=metadata)
    parquet.write_table(table, root / "top.parquet")
    assert cluster_source("top.parquet", k=2)["columns"] == ["x"]
    parquet.write_table(table.replace_schema_metadata({"pandas": "{"}), root / "top.parquet")
    assert cluster_source("top.parquet", k=2)["code"] == "bad_parquet"
