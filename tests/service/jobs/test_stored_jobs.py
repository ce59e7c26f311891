"""A data directory of schema 0001, as written by the release before checksums were stored."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from live_server import get_problem_code

FIXTURE_DIRECTORY = Path(__file__).parent / "stored_jobs" / "0001_data_directory"
EXPECTED_LABELS = [1, 1, 0, 0, 0]


def test_stored_jobs_open_with_same_labels(start_server, tmp_path):
    data_directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "data")
    with closing(sqlite3.connect(data_directory / "jobs.sqlite")) as database, database:
        database.executescript((data_directory / "jobs.sql").read_text())
        database.execute("UPDATE bregma_jobs SET expires_at = 1e11 WHERE expires_at IS NOT NULL")
        job_ids = dict(database.execute("SELECT idempotency_key, id FROM bregma_jobs"))
    client = start_server(data_dir=data_directory, workers=1).client

    def get_result(name):
        client.get(f"/jobs/{job_ids[name]}?wait=60")
        return client.get(f"/jobs/{job_ids[name]}/result")

    for name in ("json", "queued"):
        result = get_result(name).json()
        assert result["labels"] == EXPECTED_LABELS
        body = {"model": result["model"], "records": [{"x": x} for x in (1, 2, 9, 10, 11)]}
        assert client.post("/assign", json=body).json()["labels"] == EXPECTED_LABELS
    assert get_result("queued-csv").text == get_result("csv").text
    assert get_problem_code(get_result("failed"), 422) == "too_few_distinct_rows"

    for name, media_type in {
        "json": "application/json",
        "csv": "text/csv",
        "html": "text/html",
    }.items():
        path = data_directory / "jobs" / job_ids[name] / "result-1"
        response = get_result(name)
        assert response.content == path.read_bytes()
        assert response.headers["content-type"].startswith(media_type)
        os.truncate(path, 20)
        assert get_problem_code(get_result(name), 500) == "corrupt_job_file"
