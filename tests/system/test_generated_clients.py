"""Clients generated from openapi.yaml each fetch a k-means result, a tree, a job and an error."""

import json
import os
import shutil
from pathlib import Path

import pytest

from external_services import ROOT, run_command

SPEC = ROOT / "openapi.yaml"
TOOLS = ROOT / ".tools"
PROGRAMS = Path(__file__).parent / "clients"


def run_python_client(directory: Path, url: str) -> str:
    tools = TOOLS / "python" / "bin"
    run_command(
        *(tools / "openapi-python-client", "generate", "--path", SPEC, "--meta", "none"),
        cwd=directory,
        env=os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"},
    )
    return run_command(tools / "python", shutil.copy(PROGRAMS / "call.py", directory), url)


def run_typescript_client(directory: Path, url: str) -> str:
    (directory / "node_modules").symlink_to(TOOLS / "node_modules")
    tools = directory / "node_modules" / ".bin"
    run_command(tools / "openapi-typescript", SPEC, "--output", directory / "bregma.d.ts")
    shutil.copy(PROGRAMS / "call.mts", directory)
    run_command(tools / "tsc", "--strict", "--module", "nodenext", "call.mts", cwd=directory)
    return run_command("node", directory / "call.mjs", url)


def run_go_client(directory: Path, url: str) -> str:
    run_command(
        *(TOOLS / "python/bin/openapi-generator-cli", "generate", "-i", SPEC, "-g", "go"),
        *("--git-host=example.com", "--package-name=bregma", "-p", "withGoMod=false"),
        cwd=directory,
    )
    (directory / "go.mod").write_text("module example.com/bregma\ngo 1.18\n")
    (directory / "call").mkdir()
    shutil.copy(PROGRAMS / "call.go", directory / "call")
    return run_command(
        "go", "run", "./call", url, cwd=directory, env=os.environ | {"GOPROXY": "off"}
    )


@pytest.mark.parametrize("run_client", [run_python_client, run_typescript_client, run_go_client])
def test_generated_client_calls_service(server, tmp_path, run_client):
    assert json.loads(run_client(tmp_path, server.url)) == {
        "centers": [[1e9 + 0.375], [1e9 + 8.5]],  # Both would be 1e9 in single precision.
        "first_merge": [0, 1, 0.25, 2],
        "job": "succeeded",
        "labels": [0, 0, 1, 1],
        "error": 422,
    }
