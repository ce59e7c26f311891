"""The state of a batch of radius queries, and its update for each pair within the radius.

Neighbors are reduced as they are found and never listed, so memory is linear in the row count.
The reductions do not depend on the order in which pairs are visited.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from bregma.data.arrays import FloatArray, IndexArray
from bregma.neighbors.edge_list import find_root
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.intrinsics import define_intrinsic

SUM_WEIGHTS, FIND_NEAREST, JOIN_SETS = range(3)
FINISHED = -np.inf
"""The maximum cost of a query that needs no more neighbors."""


class RadiusQuery(NamedTuple):
    """Arrays indexed by position. The targets are the positions from `target_start` on.

    A cost is an increasing function of the distance. Unused arrays are empty.
    """

    operation: int
    target_start: int
    max_costs: FloatArray  # a target at this cost or less is a neighbor
    row_indices: IndexArray  # FIND_NEAREST: the lowest wins a tie
    links: IndexArray  # FIND_NEAREST: the nearest row index. JOIN_SETS: the union-find parent
    weights: FloatArray
    weight_sums: FloatArray
    weight_limit: float  # SUM_WEIGHTS: a query is finished once its sum reaches this


@inlined
def get_first_target(query: RadiusQuery, position: int) -> int:
    """Return the first target for `position`. Joining is symmetric, so it takes each pair once."""
    return position + 1 if query.operation == JOIN_SETS else query.target_start


@inlined
def is_pair_needed(query: RadiusQuery, position: int, target: int) -> bool:
    """Return whether the cost between `position` and `target` can change the result."""
    if query.operation == JOIN_SETS:
        return find_root(query.links, position) != find_root(query.links, target)
    return bool(query.max_costs[np.uint64(position)] != FINISHED)


@inlined
def visit_pair(query: RadiusQuery, position: int, target: int, cost: float) -> None:
    """Update `query` with `target`, if its `cost` makes it a neighbor of `position`."""
    index = np.uint64(position)
    if not cost <= query.max_costs[index]:
        return
    if query.operation == SUM_WEIGHTS:
        query.weight_sums[index] += query.weights[np.uint64(target)]
        if query.weight_sums[index] >= query.weight_limit:
            query.max_costs[index] = FINISHED
    elif query.operation == JOIN_SETS:
        join_sets(query.links, position, target)
    elif cost < query.max_costs[index] or not 0 <= query.links[index] < query.row_indices[target]:
        query.max_costs[index], query.links[index] = cost, query.row_indices[target]


@define_intrinsic(types.boolean, None, types.int64, types.int64)
def _try_set_parent(builder: Any, pointer: Any, root: Any, parent: Any) -> Any:
    """`_try_set_parent(parents, root, parent)`: an atomic compare-and-swap from -1."""
    result = builder.cmpxchg(builder.gep(pointer, [root]), root.type(-1), parent, "seq_cst")
    return builder.extract_value(result, 1)


@inlined
def join_sets(parents: IndexArray, a: int, b: int) -> None:
    """Join the sets of `a` and `b` in a lock-free union-find (Anderson and Woll 1991).

    A set's root is its highest element, whatever the order in which threads run.
    """
    while True:
        a, b = find_root(parents, a), find_root(parents, b)
        if a == b or _try_set_parent(parents, min(a, b), max(a, b)):
            return


@inlined
def find_common_root(parents: IndexArray, start: int, stop: int) -> int:
    """Return the root of the set that has all elements of `start:stop`, or -1 if none has."""
    root = find_root(parents, stop - 1)
    for element in range(start, stop - 1):
        if find_root(parents, element) != root:
            return -1
    return root


@kernel
def fill_roots(parents: IndexArray, roots: IndexArray) -> None:
    """Set `roots[i]` to the union-find root of element i."""
    for element in range(len(parents)):
        roots[element] = find_root(parents, element)
