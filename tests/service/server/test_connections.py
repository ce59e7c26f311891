"""Size and time limits on headers, uploads and responses."""

import json
import select
import socket

import psutil
import pytest

import workloads
from bregma_service.schemas.problems import ProblemError
from bregma_service.server.buffer_budget import BufferBudget, Reservation
from live_server import LiveServer, get_problem_code, read_response, start_request, wait_until

MAX_BUFFERED_BYTES = 20_000_000
FIRST_CLIENT, SECOND_CLIENT = ({"Authorization": f"Bearer {key}"} for key in "ab")
JSON = {"Content-Type": "application/json"}
PADDED_BODY = b'{"data":[1,2,9],"k":2}' + b" " * 1_100_000
HEAD = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED_HEAD = (
    b"POST /cluster HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer a\r\n"
    b"Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    settings = {"api_keys": "a,b", "max_stall_seconds": 2, "max_buffered_bytes": MAX_BUFFERED_BYTES}
    with LiveServer(tmp_path_factory.mktemp("connections"), workers=1, **settings) as live_server:
        live_server.client.headers.update(FIRST_CLIENT)
        yield live_server
    records = [json.loads(line) for line in live_server.log_path.read_text().splitlines()]
    assert [record for record in records if record["level"] != "info"] == []


def open_connection(server, data=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(data)
    return connection


def start_upload(server, declared_bytes, content):
    headers = JSON | {"Content-Length": str(declared_bytes)}
    return start_request(server.client, "/cluster", headers=headers, content=content)


def send_slowly_until_response(connection):
    def send_byte():
        connection.sendall(b" ")
        return select.select([connection], [], [], 0.2)[0]

    wait_until(send_byte)
    return read_response(connection)


def wait_for_buffered_bytes(server, byte_count):
    wait_until(lambda: server.get_metric("bregma_buffered_body_bytes") == byte_count)


OVERSIZED_HEADERS = {
    "unterminated": HEAD + (b"X-A: " + b"a" * 10_000 + b"\r\n") * 3000,
    "one field": HEAD + b"X-A: " + b"a" * 1_000_000,
    "complete": HEAD + b"X-A: " + b"a" * 140_000 + b"\r\n\r\n",
    "field count": HEAD + b"a:\r\n" * 300 + b"\r\n",
    "url": b"GET /" + b"a" * 1_000_000,
    "trailers": CHUNKED_HEAD + b"1\r\n{\r\n0\r\n" + b"a:\r\n" * 300,
}


@pytest.mark.parametrize("case", OVERSIZED_HEADERS)
def test_oversized_headers_get_431(server, case):
    response = read_response(open_connection(server, OVERSIZED_HEADERS[case]))
    assert get_problem_code(response, 431) == "headers_too_large"


def test_header_limit_applies_per_request(server):
    request = HEAD + b"X-A: " + b"a" * 100_000 + b"\r\n"
    data = (request + b"\r\n") * 5 + request + b"Connection: close\r\n\r\n"
    with open_connection(server, data) as connection:
        assert connection.makefile("rb").read().count(b"200 OK") == 6


def test_slow_headers_get_408(server):
    stalled, slow = (open_connection(server, HEAD + b"X-A: a") for _ in range(2))
    assert get_problem_code(send_slowly_until_response(slow), 408) == "headers_timeout"
    assert get_problem_code(read_response(stalled), 408) == "headers_timeout"


def test_body_of_rejected_request_is_not_read_indefinitely(server):
    head = b"POST /cluster HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n"
    with open_connection(server, head) as connection, pytest.raises(ConnectionError):
        wait_until(lambda: connection.sendall(b" "), interval_seconds=0.1)


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\x02\x00\x01\xff\xfe",
        b"GET /info HTTP/1.1\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"GET http://localhost HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        HEAD + b"Content-Length: -1\r\n\r\n",
        CHUNKED_HEAD + b"not a size\r\n",
    ],
)
def test_malformed_http_is_logged_as_json(server, data):
    previous_count = len(server.find_log_records("Invalid HTTP request"))
    assert get_problem_code(read_response(open_connection(server, data)), 400) == "bad_http"
    assert len(server.find_log_records("Invalid HTTP request")) == previous_count + 1


