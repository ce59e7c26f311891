"""Reading a request's body into a task without parsing it, and detecting disconnects."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from starlette.types import Receive, Scope

from bregma_service.pool import anonymous_file
from bregma_service.pool.admission import QUICK_BODY_BYTES, Lane
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas import server_errors
from bregma_service.schemas.messages import OperationName, Task
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings
from bregma_service.server.buffer_budget import BufferBudget, Reservation
from bregma_service.server.spool import Spool

# Up to this size, copying a body to the worker is quicker than mapping a file.
_MAX_COPIED_BODY_BYTES = 1 << 17
# A body must advance by this much within each max_stall_seconds, in either direction.
MIN_PROGRESS_BYTES = 1 << 18
# Most tasks end sooner, and so avoid the cost of a disconnect watcher.
_DISCONNECT_WATCH_DELAY_SECONDS = 0.05


@dataclass(slots=True)
class _BodyResources:
    """The budget and file that a request's body uses, from its first byte until the response."""

    reservation: Reservation
    descriptor: int | None = None


class BodyReader:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings = settings
        self._pool = pool
        self._spool = Spool()
        self.buffer_budget = BufferBudget(settings.max_buffered_bytes)
        self.open_request_count = 0

    @asynccontextmanager
    async def read_task(
        self, scope: Scope, receive: Receive, operation: OperationName
    ) -> AsyncIterator[Task]:
        """Yield the request as a task. A large body is in a file, open until the block exits."""
        if self._pool.is_draining:
            raise server_errors.build_draining_error()
        headers = dict(scope["headers"])
        content_length = int(headers.get(b"content-length", 0))
        client = scope["state"]["client"]
        resources, succeeded = _BodyResources(Reservation(client)), False
        self.open_request_count += 1
        try:
            yield Task(
                operation,
                await self._read_body(scope, receive, content_length, resources),
                content_type=headers.get(b"content-type", b"").decode("latin-1"),
                content_encoding=headers.get(b"content-encoding", b"").decode("latin-1"),
                query=scope["query_string"].decode(errors="replace"),
                accept=get_accept_header(scope),
                client=client,
            )
            succeeded = True
        finally:
            self.open_request_count -= 1
            self.buffer_budget.release_bytes(resources.reservation)
            if resources.descriptor is not None:
                self._spool.release_file(resources.descriptor, reusable=succeeded)

    async def _read_body(
        self, scope: Scope, receive: Receive, content_length: int, resources: _BodyResources
    ) -> bytes | Path:
        timeout_seconds, splice = self._settings.max_stall_seconds, scope["state"].get("splice")
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(timeout_seconds)
        chunks: list[bytes] = []
        body_size, checkpoint_size, has_more = 0, 0, True

        def record_progress(byte_count: int) -> None:
            nonlocal body_size, checkpoint_size
            body_size += byte_count
            if body_size > content_length:
                self._prepare_capacity(body_size, resources)
            # Only received bytes are reserved, since declaring a length costs the client nothing.
            if max(body_size, content_length) > QUICK_BODY_BYTES:
                self.buffer_budget.reserve_bytes(resources.reservation, body_size)
            if body_size - checkpoint_size >= MIN_PROGRESS_BYTES and not timeout.expired():
                checkpoint_size = body_size
                timeout.reschedule(loop.time() + timeout_seconds)

        try:
            self._prepare_capacity(content_length, resources)
            async with timeout:
                while has_more:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise server_errors.build_disconnect_error()
                    chunks.append(message["body"])
                    has_more = message["more_body"]
                    record_progress(len(message["body"]))
                    if resources.descriptor is None:
                        continue
                    while chunks:
                        _write_all(resources.descriptor, chunks.pop(0))
                    if splice and body_size < content_length:
                        await splice(
                            resources.descriptor, content_length - body_size, record_progress
                        )
                        has_more = False
            if resources.descriptor is None:
                return b"".join(chunks)
            os.ftruncate(resources.descriptor, body_size)
            return anonymous_file.get_descriptor_path(resources.descriptor)
        except TimeoutError:
            detail = (
                f"The body neither ended nor advanced by {MIN_PROGRESS_BYTES:,} bytes within "
                f"{timeout_seconds:g} s (BREGMA_MAX_STALL_SECONDS). Check its Content-Length."
            )
            raise ProblemError(408, "body_stalled", detail) from None
        except ConnectionError:
            raise server_errors.build_disconnect_error() from None
        except OSError:  # Out of descriptors or of space.
            raise server_errors.build_overloaded_error() from None

    def _prepare_capacity(self, body_size: int, resources: _BodyResources) -> None:
        self._settings.enforce("max_body_bytes", body_size, "The body")
        if body_size > QUICK_BODY_BYTES:
            # Raises `overloaded` now if the pool would reject the task after the upload.
            self._pool.admission.select_eviction(Lane.LONG, resources.reservation.client)
            self.buffer_budget.check_capacity(resources.reservation, body_size)
        if body_size > _MAX_COPIED_BODY_BYTES and resources.descriptor is None:
            resources.descriptor = self._spool.acquire_file(body_size)


def get_accept_header(scope: Scope) -> str:
    """Several Accept lines are one comma-separated list (RFC 9110, section 5.3)."""
    values = [value for name, value in scope["headers"] if name == b"accept"]
    return b",".join(values).decode("latin-1")


def _write_all(descriptor: int, chunk: bytes) -> None:
    while chunk:
        chunk = chunk[os.write(descriptor, chunk) :]


async def cancel_on_disconnect[Result](receive: Receive, future: asyncio.Future[Result]) -> Result:
    """Wait for `work`, and cancel it if the connection closes. The body must have been read."""
    watchers: list[asyncio.Task[None]] = []

    async def watch_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        future.cancel()

    loop = future.get_loop()
    timer = loop.call_later(
        _DISCONNECT_WATCH_DELAY_SECONDS,
        lambda: watchers.append(loop.create_task(watch_disconnect())),
    )
    try:
        return await future
    except asyncio.CancelledError:
        if watchers and watchers[0].done():
            raise server_errors.build_disconnect_error() from None
        raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
