"""Admission control: bounded queues, slots for long tasks, and a memory budget."""

import asyncio
import time
from bisect import insort
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from bregma_service.pool.frames import Action
from bregma_service.pool.handle import WorkerHandle
from bregma_service.schemas import server_errors
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.settings import Settings

QUICK_BODY_BYTES = 1 << 20


class Lane(StrEnum):
    QUICK = "quick"
    """A request with a small body, until it exceeds the quick lane's timeout."""
    LONG = "long"
    JOB = "job"


@dataclass(eq=False, slots=True)
class ScheduledTask:
    """A queued or running task. Cancelling `response` stops it."""

    task: Task
    action: Action
    lane: Lane
    rank: float
    """Of one client's tasks in a lane, the lowest starts first."""
    memory: int
    response: asyncio.Future[TaskResult]
    worker: WorkerHandle | None = None
    is_overdue: bool = False
    """Whether it exceeded the quick lane's timeout while no long slot was free."""
    turn_time: float = 0.0
    """When it was queued or, if later, when its client's last task in this lane ended."""
    timers: list[asyncio.TimerHandle] = field(default_factory=list)

    def clear_timers(self) -> None:
        while self.timers:
            self.timers.pop().cancel()


class Admission:
    """Requests and jobs each have `workers` long slots, and `workers + 1` in total.

    So neither kind can starve the other, and one process always remains for quick requests.
    """

    def __init__(self, settings: Settings) -> None:
        self._slot_count = settings.workers
        self._max_queue_length = settings.max_waiting_requests
        self._memory_budget = settings.max_total_memory_bytes
        self.waiting: dict[Lane, list[ScheduledTask]] = {lane: [] for lane in Lane}
        self.running: dict[WorkerHandle, ScheduledTask] = {}
        self.reserved: dict[WorkerHandle, int] = {}
        """A killed worker keeps its reserved bytes until it exits."""

    def enqueue(self, scheduled: ScheduledTask) -> None:
        scheduled.turn_time = time.monotonic()
        insort(self.waiting[scheduled.lane], scheduled, key=lambda waiting: waiting.rank)

    def select_eviction(self, lane: Lane, client: str) -> ScheduledTask | None:
        """Return the waiting task that a new task of `client` replaces, or None if none must.

        In a full queue, the client with the most tasks loses its last one. Raise `overloaded`
        if that would not reduce the imbalance between the two clients.
        """
        queue = self.waiting[lane]
        if len(queue) < self._max_queue_length:
            return None
        task_counts = self._count_running_tasks(lane) + Counter(
            scheduled.task.client for scheduled in queue
        )
        candidate = max(reversed(queue), key=lambda scheduled: task_counts[scheduled.task.client])
        if task_counts[candidate.task.client] <= task_counts[client] + 1:
            raise server_errors.build_overloaded_error()
        return candidate

    def pop_next_task(self) -> ScheduledTask | None:
        for lane in (Lane.JOB, Lane.LONG, Lane.QUICK):
            if self.waiting[lane] and self.has_slot(lane):
                scheduled = self._select_next_task(lane)
                if self.has_memory(scheduled.memory):
                    self.waiting[lane].remove(scheduled)
                    return scheduled
        return None

    def end_turn(self, scheduled: ScheduledTask) -> None:
        """Move the client of a stopped task behind the other clients in its lane."""
        now = time.monotonic()
        for queued in self.waiting[scheduled.lane]:
            if queued.task.client == scheduled.task.client:
                queued.turn_time = now

    def _select_next_task(self, lane: Lane) -> ScheduledTask:
        """Prefer the client with the fewest running tasks, and break ties by round robin."""
        queue = self.waiting[lane]
        if len(queue) == 1:
            return queue[0]
        running_counts = self._count_running_tasks(lane)
        next_in_turn = min(
            queue,
            key=lambda scheduled: (running_counts[scheduled.task.client], scheduled.turn_time),
        )
        return next(
            scheduled for scheduled in queue if scheduled.task.client == next_in_turn.task.client
        )

    def _count_running_tasks(self, lane: Lane) -> Counter[str]:
        return Counter(
            scheduled.task.client for scheduled in self.running.values() if scheduled.lane is lane
        )

    def has_slot(self, lane: Lane) -> bool:
        if lane is Lane.QUICK:
            return True
        long_lanes = [
            scheduled.lane
            for scheduled in self.running.values()
            if scheduled.lane is not Lane.QUICK
        ]
        return len(long_lanes) <= self._slot_count and long_lanes.count(lane) < self._slot_count

    def has_memory(self, byte_count: int, requester: WorkerHandle | None = None) -> bool:
        """Return whether `byte_count` fits in the budget. A sole task has only its own limit."""
        if byte_count == 0:
            return True
        other_bytes = sum(
            reserved_bytes
            for worker, reserved_bytes in self.reserved.items()
            if worker is not requester
        )
        return other_bytes == 0 or other_bytes + byte_count <= self._memory_budget
