"""k-means on other shapes, kinds of data and interfaces, at `effort=fast`"""

import compileall
import io
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from scipy.cluster.hierarchy import fcluster
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score
from sklearn.preprocessing import normalize

import bregma
import bregma_service
from benchmarks import plain_script
from benchmarks.bench import Harness
from benchmarks.caller import NPY_MEDIA_TYPE, HttpClient
from benchmarks.data import compute_distortion, generate_mixture, generate_positive_mixture
from benchmarks.plain_script import compute_unsampled_faiss_labels, read_csv_matrix
from benchmarks.table import format_duration
from benchmarks.timing import measure_median_time


def run_suite(harness: Harness) -> None:
    generator = np.random.default_rng(7)
    datasets = {
        "10,000 × 13, k=2": (2, lambda: generate_mixture(10_000, 13, 2, seed=7)),
        "1,000,000 × 7, k=2": (2, lambda: generate_mixture(1_000_000, 7, 2, seed=7)),
        "40,000 × 5, k=4,000": (4000, lambda: generate_mixture(40_000, 5, 50, seed=7)),
        "500 × 20,000, k=8": (8, lambda: generate_mixture(500, 20_000, 8, separation=0.1, seed=7)),
        "300,000 × 1, k=8": (8, lambda: generator.normal(size=(300_000, 1))),
        "duplicates, 200,000 × 9, k=30": (
            30,
            lambda: generator.choice(generate_mixture(300, 9, 8), 200_000),
        ),
        "uniform noise, 100,000 × 4, k=100": (100, lambda: generator.random((100_000, 4))),
        "heavy tails, 100,000 × 11, k=20": (20, lambda: generator.standard_cauchy((100_000, 11))),
        "small integers, 100,000 × 6, k=40": (
            40,
            lambda: generator.integers(0, 4, (100_000, 6), "u1"),
        ),
    }
    for name, (k, generate_rows) in datasets.items():
        if harness.is_selected(name):
            rows = generate_rows()
            rows = rows.astype(np.float32) if rows.dtype == float else rows
            _compare_distortion(
                harness,
                name,
                rows,
                partial(_request_labels, harness, rows, k),
                _create_peers(rows, k),
            )
    if harness.is_selected(name := "float64, 100,000 × 33, k=60"):
        rows = generate_mixture(100_000, 33, 45, seed=7)
        _compare_distortion(
            harness,
            name,
            rows,
            partial(_request_labels, harness, rows, 60),
            _create_peers(rows, 60),
        )
    for row_count in (10_000, 100_000, 1_000_000):
        _benchmark_interfaces(harness, row_count)
    _benchmark_distances(harness)
    _benchmark_assign_and_evaluate(harness)
    _benchmark_cut(harness)
    _benchmark_growth(harness)


def _request_labels(harness, rows, k, **options):
    return harness.client.post_npy("/cluster", rows, k=k, effort="fast", **options)["labels"]


def _create_peers(rows, k):
    float32_rows = rows.astype(np.float32)
    return {
        "scikit-learn": lambda: KMeans(k, random_state=0).fit(float32_rows).labels_,
        "faiss": lambda: compute_unsampled_faiss_labels(float32_rows, k),
    }


def _compare_distortion(harness, case_name, rows, run_bregma, peers):
    harness.compare_with_peers(
        case_name, run_bregma, peers, 1, score_result=partial(compute_distortion, rows)
    )


def _benchmark_interfaces(harness, row_count):
    """Time each interface. With CSV input the peer also parses; otherwise it gets the matrix."""
    name, k = f"{row_count:,} × 19, k=25", 25
    rows = generate_mixture(row_count, 19, 40, seed=7).round(4).astype(np.float32)
    csv_path, fast_options = harness.temporary_directory / "rows.csv", {"k": k, "effort": "fast"}
    columns = {f"x{column_index}": column for column_index, column in enumerate(rows.T)}
    pyarrow.csv.write_csv(pyarrow.table(columns), csv_path)
    csv_bytes = csv_path.read_bytes()
    for package in (bregma, bregma_service):  # As installation does.
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)

    def parse_labels(output):
        return pyarrow.csv.read_csv(io.BytesIO(output))["label"].to_numpy()

    def run_command():
        return parse_labels(
            harness.run_cli("cluster", csv_path, "--k", k, "--effort", "fast", "--labels", "-")
        )

    def run_baseline_script():
        return parse_labels(
            subprocess.check_output([sys.executable, plain_script.__file__, csv_path, f"{k}"])
        )

    peers = _create_peers(rows, k)
    interfaces = {
        "Library": (lambda: bregma.k_means(rows, **fast_options).labels, peers),
        "`.npy`": (partial(_request_labels, harness, rows, k), peers),
        "JSON": (
            lambda: harness.client.post_json("/cluster", data=rows, **fast_options)["labels"],
            peers,
        ),
        "CSV": (
            lambda: harness.client.post_body("/cluster", "text/csv", csv_bytes, **fast_options)[
                "labels"
            ],
            {
                "pyarrow + faiss": lambda: compute_unsampled_faiss_labels(
                    read_csv_matrix(io.BytesIO(csv_bytes)), k
                )
            },
        ),
        "Command line on CSV, with its start": (
            run_command,
            {"a script of pyarrow + faiss": run_baseline_script},
        ),
    }
    for interface, (run_bregma, interface_peers) in interfaces.items():
        _compare_distortion(harness, f"{interface}, {name}", rows, run_bregma, interface_peers)


