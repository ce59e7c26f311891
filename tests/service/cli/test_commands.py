"""`bregma cluster` and `bregma assign`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from live_server import BREGMA
from response_helpers import CUSTOMERS, encode_npy, generate_blobs, post_body

SEGMENTS = ["cluster", str(CUSTOMERS), "--k", "4", "--scale", "standard"]


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_bregma(*arguments, stdin=b""):
    process = subprocess.run([*BREGMA, *map(str, arguments)], input=stdin, capture_output=True)
    process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
    assert "Traceback" not in process.stderr
    return process


def test_command_output_matches_http_response(client, tmp_path):
    files = ["--json", "result.json", "--model", "model.json", "--labels", "labels.csv"]
    summary = run_bregma(*SEGMENTS, *files)
    assert summary.stdout.startswith("120 rows in 4 clusters")
    assert "Not used: region" in summary.stdout
    response = post_body(client, CUSTOMERS.read_bytes(), k=4, scale="standard", include="model")
    assert (tmp_path / "result.json").read_bytes() == response.content
    assert json.loads((tmp_path / "model.json").read_text()) == response.json()["model"]

    assigned = run_bregma("assign", CUSTOMERS, "--model", "model.json", "--labels", "-")
    label_lines = [line.rpartition(",")[0] for line in assigned.stdout.splitlines()]
    assert label_lines == (tmp_path / "labels.csv").read_text().splitlines()


def test_initial_model_labeled_input_and_transpose(tmp_path):
    run_bregma(*SEGMENTS, "--model", "model.json")
    options = ["--k", 5, "--include", "input", "--exclude", "labels", "--labels", "table.csv"]
    retrained = run_bregma("cluster", CUSTOMERS, "--initial-model", "model.json", *options)
    assert retrained.stdout.startswith("120 rows in 5 clusters")
    assert "center_shifts: " in retrained.stdout
    lines = (tmp_path / "table.csv").read_text().splitlines()
    assert [line.rpartition(",")[0] for line in lines] == CUSTOMERS.read_text().splitlines()
    transposed = run_bregma("cluster", CUSTOMERS, "--transpose", "--k", 2, "--labels", "-")
    assert transposed.stdout.splitlines()[1:3] == ["age,0", "annual_spend,1"]


def test_rows_come_from_standard_input_and_arrays_from_files(tmp_path):
    (tmp_path / "start.json").write_text(json.dumps(generate_blobs(2).tolist()))
    process = run_bregma(
        "cluster",
        "-",
        "--initial-centers",
        "@start.json",
        "--json",
        "-",
        stdin=encode_npy(generate_blobs()),
    )
    assert json.loads(process.stdout)["k"] == 2


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--linkage", "ward"], "method=agglomerative"),
        (["--columns", "height"], "'annual_spend'"),
        (["--weights", "@absent.json"], "absent.json"),
        (["--labels", "absent/labels.csv"], "does not exist"),
        (["--labels", "same", "--model", "same"], "another output"),
    ],
)
def test_invalid_arguments_are_explained(arguments, expected_message):
    process = run_bregma(*SEGMENTS, *arguments)
    assert process.returncode
    assert expected_message in process.stderr


def test_failed_command_preserves_existing_files(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n1\n2")
    (tmp_path / "labels.csv").write_text("earlier")
    assert run_bregma("cluster", "rows.csv", "--k", 1, "--labels", "./rows.csv").returncode
    assert run_bregma("cluster", "rows.csv", "--k", 3, "--labels", "labels.csv").returncode
    assert (tmp_path / "rows.csv").read_text() == "x\n1\n2"
    assert (tmp_path / "labels.csv").read_text() == "earlier"


def test_terminal_escapes_in_names_are_escaped():
    process = run_bregma("cluster", "-", "--k", 1, stdin=b"\x1b[2Jx,\x1b[1my\n1,a\n2,b")
    assert "\\x1b[2Jx" in process.stdout
    assert "\x1b" not in process.stdout + process.stderr


def test_progress_bar_is_shown_on_terminal():
    script = (
        "from bregma_service.cli import execution, main; execution._PROGRESS_DELAY_SECONDS = 0; "
        "main.main()"
    )
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-c", script, "cluster", CUSTOMERS]
    subprocess.run(command, stderr=slave_fd, stdout=subprocess.DEVNULL, check=True)
    os.close(slave_fd)
    with os.fdopen(master_fd, "rb", buffering=0) as output:
        assert b"%" in output.read(4096)


def test_command_needs_no_unix_only_api():
    script = (
        "import os, sys\n"
        "import numba, psutil, pyarrow\n"  # Dependencies select their own platform code.
        "sys.modules.update(resource=None, fcntl=None)\n"
        "del os.sysconf, os.fork, os.killpg\n"
        "from bregma_service.cli.main import main\n"
        "main()\n"
    )
    process = subprocess.run([sys.executable, "-c", script, *SEGMENTS], capture_output=True)
    assert process.stdout.startswith(b"120 rows in 4 clusters"), process.stderr
