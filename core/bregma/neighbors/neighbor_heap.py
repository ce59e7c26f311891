"""Bounded max-heaps that retain each query's nearest candidates."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import inlined, subroutine


class KNearest(NamedTuple):
    """Each query's nearest rows, nearest first; both of shape (query_count, neighbor_count).

    During a search, each row is a binary max-heap by distance.
    """

    indices: IndexArray
    distances: FloatArray

    def slice_queries(self, start: int, stop: int) -> KNearest:
        return KNearest(self.indices[start:stop], self.distances[start:stop])


def allocate_heaps(query_count: int, neighbor_count: int) -> KNearest:
    """Allocate heaps whose entries are all at an infinite distance."""
    shape = query_count, neighbor_count
    return KNearest(np.zeros(shape, np.int64), np.full(shape, np.inf))


@inlined
def push_candidate(heaps: KNearest, query: int, index: int, distance: float) -> None:
    """Replace the farthest entry in the heap of `query`, if `distance` is smaller."""
    if distance < heaps.distances[query, 0]:
        _replace_root(heaps.indices[query], heaps.distances[query], index, distance)


@subroutine
def sort_heap(heaps: KNearest, query: int) -> None:
    """Sort the heap of `query` by ascending distance, by heapsort."""
    indices, distances = heaps.indices[query], heaps.distances[query]
    for last in range(len(indices) - 1, 0, -1):
        index, distance = indices[last], distances[last]
        indices[last], distances[last] = indices[0], distances[0]
        _replace_root(indices[:last], distances[:last], index, distance)


@subroutine
def _replace_root(indices: IndexArray, distances: FloatArray, index: int, distance: float) -> None:
    node, child, last = 0, 1, len(indices) - 1
    while child <= last:
        child += distances[np.uint64(min(child + 1, last))] > distances[np.uint64(child)]
        if distances[np.uint64(child)] <= distance:
            break
        indices[np.uint64(node)] = indices[np.uint64(child)]
        distances[np.uint64(node)] = distances[np.uint64(child)]
        node, child = child, 2 * child + 1
    indices[np.uint64(node)], distances[np.uint64(node)] = index, distance
