"""Reduction of per-shard results along a fixed binary tree.

A process that has adjacent shards reduces their subtrees, so little remains to be sent. The tree
depends only on the shard count, so rounding is independent of the assignment of shards to workers.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple


class _Subtree(NamedTuple):
    """The sum of the results of `shard_count` consecutive shards from `start_index`."""

    start_index: int
    shard_count: int
    total: Any


@dataclass
class Subtotals:
    """The partial sums of some shards, or the index and error of the first that failed."""

    subtrees: list[_Subtree] = field(default_factory=list)
    failure: tuple[int, Exception] | None = None

    def push_subtree(self, subtree: _Subtree) -> None:
        """Append `subtree`, merging it with its left sibling for as long as one precedes it."""
        while self.subtrees:
            previous = self.subtrees[-1]
            is_left_child = (
                previous.shard_count == subtree.shard_count
                and previous.start_index % (2 * subtree.shard_count) == 0
            )
            if not (
                is_left_child and previous.start_index + previous.shard_count == subtree.start_index
            ):
                break
            subtree = _Subtree(
                previous.start_index,
                2 * subtree.shard_count,
                _add_results(self.subtrees.pop().total, subtree.total),
            )
        self.subtrees.append(subtree)


def reduce_shards(compute_result: Callable[[int], Any], shard_indices: Iterable[int]) -> Subtotals:
    """Sum `compute_result(shard_index)` with `+` in shard order; tuples are summed by field."""
    subtotals = Subtotals()
    for shard_index in shard_indices:
        try:
            subtotals.push_subtree(_Subtree(shard_index, 1, compute_result(shard_index)))
        except Exception as error:
            return Subtotals(failure=(shard_index, error))
    return subtotals


def merge_subtotals(all_subtotals: list[Subtotals]) -> Any:
    """Return the total of `all_subtotals`, which must cover every shard exactly once.

    If any shard failed, raise the error of the one with the lowest index.
    """
    if failures := dict(subtotals.failure for subtotals in all_subtotals if subtotals.failure):
        raise failures[min(failures)]
    merged = Subtotals()
    for subtree in sorted(
        (node for subtotals in all_subtotals for node in subtotals.subtrees),
        key=lambda node: node.start_index,
    ):
        merged.push_subtree(subtree)
    return reduce(_add_results, (subtree.total for subtree in merged.subtrees))


def _add_results(left: Any, right: Any) -> Any:
    return (
        tuple(map(_add_results, left, right, strict=False)) if type(left) is tuple else left + right
    )
