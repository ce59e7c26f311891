"""The server's connection to one worker."""

import asyncio
import io
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import cast

import orjson

from bregma_service.pool import frames
from bregma_service.schemas.messages import Task

_TEXT_FIELDS = [field.name for field in fields(Task) if field.name != "body"]


class WorkerHandle(asyncio.Protocol):
    """Sends tasks to a worker, and calls `on_frame` with each frame received from it."""

    def __init__(
        self,
        slot: int,
        channel: socket.socket,
        on_frame: Callable[[WorkerHandle, frames.Header, bytes], None],
    ) -> None:
        self.slot = slot
        self.pid: int | None = None
        self.is_killed = False
        self.ended = asyncio.Event()
        self._channel = channel
        self._on_frame = on_frame
        self._frame_prefix = b""
        self._header: frames.Header | None = None
        self._body = io.BytesIO()  # Its `getvalue` makes no copy.
        self._body_length = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def data_received(self, data: bytes) -> None:
        # A worker sends one frame and waits for a reply, so frames never share a read.
        if self.is_killed:
            return
        if self._header is None:
            data = self._frame_prefix = self._frame_prefix + data
            if len(data) < frames.LENGTH_PREFIX.size:
                return
            header_length, self._body_length = frames.LENGTH_PREFIX.unpack_from(data)
            body_offset = frames.LENGTH_PREFIX.size + header_length
            if len(data) < body_offset:
                return
            self._header = orjson.loads(data[frames.LENGTH_PREFIX.size : body_offset])
            self._frame_prefix, data = b"", data[body_offset:]
        self._body.write(data)
        if self._body.tell() == self._body_length:
            header, body = self._header, self._body.getvalue()
            self._header, self._body = None, io.BytesIO()
            self._on_frame(self, header, body)

    def send_task(self, task: Task, action: frames.Action) -> None:
        """Start a task. A body in a file is passed as a descriptor, and is never copied."""
        text_fields = {name: getattr(task, name) for name in _TEXT_FIELDS}
        header = {"task": text_fields, "action": action}
        if isinstance(task.body, bytes):
            self._write(frames.encode_frame_header(header, len(task.body)) + task.body)
            return
        prefix = frames.encode_frame_header(header)
        with task.body.open("rb", buffering=0) as file, suppress(ConnectionError):
            file.seek(0)
            # An idle worker has read all that was sent, so bypassing the transport preserves order.
            sent_bytes = socket.send_fds(self._channel, [prefix], [file.fileno()])
            self._write(prefix[sent_bytes:])

    def grant_memory(self) -> None:
        self._write(frames.encode_frame_header({}))

    def _write(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def kill(self) -> None:
        self.is_killed = True
        if self.pid is not None and not self.ended.is_set():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
