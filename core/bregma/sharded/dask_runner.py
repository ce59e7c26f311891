"""A `Runner` on a Dask cluster. No other module imports Dask (the extra `distributed`).

Each worker's shard cache is a Dask future, so the cluster frees it when the client disconnects for
any reason. Tasks are pinned to the worker that caches their shards. Dask would neither move a shard
to a new worker nor know that a lost one can be reloaded, so this module does both. Tasks are sent
as bytes, so the scheduler need not import Bregma.
"""

import asyncio
import hashlib
import operator
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from distributed import Client, Future, KilledWorker, get_worker
from distributed.system import MEMORY_LIMIT

from bregma.runtime.threads import limit_blas_threads, limit_threads
from bregma.sharded.runner import ClusterError, split_into_chunks
from bregma.sharded.shard_assignment import assign_shards
from bregma.sharded.shard_cache import ShardCache
from bregma.sharded.shard_loading import load_kernels
from bregma.sharded.tree_reduction import Subtotals, merge_subtotals, reduce_shards

_POLL_SECONDS, _SEND_DELAY_SECONDS = 0.25, 0.01
# A running task cannot be stopped, so this bounds the work that outlives a cancelled job.
_MAX_SHARDS_PER_TASK = 64
_MAX_RETRIES_PER_SHARD = 3
# Dask spills at 70% of a worker's memory limit; the interpreter and kernels also use memory.
_USABLE_MEMORY_FRACTION, _PROCESS_OVERHEAD_BYTES = 0.65, 350 << 20


class _SubmittedTask(NamedTuple):
    worker: str
    shard_indices: list[int]
    dask_future: Future[bytes]


class DaskRunner:
    """A `Runner` on the Dask cluster at `scheduler`, used as a context manager.

    `working_bytes` is the memory that one thread needs for one shard. `timeout_seconds` limits the
    wait for an unresponsive scheduler, or for the first worker.
    """

    def __init__(self, scheduler: str, working_bytes: int, timeout_seconds: float = 30) -> None:
        self._working_bytes, self._timeout_seconds = working_bytes, timeout_seconds
        try:
            self._client = Client(scheduler, timeout=timeout_seconds, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            detail = f"Cannot connect to the Dask scheduler: {error.__cause__ or error}"
            raise ClusterError("scheduler_unreachable", detail) from error
        self._thread_counts: dict[str, int] = {}
        self._ready_thread_counts: dict[str, int] = {}
        self._finished_futures: list[Future[bytes]] = []
        self._last_poll_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)

    def set_source(self, source: object, shard_count: int) -> None:
        self._pickled_executor = pickle.dumps(
            _ShardExecutor(pickle.dumps(source), self._working_bytes, _compute_source_digest())
        )
        self._executors: dict[str, Future[Any]] = {}
        self._shard_assignment: dict[str, list[int]] = {}
        self._shard_count = shard_count
        self._refresh_workers()

    def map_reduce[Total](self, shard_function: Callable[[ShardCache[Any], int], Total]) -> Total:
        pickled_function, task_subtotals = pickle.dumps(shard_function), list[Subtotals]()
        pending_shards, retry_counts = set(range(self._shard_count)), Counter[int]()
        submitted_tasks: dict[futures.Future[bytes], _SubmittedTask] = {}
        while pending_shards or submitted_tasks:
            if pending_shards:
                # Dask batches messages unless the connection was idle. So submit a pass's tasks
                # together from its event loop, and release the previous pass's futures only after
                # they are sent.
                submitted_tasks |= self._call_scheduler(
                    partial(self._submit_tasks, pickled_function, pending_shards)
                )
                pending_shards = set()
                futures.wait(submitted_tasks, _SEND_DELAY_SECONDS)
                self._finished_futures.clear()
            self._refresh_workers()
            futures.wait(submitted_tasks, _POLL_SECONDS)
            for result_future, submitted_task in list(submitted_tasks.items()):
                if not result_future.done() and submitted_task.worker in self._thread_counts:
                    continue
                del submitted_tasks[result_future]
                if subtotals := self._collect_result(result_future):
                    task_subtotals.append(subtotals)
                else:
                    pending_shards.update(submitted_task.shard_indices)
                    retry_counts.update(submitted_task.shard_indices)
                self._finished_futures.append(submitted_task.dask_future)
            if max(retry_counts.values(), default=0) > _MAX_RETRIES_PER_SHARD:
                detail = (
                    f"Dask workers were lost {_MAX_RETRIES_PER_SHARD + 1} times on the same shard. "
                    "They may need more memory."
                )
                raise ClusterError("workers_dying", detail)
        total: Total = merge_subtotals(task_subtotals)
        return total

    def _collect_result(self, result_future: futures.Future[bytes]) -> Subtotals | None:
        """Return a task's subtotals, or None if its worker was lost."""
        if result_future.cancel():
            return None
        try:
            subtotals: Subtotals = pickle.loads(result_future.result())
        except KilledWorker:
            return None
        except (OSError, futures.CancelledError) as error:
            raise _make_scheduler_lost_error() from error
        except (ImportError, AttributeError) as error:
            raise _make_incompatible_worker_error(str(error)) from error
        return subtotals

    def _refresh_workers(self) -> None:
        """Update the thread count of each worker, waiting for a worker if there is none."""
        if self._client.status != "running":
            raise _make_scheduler_lost_error()
        if time.monotonic() < self._last_poll_time + _POLL_SECONDS:
            return
        deadline = time.monotonic() + self._timeout_seconds
        while not (thread_counts := self._call_scheduler(self._client.nthreads)):
            if time.monotonic() > deadline:
                detail = f"The Dask cluster has had no worker for {self._timeout_seconds:g} s."
                raise ClusterError("no_workers", detail)
            time.sleep(_POLL_SECONDS)
        self._thread_counts, self._last_poll_time = thread_counts, time.monotonic()

    def _call_scheduler(self, coroutine_function: Callable[[], Awaitable[Any]]) -> Any:
        """Run `coroutine_function` and return its result; raise if the scheduler is lost."""
        result_future, deadline = (
            self._start_coroutine(coroutine_function),
            time.monotonic() + self._timeout_seconds,
        )
        while not futures.wait([result_future], _POLL_SECONDS).done:
            if self._client.status != "running" or time.monotonic() > deadline:
                result_future.cancel()
                raise _make_scheduler_lost_error()
        error = result_future.exception()
        if isinstance(error, OSError) or (error and self._client.status != "running"):
            raise _make_scheduler_lost_error() from error
        return result_future.result()

    def _start_coroutine(
        self, coroutine_function: Callable[[], Awaitable[Any]]
    ) -> futures.Future[Any]:
        """Schedule `coroutine_function` on the client's event loop.

        Dask's blocking calls would wait indefinitely for a result that was lost with its worker.
        """

        async def await_result() -> Any:
            return await coroutine_function()

        tornado_loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(await_result(), tornado_loop.asyncio_loop)

    async def _submit_tasks(
        self, pickled_function: bytes, requested_shards: set[int]
    ) -> dict[futures.Future[bytes], _SubmittedTask]:
        """Submit tasks for `requested_shards`, each to the worker that the shard is assigned to."""
        for worker in self._thread_counts.keys() - self._executors.keys():
            self._executors[worker] = self._submit_to_worker(
                worker, pickle.loads, self._pickled_executor
            )
        # A new worker is assigned no shards until it has loaded the kernels.
        ready_thread_counts = {
            worker: thread_count
            for worker, thread_count in self._thread_counts.items()
            if worker in self._ready_thread_counts or self._executors[worker].status == "finished"
        } or self._thread_counts
        if ready_thread_counts != self._ready_thread_counts or not self._shard_assignment:
            self._ready_thread_counts, self._shard_assignment = (
                ready_thread_counts,
                assign_shards(self._shard_count, ready_thread_counts, self._shard_assignment),
            )
        submitted_tasks = {}
        for worker, assigned_shards in self._shard_assignment.items():
            shard_indices = [index for index in assigned_shards if index in requested_shards]
            tasks_per_thread = -(
                -len(shard_indices) // (ready_thread_counts[worker] * _MAX_SHARDS_PER_TASK)
            )
            for chunk in split_into_chunks(
                shard_indices, tasks_per_thread * ready_thread_counts[worker]
            ):
                pickled_task = pickle.dumps((pickled_function, chunk, assigned_shards))
                dask_future = self._submit_to_worker(
                    worker, operator.call, self._executors[worker], pickled_task
                )
                submitted_tasks[self._start_coroutine(dask_future.result)] = _SubmittedTask(
                    worker, chunk, dask_future
                )
        return submitted_tasks

    def _submit_to_worker(
        self, worker: str, function: Callable[..., Any], *arguments: Any
    ) -> Future[Any]:
        key = f"bregma-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[worker])


