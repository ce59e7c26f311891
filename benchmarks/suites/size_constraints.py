"""k-means with size bounds: the whole HTTP call against k-means-constrained's defaults."""

from importlib.util import find_spec

import numpy as np

from benchmarks.bench import Harness
from benchmarks.data import compute_distortion, generate_mixture


def run_suite(harness: Harness) -> None:
    _compare_with_peer(harness, generate_mixture(5000, 2, 15), 15, 333, 334)
    _compare_with_peer(harness, generate_mixture(5000, 16, 12), 20, 225, 275)
    harness.check_peak_memory(
        "size bounds, memory of 200,000 × 16, k=100",
        lambda: harness.client.post_npy(
            "/cluster", generate_mixture(200_000, 16, 100), k=100, max_size=2000
        ),
        3e8,
    )


def _compare_with_peer(
    harness: Harness, data: np.ndarray, k: int, min_size: int, max_size: int
) -> None:
    # Not in the extra `benchmark`, since its OR-Tools would hold protobuf back for the service.
    if not find_spec("k_means_constrained"):
        print("This comparison needs `pip install k-means-constrained`.")
        return
    from k_means_constrained import KMeansConstrained

    peer = KMeansConstrained(k, min_size, max_size, random_state=0)
    harness.compare_with_peers(
        f"size bounds, {len(data):,} × {data.shape[1]}, k={k}",
        lambda: harness.client.post_npy(
            "/cluster", data, k=k, min_size=min_size, max_size=max_size
        ),
        {"k-means-constrained": lambda: peer.fit_predict(data)},
        10,
        score_result=lambda result: compute_distortion(data, result["labels"]),
        score_peer_result=lambda labels: compute_distortion(data, labels),
        tolerance=1e-9,
    )
