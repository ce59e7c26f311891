"""The rows as a distribution, in coordinates where the divergence is locally a squared distance.

The Jacobian of the map to isometric coordinates is the theorems' determinant term, so only their
Euclidean case remains.
"""

import math
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.data.duplicates import find_first_duplicates
from bregma.distances.bregman_transform import Space
from bregma.distances.isometric_coordinates import (
    compute_curvature,
    get_isometric_exponent,
    map_to_isometric,
)


@dataclass(frozen=True)
class EmpiricalDistribution:
    """Distinct rows of positive weight. Near x, D(x, c) ≈ (`unit` · isometric distance)²."""

    space: Space
    smoothed_rows: FloatArray
    """In input coordinates."""
    rows: FloatArray
    """In the space of the divergence."""
    isometric_rows: FloatArray
    """Within [−1, 1], so that no power of a distance overflows."""
    scale: float
    """The divisor that brought `isometric_rows` into that range."""
    weight_fractions: FloatArray
    """The weights, with the sum 1."""
    duplicate_fraction: float
    """The fraction of the input rows that duplicate an earlier one."""

    @property
    def is_continuous(self) -> bool:
        return self.duplicate_fraction <= 0.1

    @property
    def unit(self) -> float:
        divergence = self.space.divergence
        curvature_factor = math.sqrt(compute_curvature(divergence) / 2 * self.space.loss_factor)
        return self.scale * curvature_factor / (get_isometric_exponent(divergence) or 1)

    def transform_points(self, smoothed: FloatArray) -> FloatArray:
        return (
            map_to_isometric(self.space.divergence, convert_to_dense(self.space.embed(smoothed)))
            / self.scale
        )

    def compute_log_jacobian(self, smoothed: FloatArray) -> FloatArray:
        """Return the log-determinant of `transform_points`, which must retain every column."""
        power = get_isometric_exponent(self.space.divergence)
        log_values = np.full(len(smoothed), smoothed.shape[1] * math.log((power or 1) / self.scale))
        if self.space.whitening:
            log_values += np.linalg.slogdet(self.space.whitening.forward)[1]
        if power != 1:  # It is singular at 0, so substitute the minimum positive value.
            min_positive = self.rows.min(axis=0, where=self.rows > 0, initial=np.inf)
            log_values += (power - 1) * np.log(np.where(smoothed > 0, smoothed, min_positive)).sum(
                axis=1
            )
        return log_values


def build_empirical_distribution(
    space: Space, smoothed: FloatArray, order: float, weights: FloatArray
) -> EmpiricalDistribution:
    rows = convert_to_dense(space.embed(smoothed, order))
    if not weights.all():
        smoothed, rows, weights = smoothed[weights > 0], rows[weights > 0], weights[weights > 0]
    input_row_count = len(rows)
    first_duplicates = find_first_duplicates(rows + 0.0)  # The sum converts −0 to 0.
    if (first_duplicates != np.arange(input_row_count)).any():
        weights = np.asarray(np.bincount(first_duplicates, weights, input_row_count), np.float64)
        smoothed, rows, weights = smoothed[weights > 0], rows[weights > 0], weights[weights > 0]
    isometric_rows = map_to_isometric(space.divergence, rows)
    scale = 2.0 ** math.frexp(max(isometric_rows.max(), -isometric_rows.min()))[1]
    return EmpiricalDistribution(
        space,
        smoothed,
        rows,
        isometric_rows / scale,
        scale,
        weights / weights.sum(),
        1 - len(rows) / input_row_count,
    )
