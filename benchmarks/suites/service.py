"""The service: whole calls, memory, and behaviour under load."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import psutil

from benchmarks import plain_service
from benchmarks.bench import Harness
from benchmarks.caller import HttpClient, encode_json
from benchmarks.data import compute_distortion, generate_mixture, sample_initial_centers
from benchmarks.load import generate_load
from benchmarks.table import format_duration
from benchmarks.timing import measure_time
from bregma_service.schemas.settings import Settings
from tests import workloads
from tests.live_server import LiveServer, is_running, wait_until

_SMALL_MATRIX = generate_mixture(150, 4, 3, separation=2).round(2)
_LARGE_SHAPES = [(500_000, 2, 100), (200_000, 16, 64), (100_000, 64, 256), (50_000, 384, 256)]


def run_suite(harness: Harness) -> None:
    for run_benchmark in (
        _benchmark_latency,
        _benchmark_throughput,
        _benchmark_peak_memory,
        _benchmark_busy_workers,
        _benchmark_overload,
        _benchmark_startup,
    ):
        run_benchmark(harness)


def _benchmark_latency(harness: Harness) -> None:
    cases = {
        f"JSON {row_count:,} × {column_count}, k={k}, fast": (
            row_count,
            column_count,
            k,
            target_speedup,
        )
        for row_count, column_count, k, target_speedup in [(150, 4, 3, 2), (200_000, 16, 64, 5)]
    }
    if not any(map(harness.is_selected, cases)):
        return
    with plain_service.run_server() as port, closing(HttpClient(port)) as baseline_client:
        baseline_client.post_json("/cluster", data=_SMALL_MATRIX, k=3)
        for case_name, (row_count, column_count, k, target_speedup) in cases.items():
            data = (
                _SMALL_MATRIX
                if row_count == len(_SMALL_MATRIX)
                else generate_mixture(row_count, column_count, k)
            )
            harness.compare_with_peers(
                case_name,
                partial(harness.client.post_json, "/cluster", data=data, k=k, effort="fast"),
                {
                    "FastAPI + scikit-learn": partial(
                        baseline_client.post_json, "/cluster", data=data, k=k
                    )
                },
                target_speedup,
                score_result=lambda result, data=data: compute_distortion(data, result["labels"]),
                tolerance=0.005,
            )


def _encode_small_request() -> bytes:
    return encode_json({"data": _SMALL_MATRIX, "k": 3, "effort": "fast"})


def _benchmark_throughput(harness: Harness) -> None:
    case_name = "Throughput, JSON 150 × 4, 16 callers"
    if not harness.is_selected(case_name):
        return

    def measure_request_rate(port: int, request_count: int) -> float:
        generate_load(port, _encode_small_request(), 16, request_count // 5)
        seconds, status_counts = generate_load(port, _encode_small_request(), 16, request_count)
        return status_counts[200] / seconds

    bregma_rate, baseline_rates = measure_request_rate(harness.server.port, 6000), {}
    for process_count in {1, len(os.sched_getaffinity(0))}:
        with plain_service.run_server(process_count) as port:
            generate_load(port, _encode_small_request(), 1, 1)
            time.sleep(1)  # Its other worker processes may still be starting.
            baseline_rates[process_count] = measure_request_rate(port, 1500)
    best_count = max(baseline_rates, key=baseline_rates.__getitem__)
    peer_result, speedup = (
        f"{baseline_rates[best_count]:,.0f}/s FastAPI + scikit-learn × {best_count}",
        bregma_rate / baseline_rates[best_count],
    )
    harness.table.add_row(
        case_name, f"{bregma_rate:,.0f}/s", peer_result, speedup, "3×", speedup >= 3
    )


def _benchmark_peak_memory(harness: Harness) -> None:
    for row_count, column_count, k in _LARGE_SHAPES:
        name = f"Peak memory over idle, {row_count:,} × {column_count}, k={k}"
        if not (harness.is_selected(f"{name}, fast") or harness.is_selected(f"{name}, Lloyd")):
            continue
        data = generate_mixture(row_count, column_count, k)
        lloyd_options = {"initial_centers": sample_initial_centers(data, k), "max_iterations": 50}
        for variant, options in {
            "fast": {"k": k, "effort": "fast"},
            "Lloyd": lloyd_options,
        }.items():
            call = partial(harness.client.post_npy, "/cluster", data, **options)
            harness.check_peak_memory(f"{name}, {variant}", call, 3 * data.nbytes)


def _benchmark_busy_workers(harness: Harness) -> None:
    health_case, small_request_case = "Busy cores: health, p99", "Busy cores: JSON 150 × 4, p99"
    cancellation_case = "Busy cores: cancelling frees one"
    if not any(map(harness.is_selected, (health_case, small_request_case, cancellation_case))):
        return
    server, worker_count = harness.server, Settings().workers
    client = server.client
    with ExitStack() as job_cleanup:
        for _ in range(worker_count):
            job_url = client.post("/jobs", **workloads.build_long_running_request()).headers[
                "location"
            ]
            job_cleanup.callback(client.delete, job_url)
        server.wait_for_busy_workers(worker_count)
        calls: dict[str, Callable[[], object]] = {
            health_case: lambda: client.get("/health/ready").raise_for_status(),
            small_request_case: partial(
                harness.client.post_json, "/cluster", data=_SMALL_MATRIX, k=3
            ),
        }
        for case_name, call in calls.items():
            latencies = []
            for _ in range(400):
                latencies.append(measure_time(call)[0])
                time.sleep(0.003)
            p99 = float(np.quantile(latencies, 0.99))
            harness.table.add_row(
                case_name, format_duration(p99), target="100 ms", is_met=p99 <= 0.1
            )
        workers = server.get_workers()

        def cancel_job() -> None:
            client.delete(job_url)
            wait_until(lambda: not all(map(is_running, workers)), interval_seconds=0.001)

        seconds, _ = measure_time(cancel_job)
        harness.table.add_row(
            cancellation_case, format_duration(seconds), target="1 s", is_met=seconds <= 1
        )


def _benchmark_overload(harness: Harness) -> None:
    status_case, memory_case = "10× overload: answers", "10× overload: growth over 100,000 requests"
    if not (harness.is_selected(status_case) or harness.is_selected(memory_case)):
        return
    max_waiting_requests = 32
    client_count = 10 * (max_waiting_requests + Settings().worker_process_count)
    with LiveServer(
        harness.temporary_directory / "overload", max_waiting_requests=max_waiting_requests
    ) as server:

        def measure_private_memory() -> int:
            processes = [psutil.Process(server.process.pid), *server.get_descendants()]
            memory_infos = (process.memory_info() for process in processes)
            return sum(memory_info.rss - memory_info.shared for memory_info in memory_infos)

        generate_load(server.port, _encode_small_request(), client_count, 10_000)
        initial_bytes = measure_private_memory()
        _, status_counts = generate_load(
            server.port, _encode_small_request(), client_count, 100_000
        )
        growth_bytes = measure_private_memory() - initial_bytes
    status_summary = ", ".join(
        f"{count:,} × {status}" for status, count in sorted(status_counts.items())
    )
    harness.table.add_row(
        status_case, status_summary, target="200 or 503", is_met=set(status_counts) == {200, 503}
    )
    harness.table.add_row(
        memory_case, f"{growth_bytes / 1e6:.1f} MB", target="10 MB", is_met=growth_bytes <= 10e6
    )


def _benchmark_startup(harness: Harness) -> None:
    cold_cache_settings = {"cache_dir": harness.temporary_directory / "empty-cache"}
    for case_name, settings, max_seconds in [
        ("First start", cold_cache_settings, 60),
        ("Later start", {}, 5),
    ]:
        if harness.is_selected(case_name):
            if not settings:
                _ = harness.server  # Populates the default kernel cache.
            with ExitStack() as exit_stack:
                server = LiveServer(harness.temporary_directory / "start", **settings)
                seconds, _ = measure_time(partial(exit_stack.enter_context, server))
            harness.table.add_row(
                case_name,
                format_duration(seconds),
                target=f"{max_seconds} s",
                is_met=seconds <= max_seconds,
            )
