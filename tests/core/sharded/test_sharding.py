"""Reduction, shard assignment and caching, which make results independent of shard placement."""

import numpy as np
import pytest

from bregma.sharded.shard_assignment import assign_shards
from bregma.sharded.shard_cache import ShardCache
from bregma.sharded.tree_reduction import merge_subtotals, reduce_shards


class SymbolicSum(str):
    """Shows the order and the grouping of a sum."""

    def __add__(self, other):
        return SymbolicSum(f"({self} {other})")


def test_reduction_order_is_independent_of_shard_assignment():
    assert merge_subtotals([reduce_shards(SymbolicSum, range(7))]) == "((((0 1) (2 3)) (4 5)) 6)"
    rng = np.random.default_rng(0)
    for shard_count in range(1, 60):
        owners = (
            np.sort(rng.integers(4, size=shard_count))
            if shard_count % 2
            else rng.integers(3, size=shard_count)
        )
        parts = [
            reduce_shards(SymbolicSum, np.flatnonzero(owners == w).tolist()) for w in (2, 0, 3, 1)
        ]
        assert merge_subtotals(parts) == merge_subtotals(
            [reduce_shards(SymbolicSum, range(shard_count))]
        )


def test_earliest_error_is_raised():
    with pytest.raises(KeyError, match="1"):
        merge_subtotals([reduce_shards({0: 0}.__getitem__, run) for run in ([2, 3], [0, 1])])


def test_assignment_is_proportional_to_threads_and_minimizes_moves():
    two = assign_shards(12, {"a": 1, "b": 2}, {})
    assert two == {"a": [0, 1, 2, 3], "b": [4, 5, 6, 7, 8, 9, 10, 11]}
    three = assign_shards(12, {"a": 1, "b": 2, "c": 1}, two)
    assert three == {"a": [0, 1, 2], "b": [4, 5, 6, 7, 8, 9], "c": [3, 10, 11]}
    assert assign_shards(12, {"a": 1, "c": 1}, three) == {
        "a": [0, 1, 2, 4, 5, 6],
        "c": [3, 7, 8, 9, 10, 11],
    }


def test_caches_in_one_process_share_budget():
    unit = 2**50  # Far more than any other test has left in a cache.
    first, second = ShardCache(None, 10 * unit), ShardCache(None, 10 * unit)
    assert first.try_store_entry("rows", 0, "kept", 6 * unit)
    assert not second.try_store_entry("rows", 0, "refused", 6 * unit)
    assert (first.get_entry("rows", 0), second.get_entry("rows", 0)) == ("kept", None)
    del first
    assert second.try_store_entry("rows", 0, "kept", 6 * unit)
