"""k-medoids against one start of FasterPAM in the `kmedoids` package."""

from functools import partial

import kmedoids
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from benchmarks.bench import Harness
from benchmarks.data import generate_mixture


def run_suite(harness: Harness) -> None:
    for k in (10, 100):
        _compare_with_fasterpam(harness, generate_mixture(12_000, 16, 20, separation=1), k)
    rows = generate_mixture(200_000, 16, 20, separation=1)
    call = partial(harness.client.post_npy, "/cluster", rows, method="medoids", k=20)
    harness.time_case("200,000 × 16, k=20", call)
    harness.check_peak_memory("memory, 200,000 × 16, k=20", call, 1e9)


def _compare_with_fasterpam(harness: Harness, data: np.ndarray, k: int) -> None:
    harness.compare_with_peers(
        f"12,000 × 16, k={k}",
        lambda: harness.client.post_npy("/cluster", data, method="medoids", k=k)["medoids"],
        {"FasterPAM": lambda: kmedoids.fasterpam(pairwise_distances(data), k).medoids},
        2,
        score_result=lambda medoids: cdist(data, data[medoids]).min(axis=1).sum(),
        score_name="distortion",
    )
