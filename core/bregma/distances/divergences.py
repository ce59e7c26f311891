"""The Bregman divergences: domain, gradient, Hessian and a numerically stable closed form.

D(x, c) = φ(x) − φ(c) − ⟨x − c, ∇φ(c)⟩, from the row x to the center c. Every φ here is a sum over
coordinates; `bregman_transform` reduces Mahalanobis and cosine to the quadratic one.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bregma.data.arrays import (
    FloatArray,
    Rows,
    build_cell_error,
    compute_value_range,
    get_stored_values,
)
from bregma.errors import InputError
from bregma.options.option_values import BREGMAN_DISTANCES, EUCLIDEAN_DISTANCES
from bregma.runtime.jit import inlined, kernel, reduction, subroutine

QUADRATIC, KL, ITAKURA_SAITO, NORM_LIKE = range(4)

# A divergence of at most this can be weighted and summed in float64 without overflow.
_MAX_LOSS = 1e200


class Formula(NamedTuple):
    """A divergence as a kernel argument. Scaling the data by s scales it by s**degree."""

    kind: int
    degree: float


class ErrorHints(NamedTuple):
    """What an error message advises for a zero, and for a value of unsupported magnitude."""

    zero: str
    magnitude: str


DATA_ERROR_HINTS = ErrorHints(
    "set smoothing to add a small constant to each value", "rescale the data"
)


@dataclass(frozen=True)
class Divergence:
    """A Bregman divergence's formula and the domain of its arguments."""

    formula: Formula
    domain: Literal["real", "non_negative", "positive"]

    @property
    def is_quadratic(self) -> bool:
        return self.formula.kind == QUADRATIC

    def compute_hessian(self, values: FloatArray) -> FloatArray:
        """Compute φ″ for each coordinate."""
        kind, alpha = self.formula
        if kind == KL:
            return np.reciprocal(values)
        if kind == ITAKURA_SAITO:
            return 1 / values**2
        return alpha * (alpha - 1) * values ** (alpha - 2)

    def check_domain(
        self, rows: Rows, name: str, order: float = 1.0, remedies: ErrorHints = DATA_ERROR_HINTS
    ) -> None:
        """Raise for the first value that is not finite, is outside the domain or would overflow."""
        values = get_stored_values(rows)
        if not values.size:
            return
        min_value, max_value = compute_value_range(values)
        if not (np.isfinite(min_value) and np.isfinite(max_value)):
            raise build_cell_error(
                rows, ~np.isfinite(values), "not_finite", "is not a finite number."
            )
        if self.domain != "real" and min_value < 0:
            reason = f"is negative, and {name} is not defined for negative values."
            raise build_cell_error(rows, values < 0, "outside_domain", reason)
        if self.domain == "positive" and min_value == 0:
            reason = f"is outside the domain of {name}; {remedies.zero}."
            raise build_cell_error(rows, values == 0, "outside_domain", reason)
        limit = _MAX_LOSS ** (1 / (max(self.formula.degree, 2) * max(order, 1)))
        range_hint = (
            f"for {name}, whose range is {1 / limit:.3g} to {limit:.3g}; {remedies.magnitude}."
        )
        max_magnitude = max(-min_value, max_value)
        if max_magnitude > limit:
            reason = f"is too large in magnitude {range_hint}"
            raise build_cell_error(rows, np.abs(values) > limit, "magnitude", reason)
        if 0 < (min_value if self.domain == "positive" else max_magnitude) < 1 / limit:
            is_tiny = (values != 0) & (np.abs(values) < 1 / limit)
            raise build_cell_error(
                rows, is_tiny, "magnitude", f"is too small in magnitude {range_hint}"
            )


SQUARED_EUCLIDEAN = Divergence(Formula(QUADRATIC, 2.0), "real")


def get_divergence(name: str, alpha: float = 3.0) -> Divergence:
    """Return the divergence of the distance `name`, which must be in `BREGMAN_DISTANCES`."""
    match name:
        case "kl":
            return Divergence(Formula(KL, 1.0), "non_negative")
        case "itakura_saito":
            return Divergence(Formula(ITAKURA_SAITO, 0.0), "positive")
        case "norm_like":
            if not 2 <= alpha <= 100:
                raise InputError("bad_option", f"alpha must be from 2 to 100, not {alpha:g}.")
            return Divergence(Formula(NORM_LIKE, float(alpha)), "non_negative")
    if name in EUCLIDEAN_DISTANCES:
        return SQUARED_EUCLIDEAN
    raise InputError(
        "bad_distance", f"distance must be one of {', '.join(BREGMAN_DISTANCES)}; got {name!r}."
    )


