"""The state of centroid-based merging: centers, cached nearest neighbors and the merge update."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.divergences import QUADRATIC, Divergence, Formula
from bregma.distances.isometric_coordinates import compute_curvature, map_to_isometric
from bregma.methods.agglomerative.linkages import AVERAGE, WARD, LinkageRule
from bregma.neighbors.edge_list import EdgeList
from bregma.neighbors.float32_prefilter import Prefilter, build_prefilter, store_points
from bregma.neighbors.kdtree_index import (
    NO_INDEX,
    NeighborIndex,
    build_bounding_boxes,
    compute_centroid_cost,
    create_unbounded_box,
)
from bregma.runtime.jit import inlined
from bregma.runtime.simd.intrinsics import round_up_to_multiple

INACTIVE = 1 << 62
"""The value of `modified_at` for a cluster that was merged into another."""

CANDIDATE_COUNT = 4
"""The length of each cluster's list of nearest-neighbor candidates."""


class CentroidState(NamedTuple):
    """The clusters that were active when the index was built, one per slot.

    The timestamps `searched_at` and `modified_at` are merge counts.
    """

    kind: int
    uses_weights: bool
    formula: Formula
    curvature: float
    centers: NeighborIndex  # its weight and variance arrays are padded to full panels
    center_residuals: FloatArray  # each center's rounding error, so that heights stay exact
    weights: FloatArray
    representative_rows: IndexArray  # the index of one input row per cluster
    costs: FloatArray
    neighbors: IndexArray  # for an inactive cluster, the slot that it was merged into
    searched_at: IndexArray
    modified_at: IndexArray
    prefilter: Prefilter  # empty, like `candidates`, unless `uses_brute_force`
    candidates: IndexArray
    candidate_costs: FloatArray  # ascending, as of the last scan; negative if there was none

    @property
    def uses_brute_force(self) -> bool:
        """Whether nearest neighbors are found by brute-force search, not in the kd-tree."""
        return len(self.candidates) > 0


def create_singletons(
    points: FloatArray, weights: FloatArray, linkage_rule: LinkageRule, divergence: Divergence
) -> CentroidState:
    """Create one cluster per row of `points`. Call `rebuild_index` before any search or merge."""
    cluster_count = len(points)
    weights = weights if linkage_rule.uses_weights else np.ones(cluster_count)
    if divergence.is_quadratic:
        points = _shift_toward_origin(points)
    half_inverse_weights = (
        0.5 / weights if linkage_rule.kind == WARD else np.full(cluster_count, 0.5)
    )
    search_index = NeighborIndex(
        points,
        half_inverse_weights,
        np.zeros(cluster_count),
        np.empty(0),
        create_unbounded_box(*points.shape),
    )
    timestamps = np.zeros(cluster_count, np.int64)
    return CentroidState(
        linkage_rule.kind,
        linkage_rule.uses_weights,
        divergence.formula,
        compute_curvature(divergence),
        search_index,
        np.zeros(points.shape),
        weights,
        np.arange(cluster_count),
        np.zeros(cluster_count),
        np.full(cluster_count, NO_INDEX),
        timestamps,
        timestamps,
        build_prefilter(points[:0], half_inverse_weights, search_index.variances),
        *_create_candidate_lists(0),
    )


def _create_candidate_lists(cluster_count: int) -> tuple[IndexArray, FloatArray]:
    """Create empty candidate lists and costs. A cluster's own slot marks an unused entry."""
    shape = cluster_count, CANDIDATE_COUNT
    return np.arange(cluster_count).repeat(CANDIDATE_COUNT).reshape(shape), np.full(shape, -1.0)


def _shift_toward_origin(points: FloatArray) -> FloatArray:
    """Subtract the minimum from each column whose values are within a factor of two.

    That subtraction is exact, by Sterbenz's lemma.
    """
    column_major = np.asfortranarray(points)  # NumPy reduces narrow rows slowly.
    low, high = column_major.min(axis=0), column_major.max(axis=0)
    shift = np.where((high <= 2 * low) | (low >= 2 * high), low, 0)
    return points - shift if shift.any() else points


