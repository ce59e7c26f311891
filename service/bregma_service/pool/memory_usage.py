"""Measuring the memory that counts against `max_job_memory_bytes`."""

import psutil


def measure_private_memory(process: psutil.Process) -> int:
    """Return the resident bytes of `process` that no file backs.

    This excludes shared libraries and the mapped request body. Pages inherited from the fork
    server are included from the fork on, so copying them on write does not change the result.
    """
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))  # Only Linux reports `shared`.
