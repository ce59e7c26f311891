"""Who can read the labels of a `source`, and when they are deleted."""

import shutil

import pytest

from live_server import LiveServer, get_problem_code, wait_until
from source_helpers import generate_blob_table, write_parts

REQUEST = {"source": "rows", "k": 2}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write_parts(generate_blob_table(30), root / "rows")
    return root


@pytest.fixture(scope="module")
def client(root, tmp_path_factory):
    settings = {"source_root": root, "api_keys": "a,b", "workers": 1, "job_retention_seconds": 5}
    with LiveServer(tmp_path_factory.mktemp("server"), **settings) as server:
        server.client.headers["Authorization"] = "Bearer a"
        yield server.client


def run_job(client):
    """Return the job's path and its result."""
    job_path = client.post("/jobs", json=REQUEST).headers["location"]
    client.get(job_path, params={"wait": 60})
    return job_path, client.get(f"{job_path}/result")


def test_only_owner_reads_labels(client, root):
    job_labels = run_job(client)[1].json()["labels_path"]
    request_labels = client.post("/cluster", json=REQUEST).json()["labels_path"]
    (root / "link").symlink_to(root / request_labels)
    for source in (job_labels, request_labels, "_labels", "_labels/*", "_labels/**/*", "link"):
        body = {"source": source, "k": 2, "columns": ["label"]}
        response = client.post("/cluster", json=body, headers={"Authorization": "Bearer b"})
        assert get_problem_code(response, 422) == "source_not_found"
    body = {"source": request_labels, "k": 2, "columns": ["label"]}
    assert sum(client.post("/cluster", json=body).json()["sizes"]) == 30


def test_deletion_and_expiry_remove_only_labels_of_that_job(client, root):
    request_labels = root / client.post("/cluster", json=REQUEST).json()["labels_path"]
    (job_path, deleted), (_, expiring) = run_job(client), run_job(client)
    assert client.delete(job_path).status_code == 200
    assert not (root / deleted.json()["labels_path"]).exists()
    assert (root / expiring.json()["labels_path"]).exists()
    wait_until(lambda: not (root / expiring.json()["labels_path"]).exists())
    assert request_labels.exists()


def test_failed_job_is_not_retryable(client, root):
    shutil.rmtree(root / "_labels", ignore_errors=True)
    (root / "_labels").touch()
    job_path, response = run_job(client)
    (root / "_labels").unlink()
    assert get_problem_code(response, 500) == "labels_unwritable"
    assert "retry-after" not in response.headers
    assert client.get(job_path).json()["error"]["status"] == 500
