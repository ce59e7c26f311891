"""Vectorized `pow` on eight float64 lanes, several times faster than eight scalar calls."""

import math

from bregma.runtime.jit import inlined
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    broadcast_scalar,
    compute_floor,
    compute_floor_log2,
    compute_integer_exp2,
)
from bregma.runtime.simd.intrinsics import multiply_add, select_max

# log₂ m = z·Σ 2z²ⁱ/((2i + 1)·ln 2) with z = (m − 1)/(m + 1), and 2ᶠ = Σ (f·ln 2)ⁱ/i!
_LOG2_COEFFICIENTS = tuple(2 / (2 * i + 1) / math.log(2) for i in range(10))
_EXP2_COEFFICIENTS = tuple(math.log(2) ** i / math.factorial(i) for i in range(14))
_MAX_INTEGER_EXPONENT = 1024


@inlined
def compute_power(base: Float64x8, exponent: float) -> Float64x8:
    """Compute `base**exponent` as 2**(exponent·log₂ base), for nonnegative arguments.

    The error is that of a few roundings of the logarithm. A result below 2⁻¹⁰²² may be flushed to
    0, a `base` below it is treated as about 2⁻¹⁰²², and the result must not overflow.
    """
    if exponent < _MAX_INTEGER_EXPONENT and exponent == int(exponent):
        return _compute_integer_power(base, int(exponent))
    integer_part = compute_floor_log2(base * broadcast_scalar(math.sqrt(2)))
    mantissa = base * compute_integer_exp2(broadcast_scalar(0.0) - integer_part)
    z = (mantissa - broadcast_scalar(1.0)) / (mantissa + broadcast_scalar(1.0))
    logarithm = integer_part + z * _evaluate_polynomial(_LOG2_COEFFICIENTS, z * z)
    logarithm = select_max(logarithm * broadcast_scalar(exponent), broadcast_scalar(-1023.0))
    return compute_exp2(logarithm)


@inlined
def compute_exp2(exponent: Float64x8) -> Float64x8:
    """Compute `2**exponent`, for lanes from −1023 to 1023."""
    integer_part = compute_floor(exponent + broadcast_scalar(0.5))
    return _evaluate_polynomial(_EXP2_COEFFICIENTS, exponent - integer_part) * compute_integer_exp2(
        integer_part
    )


@inlined
def _compute_integer_power(base: Float64x8, exponent: int) -> Float64x8:
    """Compute `base**exponent` by repeated squaring."""
    result = base if exponent & 1 else broadcast_scalar(1.0)
    while exponent > 1:
        exponent >>= 1
        base = base * base
        result = result * base if exponent & 1 else result
    return result


@inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: Float64x8) -> Float64x8:
    """Evaluate a polynomial of odd degree at `x` by second-order Horner's rule.

    Separate sums of the even and odd terms halve the dependency chain.
    """
    x_squared, degree = x * x, len(coefficients) - 1
    even, odd = broadcast_scalar(coefficients[degree - 1]), broadcast_scalar(coefficients[degree])
    for term in range(degree - 2, 0, -2):
        even = multiply_add(even, x_squared, broadcast_scalar(coefficients[term - 1]))
        odd = multiply_add(odd, x_squared, broadcast_scalar(coefficients[term]))
    return multiply_add(odd, x, even)
