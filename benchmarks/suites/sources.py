"""Parquet sources, in one process and on Dask workers of one thread.

Timings cover whole requests: reading the files, clustering, the metrics and writing the labels.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.bench import Harness, read_process_memory
from benchmarks.caller import HttpClient
from benchmarks.data import compute_distortion, generate_mixture, sample_initial_centers
from benchmarks.table import format_duration
from benchmarks.timing import measure_time
from tests.dask_cluster import DaskCluster
from tests.live_server import LiveServer

COLUMN_COUNT, K = 16, 100
_ROWS_PER_FILE = 250_000
_MEMORY_LIMIT_BYTES = 1_500_000_000


def run_suite(harness: Harness) -> None:
    cases = {
        "4,000,000 × 16, k=100, 30 iterations, two workers against one": _benchmark_lloyd_scaling,
        "8,000,000 × 16, k=100, defaults, two workers against one": _benchmark_search_scaling,
        "4,000,000 × 16, k=100, one pass": _benchmark_iteration_time,
        "2,000,000 × 16, k=100, 20 iterations from one start, against dask-ml": _benchmark_dask_ml,
        "50,000,000 × 16, k=100, fast, two workers of 1.5 GB": _benchmark_dask_memory,
        "8,000,000 × 16, k=100, fast, no cluster, a job limit of 1 GB": _benchmark_local_memory,
    }
    for case_name, run_case in cases.items():
        if harness.is_selected(case_name):
            (harness.temporary_directory / "sources/rows").mkdir(parents=True)
            run_case(harness, case_name)
            shutil.rmtree(harness.temporary_directory / "sources")


def _write_source(harness: Harness, row_count: int) -> np.ndarray:
    """Write a float32 mixture of `K` Gaussians, one file at a time; return initial centers."""
    rng = np.random.default_rng(0)
    means = generate_mixture(K, COLUMN_COUNT, 1, separation=0).astype(np.float32)
    for file_index in range(row_count // _ROWS_PER_FILE):
        columns = rng.standard_normal((COLUMN_COUNT, _ROWS_PER_FILE), np.float32)
        columns += means.T[:, rng.integers(K, size=_ROWS_PER_FILE)]
        table = pa.table(
            {f"x{column_index}": column for column_index, column in enumerate(columns)}
        )
        path = harness.temporary_directory / f"sources/rows/{file_index:04}.parquet"
        parquet.write_table(table, path, use_dictionary=False)
    return sample_initial_centers(columns.T, K)


def _read_parquet_matrix(path: Path) -> np.ndarray:
    return np.column_stack(parquet.read_table(path).columns)


@contextmanager
def _start_service(
    harness: Harness, **settings: object
) -> Iterator[tuple[LiveServer, Callable[..., Any]]]:
    """Yield a server for the source directory, and a function that posts to its /cluster."""
    settings |= {
        "source_root": harness.temporary_directory / "sources",
        "max_request_seconds": 3600,
    }
    with (
        LiveServer(harness.temporary_directory / "source-server", **settings) as server,
        closing(HttpClient(server.port)) as client,
    ):
        yield (
            server,
            lambda source="rows", **options: client.post_json("/cluster", source=source, **options),
        )


@contextmanager
def _start_dask_cluster(
    harness: Harness, worker_count: int, memory_limit: str
) -> Iterator[DaskCluster]:
    with DaskCluster(harness.temporary_directory / "sources/.dask") as cluster:
        cluster.add_workers(worker_count, memory_limit)
        yield cluster


def _warm_up(request_clustering: Callable[..., Any]) -> None:
    """Make every process load its modules and kernels."""
    request_clustering("rows/0000.parquet", k=K, effort="fast")


def _benchmark_lloyd_scaling(harness: Harness, case_name: str) -> None:
    _benchmark_scaling(
        harness, case_name, initial_centers=_write_source(harness, 4_000_000), max_iterations=30
    )


def _benchmark_search_scaling(harness: Harness, case_name: str) -> None:
    _write_source(harness, 8_000_000)
    _benchmark_scaling(harness, case_name, k=K)


def _benchmark_scaling(harness: Harness, case_name: str, **options: Any) -> None:
    def measure_best_time() -> tuple[float, Any]:
        """Return the faster of two runs, since first-touch page faults are slow in a VM."""
        return min(
            (measure_time(lambda: request_clustering(**options)) for _ in range(2)),
            key=lambda measurement: measurement[0],
        )

    with (
        _start_dask_cluster(harness, 2, "8GB") as cluster,
        _start_service(harness, dask_scheduler=cluster.address) as (_, request_clustering),
    ):
        _warm_up(request_clustering)
        two_worker_seconds, two_worker_result = measure_best_time()
        cluster.kill_worker()
        one_worker_seconds, one_worker_result = measure_best_time()
    assert one_worker_result == two_worker_result
    peer_result = f"{format_duration(one_worker_seconds)} one worker"
    harness.table.add_row(
        case_name,
        format_duration(two_worker_seconds),
        peer_result,
        one_worker_seconds / two_worker_seconds,
        "1.7×",
        one_worker_seconds / two_worker_seconds >= 1.7,
        "the same bits",
    )


def _benchmark_iteration_time(harness: Harness, case_name: str) -> None:
    """Measure the time per iteration, from requests of 1 and of 21 iterations."""
    initial_centers = _write_source(harness, 4_000_000)

    def measure_iteration_time(
        variant: str, request_clustering: Callable[..., Any], source: str = "rows"
    ) -> None:
        _warm_up(request_clustering)
        (short_seconds, _), (long_seconds, result) = (
            measure_time(
                lambda iterations=iterations: request_clustering(
                    source, initial_centers=initial_centers, max_iterations=iterations
                )
            )
            for iterations in (1, 21)
        )
        harness.table.add_row(
            f"{case_name}, {variant}",
            format_duration((long_seconds - short_seconds) / (result["iterations"] - 1)),
        )

    with (
        _start_dask_cluster(harness, 2, "8GB") as cluster,
        _start_service(harness, dask_scheduler=cluster.address) as (_, request_clustering),
    ):
        measure_iteration_time("two workers, in memory", request_clustering)
        first_rows = parquet.read_table(harness.temporary_directory / "sources/rows/0000.parquet")[
            :16_384
        ]
        parquet.write_table(first_rows, harness.temporary_directory / "sources/few.parquet")
        measure_iteration_time(
            "two workers, only the first 16,384 rows", request_clustering, "few.parquet"
        )
        while cluster.workers:
            cluster.kill_worker()
        cluster.add_workers(2, "760MB")  # Fits the labels, but no cached shard.
        measure_iteration_time("two workers, streamed", request_clustering)


def _benchmark_dask_ml(harness: Harness, case_name: str) -> None:
    initial_centers = _write_source(harness, 2_000_000)
    bregma_options = {"initial_centers": initial_centers, "max_iterations": 20}
    _compare_with_dask_ml(
        harness,
        case_name,
        bregma_options,
        {"init": initial_centers.astype(np.float32), "max_iter": 20, "tol": 0},
    )


def _compare_with_dask_ml(
    harness: Harness, case_name: str, bregma_options: dict, dask_ml_options: dict
) -> None:
    import dask
    import dask.array as da
    from dask_ml.cluster import KMeans

    source_root = harness.temporary_directory / "sources"
    files = sorted(source_root.glob("rows/*"))
    data = np.concatenate([_read_parquet_matrix(file) for file in files])

    def read_matrix(path: Path) -> np.ndarray:  # Local, so it is pickled by value.
        return np.column_stack(parquet.read_table(path).columns)

    def fit_dask_ml(files: list[Path], **options: Any) -> np.ndarray:
        shape = _ROWS_PER_FILE, COLUMN_COUNT
        blocks = [
            da.from_delayed(dask.delayed(read_matrix)(file), shape, np.float32) for file in files
        ]
        # Without this reference, Dask would release the blocks before computing the labels.
        rows = da.concatenate(blocks).persist()
        return KMeans(K, **options).fit(rows).labels_.compute()

    def score_result(result: dict) -> float:
        return compute_distortion(
            data, parquet.read_table(source_root / result["labels_path"])["label"].to_numpy()
        )

    with (
        _start_dask_cluster(harness, 2, "8GB") as cluster,
        _start_service(harness, dask_scheduler=cluster.address) as (_, request_clustering),
        cluster.client() as client,
        dask.config.set(scheduler=client),
    ):
        _warm_up(request_clustering)
        fit_dask_ml(files[:2], init=data[:K], max_iter=1)
        harness.compare_with_peers(
            case_name,
            lambda: request_clustering(**bregma_options),
            {"dask-ml": lambda: fit_dask_ml(files, **dask_ml_options)},
            2,
            score_result=score_result,
            score_peer_result=lambda labels: compute_distortion(data, labels),
            tolerance=1e-6,  # dask-ml assigns in float32.
        )


def _benchmark_dask_memory(harness: Harness, case_name: str) -> None:
    _write_source(harness, 50_000_000)
    with (
        _start_dask_cluster(harness, 2, str(_MEMORY_LIMIT_BYTES)) as cluster,
        _start_service(harness, dask_scheduler=cluster.address, max_job_memory_bytes=10**9) as (
            server,
            request_clustering,
        ),
    ):
        dask_pids = [process.pid for process in (cluster.scheduler, *cluster.workers)]
        _check_memory_limit(harness, case_name, server, request_clustering, dask_pids)


def _benchmark_local_memory(harness: Harness, case_name: str) -> None:
    _write_source(harness, 8_000_000)
    with _start_service(harness, max_job_memory_bytes=10**9) as (server, request_clustering):
        _check_memory_limit(harness, case_name, server, request_clustering, [])


def _check_memory_limit(
    harness: Harness,
    case_name: str,
    server: LiveServer,
    request_clustering: Callable[..., Any],
    dask_pids: list[int],
) -> None:
    """Run one request, and compare each process's peak memory with `_MEMORY_LIMIT_BYTES`.

    Linux records the peak resident size (VmHWM), so no transient excess is missed.
    """
    pids = [server.process.pid, *(process.pid for process in server.get_descendants()), *dask_pids]
    start_time = time.perf_counter()
    result = request_clustering(k=K, effort="fast")
    seconds, peak_bytes = (
        time.perf_counter() - start_time,
        max(read_process_memory(pid, "VmHWM") for pid in pids),
    )
    labels = parquet.read_table(
        harness.temporary_directory / "sources" / result["labels_path"], columns=["label"]
    )
    assert np.bincount(labels["label"].to_numpy()).tolist() == result["sizes"]
    distortion_per_row = result["metrics"]["distortion"] / len(labels)
    bregma_result, quality = (
        f"{format_duration(seconds)}, {peak_bytes / 1e6:.0f} MB",
        f"distortion {distortion_per_row:.6g} a row",
    )
    harness.table.add_row(
        case_name,
        bregma_result,
        target="1500 MB",
        is_met=peak_bytes <= _MEMORY_LIMIT_BYTES,
        quality=quality,
    )