@inlined
def _compute_log_ratio(x: float, c: float) -> tuple[float, float, float]:
    """Split ln(x/c) into `exponent·ln 2 + 2z + tail`, without a branch, so that loops vectorize.

    z is (x − c)/(x + c) after scaling x by a power of 2 to within a factor √2 of c. Near x = c the
    leading term of a divergence then cancels algebraically rather than in floating point.
    """
    x, c = x * 2.0**100, c * 2.0**100  # Normalizes subnormals, whose bit layout differs.
    x_bits, c_bits = np.float64(x).view(np.int64), np.float64(c).view(np.int64)
    exponent = (x_bits - c_bits + (1 << 51)) >> 52
    reduced_x = np.int64(x_bits - (exponent << 52)).view(np.float64)
    z = (reduced_x - c) / (reduced_x + c)
    s = z * z
    s2 = s * s
    s4 = s2 * s2
    series = (
        (1 / 3 + s * (1 / 5) + s2 * (1 / 7 + s * (1 / 9)))
        + s4 * (1 / 11 + s * (1 / 13) + s2 * (1 / 15 + s * (1 / 17)))
        + s4 * s4 * (1 / 19 + s * (1 / 21) + s2 * (1 / 23))
    )
    return float(np.int32(exponent) * math.log(2)), float(z), float(2 * z * s * series)


@inlined
def _compute_log(z: float) -> float:
    exponent_term, reduced, tail = _compute_log_ratio(z, 1.0)
    return exponent_term + 2 * reduced + tail if z else -math.inf


@reduction
def _replace_with_gradient(formula: Formula, point: FloatArray) -> tuple[float, float]:
    kind, alpha, offset, magnitude = formula.kind, formula.degree, 0.0, 0.0
    columns = range(len(point))
    if kind == KL:
        for column in columns:
            offset, point[column] = offset + point[column], _compute_log(point[column])
    elif kind == ITAKURA_SAITO:
        for column in columns:
            term, point[column] = _compute_log(point[column]), -1 / point[column]
            offset, magnitude = offset + term, magnitude + abs(term)
    elif alpha <= 3 and alpha == math.floor(alpha):
        for column in columns:
            z = point[column]
            power = z if alpha == 2 else z * z
            offset, point[column] = offset + (alpha - 1) * z * power, alpha * power
    else:
        for column in columns:
            power = math.pow(point[column], alpha - 1)
            offset, point[column] = offset + (alpha - 1) * point[column] * power, alpha * power
    return offset, max(magnitude, offset)


@kernel
def replace_with_gradient(formula: Formula, point: FloatArray) -> tuple[float, float]:
    """Overwrite a point c with ∇φ(c). Return ⟨c, ∇φ(c)⟩ − φ(c), and the magnitude of its terms.

    Up to a constant, that is the part of D(x, c) which does not depend on x.
    """
    return _replace_with_gradient(formula, point)


@inlined
def compute_kl_term(x: float, c: float) -> float:
    exponent_term, z, tail = _compute_log_ratio(x, c)
    near_value, far_value = (x - c) * z + x * tail, x * (exponent_term + 2 * z + tail) - (x - c)
    value = near_value if exponent_term == 0 else far_value
    value = math.inf if c == 0 else value
    return c if x == 0 else value


@inlined
def _compute_itakura_saito_term(x: float, c: float) -> float:
    exponent_term, z, tail = _compute_log_ratio(x, c)
    relative_difference = (x - c) / c
    return (
        relative_difference * z - tail
        if exponent_term == 0
        else relative_difference - (exponent_term + 2 * z + tail)
    )


@subroutine
def _compute_norm_like_term(x: float, c: float, alpha: float) -> float:
    if alpha * abs(x - c) >= 0.1 * c:
        return math.pow(x, alpha) + math.pow(c, alpha - 1) * ((alpha - 1) * c - alpha * x)
    # The binomial series of (1 + u)**alpha, without its first two terms.
    u = (x - c) / c
    term, total = alpha * u, 0.0
    for power in range(2, 15):
        term *= u * (alpha - power + 1) / power
        total += term
    return math.pow(c, alpha) * total


@inlined
def _compute_cubic_term(x: float, c: float) -> float:
    """Compute `norm_like` at its default alpha of 3, which factors and so needs no `pow`."""
    return (x - c) * (x - c) * (x + 2 * c)


