"""Installation from a wheel and from a git URL, outside the checkout."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import workloads
from external_services import ROOT, run_command
from live_server import LiveServer

PIP = (sys.executable, "-m", "pip", "--quiet")
ISOLATED_ENVIRONMENT = {"PYTHONPATH": ""}


def install_package(package: object, venv: Path) -> Path:
    """The image's test installs the dependencies; here a .pth file reuses them, for speed."""
    run_command(sys.executable, "-m", "venv", "--without-pip", venv)
    run_command(*PIP, "--python", venv / "bin/python", "install", "--no-deps", package)
    (site_packages,) = venv.glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = "import bregma_service; print(bregma_service.__file__)"
    assert run_command(
        venv / "bin/python", "-c", script, env=os.environ | ISOLATED_ENVIRONMENT
    ).startswith(str(venv))
    return venv / "bin/bregma"


def assert_library_matches_service(command: Path, server: LiveServer, environment: dict) -> None:
    table = ROOT / "examples/customers.csv"
    script = (
        "import json, sys, bregma, pandas\n"
        "frame = pandas.read_csv(sys.argv[1], dtype={'customer_id': str})\n"
        "result = bregma.cluster(frame, k=4)\n"
        "assert bregma.__file__.startswith(sys.prefix) and '<svg' in result.report()\n"
        "print(json.dumps(result.to_dict()))"
    )
    python = command.with_name("python")
    output = run_command(
        python, "-c", script, table, env=os.environ | environment, cwd=python.parent
    )
    response = server.client.post("/cluster?k=4", files={"file": table.read_bytes()})
    assert json.loads(output) == response.json()


def test_wheel_compiles_kernels_only_at_first_start(tmp_path):
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    command = [str(install_package(*tmp_path.glob("*.whl"), tmp_path / "venv"))]
    environment = ISOLATED_ENVIRONMENT | {"BREGMA_CACHE_DIR": str(tmp_path / "kernels")}
    with LiveServer(tmp_path / "elsewhere", command=command, environment=environment) as server:
        assert server.find_log_records("Compiling")
        kernels = set(tmp_path.glob("kernels/**/*"))
        job = server.client.post("/jobs", **workloads.build_large_request()).headers["location"]
        assert server.client.get(job, params={"wait": 60}).json()["status"] == "succeeded"
        assert server.client.get("/docs").status_code == 200
        assert_library_matches_service(Path(command[0]), server, environment)
        server.stop()
        server.start()
        server.wait_until_ready()
        assert not server.find_log_records("Compiling")
        assert set(tmp_path.glob("kernels/**/*")) == kernels


def test_git_url_installs_every_tracked_file(tmp_path):
    command = install_package(f"git+{ROOT.as_uri()}", tmp_path / "venv")
    assert "--workers" in run_command(
        command, "serve", "--help", env=os.environ | ISOLATED_ENVIRONMENT, cwd=tmp_path
    )
    with LiveServer(
        tmp_path / "server", command=[str(command)], environment=ISOLATED_ENVIRONMENT
    ) as server:
        assert_library_matches_service(command, server, ISOLATED_ENVIRONMENT)
    (site_packages,) = tmp_path.glob("venv/lib/*/site-packages")
    tracked = run_command(
        "git", "ls-tree", "-r", "--name-only", "HEAD", "core", "service", cwd=ROOT
    )
    files = [name.partition("/")[2] for name in tracked.splitlines()]
    assert [name for name in files if not (site_packages / name).exists()] == []
