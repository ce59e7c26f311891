"""Edge lists of merges, and their conversion to SciPy's linkage matrix by union-find."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.intrinsics import prefetch_element


class EdgeList(NamedTuple):
    """Weighted edges, as three arrays of equal length.

    As a merge, edge i joins the clusters that contain the rows `a[i]` and `b[i]`.
    """

    a: IndexArray
    b: IndexArray
    costs: FloatArray

    def select_edges(self, indices: IndexArray | slice) -> EdgeList:
        return EdgeList(self.a[indices], self.b[indices], self.costs[indices])

    def map_vertices(self, rows: IndexArray) -> EdgeList:
        """Return the same edges, with each vertex i replaced by `rows[i]`."""
        return EdgeList(rows[self.a], rows[self.b], self.costs)

    def sort_by_cost(self) -> EdgeList:
        """Return the edges stably sorted by cost, so that tied children precede their parent."""
        order = np.argsort(self.costs)
        costs = self.costs[order]
        is_distinct = costs[1:] != costs[:-1]
        if not is_distinct.all():  # Two unstable sorts are several times faster than a stable one.
            rank_offsets = np.concatenate([[0], np.cumsum(is_distinct)]) * len(order)
            order = np.sort(rank_offsets + order) - rank_offsets
        return EdgeList(self.a[order], self.b[order], costs)


def allocate_edges(edge_count: int) -> EdgeList:
    """Allocate `edge_count` uninitialized edges."""
    return EdgeList(
        np.empty(edge_count, np.int64), np.empty(edge_count, np.int64), np.empty(edge_count)
    )


def concatenate_edges(edge_lists: list[EdgeList]) -> EdgeList:
    """Concatenate `edge_lists` in order."""
    return EdgeList(*(np.concatenate(field) for field in zip(*edge_lists, strict=True)))


def build_linkage_matrix(merges: EdgeList, row_count: int) -> tuple[FloatArray, EdgeList]:
    """Return the (merge_count, 4) linkage matrix of `merges`, and the edges that it uses.

    As in Kruskal's algorithm, an edge whose rows are already connected is skipped.
    """
    linkage, used_indices = np.empty((row_count - 1, 4)), np.empty(row_count - 1, np.int64)
    merge_count = _fill_linkage_matrix(
        merges, np.empty((row_count, 2), np.int32), linkage, used_indices
    )
    return (
        linkage[:merge_count],
        merges if merge_count == len(merges.a) else merges.select_edges(used_indices[:merge_count]),
    )


@kernel
def _fill_linkage_matrix(
    merges: EdgeList,
    disjoint_sets: NDArray[np.int32],
    linkage: FloatArray,
    used_indices: IndexArray,
) -> int:
    """Fill `linkage` and `used_indices` by union-find with union by size; return the merge count.

    `disjoint_sets` has shape (row_count, 2): each row's parent (at a root, the negated set size),
    and a root's dendrogram node. Edges sorted by cost access it randomly, so it is int32 and
    prefetched.
    """
    row_count, merge_count, last_edge = len(disjoint_sets), 0, len(merges.a) - 1
    for row in range(row_count):
        disjoint_sets[row, 0], disjoint_sets[row, 1] = -1, row
    parents = disjoint_sets[:, 0]
    for edge_index in range(last_edge + 1):
        for rows in (merges.a, merges.b):
            prefetch_element(disjoint_sets, 2 * rows[min(edge_index + 24, last_edge)])
            prefetch_element(
                disjoint_sets, 2 * max(disjoint_sets[rows[min(edge_index + 12, last_edge)], 0], 0)
            )
        a, b = find_root(parents, merges.a[edge_index]), find_root(parents, merges.b[edge_index])
        if a == b:
            continue
        node_a, node_b, size = (
            disjoint_sets[a, 1],
            disjoint_sets[b, 1],
            -disjoint_sets[a, 0] - disjoint_sets[b, 0],
        )
        linkage[merge_count, 0], linkage[merge_count, 1] = min(node_a, node_b), max(node_a, node_b)
        linkage[merge_count, 2], linkage[merge_count, 3] = merges.costs[edge_index], size
        root = a if disjoint_sets[a, 0] <= disjoint_sets[b, 0] else b
        disjoint_sets[a + b - root, 0] = root
        disjoint_sets[root, 0], disjoint_sets[root, 1], used_indices[merge_count] = (
            -size,
            row_count + merge_count,
            edge_index,
        )
        merge_count += 1
    return merge_count


@inlined
def find_root(parents: NDArray[np.signedinteger], element: int) -> int:
    """Return the union-find root of `element`, with path halving. A root's parent is negative."""
    parent = parents[np.uint64(element)]
    while parent >= 0:
        grandparent = parents[np.uint64(parent)]
        if grandparent < 0:
            return int(parent)
        parents[np.uint64(element)] = grandparent
        element, parent = grandparent, parents[np.uint64(grandparent)]
    return element
