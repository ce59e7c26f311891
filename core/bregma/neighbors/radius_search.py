"""Exact radius queries under any distance, in memory linear in the row count.

Euclidean, Manhattan and Chebyshev distances use a kd-tree where it prunes. Elsewhere all rows are
scanned, through a float32 prefilter if the distance is Euclidean. Each search gives a pair the
distance that `Pairs` gives it.
"""

import math
from bisect import bisect_right
from functools import cached_property

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.distances.pairwise import Distance, Pairs, RowPairs
from bregma.distances.pairwise_kernels import TRANSFORM_IDENTITY
from bregma.neighbors.brute_force_radius import (
    estimate_chunk_memory,
    scan_distances,
    scan_with_prefilter,
)
from bregma.neighbors.kdtree_index import LEAF_SIZE, NO_INDEX, BoundingBoxes, build_bounding_boxes
from bregma.neighbors.kdtree_radius import KDTREE_TERMS, RadiusTree, search_kdtree
from bregma.neighbors.radius_query import (
    FIND_NEAREST,
    JOIN_SETS,
    SUM_WEIGHTS,
    RadiusQuery,
    fill_roots,
)
from bregma.runtime.progress import suppress_progress
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH
from bregma.runtime.threads import count_available_cores

# With fewer queries or targets, a scan costs less than building a kd-tree.
_MIN_INDEXED_ROWS = 64
_MAX_UNPROBED_COLUMNS, _PROBE_COUNT = 3, 15
# The targets that the prefilter rejects in the time that a kd-tree search takes to visit one.
_SCAN_ADVANTAGE = 4
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


class RadiusSearch:
    """Radius queries among the rows of `pairs`. A row at exactly `radius` is a neighbor."""

    def __init__(self, pairs: Pairs) -> None:
        self._pairs = pairs

    @cached_property
    def _kdtree(self) -> tuple[IndexArray, BoundingBoxes]:
        assert isinstance(self._pairs, RowPairs)
        order, boxes = build_bounding_boxes(self._pairs.rows, LEAF_SIZE)
        for leaf in np.flatnonzero((boxes.left == 0) & (boxes.stop - boxes.start > LEAF_SIZE)):
            order[boxes.start[leaf] : boxes.stop[leaf]][::-1].sort()
        return order, boxes

    def sum_weights(
        self, radius: float, weights: FloatArray, weight_limit: float = math.inf
    ) -> FloatArray:
        """Sum the `weights` within `radius` of each row, its own included; shape (row_count,).

        A row's search stops once its sum reaches `weight_limit`, so such a sum is a lower bound.
        """
        is_target = np.ones(len(weights), np.bool_)
        query = self._run_query(SUM_WEIGHTS, is_target, radius, weights, weight_limit)
        weight_sums = np.empty(len(weights))
        weight_sums[query.row_indices] = query.weight_sums
        return weight_sums

    def find_components(self, is_member: BoolArray, radius: float) -> IndexArray:
        """Find the connected components of the graph that joins members within `radius`.

        Return one member of each row's component, or -1 for other rows; shape (row_count,).
        """
        query = self._run_query(JOIN_SETS, is_member, radius)
        roots, components = np.empty_like(query.links), np.full(len(is_member), NO_INDEX)
        fill_roots(query.links, roots)
        components[query.row_indices] = query.row_indices[roots]
        return components

    def find_nearest(
        self, is_target: BoolArray, radius: float = math.inf
    ) -> tuple[IndexArray, FloatArray]:
        """Find the nearest target within `radius` of each other row; a tie goes to the first.

        Return its index or -1, and its distance or infinity, each of shape (query_count,).
        """
        query = self._run_query(FIND_NEAREST, is_target, radius)
        order = np.argsort(query.row_indices[: query.target_start])
        nearest, distances = query.links[order], query.max_costs[order]
        if (
            distance := self._get_indexed_distance(FIND_NEAREST, is_target)
        ) and distance.is_euclidean:
            distances = distance.convert_squared_lengths(distances)
        return nearest, np.where(nearest < 0, np.inf, distances)

    def _get_indexed_distance(self, operation: int, is_target: BoolArray) -> Distance | None:
        """Return the distance if a kd-tree is built. Euclidean costs are then squared lengths."""
        pairs, count = self._pairs, int(np.count_nonzero(is_target))
        if operation == FIND_NEAREST:
            count = min(count, len(is_target) - count)
        if not isinstance(pairs, RowPairs) or count < _MIN_INDEXED_ROWS:
            return None
        distance = pairs.distance
        is_box_bounded = distance.term in KDTREE_TERMS and distance.transform == TRANSFORM_IDENTITY
        return distance if distance.is_euclidean or is_box_bounded else None

    def _run_query(
        self,
        operation: int,
        is_target: BoolArray,
        radius: float,
        weights: FloatArray | None = None,
        weight_limit: float = math.inf,
    ) -> RadiusQuery:
        """Run `operation` for the targets; FIND_NEAREST runs for the other rows, placed first."""
        distance = self._get_indexed_distance(operation, is_target)
        order = self._kdtree[0] if distance else np.arange(len(is_target))
        is_target = is_target[order]
        targets = order[is_target]
        rows = np.append(order[~is_target], targets) if operation == FIND_NEAREST else targets
        target_start = len(rows) - len(targets)
        query = RadiusQuery(
            operation,
            target_start,
            np.full(len(rows), _find_max_cost(distance, radius)),
            rows,
            np.full(len(rows) if weights is None else 0, NO_INDEX),
            np.empty(0) if weights is None else weights[rows],
            np.zeros(0 if weights is None else len(rows)),
            float(weight_limit),
        )
        # In descending order, a row is joined to later rows, whose sets are already complete.
        positions = np.arange(
            (target_start if operation == FIND_NEAREST else len(rows)) - 1, -1, -1
        )
        if not (len(targets) and len(positions)):
            return query
        pairs = self._pairs.select_rows(rows)
        if distance and isinstance(pairs, RowPairs):
            offsets, boxes = np.append(0, np.cumsum(is_target)) + target_start, self._kdtree[1]
            boxes = boxes._replace(start=offsets[boxes.start], stop=offsets[boxes.stop])
            tree = RadiusTree(distance.term, pairs.rows, boxes, boxes.start == boxes.stop)
            if not _is_scan_faster(tree, query, positions):
                search_kdtree(tree, query, positions)
                return query
            if distance.is_euclidean:
                scan_with_prefilter(pairs.rows, query, positions)
                return query
        scan_distances(pairs, query, positions)
        return query


