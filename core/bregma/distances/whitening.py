"""The linear map under which the Mahalanobis distance is Euclidean."""

from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.data.duplicates import find_first_duplicates
from bregma.distances.cluster_sums import LabeledRows, compute_refined_means
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.errors import InputError, Notice
from bregma.runtime.threads import map_blocks

_EPSILON = float(np.finfo(np.float64).eps)
# Up to this many standard deviations from zero, a column's mean is not subtracted.
_MAX_UNCENTERED_MEAN = 2.0**10


@dataclass(frozen=True)
class Whitening:
    """x ↦ (x − origin) @ forward, and back by `backward`. The precision is forward @ forward.T.

    `discarded` is the component of x − origin that a singular `forward` maps to zero.
    """

    origin: FloatArray
    forward: FloatArray
    backward: FloatArray
    notices: tuple[Notice, ...] = ()
    discarded: FloatArray | float = 0.0

    def apply(self, points: FloatArray) -> FloatArray:
        whitened = np.empty((len(points), self.forward.shape[1]))

        def whiten_block(start: int, stop: int) -> None:
            np.matmul(points[start:stop] - self.origin, self.forward, out=whitened[start:stop])

        map_blocks(whiten_block, len(points), self.forward.size / 8)
        return whitened

    def invert(self, points: FloatArray) -> FloatArray:
        return points @ self.backward + self.discarded + self.origin


def compute_weighted_scatter(rows: FloatArray, weights: FloatArray, mean: FloatArray) -> FloatArray:
    """Compute Σ w (x − mean)(x − mean)ᵀ, with shape (column_count, column_count)."""

    def compute_block_scatter(start: int, stop: int) -> FloatArray:
        deviations = rows[start:stop] - mean
        deviations *= np.sqrt(weights[start:stop, None])
        return deviations.T @ deviations

    total: FloatArray = np.sum(
        map_blocks(compute_block_scatter, len(rows), rows.shape[1] ** 2 / 8, 8), axis=0
    )
    return total


