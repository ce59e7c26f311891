"""k-means speed: the whole HTTP call against peers in-process"""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from superkmeans import SuperKMeans

import bregma
from benchmarks.bench import Harness
from benchmarks.data import (
    compute_distortion,
    generate_mixture,
    generate_positive_mixture,
    generate_topic_counts,
    sample_initial_centers,
)
from benchmarks.plain_script import compute_faiss_labels


def iterate_datasets(harness: Harness):
    """Yield the name, k and generator function of each benchmark matrix."""
    yield "500,000 × 2", 100, lambda: generate_mixture(500_000, 2, 100, separation=10)
    if harness.data_directory:
        yield "skin, 245,057 × 3", 100, lambda: harness.load_dataset("mssc/skin")
    yield "200,000 × 16", 64, lambda: generate_mixture(200_000, 16, 64)
    yield "100,000 × 64", 256, lambda: generate_mixture(100_000, 64, 256)
    yield "50,000 × 384", 256, lambda: generate_mixture(50_000, 384, 256, separation=0.5)


def run_suite(harness: Harness) -> None:
    for name, k, generate_rows in iterate_datasets(harness):
        _benchmark_lloyd(harness, f"50 iterations from one start, {name}, k={k}", generate_rows, k)
    for name, k, generate_rows in iterate_datasets(harness):
        _benchmark_fast_effort(harness, f"`effort=fast`, {name}, k={k}", generate_rows, k)
    embeddings = {"50,000 × 384": lambda: generate_mixture(50_000, 384, 1000, separation=0.5)}
    if harness.data_directory:
        embeddings["MNIST, 20,000 × 784"] = lambda: harness.load_dataset("highdim/mnist20k")
    for name, generate_rows in embeddings.items():
        for k in (256, 1024):
            _benchmark_embeddings(harness, f"{name}, k={k}", generate_rows, k)
    for row_count, column_count in (
        (500_000, 2),
        (200_000, 5),
        (200_000, 16),
        (100_000, 64),
        (50_000, 256),
    ):
        _benchmark_divergences(harness, row_count, column_count)
    _benchmark_sparse(harness)


def _benchmark_lloyd(harness, case_name, generate_rows, k):
    if not harness.is_selected(case_name):
        return
    rows = generate_rows().astype(np.float32)
    initial_centers = sample_initial_centers(rows, k)
    float32_centers = initial_centers.astype(np.float32)
    options = {"initial_centers": initial_centers, "max_iterations": 50, "tolerance": 0}
    harness.compare_with_peers(
        case_name,
        lambda: harness.client.post_npy("/cluster", rows, **options)["labels"],
        {
            "scikit-learn": lambda: (
                KMeans(k, init=float32_centers, max_iter=50, tol=0).fit(rows).labels_
            ),
            "faiss": lambda: compute_faiss_labels(
                rows, k, float32_centers, niter=50, max_points_per_centroid=10**6
            ),
        },
        5 if rows.shape[1] == 2 else 2,
        score_result=partial(compute_distortion, rows),
    )


def _benchmark_fast_effort(harness, case_name, generate_rows, k):
    if not harness.is_selected(case_name):
        return
    rows = generate_rows().astype(np.float32)
    harness.compare_with_peers(
        case_name,
        lambda: harness.client.post_npy("/cluster", rows, k=k, effort="fast")["labels"],
        {"scikit-learn": lambda: KMeans(k, random_state=0).fit(rows).labels_},
        4,
        score_result=partial(compute_distortion, rows),
        tolerance=0.005,
    )


def _benchmark_embeddings(harness, name, generate_rows, k):
    http_case_name, library_case_name = (
        f"`effort=fast` on embeddings, {name}",
        f"Library, few iterations, {name}",
    )
    if not (harness.is_selected(http_case_name) or harness.is_selected(library_case_name)):
        return
    rows = generate_rows().astype(np.float32)

    def run_superkmeans():
        model = SuperKMeans(k, rows.shape[1])
        return model.assign(rows, model.train(rows))

    harness.compare_with_peers(
        http_case_name,
        lambda: harness.client.post_npy("/cluster", rows, k=k, effort="fast")["labels"],
        {"faiss": lambda: compute_faiss_labels(rows, k, min_points_per_centroid=1)},
        2,
        score_result=partial(compute_distortion, rows),
        tolerance=0,
    )
    if not harness.is_selected(library_case_name):
        return

    def run_bregma(iterations):
        return bregma.k_means(rows, k, effort="fast", max_iterations=iterations).labels

    target_distortion = compute_distortion(rows, run_superkmeans())
    min_iterations = next(
        (
            iteration_count
            for iteration_count in range(1, 9)
            if compute_distortion(rows, run_bregma(iteration_count)) <= target_distortion
        ),
        9,
    )
    harness.compare_with_peers(
        f"{library_case_name}, `max_iterations={min_iterations}`",
        partial(run_bregma, min_iterations),
        {"SuperKMeans": run_superkmeans},
        1,
        score_result=partial(compute_distortion, rows),
        tolerance=0,
    )


def _benchmark_divergences(harness, row_count, column_count):
    """Time 20 iterations of each implementation, which is too few for either to converge."""
    k = 64
    rows = generate_positive_mixture(row_count, column_count, 4 * k)
    initial_centers = sample_initial_centers(rows, k)
    for distance in ("kl", "itakura_saito", "norm_like"):
        harness.compare_with_peers(
            f"Library, 20 iterations of `{distance}`, {row_count:,} × {column_count}, k={k}",
            partial(
                bregma.k_means,
                rows,
                distance=distance,
                initial_centers=initial_centers,
                max_iterations=20,
            ),
            {
                "scikit-learn, Euclidean": lambda: KMeans(
                    k, init=initial_centers, max_iter=20, tol=0
                ).fit(rows)
            },
            2,
        )


def _benchmark_sparse(harness):
    name, k = "sparse 30,000 × 20,000, 0.5% filled, k=50", 50
    if not harness.is_selected(f"`effort=fast`, Default, Peak memory, {name}"):
        return
    rows: sparse.csr_array = generate_topic_counts(30_000, 20_000, k, 100)
    body = {
        "indptr": rows.indptr,
        "indices": rows.indices,
        "values": rows.data,
        "n_columns": 20_000,
    }

    def run_bregma(**options):
        return harness.client.post_json("/cluster", sparse=body, k=k, **options)["metrics"][
            "distortion"
        ]

    peers = {"scikit-learn": lambda: KMeans(k, random_state=0).fit(rows).inertia_}
    for label, options in (("`effort=fast`", {"effort": "fast"}), ("Default", {})):
        harness.compare_with_peers(
            f"{label}, {name}",
            partial(run_bregma, **options),
            peers,
            2,
            score_result=float,
            tolerance=0,
        )
    harness.check_peak_memory(f"Peak memory, {name}", run_bregma, 1e9)
