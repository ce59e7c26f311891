"""Status routes, request framing, content negotiation and HTTP errors."""

import re
import socket

import pytest

import workloads
from bregma import __version__
from live_server import get_problem_code, read_response, wait_until


def test_health_and_info(client):
    assert (
        client.get("/health/live").json() == client.get("/health/ready").json() == {"status": "ok"}
    )
    info = client.get("/info").json()
    assert info["version"] == __version__
    assert info["limits"]["max_body_bytes"] == 2**30


def test_docs_load_no_external_resources(client):
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", client.get("/docs").text)
    assert len(links) == 4
    for link in links:
        assert link.startswith("/")
        assert client.get(link).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/nowhere", 404, "not_found"),
        ("GET", "/docs/assets/nothing.js", 404, "not_found"),
        ("GET", "/cluster", 405, "method_not_allowed"),
        ("GET", "/jobs/%00", 404, "job_not_found"),
        ("DELETE", f"/jobs/{'0' * 32}", 404, "job_not_found"),
        ("GET", f"/jobs/{'0' * 32}?wait=nan", 422, "bad_parameter"),
    ],
)
def test_errors_are_problem_documents(client, method, path, status, code):
    assert get_problem_code(client.request(method, path), status) == code


def test_chunked_and_fixed_length_bodies_give_identical_response(client):
    request = workloads.build_large_request()
    expected = client.post("/cluster", **request)
    body = request.pop("content")
    chunks = (body[start : start + 300_000] for start in range(0, len(body), 300_000))
    assert len(expected.json()["labels"]) == 100_000
    assert client.post("/cluster", content=chunks, **request).content == expected.content


@pytest.mark.parametrize(
    "payload",
    [workloads.build_small_request(), workloads.build_large_request()],
    ids=["small", "large"],
)
def test_h2c_upgrade_header_is_ignored(client, payload):
    upgrade_headers = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAEA",
    }
    upgrade_request = payload | {"headers": payload.get("headers", {}) | upgrade_headers}
    assert (
        client.post("/cluster", **upgrade_request).content
        == client.post("/cluster", **payload).content
    )


def test_malformed_http_gets_problem_document(server):
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(b"POST /cluster?columns=two words HTTP/1.1\r\n\r\n")
    assert get_problem_code(read_response(connection), 400) == "bad_http"


def test_reused_buffer_does_not_leak_previous_body(client):
    for rows in (400_000, 300_000):
        table = {"content": "10,2\n" * rows, "headers": {"Content-Type": "text/csv"}}
        assert client.post("/cluster?k=1", **table).json()["sizes"] == [rows]


@pytest.mark.parametrize(("payload", "is_preserved"), [("trace-17", True), ('a "b" c', False)])
def test_valid_request_id_is_preserved_and_logged(server, payload, is_preserved):
    request_id = server.client.get("/info", headers={"X-Request-ID": payload}).headers[
        "x-request-id"
    ]
    assert (request_id == payload) == is_preserved
    (line,) = wait_until(
        lambda: [r for r in server.find_log_records("Request") if r["request_id"] == request_id]
    )
    assert (line["method"], line["route"], line["status"]) == ("GET", "/info", 200)


def test_client_data_is_absent_from_logs_and_metrics(server):
    client = server.client
    table = {"content": "secretname,b\nsecretcell,1\n", "headers": {"Content-Type": "text/csv"}}
    assert "secretname" in client.post("/cluster?columns=secretname", **table).text
    client.post("/jobs?columns=secretname", **table)
    client.get("/secretpath")
    client.get("/jobs/secretid")
    assert "secret" not in client.get("/metrics").text + server.log_path.read_text()


def test_requests_are_counted_by_route_and_status(server):
    before = server.get_metric("bregma_requests_total", route="/cluster", status="200")
    server.client.post("/cluster", **workloads.build_small_request())
    assert server.get_metric("bregma_requests_total", route="/cluster", status="200") == before + 1
    assert server.get_metric("bregma_request_duration_seconds_sum", route="/cluster") > 0


def test_requests_can_be_pipelined_after_large_body(server):
    body = b"10,2\n" * 400_000
    head = (
        b"POST /cluster?k=1 HTTP/1.1\r\nHost: localhost\r\n"
        b"Content-Type: text/csv\r\nContent-Length: %d\r\n\r\n"
    )
    last = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(2 * (head % len(body) + body) + last)
        responses = connection.makefile("rb").read()
    assert responses.count(b'"sizes":[400000]') == 2
    assert responses.endswith(b'{"status":"ok"}')


@pytest.mark.parametrize(
    ("accept_lines", "expected_type"),
    [
        (["text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"], "application/json"),
        (["text/html", "*/*"], "application/json"),
        (["text/html"], "text/html"),
        (["text/html, */*;q=0"], "text/html"),
        (["text/html, application/json;q=0, */*;q=0.1"], "text/html"),
        (["text/csv, */*"], "text/csv"),
        (["application/json;q=0.5, text/csv;q=.2"], "application/json"),
        (["application/json;q=.2, text/csv;charset=utf-8; Q=0.5"], "text/csv"),
        (["text/csv", "application/json;q=0.1"], "text/csv"),
    ],
)
def test_accept_header_selects_media_type(client, accept_lines, expected_type):
    headers = [("Accept", line) for line in accept_lines]
    response = client.post("/cluster", **workloads.build_small_request(), headers=headers)
    assert response.headers["content-type"].partition(";")[0] == expected_type
    assert response.headers["vary"] == "Accept"


@pytest.mark.parametrize(
    ("path", "expected_methods"),
    [
        ("/jobs/1", "DELETE, GET, HEAD"),
        ("/jobs", "POST"),
        ("/cluster", "POST"),
        ("/docs/assets/swagger-ui.css", "GET, HEAD"),
    ],
)
def test_allow_header_lists_every_method(client, path, expected_methods):
    response = client.put(path)
    assert (response.status_code, response.headers["allow"]) == (405, expected_methods)
