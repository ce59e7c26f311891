"""k-means quality: the default search, over HTTP, against scikit-learn's ten restarts"""

import json
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score

from benchmarks.bench import Harness
from benchmarks.data import compute_distortion, generate_mixture
from benchmarks.table import format_duration
from benchmarks.timing import measure_time

SEED_COUNT = 20


def run_suite(harness: Harness) -> None:
    if harness.data_directory:
        _benchmark_proven_optima(harness)
        for name in ("s1", "s3", "a1", "a3", "unbalance", "birch1"):
            _benchmark_cluster_recovery(harness, name)
        for name in ("s1", "a1", "a3", "d31"):
            _benchmark_k_selection(harness, name)
    large_datasets = {
        "200,000 × 2 mixture, k=50": (50, lambda: generate_mixture(200_000, 2, 50, separation=10)),
        "100,000 × 16 mixture, k=32": (32, lambda: generate_mixture(100_000, 16, 32)),
        "50,000 × 128 mixture, k=32": (
            32,
            lambda: generate_mixture(50_000, 128, 32, separation=0.4),
        ),
        "50,000 × 784 mixture, k=20": (
            20,
            lambda: generate_mixture(50_000, 784, 20, separation=0.2),
        ),
        "100,000 × 8 uniform noise, k=50": (
            50,
            lambda: np.random.default_rng(0).random((100_000, 8)),
        ),
        "50,000 × 10 mixture, k=3": (3, lambda: generate_mixture(50_000, 10, 3)),
    }
    if harness.data_directory:
        large_datasets["skin, 245,057 × 3, k=30"] = 30, lambda: harness.load_dataset("mssc/skin")
        large_datasets["birch1, 100,000 × 2, k=100"] = (
            100,
            lambda: harness.load_dataset("sipu/birch1"),
        )
        large_datasets["MNIST, 20,000 × 784, k=10"] = (
            10,
            lambda: harness.load_dataset("highdim/mnist20k"),
        )
    for name, (k, generate_rows) in large_datasets.items():
        _benchmark_against_restarts(harness, f"Default, {name}", generate_rows, k)


def _benchmark_proven_optima(harness):
    if not harness.is_selected("Proven optima"):
        return
    optima = json.loads((harness.data_directory / "optima.json").read_text())
    cases = [
        (harness.load_dataset(f"mssc/{name}").astype(float), int(k), optimum)
        for name, optima_by_k in optima.items()
        for k, optimum in optima_by_k.items()
    ]

    def solve_all_cases(solve):
        seconds, distortions = measure_time(lambda: [solve(rows, k) for rows, k, _ in cases])
        relative_gaps = np.array(distortions) / [optimum for *_, optimum in cases] - 1
        return seconds, (relative_gaps < 1e-4).sum(), relative_gaps.mean()

    def run_bregma(rows, k, **options):
        return harness.client.post_json("/cluster", data=rows, k=k, **options)["metrics"][
            "distortion"
        ]

    peer_runs = [
        solve_all_cases(lambda rows, k: KMeans(k, n_init=10).fit(rows).inertia_) for _ in range(3)
    ]
    peer_seconds, peer_optimum_count, peer_gap = np.median(peer_runs, axis=0)
    for effort, seed_count, min_optimum_count in (
        ("balanced", SEED_COUNT, 36),
        ("thorough", 3, 42),
    ):
        seconds, optimum_counts, relative_gaps = np.transpose(
            [
                solve_all_cases(partial(run_bregma, effort=effort, seed=seed))
                for seed in range(seed_count)
            ]
        )
        speedup = peer_seconds / np.median(seconds)
        harness.table.add_row(
            f"Proven optima, all {len(cases)}, `effort={effort}`, {seed_count} seeds",
            format_duration(np.median(seconds)),
            f"{format_duration(peer_seconds)} scikit-learn",
            speedup,
            f"{min_optimum_count} optima" + (", 1×" if effort == "balanced" else ""),
            optimum_counts.min() >= min_optimum_count
            and relative_gaps.max() < 1e-3
            and (speedup >= 1 or effort == "thorough"),
            f"{optimum_counts.min():.0f} to {optimum_counts.max():.0f} reached, "
            f"mean gap at most {relative_gaps.max():.3%}; "
            f"the peer {peer_optimum_count:.0f}, {peer_gap:.2%}",
        )


def _benchmark_cluster_recovery(harness, name):
    case_name = f"Every true cluster found (centroid index 0), {name}"
    if not harness.is_selected(case_name):
        return
    rows, true_labels = (
        harness.load_dataset(f"sipu/{name}").astype(float),
        harness.load_dataset(f"sipu/{name}", "y"),
    )
    true_centers = np.array(
        [rows[true_labels == label].mean(axis=0) for label in np.unique(true_labels)]
    )
    k, success_count = len(true_centers), 0
    for seed in range(SEED_COUNT):
        center_distances = cdist(
            harness.client.post_npy("/cluster", rows, k=k, seed=seed)["centers"], true_centers
        )
        success_count += (
            len(set(center_distances.argmin(axis=0)))
            == len(set(center_distances.argmin(axis=1)))
            == k
        )
    harness.table.add_row(
        case_name,
        f"{success_count} of {SEED_COUNT} seeds",
        target="all",
        is_met=success_count == SEED_COUNT,
    )


def _benchmark_k_selection(harness, name):
    rows = harness.load_dataset(f"sipu/{name}").astype(float)
    true_k = len(np.unique(harness.load_dataset(f"sipu/{name}", "y")))

    def select_k_by_grid_search():
        models = (KMeans(k, random_state=0).fit(rows) for k in range(2, 61))
        return max(
            models, key=lambda model: calinski_harabasz_score(rows, model.labels_)
        ).n_clusters

    harness.compare_with_peers(
        f"Choosing k up to 60, {name}",
        lambda: harness.client.post_npy("/cluster", rows, k_max=60)["k"],
        {"scikit-learn": select_k_by_grid_search},
        3,
        score_result=lambda k: abs(k - true_k),
        score_name="error in k",
        tolerance=0,
    )


def _benchmark_against_restarts(harness, case_name, generate_rows, k):
    if not harness.is_selected(case_name):
        return
    rows = generate_rows().astype(np.float32)
    harness.compare_with_peers(
        case_name,
        lambda: harness.client.post_npy("/cluster", rows, k=k)["labels"],
        {"scikit-learn": lambda: KMeans(k, n_init=10, random_state=0).fit(rows).labels_},
        10,
        score_result=partial(compute_distortion, rows),
        tolerance=1e-9,
    )
