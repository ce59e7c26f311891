"""The selection of k on shards."""

import numpy as np
import pyarrow as pa
import pytest

from source_helpers import cluster_source, write_parts


@pytest.mark.parametrize(("k", "level"), [(1, "none"), (14, "strong")])
def test_k_is_selected_on_shards(tmp_path, monkeypatch, k, level):
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(tmp_path))
    monkeypatch.delenv("BREGMA_DASK_SCHEDULER", raising=False)
    centers = 15 * np.array(np.divmod(np.arange(4200) % k, 4))
    x, y = centers + np.random.default_rng(0).normal(size=centers.shape)
    write_parts(pa.table({"x": x, "y": y}), tmp_path / "rows")
    result = cluster_source("rows", method="kmeans")
    assert (result["k"], result["cluster_tendency"]["level"]) == (k, level)
    assert cluster_source("rows", k=2, include=["stability"])["code"] == "inapplicable_option"
    if k > 1:
        warnings = cluster_source("rows", method="kmeans", k_max=k)["warnings"]
        assert "k_at_bound" in [warning["code"] for warning in warnings]