def test_trailer_fields_are_not_request_headers(server):
    data = CHUNKED_HEAD + b"16\r\n" + PADDED_BODY[:22] + b"\r\n0\r\nAccept: text/csv\r\n\r\n"
    assert read_response(open_connection(server, data)).json()["k"] == 2


def test_slow_upload_reserves_only_received_bytes_and_gets_408(server):
    upload = start_upload(server, MAX_BUFFERED_BYTES, b" " * 7)
    wait_for_buffered_bytes(server, 7)
    assert server.client.post("/cluster", content=PADDED_BODY, headers=JSON).status_code == 200
    assert get_problem_code(send_slowly_until_response(upload), 408) == "body_stalled"
    wait_for_buffered_bytes(server, 0)


def test_upload_above_minimum_rate_may_outlast_timeout(server):
    with start_upload(server, 22 + 6 * 300_000, PADDED_BODY[:22]) as upload:
        for _ in range(6):
            assert select.select([upload], [], [], 0.5)[0] == []
            upload.sendall(b" " * 300_000)
        assert read_response(upload).status_code == 200


def test_one_client_cannot_fill_buffer_for_another(server):
    with start_upload(server, MAX_BUFFERED_BYTES, b" " * (MAX_BUFFERED_BYTES - 1)):
        wait_for_buffered_bytes(server, MAX_BUFFERED_BYTES - 1)
        same, other = (
            server.client.post("/cluster", content=PADDED_BODY, headers=JSON | client)
            for client in (FIRST_CLIENT, SECOND_CLIENT)
        )
    assert get_problem_code(same, 503) == "overloaded"
    assert other.status_code == 200
    wait_for_buffered_bytes(server, 0)


def test_connection_is_reusable_after_rejection_in_mid_upload(server):
    with start_upload(server, 15_000_000, b" " * 1_000_000) as rejected:
        wait_for_buffered_bytes(server, 1_000_000)
        with start_upload(server, 2_000_000, b" " * 1_000_000):
            wait_for_buffered_bytes(server, 2_000_000)
            rejected.sendall(b" " * 14_000_000 + HEAD + b"Connection: close\r\n\r\n")
            responses = rejected.makefile("rb").read()
    assert responses.startswith(b"HTTP/1.1 503")
    assert responses.endswith(b'{"status":"ok"}')
    wait_for_buffered_bytes(server, 0)


def test_anonymous_requests_share_whole_budget():
    budget, reservations = BufferBudget(100), [Reservation("") for _ in range(4)]
    for reservation in reservations:
        budget.reserve_bytes(reservation, 25)
    with pytest.raises(ProblemError):
        budget.reserve_bytes(Reservation(""), 1)
    for reservation in reservations:
        budget.release_bytes(reservation)
    budget.reserve_bytes(Reservation(""), 1000)
    assert budget.total_bytes == 1000


def test_unread_response_counts_against_budget_until_write_timeout(server):
    rows = "".join(f"{'a' * 6000}{index},{index}\n" for index in range(2000))
    headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
    request = {"content": "id,x\n" + rows, "headers": headers}
    response_bytes = len(server.client.post("/cluster?k=2&id_column=id", **request).content)
    assert response_bytes > MAX_BUFFERED_BYTES // 2
    with start_request(server.client, "/cluster?k=2&id_column=id", **request) as unread:
        select.select([unread], [], [], 30)
        assert server.get_metric("bregma_buffered_body_bytes") == response_bytes
        assert server.client.post("/cluster", **workloads.build_small_request()).status_code == 200
        wait_for_buffered_bytes(server, 0)
        connections = psutil.Process(server.process.pid).net_connections()
        assert unread.getsockname() not in [connection.raddr for connection in connections]
