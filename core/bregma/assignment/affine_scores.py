"""Affine scores: under any Bregman divergence, the nearest center has the lowest affine score.

D(x, c) = (a term in x alone) + offset(c) + ⟨x, slope(c)⟩. The scores suffer from cancellation, so
they are only a prefilter: each has an error bound, and near ties are resolved by the closed form.
"""

from typing import NamedTuple

import numpy as np
import scipy

from bregma.data.arrays import FloatArray, Rows, get_stored_values
from bregma.distances.divergences import (
    KL,
    QUADRATIC,
    Divergence,
    Formula,
    compute_divergence,
    replace_with_gradient,
)
from bregma.runtime.jit import inlined, kernel, reduction
from bregma.runtime.threads import map_blocks

# KL's slope is infinite where a center is zero. It is stored as INFINITE_SLOPE, and positive values
# are clamped to at least MIN_POSITIVE_VALUE. A score above MAX_FINITE_SCORE may therefore represent
# infinity, and still orders centers by unsupported mass.
INFINITE_SLOPE, MIN_POSITIVE_VALUE, MAX_FINITE_SCORE = 2.0**100, 2.0**-70, 2.0**28
_MAX_SLOPE_NORM = 2.0**80
_SAMPLED_ELEMENTS = 100_000


class FrameTransform(NamedTuple):
    """Maps x to `(x − origin) * scale_factors`; a positive x maps to at least `min_positive`."""

    origin: FloatArray
    scale_factors: FloatArray
    min_positive: float


class AffineScores(NamedTuple):
    """Score j of a row x is `offsets[j] + z @ slopes[j]`, where z is x after `transform`.

    `slopes` has shape (k, column_count). At relative precision γ, the error is below γ·(‖z‖² +
    |score| + magnitudes[j]) + absolute_errors[j]. A center that cannot be prefiltered has an
    infinite absolute error.
    """

    slopes: FloatArray
    offsets: FloatArray
    magnitudes: FloatArray
    absolute_errors: FloatArray
    transform: FrameTransform
    relative_error: float  # γ in float64, including the error of the closed forms for `offsets`


class ScoreBasis(NamedTuple):
    """The constants that convert centers to affine scores. Arrays are in units of `scale`."""

    formula: Formula
    scale: float
    origin: FloatArray  # (1, column_count)
    origin_gradient: FloatArray  # ∇φ(origin)
    hessian_scale: FloatArray


class ScoreFrame:
    """A coordinate frame in which scores are small enough to be precise.

    Rows are centered and scaled by the Hessian at the origin, so every divergence is locally
    Euclidean. Values that span many orders of magnitude are not centered: all terms of a score then
    have one sign, and its error is relative. The frame affects speed only, never a label.
    """

    def __init__(self, rows: Rows, row_divergence: Divergence) -> None:
        self.divergence = row_divergence
        origin, extent = _estimate_origin_and_extent(rows, row_divergence)
        self.scale = scale = float(np.ldexp(1.0, np.frexp(extent)[1]))
        if origin is None:
            origin, min_positive = np.zeros(rows.shape[1]), MIN_POSITIVE_VALUE
            origin_gradient, hessian_scale = origin, np.ones(rows.shape[1])
        else:
            origin_gradient, min_positive = origin / scale, 0.0
            with np.errstate(all="ignore"):
                hessian_scale = np.sqrt(
                    np.clip(row_divergence.compute_hessian(origin_gradient) / 2, 1e-100, 1e100)
                )
            replace_with_gradient(row_divergence.formula, origin_gradient)
        self.transform = FrameTransform(origin, hessian_scale / scale, min_positive)
        self.basis = ScoreBasis(
            row_divergence.formula, scale, (origin / scale)[None], origin_gradient, hessian_scale
        )

    def transform_rows(self, rows: Rows) -> Rows:
        """Transform `rows`, dense or sparse, to this frame."""
        if not isinstance(rows, np.ndarray):
            # Sparse rows have the same transform in every column.
            values = np.empty((rows.nnz, 1))
            _transform_rows(self.transform, rows.data.reshape(-1, 1), values)
            return scipy.sparse.csr_array(
                (values[:, 0], rows.indices, rows.indptr), shape=rows.shape
            )
        out = np.empty(rows.shape)
        map_blocks(
            lambda start, stop: _transform_rows(self.transform, rows[start:stop], out[start:stop]),
            len(rows),
            rows.shape[1],
            4,
        )
        return out

    def compute_affine_scores(self, centers: FloatArray) -> AffineScores:
        """Compute the affine score function of each of `centers`, of shape (k, column_count).

        Scores differ from divergences by the factor `scale**degree` and a per-row term.
        """
        affine = self.allocate_affine_scores(len(centers))
        fill_affine_scores(self.basis, centers, affine)
        return affine

    def allocate_affine_scores(self, k: int) -> AffineScores:
        column_count = len(self.transform.origin)
        relative_error = 2.0**-42 + column_count * 2.0**-52
        return AffineScores(
            np.empty((k, column_count)),
            np.empty(k),
            np.empty(k),
            np.empty(k),
            self.transform,
            relative_error,
        )


