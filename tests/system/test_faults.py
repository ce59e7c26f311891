"""Accepted jobs survive the death of any process, at any moment."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache

import httpx
import psutil
import pytest

import workloads
from external_services import run_gateway, run_postgres
from live_server import LiveServer, is_running, wait_until

JOB_COUNT = 200
REQUEST_KIND_COUNT = 20
KEY = {"Authorization": "Bearer key"}


@cache
def build_request(kind: int) -> workloads.Request:
    """Some are large enough to be spooled to a file."""
    return workloads.build_medium_request(kind, row_count=20_000 if kind % 8 == 0 else 3000)


def send_with_retries(client: httpx.Client, method: str, path: str, **request) -> httpx.Response:
    """Send a request, retrying after a 503 or a transport error."""
    request["headers"] = request.get("headers", {}) | KEY

    def try_request() -> httpx.Response | None:
        with suppress(httpx.TransportError):
            response = client.request(method, path, **request)
            return None if response.status_code == 503 else response

    return wait_until(try_request, timeout_seconds=120, interval_seconds=0.1)


def submit_job(client: httpx.Client, job_index: int) -> str:
    request = build_request(job_index % REQUEST_KIND_COUNT)
    headers = request["headers"] | {"Idempotency-Key": str(job_index)}
    response = send_with_retries(client, "POST", "/jobs", **request | {"headers": headers})
    assert response.status_code == 202, response.text
    return response.json()["id"]


class FaultInjector:
    def __init__(self, replicas: list[LiveServer]) -> None:
        self._replicas = replicas
        self._random = random.Random(0)
        self.processes: set[psutil.Process] = set()

    def _await_work(self, replica: LiveServer) -> None:
        """Sleep for a random delay, then wait up to 0.5 s for a busy worker."""
        time.sleep(self._random.uniform(0, 0.15))
        with suppress(TimeoutError):
            wait_until(
                lambda: replica.get_metric("bregma_workers", state="busy"), timeout_seconds=0.5
            )
        self.processes.update(replica.get_descendants())

    def kill_workers(self) -> None:
        replica = self._random.choice(self._replicas)
        self._await_work(replica)
        for worker in replica.get_workers():
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    def kill_servers(self, targets: list[LiveServer]) -> None:
        for replica in targets:
            self._await_work(replica)
            replica.stop(signal.SIGKILL)
        for replica in targets:
            replica.start()
            replica.client.headers.update(KEY)
        for replica in targets:
            replica.wait_until_ready()


@pytest.mark.parametrize("deployment", ["one server on SQLite", "nginx, two replicas, PostgreSQL"])
def test_every_accepted_job_gives_result_identical_to_fault_free_run(tmp_path, deployment):
    data, temp_directory = tmp_path / "data", tmp_path / "scratch"
    temp_directory.mkdir()
    settings = {
        "data_dir": data,
        "api_keys": "key",
        "job_lease_seconds": 2,
        "max_job_attempts": 50,
        "environment": {"TMPDIR": str(temp_directory)},
    }
    with ExitStack() as stack:
        if replicated := "nginx" in deployment:
            settings["database_url"] = stack.enter_context(run_postgres()).url
        replicas = [LiveServer(tmp_path / name, **settings) for name in "ab"[: 1 + replicated]]
        for replica in replicas:
            stack.enter_context(replica).client.headers.update(KEY)
        client = (
            stack.enter_context(run_gateway([replica.port for replica in replicas]))[0]
            if replicated
            else stack.enter_context(httpx.Client(base_url=replicas[0].url, timeout=120))
        )
        expected = [
            send_with_retries(client, "POST", "/cluster", **build_request(k))
            for k in range(REQUEST_KIND_COUNT)
        ]
        assert {response.status_code for response in expected} == {200}

        # Each batch is still being submitted and run while faults are injected.
        injector, submissions = FaultInjector(replicas), []

        def await_results(count: int) -> None:
            wait_until(
                lambda: len(list(data.glob("jobs/*/result-*[0-9].sha256"))) >= count,
                timeout_seconds=120,
            )

        with ThreadPoolExecutor(3) as executor:
            for batch, start_index in enumerate(range(0, JOB_COUNT, 20)):
                submissions += [
                    executor.submit(submit_job, client, start_index + n) for n in range(20)
                ]
                await_results(start_index)
                injector.kill_workers()
                if batch % 3 == 1:
                    injector.kill_servers(replicas if batch == 7 else [replicas[-(batch % 2)]])
                await_results(start_index + 8)
                injector.kill_workers()
        jobs = [submission.result() for submission in submissions]

        attempts = Counter()
        for job_index, job in enumerate(jobs):
            state = send_with_retries(client, "GET", f"/jobs/{job}?wait=100").json()
            assert state["status"] == "succeeded", state
            attempts[state["attempts"]] += 1
            result = send_with_retries(client, "GET", f"/jobs/{job}/result")
            assert result.content == expected[job_index % REQUEST_KIND_COUNT].content
        print("Jobs by their attempts:", dict(attempts))
        assert JOB_COUNT - attempts[1] >= 3, "Too few faults interrupted a running job"

        # One result for each job, and nothing else: no request, no part, no second job.
        expected_ids = sorted(jobs * 2)  # The result and its checksum.
        wait_until(lambda: sorted(p.parent.name for p in data.glob("jobs/*/*")) == expected_ids)
        wait_until(lambda: len(list(data.glob("jobs/*"))) == JOB_COUNT)
        for replica in replicas:
            injector.processes.update(replica.get_descendants())
    wait_until(lambda: not any(map(is_running, injector.processes)), timeout_seconds=5)
    assert list(temp_directory.iterdir()) == []
