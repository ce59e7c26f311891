"""Correctly rounded parsing of a JSON number to float64, for use in kernels.

As in the Eisel-Lemire algorithm, the product of the digits and the leading 64 bits of a power of
ten gives a lower and an upper bound. If they round differently, `strtod` is the fallback.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from bregma.runtime.jit import inlined
from bregma.runtime.simd.float32x16 import count_trailing_zeros
from bregma.runtime.simd.intrinsics import define_intrinsic

type ByteArray = NDArray[np.uint8]
"""The read-only bytes of a JSON text."""

_MINUS, _PLUS, _POINT, _ZERO, _E = b"-+.0e"
_NULL = int.from_bytes(b"null", "little")
_BYTE_BROADCAST = 0x0101010101010101
_POWERS_OF_TEN = 10 ** np.arange(9)
_MAX_DIGITS = 19
# Within this absolute exponent, 19 digits neither overflow nor become subnormal.
_MAX_POWER = 280

_strtod = types.ExternalFunction("strtod", types.float64(types.intp, types.intp))


def _build_power_table() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the 64-bit significand and the binary exponent of each power of ten."""
    scale, powers = 1000, range(-_MAX_POWER, _MAX_POWER + 1)
    scaled = [(10 ** max(power, 0) << scale) // 10 ** max(-power, 0) for power in powers]
    shifts = [number.bit_length() - 64 for number in scaled]
    significands = [number >> bits for number, bits in zip(scaled, shifts, strict=True)]
    return np.array(significands, np.uint64).view(np.int64), np.array(shifts) - scale


_SIGNIFICANDS, _EXPONENTS = _build_power_table()


@define_intrinsic(types.int64, None, types.int64)
def _load_word(builder: Any, data: Any, position: Any) -> Any:
    address = builder.bitcast(builder.gep(data, [position]), position.type.as_pointer())
    return builder.load(address, align=1)


@define_intrinsic(types.int64, types.int64)
def _count_leading_zeros(builder: Any, bits: Any) -> Any:
    return builder.ctlz(bits, ir.IntType(1)(0))


@define_intrinsic(types.int64, types.int64, types.int64)
def _multiply_high(builder: Any, a: Any, b: Any) -> Any:
    """Return the 128-bit product of two unsigned words, shifted right by 66 bits."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(66)), a.type)


@define_intrinsic(types.int64, types.int64, types.int64, types.int64)
def _wrapping_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` modulo 2⁶⁴. With numba's signed operators, LLVM assumes no overflow."""
    return builder.add(builder.mul(a, b), c)


@define_intrinsic(types.float64, types.float64, types.int64, types.int64)
def _scale_by_power_of_two(builder: Any, value: Any, exponent: Any, sign: Any) -> Any:
    """Return `value * 2**exponent`, negated if `sign` is 1. The result must be a normal number."""
    word = exponent.type
    bits = builder.add(builder.bitcast(value, word), builder.shl(exponent, word(52)))
    return builder.bitcast(builder.or_(bits, builder.shl(sign, word(63))), value.type)


@inlined
def get_byte(text: ByteArray, offset: int) -> int:
    """Return the byte at `offset`, or 0 past the end of `text`."""
    return int(np.int64(text[np.uint64(offset)])) if offset < len(text) else 0


@inlined
def _get_word(text: ByteArray, offset: int) -> int:
    """Return the eight bytes at `offset` as a little-endian integer, padded with zeros."""
    if offset + 8 <= len(text):
        return int(_load_word(text, offset))
    word = 0
    for byte_index in range(len(text) - offset):
        word |= get_byte(text, offset + byte_index) << 8 * byte_index
    return word


@inlined
def _parse_digits(text: ByteArray, offset: int, value: int) -> tuple[int, int]:
    """Append the digits at `offset` to `value`, modulo 2⁶⁴. Return it and the end offset."""
    digit = get_byte(text, offset) - _ZERO
    while 0 <= digit <= 9:
        value, offset = _wrapping_multiply_add(value, 10, digit), offset + 1
        digit = get_byte(text, offset) - _ZERO
    return value, offset


@inlined
def _parse_digits_swar(text: ByteArray, offset: int, value: int) -> tuple[int, int]:
    """Like `_parse_digits`, but eight bytes at a time (SWAR), with no branch per digit."""
    digit_count = 8
    while digit_count == 8:
        word = _get_word(text, offset) ^ _ZERO * _BYTE_BROADCAST
        nibbles = word & 0x0F * _BYTE_BROADCAST
        digit_count = (
            count_trailing_zeros((word | nibbles + 6 * _BYTE_BROADCAST) & ~(0x0F * _BYTE_BROADCAST))
            >> 3
        )
        nibbles = nibbles << 32 - 4 * digit_count << 32 - 4 * digit_count
        pairs = _wrapping_multiply_add(nibbles, 10 << 8 | 1, 0) >> 8 & 0x00FF00FF00FF00FF
        quads = _wrapping_multiply_add(pairs, 100 << 16 | 1, 0) >> 16 & 0x0000FFFF0000FFFF
        word_value = _wrapping_multiply_add(quads, 10_000 << 32 | 1, 0) >> 32
        value, offset = (
            _wrapping_multiply_add(value, _POWERS_OF_TEN[np.uint64(digit_count)], word_value),
            offset + digit_count,
        )
    return value, offset


@inlined
def parse_number(text: ByteArray, start: int) -> tuple[float, int]:
    """Return the finite number at `start` (NaN for `null`) and its end offset, -1 if invalid."""
    sign = int(get_byte(text, start) == _MINUS)
    digits_start = start + sign
    digits, offset = _parse_digits(text, digits_start, 0)
    digit_count, power = offset - digits_start, 0
    if digit_count == 0:
        return np.nan, start + 4 if _get_word(text, start) & 0xFFFFFFFF == _NULL else -1
    if digit_count > 1 and get_byte(text, digits_start) == _ZERO:
        return np.nan, -1
    if get_byte(text, offset) == _POINT:
        digits, end = _parse_digits_swar(text, offset + 1, digits)
        power, offset = offset + 1 - end, end
        if power == 0:
            return np.nan, -1
        digit_count -= power
    while digit_count > _MAX_DIGITS and get_byte(text, digits_start) in (_ZERO, _POINT):
        digit_count, digits_start = (
            digit_count - (get_byte(text, digits_start) == _ZERO),
            digits_start + 1,
        )
    if get_byte(text, offset) | 0x20 == _E:
        exponent_sign = get_byte(text, offset + 1)
        digits_start = offset + 1 + (exponent_sign in (_MINUS, _PLUS))
        exponent, offset = _parse_digits(text, digits_start, 0)
        if offset == digits_start:
            return np.nan, -1
        if offset - digits_start > 9:
            digit_count = _MAX_DIGITS + 1
        else:
            power += -exponent if exponent_sign == _MINUS else exponent
    if digit_count <= _MAX_DIGITS and abs(power) <= _MAX_POWER:
        if digits == 0:
            return -0.0 if sign else 0.0, offset
        leading_zeros, table_index = _count_leading_zeros(digits), np.uint64(power + _MAX_POWER)
        # The truncations of the power and of the product together lose less than 2.
        lower_bound = _multiply_high(digits << leading_zeros, _SIGNIFICANDS[table_index])
        if float(lower_bound) == float(lower_bound + 2):
            return _scale_by_power_of_two(
                float(lower_bound), _EXPONENTS[table_index] + 66 - leading_zeros, sign
            ), offset
    if offset == len(text):  # strtod would read past the end of the buffer.
        return np.nan, -1
    value = _strtod(text.ctypes.data + start, 0)
    return value, offset if abs(value) < np.inf else -1
