"""Files for large bodies. The last one is reused, since page faults cost as much as the copy."""

import asyncio
import os

from bregma_service.pool import anonymous_file

_MAX_CACHED_BYTES = 256 << 20
_CACHE_SECONDS = 5
# Freeing more pages than this takes milliseconds, which would block the event loop.
_MAX_INLINE_FREE_BYTES = 4 << 20


class Spool:
    def __init__(self) -> None:
        self._cached_file: tuple[int, asyncio.TimerHandle] | None = None

    def acquire_file(self, byte_count: int) -> int:
        """Return a descriptor at offset 0. The caller truncates the file after writing it."""
        if (
            self._cached_file is None
            or _get_file_size(self._cached_file[0]) > byte_count + _MAX_INLINE_FREE_BYTES
        ):
            return anonymous_file.create_anonymous_file()
        (descriptor, expiry_timer), self._cached_file = self._cached_file, None
        expiry_timer.cancel()
        os.lseek(descriptor, 0, os.SEEK_SET)
        return descriptor

    def release_file(self, descriptor: int, reusable: bool) -> None:
        """Cache or close the file. It is `reusable` only if no process can still be reading it."""
        if not reusable or _get_file_size(descriptor) > _MAX_CACHED_BYTES:
            _close_file(descriptor)
            return
        self._evict_cached_file()
        expiry_timer = asyncio.get_running_loop().call_later(
            _CACHE_SECONDS, self._evict_cached_file
        )
        self._cached_file = descriptor, expiry_timer

    def _evict_cached_file(self) -> None:
        if self._cached_file:
            (descriptor, expiry_timer), self._cached_file = self._cached_file, None
            expiry_timer.cancel()
            _close_file(descriptor)


def _get_file_size(descriptor: int) -> int:
    return os.fstat(descriptor).st_size


def _close_file(descriptor: int) -> None:
    if _get_file_size(descriptor) > _MAX_INLINE_FREE_BYTES:
        asyncio.get_running_loop().run_in_executor(None, os.close, descriptor)
    else:
        os.close(descriptor)
