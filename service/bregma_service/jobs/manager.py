"""The job operations behind the `/jobs` routes."""

import asyncio
import mmap
import re
import time
from contextlib import suppress

from prometheus_client import Counter

from bregma_service.jobs.job_schema import Job, JobRow, describe_job, read_job_error
from bregma_service.jobs.runner import JobRunner
from bregma_service.jobs.store import JobStore, build_job_not_found_error
from bregma_service.jobs.store_executor import StoreExecutor
from bregma_service.jobs.table import TERMINAL_STATUSES
from bregma_service.logs import log
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.negotiation import choose_media_type
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings

_JOB_ID = re.compile(r"[0-9a-f]{32}")
_MAX_POLL_SECONDS = 0.5


class JobManager:
    def __init__(self, settings: Settings, pool: Pool, events: Counter) -> None:
        self._store = JobStore(settings)
        self._executor = StoreExecutor()
        self._runner = JobRunner(settings, self._store, pool, events)
        self._pool = pool
        self._has_source_root = settings.source_root is not None
        self._events = events

    def start(self) -> None:
        self._runner.start()

    async def close(self) -> None:
        await self._runner.close()
        self._executor.close()
        self._store.engine.dispose()

    async def submit(self, owner: str, idempotency_key: str | None, task: Task) -> Job:
        if isinstance(task.body, bytes):
            body: bytes | mmap.mmap = task.body
        else:  # Mapped here, because the copying thread may outlast the request and its file.
            with task.body.open("rb") as file:
                body = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        row, is_new = await self._executor.call(
            self._store.submit_job, owner, idempotency_key, task, body, byte_count=len(body)
        )
        if is_new:
            self._runner.wake_event.set()
            self._events.labels("accepted").inc()
            log("Job", job=row.id, event="accepted")
        return describe_job(row)

    async def wait_for_job(self, owner: str, job_id: str, timeout_seconds: float) -> Job:
        """Return the job's state once it ends, `timeout_seconds` elapse or the server drains."""
        deadline, poll_seconds = time.monotonic() + timeout_seconds, 0.05
        while True:
            end_event = self._runner.get_end_event(job_id)
            row = await self._find_job(owner, job_id)
            remaining_seconds = deadline - time.monotonic()
            if row.status in TERMINAL_STATUSES or remaining_seconds <= 0 or self._pool.is_draining:
                return describe_job(row)
            # Only polling detects that the job ended on another replica.
            with suppress(TimeoutError):
                await asyncio.wait_for(end_event.wait(), min(remaining_seconds, poll_seconds))
            poll_seconds = min(2 * poll_seconds, _MAX_POLL_SECONDS)

    async def get_result(self, owner: str, job_id: str, accept: str) -> TaskResult:
        row = await self._find_job(owner, job_id)
        if row.status == "succeeded":
            media_types = (row.result_type, *OPERATIONS["cluster"].produces)
            prefer_json = choose_media_type(accept, media_types) != row.result_type
            return await self._executor.call(
                self._store.read_result, row, prefer_json, byte_count=1 << 28
            )
        if row.status == "failed":
            return read_job_error(row).build_response()
        if row.status == "cancelled":
            raise ProblemError(409, "job_cancelled", "The job was cancelled, so has no result.")
        detail = f"The job is {row.status}. GET /jobs/{job_id}?wait=60 waits for its end."
        raise ProblemError(409, "job_not_finished", detail)

    async def delete_job(self, owner: str, job_id: str) -> Job:
        row, is_removed = await self._executor.call(
            self._store.cancel_or_remove, owner, _validate_job_id(job_id)
        )
        self._runner.notify_job_ended(job_id)
        if self._has_source_root and is_removed:
            await self._runner.remove_labels(row)  # The sweep retries after a failure.
        self._events.labels("deleted").inc()
        log("Job", job=job_id, event="deleted")
        return describe_job(row)

    async def _find_job(self, owner: str, job_id: str) -> JobRow:
        return await self._executor.call(self._store.find_job, owner, _validate_job_id(job_id))


def _validate_job_id(job_id: str) -> str:
    if not _JOB_ID.fullmatch(job_id):
        raise build_job_not_found_error()
    return job_id
