"""The messages between the server and a worker: two lengths, a JSON header, then raw bytes."""

import socket
import struct
from typing import Any, Literal

import orjson

Header = dict[str, Any]
Action = Literal["run", "check", "convert_result", "remove_labels"]
"""Run a task, validate it, convert the JSON result in its body, or delete a job's label files.

All but "run" return status 204 when there is no response body.
"""

LENGTH_PREFIX = struct.Struct("<IQ")


def encode_frame_header(header: Header, body_length: int = 0) -> bytes:
    """Encode the two lengths and the JSON header that precede a frame's body."""
    encoded = orjson.dumps(header)
    return LENGTH_PREFIX.pack(len(encoded), body_length) + encoded


def send_frame(channel: socket.socket, header: Header, body: bytes = b"") -> None:
    """Send one frame on a blocking socket."""
    prefix = encode_frame_header(header, len(body))
    if len(body) <= 1 << 16:  # One write wakes the server once.
        channel.sendall(prefix + body)
    else:
        channel.sendall(prefix)
        channel.sendall(body)


def receive_frame(channel: socket.socket) -> tuple[Header, bytes, list[int]]:
    """Receive a frame and its file descriptors. Raise EOFError if `channel` is closed."""
    lengths, descriptors, _, _ = socket.recv_fds(channel, LENGTH_PREFIX.size, 1)
    lengths += _receive_exactly(channel, LENGTH_PREFIX.size - len(lengths))
    header_length, body_length = LENGTH_PREFIX.unpack(lengths)
    return (
        orjson.loads(_receive_exactly(channel, header_length)),
        _receive_exactly(channel, body_length),
        descriptors,
    )


def _receive_exactly(channel: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (chunk := channel.recv(length - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += chunk
    return data
