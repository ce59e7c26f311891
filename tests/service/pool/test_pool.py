"""The worker pool under crashes, timeouts, client disconnects and overload."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import workloads
from live_server import (
    LiveServer,
    get_problem_code,
    is_running,
    read_response,
    start_request,
    wait_until,
)


@pytest.fixture(scope="module")
def single_slot_server(tmp_path_factory):
    with LiveServer(
        tmp_path_factory.mktemp("pool"), workers=1, max_waiting_requests=3
    ) as live_server:
        yield live_server


@pytest.fixture
def server(single_slot_server):
    """Every test must leave all three workers idle and nothing reserved."""
    wait_until(lambda: single_slot_server.get_metric("bregma_workers", state="idle") == 3)
    yield single_slot_server
    wait_until(lambda: single_slot_server.get_metric("bregma_workers", state="idle") == 3)
    assert len(single_slot_server.get_workers()) == 3
    for gauge in ("waiting_tasks", "reserved_memory_bytes", "buffered_body_bytes"):
        assert single_slot_server.get_metric(f"bregma_{gauge}") == 0


def test_killed_worker_fails_only_its_own_request(server):
    expected = server.client.post("/cluster", **workloads.build_large_request()).content
    killed_request = start_request(
        server.client, "/cluster", **workloads.build_long_running_request()
    )
    server.wait_for_busy_workers(1)
    waiting = start_request(server.client, "/cluster", **workloads.build_large_request())
    server.find_busiest_worker().kill()
    assert get_problem_code(read_response(killed_request), 503) == "worker_lost"
    assert read_response(waiting).content == expected


def test_idle_worker_deaths_fail_no_request(server):
    for _ in range(3):
        workers = server.get_workers()
        for worker in workers:
            worker.suspend()  # The request goes to a worker that never starts it.
        request = start_request(server.client, "/cluster", **workloads.build_small_request())
        server.wait_for_busy_workers(1)
        for worker in workers:
            worker.kill()
        assert read_response(request).status_code == 200
        wait_until(lambda: server.get_metric("bregma_workers", state="idle") == 3)


def test_server_recovers_when_all_descendants_are_killed(server):
    for process in server.get_descendants():
        process.kill()
    assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200


def test_fork_server_has_one_thread_and_logs_no_warning(server):
    assert server.get_workers()[0].parent().num_threads() == 1
    assert "fork" not in server.log_path.read_text()


def test_client_disconnect_stops_worker(server):
    with start_request(server.client, "/cluster", **workloads.build_long_running_request()):
        server.wait_for_busy_workers(1)
        worker = server.find_busiest_worker()
    wait_until(lambda: not is_running(worker), timeout_seconds=5)


def test_single_task_uses_multiple_cores(server):
    with start_request(server.client, "/cluster", **workloads.build_long_running_request()):
        server.wait_for_busy_workers(1)
        worker = server.find_busiest_worker()
        expected_thread_count = min(2, len(worker.cpu_affinity()))
        wait_until(
            lambda: (
                sum(thread.user_time > 0.05 for thread in worker.threads()) >= expected_thread_count
            )
        )


def test_quick_requests_bypass_long_requests_with_small_bodies(server):
    blockers = [
        start_request(
            server.client, "/cluster", **workloads.build_long_running_request(row_count=8000)
        )
        for _ in range(4)
    ]
    for _ in range(20):
        assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200
    wait_until(lambda: server.get_metric("bregma_waiting_tasks", lane="long") == 3)
    assert server.get_metric("bregma_workers", state="busy") == 1
    assert (
        get_problem_code(server.client.post("/cluster", **workloads.build_large_request()), 503)
        == "overloaded"
    )
    assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200
    for blocker in blockers:
        blocker.close()


def test_jobs_do_not_starve_large_requests(server):
    jobs = [
        server.client.post("/jobs", **workloads.build_long_running_request()).headers["location"]
        for _ in "ab"
    ]
    server.wait_for_busy_workers(1)
    assert server.client.post("/cluster", **workloads.build_large_request()).status_code == 200
    assert [server.client.get(job).json()["status"] for job in jobs] == ["running", "queued"]
    for job in reversed(jobs):
        server.client.delete(job)


def test_overload_gives_only_correct_results_or_503(server):
    request = workloads.build_medium_request()
    expected = server.client.post("/cluster", **request).content
    with ThreadPoolExecutor(30) as executor:
        responses = list(
            executor.map(lambda _: server.client.post("/cluster", **request), range(120))
        )
    rejected = [response for response in responses if response.content != expected]
    assert 0 < len(rejected) < len(responses)
    assert {get_problem_code(response, 503) for response in rejected} == {"overloaded"}


def test_request_queue_and_job_timeouts_are_enforced(start_server):
    server = start_server(
        workers=1, max_request_seconds=2, max_wait_seconds=0.3, max_job_seconds=0.3
    )
    slow_request = start_request(
        server.client, "/cluster", **workloads.build_long_running_request()
    )
    server.wait_for_busy_workers(1)
    assert (
        get_problem_code(server.client.post("/cluster", **workloads.build_large_request()), 503)
        == "overloaded"
    )
    response = read_response(slow_request)
    assert get_problem_code(response, 504) == "time_limit"
    assert "/jobs" in response.json()["detail"]

    job = server.client.post("/jobs", **workloads.build_long_running_request()).headers["location"]
    assert server.client.get(job, params={"wait": 30}).json()["error"]["code"] == "time_limit"
    assert get_problem_code(server.client.get(f"{job}/result"), 504) == "time_limit"


def test_memory_is_admitted_across_requests_and_jobs(start_server):
    per_job_limits = {"max_job_memory_bytes": 2**32, "max_decompressed_bytes": 2**32}
    server = start_server(workers=2, max_total_memory_bytes=10**6, **per_job_limits)
    job = server.client.post("/jobs", **workloads.build_long_running_request()).headers["location"]
    server.wait_for_busy_workers(1)
    # One request waits due to its body size, the other due to its worker's memory estimate.
    by_size = start_request(server.client, "/cluster", **workloads.build_large_request())
    by_estimate = start_request(server.client, "/cluster", **workloads.build_compressed_request())
    wait_until(lambda: server.get_metric("bregma_waiting_tasks", lane="long") == 2)
    assert server.get_metric("bregma_workers", state="busy") == 1
    assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200
    server.client.delete(job)
    assert read_response(by_size).status_code == read_response(by_estimate).status_code == 200


def test_processes_exit_when_stopped_during_compilation(tmp_path):
    server = LiveServer(tmp_path, cache_dir=tmp_path / "empty")
    server.start()
    try:
        wait_until(lambda: server.find_log_records("Compiling"), timeout_seconds=60)
        assert server.client.get("/health/live").status_code == 200
        assert get_problem_code(server.client.get("/health/ready"), 503) == "warming_up"
        compilers = server.get_descendants()
    finally:
        assert server.stop() == 0
    wait_until(lambda: not any(map(is_running, compilers)), timeout_seconds=5)


def test_requests_wait_for_startup_beyond_queue_timeout(tmp_path):
    server = LiveServer(tmp_path, workers=1, max_wait_seconds=2)
    server.start()
    try:
        (fork_server,) = server.get_descendants()
        fork_server.suspend()
        connection = start_request(server.client, "/cluster", **workloads.build_small_request())
        wait_until(lambda: server.get_metric("bregma_waiting_tasks") == 1)
        time.sleep(2.5)
        assert get_problem_code(server.client.get("/health/ready"), 503) == "warming_up"
        fork_server.resume()
        assert read_response(connection).status_code == 200
    finally:
        server.stop()


def test_fork_server_dies_with_server_during_compilation(tmp_path):
    server = LiveServer(tmp_path, cache_dir=tmp_path / "empty")
    server.start()
    try:
        wait_until(lambda: len(server.get_descendants()) > 1, timeout_seconds=60)
        processes = server.get_descendants()
    finally:
        server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, processes)), timeout_seconds=5)


def test_suspended_workers_die_with_server(start_server):
    server = start_server()
    with start_request(server.client, "/cluster", **workloads.build_long_running_request()):
        server.wait_for_busy_workers(1)
        server.find_busiest_worker().suspend()
        processes = server.get_descendants()
        server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, processes)), timeout_seconds=5)


def test_output_of_aborted_worker_is_logged_as_json(start_server):
    server = start_server(workers=1, environment={"PYTHONFAULTHANDLER": "1"})
    connection = start_request(server.client, "/cluster", **workloads.build_long_running_request())
    server.wait_for_busy_workers(1)
    worker = server.find_busiest_worker()
    worker.rlimit(psutil.RLIMIT_CORE, (0, 0))
    worker.send_signal(signal.SIGABRT)
    assert get_problem_code(read_response(connection), 503) == "worker_lost"
    server.stop()
    records = [json.loads(line) for line in server.log_path.read_text().splitlines()]
    assert "Fatal Python error: Aborted" in [record.get("text") for record in records]


def test_sigterm_to_all_processes_does_not_consume_job_attempt(start_server):
    server = start_server(workers=1, drain_seconds=1, max_job_attempts=1)
    job_path = server.client.post("/jobs", **workloads.build_long_running_request()).headers[
        "location"
    ]
    server.wait_for_busy_workers(1)
    for process in server.get_descendants():
        process.terminate()
    assert server.client.post("/cluster", **workloads.build_large_request()).status_code == 200
    assert server.stop() == 0
    assert [record["event"] for record in server.find_log_records("Job")] == [
        "accepted",
        "handed_back",
    ]
    assert not server.find_log_records("A worker died")
    server.start()
    wait_until(lambda: server.get_metric("bregma_workers", state="busy") == 1, timeout_seconds=60)
    assert server.client.get(job_path).json()["status"] == "running"


def test_one_client_cannot_fill_queue_or_delay_another(start_server):
    server = start_server(workers=1, api_keys="a,b", max_waiting_requests=2)
    server.client.headers["Authorization"] = "Bearer a"
    connections = []
    for waiting_count in range(3):
        connections.append(
            start_request(server.client, "/cluster", **workloads.build_long_running_request())
        )
        server.wait_for_busy_workers(1)
        wait_until(lambda count=waiting_count: server.get_metric("bregma_waiting_tasks") == count)
    running, waiting, evicted = connections
    assert (
        get_problem_code(server.client.post("/cluster", **workloads.build_large_request()), 503)
        == "overloaded"
    )
    server.client.headers["Authorization"] = "Bearer b"
    other_client = start_request(server.client, "/cluster", **workloads.build_large_request())
    assert get_problem_code(read_response(evicted), 503) == "overloaded"
    running.close()
    assert read_response(other_client).status_code == 200
    waiting.close()


def test_sigterm_drains_running_requests_and_rejects_new_ones(start_server):
    server = start_server(drain_seconds=3)
    wait_until(
        lambda: server.get_metric("bregma_workers", state="idle") == len(server.get_workers())
    )
    processes = server.get_descendants()
    for worker in (workers := server.get_workers()):
        worker.suspend()
    finishing = start_request(server.client, "/cluster", **workloads.build_large_request())
    server.wait_for_busy_workers(1)
    long_request = start_request(
        server.client, "/cluster", **workloads.build_long_running_request()
    )
    wait_until(lambda: server.get_metric("bregma_buffered_body_bytes") > 14e6)
    signalled = time.monotonic()
    server.process.terminate()
    wait_until(lambda: server.client.get("/health/ready").status_code == 503)
    assert (
        get_problem_code(server.client.post("/cluster", **workloads.build_small_request()), 503)
        == "draining"
    )
    assert server.client.get("/health/live").status_code == 200
    for worker in workers:
        worker.resume()
    assert read_response(finishing).status_code == 200
    assert get_problem_code(read_response(long_request), 503) == "draining"
    assert time.monotonic() - signalled >= 3
    assert server.process.wait(20) == 0
    assert not any(map(is_running, processes))
