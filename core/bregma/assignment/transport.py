"""The transportation problem from n unit rows to k clusters with bounds on their row counts.

It is solved by successive shortest paths on a graph of the k clusters and a sink. The arc from
cluster a to cluster b moves the row of a whose cost rises least, the root of a pairing heap. The
node potentials are prices: each row is in the cluster that minimizes its cost plus that price.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray, LabelArray
from bregma.runtime.jit import inlined, kernel, subroutine


class Candidates(NamedTuple):
    """The clusters that each row may join, and their costs, both of shape (n, slot_count)."""

    clusters: LabelArray
    costs: FloatArray


class _Heaps(NamedTuple):
    """A pairing heap for each pair of clusters. Node `row * slot_count + slot` is a candidate."""

    roots: IndexArray  # (k, k), with -1 for an empty heap
    root_keys: FloatArray  # (k, k)
    keys: FloatArray
    child: IndexArray
    sibling: IndexArray
    previous: IndexArray  # the parent of a first child, and otherwise the preceding sibling


class _Graph(NamedTuple):
    """Arrays of shape (k + 1,), in which index k is the sink."""

    prices: FloatArray
    quotas: IndexArray  # the flow from each cluster to the sink
    excesses: IndexArray
    distances: FloatArray
    is_settled: BoolArray
    predecessors: IndexArray
    path_nodes: IndexArray  # the heap node of the arc from the predecessor


def solve_transport(
    candidates: Candidates, prices: FloatArray, min_count: int, max_count: int
) -> tuple[LabelArray, FloatArray]:
    """Compute the least-cost labels, of shape (n,), and their prices, of shape (k,).

    Slot 0 of `candidates` must satisfy the bounds, so that a solution exists. The initial `prices`
    affect only the running time.
    """
    (clusters, costs), k = candidates, len(prices)
    row_indices = np.arange(len(costs))
    slots = (costs + prices[clusters]).argmin(axis=1)
    counts = np.bincount(clusters[row_indices, slots], minlength=k)
    quotas = counts.clip(min_count, max_count)
    quotas[prices > 0], quotas[prices < 0] = max_count, min_count
    graph = _Graph(
        np.append(prices, 0),
        quotas,
        np.append(counts - quotas, quotas.sum() - len(costs)),
        np.empty(k + 1),
        np.empty(k + 1, np.bool_),
        np.empty(k + 1, np.int64),
        np.empty(k + 1, np.int64),
    )
    heaps = _Heaps(
        np.full((k, k), -1),
        np.full((k, k), np.inf),
        np.empty(costs.size),
        *np.empty((3, costs.size), np.int64),
    )
    _route_excesses(candidates, slots, heaps, graph, min_count, max_count)
    # Rounding must not leave a price on a cluster whose bound is inactive.
    prices = (graph.prices[:k] - graph.prices[k]).clip(
        np.where(quotas > min_count, 0, -np.inf), np.where(quotas < max_count, 0, np.inf)
    )
    return clusters[row_indices, slots], prices


@inlined
def _meld_heaps(heaps: _Heaps, first: int, second: int) -> int:
    if first < 0 or second < 0:
        return max(first, second)
    if heaps.keys[second] < heaps.keys[first]:
        first, second = second, first
    child = heaps.child[first]
    if child >= 0:
        heaps.previous[child] = second
    heaps.sibling[second], heaps.previous[second], heaps.child[first] = child, first, second
    return first


@inlined
def _remove_node(heaps: _Heaps, root: int, node: int) -> int:
    """Remove `node` from the heap at `root` by two-pass pairing, and return the new root."""
    first, stack = heaps.child[node], -1
    while first >= 0:
        second = heaps.sibling[first]
        following = heaps.sibling[second] if second >= 0 else -1
        pair = _meld_heaps(heaps, first, second)
        heaps.sibling[pair], stack, first = stack, pair, following
    subtree = -1
    while stack >= 0:
        following = heaps.sibling[stack]
        subtree, stack = _meld_heaps(heaps, subtree, stack), following
    if node == root:
        return subtree
    previous, following = heaps.previous[node], heaps.sibling[node]
    if heaps.child[previous] == node:
        heaps.child[previous] = following
    else:
        heaps.sibling[previous] = following
    if following >= 0:
        heaps.previous[following] = previous
    return _meld_heaps(heaps, root, subtree)


@subroutine
def _update_arcs(
    candidates: Candidates, heaps: _Heaps, row: int, own_slot: int, is_insertion: bool
) -> None:
    """Insert or remove the moves of `row` out of the cluster in `own_slot`."""
    clusters, costs = candidates
    source = clusters[row, own_slot]
    for slot in range(clusters.shape[1]):
        if slot == own_slot:
            continue
        node, target = row * clusters.shape[1] + slot, clusters[row, slot]
        if is_insertion:
            heaps.keys[node], heaps.child[node] = costs[row, slot] - costs[row, own_slot], -1
            root = _meld_heaps(heaps, heaps.roots[source, target], node)
        else:
            root = _remove_node(heaps, heaps.roots[source, target], node)
        heaps.roots[source, target] = root
        heaps.root_keys[source, target] = heaps.keys[root] if root >= 0 else np.inf


@subroutine
def _find_shortest_path(
    heaps: _Heaps, graph: _Graph, source: int, min_count: int, max_count: int
) -> int:
    """Run Dijkstra's algorithm from `source` to the nearest deficit, and update the prices."""
    sink, prices, distances = len(heaps.roots), graph.prices, graph.distances
    for vertex in range(sink + 1):
        distances[vertex], graph.is_settled[vertex] = np.inf, False
    current, distances[source] = source, 0.0
    while graph.excesses[current] >= 0:
        graph.is_settled[current] = True
        offset, nearest, min_distance = distances[current] - prices[current], -1, np.inf
        for vertex in range(sink + 1):
            if graph.is_settled[vertex]:
                continue
            if current == sink:
                cost = 0.0 if graph.quotas[vertex] > min_count else np.inf
            elif vertex == sink:
                cost = 0.0 if graph.quotas[current] < max_count else np.inf
            else:
                cost = heaps.root_keys[current, vertex]
            distance = offset + cost + prices[vertex]
            if distance < distances[vertex]:
                distances[vertex], graph.predecessors[vertex] = distance, current
            if distances[vertex] < min_distance:
                nearest, min_distance = vertex, distances[vertex]
        if nearest < 0:
            raise FloatingPointError("The transport costs are not finite.")
        current = nearest
        if max(current, graph.predecessors[current]) < sink:
            graph.path_nodes[current] = heaps.roots[graph.predecessors[current], current]
    for vertex in range(sink + 1):
        if graph.is_settled[vertex]:
            prices[vertex] += distances[current] - distances[vertex]
    return current


@kernel
def _route_excesses(
    candidates: Candidates,
    slots: IndexArray,
    heaps: _Heaps,
    graph: _Graph,
    min_count: int,
    max_count: int,
) -> None:
    """Update `slots` by augmenting one unit at a time until no vertex has an excess."""
    sink, slot_count = len(heaps.roots), candidates.costs.shape[1]
    for row in range(len(slots)):
        _update_arcs(candidates, heaps, row, slots[row], True)
    for source in range(sink + 1):
        while graph.excesses[source] > 0:
            vertex = _find_shortest_path(heaps, graph, source, min_count, max_count)
            graph.excesses[source] -= 1
            graph.excesses[vertex] += 1
            while vertex != source:
                predecessor = graph.predecessors[vertex]
                if vertex == sink:
                    graph.quotas[predecessor] += 1
                elif predecessor == sink:
                    graph.quotas[vertex] -= 1
                else:
                    row, slot = divmod(graph.path_nodes[vertex], slot_count)
                    _update_arcs(candidates, heaps, row, slots[row], False)
                    _update_arcs(candidates, heaps, row, slot, True)
                    slots[row] = slot
                vertex = predecessor
