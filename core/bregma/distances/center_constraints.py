"""Constraints on centers: non-negative coordinates, or unit norm."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.runtime.jit import kernel, reduction

_MIN_SUBNORMAL = float(np.finfo(np.float64).smallest_subnormal)


class CenterConstraints(NamedTuple):
    is_unsigned: bool
    is_spherical: bool


@kernel
def fill_means(
    constraints: CenterConstraints, sums: FloatArray, total_weights: FloatArray, means: FloatArray
) -> None:
    """Set `means` to `sums`, of shape (k, column_count), divided by `total_weights`."""
    for cluster in range(len(sums)):
        for column in range(sums.shape[1]):
            total = sums[cluster, column]
            mean = total / total_weights[cluster]
            # A mean that underflowed to zero would be infinitely far from its own rows.
            means[cluster, column] = (
                _MIN_SUBNORMAL if constraints.is_unsigned & (total > 0) & (mean == 0) else mean
            )


@reduction
def compute_norm(point: FloatArray) -> float:
    total = 0.0
    for column in range(len(point)):
        total += point[column] * point[column]
    return float(np.sqrt(total))


@kernel
def normalize_centers(points: FloatArray) -> None:
    """Scale each row of `points` to norm 1, in place. A zero row becomes the first unit vector."""
    for index in range(len(points)):
        norm = compute_norm(points[index])
        for column in range(points.shape[1]):
            # Rows that cancel are equally far from every direction.
            points[index, column] = points[index, column] / norm if norm > 1e-150 else column == 0


@kernel
def project_into_domain(
    constraints: CenterConstraints, centers: FloatArray, new_centers: FloatArray
) -> None:
    """Apply `constraints` to `new_centers`. An unsigned value is at least 1/4 of its old one."""
    for index in range(len(centers) if constraints.is_unsigned else 0):
        for column in range(centers.shape[1]):
            new_centers[index, column] = max(new_centers[index, column], centers[index, column] / 4)
    if constraints.is_spherical:
        normalize_centers(new_centers)
