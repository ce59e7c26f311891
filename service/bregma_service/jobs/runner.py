"""Job execution on this replica: claiming jobs, renewing leases and storing results."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from prometheus_client import Counter

from bregma.options.media_types import JSON
from bregma_service import logs
from bregma_service.jobs.job_schema import JobRow
from bregma_service.jobs.store import JobStore
from bregma_service.jobs.store_executor import StorageUnavailableError, StoreExecutor
from bregma_service.pool.admission import ScheduledTask
from bregma_service.pool.scheduler import Pool
from bregma_service.schemas import server_errors
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings

# Also the latency of a cancellation that another replica receives.
_RENEW_INTERVAL_SECONDS = 0.3
_POLL_SECONDS = 0.5
_SWEEP_SECONDS = 1.0
_RELEASE_TIMEOUT_SECONDS = 2.0


class JobRunner:
    def __init__(self, settings: Settings, store: JobStore, pool: Pool, events: Counter) -> None:
        self._settings = settings
        self._store = store
        self._pool = pool
        self._events = events
        self._executor = StoreExecutor()
        self._attempts: set[asyncio.Task[None]] = set()
        self._scheduled_tasks: dict[str, ScheduledTask] = {}
        self._end_events: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self.wake_event = asyncio.Event()
        """Set it when there may be a job to claim."""

    def start(self) -> None:
        self._loops = [
            asyncio.create_task(self._run_claim_loop()),
            asyncio.create_task(self._run_sweep_loop()),
        ]
        if self._settings.source_root:
            self._loops.append(asyncio.create_task(self._run_label_removal_loop()))

    async def close(self) -> None:
        """Requeue the jobs that the pool has rejected. Others are requeued on lease expiry."""
        for loop in self._loops:
            loop.cancel()
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_RELEASE_TIMEOUT_SECONDS)
        for attempt in self._attempts:
            attempt.cancel()
        self._executor.close()

    def get_end_event(self, job_id: str) -> asyncio.Event:
        """Return an event that is set if the job ends on this replica. It is weakly held."""
        return self._end_events.setdefault(job_id, asyncio.Event())

    def notify_job_ended(self, job_id: str) -> None:
        """Stop the job if it runs here, and set its end event."""
        if scheduled := self._scheduled_tasks.get(job_id):
            scheduled.response.cancel()
        if end_event := self._end_events.pop(job_id, None):
            end_event.set()

    async def remove_labels(self, row: JobRow) -> bool:
        """Delete the job's labels under the source root, and return whether that succeeded."""
        task = Task("cluster", b"", client=row.owner, job_id=row.id)
        try:  # Only workers load pyarrow, which accesses the source root.
            response = await self._pool.submit(task, "remove_labels").response
        except ProblemError as error:
            response = error.build_response()
        if response.status >= 400:
            cause = response.body.decode()
            logs.log("Cannot remove a job's labels", logging.WARNING, job=row.id, cause=cause)
        return response.status < 400

    async def _run_label_removal_loop(self) -> None:
        while True:
            with suppress(StorageUnavailableError):
                for row in await self._executor.call(self._store.claim_label_removals):
                    if await self.remove_labels(row):
                        await self._executor.call(self._store.purge_job, row.id)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _run_claim_loop(self) -> None:
        while not self._pool.is_draining:
            self.wake_event.clear()
            with suppress(StorageUnavailableError):
                while self._can_start_job() and (
                    row := await self._executor.call(self._store.claim_job)
                ):
                    attempt = asyncio.create_task(self._run_attempt(row))
                    self._attempts.add(attempt)
                    attempt.add_done_callback(self._on_attempt_done)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wake_event.wait(), _POLL_SECONDS)

    def _can_start_job(self) -> bool:
        return (
            len(self._attempts) < self._settings.workers
            and self._pool.ready
            and not self._pool.is_draining
        )

    def _on_attempt_done(self, attempt: asyncio.Task[None]) -> None:
        self._attempts.discard(attempt)
        self.wake_event.set()

    async def _run_sweep_loop(self) -> None:
        next_requeue_time = 0.0
        while True:
            with suppress(StorageUnavailableError):
                await self._executor.call(self._store.sweep)
            try:
                if time.monotonic() >= next_requeue_time and (
                    job_count := await self._executor.call(self._store.requeue_abandoned)
                ):
                    logs.log("Took over jobs with expired leases", logging.WARNING, jobs=job_count)
                    self._events.labels("taken_over").inc(job_count)
                    self.wake_event.set()
            except StorageUnavailableError:  # No replica could renew, so allow one lease period.
                next_requeue_time = time.monotonic() + self._settings.job_lease_seconds
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _run_attempt(self, row: JobRow) -> None:
        try:
            result = await self._compute_result(row)
        except ProblemError as error:
            if error.status == 503:
                is_lost = error.code != "draining"
                # If this fails, the lease expires, which also requeues the job.
                with suppress(StorageUnavailableError):
                    await self._executor.call(self._store.release_lease, row, is_lost)
                self._record_event(row, "retried" if is_lost else "handed_back")
                return
            if isinstance(error, server_errors.InternalError):
                logs.log("A job failed", logging.ERROR, job=row.id, trace=error.trace)
            result = error.build_response()
        if result is not None:
            await self._store_result(row, result)

    async def _compute_result(self, row: JobRow) -> TaskResult | None:
        """Return the job's result, or None if this attempt no longer holds the lease."""
        if row.losses >= self._settings.max_job_attempts:
            detail = (
                f"The job was stopped after {row.losses} attempts, in each of which its worker or "
                "server died or could not read it. It may need more memory than the machine has."
            )
            return ProblemError(503, "attempts_exhausted", detail).build_response()
        try:
            task = await self._executor.call(
                self._store.load_task, row, byte_count=self._settings.max_body_bytes
            )
            if self._pool.is_draining:
                raise server_errors.build_draining_error()
            scheduled = self._pool.submit(task, as_job=True)
        except OSError, StorageUnavailableError:
            logs.log("Cannot read a job", logging.ERROR, job=row.id)
            await asyncio.sleep(_RENEW_INTERVAL_SECONDS)
            raise StorageUnavailableError from None
        self._scheduled_tasks[row.id] = scheduled
        try:
            while not (await asyncio.wait([scheduled.response], timeout=_RENEW_INTERVAL_SECONDS))[
                0
            ]:
                # The database may recover before the task ends.
                with suppress(StorageUnavailableError):
                    progress = self._pool.get_progress(scheduled)
                    if not await self._executor.call(self._store.renew_lease, row, progress):
                        return None
            return None if scheduled.response.cancelled() else scheduled.response.result()
        finally:
            scheduled.response.cancel()
            if self._scheduled_tasks.get(row.id) is scheduled:
                del self._scheduled_tasks[row.id]

    async def _store_result(self, row: JobRow, result: TaskResult) -> None:
        """Store `result`, retrying without limit while storage is unavailable."""
        byte_count, json_body = len(result.body), b""
        if result.status < 400 and result.media_type != JSON:  # See `dispatch.run_task`.
            json_body, _, body = result.body.partition(b"\n")
            result = replace(result, body=body)
        while True:
            with suppress(StorageUnavailableError):
                if ended_row := await self._executor.call(
                    self._store.finish_job, row, result, json_body, byte_count=byte_count
                ):
                    self._record_event(row, ended_row.status)
                    self.notify_job_ended(row.id)
                return
            await asyncio.sleep(_RENEW_INTERVAL_SECONDS)

    def _record_event(self, row: JobRow, event: str) -> None:
        logs.log("Job", job=row.id, event=event, attempt=row.attempt)
        self._events.labels(event).inc()
