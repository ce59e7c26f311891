"""Two replicas on PostgreSQL behind nginx, with one component failing at a time."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import workloads
from external_services import run_gateway, run_postgres
from live_server import (
    LiveServer,
    get_problem_code,
    is_running,
    read_response,
    start_request,
    wait_until,
)


@pytest.fixture(scope="module")
def shared_deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replicas")
    with ExitStack() as stack:
        database = stack.enter_context(run_postgres())
        settings = {"database_url": database.url, "data_dir": directory, "job_lease_seconds": 3}
        replicas = [LiveServer(directory / name, **settings) for name in "ab"]
        for replica in replicas:  # Concurrently, so that both run the migrations.
            replica.start()
            stack.callback(replica.stop)
        gateway, log = stack.enter_context(run_gateway([item.port for item in replicas]))
        yield SimpleNamespace(database=database, replicas=replicas, gateway=gateway, log=log)


@pytest.fixture
def deployment(shared_deployment):
    for replica in shared_deployment.replicas:
        if replica.process.poll() is not None:
            replica.start()
    for replica in shared_deployment.replicas:
        replica.wait_until_ready()
    return shared_deployment


def start_long_running_job(deployment):
    """The job's path, the replica that runs it, and the other one."""
    job = deployment.gateway.post("/jobs", **workloads.build_long_running_request()).headers[
        "location"
    ]
    runner, other = wait_until(
        lambda: [
            pair
            for pair in (deployment.replicas, deployment.replicas[::-1])
            if pair[0].get_metric("bregma_workers", state="busy")
        ]
    )[0]
    return job, runner, other


def test_gateway_passes_large_bodies_and_ids_and_logs_no_query(deployment):
    request = workloads.build_large_request()
    request["headers"]["X-Request-ID"] = "through-the-gateway"
    response = deployment.gateway.post("/cluster", **request)
    assert len(response.json()["labels"]) == 100_000
    assert response.headers["x-request-id"] == "through-the-gateway"
    assert get_problem_code(deployment.gateway.get("/metrics"), 404) == "not_found"
    lines = [json.loads(line) for line in deployment.log.read_text().splitlines()]
    assert "through-the-gateway" in [line["request_id"] for line in lines]
    assert "effort" not in deployment.log.read_text()
    assert not any(
        replica.find_log_records("Job storage is unavailable") for replica in deployment.replicas
    )


def test_job_is_cancelled_through_other_replica(deployment):
    job, runner, other = start_long_running_job(deployment)
    worker = runner.find_busiest_worker()
    assert other.client.delete(job).json()["status"] == "cancelled"
    wait_until(lambda: not is_running(worker), timeout_seconds=5)


def test_job_of_dead_replica_is_reassigned(deployment):
    job, runner, other = start_long_running_job(deployment)
    runner.stop(signal.SIGKILL)
    wait_until(lambda: deployment.gateway.get(job).json()["attempts"] == 2)
    other.wait_for_busy_workers(1)
    deployment.gateway.delete(job)


def test_stopping_one_replica_fails_no_request(deployment):
    with ThreadPoolExecutor(4) as executor:
        futures = [
            executor.submit(deployment.gateway.post, "/cluster", **workloads.build_medium_request())
            for _ in range(99)
        ]
        futures[10].result()
        assert deployment.replicas[0].stop() == 0
    assert {item.result().status_code for item in futures} == {200}


def test_without_database_cluster_works_and_no_job_is_lost(deployment):
    workers = [worker for replica in deployment.replicas for worker in replica.get_workers()]
    job = deployment.gateway.post(
        "/jobs", **workloads.build_medium_request(row_count=300_000)
    ).headers["location"]
    wait_until(lambda: deployment.gateway.get(job).json()["status"] == "running")
    for worker in workers:
        worker.suspend()
    deployment.database.crash()
    for worker in workers:
        worker.resume()
    assert get_problem_code(deployment.gateway.get(job), 503) == "storage_unavailable"
    assert get_problem_code(
        deployment.gateway.post("/jobs", **workloads.build_small_request()), 503
    )
    expected = deployment.gateway.post(
        "/cluster", **workloads.build_medium_request(row_count=300_000)
    )
    assert expected.status_code == deployment.gateway.get("/health/ready").status_code == 200
    deployment.database.start()
    assert deployment.gateway.get(job, params={"wait": 60}).json()["status"] == "succeeded"
    assert deployment.gateway.get(f"{job}/result").content == expected.content


def test_gateway_errors_are_problem_documents(deployment):
    oversized = {"content": b"", "headers": {"Content-Length": str(2**30 + 1)}}
    response = read_response(start_request(deployment.gateway, "/cluster", **oversized))
    assert get_problem_code(response, 413) == "body_too_large"
    for replica in deployment.replicas:
        replica.stop()
    assert (
        get_problem_code(
            deployment.gateway.post("/cluster", **workloads.build_small_request()), 503
        )
        == "no_replica"
    )
