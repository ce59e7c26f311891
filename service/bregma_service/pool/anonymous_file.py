"""Anonymous files, which the kernel frees even if the process is killed."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path

_MFD_CLOEXEC = 1
_LIBC = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def create_anonymous_file() -> int:
    """Return a new file's descriptor. On Linux it is a memfd, which needs no writable disk."""
    if _LIBC is None:
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())
    # Portable CPython builds are compiled against an old glibc, and so lack `os.memfd_create`.
    descriptor: int = _LIBC.memfd_create(b"bregma", _MFD_CLOEXEC)
    if descriptor < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return descriptor


def get_descriptor_path(descriptor: int) -> Path:
    """Return a path that opens the file in this process while `descriptor` is open."""
    return Path(f"/dev/fd/{descriptor}")
