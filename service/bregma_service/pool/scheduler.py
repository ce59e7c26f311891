"""The worker pool: task dispatch, timeouts, preemption and worker replacement.

Tasks are deterministic and idempotent. So a task that blocks others, or that needs more memory
than is free, is killed and requeued.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from itertools import chain

import psutil

from bregma.runtime.threads import count_available_cores
from bregma_service.logs import log
from bregma_service.pool.admission import QUICK_BODY_BYTES, Admission, Lane, ScheduledTask
from bregma_service.pool.frames import Action, Header
from bregma_service.pool.handle import WorkerHandle
from bregma_service.pool.launcher import Launcher
from bregma_service.pool.memory_usage import measure_private_memory
from bregma_service.pool.shared_state import NOT_STARTED
from bregma_service.schemas import server_errors
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings

# A quick task that has run this long moves to a long slot, or becomes preemptible.
_QUICK_TIMEOUT_SECONDS = 0.1
# It may use an otherwise idle worker for this much longer, and is then queued for a long slot.
_OVERDUE_SECONDS = 2.0
# In the quick lane, a body 1 MB smaller counts as having arrived 2 s earlier.
_RANK_SECONDS_PER_BYTE = 2e-6
# The initial memory reservation, until the worker sends its own estimate.
_MEMORY_PER_BODY_BYTE = 3
# A thread faults in some tens of megabytes in this interval, which bounds the overshoot.
_MEMORY_POLL_SECONDS = 0.01
_REPLACEMENT_REASONS = ("abandoned", "awaits_memory", "died", "gave_way", "memory_limit", "overran")


class Pool:
    def __init__(self, settings: Settings, launcher: Launcher) -> None:
        self._settings = settings
        self._launcher = launcher
        self._shared_state = launcher.shared_state
        self._core_count = count_available_cores()
        self.idle_workers: list[WorkerHandle] = []
        self._workers: set[WorkerHandle] = set()
        self._has_been_ready = False
        self._memory_timer: asyncio.TimerHandle | None = None
        self.admission = Admission(settings)
        self.replacements: Counter[str] = Counter(dict.fromkeys(_REPLACEMENT_REASONS, 0))
        self.is_broken = False
        """The first fork server failed, so no worker can start."""
        self.is_draining = False
        """The server is shutting down, so no new request or job may start."""

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        slots = range(self._settings.worker_process_count)
        self._supervisors = [asyncio.create_task(self._supervise_slot(slot)) for slot in slots]

    async def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        for worker in self._workers:
            worker.kill()
        self._launcher.close()
        for worker in self._workers:
            await worker.ended.wait()

    @property
    def ready(self) -> bool:
        """Whether any worker, busy or idle, has completed its warm-up."""
        return bool(self.idle_workers or self.admission.running)

    def submit(self, task: Task, action: Action = "run", *, as_job: bool = False) -> ScheduledTask:
        """Queue a task. Its `response` raises ProblemError if the pool cannot complete it."""
        rank = self._loop.time()
        byte_count = len(task.body) if isinstance(task.body, bytes) else task.body.stat().st_size
        if byte_count <= QUICK_BODY_BYTES and not as_job:
            lane, memory = Lane.QUICK, 0
            rank += byte_count * _RANK_SECONDS_PER_BYTE
        else:
            lane, memory = Lane.JOB if as_job else Lane.LONG, byte_count * _MEMORY_PER_BODY_BYTE
        if not as_job:
            self._evict_if_full(lane, task.client)
        scheduled = ScheduledTask(task, action, lane, rank, memory, self._loop.create_future())
        scheduled.response.add_done_callback(
            lambda result: self._cancel_task(scheduled) if result.cancelled() else None
        )
        self._enqueue(scheduled)
        return scheduled

    def reject_all(self) -> None:
        """Stop every task, and fail its response with the `draining` error."""
        admission = self.admission
        for scheduled in list(chain(admission.running.values(), *admission.waiting.values())):
            self._stop_task(scheduled, "abandoned", server_errors.build_draining_error())

    def get_progress(self, scheduled: ScheduledTask) -> float:
        return (
            min(max(0.0, self._shared_state.progress[scheduled.worker.slot]), 1.0)
            if scheduled.worker
            else 0.0
        )

    def _evict_if_full(self, lane: Lane, client: str) -> None:
        if evicted := self.admission.select_eviction(lane, client):
            self._stop_task(evicted, "abandoned", server_errors.build_overloaded_error())

    def _enqueue(self, scheduled: ScheduledTask) -> None:
        self.admission.enqueue(scheduled)
        self._dispatch_tasks()
        # Kernel compilation at startup does not count against `max_wait_seconds`.
        if self._has_been_ready:
            self._start_wait_timer(scheduled)

    def _start_wait_timer(self, scheduled: ScheduledTask) -> None:
        if (
            scheduled.worker is None
            and scheduled.lane is not Lane.JOB
            and not scheduled.response.done()
        ):
            timeout_seconds = self._settings.max_wait_seconds
            scheduled.timers.append(
                self._loop.call_later(timeout_seconds, self._handle_wait_timeout, scheduled)
            )

    def _dispatch_tasks(self) -> None:
        admission = self.admission
        while self.idle_workers and (scheduled := admission.pop_next_task()):
            # The worker that was used last has its memory mapped and its caches filled.
            self._start_task(scheduled, self.idle_workers.pop())
        self._shared_state.set_thread_count(-(-self._core_count // max(1, len(admission.running))))
        if admission.waiting[Lane.QUICK] and len(admission.running) == len(self._supervisors):
            overdue_tasks = [task for task in admission.running.values() if task.is_overdue]
            if overdue_tasks:
                self._preempt_task(overdue_tasks[-1], "gave_way")

    def _start_task(self, scheduled: ScheduledTask, worker: WorkerHandle) -> None:
        scheduled.clear_timers()
        self._shared_state.progress[worker.slot] = NOT_STARTED
        try:
            worker.send_task(scheduled.task, scheduled.action)
        except OSError:  # Out of descriptors, or a cancelled request closed the file.
            self.idle_workers.append(worker)
            self._fail_task(scheduled, server_errors.build_overloaded_error())
            return
        scheduled.worker = worker
        self.admission.running[worker] = scheduled
        self.admission.reserved[worker] = scheduled.memory
        settings = self._settings
        limit = (
            settings.max_job_seconds if scheduled.lane is Lane.JOB else settings.max_request_seconds
        )
        scheduled.timers.append(
            self._loop.call_later(limit, self._handle_run_timeout, scheduled, limit)
        )
        if self._memory_timer is None:
            self._memory_timer = self._loop.call_later(_MEMORY_POLL_SECONDS, self._poll_memory)
        if scheduled.lane is Lane.QUICK:
            scheduled.timers.append(
                self._loop.call_later(_QUICK_TIMEOUT_SECONDS, self._handle_quick_timeout, scheduled)
            )

    def _poll_memory(self) -> None:
        """Stop each task whose worker has grown by more than `max_job_memory_bytes`."""
        self._memory_timer = None
        if not self.admission.running:
            return
        self._memory_timer = self._loop.call_later(_MEMORY_POLL_SECONDS, self._poll_memory)
        limit = self._settings.max_job_memory_bytes
        for worker, scheduled in list(self.admission.running.items()):
            if self._measure_memory_growth(worker) > limit:
                self._stop_task(
                    scheduled, "memory_limit", server_errors.build_memory_limit_error(limit)
                )
        self._dispatch_tasks()

    def _measure_memory_growth(self, worker: WorkerHandle) -> float:
        if self._shared_state.is_working(worker.slot):
            with suppress(psutil.Error, OSError):  # It has just died, or no descriptor is free.
                baseline = self._shared_state.baseline_memory[worker.slot]
                return measure_private_memory(psutil.Process(worker.pid)) - baseline
        return 0

    def _handle_quick_timeout(self, scheduled: ScheduledTask) -> None:
        if scheduled.worker and not self._shared_state.is_working(scheduled.worker.slot):
            # The worker is not executing the task, so the delay is not attributable to it.
            scheduled.timers.append(
                self._loop.call_later(_QUICK_TIMEOUT_SECONDS, self._handle_quick_timeout, scheduled)
            )
        elif self.admission.has_slot(Lane.LONG) and not self.admission.waiting[Lane.LONG]:
            scheduled.lane, scheduled.is_overdue = Lane.LONG, False
        elif scheduled.is_overdue:
            self._preempt_task(scheduled, "gave_way")
        else:
            scheduled.is_overdue = True
            scheduled.timers.append(
                self._loop.call_later(_OVERDUE_SECONDS, self._handle_quick_timeout, scheduled)
            )
            self._dispatch_tasks()

    def _preempt_task(self, scheduled: ScheduledTask, reason: str) -> None:
        self._stop_task(scheduled, reason)
        scheduled.lane, scheduled.is_overdue = (
            Lane.JOB if scheduled.lane is Lane.JOB else Lane.LONG,
            False,
        )
        if scheduled.response.done():
            return
        try:
            if scheduled.lane is Lane.LONG:
                self._evict_if_full(scheduled.lane, scheduled.task.client)
        except ProblemError as error:
            self._fail_task(scheduled, error)
        else:
            self._enqueue(scheduled)

    def _handle_wait_timeout(self, scheduled: ScheduledTask) -> None:
        self._stop_task(scheduled, "abandoned", server_errors.build_overloaded_error())
        self._dispatch_tasks()

    def _handle_run_timeout(self, scheduled: ScheduledTask, limit: float) -> None:
        self._stop_task(
            scheduled,
            "overran",
            server_errors.build_timeout_error(limit, is_job=scheduled.lane is Lane.JOB),
        )
        self._dispatch_tasks()

    def _cancel_task(self, scheduled: ScheduledTask) -> None:
        self._stop_task(scheduled, "abandoned")
        self._dispatch_tasks()

    def _stop_task(
        self, scheduled: ScheduledTask, reason: str, error: ProblemError | None = None
    ) -> None:
        """Dequeue the task or kill its worker, and fail its response with any `error`."""
        if scheduled.worker is None:
            with suppress(ValueError):
                self.admission.waiting[scheduled.lane].remove(scheduled)
        else:
            scheduled.worker.kill()
            self.replacements[reason] += 1
        self._detach_worker(scheduled)
        if error:
            self._fail_task(scheduled, error)

    def _detach_worker(self, scheduled: ScheduledTask) -> None:
        scheduled.clear_timers()
        if scheduled.worker is not None:
            del self.admission.running[scheduled.worker]
            self.admission.end_turn(scheduled)
            scheduled.worker = None

    def _fail_task(self, scheduled: ScheduledTask, error: ProblemError) -> None:
        if not scheduled.response.done():
            scheduled.response.set_exception(error)

    def _on_frame(self, worker: WorkerHandle, header: Header, body: bytes) -> None:
        if header["kind"] == "reserve":
            self._reserve_memory(worker, header["bytes"])
            return
        if header["kind"] == "ready":
            worker.pid = header["pid"]
            if not self._has_been_ready:
                self._has_been_ready = True
                log("Ready")
                for queued in chain(*self.admission.waiting.values()):
                    self._start_wait_timer(queued)
        else:
            scheduled = self.admission.running[worker]
            self._detach_worker(scheduled)
            del self.admission.reserved[worker]
            if header["kind"] == "internal_error":
                self._fail_task(scheduled, server_errors.InternalError(header["trace"]))
            elif not scheduled.response.done():
                scheduled.response.set_result(
                    TaskResult(header["status"], header["media_type"], body)
                )
        self.idle_workers.append(worker)
        self._dispatch_tasks()

    def _reserve_memory(self, worker: WorkerHandle, byte_count: int) -> None:
        scheduled = self.admission.running[worker]
        scheduled.memory = max(scheduled.memory, byte_count)
        if self.admission.has_memory(scheduled.memory, worker):
            self.admission.reserved[worker] = scheduled.memory
            worker.grant_memory()
        else:  # Waiting in the worker would hold both the process and the parsed input.
            self._preempt_task(scheduled, "awaits_memory")

    async def _supervise_slot(self, slot: int) -> None:
        while True:
            try:
                worker = await self._start_worker(slot)
            except OSError as error:
                log("Could not start a worker", logging.ERROR, error=error.strerror)
                await asyncio.sleep(1)
                continue
            await worker.ended.wait()
            self._remove_dead_worker(worker)
            if worker.pid is None:
                await asyncio.sleep(0.5)  # Startup failed: back off, in case that persists.
                if self._launcher.has_failed and not self._has_been_ready:
                    self.is_broken = True
                    return

    async def _start_worker(self, slot: int) -> WorkerHandle:
        channel = self._launcher.request_worker(slot)
        worker = WorkerHandle(slot, channel, self._on_frame)
        await self._loop.create_unix_connection(lambda: worker, sock=channel)
        self._workers.add(worker)
        return worker

    def _remove_dead_worker(self, worker: WorkerHandle) -> None:
        self._workers.remove(worker)
        self.admission.reserved.pop(worker, None)
        if worker in self.idle_workers:
            self.idle_workers.remove(worker)
        if worker.pid is not None and not worker.is_killed:
            self.replacements["died"] += 1
            log("A worker died", logging.WARNING, pid=worker.pid)
        if scheduled := self.admission.running.get(worker):
            self._detach_worker(scheduled)
            if (
                self._shared_state.progress[worker.slot] == NOT_STARTED
                and not scheduled.response.done()
            ):
                self._enqueue(scheduled)  # The worker died before it received the task.
            else:
                self._fail_task(scheduled, server_errors.build_worker_lost_error())
        self._dispatch_tasks()
