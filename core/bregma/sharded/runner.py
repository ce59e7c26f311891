"""The protocol for map-reduce over shards, and its in-process implementation."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from bregma.runtime.threads import limit_blas_threads, map_items
from bregma.sharded.shard_cache import ShardCache
from bregma.sharded.tree_reduction import merge_subtotals, reduce_shards


class ClusterError(RuntimeError):
    """An infrastructure failure that does not depend on the input. `code` is stable."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail


class Runner(Protocol):
    """An executor of map-reduce passes. Sources, functions and results must be picklable."""

    def set_source(self, source: object, shard_count: int) -> None:
        """Replace the current source with `source`, which has `shard_count` shards."""

    def map_reduce[Total](self, shard_function: Callable[[ShardCache[Any], int], Total]) -> Total:
        """Sum `shard_function(cache, shard_index)` over all shards. Calls may be retried."""


class LocalRunner:
    """A `Runner` that caches up to `max_cache_bytes` and reloads other shards in each pass."""

    def __init__(self, max_cache_bytes: int, thread_count: int) -> None:
        self._max_cache_bytes, self._thread_count = max_cache_bytes, thread_count

    def set_source(self, source: object, shard_count: int) -> None:
        self._cache = ShardCache(source, self._max_cache_bytes)
        self._chunks = split_into_chunks(range(shard_count), self._thread_count)

    def map_reduce[Total](self, shard_function: Callable[[ShardCache[Any], int], Total]) -> Total:
        with limit_blas_threads():
            chunk_subtotals = map_items(
                partial(reduce_shards, partial(shard_function, self._cache)), self._chunks
            )
        total: Total = merge_subtotals(chunk_subtotals)
        return total


def split_into_chunks(indices: range | list[int], max_chunk_count: int) -> list[list[int]]:
    """Split `indices` into contiguous chunks of near-equal length, for sequential file reads."""
    index_count, chunk_count = len(indices), min(max_chunk_count, len(indices))
    return [
        list(
            indices[
                chunk_index * index_count // chunk_count : (chunk_index + 1)
                * index_count
                // chunk_count
            ]
        )
        for chunk_index in range(chunk_count)
    ]
