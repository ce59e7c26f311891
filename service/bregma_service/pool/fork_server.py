"""The process from which workers are forked.

It loads every kernel once and never sees a request. A fork of it is warm within milliseconds and
shares its memory, so killing a worker is a cheap and reliable way to stop a task.
"""

import fcntl
import gc
import logging
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from bregma_service import logs
from bregma_service.pool import allocator

_MAX_RETAINED_BYTES = 256 << 20


def main(control_descriptor: int, shared_state_descriptor: int, limits_json: str) -> None:
    _install_parent_death_handler()
    logs.configure_logging("json")  # The server parses these records and applies its own settings.

    # These take seconds to import, and the server's death must be noticed meanwhile.
    from bregma.limits import Limits
    from bregma_service.pool.shared_state import SharedState
    from bregma_service.pool.warmup import warm_up
    from bregma_service.pool.worker import serve_tasks

    limits, shared_state = (
        Limits.model_validate_json(limits_json),
        SharedState(shared_state_descriptor),
    )
    gc.disable()  # Warm-up creates millions of long-lived objects.
    warm_up()
    gc.freeze()  # A collection in a worker would otherwise copy every shared page.
    gc.enable()
    allocator.release_freed_memory()
    allocator.retain_freed_memory(min(_MAX_RETAINED_BYTES, limits.max_job_memory_bytes // 4))

    if sys.platform == "linux":
        with suppress(OSError):  # A worker that wakes then does not preempt the server.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps ended workers.
    control = socket.socket(fileno=control_descriptor)
    while (request := socket.recv_fds(control, 4, 1))[0]:
        slot, (descriptor,) = int.from_bytes(request[0]), request[1]
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                serve_tasks(socket.socket(fileno=descriptor), shared_state, slot, limits)
            except BaseException as error:
                logs.log("A worker failed", logging.ERROR, trace=logs.format_redacted_trace(error))
            os._exit(0)
        os.close(descriptor)
    _kill_process_group()


def _install_parent_death_handler() -> None:
    """Kill the process group, stopped workers included, when the server closes standard input.

    The kernel reports that with SIGIO to the whole group. A watcher thread would make fork unsafe.
    """
    signal.signal(signal.SIGIO, _kill_process_group)
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([sys.stdin], [], [], 0)[0]:  # It closed before the handler was installed.
        _kill_process_group()


def _kill_process_group(*_: object) -> None:
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
