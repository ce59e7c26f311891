"""Per-row bounds that skip groups of centers, under any Bregman divergence.

For each group, a row stores a lower bound on its margin: the group's best score minus that of its
assigned center. KL has no triangle inequality, but a margin is affine in the row. When centers
move, it changes by its change at the assigned center, which is computed, plus a term that
Cauchy-Schwarz bounds by the row's distance from that center times the change in slopes.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import MIN_POSITIVE_VALUE, AffineScores
from bregma.data.arrays import Float32Array, FloatArray, IndexArray
from bregma.runtime.jit import kernel
from bregma.runtime.simd.float32x16 import TILE_WIDTH, allocate_aligned
from bregma.runtime.simd.intrinsics import round_up_to_multiple
from bregma.runtime.threads import map_blocks

_MAX_GROUPS = 56  # One bit each in a signed 64-bit mask.
_ROUND_UP = 1 + 2.0**-18
_MAX_DRIFT = 1e38
# Computing one center's drift costs as much as rescoring this many rows.
_MIN_ROWS_PER_MOVED_CENTER = 24


class GroupBounds(NamedTuple):
    """Bounds per row and group. Group g starts at slot `g * group_size`.

    A margin of 0 or less forces the row to rescore that group.
    """

    margins: Float32Array  # (row_count, group_count), padded with infinity to whole vectors
    radii: Float32Array  # upper bound on each row's distance from its center, in the frame
    slot_centers: IndexArray  # the center index of each slot
    center_groups: IndexArray  # the group index of each center
    group_size: int


class CenterDrift(NamedTuple):
    """Bounds on the effect of one center update on the margins.

    The margin of center a over group g decreases by at most:

    `margin_decrease[a, g] + radius * slope_change[a, g]`
    """

    margin_decrease: Float32Array
    slope_change: Float32Array
    displacements: Float32Array  # the distance that each center moved
    frame_centers: Float32Array  # padded like the rounded rows


def initialize_bounds(row_count: int, frame_centers: FloatArray) -> GroupBounds:
    """Create bounds that exclude no center, and take about half the memory of the rows."""
    k, column_count = frame_centers.shape
    tile_count = round_up_to_multiple(k, TILE_WIDTH) // TILE_WIDTH
    max_groups = min(round_up_to_multiple(column_count // 2 + 1), _MAX_GROUPS)
    # A smaller group costs more to track than to score.
    min_tiles_per_group = -(-16 // column_count)
    group_size = TILE_WIDTH * min(
        max(-(-tile_count // max_groups), min_tiles_per_group), tile_count
    )
    group_count = -(-k // group_size)
    initial_margins = np.where(
        np.arange(round_up_to_multiple(group_count)) < group_count, 0, np.inf
    ).astype(np.float32)
    slot_centers = _order_centers_spatially(frame_centers, group_size)
    center_groups = np.empty(k, np.int64)
    center_groups[slot_centers] = np.arange(k) // group_size
    margins = allocate_aligned(row_count, len(initial_margins))
    margins[:] = initial_margins
    return GroupBounds(
        margins, np.zeros(row_count, np.float32), slot_centers, center_groups, group_size
    )


def _order_centers_spatially(frame_centers: FloatArray, group_size: int) -> IndexArray:
    """Order the centers into compact groups, by recursive bisection along a dominant axis."""
    order, pending = np.arange(len(frame_centers)), [(0, len(frame_centers))]
    while pending:
        start, stop = pending.pop()
        if stop - start > group_size:
            points = frame_centers[order[start:stop]]
            points -= points.mean(axis=0)
            projections = points @ points[0]
            for _ in range(2):
                projections = points @ (np.sign(projections) @ points)
            order[start:stop] = order[start:stop][np.argsort(projections)]
            middle = start + round_up_to_multiple((stop - start) // 2, group_size)
            pending += [(start, middle), (middle, stop)]
    return order


def compute_drift(
    bounds: GroupBounds,
    old_affine: AffineScores,
    old_frame_centers: FloatArray,
    new_affine: AffineScores,
    frame_centers: FloatArray,
) -> CenterDrift:
    """Bound the change in margins caused by the move from `old_affine` to `new_affine`."""
    k, column_count = frame_centers.shape
    slope_changes = new_affine.slopes - old_affine.slopes
    squared_slope_changes = np.einsum("ij,ij->i", slope_changes, slope_changes)
    squared_slope_changes[
        np.isinf(old_affine.absolute_errors) | np.isinf(new_affine.absolute_errors)
    ] = _MAX_DRIFT**2
    offset_changes = new_affine.offsets - old_affine.offsets
    # Ordered by group.
    moved_centers = bounds.slot_centers[
        ((squared_slope_changes > 0) | (offset_changes != 0))[bounds.slot_centers]
    ]
    center_changes = frame_centers - old_frame_centers
    drift = CenterDrift(
        np.zeros((k, bounds.margins.shape[1]), np.float32),
        np.zeros((k, bounds.margins.shape[1]), np.float32),
        (np.sqrt(np.einsum("ij,ij->i", center_changes, center_changes)) * _ROUND_UP).astype(
            np.float32
        ),
        np.zeros((k, round_up_to_multiple(column_count)), np.float32),
    )
    drift.frame_centers[:, :column_count] = frame_centers
    if len(moved_centers) * _MIN_ROWS_PER_MOVED_CENTER > len(bounds.margins):
        drift.margin_decrease[:] = _MAX_DRIFT
        return drift
    own_score_changes = np.einsum("ij,ij->i", frame_centers, slope_changes) + offset_changes
    # Radii are computed from rounded points, so they may be too small by this much.
    radius_errors = (
        2.0**-21 * np.sqrt(np.einsum("ij,ij->i", frame_centers, frame_centers))
        + column_count * MIN_POSITIVE_VALUE
    )
    moved_slope_changes, offset_changes = (
        slope_changes[moved_centers].T,
        offset_changes[moved_centers],
    )

    def fill_range(start: int, stop: int) -> None:
        score_changes, slope_change_products = (
            frame_centers[start:stop] @ moved_slope_changes,
            slope_changes[start:stop] @ moved_slope_changes,
        )
        _fill_drift(
            bounds.center_groups,
            moved_centers,
            score_changes,
            slope_change_products,
            offset_changes,
            own_score_changes,
            squared_slope_changes,
            radius_errors,
            start,
            drift,
        )

    map_blocks(fill_range, k, len(moved_centers) * (column_count / 16 + 2), 8)
    return drift


@kernel
def _fill_drift(
    center_groups: IndexArray,
    moved_centers: IndexArray,
    score_changes: FloatArray,
    slope_change_products: FloatArray,
    offset_changes: FloatArray,
    own_score_changes: FloatArray,
    squared_slope_changes: FloatArray,
    radius_errors: FloatArray,
    start: int,
    drift: CenterDrift,
) -> None:
    """Write the drift bounds of a block of centers that begins at center `start`.

    `score_changes` and `slope_change_products` have shape (block size, len(moved_centers)). The
    latter holds the dot products between the centers' slope changes.
    """
    for block_row in range(len(score_changes)):
        center_index, moved_index = start + block_row, 0
        for group_index in range(drift.margin_decrease.shape[1]):
            # The initial values cover the centers that did not move.
            decrease, squared_change = 0.0, squared_slope_changes[center_index]
            while (
                moved_index < len(moved_centers)
                and center_groups[moved_centers[moved_index]] == group_index
            ):
                if moved_centers[moved_index] != center_index:
                    decrease = max(
                        decrease,
                        -score_changes[block_row, moved_index] - offset_changes[moved_index],
                    )
                    sum_of_squares = (
                        squared_slope_changes[center_index]
                        + squared_slope_changes[moved_centers[moved_index]]
                    ) * _ROUND_UP
                    squared_change = max(
                        squared_change,
                        sum_of_squares - 2 * slope_change_products[block_row, moved_index],
                    )
                moved_index += 1
            slope_change = np.sqrt(squared_change) * _ROUND_UP
            decrease = (
                max(decrease * _ROUND_UP + own_score_changes[center_index], 0.0)
                + radius_errors[center_index] * slope_change
            )
            drift.margin_decrease[center_index, group_index] = min(decrease * _ROUND_UP, _MAX_DRIFT)
            drift.slope_change[center_index, group_index] = min(slope_change, _MAX_DRIFT)
