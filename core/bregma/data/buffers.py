"""Request bodies as byte buffers: memory mapping, byte counting and bounded decompression."""

import io
import mmap
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib

from bregma.errors import ParseError
from bregma.limits import Limits
from bregma.runtime.threads import map_blocks

GZIP_MAGIC = b"\x1f\x8b"

_BLOCK_BYTES = 2**18
_MAX_TYPICAL_RATIO = 16


class MappedFile(mmap.mmap):
    """A memory-mapped file that parsers written for `bytes` can search without copying."""

    def startswith(self, prefix: bytes | tuple[bytes, ...], start: int, end: int) -> bool:
        max_length = len(prefix) if isinstance(prefix, bytes) else max(map(len, prefix))
        return self[start : min(end, start + max_length)].startswith(prefix)


type Body = bytes | bytearray | MappedFile
type Buffer = Body | memoryview


def open_body(body: bytes | Path) -> Body:
    """Return `body` as a buffer. A file is mapped copy-on-write: writable, but never modified."""
    if isinstance(body, bytes):
        return body
    with body.open("rb") as file:
        if not body.stat().st_size:  # Empty files and pipes cannot be mapped.
            return file.read()
        return MappedFile(file.fileno(), 0, access=mmap.ACCESS_COPY)


def count_byte(buffer: Buffer, byte: bytes) -> int:
    """Count the occurrences of `byte`, several times faster than `bytes.count` on large input."""
    if len(buffer) < 2**14:
        return bytes(buffer).count(byte)
    byte_values = np.frombuffer(buffer, np.uint8)

    def count_range(start: int, stop: int) -> int:
        starts = range(start, stop, _BLOCK_BYTES)
        blocks = (byte_values[offset : min(offset + _BLOCK_BYTES, stop)] for offset in starts)
        return sum(int(np.count_nonzero(block == byte[0])) for block in blocks)

    return sum(map_blocks(count_range, len(byte_values), 0.05, 8))


def decompress_gzip(compressed: Buffer, limits: Limits) -> bytearray:
    """Decompress gzip data within `limits`.

    At an unusually high ratio the first pass only measures, so a decompression bomb takes no
    memory.
    """
    decompressed, byte_count = _decompress_prefix(
        compressed, _MAX_TYPICAL_RATIO * len(compressed), limits
    )
    limits.reserve("max_decompressed_bytes", byte_count, "The decompressed data")
    return (
        decompressed
        if len(decompressed) == byte_count
        else _decompress_prefix(compressed, byte_count, limits)[0]
    )


def _decompress_prefix(
    compressed: Buffer, max_retained_bytes: int, limits: Limits
) -> tuple[bytearray, int]:
    """Return up to `max_retained_bytes` of the decompressed data, and its full size."""
    retained, byte_count = bytearray(), 0
    try:
        with igzip.open(io.BytesIO(compressed)) as stream:  # type: ignore[no-untyped-call]
            while block := stream.read(_BLOCK_BYTES):
                byte_count += len(block)
                limits.enforce("max_decompressed_bytes", byte_count, "The data decompressed so far")
                if byte_count <= max_retained_bytes:
                    retained += block
    except OSError, EOFError, isal_zlib.error:  # type: ignore[misc]
        raise ParseError("bad_gzip", "The gzip data is corrupt or truncated.") from None
    return retained, byte_count