@reduction
def compute_squared_distance(rows: FloatArray, row: int, centers: FloatArray, center: int) -> float:
    """Compute ‖rows[row] − centers[center]‖²."""
    total = 0.0
    for column in range(rows.shape[1]):
        difference = rows[row, column] - centers[center, column]
        total += difference * difference
    return total


@reduction
def _sum_non_quadratic_terms(
    formula: Formula, rows: FloatArray, row: int, centers: FloatArray, center: int
) -> float:
    total = 0.0
    columns = range(rows.shape[1])
    if formula.kind == KL:
        for column in columns:
            total += compute_kl_term(rows[row, column], centers[center, column])
    elif formula.kind == ITAKURA_SAITO:
        for column in columns:
            total += _compute_itakura_saito_term(rows[row, column], centers[center, column])
    elif formula.degree == 3:
        for column in columns:
            total += _compute_cubic_term(rows[row, column], centers[center, column])
    else:
        for column in columns:
            total += _compute_norm_like_term(
                rows[row, column], centers[center, column], formula.degree
            )
    return total


@subroutine
def _compute_non_quadratic_divergence(
    formula: Formula, rows: FloatArray, row: int, centers: FloatArray, center: int
) -> float:
    """Call `_sum_non_quadratic_terms` out of line, so that callers do not inline its loops."""
    return _sum_non_quadratic_terms(formula, rows, row, centers, center)


@inlined
def compute_divergence(
    formula: Formula, rows: FloatArray, row: int, centers: FloatArray, center: int
) -> float:
    """Compute D(rows[row], centers[center]) in closed form: non-negative, and 0 if equal."""
    if formula.kind == QUADRATIC:
        return compute_squared_distance(rows, row, centers, center)
    return _compute_non_quadratic_divergence(formula, rows, row, centers, center)


@inlined
def compute_merge_cost(
    formula: Formula,
    a_means: FloatArray,
    a: int,
    a_weight: float,
    b_means: FloatArray,
    b: int,
    b_weight: float,
    merged_mean: FloatArray,
) -> float:
    """Compute the distortion added by merging two weighted means.

    `merged_mean` is a workspace of shape (1, column_count). With both weights 1, the result is the
    symmetrized divergence.
    """
    b_fraction = b_weight / (a_weight + b_weight)
    if formula.kind == QUADRATIC:
        return a_weight * b_fraction * compute_squared_distance(a_means, a, b_means, b)
    a_fraction = a_weight / (a_weight + b_weight)
    for column in range(a_means.shape[1]):
        x, y = a_means[a, column], b_means[b, column]
        merged_mean[0, column] = x if x == y else a_fraction * x + b_fraction * y
    a_divergence = _compute_non_quadratic_divergence(formula, a_means, a, merged_mean, 0)
    return a_weight * a_divergence + b_weight * _compute_non_quadratic_divergence(
        formula, b_means, b, merged_mean, 0
    )


@subroutine
def compute_divergence_margin(
    formula: Formula, rows: FloatArray, row: int, centers: FloatArray, a: int, b: int
) -> float:
    """Compute D(row, b) − D(row, a) without the x**alpha terms, or 0 if within rounding error."""
    margin, magnitude, alpha = 0.0, 0.0, formula.degree
    for column in range(rows.shape[1] if formula.kind in (QUADRATIC, NORM_LIKE) else 0):
        x = rows[row, column]
        for sign, c in (-1.0, centers[a, column]), (1.0, centers[b, column]):
            power = c if alpha == 2 else math.pow(c, alpha - 1)
            margin += sign * power * ((alpha - 1) * c - alpha * x)
            magnitude += abs(power) * alpha * (abs(c) + abs(x))
    return margin if abs(margin) > 2.0**-46 * magnitude else 0.0


@subroutine
def compute_coordinate_divergence(formula: Formula, x: float, c: float) -> float:
    """Compute one coordinate's term of KL or squared Euclidean, which support sparse rows."""
    return compute_kl_term(x, c) if formula.kind == KL else (x - c) * (x - c)


@subroutine
def rank_infinite_divergence(
    rows: FloatArray, row: int, centers: FloatArray, center: int
) -> tuple[float, float]:
    """Compute a sort key for infinite KL: Σ x where the center is 0, then the finite terms' sum."""
    unsupported_sum, finite_sum = 0.0, 0.0
    for column in range(rows.shape[1]):
        x, c = rows[row, column], centers[center, column]
        if c == 0:
            unsupported_sum += x
        else:
            finite_sum += c if x == 0 else compute_kl_term(x, c)
    return unsupported_sum, finite_sum