def compute_mean_and_scatter(
    rows: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    mean = _compute_mean(rows, weights)
    return mean, compute_weighted_scatter(rows, weights, mean)


def _compute_mean(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute the weighted mean relative to one row, so that it is exact in a constant column."""
    single_cluster = LabeledRows(rows, weights, np.zeros(len(rows), np.int32), 1)
    origin = rows[[np.argmax(weights)]]
    mean: FloatArray = compute_refined_means(single_cluster, SQUARED_EUCLIDEAN.formula, origin)[0][
        0
    ]
    return mean


def fit_whitening(rows: FloatArray, weights: FloatArray) -> Whitening:
    """Whiten by the sample covariance, in which a weight counts as that many copies."""
    if not weights.all():
        rows, weights = rows[weights > 0], weights[weights > 0]
    mean, total_weight = _compute_mean(rows, weights), float(weights.sum())
    if len(rows) > rows.shape[1]:
        whitening = factor_scatter(
            mean, compute_weighted_scatter(rows, weights, mean), total_weight
        )
    else:  # The SVD takes rows² × columns operations; the eigendecomposition would take columns³.
        factor = (rows - mean) * np.sqrt(weights / _get_divisor(total_weight))[:, None]
        deviations = _zero_constant_columns(np.linalg.norm(factor, axis=0), mean)
        is_varying = deviations > 0
        _, roots, axes = np.linalg.svd(
            factor[:, is_varying] / deviations[is_varying], full_matrices=False
        )
        whitening = _build_whitening(mean, deviations, roots**2, axes.T)
    if whitening.notices:
        check_row_count(whitening, int((find_first_duplicates(rows) == np.arange(len(rows))).sum()))
    return whitening


def check_row_count(whitening: Whitening, distinct_count: int) -> None:
    """Reject a covariance that is singular because there are too few distinct rows.

    Its pseudo-inverse maps the rows to a simplex whose shape does not depend on their values.
    """
    rank, column_count = whitening.forward.shape[1], int(whitening.forward.any(axis=1).sum())
    if 2 <= distinct_count - 1 <= rank < column_count:
        raise InputError(
            "too_few_distinct_rows",
            f"mahalanobis needs more distinct rows than varying columns to estimate a covariance; "
            f"got {distinct_count} rows and {column_count} columns. Use fewer columns, set "
            "precision, or use distance=euclidean.",
        )


def factor_scatter(mean: FloatArray, scatter: FloatArray, total_weight: float) -> Whitening:
    """Whiten by the covariance's pseudo-inverse, computed from the correlation matrix."""
    covariance = scatter / _get_divisor(total_weight)
    deviations = _zero_constant_columns(np.sqrt(np.diag(covariance)), mean)
    is_varying = deviations > 0
    correlation = (
        covariance[np.ix_(is_varying, is_varying)]
        / deviations[is_varying]
        / deviations[is_varying, None]
    )
    return _build_whitening(mean, deviations, *np.linalg.eigh(correlation))


def _get_divisor(total_weight: float) -> float:
    """Return the covariance's divisor. Weights that sum to about 1 are fractions, not counts."""
    return total_weight - 1 if total_weight > 1.5 else total_weight


def _zero_constant_columns(deviations: FloatArray, mean: FloatArray) -> FloatArray:
    return np.where(deviations > 4 * _EPSILON * np.abs(mean), deviations, 0)


def _select_origin(mean: FloatArray, deviations: FloatArray) -> FloatArray:
    """Return the mean of each column whose values share a large offset, and 0 for the others.

    The distance does not depend on the origin. An outlier inflates the standard deviation along
    with the mean, and subtracting that mean would round all other rows to one value.
    """
    return np.where(np.abs(mean) > _MAX_UNCENTERED_MEAN * deviations, mean, 0)


def _build_whitening(
    mean: FloatArray, deviations: FloatArray, variances: FloatArray, axes: FloatArray
) -> Whitening:
    """`variances` and `axes` are eigenpairs of the correlation matrix of the varying columns."""
    origin, is_varying = _select_origin(mean, deviations), deviations > 0
    is_retained = variances > variances.max(initial=0) * len(mean) * _EPSILON * 16
    axes, roots, scales = (
        axes[:, is_retained],
        np.sqrt(variances[is_retained]),
        deviations[is_varying],
    )
    rank = len(roots)
    forward, backward = np.zeros((len(mean), max(rank, 1))), np.zeros((max(rank, 1), len(mean)))
    forward[is_varying, :rank] = axes / roots / scales[:, None]
    backward[:rank, is_varying] = (axes * roots).T * scales
    if rank == len(mean):
        return Whitening(origin, forward, backward)
    notice = Notice(
        "singular_covariance",
        f"The covariance has rank {rank} of {len(mean)} (constant or dependent columns), "
        "so mahalanobis uses its pseudo-inverse.",
    )
    offset = mean - origin
    discarded = offset - offset @ forward @ backward if rank < len(scales) else 0.0
    return Whitening(origin, forward, backward, (notice,), discarded)


def factor_precision(rows: FloatArray, precision: FloatArray) -> Whitening:
    """Whiten by the Cholesky factor of a symmetric positive definite matrix."""
    column_count = rows.shape[1]
    if precision.shape != (column_count, column_count):
        raise InputError(
            "bad_precision",
            f"precision must be {column_count} × {column_count}; got shape {precision.shape}.",
        )
    if not (np.abs(precision) < 1e150).all():
        raise InputError("bad_precision", "precision must contain finite numbers below 1e150.")
    roots = np.sqrt(np.abs(np.diag(precision)))
    if (np.abs(precision - precision.T) > 1e-6 * np.outer(roots, roots)).any():
        raise InputError("bad_precision", "precision must be symmetric.")
    try:
        factor: FloatArray = np.linalg.cholesky((precision + precision.T) / 2).astype(np.float64)
    except np.linalg.LinAlgError:
        raise InputError("bad_precision", "precision must be positive definite.") from None
    origin = _select_origin(rows.mean(axis=0), rows.std(axis=0))
    return Whitening(origin, factor, np.linalg.inv(factor).astype(np.float64))
