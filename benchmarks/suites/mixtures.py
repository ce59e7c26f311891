"""Gaussian mixtures against scikit-learn's, and the growth of mixtures and trimming"""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from benchmarks.bench import Harness
from benchmarks.data import generate_mixture

# Row count, column count, k, covariance and the separation of the components.
CASES = (
    (200_000, 2, 20, "full", 8),
    (100_000, 16, 20, "full", 1),
    (50_000, 64, 64, "diagonal", 1),
    (50_000, 64, 64, "diagonal", 0.4),
)


def run_suite(harness: Harness) -> None:
    for row_count, column_count, k, covariance, separation in CASES:
        name = f"{row_count:,} × {column_count}, k={k}, {covariance}, separation {separation}"
        if not harness.is_selected(name):
            continue
        rows = generate_mixture(row_count, column_count, k, separation=separation).astype(float)
        options = {"method": "mixture", "k": k, "covariance": covariance}
        harness.compare_with_peers(
            name,
            partial(harness.client.post_npy, "/cluster", rows, **options),
            {"scikit-learn": partial(fit_peer, rows, k, covariance)},
            5,
            score_result=lambda result: -result["metrics"]["log_likelihood"],
            score_peer_result=lambda peer, rows=rows: -peer.score(rows),
            score_name="negative log-likelihood",
            tolerance=1e-9,
        )
    for name, options in {
        "full": {"method": "mixture"},
        "kl": {"method": "mixture", "distance": "kl"},
        "trim": {"trim": 0.05},
    }.items():
        for row_count in (50_000, 500_000):
            if harness.is_selected(case_name := f"growth: {name}, {row_count:,} × 8, k=10"):
                rows = np.exp(generate_mixture(row_count, 8, 10, separation=2) / 4)
                call = partial(harness.client.post_npy, "/cluster", rows, k=10, **options)
                harness.time_case(case_name, call)


def fit_peer(rows: np.ndarray, k: int, covariance: str) -> GaussianMixture:
    """Fit scikit-learn's mixture with its defaults, and label the rows as `/cluster` does."""
    peer = GaussianMixture(k, covariance_type=covariance.removesuffix("onal"), random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        peer.fit_predict(rows)
    return peer
