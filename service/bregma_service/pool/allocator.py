"""glibc malloc tuning, which retains freed memory for the next request.

By default glibc returns every large block to the kernel, so that each request pays a page fault
for every 4 KiB of every array. Other C libraries are left as they are.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def retain_freed_memory(max_bytes: int) -> None:
    """Allocate blocks of up to `max_bytes` from one arena, and retain that many free bytes."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        for threshold in (32 << 20, max(max_bytes, 32 << 20)):  # An older glibc rejects more.
            _GLIBC.mallopt(_M_MMAP_THRESHOLD, threshold)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, max_bytes)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
