"""The jobs API, through a live server."""

import gzip
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import workloads
from live_server import get_problem_code, is_running, wait_until


def submit_job(client, request, key=None):
    headers = request.get("headers", {}) | ({"Idempotency-Key": key} if key else {})
    response = client.post("/jobs", **request | {"headers": headers})
    assert response.status_code == 202, response.text
    assert response.headers["location"] == f"/jobs/{response.json()['id']}"
    return response.headers["location"]


def wait_for_job(client, job):
    return client.get(job, params={"wait": 60}).json()


def list_job_files(server, job):
    return sorted(path.name for path in (server.directory / "data" / job[1:]).glob("*"))


@pytest.mark.parametrize(
    "payload",
    [
        workloads.build_small_request(),
        workloads.build_large_request(),
        workloads.build_small_request() | {"headers": {"Accept": "text/csv"}},
        {"files": {"file": ("a.csv", "x,y\n1,2\n1,3\n9,9\n")}, "data": {"options": '{"k": 2}'}},
    ],
    ids=["json", "large", "csv", "form"],
)
def test_job_result_matches_cluster_response(server, client, payload):
    job = submit_job(client, payload)
    state = wait_for_job(client, job)
    assert (state["status"], state["progress"], state["error"]) == ("succeeded", 1, None)
    direct, stored = client.post("/cluster", **payload), client.get(f"{job}/result")
    assert (stored.status_code, stored.content) == (200, direct.content)
    assert stored.headers["content-type"] == direct.headers["content-type"]
    as_csv = {"headers": payload.get("headers", {}) | {"Accept": "text/csv"}}
    assert (
        client.get(f"{job}/result", **as_csv).text
        == client.post("/cluster", **payload | as_csv).text
    )
    wait_until(lambda: all(name.startswith("result-1") for name in list_job_files(server, job)))

    assert client.delete(job).status_code == 200
    assert get_problem_code(client.get(job), 404) == "job_not_found"
    assert list_job_files(server, job) == []


def test_invalid_input_is_rejected_at_submission(client):
    payload = {"json": {"data": [[1, 2], [3]], "k": 1}}
    response = client.post("/jobs", **payload)
    assert (response.status_code, response.text) == (422, client.post("/cluster", **payload).text)


def test_error_during_clustering_fails_job(client):
    payload = {"json": {"data": [[1], [1], [2], [2]], "k": 3}}
    direct, job = client.post("/cluster", **payload), submit_job(client, payload)
    state = wait_for_job(client, job)
    assert (state["status"], state["error"]["detail"]) == ("failed", direct.json()["detail"])
    stored = client.get(f"{job}/result")
    assert (stored.status_code, stored.text) == (422, direct.text)


def test_job_supports_progress_long_polling_and_cancellation(server, client):
    job = submit_job(client, workloads.build_long_running_request(row_count=8000))
    wait_until(lambda: 0 < client.get(job).json()["progress"] < 1, timeout_seconds=60)
    assert client.get(job, params={"wait": 0.2}).json()["status"] == "running"
    assert get_problem_code(client.get(f"{job}/result"), 409) == "job_not_finished"
    worker = server.find_busiest_worker()
    with ThreadPoolExecutor() as executor:
        waiting = executor.submit(wait_for_job, client, job)
        assert client.delete(job).json()["status"] == "cancelled"
        assert waiting.result(10)["status"] == "cancelled"
    wait_until(lambda: not is_running(worker), timeout_seconds=5)
    assert get_problem_code(client.get(f"{job}/result"), 409) == "job_cancelled"
    assert list_job_files(server, job) == []


def test_idempotency_key_creates_one_job(server, client):
    directories = set((server.directory / "data/jobs").iterdir())
    with ThreadPoolExecutor(8) as executor:
        (job,) = set(
            executor.map(
                lambda _: submit_job(client, workloads.build_small_request(), "same"), range(8)
            )
        )
    assert len(set((server.directory / "data/jobs").iterdir()) - directories) == 1
    other = client.post(
        "/jobs", **workloads.build_small_request(1), headers={"Idempotency-Key": "same"}
    )
    assert get_problem_code(other, 422) == "idempotency_key_reused"
    wait_for_job(client, job)
    client.delete(job)
    assert submit_job(client, workloads.build_small_request(1), "same") != job


def test_retry_may_have_new_boundary_or_gzip_timestamp(client):
    form = {"files": {"file": ("a.csv", "x\n1\n2\n9\n")}, "data": {"options": '{"k": 2}'}}
    assert submit_job(client, form, "form") == submit_job(client, form, "form")
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    body = json.dumps(workloads.build_small_request()["json"]).encode()
    first, second = ({"content": gzip.compress(body, mtime=t), "headers": headers} for t in (1, 2))
    assert submit_job(client, first, "gzip") == submit_job(client, second, "gzip")


