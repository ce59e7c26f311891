"""uvicorn's HTTP protocol, with limits on headers and on slow connections."""

import asyncio
import logging
import os
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bregma_service.logs import log
from bregma_service.schemas.problems import ProblemError
from bregma_service.server.splicing import splice

# Twice the longest URL that httptools parses.
MAX_HEADER_BYTES = 128 << 10
# Each field costs over 100 bytes of Python objects, however short it is.
MAX_HEADER_COUNT = 256


class Protocol(HttpToolsProtocol):
    """Declines upgrades without losing the body, and rejects bad HTTP with a problem document.

    Java's HttpClient offers an upgrade to HTTP/2 by default, and the parser stops at such an offer.
    It also lets a request read its body without the parser, through `scope["state"]["splice"]`.

    `timeout_seconds` limits the arrival of a request's headers, the discarding of a rejected
    body, and each wait for the client to read.
    """

    def __init__(self, timeout_seconds: float, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._timeout_seconds = timeout_seconds
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        # Bytes since the last complete header section or body chunk. The parser buffers them.
        self._pending_byte_count = 0
        # The remainder of a rejected body that was being spliced, and so is unknown to the parser.
        self._skip_byte_count = 0
        self._is_reading_body = False
        self._is_rejected = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_keep_alive_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_read_timer()
        self._cancel_write_timer()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._is_rejected:
            return
        self._unset_keepalive_if_required()
        if self._skip_byte_count:
            skipped_count = min(self._skip_byte_count, len(data))
            self._skip_byte_count -= skipped_count
            data = data[skipped_count:]
            if not self._skip_byte_count:
                self._finish_body()
        self._pending_byte_count += len(data)
        try:
            self._feed_parser(data)
            self._check_header_size(self._pending_byte_count)
        except ProblemError as error:
            self._reject_connection(error)
            return
        is_idle = self.timeout_keep_alive_task is not None and not self._pending_byte_count
        if not (self._has_open_request or is_idle or self._read_timer):
            self._read_timer = self.loop.call_later(self._timeout_seconds, self._on_read_timeout)

    def _feed_parser(self, data: bytes | memoryview) -> None:
        try:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                head = self._build_head_without_upgrade()
                self.parser = httptools.HttpRequestParser(self)
                self.parser.feed_data(head + data[upgrade.args[0] :])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if isinstance(error.__context__, ProblemError):  # httptools wraps a callback's error.
                raise error.__context__ from None
            raise ProblemError(
                400,
                "bad_http",
                "This is not valid HTTP/1.1. It needs one Host header, and a URL that is "
                "percent-encoded and under 64 KB.",
            ) from None

    def on_headers_complete(self) -> None:
        field_bytes = sum([len(name) + len(value) for name, value in self.headers])
        self._check_header_size(len(self.url) + field_bytes)
        if self.parser.should_upgrade():
            return
        if hasattr(os, "splice"):  # Only Linux has it.
            self.scope["state"]["splice"] = self._splice
        super().on_headers_complete()
        self.headers = []  # Trailer fields must not be appended to the request's headers.
        self._pending_byte_count, self._is_reading_body = 0, True
        self._cancel_read_timer()
        self._unset_keepalive_if_required()

    def on_body(self, body: bytes) -> None:
        self._pending_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._finish_body()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.is_closing():
            self._start_write_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_write_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            self._cancel_write_timer()

    def timeout_keep_alive_handler(self) -> None:
        self._close_connection()

    @property
    def _has_open_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _finish_body(self) -> None:
        self._pending_byte_count, self._is_reading_body = 0, False
        if self.cycle.response_complete:  # The request was rejected before its body ended.
            self._cancel_read_timer()
            self._start_keep_alive_timer()

    def _check_header_size(self, byte_count: int) -> None:
        if byte_count > MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADER_COUNT:
            raise ProblemError(
                431,
                "headers_too_large",
                f"The URL and headers exceed {MAX_HEADER_BYTES:,} bytes or {MAX_HEADER_COUNT} "
                "fields. Send long options in the body.",
            )

    async def _splice(
        self, file: int, remaining_bytes: int, on_progress: Callable[[int], None]
    ) -> None:
        """Append the last `remaining_bytes` of the body to `file`. The rest was received."""
        if self.transport.is_closing():
            raise ConnectionResetError

        def record_progress(byte_count: int) -> None:
            self._skip_byte_count -= byte_count
            on_progress(byte_count)

        self.flow.pause_reading()
        self._skip_byte_count = remaining_bytes
        self.parser = httptools.HttpRequestParser(self)
        connection = self.transport.get_extra_info("socket").fileno()
        await splice(connection, file, remaining_bytes, record_progress)
        self.cycle.more_body = False
        self._finish_body()
        self.flow.resume_reading()

    def _build_head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        request_line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        headers = (b": ".join(header) for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([request_line, *headers, b"", b""])

    def _on_read_timeout(self) -> None:
        if self._is_reading_body:  # Its response has been sent.
            self._close_connection()
            return
        detail = f"The headers did not end within {self._timeout_seconds:g} s of their first byte."
        self._reject_connection(ProblemError(408, "headers_timeout", detail))

    def _reject_connection(self, error: ProblemError) -> None:
        log("Invalid HTTP request", logging.INFO, status=error.status, code=error.code)
        self._is_rejected = True
        self._cancel_read_timer()
        if self.transport.is_closing():
            return
        if not (self._is_reading_body and self.cycle.response_started):
            result = error.build_response()
            head = (
                f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
                f"content-type: {result.media_type}\r\n"
                f"content-length: {len(result.body)}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + result.body)
        if self._has_open_request:
            self._close_connection()
        else:
            # Closing with unread input resets the connection, which can discard the response.
            self.transport.write_eof()
            self._read_timer = self.loop.call_later(self._timeout_seconds, self._close_connection)

    def _close_connection(self) -> None:
        self.transport.close()
        self._start_write_timer()  # close() waits until the write buffer is empty.

    def _start_keep_alive_timer(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def _start_write_timer(self) -> None:
        if self._write_timer is None:
            self._write_timer = self.loop.call_later(self._timeout_seconds, self.transport.abort)

    def _cancel_read_timer(self) -> None:
        if self._read_timer is not None:
            self._read_timer.cancel()
            self._read_timer = None

    def _cancel_write_timer(self) -> None:
        if self._write_timer is not None:
            self._write_timer.cancel()
            self._write_timer = None
