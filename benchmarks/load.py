"""An HTTP load generator with low overhead per request, since it shares the server's cores."""

import asyncio
import re
import time
from collections import Counter
from typing import cast

import uvloop

_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def generate_load(
    port: int, body: bytes, client_count: int, request_count: int
) -> tuple[float, Counter[int]]:
    """POST `body` to /cluster `request_count` times, over `client_count` concurrent connections.

    Return the elapsed seconds and the response counts by status; status 0 means no response.
    """
    header = (
        "POST /cluster HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return uvloop.run(_run_clients(port, header.encode() + body, client_count, request_count))


async def _run_clients(
    port: int, request: bytes, client_count: int, request_count: int
) -> tuple[float, Counter[int]]:
    loop, unsent_requests, status_counts = (
        asyncio.get_running_loop(),
        iter(range(request_count)),
        Counter[int](),
    )

    class ClientProtocol(asyncio.Protocol):
        def __init__(self) -> None:
            self.received = b""
            self.closed = loop.create_future()

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            self.transport = cast(asyncio.Transport, transport)

        def send_request(self) -> None:
            if next(unsent_requests, None) is None:
                self.transport.close()
            else:
                self.transport.write(request)

        def data_received(self, data: bytes) -> None:
            self.received += data
            header, separator, body = self.received.partition(b"\r\n\r\n")
            if separator and len(body) == int(_CONTENT_LENGTH_PATTERN.findall(header)[0]):
                status_counts[int(header[9:12])] += 1
                self.received = b""
                self.send_request()

        def connection_lost(self, exc: Exception | None) -> None:
            self.closed.set_result(None)

    clients = [
        (await loop.create_connection(ClientProtocol, "127.0.0.1", port))[1]
        for _ in range(client_count)
    ]
    start_time = time.perf_counter()
    for client in clients:
        client.send_request()
    await asyncio.wait_for(asyncio.gather(*(client.closed for client in clients)), 600)
    if missing_response_count := request_count - status_counts.total():
        status_counts[0] = missing_response_count
    return time.perf_counter() - start_time, status_counts
