"""Creation of the local or Dask runner for a source, and its memory plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bregma.errors import UnavailableError
from bregma.limits import Limits, check_memory_limit
from bregma.options.operations import ClusterOptions
from bregma.runtime.threads import count_available_cores
from bregma.sharded.runner import ClusterError, LocalRunner, Runner
from bregma.sharded.sizing import (
    compute_shard_boundaries,
    estimate_cached_bytes,
    estimate_search_bytes,
    estimate_working_bytes,
)
from bregma.sources.settings import SourceSettings

_BYTES_PER_LABEL = 4
# The limit applies to resident memory, which includes heap fragmentation.
_MAX_CACHE_FRACTION = 2 / 3


@dataclass(frozen=True)
class ShardLayout:
    """The shard boundaries and this process's memory plan. With Dask, it caches no shards."""

    boundaries: list[int]
    working_bytes: int
    thread_count: int
    cache_bytes: int
    memory_bytes: int
    """The total memory that this process needs, in bytes."""


def plan_shard_layout(
    shape: tuple[int, int],
    k: int,
    extra_bytes: int,
    options: ClusterOptions,
    limits: Limits,
    settings: SourceSettings,
) -> ShardLayout:
    """Plan to cache as many shards as the memory limit allows, and to stream the others."""
    boundaries, column_count = compute_shard_boundaries(*shape, k), shape[1]
    shard_count, shard_row_count = len(boundaries) - 1, boundaries[-1] - boundaries[-2]
    working_bytes = estimate_working_bytes(shard_row_count, column_count, k)
    search_row_count = shape[0] if options.initial_centers is None else 0
    base_bytes = extra_bytes + estimate_search_bytes(
        search_row_count, column_count, k, options.effort or "balanced"
    )
    advice = "Use fewer columns, clusters or extras, or less effort."
    if settings.dask_scheduler:
        return ShardLayout(
            boundaries, working_bytes, 0, 0, check_memory_limit(base_bytes, limits, advice)
        )
    check_memory_limit(base_bytes + working_bytes, limits, advice)
    available_bytes = limits.max_job_memory_bytes - base_bytes
    # Each thread's Parquet reader holds about one more working set.
    thread_count = max(
        1, min(count_available_cores(), shard_count, available_bytes // (2 * working_bytes))
    )
    copy_count = 2 if options.distance in ("cosine", "mahalanobis") else 1
    full_cache_bytes = shard_count * (
        estimate_cached_bytes(shard_row_count, column_count, k, copy_count)
        + _BYTES_PER_LABEL * shard_row_count
    )
    cache_bytes = min(
        full_cache_bytes * 5 // 4,
        int(max(0, available_bytes - 2 * thread_count * working_bytes) * _MAX_CACHE_FRACTION),
    )
    return ShardLayout(
        boundaries,
        working_bytes,
        thread_count,
        cache_bytes,
        base_bytes + thread_count * working_bytes + cache_bytes,
    )


@contextmanager
def open_runner(layout: ShardLayout, settings: SourceSettings) -> Iterator[Runner]:
    if not (scheduler := settings.dask_scheduler):
        yield LocalRunner(layout.cache_bytes, layout.thread_count)
        return
    from bregma.sharded.dask_runner import DaskRunner

    try:
        with DaskRunner(scheduler, layout.working_bytes, settings.dask_patience_seconds) as runner:
            yield runner
    except ClusterError as error:
        raise UnavailableError(error.code, error.detail) from None
