"""Loading every kernel before the first request, and compiling those that are not cached."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from numba.core import event

from bregma import limit_threads, warmup
from bregma.runtime.jit import KERNELS
from bregma.runtime.kernel_cache import get_cache_directory
from bregma.runtime.threads import count_available_cores
from bregma_service.logs import log
from bregma_service.worker.warmup_requests import run_warmup_tasks

_MAX_COMPILER_PROCESSES = 8


class _CacheMiss(BaseException):
    """Signals a kernel cache miss. As a BaseException, it bypasses `except Exception`."""


class _CacheMissListener(event.Listener):  # type: ignore[misc]
    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] in KERNELS:
            raise _CacheMiss

    def on_end(self, compile_event: Any) -> None:
        pass


def warm_up() -> None:
    steps = [*warmup.STEPS, run_warmup_tasks]
    pa.enable_signal_handlers(False)  # Arrow would start a thread to receive signals.
    with limit_threads(1):  # Threads would not survive a fork.
        for step_index, step in enumerate(steps):
            try:
                with event.install_listener("numba:compile", _CacheMissListener()):
                    step()
            except _CacheMiss:
                _compile_in_parallel(steps[step_index:])
                return


def _compile_in_parallel(steps: Sequence[Callable[[], object]]) -> None:
    """Fill the kernel cache from child processes, whose exit frees the compiler's memory."""
    log(
        "Compiling for this processor, once. It takes about a minute",
        cache=str(get_cache_directory()),
    )
    compile_event = time.monotonic()
    read_descriptor, write_descriptor = os.pipe()
    # The service's step is last and uses the other steps' kernels, so only the parent runs it.
    os.write(write_descriptor, bytes(range(len(steps) - 1)))
    os.close(write_descriptor)
    compiler_pids = []
    for _ in range(min(count_available_cores(), _MAX_COMPILER_PROCESSES)):
        if (pid := os.fork()) == 0:
            with suppress(BaseException):  # The parent raises the same error, and reports it.
                while index := os.read(read_descriptor, 1):
                    steps[index[0]]()
            os._exit(0)
        compiler_pids.append(pid)
    os.close(read_descriptor)
    for pid in compiler_pids:
        os.waitpid(pid, 0)
    for step in steps:
        step()
    log("Compiled", seconds=round(time.monotonic() - compile_event, 1))
