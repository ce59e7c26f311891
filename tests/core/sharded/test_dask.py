"""Sources on a real Dask scheduler with two worker processes."""

import gc
import signal
import socket

import pytest
from distributed import Client

import bregma
from bregma.sharded import shard_cache
from dask_cluster import DaskCluster
from live_server import get_problem_code, wait_until
from source_helpers import (
    assert_same_result,
    cluster_in_memory,
    cluster_source,
    generate_blob_table,
    get_first_rows,
    read_labels,
    write_parts,
)

TABLE = generate_blob_table(40_000)
LONG_RUNNING_OPTIONS = {"k": 200, "order": 0.5, "tolerance": 0, "effort": "fast"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_workers(2)
        yield cluster


@pytest.fixture(scope="module")
def observer(cluster):
    with cluster.client() as client:
        yield client


@pytest.fixture
def root(cluster, tmp_path, monkeypatch):
    write_parts(TABLE, tmp_path / "rows")
    monkeypatch.setenv("BREGMA_SOURCE_ROOT", str(tmp_path))
    monkeypatch.setenv("BREGMA_DASK_SCHEDULER", cluster.address)
    return tmp_path


def count_cached_shards(observer: Client) -> list[int]:
    def count_entries():
        gc.collect()
        return sum(
            kind == "rows" for cache in shard_cache._live_caches for kind, _ in cache._entries
        )

    return list(observer.run(count_entries).values())


def schedule_progress_actions(actions):
    """Call `actions[i]` at the i-th progress report; reports occur between passes."""
    reports = iter(range(10**9))
    return bregma.watch_progress(lambda _: actions.pop(next(reports), lambda: None)())


@pytest.mark.parametrize(
    "options",
    [
        {"include": ["scatter_matrices", "exemplars", "row_distances"]},
        {"distance": "kl", "scale": "row_sum", "weight_column": "x5", "max_iterations": 5},
        {"distance": "mahalanobis", "scale": "standard", "missing": "mean", "max_iterations": 5},
    ],
)
def test_same_initial_centers_match_in_memory_result(root, options):
    column_count = 5 if "weight_column" in options else 6
    start = [row[:column_count] for row in get_first_rows(TABLE, 5)]
    result = cluster_source("rows", initial_centers=start, **options)
    assert_same_result(root, result, cluster_in_memory(TABLE, initial_centers=start, **options))


def test_search_matches_in_memory_distortion_and_local_run(root, monkeypatch):
    result = cluster_source("rows", k=10)
    assert (
        result["metrics"]["distortion"]
        <= 1.005 * cluster_in_memory(TABLE, k=10)["metrics"]["distortion"]
    )
    monkeypatch.delenv("BREGMA_DASK_SCHEDULER")
    assert cluster_source("rows", k=10) == result


def test_result_is_identical_when_workers_die_and_join(root, cluster, observer):
    options = {"initial_centers": get_first_rows(TABLE, 30), "max_iterations": 20}
    baseline = cluster_source("rows", **options)
    baseline_labels, shard_counts = read_labels(root, baseline), []

    def record_shard_counts():
        shard_counts.append(count_cached_shards(observer))

    def wait_for_kernels():
        wait_until(lambda: not any(observer.processing().values()), timeout_seconds=120)

    def add_worker():
        cluster.add_workers(1)

    actions = {
        2: record_shard_counts,
        3: cluster.kill_worker,
        6: record_shard_counts,
        7: add_worker,
        11: wait_for_kernels,
        18: record_shard_counts,
    }
    with schedule_progress_actions(actions):
        assert cluster_source("rows", **options) == baseline
    assert shard_counts == [[8, 8], [16], [8, 8]]
    assert read_labels(root, baseline).equals(baseline_labels)


def test_corrupt_shard_error_names_file(root):
    path = root / "rows/part.2.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(200_000) + content[200_004:])
    problem = cluster_source("rows", k=3)
    assert problem["code"] == "bad_parquet"
    assert "'rows/part.2.parquet'" in problem["detail"]


def test_jobs_show_progress_and_can_be_cancelled(root, cluster, observer, start_server):
    client = start_server(source_root=root, dask_scheduler=cluster.address).client
    job = client.post("/jobs", json={"source": "rows", **LONG_RUNNING_OPTIONS}).headers["location"]
    wait_until(lambda: client.get(job).json()["progress"] > 0.5, timeout_seconds=60)
    assert sum(count_cached_shards(observer)) == 16
    assert client.delete(job).status_code < 300
    wait_until(lambda: sum(count_cached_shards(observer)) == 0)
    assert not list(root.glob("_labels/**/*.parquet"))

    request, as_csv = {"source": "rows/*.parquet", "k": 5, "effort": "fast"}, {"Accept": "text/csv"}
    job = client.post("/jobs", json=request).headers["location"]
    assert client.get(job, params={"wait": 60}).json()["status"] == "succeeded"
    result = client.get(f"{job}/result", headers=as_csv).json()
    expected = client.post("/cluster", json=request, headers=as_csv).json()
    assert expected["labels_path"] != result["labels_path"]  # A job's labels are deleted with it.
    assert expected | {"labels_path": result["labels_path"]} == result
    assert len(read_labels(root, result)) == len(TABLE)
    assert "40,000" in client.get(f"{job}/result", headers={"Accept": "text/html"}).text
    assert (
        get_problem_code(client.post("/jobs", json={"source": "../x"}), 422)
        == "outside_source_root"
    )
    assert str(root) not in client.get("/info").text


def test_worker_version_mismatch_is_rejected(root, monkeypatch):
    monkeypatch.setattr("bregma.sharded.dask_runner._compute_source_digest", lambda: "another")
    assert cluster_source("rows", k=3)["code"] == "worker_unfit"


def test_unresponsive_scheduler_times_out(root, cluster, monkeypatch):
    monkeypatch.setenv("BREGMA_DASK_PATIENCE_SECONDS", "2")
    try:
        with schedule_progress_actions({2: lambda: cluster.scheduler.send_signal(signal.SIGSTOP)}):
            assert (
                cluster_source("rows", initial_centers=get_first_rows(TABLE, 30))["code"]
                == "scheduler_lost"
            )
    finally:
        cluster.scheduler.send_signal(signal.SIGCONT)


def test_cluster_failures_have_distinct_error_codes(root, tmp_path, monkeypatch):
    monkeypatch.setenv("BREGMA_DASK_PATIENCE_SECONDS", "1")
    with DaskCluster(tmp_path / "dask") as cluster:
        monkeypatch.setenv("BREGMA_DASK_SCHEDULER", cluster.address)
        assert cluster_source("rows", k=3)["code"] == "no_workers"
        cluster.add_workers(1)
        monkeypatch.delenv("BREGMA_DASK_PATIENCE_SECONDS")
        with schedule_progress_actions({2: cluster.scheduler.kill}):
            problem = cluster_source("rows", initial_centers=get_first_rows(TABLE, 30))
    assert (problem["status"], problem["code"]) == (503, "scheduler_lost")
    monkeypatch.setenv("BREGMA_DASK_PATIENCE_SECONDS", "0.5")
    with socket.socket() as unbound_listener:
        unbound_listener.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "BREGMA_DASK_SCHEDULER", f"tcp://127.0.0.1:{unbound_listener.getsockname()[1]}"
        )
        assert cluster_source("rows", k=3)["code"] == "scheduler_unreachable"
