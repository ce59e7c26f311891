"""`JobStore` under races and crashes that are hard to trigger in a live server."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from bregma_service.jobs.job_schema import describe_job
from bregma_service.jobs.store import JobStore
from bregma_service.jobs.table import JOBS
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings, SettingsError


class Crash(BaseException):
    pass


def raise_crash(*_, **__):
    raise Crash


@pytest.fixture
def store(tmp_path):
    store = JobStore(Settings(data_dir=tmp_path, max_queued_jobs=4))
    yield store
    store.engine.dispose()


@pytest.fixture
def advance_one_hour(monkeypatch):
    def advance():
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)

    return advance


def submit_job(store, owner="owner"):
    return store.submit_job(owner, None, Task("cluster", b"{}"), b"{}")[0]


def list_stored_files(directory):
    return [path.name for path in (directory / "jobs").glob("*/*") if path.suffix != ".sha256"]


def test_stale_attempt_has_no_effect(store, tmp_path, advance_one_hour):
    submit_job(store)
    stale = store.claim_job()
    assert (store.requeue_abandoned(), store.claim_job()) == (0, None)
    advance_one_hour()
    assert store.requeue_abandoned() == 1
    current = store.claim_job()
    assert not store.renew_lease(stale, 0.5)
    store.release_lease(stale, lost=True)
    assert store.finish_job(stale, TaskResult(200, "text/csv", b"stale")) is None
    assert store.finish_job(current, TaskResult(200, "text/csv", b"right")).status == "succeeded"
    assert store.finish_job(current, TaskResult(200, "text/csv", b"again")) is None
    assert store.read_result(store.find_job("owner", current.id)).body == b"right"
    assert list_stored_files(tmp_path) == ["result-2"]


def test_crash_during_submit_leaves_no_job_or_file(store, tmp_path, advance_one_hour):
    store._update_job = raise_crash
    with pytest.raises(Crash):
        submit_job(store)
    del store._update_job
    store.sweep()
    assert (store.claim_job(), list_stored_files(tmp_path)) == (None, ["request"])
    advance_one_hour()
    store.sweep()
    assert list_stored_files(tmp_path) == []


def test_sweep_completes_interrupted_cleanup(store, tmp_path):
    job = submit_job(store)
    store.files.remove_all_but_result = store.files.remove_directory = raise_crash
    with pytest.raises(Crash):
        store.finish_job(store.claim_job(), TaskResult(200, "text/csv", b"result"))
    del store.files.remove_all_but_result
    store.sweep()
    assert list_stored_files(tmp_path) == ["result-1"]

    with pytest.raises(Crash):
        store.cancel_or_remove("owner", job.id)
    del store.files.remove_directory
    with pytest.raises(ProblemError, match="no such job"):
        store.find_job("owner", job.id)
    store.sweep()
    assert list_stored_files(tmp_path) == []


def test_migrations_match_table_definition(store):
    store.sweep()
    with store.engine.connect() as connection:
        options = {"version_table": "bregma_schema_version"}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, JOBS.metadata) == []


@pytest.mark.parametrize("schema", ["0001"])
def test_every_released_database_still_opens(store, tmp_path, schema):
    """Each dump holds one succeeded and one queued job. Add one for each new schema."""
    dump = Path(__file__).parent / "stored_jobs" / f"{schema}.sql"
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript(dump.read_text())
    for name, content in {"a" * 32 + "/result-1": "{}", "b" * 32 + "/request": "rows"}.items():
        (tmp_path / "jobs" / name).parent.mkdir(parents=True)
        (tmp_path / "jobs" / name).write_text(content)
    finished_job = store.find_job("owner", "a" * 32)
    assert (describe_job(finished_job).status, store.read_result(finished_job).body) == (
        "succeeded",
        b"{}",
    )
    task = store.load_task(store.claim_job())
    assert (task.body.read_text(), task.content_type, task.query) == ("rows", "text/csv", "k=2")


def test_full_queue_rejects_only_clients_at_quota(store):
    for owner, expected_count in {"a": 4, "b": 2, "c": 2}.items():
        for _ in range(expected_count):
            submit_job(store, owner)
        with pytest.raises(ProblemError, match="queue is full"):
            submit_job(store, owner)


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_clients_are_scheduled_round_robin_in_fifo_order(store, is_concurrent):
    job_ids = [submit_job(store, owner).id for owner in "aaabbc"]
    claimed_indices = []
    while row := store.claim_job():
        claimed_indices.append(job_ids.index(row.id))
        if not is_concurrent:
            store.finish_job(row, TaskResult(200, "application/json", b"{}"))
    assert claimed_indices == [0, 3, 5, 1, 4, 2]


@pytest.mark.parametrize("content", [b"", b"[]", None])
def test_corrupt_request_is_reported(store, content):
    path = store.files.get_request_path(submit_job(store).id)
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(ProblemError, match=f"jobs/{path.parent.name}/request"):
        store.load_task(store.claim_job())


def test_label_removal_is_retried_until_job_is_purged(tmp_path, advance_one_hour):
    store = JobStore(Settings(data_dir=tmp_path, source_root=str(tmp_path)))
    job = submit_job(store)
    store.finish_job(store.claim_job(), TaskResult(200, "application/json", b"{}"))
    store.cancel_or_remove("owner", job.id)
    for _ in range(2):
        store.sweep()
        assert [row.id for row in store.claim_label_removals()] == [job.id]
        assert not store.claim_label_removals()
        advance_one_hour()
    store.purge_job(job.id)
    assert not store.claim_label_removals()
    store.engine.dispose()


def test_old_sqlite_is_rejected_at_startup(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(SettingsError, match=r"SQLite 3\.35"):
        JobStore(Settings(data_dir=tmp_path))
