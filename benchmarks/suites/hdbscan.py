"""HDBSCAN: the whole HTTP call against the peer's spanning tree alone."""

import numpy as np
import quitefastmst

from benchmarks.bench import Harness
from benchmarks.data import generate_mixture

MIN_SAMPLES = 5


def run_suite(harness: Harness) -> None:
    for row_count, column_count in [(300_000, 2), (50_000, 8), (20_000, 32), (12_000, 256)]:
        _compare_with_spanning_tree(harness, generate_mixture(row_count, column_count, 20))
    harness.check_peak_memory(
        "hdbscan, memory of 1,000,000 × 2",
        lambda: harness.client.post_npy(
            "/cluster", generate_mixture(1_000_000, 2, 20), method="hdbscan", k=20
        ),
        1e9,
    )


def _compare_with_spanning_tree(harness: Harness, data: np.ndarray) -> None:
    options = {"method": "hdbscan", "min_cluster_size": 25, "min_samples": MIN_SAMPLES}
    harness.compare_with_peers(
        f"hdbscan, {len(data):,} × {data.shape[1]}",
        lambda: harness.client.post_npy("/cluster", data, **options),
        # The peer's M does not count the row itself.
        {"quitefastmst": lambda: quitefastmst.mst_euclid(data, M=MIN_SAMPLES - 1)},
        3 if data.shape[1] >= 32 else 1,
    )
