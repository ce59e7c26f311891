"""Timing of a call, by the same procedure for Bregma and for its peers."""

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

_BUDGET_SECONDS = 1.0
_MAX_REPEATS = 300
# Above this, a first call's overhead (imports, cold caches, page faults) is negligible.
_SINGLE_RUN_THRESHOLD_SECONDS = 6.0


def measure_median_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median seconds of `call` and its last result.

    After one warm-up call, it is repeated for about `_BUDGET_SECONDS`.
    """
    # Idle OpenMP and BLAS threads spin for a while, and would slow the next measurement.
    time.sleep(0.15)
    seconds, result = measure_time(call)
    if seconds > _SINGLE_RUN_THRESHOLD_SECONDS:
        return seconds, result
    durations: list[float] = []
    while sum(durations) < _BUDGET_SECONDS and len(durations) < _MAX_REPEATS:
        seconds, result = measure_time(call)
        durations.append(seconds)
    return statistics.median(durations), result


def measure_time(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds and the result of one `call`.

    As in `timeit`, garbage collection is disabled: its cost depends on the process's other objects.
    """
    gc.disable()
    try:
        start_time = time.perf_counter()
        result = call()
        return time.perf_counter() - start_time, result
    finally:
        gc.enable()
