"""Helpers that write Parquet sources and run tasks on them in the test process."""

import io
import json
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from bregma.limits import Limits
from bregma_service.schemas.messages import Task
from bregma_service.schemas.results import ClusterResult
from bregma_service.worker import dispatch


def generate_blob_table(
    row_count: int, column_count: int = 6, component_count: int = 5, seed: int = 0
) -> pa.Table:
    """Positive, overlapping clusters, with an id for each row."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(component_count, column_count))
    noise = rng.normal(size=(row_count, column_count))
    rows = np.exp(0.3 * (centers[rng.integers(component_count, size=row_count)] + noise))
    features = {f"x{index}": rows[:, index] for index in range(column_count)}
    return pa.table({"id": [f"{row:07}" for row in range(row_count)], **features})


def get_first_rows(table: pa.Table, k: int) -> list[list[float]]:
    names = [name for name in table.column_names if name.startswith("x")]
    return [list(row.values()) for row in table.select(names).slice(0, k).to_pylist()]


def write_parts(table: pa.Table, directory: Path, file_count: int = 3, **options: object) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(table)), file_count)):
        parquet.write_table(table.take(rows), directory / f"part.{index}.parquet", **options)


def cluster_source(source: object, limits: Limits | None = None, **options: object) -> dict:
    """Run `/cluster` on `source`, and return the result or problem document."""
    task = Task("cluster", json.dumps({"source": source, **options}).encode())
    response = dispatch.run_task(task, limits or Limits(), lambda memory: None)
    if response.status == 200:
        ClusterResult.model_validate_json(response.body)
    return json.loads(response.body)


def cluster_in_memory(table: pa.Table, **options: object) -> dict:
    """Run `/cluster` on `table` as one uploaded Parquet file."""
    file = io.BytesIO()
    parquet.write_table(table, file)
    string_list_options = {"columns", "categorical", "include", "missing_values", "ignore_columns"}
    query = {
        name: json.dumps(value)
        if isinstance(value, list) and name not in string_list_options
        else value
        for name, value in options.items()
    }
    task = Task(
        "cluster", file.getvalue(), "application/vnd.apache.parquet", "", urlencode(query, True)
    )
    return json.loads(dispatch.run_task(task, Limits(), lambda memory: None).body)


def read_labels(root: Path, result: dict) -> pa.Table:
    assert "labels_path" in result, result
    return parquet.read_table(root / result["labels_path"])


def assert_same_result(root: Path, result: dict, in_memory: dict) -> None:
    """Compare all fields and labels, with relative tolerance 1e-9 for floats."""
    written = read_labels(root, result).to_pydict()
    assert written.pop("row") == list(range(len(in_memory["labels"])))
    combined_result = result | {f"{name}s": values for name, values in written.items()}
    del combined_result["labels_path"]
    # The label files show the skipped rows of a source.
    expected = {name: value for name, value in in_memory.items() if name != "skipped_rows"}
    _assert_close(combined_result, expected, "result")


def _assert_close(actual: object, expected: object, field_path: str) -> None:
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), field_path
        for name, value in expected.items():
            _assert_close(actual[name], value, f"{field_path}.{name}")
    elif isinstance(expected, list) and actual != expected:
        assert len(actual) == len(expected), field_path
        for actual_item, expected_item in zip(actual, expected, strict=True):
            _assert_close(actual_item, expected_item, field_path)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-9, abs=1e-11), field_path
    else:
        assert actual == expected, field_path
