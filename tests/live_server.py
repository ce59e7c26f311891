"""A real `bregma serve` on a free loopback port, for tests and benchmarks."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

BREGMA = (sys.executable, "-m", "bregma_service")


def wait_until(
    condition: Callable[[], Any], timeout_seconds: float = 20, interval_seconds: float = 0.01
) -> Any:
    """Poll `condition` and return its first truthy value, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"{condition.__qualname__} was still false after {timeout_seconds} s"
            )
        time.sleep(interval_seconds)
    return value


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class LiveServer:
    """Use as a context manager. Keywords are settings: `max_rows=9` sets `BREGMA_MAX_ROWS`.

    `client` is an httpx client with the server's `url` as its base.
    """

    def __init__(
        self,
        directory: Path,
        *,
        command: Sequence[str] = BREGMA,
        environment: dict[str, str] | None = None,
        **settings: object,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.log_path = directory / "server.log"
        self._command = command
        settings = {"port": 0, "data_dir": directory / "data", **settings}
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("BREGMA_") or name == "BREGMA_CACHE_DIR"
        }
        self._environment |= {f"BREGMA_{name.upper()}": str(v) for name, v in settings.items()}
        self._environment |= environment or {}

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start listening. After a stop or a kill, it starts again on the same port."""
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*self._command, "serve"],
                cwd=self.directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.url: str = self._wait(lambda: self.find_log_records("Listening"))[0]["url"]
        self.port = httpx.URL(self.url).port
        self._environment["BREGMA_PORT"] = str(self.port)
        self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def wait_until_ready(self) -> None:
        self._wait(lambda: self.find_log_records("Ready"))

    def _wait(self, condition: Callable[[], Any]) -> Any:
        def check_condition() -> Any:
            if self.process.poll() is not None:
                raise RuntimeError(f"The server exited:\n{self.log_path.read_text()}")
            return condition()

        return wait_until(check_condition, timeout_seconds=300, interval_seconds=0.02)

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> int:
        """Signal the server and return its exit status."""
        with suppress(AttributeError):
            self.client.close()
        self.process.send_signal(stop_signal)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def find_log_records(self, message: str) -> list[dict[str, Any]]:
        """Return the log records whose message starts with `message`."""
        lines = self.log_path.read_text().split("\n")[:-1]
        records = (json.loads(line) for line in lines if line.startswith("{"))
        return [record for record in records if record["message"].startswith(message)]

    def get_descendants(self) -> list[psutil.Process]:
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if is_running(child)]

    def get_workers(self) -> list[psutil.Process]:
        """The processes that run tasks: the children of the fork server."""
        fork_servers = psutil.Process(self.process.pid).children()
        return [
            child for parent in fork_servers for child in parent.children() if is_running(child)
        ]

    def get_metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have this name and these labels."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def wait_for_busy_workers(self, worker_count: int) -> None:
        wait_until(lambda: self.get_metric("bregma_workers", state="busy") == worker_count)

    def find_busiest_worker(self) -> psutil.Process:
        """Return the worker that uses the most CPU time during 0.3 s."""
        initial_cpu_seconds = {worker: sum(worker.cpu_times()) for worker in self.get_workers()}
        time.sleep(0.3)
        return max(
            initial_cpu_seconds,
            key=lambda worker: sum(worker.cpu_times()) - initial_cpu_seconds[worker],
        )


def start_request(client: httpx.Client, path: str, **request: Any) -> socket.socket:
    """POST without waiting. Pass the socket to `read_response`, or close it to disconnect."""
    http_request = client.build_request("POST", path, **request)
    head = [
        b"POST %s HTTP/1.1" % http_request.url.raw_path,
        *map(b": ".join, http_request.headers.raw),
    ]
    connection = socket.create_connection(("127.0.0.1", http_request.url.port), timeout=60)
    connection.sendall(b"\r\n".join([*head, b"", http_request.read()]))
    return connection


def read_response(connection: socket.socket) -> httpx.Response:
    with connection, http.client.HTTPResponse(connection) as response:
        response.begin()
        return httpx.Response(
            response.status, headers=response.getheaders(), content=response.read()
        )


def get_problem_code(response: httpx.Response, status: int) -> str:
    """Assert that `response` is a problem document with `status`, and return its code."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert status != 503 or int(response.headers["retry-after"]) > 0
    problem = response.json()
    assert problem["status"] == status
    assert problem["detail"]
    return problem["code"]
