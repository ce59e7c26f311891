"""A tournament tree: a priority queue over a fixed set of slots, whose keys may rise or fall.

`winners` has length `2 * len(keys)`. `winners[node]` is the slot with the minimum key in the
subtree of `node`, and node 1 is the root.
"""

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import inlined, kernel


@inlined
def _update_winner(winners: IndexArray, keys: FloatArray, node: int) -> None:
    a, b = winners[2 * node], winners[2 * node + 1]
    winners[node] = b if keys[b] < keys[a] else a


@kernel
def build_tournament_tree(winners: IndexArray, keys: FloatArray) -> None:
    """Fill `winners` bottom-up from `keys`, in O(n)."""
    for slot in range(len(keys)):
        winners[len(keys) + slot] = slot
    for node in range(len(keys) - 1, 0, -1):
        _update_winner(winners, keys, node)


@inlined
def set_key(winners: IndexArray, keys: FloatArray, slot: int, key: float) -> None:
    """Set `keys[slot]` to `key` and update its ancestors in `winners`, in O(log n)."""
    keys[slot] = key
    node = (len(keys) + slot) >> 1
    while node:
        _update_winner(winners, keys, node)
        node >>= 1
