"""The Host and Origin headers that a server accepts."""

import pytest
from pydantic import ValidationError

import workloads
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings
from bregma_service.server.origins import OriginValidator
from live_server import get_problem_code


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "127.0.0.1.example", "10.0.0.7:8000", ""]
)
def test_foreign_host_is_rejected_except_on_health_routes(client, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    for path in ("/jobs", "/cluster"):
        response = client.post(path, **workloads.build_small_request(), headers=headers)
        assert get_problem_code(response, 403) == "host_not_allowed"
    for path in ("/", "/info", f"/jobs/{'0' * 32}/result"):
        assert get_problem_code(client.get(path, headers=headers), 403) == "host_not_allowed"
    assert client.get("/health/ready", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:80", "127.0.0.2:9", "[::1]:8000"])
def test_loopback_host_is_accepted_with_same_origin(client, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert (
        client.post("/cluster", **workloads.build_small_request(), headers=headers).status_code
        == 200
    )


@pytest.mark.parametrize("origin", ["http://other.example", "null", "http://127.0.0.1:1", ""])
def test_cross_origin_form_is_rejected(client, origin):
    form = {"files": {"file": ("a.csv", "x\n1\n2\n9\n")}, "data": {"k": "2"}}
    response = client.post("/jobs", **form, headers={"Origin": origin})
    assert get_problem_code(response, 403) == "origin_not_allowed"


def test_metrics_are_served_by_ip_address_but_not_by_foreign_hostname(client):
    assert client.get("/metrics", headers={"Host": "10.0.0.7:8000"}).status_code == 200
    assert client.get("/metrics", headers={"Host": "other.example"}).status_code == 403


GATEWAY = {"gateway_authenticates": True}
LISTED = GATEWAY | {"allowed_hosts": "A.example, *.b.example, [fd00::1]"}


@pytest.mark.parametrize(
    ("settings", "host", "origin", "expected_code"),
    [
        (GATEWAY, "a.example", None, "host_not_allowed"),
        (LISTED, "a.example:443", "https://a.example", None),
        (LISTED, "x.b.example", None, None),
        (LISTED, "[fd00::1]:8000", None, None),
        (LISTED, "localhost", None, None),
        (LISTED, "xb.example", None, "host_not_allowed"),
        (LISTED, "a.example", "https://x.b.example", "origin_not_allowed"),
        (LISTED | {"allowed_origins": "https://c.example"}, "a.example", "https://c.example", None),
        ({"allowed_origins": "http://[::1]:3000"}, "localhost", "http://[::1]:3000", None),
        ({"allowed_hosts": "*"}, "a.example", "https://c.example", "origin_not_allowed"),
        ({"api_keys": "key"}, "a.example", "https://c.example", None),
        (LISTED | {"api_keys": "key"}, "c.example", None, "host_not_allowed"),
    ],
)
def test_settings_determine_allowed_hosts_and_origins(settings, host, origin, expected_code):
    headers = {b"host": host.encode()} | ({b"origin": origin.encode()} if origin else {})
    actual_code = None
    try:
        OriginValidator(Settings(**settings)).validate_request("/cluster", headers)
    except ProblemError as error:
        actual_code = error.code
    assert actual_code == expected_code


@pytest.mark.parametrize(
    "settings",
    [
        {"allowed_hosts": "https://a.example"},
        {"allowed_hosts": "a.example:8000"},
        {"allowed_origins": "a.example"},
        {"allowed_origins": "https://a.example/"},
    ],
)
def test_pattern_that_cannot_match_is_rejected(settings):
    with pytest.raises(ValidationError, match="expected"):
        Settings(**settings)
