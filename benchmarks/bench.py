"""The benchmark harness: a live server, public datasets, timing comparisons and reporting."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.caller import HttpClient
from benchmarks.table import ResultTable, format_duration
from benchmarks.timing import measure_median_time
from tests.live_server import BREGMA, LiveServer, wait_until

BenchmarkCall = Callable[[], Any]


class Harness(ExitStack):
    """The resources that the suites share, released when the context exits."""

    def __init__(
        self, data_directory: Path | None, name_filter: str, peer_cache_path: Path | None
    ) -> None:
        super().__init__()
        self.data_directory = data_directory
        self.table = ResultTable()
        self.temporary_directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="bregma-"))
        )
        self._name_filter = name_filter.casefold()
        self._peer_cache_path = peer_cache_path
        self._cached_peer_results = (
            json.loads(peer_cache_path.read_text())
            if peer_cache_path and peer_cache_path.exists()
            else {}
        )

    def is_selected(self, case_name: str) -> bool:
        """Return whether `--only` selects `case_name`. Check it before generating large data."""
        return self._name_filter in case_name.casefold()

    def load_dataset(self, name: str, array_name: str = "X") -> np.ndarray | None:
        """Load `array_name` of a public dataset such as `mssc/skin`, or None without `--data`."""
        return (
            None
            if self.data_directory is None
            else np.load(self.data_directory / f"{name}.npz")[array_name]
        )

    @cached_property
    def server(self) -> LiveServer:
        """A server with default settings, started on first access."""
        server = self.enter_context(LiveServer(self.temporary_directory))
        wait_until(lambda: server.get_metric("bregma_workers") == len(server.get_workers()))
        return server

    @cached_property
    def client(self) -> HttpClient:
        """An HTTP client connected to `server`."""
        return self.enter_context(closing(HttpClient(self.server.port)))

    def run_cli(self, *arguments: object) -> bytes:
        """Run `bregma` with `arguments` in a subprocess, and return its standard output."""
        command = [*BREGMA, *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.temporary_directory, check=True, capture_output=True
        ).stdout

    def compare_with_peers(
        self,
        case_name: str,
        run_bregma: BenchmarkCall,
        peers: dict[str, BenchmarkCall],
        target_speedup: float | None = None,
        *,
        score_result: Callable[[Any], float] | None = None,
        score_peer_result: Callable[[Any], float] | None = None,
        score_name: str = "distortion",
        tolerance: float | None = None,
    ) -> None:
        """Time `run_bregma` and each of `peers`, and add a row comparing with the fastest peer.

        `score_result` scores a result, outside the timing; `score_peer_result` replaces it for
        peers whose results have another type. With `tolerance`, a lower score is better, and a
        score more than that fraction above the peer's misses the target.
        """
        if not self.is_selected(case_name):
            return
        _ = self.server  # Exclude server startup from the first call.
        seconds, score = self._measure_call(run_bregma, score_result)
        peer_results = {
            name: self._measure_peer(
                f"{case_name}: {name}", call, score_peer_result or score_result
            )
            for name, call in peers.items()
        }
        fastest_peer = min(peer_results, key=lambda name: peer_results[name][0])
        peer_seconds, peer_score = peer_results[fastest_peer]
        speedup = peer_seconds / seconds
        is_met = None if target_speedup is None else speedup >= target_speedup
        if tolerance is not None:
            is_met = is_met is not False and score <= peer_score + tolerance * abs(peer_score)
        self.table.add_row(
            case_name,
            format_duration(seconds),
            f"{format_duration(peer_seconds)} {fastest_peer}",
            speedup,
            "" if target_speedup is None else f"{target_speedup:g}×",
            is_met,
            f"{score_name} {score:.7g} against {peer_score:.7g}" if score_result else "",
        )

    def time_case(
        self, case_name: str, run_bregma: BenchmarkCall, max_seconds: float | None = None
    ) -> None:
        """Time `run_bregma` and add a row without a peer; `max_seconds` is the target."""
        if self.is_selected(case_name):
            seconds, _ = measure_median_time(run_bregma)
            target, is_met = (
                ("", None)
                if max_seconds is None
                else (format_duration(max_seconds), seconds <= max_seconds)
            )
            self.table.add_row(case_name, format_duration(seconds), target=target, is_met=is_met)

    def measure_peak_memory(self, call: BenchmarkCall) -> int:
        """Return the maximum rise in a worker's resident bytes during `call`. Linux only."""
        server = self.server
        old_workers = server.get_workers()
        for worker in old_workers:  # Workers retain freed memory, which would hide the rise.
            worker.kill()
        wait_until(lambda: len(set(server.get_workers()) - set(old_workers)) == len(old_workers))
        wait_until(lambda: server.get_metric("bregma_workers", state="idle") == len(old_workers))
        # Shared libraries count toward a worker's resident size only once it has accessed them.
        self.client.post_json("/cluster", data=[[0], [1], [3]], k=2)
        idle_bytes = {
            worker.pid: read_process_memory(worker.pid, "VmRSS") for worker in server.get_workers()
        }
        call()
        return max(
            read_process_memory(pid, "VmHWM") - baseline_bytes
            for pid, baseline_bytes in idle_bytes.items()
        )

    def check_peak_memory(self, case_name: str, call: BenchmarkCall, max_bytes: float) -> None:
        """Add a row that compares `measure_peak_memory(call)` with `max_bytes`."""
        if self.is_selected(case_name):
            peak_bytes = self.measure_peak_memory(call)
            target = f"{max_bytes / 1e6:.0f} MB"
            self.table.add_row(
                case_name,
                f"{peak_bytes / 1e6:.0f} MB",
                target=target,
                is_met=peak_bytes <= max_bytes,
            )

    def _measure_call(
        self, call: BenchmarkCall, score_result: Callable[[Any], float] | None
    ) -> tuple[float, float]:
        """Return the median seconds of `call` and the score of its result."""
        seconds, result = measure_median_time(call)
        return seconds, float(score_result(result)) if score_result else 0.0

    def _measure_peer(
        self, cache_key: str, call: BenchmarkCall, score_result: Callable[[Any], float] | None
    ) -> tuple[float, float]:
        """Return `_measure_call` for a peer, through the `--peer-cache` file if there is one."""
        if self._peer_cache_path is None:
            return self._measure_call(call, score_result)
        if cache_key not in self._cached_peer_results:
            self._cached_peer_results[cache_key] = self._measure_call(call, score_result)
            self._peer_cache_path.write_text(json.dumps(self._cached_peer_results, indent=1))
        return tuple(self._cached_peer_results[cache_key])


def read_process_memory(pid: int, field: str) -> int:
    """Return a memory `field` of /proc/`pid`/status, such as VmRSS, in bytes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024