def estimate_search_memory(row_count: int, column_count: int) -> int:
    """Estimate the peak bytes of a `RadiusSearch`, with its dense rows and their embedding."""
    # The rows, embedded, concatenated, reordered, and as panels or a kd-tree's columns and boxes.
    row_bytes = 6 * 8 * column_count + 160
    return row_count * row_bytes + count_available_cores() * estimate_chunk_memory(row_count)


def _is_scan_faster(tree: RadiusTree, query: RadiusQuery, positions: IndexArray) -> bool:
    """Return whether a few probe packets visit so much of the kd-tree that a scan is faster."""
    if tree.points.shape[1] <= _MAX_UNPROBED_COLUMNS:
        return False
    probe = query._replace(max_costs=query.max_costs.copy(), weight_sums=query.weight_sums.copy())
    if query.operation == FIND_NEAREST:
        probe = probe._replace(links=query.links.copy())
    with suppress_progress():
        visit_counts = [
            search_kdtree(tree, probe, positions[start : start + VECTOR_WIDTH])
            for start in np.linspace(0, len(positions) - VECTOR_WIDTH, _PROBE_COUNT, dtype=np.int64)
        ]
    # The first probes join the dense regions for the others, and a scan joins each pair once.
    is_join = query.operation == JOIN_SETS
    visit_count = 2 * np.median(visit_counts) if is_join else np.mean(visit_counts)
    return bool(_SCAN_ADVANTAGE * visit_count > len(tree.points) - query.target_start)


def _find_max_cost(distance: Distance | None, radius: float) -> float:
    """Return the largest cost whose `distance` is at most `radius`, by bisection."""
    if not (distance and distance.is_euclidean):
        return float(radius)

    def convert_bits(bits: int) -> float:
        return float(distance.convert_squared_lengths(np.int64(bits).view(np.float64)))  # type: ignore[arg-type]

    # Nonnegative doubles have the same order as their bits.
    bits = bisect_right(range(_INFINITY_BITS + 1), radius, key=convert_bits) - 1
    return float(np.int64(bits).view(np.float64))
