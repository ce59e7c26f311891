"""The leaf order of a dendrogram, in which every subtree is a contiguous range of leaves."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import kernel


class LeafOrder(NamedTuple):
    leaves: IndexArray  # (leaf_count,): the leaf at each position
    boundaries: IndexArray  # (merge_count,): the first position of each merge's right child
    max_heights: FloatArray  # (merge_count,): the maximum height in each merge's subtree


def compute_leaf_order(linkage: FloatArray) -> LeafOrder:
    """Compute the leaf order of a valid (merge_count, 4) `linkage` matrix, in O(n) at any depth."""
    merge_count = len(linkage)
    leaf_order = LeafOrder(
        np.zeros(merge_count + 1, np.int64), np.zeros(merge_count, np.int64), np.empty(merge_count)
    )
    _fill_leaf_order(linkage, leaf_order)
    return leaf_order


@kernel
def _fill_leaf_order(linkage: FloatArray, leaf_order: LeafOrder) -> None:
    """Fill `leaf_order`: maximum heights bottom-up, then positions top-down."""
    leaf_count = len(leaf_order.leaves)
    for merge_index in range(len(linkage)):
        max_height = linkage[merge_index, 2]
        for side in range(2):
            if linkage[merge_index, side] >= leaf_count:
                max_height = max(
                    max_height, leaf_order.max_heights[int(linkage[merge_index, side]) - leaf_count]
                )
        leaf_order.max_heights[merge_index] = max_height
    for merge_index in range(len(linkage) - 1, -1, -1):
        position = leaf_order.boundaries[merge_index]  # The start position, stored by the parent.
        for side in range(2):
            child = int(linkage[merge_index, side])
            leaf_order.boundaries[merge_index] = position
            if child < leaf_count:
                leaf_order.leaves[position] = child
                position += 1
            else:
                leaf_order.boundaries[child - leaf_count] = position
                position += int(linkage[child - leaf_count, 3])