def rebuild_index(
    clusters: CentroidState, divergence: Divergence, leaf_size: int | None
) -> CentroidState:
    """Return the active clusters, compacted into new slots.

    With `leaf_size`, they are in a kd-tree that still needs `refit_boxes`; otherwise they are in
    one unbounded box.
    """
    active_slots = np.flatnonzero(clusters.modified_at != INACTIVE)
    cluster_count, points = len(active_slots), clusters.centers.points.take(active_slots, axis=0)
    boxes = create_unbounded_box(*points.shape)
    if leaf_size:
        order, boxes = build_bounding_boxes(map_to_isometric(divergence, points), leaf_size)
        active_slots, points = active_slots[order], points.take(order, axis=0)
    half_inverse_weights, variances = (
        np.ones(round_up_to_multiple(cluster_count)),
        np.full(round_up_to_multiple(cluster_count), np.inf),
    )
    half_inverse_weights[:cluster_count], variances[:cluster_count] = (
        clusters.centers.half_inverse_weights[active_slots],
        clusters.centers.variances[active_slots],
    )
    new_slots = np.full(len(clusters.representative_rows) + 1, NO_INDEX)
    new_slots[active_slots] = np.arange(cluster_count)
    neighbors = clusters.neighbors[active_slots]
    neighbors = np.where(
        clusters.modified_at[neighbors] <= clusters.searched_at[active_slots],
        new_slots[neighbors],
        NO_INDEX,
    )
    prefilter_count = cluster_count if divergence.is_quadratic and not leaf_size else 0
    candidates, candidate_costs = _create_candidate_lists(prefilter_count)
    if clusters.uses_brute_force and prefilter_count:
        candidates, candidate_costs = (
            new_slots[_resolve_merged_slots(clusters)][clusters.candidates[active_slots]],
            clusters.candidate_costs[active_slots],
        )
    return CentroidState(
        clusters.kind,
        clusters.uses_weights,
        clusters.formula,
        clusters.curvature,
        NeighborIndex(
            points, half_inverse_weights, variances, np.arange(float(cluster_count)), boxes
        ),
        clusters.center_residuals.take(active_slots, axis=0),
        clusters.weights[active_slots],
        clusters.representative_rows[active_slots],
        clusters.costs[active_slots],
        neighbors,
        np.zeros(cluster_count, np.int64),
        np.zeros(cluster_count, np.int64),
        build_prefilter(points[:prefilter_count], half_inverse_weights, variances),
        candidates,
        candidate_costs,
    )


def _resolve_merged_slots(clusters: CentroidState) -> IndexArray:
    """Return the slot of the active cluster that contains each slot's rows, by pointer jumping."""
    merged_into = np.where(
        clusters.modified_at == INACTIVE,
        clusters.neighbors,
        np.arange(len(clusters.representative_rows)),
    )
    while not np.array_equal(next_slots := merged_into[merged_into], merged_into):
        merged_into = next_slots
    return merged_into


@inlined
def has_valid_neighbor(clusters: CentroidState, slot: int) -> bool:
    """Return whether the cached nearest neighbor of `slot` is unmodified since the search."""
    neighbor = clusters.neighbors[slot]
    return bool(
        (neighbor != NO_INDEX) & (clusters.modified_at[neighbor] <= clusters.searched_at[slot])
    )


@inlined
def merge_with_neighbor(clusters: CentroidState, a: int, merges: EdgeList, merge_count: int) -> int:
    """Merge cluster `a` with its nearest neighbor, and record it in `merges` at `merge_count`.

    Return the merged cluster's slot, which is that of the input with the larger weight.
    """
    search_index, center_residuals, weights = (
        clusters.centers,
        clusters.center_residuals,
        clusters.weights,
    )
    points, b, cost = search_index.points, clusters.neighbors[a], clusters.costs[a]
    if weights[b] > weights[a]:
        a, b = b, a
    fraction_b, squared_center_distance = weights[b] / (weights[a] + weights[b]), 0.0
    for column in range(points.shape[1]):
        value, residual = points[a, column], center_residuals[a, column]
        difference = (points[b, column] - value) + (center_residuals[b, column] - residual)
        squared_center_distance += difference * difference
        step = residual + fraction_b * difference
        points[a, column] = value + step
        center_residuals[a, column] = step - (points[a, column] - value)
    if clusters.formula.kind == QUADRATIC:
        half_inverse_sum = (
            search_index.half_inverse_weights[a] + search_index.half_inverse_weights[b]
        )
        cost = compute_centroid_cost(
            squared_center_distance,
            half_inverse_sum,
            search_index.variances[a] + search_index.variances[b],
        )
    merges.a[merge_count], merges.b[merge_count], merges.costs[merge_count] = (
        clusters.representative_rows[a],
        clusters.representative_rows[b],
        cost,
    )
    if clusters.kind == AVERAGE:
        variance_a = search_index.variances[a] + fraction_b * squared_center_distance
        variance_b = search_index.variances[b]
        search_index.variances[a] = (1 - fraction_b) * variance_a + fraction_b * variance_b
    if clusters.uses_weights:
        weights[a] += weights[b]
    if clusters.kind == WARD:
        search_index.half_inverse_weights[a] = 0.5 / weights[a]
    search_index.variances[b] = clusters.costs[b] = np.inf
    clusters.neighbors[a], clusters.neighbors[b] = NO_INDEX, a
    if len(clusters.candidates):
        store_points(
            clusters.prefilter,
            points,
            search_index.half_inverse_weights,
            search_index.variances,
            a,
            a + 1,
        )
        clusters.prefilter.norm_lower_bounds[b] = np.inf
        clusters.candidate_costs[a, CANDIDATE_COUNT - 1] = -1.0
    clusters.modified_at[a], clusters.modified_at[b] = merge_count + 1, INACTIVE
    return a