def _estimate_origin_and_extent(
    rows: Rows, row_divergence: Divergence
) -> tuple[FloatArray | None, float]:
    """Estimate the frame's origin (None for no centering) and the magnitude of the values."""
    if not isinstance(rows, np.ndarray):
        origin = np.zeros(rows.shape[1]) if row_divergence.is_quadratic else None
        return origin, np.abs(get_stored_values(rows)).max(initial=0)
    sample = rows[:: len(rows) // min(max(_SAMPLED_ELEMENTS // rows.shape[1], 16), 256) | 1]
    if row_divergence.is_quadratic:
        mean = _compute_trimmed_mean(sample)
        return mean, _compute_robust_extent(np.abs(sample - mean))
    mean = sample.mean(axis=0)
    # Cancellation in centered scores grows with the ratio of curvatures at a value and the mean.
    min_ratio = 1e-3 ** (1 / max(2 - row_divergence.formula.degree, 1))
    should_center = sample.min() > 0 and np.mean((sample / mean).min(axis=1) > min_ratio) > 0.75
    return mean if should_center else None, _compute_robust_extent(sample)


def _compute_robust_extent(magnitudes: FloatArray) -> float:
    """Return the largest of `magnitudes`, capped so that typical rows' scores do not underflow."""
    row_maxima = np.sort(magnitudes.max(axis=1))
    return float(min(row_maxima[-1], 1e6 * row_maxima[len(row_maxima) // 2] or np.inf))


def _compute_trimmed_mean(sample: FloatArray) -> FloatArray:
    """Compute the mean without the farthest eighth of `sample`, whose outliers could dominate."""
    deviations = sample - sample.mean(axis=0)
    distance_order = np.argsort(np.einsum("ij,ij->i", deviations, deviations))
    mean: FloatArray = sample[distance_order[: len(sample) - len(sample) // 8]].mean(axis=0)
    return mean


@inlined
def transform_value(transform: FrameTransform, value: float, column: int) -> float:
    """Transform one `value` of `column` to the frame."""
    transformed = (value - transform.origin[column]) * transform.scale_factors[column]
    return float(
        max(transformed, transform.min_positive)
        if (transform.min_positive > 0) & (value > 0)
        else transformed
    )


@kernel
def _transform_rows(transform: FrameTransform, rows: FloatArray, out: FloatArray) -> None:
    for row_index in range(len(rows)):
        for column in range(rows.shape[1]):
            out[row_index, column] = transform_value(transform, rows[row_index, column], column)


@inlined
def compute_clamping_error(score: float, column_count: int) -> float:
    """Bound the error that clamping to MIN_POSITIVE_VALUE adds to a possibly infinite `score`."""
    return (
        column_count * 2 * MIN_POSITIVE_VALUE * INFINITE_SLOPE if score > MAX_FINITE_SCORE else 0.0
    )


@reduction
def _convert_gradient_to_slopes(
    slopes: FloatArray,
    center_index: int,
    origin_gradient: FloatArray,
    hessian_scale: FloatArray,
    allows_infinite_slope: bool,
) -> tuple[float, float, float, float]:
    """Convert the gradient in `slopes[center_index]` to slopes; return sums for error bounds."""
    positive_squares, negative_squares, slope_l1_norm, gradient_squares = 0.0, 0.0, 0.0, 0.0
    for column in range(slopes.shape[1]):
        gradient = slopes[center_index, column]
        is_infinite = allows_infinite_slope & (gradient == -np.inf)
        slope = 0.0 if is_infinite else (origin_gradient[column] - gradient) / hessian_scale[column]
        slopes[center_index, column] = INFINITE_SLOPE if is_infinite else slope
        positive_squares += slope * slope if slope > 0 else 0.0
        negative_squares += slope * slope if slope < 0 else 0.0
        slope_l1_norm += abs(slope)
        gradient_squares += (origin_gradient[column] / hessian_scale[column]) ** 2
    return positive_squares, negative_squares, slope_l1_norm, gradient_squares


@kernel
def fill_affine_scores(basis: ScoreBasis, centers: FloatArray, affine: AffineScores) -> None:
    """Write the slopes, offsets and error bounds of `centers` to `affine`."""
    formula, is_centered, column_count = (
        basis.formula,
        affine.transform.min_positive == 0,
        centers.shape[1],
    )
    for center_index in range(len(centers)):
        for column in range(column_count):
            affine.slopes[center_index, column] = centers[center_index, column] * (1 / basis.scale)
        origin_divergence = 0.0
        if is_centered:
            origin_divergence = compute_divergence(
                formula, basis.origin, 0, affine.slopes, center_index
            )
        offset, magnitude = replace_with_gradient(formula, affine.slopes[center_index])
        allows_infinite_slope = not is_centered and formula.kind == KL
        positive_squares, negative_squares, slope_l1_norm, gradient_squares = (
            _convert_gradient_to_slopes(
                affine.slopes,
                center_index,
                basis.origin_gradient,
                basis.hessian_scale,
                allows_infinite_slope,
            )
        )
        absolute_error = column_count * 1e-36
        if is_centered:
            offset, magnitude = (
                origin_divergence,
                2 * origin_divergence + (positive_squares + negative_squares) / 4,
            )
            if formula.kind != QUADRATIC:  # The difference of two rounded gradients.
                absolute_error += 2.0**-58 * gradient_squares
        else:
            magnitude = 2 * magnitude + min(positive_squares, negative_squares) / 2
            absolute_error += MIN_POSITIVE_VALUE * slope_l1_norm
        if not (slope_l1_norm < _MAX_SLOPE_NORM and magnitude < INFINITE_SLOPE):
            offset, magnitude, absolute_error = 0.0, 0.0, np.inf
            for column in range(column_count):
                affine.slopes[center_index, column] = 0.0
        (
            affine.offsets[center_index],
            affine.magnitudes[center_index],
            affine.absolute_errors[center_index],
        ) = offset, magnitude, absolute_error
