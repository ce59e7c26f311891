"""API keys, job ownership, the path prefix, and validation of settings."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from pydantic import ValidationError

import workloads
from bregma_service.schemas.settings import Settings
from live_server import BREGMA, LiveServer, get_problem_code

FIRST, SECOND = ({"Authorization": f"Bearer {key}"} for key in ("first-key", "second-key"))
KUBERNETES_VARIABLES = {
    "BREGMA_SERVICE_HOST": "127.0.0.1",
    "BREGMA_SERVICE_PORT": "8000",
    "BREGMA_SERVICE_PORT_HTTP": "8000",
    "BREGMA_PORT_8000_TCP": "tcp://127.0.0.1:8000",
    "BREGMA_PORT_8000_TCP_PROTO": "tcp",
    "BREGMA_PORT_8000_TCP_PORT": "8000",
    "BREGMA_PORT_8000_TCP_ADDR": "127.0.0.1",
    "BREGMA_API_PORT": "tcp://127.0.0.1:80",
    "BREGMA_API_SERVICE_HOST": "127.0.0.1",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LiveServer(
        tmp_path_factory.mktemp("access"),
        api_keys="first-key, second-key",
        gateway_authenticates=True,
        path_prefix="/api/v1/",
        environment=KUBERNETES_VARIABLES | {"BREGMA_MAX_ROW": "9", "BREGMA_API_KEY": "first-key"},
    ) as live_server:
        yield live_server


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer first", "Basic first-key", b"Bearer \xff"]
)
def test_all_routes_except_health_and_docs_require_key(server, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    for path, methods in server.client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            response = server.client.request(method, path, headers=headers)
            if path.startswith("/health/"):
                assert response.status_code == 200
            else:
                assert get_problem_code(response, 401) == "unauthorized"
                assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("owner", "other"),
    [
        (FIRST, SECOND),
        (FIRST | {"X-Forwarded-User": "a"}, FIRST | {"X-Forwarded-User": "b"}),
        (SECOND | {"X-Forwarded-User": "a"}, SECOND),
    ],
)
def test_client_sees_only_own_jobs(server, owner, other):
    client, key = server.client, {"Idempotency-Key": "shared"}
    owner_job_id, other_job_id = (
        client.post(
            "/jobs", **workloads.build_small_request(), headers=client_headers | key
        ).json()["id"]
        for client_headers in (owner, other)
    )
    assert owner_job_id != other_job_id
    for method, path in [("GET", ""), ("GET", "/result"), ("DELETE", "")]:
        response = client.request(method, f"/jobs/{owner_job_id}{path}", headers=other)
        assert get_problem_code(response, 404) == "job_not_found"
    assert (
        client.get(f"/jobs/{owner_job_id}?wait=60", headers=owner).json()["status"] == "succeeded"
    )


def test_keys_are_not_stored_and_data_files_are_private(server):
    server.client.post("/jobs", **workloads.build_small_request(), headers=FIRST)
    data = server.directory / "data"
    stored = b"".join(path.read_bytes() for path in [server.log_path, *data.glob("*.sqlite*")])
    assert b"first-key" not in stored + server.client.get("/info", headers=FIRST).content
    assert [path for path in data.iterdir() if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("prefix", ["/api/v1", ""], ids=["passed on", "stripped"])
def test_links_include_path_prefix(server, prefix):
    base = f"http://127.0.0.1:{server.port}{prefix}"
    with httpx.Client(base_url=base, headers=FIRST, trust_env=False) as client:
        assert (
            client.post("/jobs", **workloads.build_small_request()).headers["location"][:13]
            == "/api/v1/jobs/"
        )
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/api/v1"}]
        assert "/api/v1/docs/assets/swagger-ui.css" in client.get("/docs").text
        assert client.get("/docs/assets/swagger-ui.css").status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.org"])
def test_non_loopback_host_requires_keys_or_gateway(host):
    with pytest.raises(ValidationError, match="BREGMA_API_KEYS"):
        Settings(host=host)
    assert Settings(host=host, api_keys="key").host == host
    assert Settings(host=host, gateway_authenticates=True).host == host


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("WORKERS", "0", "BREGMA_WORKERS"),
        ("API_KEYS", " , ", "holds no key"),
        ("DATABASE_URL", "hunter2", "BREGMA_DATABASE_URL must look like"),
        ("API_KEY", "hunter2", "The nearest name is BREGMA_API_KEYS"),
        ("KEYS", "hunter2", "The nearest name is BREGMA_API_KEYS"),
        ("PORT", "taken", "Cannot listen"),
    ],
)
def test_invalid_setting_aborts_startup_with_cause(tmp_path, name, value, expected_message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        value = value.replace("taken", str(listener.getsockname()[1]))
        environment = os.environ | {"BREGMA_PORT": "0", f"BREGMA_{name}": value}
        process = subprocess.run(
            [*BREGMA, "serve"], env=environment, cwd=tmp_path, capture_output=True, timeout=60
        )
    assert process.returncode == 1
    assert expected_message in process.stderr.decode()
    assert not re.search(b"Traceback|hunter2", process.stderr)


def test_only_unknown_variables_cause_warnings(server):
    records = [json.loads(line) for line in server.log_path.read_text().splitlines()]
    assert [record["message"] for record in records if record["level"] == "warning"] == [
        "BREGMA_API_KEY is not a setting. The nearest name is BREGMA_API_KEYS.",
        "BREGMA_MAX_ROW is not a setting. The nearest name is BREGMA_MAX_ROWS.",
    ]


def test_port_injected_by_kubernetes_is_ignored(monkeypatch):
    monkeypatch.setenv("BREGMA_PORT", "tcp://127.0.0.1:80")
    assert Settings().port == 8000


def test_sigterm_during_startup_exits_with_status_zero(tmp_path):
    server = LiveServer(tmp_path, workers=1)
    server.start()
    assert server.stop() == 0
    assert server.find_log_records("Stopped")


def test_broken_installation_aborts_startup(start_server, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('broken on purpose')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with pytest.raises(RuntimeError, match=r"(?s)broken on purpose.*No worker could start"):
        start_server(environment={"PYTHONPATH": path})


def test_documented_settings_match_settings_class():
    manual = (Path(__file__).parents[3] / "docs" / "operations.md").read_text()
    section = manual.partition("\n## Settings\n")[2].partition("\n## ")[0]
    listed = set(re.findall(r"^\| `BREGMA_(\w+)`", section, re.MULTILINE))
    assert listed == {name.upper() for name in Settings.model_fields} | {"CACHE_DIR"}
