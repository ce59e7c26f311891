"""Moving bytes from a socket to a file inside the kernel, with one copy instead of five."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

_PIPE_BYTES = 1 << 20


async def splice(
    connection: int, file: int, remaining_bytes: int, on_progress: Callable[[int], None]
) -> None:
    """Append `remaining_bytes` from `connection` to `file`, calling `on_progress` per read."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    with ExitStack() as cleanup:
        # The loop will not watch a descriptor that a transport owns.
        cleanup.callback(os.close, source := os.dup(connection))
        pipe_reader, pipe_writer = os.pipe()
        cleanup.callback(os.close, pipe_reader)
        cleanup.callback(os.close, pipe_writer)
        with suppress(PermissionError):  # The kernel limits each user's total pipe size.
            fcntl.fcntl(pipe_writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        loop.add_reader(source, readable.set)
        cleanup.callback(loop.remove_reader, source)
        while remaining_bytes:
            try:
                piped_bytes = os.splice(source, pipe_writer, remaining_bytes)
            except BlockingIOError:
                readable.clear()
                await readable.wait()
                continue
            if not piped_bytes:
                raise ConnectionResetError
            remaining_bytes -= piped_bytes
            on_progress(piped_bytes)
            while piped_bytes:
                piped_bytes -= os.splice(pipe_reader, file, piped_bytes)
            await asyncio.sleep(0)  # A fast sender must not starve the other connections.
