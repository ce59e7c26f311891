"""Each cluster's greatest overlap with another, by branch and bound in a kd-tree of the means."""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.neighbors.kdtree import MAX_DEPTH, KdTree, build_kdtree
from bregma.runtime.jit import kernel, subroutine
from bregma.runtime.threads import map_blocks

_LEAF_SIZE = 128


def compute_max_overlaps(means: FloatArray, sigmas: FloatArray, radii: FloatArray) -> FloatArray:
    """Compute the maximum over j of (sᵢ + sⱼ)/‖mᵢ − mⱼ‖, with shape (2, k).

    s is `sigmas` in row 0 and `radii` in row 1. The result is infinite for a cluster that shares
    its mean with another.
    """
    tree = build_kdtree(means, _LEAF_SIZE)
    dispersions = np.array([sigmas[tree.order], radii[tree.order]])
    max_dispersions = np.zeros((2, len(tree.left)))
    _fill_max_dispersions(tree, dispersions, max_dispersions)
    squared_ratios = np.zeros(dispersions.shape)

    def search_block(start: int, stop: int) -> None:
        stack, squared_distances = np.empty(MAX_DEPTH + 2, np.int64), np.empty(_LEAF_SIZE)
        _search_tree(
            tree,
            dispersions,
            max_dispersions,
            start,
            stop,
            stack,
            squared_distances,
            squared_ratios,
        )

    map_blocks(search_block, len(means), means.size, 8)
    overlaps = np.empty(dispersions.shape)
    overlaps[:, tree.order] = np.sqrt(squared_ratios)
    return overlaps


@kernel
def _fill_max_dispersions(
    tree: KdTree, dispersions: FloatArray, max_dispersions: FloatArray
) -> None:
    for kind in range(2):
        for node in range(len(tree.left)):
            for index in range(tree.start[node], tree.stop[node]):
                max_dispersions[kind, node] = max(
                    max_dispersions[kind, node], dispersions[kind, index]
                )


@kernel
def _search_tree(
    tree: KdTree,
    dispersions: FloatArray,
    max_dispersions: FloatArray,
    start: int,
    stop: int,
    stack: IndexArray,
    squared_distances: FloatArray,
    squared_ratios: FloatArray,
) -> None:
    """Fill `squared_ratios` from `start` to `stop`. Clusters are indexed in tree order."""
    for query in range(start, stop):
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            min_squared_distance = 0.0
            for column in range(len(tree.columns)):
                value = tree.columns[column, query]
                offset = value - min(max(value, tree.low[node, column]), tree.high[node, column])
                min_squared_distance += offset * offset
            may_improve = min_squared_distance == 0
            for kind in range(2):
                max_sum = dispersions[kind, query] + max_dispersions[kind, node]
                may_improve |= (
                    max_sum * max_sum > squared_ratios[kind, query] * min_squared_distance
                )
            if not may_improve:
                continue
            child = tree.left[node]
            if child:
                is_right = int(query >= tree.stop[child])  # That side is searched first.
                stack[stack_size] = child + 1 - is_right
                stack[stack_size + 1] = child + is_right
                stack_size += 2
            elif _scan_leaf(tree, node, query, dispersions, squared_distances, squared_ratios):
                squared_ratios[0, query] = squared_ratios[1, query] = np.inf
                break


@subroutine
def _scan_leaf(
    tree: KdTree,
    node: int,
    query: int,
    dispersions: FloatArray,
    squared_distances: FloatArray,
    squared_ratios: FloatArray,
) -> bool:
    """Update the query's `squared_ratios`. Return whether another cluster has the same mean."""
    for start in range(tree.start[node], tree.stop[node], len(squared_distances)):
        block_size = min(len(squared_distances), tree.stop[node] - start)
        for index in range(block_size):
            squared_distances[index] = 0.0
        for column in range(len(tree.columns)):
            value, values = (
                tree.columns[column, query],
                tree.columns[column, start : start + block_size],
            )
            for index in range(block_size):
                offset = values[index] - value
                squared_distances[index] += offset * offset
        for index in range(block_size):
            if start + index == query:
                continue
            if squared_distances[index] == 0:
                return True
            for kind in range(2):
                total = dispersions[kind, query] + dispersions[kind, start + index]
                ratio = total * total / squared_distances[index]
                squared_ratios[kind, query] = max(squared_ratios[kind, query], ratio)
    return False