def _benchmark_distances(harness):
    """Compare each distance with Euclidean k-means, on transformed rows if a transform exists."""
    rows, k = generate_positive_mixture(60_000, 47, 30, seed=7).astype(np.float32), 30

    def whiten_rows(rows):
        return rows @ np.linalg.cholesky(np.linalg.inv(np.cov(rows.T))).astype(np.float32)

    transforms = {"cosine": normalize, "mahalanobis": whiten_rows}
    for distance in ("cosine", "mahalanobis", "kl", "itakura_saito", "norm_like"):
        transform = transforms.get(distance, np.asarray)
        harness.compare_with_peers(
            f"`{distance}`, 60,000 × 47, k={k}",
            partial(_request_labels, harness, rows, k, distance=distance),
            {
                "scikit-learn": lambda transform_rows=transform: KMeans(k, random_state=0).fit(
                    transform_rows(rows)
                )
            },
            1,
        )


def _benchmark_assign_and_evaluate(harness):
    rows, k = generate_mixture(200_000, 31, 200, seed=7).astype(np.float32), 200
    if not harness.is_selected("`/assign`, `/evaluate`, 200,000 × 31"):
        return
    response = harness.client.post_npy("/cluster", rows, k=k, effort="fast", include=["model"])
    labels, centers = np.array(response["labels"]), np.array(response["centers"], np.float32)
    peer_model = KMeans(k, init=centers, max_iter=1).fit(centers)
    with closing(HttpClient(harness.server.port, NPY_MEDIA_TYPE)) as npy_client:
        assignments = {
            "library": partial(bregma.k_means(centers, initial_centers=centers).model.assign, rows),
            "answered in JSON": lambda: harness.client.post_npy(
                "/assign", rows, model=response["model"]
            ),
            "answered in `.npy`": lambda: npy_client.post_npy(
                "/assign", rows, model=response["model"]
            ),
        }
        for name, run_bregma in assignments.items():
            peers = {"scikit-learn, labels only": lambda: peer_model.predict(rows)}
            harness.compare_with_peers(
                f"`/assign`, 200,000 × 31, k={k}, {name}", run_bregma, peers, 1
            )
    harness.compare_with_peers(
        f"`/evaluate`, 200,000 × 31, k={k}",
        lambda: harness.client.post_npy("/evaluate", rows, labels=labels),
        {
            "scikit-learn": lambda: (
                calinski_harabasz_score(rows, labels),
                davies_bouldin_score(rows, labels),
            )
        },
        1,
    )


def _benchmark_cut(harness):
    if harness.is_selected(case_name := "`/cut`, a tree of 100,000 rows, k=50"):
        linkage = np.array(
            bregma.merge_tree(generate_mixture(100_000, 2, 50, seed=7), 2).tree.linkage
        )
        peers = {"SciPy": lambda: fcluster(linkage, 50, "maxclust")}
        harness.compare_with_peers(
            case_name,
            lambda: harness.client.post_json("/cut", tree={"linkage": linkage}, k=50),
            peers,
            1,
        )


def _benchmark_growth(harness):
    """Check that 10 times the rows costs the expected factor, plus a third for cache effects."""
    cases = {
        "k-means, 19 columns": (100_000, 19, 10, {"k": 25, "effort": "fast"}),
        "k-means, 3 columns": (200_000, 3, 12, {"k": 25, "effort": "fast"}),
        "Ward, 2 columns": (30_000, 2, 12, {"k": 25, "method": "agglomerative"}),
        "Ward, 64 columns": (2_000, 64, 100, {"k": 25, "method": "agglomerative"}),
    }
    for name, (row_count, column_count, expected_factor, options) in cases.items():
        case_name = f"From {row_count:,} to {10 * row_count:,} rows, {name}"
        if not harness.is_selected(case_name):
            continue
        calls = [
            partial(
                harness.client.post_npy,
                "/cluster",
                generate_mixture(sample_size, column_count, 40, seed=7),
                **options,
            )
            for sample_size in (row_count, 10 * row_count)
        ]
        small_seconds, large_seconds = (measure_median_time(call)[0] for call in calls)
        memory_factor = harness.measure_peak_memory(calls[1]) / harness.measure_peak_memory(
            calls[0]
        )
        max_factor = expected_factor * 4 / 3
        harness.table.add_row(
            case_name,
            f"{format_duration(small_seconds)} to {format_duration(large_seconds)}",
            target=f"{max_factor:.0f} times the time",
            is_met=large_seconds <= max_factor * small_seconds and memory_factor <= 40 / 3,
            quality=f"{large_seconds / small_seconds:.1f} times the time, "
            f"{memory_factor:.1f} times the memory",
        )
