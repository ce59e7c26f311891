"""A spanning tree in preorder, with lowest common ancestor queries."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import IndexArray
from bregma.neighbors.edge_list import EdgeList
from bregma.runtime.jit import inlined, kernel

_DEGREE, _NEIGHBOR, _EDGE, _DESCENDANTS = range(4)


class RootedTree(NamedTuple):
    """A tree in preorder: position 0 is the root, and each subtree is a range of positions."""

    positions: IndexArray  # by vertex; the other fields are by position
    parents: IndexArray
    parent_edges: IndexArray
    subtree_sizes: IndexArray
    jumps: IndexArray  # skew-binary jump pointers (Myers 1983), to reach any ancestor in O(log n)


def build_rooted_tree(edges: EdgeList) -> RootedTree:
    """Root the spanning tree `edges` at vertex 0, in O(n)."""
    vertex_count = len(edges.a) + 1
    tree = RootedTree(*np.zeros((5, vertex_count), np.int64))
    vertices, removal_order = np.zeros((vertex_count, 4), np.int32), np.empty_like(edges.a)
    _fill_rooted_tree(edges, vertices, removal_order, np.zeros(vertex_count, np.int64), tree)
    return tree


@inlined
def find_common_ancestor(tree: RootedTree, a: int, b: int) -> int:
    """Return the lowest common ancestor of the positions `a` and `b`."""
    # It is the later position's lowest ancestor that does not follow the earlier position.
    earlier, ancestor = min(a, b), max(a, b)
    while ancestor > earlier:
        jump = tree.jumps[np.uint64(ancestor)]
        ancestor = jump if jump > earlier else tree.parents[np.uint64(ancestor)]
    return ancestor


@kernel
def _fill_rooted_tree(
    edges: EdgeList,
    vertices: NDArray[np.int32],
    removal_order: IndexArray,
    depths: IndexArray,
    tree: RootedTree,
) -> None:
    """Remove leaves until only the root remains, then assign positions in the reverse order.

    `vertices` has the XOR of each vertex's remaining neighbors, and that of their edge indices.
    At a leaf, these are its parent and their edge, so no adjacency lists are needed.
    """
    for edge in range(len(edges.a)):
        a, b = edges.a[edge], edges.b[edge]
        for vertex, neighbor in ((a, b), (b, a)):
            vertices[vertex, _DEGREE] += 1
            vertices[vertex, _NEIGHBOR] ^= neighbor
            vertices[vertex, _EDGE] ^= edge
    removed_count = 0
    for start in range(1, len(vertices)):
        vertex = start
        while vertex and vertices[vertex, _DEGREE] == 1:
            parent = int(vertices[vertex, _NEIGHBOR])
            vertices[vertex, _DEGREE] = 0
            vertices[parent, _DEGREE] -= 1
            vertices[parent, _NEIGHBOR] ^= vertex
            vertices[parent, _EDGE] ^= vertices[vertex, _EDGE]
            tree.positions[vertex] = vertices[parent, _DESCENDANTS] + 1  # Relative to its parent.
            vertices[parent, _DESCENDANTS] += vertices[vertex, _DESCENDANTS] + 1
            removal_order[removed_count], vertex = vertex, parent
            removed_count += 1
    tree.subtree_sizes[0] = len(vertices)
    for vertex in removal_order[::-1]:
        parent = tree.positions[vertices[vertex, _NEIGHBOR]]
        position = tree.positions[vertex] = parent + tree.positions[vertex]
        tree.parents[position], tree.parent_edges[position] = parent, vertices[vertex, _EDGE]
        tree.subtree_sizes[position] = vertices[vertex, _DESCENDANTS] + 1
    for position in range(1, len(vertices)):
        parent = tree.parents[position]
        jump, depths[position] = tree.jumps[parent], depths[parent] + 1
        has_equal_spans = depths[parent] - depths[jump] == depths[jump] - depths[tree.jumps[jump]]
        tree.jumps[position] = tree.jumps[jump] if has_equal_spans else parent
