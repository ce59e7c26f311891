"""Calls of the blocking store from the event loop. Any storage failure becomes a 503."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy.exc import SQLAlchemyError

from bregma_service.jobs.database import CONNECTION_POOL_SIZE
from bregma_service.jobs.store import MIN_BYTES_PER_SECOND
from bregma_service.logs import log
from bregma_service.schemas.problems import ProblemError

_TIMEOUT_SECONDS = 10
_MIN_LOG_INTERVAL_SECONDS = 30


class StorageUnavailableError(ProblemError):
    def __init__(self) -> None:
        super().__init__(
            503,
            "storage_unavailable",
            "The jobs' database or disk is unavailable or full. /cluster works without them.",
        )


class StoreExecutor:
    """A thread pool. The runner has its own, so that request load cannot delay lease renewal."""

    def __init__(self) -> None:
        self._thread_pool = ThreadPoolExecutor(CONNECTION_POOL_SIZE, thread_name_prefix="jobs")
        self._logged_at = -float("inf")

    async def call[Result](
        self, function: Callable[..., Result], *arguments: object, byte_count: int = 0
    ) -> Result:
        """Run a store method in a thread, with a timeout that grows with `byte_count`."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS + byte_count / MIN_BYTES_PER_SECOND):
                return await asyncio.wrap_future(self._thread_pool.submit(function, *arguments))
        except (OSError, SQLAlchemyError) as error:
            if time.monotonic() > self._logged_at + _MIN_LOG_INTERVAL_SECONDS:
                self._logged_at = time.monotonic()
                # A database quotes the offending values only after its first line.
                cause = str(error).partition("\n")[0] or type(error).__name__
                log("Job storage is unavailable", logging.ERROR, cause=cause)
            raise StorageUnavailableError from None

    def close(self) -> None:
        self._thread_pool.shutdown(wait=False, cancel_futures=True)
