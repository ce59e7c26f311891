"""A real Dask scheduler and one-thread worker processes, on loopback only."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Self

import dask
from distributed import Client, Security

_COMM = dask.config.get("distributed.comm")
_DASK = (sys.executable, "-m", "dask")
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class DaskCluster:
    """Use as a context manager. `environment` and `protocol` go to every process."""

    def __init__(
        self, directory: Path, protocol: str = "tcp", environment: dict[str, str] | None = None
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._protocol = directory, protocol
        self._environment = os.environ | {"OMP_NUM_THREADS": "1"} | (environment or {})
        comm = dask.config.collect_env(environment or {}).get("distributed", {}).get("comm", {})
        with dask.config.set({"distributed.comm": dask.config.merge(_COMM, comm)}):
            self._options = {"security": Security(), "set_as_default": False, "timeout": 60}
        self.workers: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        scheduler_file = self._directory / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", "--port", "0", "--scheduler-file", str(scheduler_file)
        )
        try:
            with Client(scheduler_file=str(scheduler_file), **self._options):
                self.address = json.loads(scheduler_file.read_text())["address"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def client(self) -> Client:
        return Client(self.address, **self._options)

    def add_workers(self, worker_count: int, memory_limit: str = "auto") -> None:
        """Start workers without a nanny, so killed workers do not restart, and wait for them."""
        options = ("--no-nanny", "--nthreads", "1", "--memory-limit", memory_limit)
        directory = ("--local-directory", str(self._directory), "--death-timeout", "30")
        self.workers += [
            self._start("worker", self.address, *options, *directory) for _ in range(worker_count)
        ]
        with self.client() as client:
            client.wait_for_workers(len(self.workers), timeout=60)

    def kill_worker(self) -> None:
        """Kill the oldest worker."""
        worker = self.workers.pop(0)
        worker.kill()
        worker.wait()

    def _start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self._directory / "dask.log").open("a") as log:
            return subprocess.Popen(
                [*_DASK, *arguments, *_LOOPBACK, "--protocol", self._protocol],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
