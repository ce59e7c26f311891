"""Trees and pair scores: the whole HTTP call against peers in the calling process."""

import fastcluster
import numpy as np
import quitefastmst
from scipy.spatial.distance import pdist
from sklearn.cluster import BisectingKMeans
from sklearn.metrics import silhouette_score

import bregma
from benchmarks.bench import BenchmarkCall, Harness
from benchmarks.data import compute_distortion, generate_mixture

SCIPY_METRIC_NAMES = {"manhattan": "cityblock", "squared_euclidean": "sqeuclidean"}
# With more columns, fastcluster's matrix method is faster than its vector method.
MAX_VECTOR_COLUMNS = 32


def run_suite(harness: Harness) -> None:
    for linkage, row_count, column_count, target_speedup in [
        ("ward", 50_000, 2, 10),
        ("ward", 15_000, 16, 3),
        ("ward", 10_000, 128, 3),
        ("complete", 10_000, 128, 3),
        ("average", 10_000, 128, 3),
        ("complete", 15_000, 16, 2),
        ("average", 15_000, 16, 2),
        ("centroid", 15_000, 16, 2),
        ("single", 10_000, 128, 3),
    ]:
        compare_trees(
            harness,
            "mixture",
            generate_mixture(row_count, column_count, 20),
            linkage,
            target_speedup,
        )
    compare_spanning_trees(harness, "mixture", generate_mixture(500_000, 2, 20))
    _benchmark_fingerprints(harness)
    _benchmark_divisive(harness)
    compare_silhouettes(harness, 15_000, 16, 20, 3)
    million_rows = generate_mixture(1_000_000, 2, 100, separation=10)
    for linkage in ("ward", "single"):
        call = _create_tree_request(harness, million_rows, linkage)
        harness.time_case(f"{linkage}, 1,000,000 × 2", call)
        harness.check_peak_memory(f"{linkage}, 1,000,000 × 2, memory", call, 1e9)


def compare_trees(
    harness: Harness,
    dataset_name: str,
    data: np.ndarray,
    linkage: str,
    target_speedup: float,
    distance: str = "euclidean",
    **options: float,
) -> None:
    """Compare with the fastest peer for this tree. The sum of heights checks that they agree."""
    distance_suffix = "" if distance == "euclidean" else f" under {distance}"
    harness.compare_with_peers(
        f"{linkage}{distance_suffix}, {dataset_name} {len(data):,} × {data.shape[1]}",
        _create_tree_request(harness, data, linkage, distance=distance, **options),
        _select_fastest_peer(data, linkage, distance, options),
        target_speedup,
        score_result=_sum_heights,
        score_peer_result=np.sum,
        score_name="sum of heights",
    )


def _select_fastest_peer(
    data: np.ndarray, linkage: str, distance: str, options: dict
) -> dict[str, BenchmarkCall]:
    metric = SCIPY_METRIC_NAMES.get(distance, distance)
    if (linkage, distance) == ("single", "euclidean"):
        return {"quitefastmst": lambda: quitefastmst.mst_euclid(data)[0]}

    def run_vector_method() -> np.ndarray:
        fastcluster_metric = metric.replace("chebyshev", "chebychev")
        return fastcluster.linkage_vector(data, linkage, fastcluster_metric)[:, 2]

    def run_matrix_method() -> np.ndarray:
        distances = pdist(data, metric, **options)
        return fastcluster.linkage(distances, linkage, preserve_input=False)[:, 2]

    has_few_columns = data.shape[1] <= MAX_VECTOR_COLUMNS
    if linkage in ("single", "ward", "centroid", "median") and has_few_columns and not options:
        return {"fastcluster vector": run_vector_method}
    return {"fastcluster": run_matrix_method}


def compare_spanning_trees(harness: Harness, dataset_name: str, data: np.ndarray) -> None:
    """Compare library calls, since serializing the tree can take longer than the peer's run."""
    harness.compare_with_peers(
        f"single, {dataset_name} {len(data):,} × {data.shape[1]}, library call",
        lambda: bregma.merge_tree(data, 20, linkage="single").tree.linkage[:, 2],
        {"quitefastmst": lambda: quitefastmst.mst_euclid(data)[0]},
        1,
        score_result=np.sum,
        score_name="sum of heights",
    )


def compare_silhouettes(
    harness: Harness,
    row_count: int,
    column_count: int,
    k: int,
    target_speedup: float,
    distance: str = "euclidean",
) -> None:
    data, labels = generate_mixture(row_count, column_count, 20), np.arange(row_count) % k
    options = {"labels": labels, "include": ["silhouette"], "distance": distance}
    harness.compare_with_peers(
        f"silhouette under {distance}, {row_count:,} × {column_count}, k={k:,}",
        lambda: harness.client.post_npy("/evaluate", data, **options),
        {"scikit-learn": lambda: silhouette_score(data, labels, metric=distance)},
        target_speedup,
        score_result=lambda response: response["metrics"]["silhouette"],
        score_peer_result=float,
        score_name="silhouette",
    )


def _create_tree_request(
    harness: Harness, data: np.ndarray, linkage: str, **options: object
) -> BenchmarkCall:
    return lambda: harness.client.post_npy(
        "/cluster", data, method="agglomerative", linkage=linkage, k=20, **options
    )


def _sum_heights(response: dict) -> float:
    return sum(merge[2] for merge in response["tree"]["linkage"])


def _benchmark_fingerprints(harness: Harness) -> None:
    bits = harness.load_dataset("tanimoto/hiv_morgan1024")
    if bits is None:
        return
    hex_strings = [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
    harness.compare_with_peers(
        "average under tanimoto, 20,000 fingerprints of 1,024 bits",
        lambda: harness.client.post_json(
            "/cluster", fingerprints=hex_strings, method="agglomerative", k=20
        ),
        {"fastcluster": lambda: fastcluster.linkage(bits.astype(bool), "average", "jaccard")[:, 2]},
        25,
        score_result=_sum_heights,
        score_peer_result=np.sum,
        score_name="sum of heights (many ties)",
    )


def _benchmark_divisive(harness: Harness) -> None:
    data = generate_mixture(100_000, 32, 64)
    harness.compare_with_peers(
        "divisive, effort=fast, 100,000 × 32, k=64",
        lambda: harness.client.post_npy("/cluster", data, method="divisive", k=64, effort="fast")[
            "labels"
        ],
        {"BisectingKMeans": lambda: BisectingKMeans(64, random_state=0).fit(data).labels_},
        2,
        score_result=lambda labels: compute_distortion(data, labels),
        tolerance=0,
    )
