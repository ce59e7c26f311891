"""Parallel execution of kernels, in blocks whose boundaries do not depend on the thread count."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from bregma.runtime.cgroups import read_cpu_limits

# About a tenth of a millisecond of arithmetic, which is what waking a thread costs.
_MIN_BLOCK_OPERATIONS = 200_000
_MAX_BLOCKS = 64


@cache
def count_available_cores() -> int:
    """Count the cores that this process may use, within its affinity mask and cgroup quota."""
    return min([os.process_cpu_count() or 1, *read_cpu_limits()])


_thread_limit: ContextVar[Callable[[], int]] = ContextVar("threads", default=count_available_cores)


@contextmanager
def limit_threads(threads: int | Callable[[], int]) -> Iterator[None]:
    """Return a context manager that limits the thread count of the computations inside it.

    Parameters
    ----------
    threads : int or callable
        The maximum thread count, or a function that returns it before each parallel step.
    """
    token = _thread_limit.set(threads if callable(threads) else lambda: threads)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="bregma")


# A forked child inherits the pool but not its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Keep BLAS on the calling thread, since its own threading changes how sums round."""
    limiter: AbstractContextManager[Any] = _get_blas_controller().limit(limits=1)
    return limiter


def map_items[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Call `function` on each item, in parallel. Parallel steps inside it run serially."""
    thread_count = min(_thread_limit.get()(), len(items)) if len(items) > 1 else 1
    if thread_count <= 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    pending = iter(range(len(items)))

    def process_pending() -> None:
        with limit_threads(1):
            for index in pending:
                results[index] = function(items[index])

    futures = [_get_executor().submit(process_pending) for _ in range(thread_count - 1)]
    try:
        process_pending()
    finally:
        for _ in pending:  # After an error, no other thread may start an item.
            pass
        for future in futures:
            if not future.cancel():
                future.result()
    return [results[index] for index in range(len(items))]


def map_blocks[Result](
    function: Callable[[int, int], Result],
    item_count: int,
    work_per_item: float,
    max_blocks: int = _MAX_BLOCKS,
) -> list[Result]:
    """Call `function(start, stop)` on blocks that cover `range(item_count)`, in parallel.

    `work_per_item` estimates the scalar operations per item, and determines the block count.
    """
    block_count = min(
        int(item_count * work_per_item / _MIN_BLOCK_OPERATIONS), item_count, max_blocks
    )
    if block_count <= 1:
        return [function(0, item_count)]
    return map_items(
        lambda block: function(
            block * item_count // block_count, (block + 1) * item_count // block_count
        ),
        range(block_count),
    )
