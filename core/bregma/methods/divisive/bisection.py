"""2-means for the Euclidean distance, at one dot product per row and pass.

Lloyd iterations move the separating hyperplane slowly, and only rows near it change sides. So most
iterations run on those boundary rows; full passes only check the result and reselect them.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.hyperplane import compute_signed_distance
from bregma.methods.divisive.initialization import select_initial_centers
from bregma.runtime.jit import kernel
from bregma.runtime.threads import map_blocks

_SAMPLE_SIZE, _NARROW_SAMPLE_SIZE, _MAX_NARROW_COLUMNS = 1024, 2048, 64
_BOUNDARY_ITERATIONS = 12
_BOUNDARY_FRACTION = 0.12
_UNASSIGNED = 2


class _BisectionState(NamedTuple):
    """The rows, the separating hyperplane, and each row's side of it and distance to it."""

    rows: FloatArray
    weights: FloatArray
    origin: FloatArray
    plane: FloatArray  # (2, column_count): the centers' midpoint and their difference
    sums: FloatArray  # each side's Σ w·(x − origin), followed by its Σ w
    sides: LabelArray
    margins: FloatArray


def _compute_gain(state: _BisectionState) -> float:
    """Return the scatter between the sides, or 0 if one is empty."""
    (a, b), center_difference = state.sums[:2, -1], state.plane[1]
    return (
        float(a * (b / (a + b)) * (center_difference @ center_difference)) if min(a, b) > 0 else 0.0
    )


def bisect_rows(
    rows: FloatArray, weights: FloatArray, tolerance: float, seed: int | None
) -> LabelArray | None:
    """Return 0/1 labels, converged to a relative gain of `tolerance`; None if a side is empty."""
    stride = (
        len(rows) // (_SAMPLE_SIZE if rows.shape[1] > _MAX_NARROW_COLUMNS else _NARROW_SAMPLE_SIZE)
        + 1
    )
    centers = select_initial_centers(rows[::stride], weights[::stride], np.random.default_rng(seed))
    if centers is None:
        return None
    origin, sides, all_rows = (
        centers[0],
        np.full(len(rows), _UNASSIGNED, np.int32),
        np.arange(len(rows)),
    )
    plane = np.array([centers.mean(axis=0), centers[1] - origin])
    sums = np.zeros((3, len(origin) + 1))
    state = _BisectionState(rows, weights, origin, plane, sums, sides, np.empty(len(rows)))
    _iterate_all_rows(state, all_rows)
    for _ in range(100):
        if not _compute_gain(state):
            return None
        sampled_margins = state.margins[::stride]
        max_margin = np.partition(
            sampled_margins, rank := int(len(sampled_margins) * _BOUNDARY_FRACTION)
        )[rank]
        _iterate_boundary_rows(state, np.flatnonzero(state.margins <= max_margin))
        previous_gain = _compute_gain(state)
        if (
            not _iterate_all_rows(state, all_rows)
            or _compute_gain(state) - previous_gain <= tolerance * previous_gain
        ):
            break
    return sides if sides.min() < sides.max() else None


def _iterate_all_rows(state: _BisectionState, all_rows: IndexArray) -> int:
    """Run one Lloyd iteration in parallel, and return the number of rows that changed sides."""

    def assign_block(start: int, stop: int) -> tuple[int, FloatArray]:
        changes = np.zeros(state.sums.shape)
        return _assign_rows(state, all_rows[start:stop], changes), changes

    moved_count, changes = zip(
        *map_blocks(assign_block, len(all_rows), state.rows.shape[1] / 2 + 4, 4), strict=True
    )
    state.sums[:] += sum(changes)
    _update_hyperplane(state)
    return int(sum(moved_count))


@kernel
def _iterate_boundary_rows(state: _BisectionState, boundary_rows: IndexArray) -> None:
    for _ in range(_BOUNDARY_ITERATIONS):
        if not (_assign_rows(state, boundary_rows, state.sums) and _update_hyperplane(state)):
            return


@kernel
def _assign_rows(state: _BisectionState, row_indices: IndexArray, sums: FloatArray) -> int:
    """Assign `row_indices` to their sides, add the changes to `sums`, and return their count."""
    rows, weights, origin, plane, _, sides, margins = state
    column_count, moved_count = rows.shape[1], 0
    for index in range(len(row_indices)):
        row = np.uint64(row_indices[index])
        margin = compute_signed_distance(rows, row_indices[index], plane)
        margins[row] = abs(margin)
        old_side, new_side = sides[row], int(margin > 0)
        if old_side != new_side:
            weight, sides[row] = weights[row], new_side
            for column in range(column_count):
                weighted_residual = weight * (rows[row, column] - origin[column])
                sums[new_side, column] += weighted_residual
                sums[old_side, column] -= weighted_residual
            sums[new_side, column_count] += weight
            sums[old_side, column_count] -= weight
            moved_count += 1
    return moved_count


@kernel
def _update_hyperplane(state: _BisectionState) -> bool:
    """Set the hyperplane to the bisector of the two means; return False if a side is empty."""
    _, _, origin, plane, sums, _, _ = state
    if min(sums[0, -1], sums[1, -1]) <= 0:
        return False
    for column in range(len(origin)):
        a, b = sums[0, column] / sums[0, -1], sums[1, column] / sums[1, -1]
        plane[0, column], plane[1, column] = origin[column] + (a + b) / 2, b - a
    return True
