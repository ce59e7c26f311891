"""Planning a codebook, beside the clustering that it predicts."""

from functools import partial

import numpy as np

import bregma
from benchmarks.bench import Harness
from benchmarks.data import generate_mixture, generate_positive_mixture


def run_suite(harness: Harness) -> None:
    rows_2d = generate_mixture(200_000, 2, 20, separation=3)
    cases = {
        "200,000 × 2, uniform": (np.random.default_rng(0).random((200_000, 2)), 1000, {}, 5),
        "200,000 × 2, mixture": (rows_2d, 1000, {}, 5),
        "200,000 × 2, kl": (generate_positive_mixture(200_000, 2, 20), 1000, {"distance": "kl"}, 5),
        "100,000 × 16": (generate_mixture(100_000, 16, 64), 256, {}, None),
        "20,000 × 128": (generate_mixture(20_000, 128, 64), 256, {}, None),
    }
    for name, (rows, k, options, target_speedup) in cases.items():
        for effort in ("balanced", "fast") if target_speedup else ("fast",):
            harness.compare_with_peers(
                f"Plan, library, {name}, k={k}, beside `effort={effort}`",
                partial(bregma.plan_codebook, rows, k, **options),
                {"k_means": partial(bregma.k_means, rows, k, effort=effort, **options)},
                target_speedup,
            )
    harness.time_case(
        "Plan with the density at each row, HTTP, 200,000 × 2",
        lambda: harness.client.post_npy("/quantization", rows_2d, k=1000, include="center_density"),
    )
