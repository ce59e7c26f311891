"""The decompressed size of Arrow IPC data, which pyarrow reports only by allocating it.

Field indices are those of Message.fbs and File.fbs in the Arrow format.
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa


def measure_ipc_stream(buffer: pa.Buffer) -> int:
    return sum(map(_measure_message, pa.ipc.MessageReader.open_stream(buffer)))


def measure_ipc_file(buffer: pa.Buffer) -> int:
    """Measure the blocks that the footer lists. In a Polars file they are not a valid stream."""
    footer_length, _ = struct.unpack("<I6s", memoryview(buffer)[-10:])
    footer = memoryview(buffer)[-10 - footer_length : -10]
    root = struct.unpack_from("<I", footer)[0]
    offsets = [
        block[0]
        for field_index in (2, 3)  # dictionaries, recordBatches
        for block in _unpack_vector(footer, _follow_field(footer, root, field_index), "<qi4xq")
    ]
    return sum(_measure_message(pa.ipc.read_message(buffer.slice(offset))) for offset in offsets)


def _measure_message(message: pa.Message) -> int:
    if message.type == "schema":
        return 0
    metadata, body = memoryview(message.metadata), memoryview(message.body or b"")
    batch = _follow_field(metadata, struct.unpack_from("<I", metadata)[0], 2)
    if message.type == "dictionary":
        batch = _follow_field(metadata, batch, 1)
    if not _follow_field(metadata, batch, 3):  # compression
        return len(body)
    spans = _unpack_vector(metadata, _follow_field(metadata, batch, 2), "<qq")
    # A compressed buffer begins with its decompressed length.
    return sum(
        max(struct.unpack_from("<q", body, offset)[0], length) for offset, length in spans if length
    )


def _follow_field(flatbuffer: memoryview, table_offset: int, field_index: int) -> int:
    """Return the offset of the table or vector that a field refers to, or 0 if it is absent."""
    vtable = table_offset - struct.unpack_from("<i", flatbuffer, table_offset)[0]
    if 4 + 2 * field_index >= struct.unpack_from("<H", flatbuffer, vtable)[0]:
        return 0
    offset: int = struct.unpack_from("<H", flatbuffer, vtable + 4 + 2 * field_index)[0]
    field_offset = table_offset + offset
    return offset and field_offset + struct.unpack_from("<I", flatbuffer, field_offset)[0]


def _unpack_vector(flatbuffer: memoryview, offset: int, layout: str) -> Iterator[tuple[Any, ...]]:
    element_count = struct.unpack_from("<I", flatbuffer, offset)[0] if offset else 0
    stop = offset + 4 + struct.calcsize(layout) * element_count
    return struct.iter_unpack(layout, flatbuffer[offset + 4 : stop])
