"""A `source` gives the same result as the same table in memory."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import bregma
from bregma.limits import Limits
from bregma.options.stored_formats import ModelDocument
from bregma.results.model_document import read_model
from bregma.sources.dataset import Dataset, open_dataset
from bregma.sources.filesystem import SourceRoot
from source_helpers import (
    assert_same_result,
    cluster_in_memory,
    cluster_source,
    generate_blob_table,
    get_first_rows,
    read_labels,
    write_parts,
)

ROW_COUNT = 6000
EXTRAS = ["scatter_matrices", "csm_matrix", "row_distances", "exemplars", "history"]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(tmp_path))
    monkeypatch.delenv("BREGMA_DASK_SCHEDULER", raising=False)
    return tmp_path


def modify_column(table, name, change):
    values = table[name].to_numpy().copy()
    change(values)
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def build_incomplete_table():
    """Add missing values. One shard has only zero weights; another has no complete row."""
    table, rng = generate_blob_table(ROW_COUNT), np.random.default_rng(1)
    table = modify_column(table, "x1", lambda x: x.put(np.r_[50:ROW_COUNT:97, 2000:3000], np.nan))
    table = modify_column(table, "x2", lambda x: x.put(np.r_[60:ROW_COUNT:500], 999))
    weights = rng.integers(0, 4, ROW_COUNT).astype(float)
    weights[4000:5000] = 0
    return table.append_column("w", [weights]).append_column("note", [["a note"] * ROW_COUNT])


def compare_with_in_memory(root, table, **options):
    write_parts(table, root / "rows", row_group_size=700)
    result = cluster_source("rows", **options)
    assert_same_result(root, result, cluster_in_memory(table, **options))
    return result


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"distance": "kl", "scale": "row_sum"},
        {"distance": "itakura_saito", "scale": "range", "smoothing": 0.5},
        {"distance": "norm_like", "alpha": 2.5},
        {"distance": "cosine"},
        {"distance": "cosine", "scale": "standard"},
        {"distance": "mahalanobis", "smoothing": 2},
        {"distance": "mahalanobis", "precision": (np.eye(6) + 0.5).tolist()},
        {"order": 0.5, "max_iterations": 6},
        {"order": 2, "distance": "kl", "max_iterations": 6},
        {"scale": "standard", "missing": "mean"},
        {"scale": "range", "include": ["model"]},
        {"scale": "standard", "missing": "mean", "include": ["model"]},
    ],
    ids=str,
)
def test_same_initial_centers_match_in_memory_result(root, options):
    table = build_incomplete_table()
    shared = {"include": EXTRAS, "weight_column": "w", "missing_values": ["999"]}
    compare_with_in_memory(
        root, table, initial_centers=get_first_rows(table, 7), **shared | options
    )


@pytest.mark.parametrize("scale", ["auto", "robust", "log"])
def test_default_preprocessing_uses_all_shards(root, scale):
    rng, indices = np.random.default_rng(2), np.arange(ROW_COUNT)
    table = pa.table(
        {
            "seq": indices + 1,
            "zip": rng.choice([10001, 94110], ROW_COUNT),
            "price": np.where(indices % 5500 > 5490, -9999, rng.uniform(1e5, 4e5, ROW_COUNT)),
            "bonus": np.where(indices < 2000, rng.random(ROW_COUNT), np.nan),
            "paid": indices % 3 == 0,
            "lat": rng.uniform(10, 20, ROW_COUNT),
            "lon": rng.normal(0, 30, ROW_COUNT) % 360,
        }
    )
    start = [[2e5, 0, 12, 5], [3e5, 1, 18, 350]]
    options = {"initial_centers": start, "scale": scale, "include": ["model"]}
    write_parts(table, root / "rows", row_group_size=700)
    result = cluster_source("rows", Limits(), **options)
    expected = cluster_in_memory(table, **options)
    assert result["columns"] == ["price", "paid", "lat", "lon"]
    assert_same_result(root, result, expected | {"ids": list(map(int, expected["ids"]))})


def test_weights_may_be_listed_or_missing(root):
    table = generate_blob_table(ROW_COUNT)
    start, weights = get_first_rows(table, 4), np.arange(ROW_COUNT) % 3.0
    compare_with_in_memory(root, table, initial_centers=start, weights=weights.tolist())
    weights[::7] = np.nan
    compare_with_in_memory(
        root, table.append_column("w", [weights]), initial_centers=start, weight_column="w"
    )


def test_empty_cluster_repair_matches_in_memory(root):
    start = [[1.0] * 6, [50.0] * 6, [60.0] * 6, [70.0] * 6]
    compare_with_in_memory(root, build_incomplete_table(), initial_centers=start, weight_column="w")


def test_scaling_is_accurate_at_large_offset(root):
    rng = np.random.default_rng(0)
    constant = np.resize([0.3, 0.30000000000000004], ROW_COUNT)
    table = pa.table({"x0": 1e6 + np.sort(rng.random(ROW_COUNT)), "x1": constant})
    start = [[1e6, 0.3], [1e6 + 0.3, 0.3]]
    write_parts(table, root / "rows")
    options = {"initial_centers": start, "scale": "standard", "include": ["model"]}
    actual, expected = (
        cluster_source("rows", **options)["model"],
        cluster_in_memory(table, **options)["model"],
    )
    assert actual["preprocessing"]["divisors"][1] == 0
    for name in ("offsets", "divisors"):
        assert actual["preprocessing"][name] == pytest.approx(
            expected["preprocessing"][name], rel=1e-13
        )


def test_column_selection_uses_all_rows(root):
    row_count = 20_000
    late = np.arange(row_count) >= 18_000
    table = generate_blob_table(row_count, 2).append_column(
        "late", [pa.array(np.arange(row_count) % 5.0, mask=~late)]
    )
    table = table.append_column("kind", [np.where(late, "new", np.resize(["b", "a"], row_count))])
    table = table.append_column("vector", [pa.array([[1.0, row % 2] for row in range(row_count)])])
    options = {"categorical": ["kind"], "missing": "mean", "include": ["model"]}
    result = compare_with_in_memory(root, table, initial_centers=np.eye(8)[:3].tolist(), **options)
    assert result["columns"][2:6] == ["late", "kind=a", "kind=b", "kind=new"]


@pytest.mark.parametrize("options", [{"k": 12}, {"k": 5, "distance": "kl", "effort": "fast"}, {}])
def test_search_matches_in_memory_distortion(root, options):
    table = generate_blob_table(30_000)
    write_parts(table, root / "rows")
    result, in_memory = (
        cluster_source("rows", include=["model"], **options),
        cluster_in_memory(table, **options),
    )
    assert result["k"] == in_memory["k"]
    assert result["metrics"]["distortion"] <= 1.005 * in_memory["metrics"]["distortion"]
    labels = read_labels(root, result)["label"].to_numpy()
    assert np.bincount(labels).tolist() == result["sizes"] == sorted(result["sizes"], reverse=True)
    rows = np.array(get_first_rows(table, len(table)))
    model = read_model(ModelDocument(**result["model"]))
    np.testing.assert_array_equal(model.assign(rows).labels, labels)


def test_equal_size_clusters_are_numbered_by_first_row(root):
    table = pa.table({"x": np.repeat([5.0, 1.0, 9.0], 1500)})
    assert compare_with_in_memory(root, table, k=3)["centers"] == [[5], [1], [9]]
    assert cluster_source("rows", k=4)["code"] == "too_few_distinct_rows"


@pytest.mark.parametrize("column_count", [2, 12])
def test_result_is_invariant_to_streaming_threads_and_file_layout(root, monkeypatch, column_count):
    table, reads, read = generate_blob_table(100_000, column_count), [], Dataset.read
    monkeypatch.setattr(Dataset, "read", lambda *arguments: reads.append(1) or read(*arguments))
    write_parts(table, root / "many", 11, row_group_size=3000)
    write_parts(table, root / "one", 1)
    options = {"k": 6, "effort": "fast"}
    cached = cluster_source("many", **options)
    assert len(reads) <= 3 * 16 + 2  # Each shard once for its statistics, features and ids.
    min_bytes = cluster_source("one", Limits(max_job_memory_bytes=3_000_000), **options)["estimate"]
    with bregma.limit_threads(1):
        streamed = cluster_source("one", Limits(max_job_memory_bytes=min_bytes), **options)
    assert len(reads) > 10 * 16
    assert read_labels(root, cached).equals(read_labels(root, streamed))
    assert cached | {"labels_path": ""} == streamed | {"labels_path": ""}


def test_files_may_differ_in_column_order_and_width_of_type(root):
    (root / "rows").mkdir()
    narrow = pa.table({"a": pa.array([0, 1], pa.int32()), "b": pa.array([2, 2], pa.float32())})
    parquet.write_table(narrow, root / "rows/1.parquet")
    parquet.write_table(narrow[:0], root / "rows/2.parquet")
    parquet.write_table(pa.table({"b": [8.0], "a": [9.5]}), root / "rows/3.parquet")
    assert cluster_source("rows", k=2)["centers"] == [[0.5, 2], [9.5, 8]]


@pytest.mark.parametrize(
    ("value", "options", "code"),
    [
        (-1.0, {"distance": "kl"}, "outside_domain"),
        (np.inf, {}, "not_finite"),
        (np.inf, {"scale": "standard"}, "not_finite"),
        (1e200, {"distance": "mahalanobis"}, "magnitude"),
        (np.nan, {"missing": "error"}, "missing_cell"),
        (-1.0, {"weight_column": "x3"}, "bad_weights"),
    ],
)
def test_invalid_value_error_names_file(root, value, options, code):
    table = modify_column(
        generate_blob_table(ROW_COUNT), "x3", lambda x: x.put([4500, 5900], value)
    )
    if options.get("missing") != "error":
        table = modify_column(table, "x0", lambda x: x.put(4400, np.nan))
    write_parts(table, root / "rows")
    problem, in_memory = (
        cluster_source("rows", k=3, **options),
        cluster_in_memory(table, k=3, **options),
    )
    assert (problem["code"], problem["row"]) == (code, 4500)
    assert problem.get("column_name") == in_memory.get("column_name")
    assert problem.get("column") == in_memory.get("column")
    assert "row 500 of 'rows/part.2.parquet'" in problem["detail"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"include": ["silhouette"]}, "inapplicable_option"),
        ({"method": "agglomerative"}, "inapplicable_option"),
        ({"sheet": "a"}, "inapplicable_option"),
        ({"distance": "manhattan"}, "bad_pairing"),
        ({"columns": ["nope"]}, "unknown_column"),
        ({"weights": [1]}, "bad_weights"),
        ({"k": 51}, "too_few_distinct_rows"),
        ({"initial_centers": [[1, 2]]}, "bad_initial_centers"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "unknown_option"),
    ],
)
def test_invalid_options_are_rejected(root, options, code):
    write_parts(generate_blob_table(50), root / "rows")
    assert cluster_source("rows", **options)["code"] == code


def test_source_with_no_complete_row_is_rejected(root):
    write_parts(pa.table({"a": [1.0, None, 2.0], "b": [None, 1.0, None]}), root / "rows")
    for options in ({}, {"scale": "standard"}, {"distance": "mahalanobis"}):
        assert cluster_source("rows", k=1, missing="skip", **options)["code"] == "empty_data"


def test_repeated_passes_keep_one_reader_open(tmp_path):
    columns = {f"x{index}": np.random.default_rng(index).normal(size=60_000) for index in range(4)}
    parquet.write_table(pa.table(columns), tmp_path / "rows.parquet")
    dataset = open_dataset(SourceRoot.open(str(tmp_path)), "rows.parquet")
    baseline_bytes, reader_bytes = pa.total_allocated_bytes(), []
    for start in range(0, 50_000, 5000):
        assert dataset.read(start, start + 100, range(4))["x3"][0].as_py() == columns["x3"][start]
        reader_bytes.append(pa.total_allocated_bytes() - baseline_bytes)
    assert max(reader_bytes) < 1.5 * reader_bytes[0]
