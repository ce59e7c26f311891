"""`max_job_memory_bytes` is enforced on a worker's measured growth, and estimated beforehand."""

import gzip
import json
import os
import sys
import tracemalloc

import numpy as np
import psutil
import pytest

import workloads
from bregma.data.buffers import open_body
from bregma.limits import Limits
from bregma_service.pool.memory_usage import measure_private_memory
from bregma_service.schemas.messages import Task
from bregma_service.worker import dispatch
from live_server import LiveServer, get_problem_code

MEMORY_LIMIT = 100 * 2**20
CSV = {"Accept": "text/csv"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("memory_limit")
    with LiveServer(directory, workers=1, max_job_memory_bytes=MEMORY_LIMIT) as live_server:
        yield live_server


def build_column_request(row_count, headers=None, **options):
    request = workloads.build_npy_request(
        np.random.default_rng(0).normal(size=row_count), **options
    )
    request["headers"] |= headers or {}
    return request


def run_job(server, request):
    job_path = server.client.post("/jobs", **request).headers["location"]
    return job_path, server.client.get(job_path, params={"wait": 100}).json()


def count_stopped_workers(server):
    return server.get_metric("bregma_worker_replacements_total", reason="memory_limit")


@pytest.mark.parametrize("path", ["/cluster", "/jobs"])
def test_worker_over_limit_is_stopped(server, path):
    # The unpacked body and its scaled copy each fit within the limit, but not both.
    request = workloads.build_npy_request(np.zeros((1_200_000, 10)), k=2, scale="standard")
    request["headers"]["Content-Encoding"] = "gzip"
    request["content"] = gzip.compress(request["content"], 1)
    previous_count = count_stopped_workers(server)
    response = server.client.post(path, **request)
    assert get_problem_code(response, 413) == "memory_limit"
    assert response.json()["limit"] == MEMORY_LIMIT
    assert count_stopped_workers(server) == previous_count + 1
    assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200


def test_job_over_limit_fails_without_retry(start_server, tmp_path):
    # A library that allocates more than was estimated.
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "from bregma.methods.kmeans import method\n"
        "original = method.k_means\n"
        "def allocate_and_cluster(*arguments, **options):\n"
        "    if options.get('seed') == 7:\n"
        f"        buffer = b'x' * {2 * MEMORY_LIMIT}\n"
        "        time.sleep(30)\n"
        "    return original(*arguments, **options)\n"
        "method.k_means = allocate_and_cluster\n"
    )
    environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    server = start_server(workers=1, max_job_memory_bytes=MEMORY_LIMIT, environment=environment)
    job_path, job = run_job(server, {"json": {"data": [1, 2, 9], "k": 2, "seed": 7}})
    assert (job["status"], job["attempts"]) == ("failed", 1)
    assert get_problem_code(server.client.get(f"{job_path}/result"), 413) == "memory_limit"


def test_memory_of_earlier_tasks_does_not_count(server):
    for row_count in (300_000, 550_000, 450_000) * 2:
        request = build_column_request(row_count, k=2, effort="fast", include="row_distances")
        assert server.client.post("/cluster", **request).status_code == 200


def test_mapped_file_does_not_count(tmp_path):
    (tmp_path / "body").write_bytes(b" " * MEMORY_LIMIT)
    baseline = measure_private_memory(psutil.Process())
    body = open_body(tmp_path / "body")
    assert body.find(b"x") == -1  # Reads every page.
    assert measure_private_memory(psutil.Process()) - baseline < MEMORY_LIMIT / 10


def test_large_csv_responses_fit_within_limit(server):
    options = {"k": 2, "effort": "fast", "include": "row_distances"}
    response = server.client.post("/cluster", **build_column_request(550_000, CSV, **options))
    assert response.status_code == 200, response.text
    job_path, _ = run_job(server, build_column_request(550_000, **options))
    result = server.client.get(f"{job_path}/result").json()
    expected = np.column_stack([np.arange(550_000), result["labels"], result["row_distances"]])
    assert np.array_equal(np.loadtxt(response.iter_lines(), delimiter=",", skiprows=1), expected)
    assert server.client.get(f"{job_path}/result", headers=CSV).content == response.content
    report = server.client.get(f"{job_path}/result", headers={"Accept": "text/html"})
    assert report.status_code == 200, report.text

    training_request = {"data": [1, 2, 9], "k": 2, "include": ["model"]}
    model = server.client.post("/cluster", json=training_request).json()["model"]
    request = build_column_request(800_000, CSV, model=json.dumps(model))
    response = server.client.post("/assign", **request)
    assert response.content.count(b"\n") == 800_001, response.text[:500]


def test_long_ids_are_rejected_by_estimate(server):
    body = "id,x\n" + "".join(f"{'a' * 7000}{index},{index}\n" for index in range(2000))
    request = {"content": body, "headers": {"Content-Type": "text/csv"}}
    options = {"k": 2, "method": "agglomerative", "include": "newick", "id_column": "id"}
    response = server.client.post("/cluster", params=options, **request)
    assert get_problem_code(response, 413) == "memory_limit"
    assert response.json()["estimate"] > MEMORY_LIMIT


def test_sparse_scatter_matrices_fit_within_limit(server):
    row_count = 200_000
    rows = {
        "indptr": list(range(row_count + 1)),
        "indices": [index % 300 for index in range(row_count)],
        "values": [1] * row_count,
        "n_columns": 300,
    }
    request = {"sparse": rows, "k": 2, "effort": "fast", "include": ["scatter_matrices"]}
    response = server.client.post("/cluster", json=request)
    assert response.status_code == 200, response.text


def test_converting_stored_result_is_reserved_and_limited():
    result = b'{"labels": [%s0]}' % (b"0," * 1_000_000)
    task, reservations = Task("cluster", result, accept="text/csv"), []
    tracemalloc.start()
    assert dispatch.convert_stored_result(task, Limits(), reservations.append).status == 200
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes <= max(reservations)
    limits = Limits(max_job_memory_bytes=max(reservations) - 1)
    assert dispatch.convert_stored_result(task, limits, reservations.append).status == 413


def test_input_check_reserves_memory():
    body = gzip.compress(workloads.build_npy_request(np.zeros((500_000, 10)))["content"], 1)
    task, reservations = Task("cluster", body, "application/x-npy", "gzip", "k=2"), []
    assert dispatch.validate_task(task, Limits(), reservations.append).status == 204
    assert max(reservations) >= 40_000_000
