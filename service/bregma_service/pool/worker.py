"""A worker's main loop: receive a task, run it and send the result."""

import os
import select
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from bregma import limit_threads, watch_progress
from bregma.limits import Limits
from bregma_service.logs import format_redacted_trace
from bregma_service.pool import allocator, anonymous_file, frames
from bregma_service.pool.memory_usage import measure_private_memory
from bregma_service.pool.shared_state import FINISHED, SharedState
from bregma_service.schemas.messages import NO_CONTENT, Task, TaskResult
from bregma_service.worker import dispatch

# A reservation costs a round trip to the server, so tasks up to this size skip it.
_MAX_UNRESERVED_BYTES = 32 << 20
_IDLE_MILLISECONDS = 5000
_HANDLERS: dict[frames.Action, dispatch.TaskHandler] = {
    "run": dispatch.run_task,
    "check": dispatch.validate_task,
    "convert_result": dispatch.convert_stored_result,
    "remove_labels": dispatch.remove_labels,
}


def serve_tasks(
    channel: socket.socket, shared_state: SharedState, slot: int, limits: Limits
) -> None:
    """Serve tasks until the server closes the channel."""

    def record_progress(fraction: float) -> None:
        shared_state.progress[slot] = fraction

    def record_baseline_memory() -> None:
        """Exclude memory retained from earlier tasks from the next task's growth."""
        shared_state.baseline_memory[slot] = measure_private_memory(process)

    process = psutil.Process()
    with suppress(OSError):  # If memory runs out, Linux should kill a worker and not the server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    with (
        suppress(EOFError, ConnectionError),
        limit_threads(shared_state.get_thread_count),
        watch_progress(record_progress),
    ):
        frames.send_frame(channel, {"kind": "ready", "pid": os.getpid()})
        while True:
            record_baseline_memory()
            if not poller.poll(_IDLE_MILLISECONDS):
                allocator.release_freed_memory()
                record_baseline_memory()
            task_header, body, descriptors = frames.receive_frame(channel)
            record_progress(0.0)
            source = anonymous_file.get_descriptor_path(descriptors[0]) if descriptors else body
            task = Task(body=source, **task_header["task"])
            header, result = _execute_task(channel, task, task_header["action"], limits)
            record_progress(FINISHED)
            frames.send_frame(channel, header, result.body)
            del result, task, body, source  # Free them before the worker becomes idle.
            for descriptor in descriptors:
                os.close(descriptor)


def _execute_task(
    channel: socket.socket, task: Task, action: frames.Action, limits: Limits
) -> tuple[frames.Header, TaskResult]:
    def reserve(byte_count: int) -> None:
        if byte_count > _MAX_UNRESERVED_BYTES:
            frames.send_frame(channel, {"kind": "reserve", "bytes": byte_count})
            frames.receive_frame(channel)

    try:
        result = _HANDLERS[action](task, limits, reserve)
    except Exception as error:
        return {"kind": "internal_error", "trace": format_redacted_trace(error)}, NO_CONTENT
    return {"kind": "result", "status": result.status, "media_type": result.media_type}, result
