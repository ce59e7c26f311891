"""Outliers, ties and too few rows are handled on shards as they are in memory."""

import numpy as np
import pyarrow as pa
import pytest

from bregma.options.stored_formats import ModelDocument
from bregma.results.model_document import read_model
from source_helpers import cluster_source, write_parts


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(tmp_path))
    monkeypatch.delenv("BREGMA_DASK_SCHEDULER", raising=False)
    return tmp_path / "rows"


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard"},
        {"distance": "mahalanobis"},
        {"distance": "mahalanobis", "precision": [[2]]},
    ],
)
def test_outlier_does_not_round_other_rows(source_directory, options):
    write_parts(pa.table({"x": [0, 1, 2, 10, 11, 12, 13, 1e18]}), source_directory)
    np.testing.assert_allclose(
        cluster_source("rows", k=3, **options)["centers"], [[11.5], [1], [1e18]], 1e-12
    )


def test_model_reproduces_tied_rows(source_directory):
    rows = np.array([0, 4, 8, 2, 6, 4, 4, 8], float)
    write_parts(pa.table({"x": rows, "w": (rows % 4 == 0) * 1.0}), source_directory)
    versions = set()
    for seed in range(12):
        options = {"weight_column": "w", "missing": "skip", "include": ["model"]}
        result = cluster_source("rows", k=3, seed=seed, **options)
        labels = read_model(ModelDocument(**result["model"])).assign(rows).labels
        assert np.bincount(labels).tolist() == result["sizes"]
        assert result["model"]["centers"] == result["centers"]
        versions.add(result["model"]["format_version"])
    assert versions == {1, 2}


def test_mahalanobis_rejects_too_few_rows(source_directory):
    columns = np.random.default_rng(0).normal(size=(12, 9))
    write_parts(pa.table({f"x{i}": column for i, column in enumerate(columns)}), source_directory)
    assert "9 rows and 12 columns" in cluster_source("rows", k=2, distance="mahalanobis")["detail"]
