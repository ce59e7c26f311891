"""Values in shared memory, which change too often to be sent as messages."""

import mmap
import os

NOT_STARTED, FINISHED = -1.0, 2.0


class SharedState:
    """The current thread count per task, and each slot's progress and baseline memory."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        values = memoryview(mmap.mmap(descriptor, 0)).cast("d")
        self._thread_count = values[:1]
        self.progress = values[1::2]
        self.baseline_memory = values[2::2]
        """Each worker's private memory in bytes, measured before its current task."""

    @classmethod
    def create(cls, descriptor: int, slot_count: int) -> SharedState:
        os.ftruncate(descriptor, 8 * (1 + 2 * slot_count))
        return cls(descriptor)

    def is_working(self, slot: int) -> bool:
        return NOT_STARTED < self.progress[slot] < FINISHED

    def get_thread_count(self) -> int:
        return int(self._thread_count[0])

    def set_thread_count(self, thread_count: int) -> None:
        self._thread_count[0] = float(thread_count)
