"""The asymptotic density of centers in input coordinates, by nearest-neighbor estimation."""

import math

import numpy as np

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.errors import InputError
from bregma.neighbors.k_nearest import query_k_nearest
from bregma.quantization.asymptotic_coefficient import AsymptoticLaw
from bregma.quantization.cell_moments import compute_log_ball_volume
from bregma.quantization.empirical_distribution import EmpiricalDistribution
from bregma.quantization.intrinsic_dimension import compute_principal_axes

_SUPPORT_NEIGHBOR_RANK = 16


def compute_center_density(
    distribution: EmpiricalDistribution,
    law: AsymptoticLaw,
    dimension: int,
    points: FloatArray,
    are_rows: bool,
) -> FloatArray:
    """Return the density at the smoothed `points`; it is 0 outside the support of the rows.

    For rows on a lower-dimensional manifold, it is per unit of that manifold's volume.
    """
    space, weight_fractions = distribution.space, law.center_fractions
    if dimension == points.shape[1] and not space.is_spherical:
        sample, queries = (
            distribution.isometric_rows[law.sample],
            distribution.transform_points(points),
        )
        log_values = _compute_log_density(
            sample, weight_fractions, dimension, queries, None if are_rows else 0.0
        )
        log_values += distribution.compute_log_jacobian(points)
    else:
        sample = (distribution.rows if space.is_spherical else distribution.smoothed_rows)[
            law.sample
        ]
        offsets = (
            convert_to_dense(space.embed(points)) if space.is_spherical else points
        ) - sample[0]
        axes = compute_principal_axes(sample)
        queries = offsets @ axes
        residual_norms = None if are_rows else np.linalg.norm(offsets - queries @ axes.T, axis=1)
        log_values = _compute_log_density(
            (sample - sample[0]) @ axes, weight_fractions, dimension, queries, residual_norms
        )
    if not log_values.max() < math.log(np.finfo(np.float64).max):
        raise InputError("magnitude", "The density of centers overflows; rescale the data.")
    return np.exp(log_values)


def _compute_log_density(
    sample: FloatArray,
    weight_fractions: FloatArray,
    dimension: int,
    queries: FloatArray,
    residual_norms: FloatArray | float | None,
) -> FloatArray:
    """Return the log density at the sample point nearest to each of `queries`.

    `residual_norms` are the distances to the sample's span, or None for queries known to be in the
    support.
    """
    nearest_indices, nearest_distances = query_k_nearest(sample, np.clip(queries, -1e150, 1e150), 1)
    unique_indices, slots = np.unique(nearest_indices[:, 0], return_inverse=True)
    neighbor_count = math.isqrt(len(sample)) + _SUPPORT_NEIGHBOR_RANK
    neighbors, radii = query_k_nearest(sample, sample[unique_indices], neighbor_count)
    log_volumes = compute_log_ball_volume(dimension) + dimension * np.log(
        np.maximum(radii[:, -1], 1e-150)
    )
    log_values: FloatArray = (
        np.log(weight_fractions[neighbors[:, 1:-1]].sum(axis=1)) - log_volumes
    )[slots]
    if residual_norms is not None:
        log_values[
            np.hypot(nearest_distances[:, 0], residual_norms) > radii[slots, _SUPPORT_NEIGHBOR_RANK]
        ] = -np.inf
    return log_values
