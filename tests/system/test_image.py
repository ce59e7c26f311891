"""The Dockerfile and the compose file, tested without a container engine."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

import workloads
from external_services import ROOT, find_free_port, is_listening, run_command
from live_server import wait_until

BASE_ROOTFS = ROOT / ".tools" / "debian"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def build_base_rootfs() -> None:
    """Build a minimal Debian root file system, since the real base image needs a registry."""
    if not (BASE_ROOTFS / "complete").exists():
        shutil.rmtree(BASE_ROOTFS, ignore_errors=True)
        run_command(
            "debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", BASE_ROOTFS
        )
        shutil.rmtree(BASE_ROOTFS / "var/cache/apt")
        (BASE_ROOTFS / "complete").touch()
    # pip must trust what this machine trusts, in case it reaches packages through a proxy.
    shutil.copy(
        ssl.get_default_verify_paths().cafile or CERTIFICATES, BASE_ROOTFS / CERTIFICATES[1:]
    )


@pytest.fixture
def buildah(tmp_path):
    storage = tmp_path / "storage"
    yield ["buildah", f"--root={storage}", f"--runroot={storage}/run", "--storage-driver=vfs"]
    shutil.rmtree(storage)


def test_image_serves_as_non_root_user_on_read_only_root(buildah, tmp_path):
    run_buildah = partial(run_command, *buildah)
    build_base_rootfs()
    (base,) = set(re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
    empty = run_buildah("from", "scratch").strip()
    run_buildah("add", "--quiet", empty, BASE_ROOTFS, "/")
    # Debian's own Python is too old, so the base image gets the one that runs this test.
    assert base == f"python:{sysconfig.get_python_version()}-slim"
    run_buildah("add", "--quiet", empty, Path(sys.base_prefix).resolve(), "/usr/local")
    search_path = "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin"
    run_buildah("config", search_path, f"--env=PIP_CERT={CERTIFICATES}", empty)
    run_buildah("commit", "--quiet", "--rm", empty, f"docker.io/library/{base}")
    run_buildah(
        "build", "--isolation=chroot", "--pull-never", "--format=docker", "--tag=bregma", ROOT
    )
    config = json.loads(run_buildah("inspect", "--type=image", "bregma"))["Docker"]["config"]

    container = run_buildah("from", "--pull-never", "bregma").strip()
    root = run_buildah("mount", container).strip()
    port = find_free_port()
    settings = [f"--env=BREGMA_PORT={port}", "--env=BREGMA_API_KEYS=key"]
    settings += ["--env=BREGMA_HOST=127.0.0.1"]
    container_command = [*buildah, "run", "--isolation=chroot", *settings, container, "--"]
    # buildah mounts things here, and could not create the mount points once the root is read-only.
    run_command(*container_command, "true")
    for name in ("etc/hosts", "etc/hostname", "etc/resolv.conf"):
        Path(root, name).touch()
    remount_script = (
        'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && '
        'mount -t tmpfs -o mode=755 run "$0/run" && exec "$@"'  # buildah's /run is private.
    )
    read_only = ["unshare", "--mount", "sh", "-c", remount_script, root, *container_command]
    probe = run_command(*read_only, "sh", "-c", "id -u; touch /tmp/file 2>&1; true")
    assert re.fullmatch(r"10001\n.*Read-only file system\n", probe)

    with (tmp_path / "log").open("w") as log:
        command = [*read_only, *config["Entrypoint"], *config["Cmd"]]
        server_process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
    try:
        wait_until(
            lambda: server_process.poll() is not None or is_listening(port), timeout_seconds=60
        )
        assert server_process.poll() is None, (tmp_path / "log").read_text()
        headers = {"Authorization": "Bearer key"}
        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as client:
            expected = client.post("/cluster", **workloads.build_large_request())
            job = client.post("/jobs", **workloads.build_large_request()).headers["location"]
            client.get(job, params={"wait": 60})
            assert client.get(f"{job}/result").json()["labels"] == expected.json()["labels"]
        run_command(*read_only, *config["Healthcheck"]["Test"][1:])
    finally:
        for process in psutil.Process(server_process.pid).children(recursive=True):
            if process.name() == "bregma":
                process.terminate()
        status = server_process.wait(60)
    assert status == 0
    assert "Compiling" not in (tmp_path / "log").read_text()


def run_compose_config(**variables: str) -> subprocess.CompletedProcess[str]:
    command = ["docker-compose", "config"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_compose_file_publishes_only_gateway():
    config = run_compose_config(BREGMA_API_KEYS="key", POSTGRES_PASSWORD="password")
    assert config.returncode == 0, config.stderr
    services = yaml.safe_load(config.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["gateway"]
    upstreams = re.findall(r"server (\S+):8000", (ROOT / "deploy/nginx.conf").read_text())
    assert len(upstreams) == 2
    assert all("build" in services[name] for name in upstreams)


def test_dask_profile_is_private():
    secrets = {"BREGMA_API_KEYS": "key", "POSTGRES_PASSWORD": "password"}
    default_services = yaml.safe_load(run_compose_config(**secrets).stdout)["services"]
    assert not default_services["bregma-1"]["environment"]["BREGMA_SOURCE_ROOT"]
    config = run_compose_config(
        **secrets, COMPOSE_PROFILES="distributed", BREGMA_SOURCE_ROOT="/sources"
    )
    assert config.returncode == 0, config.stderr
    document = yaml.safe_load(config.stdout)
    assert document["networks"]["dask"]["internal"]
    assert document["services"]["bregma-1"]["environment"]["BREGMA_SOURCE_ROOT"] == "/sources"
    for name in ("dask-scheduler", "dask-worker"):
        assert list(document["services"][name]["networks"]) == ["dask"]
        assert "ports" not in document["services"][name]


@pytest.mark.parametrize("secret", ["BREGMA_API_KEYS", "POSTGRES_PASSWORD"])
def test_compose_file_has_no_default_secrets(secret):
    config = run_compose_config(
        **{"BREGMA_API_KEYS": "key", "POSTGRES_PASSWORD": "word", secret: ""}
    )
    assert config.returncode != 0
    assert secret in config.stderr
