"""Trees and pair scores on other shapes, kinds of data and distances."""

import fastcluster
import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import BisectingKMeans

import bregma
from benchmarks.bench import Harness
from benchmarks.data import compute_distortion, generate_mixture, generate_positive_mixture
from benchmarks.suites.trees import compare_silhouettes, compare_spanning_trees, compare_trees

ROW_COUNT = 10_000


def run_suite(harness: Harness) -> None:
    generator = np.random.default_rng(1)
    datasets = {
        "chain": np.outer(np.arange(ROW_COUNT) ** 2.0, 1 + generator.random(5)),
        "equal rows": np.ones((ROW_COUNT, 7)),
        "noise": generator.normal(size=(ROW_COUNT, 101)),
        "heavy tails": generator.standard_cauchy((ROW_COUNT, 13)),
        "integer grid": generator.integers(0, 12, (ROW_COUNT, 4)).astype(float),
    }
    for dataset_name, data in datasets.items():
        for linkage in ("ward", "single", "average", "centroid"):
            compare_trees(harness, dataset_name, data, linkage, 1)
    for dataset_name in ("chain", "integer grid"):
        compare_spanning_trees(harness, dataset_name, datasets[dataset_name])
    digits = harness.load_dataset("mssc/pendigits")
    for linkage in ("ward", "single") if digits is not None else ():
        compare_trees(harness, "pendigits", digits.astype(float), linkage, 1)
    data = generate_mixture(ROW_COUNT, 23, 20, seed=1)
    compare_trees(harness, "mixture", data, "median", 1)
    compare_trees(harness, "mixture", data, "average", 1, "cosine")
    compare_trees(harness, "mixture", data, "weighted", 1, "manhattan")
    compare_trees(harness, "mixture", data, "single", 1, "chebyshev")
    compare_trees(harness, "mixture", data[:, :5], "complete", 1, "minkowski", p=1.5)
    _benchmark_precomputed(harness, data)
    positive_rows = generate_positive_mixture(ROW_COUNT, 7, 20)
    harness.time_case(
        f"ward under kl, mixture {ROW_COUNT:,} × 7",
        lambda: harness.client.post_npy(
            "/cluster", positive_rows, method="agglomerative", distance="kl", k=20
        ),
    )
    for row_count, column_count, k in [(200_000, 3, 50), (20_000, 200, 16)]:
        _benchmark_divisive(harness, generate_mixture(row_count, column_count, k, seed=1), k)
    compare_silhouettes(harness, ROW_COUNT, 301, 2, 1)
    compare_silhouettes(harness, ROW_COUNT, 3, 4_000, 1)
    compare_silhouettes(harness, ROW_COUNT, 23, 10, 1, "manhattan")


def _benchmark_precomputed(harness: Harness, data: np.ndarray) -> None:
    distances = pdist(data)
    for linkage in ("single", "average", "centroid"):
        harness.compare_with_peers(
            f"{linkage}, precomputed distances of {len(data):,} rows, library call",
            lambda name=linkage: bregma.merge_tree(bregma.Condensed(distances), 20, linkage=name),
            {"fastcluster": lambda name=linkage: fastcluster.linkage(distances, name)},
            1,
        )


def _benchmark_divisive(harness: Harness, data: np.ndarray, k: int) -> None:
    harness.compare_with_peers(
        f"divisive, {len(data):,} × {data.shape[1]}, k={k}",
        lambda: harness.client.post_npy("/cluster", data, method="divisive", k=k)["labels"],
        {"BisectingKMeans": lambda: BisectingKMeans(k, random_state=0).fit(data).labels_},
        1,
        score_result=lambda labels: compute_distortion(data, labels),
    )
