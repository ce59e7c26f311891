"""Estimation of a sample's intrinsic dimension, from nearest neighbors and principal axes."""

import numpy as np

from bregma.data.arrays import FloatArray

MAX_RANK = 32

# Relative to the largest. It exceeds the rounding error of float32, a common storage type.
_MIN_SINGULAR_VALUE = 1e-6
# Above these, full-dimensional data has an equally low nearest-neighbor estimate.
_MAX_MANIFOLD_DIMENSION = 6.5
_MAX_MANIFOLD_FRACTION = 0.82


def compute_principal_axes(points: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the points' differences, of at most `MAX_RANK` + 1 columns."""
    return _compute_basis(_compute_deviations(points))


def compute_affine_rank(points: FloatArray) -> int:
    """Return the scale-invariant affine rank; above `MAX_RANK`, the count of varying columns."""
    deviations = _compute_deviations(points)
    column_scales = np.abs(deviations).mean(axis=0)
    rank: int = _compute_basis(deviations / np.where(column_scales > 0, column_scales, 1)).shape[1]
    return rank if rank <= MAX_RANK else int(np.count_nonzero(column_scales))


def estimate_local_dimension(log_radii: FloatArray, affine_rank: int) -> int:
    """Return `affine_rank`, unless neighbor distances indicate a lower-dimensional manifold.

    Column j of `log_radii` is for each point's neighbor j + 1. From one neighbor to the next, the
    logarithm of the radius grows by 1/(j·d) on average.
    """
    growth = float((log_radii[:, -1] - log_radii[:, 1]).mean())
    expected = float((1 / np.arange(2, log_radii.shape[1])).sum())
    if growth * min(_MAX_MANIFOLD_FRACTION * affine_rank, _MAX_MANIFOLD_DIMENSION) <= expected:
        return affine_rank
    return max(1, round(expected / growth))


def _compute_deviations(points: FloatArray) -> FloatArray:
    """Return differences from a central point, with norms clipped so that none dominates."""
    median = np.median(points[:: 1 + len(points) // 64], axis=0)
    deviations: FloatArray = points - points[np.abs(points - median).sum(axis=1).argmin()]
    lengths = np.abs(deviations).sum(axis=1)
    deviations /= np.maximum(lengths, np.median(lengths) or 1e-300)[:, None]
    return deviations


def _compute_basis(deviations: FloatArray) -> FloatArray:
    if deviations.shape[1] > MAX_RANK + 1:
        random_projection = np.random.default_rng(0).laplace(size=(MAX_RANK + 1, len(deviations)))
        basis = np.linalg.qr((random_projection @ deviations).T)[0]
    else:
        basis = np.eye(deviations.shape[1])
    r_factor = np.linalg.qr(deviations @ basis, mode="r")
    _, singular_values, axes = np.linalg.svd(r_factor, full_matrices=False)
    return np.asarray(basis @ axes[singular_values >= _MIN_SINGULAR_VALUE * singular_values[0]].T)