class _ShardExecutor:
    """Runs one job's tasks on one worker, and owns the job's `ShardCache` there.

    Under memory pressure Dask pickles this object, which discards the cache.
    """

    def __init__(self, pickled_source: bytes, working_bytes: int, source_digest: str) -> None:
        self._arguments = pickled_source, working_bytes, source_digest
        self._caches: dict[None, ShardCache[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_executor, self._arguments

    def __call__(self, pickled_task: bytes) -> bytes:
        pickled_source, working_bytes, source_digest = self._arguments
        if source_digest != _compute_source_digest():
            raise _make_incompatible_worker_error("it has a different Bregma release")
        if not self._caches:
            worker = get_worker()
            memory_limit = worker.memory_manager.memory_limit or MEMORY_LIMIT
            cache_bytes = (
                _USABLE_MEMORY_FRACTION * memory_limit
                - _PROCESS_OVERHEAD_BYTES
                - worker.state.nthreads * working_bytes
            )
            self._caches.setdefault(
                None, ShardCache(pickle.loads(pickled_source), int(cache_bytes))
            )
        (pickled_function, shard_indices, assigned_shards), shard_cache = (
            pickle.loads(pickled_task),
            self._caches[None],
        )
        shard_cache.retain_shards(set(assigned_shards))
        with limit_threads(1):
            return pickle.dumps(
                reduce_shards(partial(pickle.loads(pickled_function), shard_cache), shard_indices)
            )


def _unpickle_executor(
    pickled_source: bytes, working_bytes: int, source_digest: str
) -> _ShardExecutor:
    _initialize_worker_process()
    return _ShardExecutor(pickled_source, working_bytes, source_digest)


@cache
def _initialize_worker_process() -> None:
    # Never restored: the limit is process-wide, so a finishing task would lift it for the others.
    limit_blas_threads()
    load_kernels()


@cache
def _compute_source_digest() -> str:
    """Compute the SHA-256 digest of the library's source files."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _make_scheduler_lost_error() -> ClusterError:
    detail = "The connection to the Dask scheduler was lost. Resubmit the job after it recovers."
    return ClusterError("scheduler_lost", detail)


def _make_incompatible_worker_error(reason: str) -> ClusterError:
    detail = f"A Dask worker cannot run the job: {reason}. Install the same release on all hosts."
    return ClusterError("worker_unfit", detail)