def test_job_is_retried_up_to_max_attempts(start_server):
    server = start_server(workers=1, job_lease_seconds=2, max_job_attempts=2, drain_seconds=0)
    interrupted, queued = (
        submit_job(server.client, r)
        for r in (workloads.build_long_running_request(), workloads.build_small_request())
    )

    def await_attempt(number):
        wait_until(
            lambda: server.client.get(interrupted).json()["attempts"] == number, timeout_seconds=60
        )
        server.wait_for_busy_workers(1)

    await_attempt(1)
    assert server.stop(signal.SIGTERM) == 0  # A graceful stop does not count against the job.
    server.start()
    await_attempt(2)
    server.find_busiest_worker().kill()
    await_attempt(3)
    server.stop(signal.SIGKILL)
    server.start()
    assert wait_for_job(server.client, interrupted)["error"]["code"] == "attempts_exhausted"
    assert wait_for_job(server.client, queued)["status"] == "succeeded"


def test_queue_is_bounded_and_finished_jobs_expire(start_server):
    server = start_server(workers=1, max_queued_jobs=1, job_retention_seconds=2)
    client = server.client
    running = submit_job(client, workloads.build_long_running_request())
    wait_until(lambda: client.get(running).json()["status"] == "running")
    queued = submit_job(client, workloads.build_small_request())
    assert (
        get_problem_code(client.post("/jobs", **workloads.build_small_request()), 503)
        == "overloaded"
    )
    client.delete(running)
    assert wait_for_job(client, queued)["status"] == "succeeded"
    wait_until(lambda: client.get(queued).status_code == 404)
    wait_until(lambda: not any((server.directory / "data/jobs").iterdir()))


def test_unavailable_storage_rejects_only_jobs_until_recovery(start_server, tmp_path):
    (tmp_path / "blocked").touch()
    client = start_server(data_dir=tmp_path / "blocked" / "data").client
    assert (
        get_problem_code(client.post("/jobs", **workloads.build_small_request()), 503)
        == "storage_unavailable"
    )
    assert client.post("/cluster", **workloads.build_large_request()).status_code == 200
    assert client.get("/health/ready").status_code == 200
    (tmp_path / "blocked").unlink()
    assert (
        wait_for_job(client, submit_job(client, workloads.build_small_request()))["status"]
        == "succeeded"
    )


@pytest.mark.parametrize("media_type", ["text/csv", "text/html"])
def test_job_in_another_format_retains_its_json_result(client, media_type):
    request = {"json": {"data": [1, 2, 9], "k": 2, "include": ["model"]}}
    job = submit_job(client, request | {"headers": {"Accept": media_type}})
    wait_for_job(client, job)
    assert client.get(f"{job}/result").headers["content-type"].startswith(media_type)
    response = client.get(f"{job}/result", headers={"Accept": "application/json"})
    assert response.content == client.post("/cluster", **request).content
    assert "Accept" in response.headers["vary"]


@pytest.mark.parametrize("corruption", ["truncated", "changed", "deleted"])
def test_corrupt_result_is_reported(server, client, corruption):
    job = submit_job(client, workloads.build_small_request())
    wait_for_job(client, job)
    path = server.directory / "data" / job[1:] / "result-1"
    content = path.read_bytes()
    path.write_bytes(content[:20] if corruption == "truncated" else content.replace(b"1", b"2"))
    if corruption == "deleted":
        path.unlink()
    for accept in ("*/*", "text/csv", "text/html"):
        response = client.get(f"{job}/result", headers={"Accept": accept})
        assert get_problem_code(response, 500) == "corrupt_job_file"
        assert f"{job[1:]}/result-1" in response.json()["detail"]


def test_series_start_at_zero_and_replay_is_counted_once(start_server):
    server = start_server(workers=1)
    lines = server.client.get("/metrics").text.splitlines()
    assert 'bregma_jobs_total{event="failed"} 0.0' in lines
    assert 'bregma_worker_replacements_total{reason="died"} 0.0' in lines
    for path, methods in server.client.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            for status in route["responses"] if {"jobs", "clustering"} & {*route["tags"]} else ():
                labels = f'method="{method.upper()}",route="{path}",status="{status}"'
                assert f"bregma_requests_total{{{labels}}} 0.0" in lines
    for _ in range(2):
        submit_job(server.client, workloads.build_small_request(), "key")
    assert server.get_metric("bregma_jobs_total", event="accepted") == 1
