"""DBSCAN against scikit-learn and the `dbscan` package."""

from functools import partial

import dbscan
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from benchmarks.bench import Harness
from benchmarks.data import generate_mixture

MIN_SAMPLES = 10
_MAX_PACKAGE_COLUMNS = 20


def run_suite(harness: Harness) -> None:
    for row_count, column_count, target in [(300_000, 2, 10), (50_000, 8, None), (20_000, 64, 2)]:
        for separation in (1, 5):
            data = generate_mixture(row_count, column_count, 20, separation=separation)
            name = f"{row_count:,} × {column_count}, separation {separation}"
            _compare_with_peers(harness, name, data, target)
    rows = np.random.default_rng(0).random((1_000_000, 2))
    call = partial(harness.client.post_npy, "/cluster", rows, method="dbscan", radius=1)
    harness.time_case("1,000,000 × 2, most pairs within the radius", call)
    harness.check_peak_memory("memory, 1,000,000 × 2, most pairs within the radius", call, 500e6)


def estimate_radius(data: np.ndarray) -> float:
    """Estimate the radius at which 90% of the rows are core rows."""
    distances = [np.partition(cdist([row], data)[0], MIN_SAMPLES - 1) for row in data[:100]]
    return float(np.quantile([row[MIN_SAMPLES - 1] for row in distances], 0.9))


def _compare_with_peers(harness: Harness, name: str, data: np.ndarray, target: int | None) -> None:
    radius = estimate_radius(data)
    options = {"method": "dbscan", "radius": radius, "min_samples": MIN_SAMPLES}
    estimator = DBSCAN(radius, min_samples=MIN_SAMPLES, n_jobs=-1)
    peers = {"scikit-learn": (lambda: estimator.fit_predict(data), target)}
    if data.shape[1] <= _MAX_PACKAGE_COLUMNS:
        peers["dbscan"] = (lambda: dbscan.DBSCAN(data, eps=radius, min_samples=MIN_SAMPLES)[0], 1)
    for peer_name, (run_peer, target_speedup) in peers.items():
        harness.compare_with_peers(
            f"{name}, {peer_name}",
            lambda: harness.client.post_npy("/cluster", data, **options)["labels"],
            {peer_name: run_peer},
            target_speedup,
            score_result=lambda labels: np.count_nonzero(np.asarray(labels) < 0),
            score_name="noise rows",
        )
