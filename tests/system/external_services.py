"""PostgreSQL, nginx and other external programs, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from live_server import wait_until

ROOT = Path(__file__).parents[2]


def run_command(*command: object, **options: object) -> str:
    """Return the command's stdout. On failure, the assertion shows stdout and stderr."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=900, **options
    )
    assert process.returncode == 0, f"{command}\n{process.stdout[-6000:]}\n{process.stderr[-6000:]}"
    return process.stdout


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, directory: Path) -> None:
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        self._directory = directory
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        shutil.chown(directory, self._user or os.geteuid())
        self._port = find_free_port()
        self.url = f"postgresql://bregma@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=bregma", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, "--pgdata", self._directory / "data", *arguments]
        run_command(*command, user=self._user, cwd=self._directory)

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self._port} -k {self._directory}"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")

    def crash(self) -> None:
        if (self._directory / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def run_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as directory:  # pytest's directories have mode 0700.
        database = Postgres(Path(directory))
        try:
            database.start()
            yield database
        finally:
            database.crash()


@contextmanager
def run_gateway(replica_ports: Sequence[int]) -> Iterator[tuple[httpx.Client, Path]]:
    """nginx with the shipped configuration, changed only in its addresses; and its log."""
    port = find_free_port()
    addresses = {"listen 8080": f"listen 127.0.0.1:{port}"} | {
        f"bregma-{number}:8000": f"127.0.0.1:{replica}"
        for number, replica in enumerate(replica_ports, 1)
    }
    configuration = (ROOT / "deploy" / "nginx.conf").read_text()
    for original, replacement in addresses.items():
        assert original in configuration
        configuration = configuration.replace(original, replacement)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "nginx.conf").write_text(configuration)
        with (directory / "log").open("a") as log:
            command = ["nginx", "-p", directory, "-e", "stderr", "-c", "nginx.conf"]
            nginx = subprocess.Popen(command, stdout=log)
        try:
            wait_until(lambda: is_listening(port))
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client, directory / "log"
        finally:
            nginx.send_signal(signal.SIGTERM)
            nginx.wait(20)
