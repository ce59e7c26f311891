"""Exact nearest-center search by the closed form, which resolves every prefilter's near ties.

Ties go to the lowest center index. Among centers at infinite KL, the nearest is the one with the
least unsupported mass: the sum of the row's values in the columns where the center is zero.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import AffineScores, compute_clamping_error, transform_value
from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.divergences import (
    Formula,
    compute_divergence,
    compute_divergence_margin,
    rank_infinite_divergence,
)
from bregma.runtime.jit import kernel, reduction, subroutine
from bregma.runtime.threads import map_blocks

# Divergences with a smaller relative difference may be misordered by rounding.
_RELATIVE_TIE_TOLERANCE = 1e-12


class ExactInputs(NamedTuple):
    """The inputs of the closed-form divergence."""

    formula: Formula
    rows: FloatArray
    centers: FloatArray


class BruteForceAssigner:
    """Compares every row with every center, for inputs too small to amortize any setup."""

    def __init__(self, rows: FloatArray, formula: Formula) -> None:
        self._rows, self._formula = rows, formula

    def assign_labels(self, centers: FloatArray, labels: LabelArray) -> None:
        exact, all_centers = (
            ExactInputs(self._formula, self._rows, centers),
            np.arange(len(centers)),
        )
        map_blocks(
            lambda start, stop: _assign_rows(exact, all_centers, start, stop, labels),
            len(labels),
            centers.size,
        )


@kernel
def _assign_rows(
    exact: ExactInputs, all_centers: IndexArray, start: int, stop: int, labels: LabelArray
) -> None:
    for row_index in range(start, stop):
        labels[row_index] = find_nearest_candidate(exact, row_index, all_centers, len(all_centers))


@reduction
def _compute_float64_score(
    affine: AffineScores, center_index: int, rows: FloatArray, row_index: int
) -> tuple[float, float]:
    """Compute one row's float64 score for one center, and a bound on its error."""
    score, magnitude = affine.offsets[center_index], affine.magnitudes[center_index]
    for column in range(rows.shape[1]):
        value = transform_value(affine.transform, rows[row_index, column], column)
        term = value * affine.slopes[center_index, column]
        score += term
        magnitude += abs(term) + value * value
    error = affine.relative_error * magnitude + affine.absolute_errors[center_index]
    return score, error + compute_clamping_error(score, rows.shape[1])


@subroutine
def resolve_near_tie(
    affine: AffineScores,
    exact: ExactInputs,
    row_index: int,
    candidates: IndexArray,
    candidate_count: int,
    lower_bounds: FloatArray,
) -> int:
    """Filter `candidates` in place by float64 scores, and return the exact nearest center.

    `lower_bounds` is a workspace of at least `candidate_count` elements.
    """
    if candidate_count == 1:
        return int(candidates[0])
    min_upper_bound, retained_count = np.inf, 0
    for slot in range(candidate_count):
        score, error = _compute_float64_score(affine, candidates[slot], exact.rows, row_index)
        lower_bounds[slot] = score - error
        min_upper_bound = score + error if score + error < min_upper_bound else min_upper_bound
    for slot in range(candidate_count):
        candidates[retained_count] = candidates[slot]
        retained_count += not lower_bounds[slot] > min_upper_bound
    return (
        int(candidates[0])
        if retained_count == 1
        else find_nearest_candidate(exact, row_index, candidates, retained_count)
    )


@subroutine
def find_nearest_candidate(
    exact: ExactInputs, row_index: int, candidates: IndexArray, candidate_count: int
) -> int:
    """Return the nearest center among `candidates[:candidate_count]`, which may be unsorted."""
    best_center, min_value = len(exact.centers), np.inf
    for slot in range(candidate_count):
        center_index = candidates[slot]
        value = compute_divergence(
            exact.formula, exact.rows, row_index, exact.centers, center_index
        )
        is_nearer = (value < min_value) | ((value == min_value) & (center_index < best_center))
        if abs(value - min_value) < _RELATIVE_TIE_TOLERANCE * value:
            margin = compute_divergence_margin(
                exact.formula, exact.rows, row_index, exact.centers, center_index, best_center
            )
            is_nearer = margin > 0 if margin else is_nearer
        best_center, min_value = (
            (center_index if is_nearer else best_center),
            (value if is_nearer else min_value),
        )
    if min_value < np.inf:
        return best_center
    min_unsupported_mass = np.inf
    for slot in range(candidate_count):
        center_index = candidates[slot]
        unsupported_mass, value = rank_infinite_divergence(
            exact.rows, row_index, exact.centers, center_index
        )
        is_nearer = value < min_value or (value == min_value and center_index < best_center)
        if unsupported_mass < min_unsupported_mass or (
            unsupported_mass == min_unsupported_mass and is_nearer
        ):
            best_center, min_value, min_unsupported_mass = center_index, value, unsupported_mass
    return best_center
