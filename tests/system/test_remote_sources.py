"""A source in an S3 mock, on a Dask cluster that requires TLS. Both are on loopback."""

import json
import logging
import subprocess
from urllib.parse import urlencode

import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs, parquet

from bregma.errors import ConflictError
from bregma.limits import Limits
from bregma.sources.dataset import open_dataset
from bregma.sources.filesystem import SourceRoot
from bregma.sources.labels import remove_job_labels
from bregma_service.schemas.messages import Task
from bregma_service.worker import dispatch
from dask_cluster import DaskCluster
from live_server import LiveServer, get_problem_code
from source_helpers import cluster_in_memory, cluster_source, generate_blob_table, get_first_rows

TABLE = generate_blob_table(9000)


@pytest.fixture
def bucket(monkeypatch):
    """The root's URL and its file system. Nothing looks for keys or a region anywhere else."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    store = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    store.start()
    endpoint = "{}:{}".format(*store.get_host_and_port())
    options = {"endpoint_override": endpoint, "scheme": "http", "region": "us-east-1"}
    files = fs.S3FileSystem(**options, allow_bucket_creation=True)
    files.create_dir("data")
    for part in range(3):
        rows = TABLE.slice(3000 * part, 3000)
        parquet.write_table(rows, f"data/root/rows/{part}.parquet", filesystem=files)
    parquet.write_table(TABLE, "data/root-secrets/0.parquet", filesystem=files)
    yield f"s3://data/root?{urlencode(options)}", files
    store.stop()


@pytest.fixture
def tls(tmp_path):
    """The variables that docs/distributed.md gives, with one certificate for all."""
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=dask"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    values = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        values |= {f"TLS__{role}__CERT": certificate, f"TLS__{role}__KEY": key}
    return {f"DASK_DISTRIBUTED__COMM__{name}": value for name, value in values.items()}


def test_object_store_on_cluster_with_tls(bucket, tls, tmp_path, monkeypatch):
    (url, files), options = bucket, {"initial_centers": get_first_rows(TABLE, 4)}
    with DaskCluster(tmp_path / "dask", "tls", tls) as cluster:
        assert cluster.address.startswith("tls://127.0.0.1:")
        cluster.add_workers(2)
        settings = {"source_root": url, "dask_scheduler": cluster.address}
        with LiveServer(tmp_path / "server", environment=tls, **settings) as server:
            response = server.client.post("/cluster", json={"source": "r*/*.parquet", **options})
            outside = server.client.post("/cluster", json={"source": "../root-secrets"})
        monkeypatch.setenv("BREGMA_SOURCE_ROOT", url)
        monkeypatch.setenv("BREGMA_DASK_SCHEDULER", cluster.address)
        monkeypatch.setenv("BREGMA_DASK_PATIENCE_SECONDS", "2")
        assert (
            cluster_source("rows", k=2)["code"] == "scheduler_unreachable"
        )  # It has no certificate.
    assert response.status_code == 200, response.text
    assert get_problem_code(outside, 422) == "outside_source_root"
    path = f"data/root/{response.json()['labels_path']}"
    written, in_memory = (
        parquet.read_table(path, filesystem=files),
        cluster_in_memory(TABLE, **options),
    )
    assert written["label"].to_pylist() == in_memory["labels"]
    assert written["id"].to_pylist() == in_memory["ids"]
    remaining_entries = files.get_file_info(fs.FileSelector("data/root/_labels", recursive=True))
    assert [entry.path for entry in remaining_entries if entry.is_file] == [
        f"{path}/part-0000000.parquet"
    ]

    monkeypatch.delenv("BREGMA_DASK_SCHEDULER")
    assert cluster_source(".", **options) == response.json()


def test_request_count_per_file_and_directory_markers(bucket, monkeypatch, caplog):
    url, files = bucket
    for index in range(20):
        parquet.write_table(
            generate_blob_table(2000), f"data/root/many/day/{index}.parquet", filesystem=files
        )
    files.open_output_stream("data/root/many/day_$folder$").close()
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", url)
    # A HEAD and a GET for the footer, again for the features, and by default for their statistics.
    for options, expected_count in (({"scale": "none", "missing": "skip"}, 4), ({}, 6)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "werkzeug"):
            assert sum(cluster_source("many", k=2, **options)["sizes"]) == 40_000
        assert sum("/19.parquet" in message for message in caplog.messages) == expected_count


def test_object_that_changes_during_job_is_reported(bucket, monkeypatch):
    url, files = bucket
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", url)
    dataset = open_dataset(SourceRoot.open(url), "rows/0.parquet")
    with files.open_input_file("data/root/rows/0.parquet") as file:
        content = bytearray(file.read())
    content[100] ^= 1
    with files.open_output_stream("data/root/rows/0.parquet") as file:
        file.write(content)
    with pytest.raises(ConflictError, match="changed while"):
        dataset.read(0, 1, [1])


def test_labels_are_removed_from_object_store(bucket, monkeypatch):
    url, files = bucket
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", url)
    task = Task("cluster", b'{"source": "rows", "k": 2}', client="owner", job_id="a" * 32)
    result = json.loads(dispatch.run_task(task, Limits(), lambda memory: None).body)
    path = f"data/root/{result['labels_path']}"
    assert parquet.read_table(path, filesystem=files).num_rows == len(TABLE)
    for _ in range(2):
        remove_job_labels(task.client, task.job_id)
        assert files.get_file_info(path).type == fs.FileType.NotFound
