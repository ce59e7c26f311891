"""A per-process cache of shards between passes. Every entry can be recomputed."""

import threading
from collections.abc import Collection
from typing import Any
from weakref import WeakSet

# Reserve some capacity for labels, which save far more work per byte than rows.
_MAX_ROWS_FRACTION = 0.9

_live_caches: WeakSet[ShardCache[Any]] = WeakSet()
_lock = threading.Lock()


class ShardCache[Source]:
    """One job's `source` and cached shards. All instances in a process share `max_bytes`.

    There is no eviction: every pass reads every shard, so all shards are equally worth caching.
    """

    def __init__(self, source: Source, max_bytes: int) -> None:
        self.source = source
        self._max_bytes = max_bytes
        self._used_bytes = 0
        self._entries: dict[tuple[str, int], tuple[Any, int]] = {}
        with _lock:
            _live_caches.add(self)

    def get_entry(self, kind: str, shard_index: int) -> Any:
        """Return the cached value of `kind` for `shard_index`, or None."""
        return self._entries.get((kind, shard_index), (None, 0))[0]

    def try_store_entry(self, kind: str, shard_index: int, value: object, byte_count: int) -> bool:
        """Replace the entry with `value` if `byte_count` fits, and return whether it did."""
        max_bytes = self._max_bytes * (_MAX_ROWS_FRACTION if kind == "rows" else 1)
        with _lock:
            self._used_bytes -= self._entries.pop((kind, shard_index), (None, 0))[1]
            if sum(cache._used_bytes for cache in _live_caches) + byte_count > max_bytes:
                return False
            self._entries[kind, shard_index] = value, byte_count
            self._used_bytes += byte_count
        return True

    def retain_shards(self, shard_indices: Collection[int]) -> None:
        """Drop the entries of shards outside `shard_indices`, which moved to another process."""
        with _lock:
            for key in [key for key in self._entries if key[1] not in shard_indices]:
                self._used_bytes -= self._entries.pop(key)[1]
