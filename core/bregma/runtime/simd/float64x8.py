"""Vectors of eight float64 lanes, for computations that need full precision."""

from typing import Any

from llvmlite import ir
from numba import types

from bregma.runtime.simd.intrinsics import (
    VECTOR_WIDTH,
    VectorType,
    define_intrinsic,
    define_memory_intrinsics,
    emit_llvm_call,
)

_FLOAT64X8 = VectorType(types.float64, VECTOR_WIDTH)
_LLVM_FLOAT64X8, _LLVM_INT64X8 = _FLOAT64X8.llvm_type, ir.VectorType(ir.IntType(64), VECTOR_WIDTH)
load_vector, store_vector, broadcast_scalar, load_broadcast = define_memory_intrinsics(_FLOAT64X8)
# Adding this to an integer leaves its biased exponent in the lowest bits of the mantissa.
_EXPONENT_BIAS = _LLVM_FLOAT64X8([2.0**52 + 1023] * VECTOR_WIDTH)

type Float64x8 = Any


def _emit_mask(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    """Emit a mask with all bits set in the lanes where `comparison` holds."""
    return builder.bitcast(
        builder.sext(builder.fcmp_ordered(comparison, a, b), _LLVM_INT64X8), _LLVM_FLOAT64X8
    )


@define_intrinsic(_FLOAT64X8, None, types.int64, None, types.int64)
def gather_elements(builder: Any, pointer: Any, offset: Any, indices: Any, start: Any) -> Any:
    """`gather_elements(array, offset, indices, start)`: load eight elements by index.

    The result is `array[offset + indices[start : start + 8]]`.
    """
    vector, pointer, indices = (
        _LLVM_FLOAT64X8(None),
        builder.gep(pointer, [offset]),
        builder.gep(indices, [start]),
    )
    for lane_index in map(ir.IntType(32), range(VECTOR_WIDTH)):
        address = builder.gep(pointer, [builder.load(builder.gep(indices, [lane_index]))])
        vector = builder.insert_element(vector, builder.load(address), lane_index)
    return vector


@define_intrinsic(_FLOAT64X8, _FLOAT64X8, _FLOAT64X8)
def add_square(builder: Any, total: Any, a: Any) -> Any:
    """Return `total + a * a`, fused if the processor supports it."""
    return emit_llvm_call(builder, "fmuladd", a, a, total)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def compute_floor(builder: Any, a: Any) -> Any:
    """Round each lane down to an integer."""
    return emit_llvm_call(builder, "floor", a)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def compute_floor_log2(builder: Any, a: Any) -> Any:
    """Return max(⌊log₂ a⌋, −1023) in each positive lane."""
    exponent_bits = builder.lshr(
        builder.bitcast(a, _LLVM_INT64X8), _LLVM_INT64X8([52] * VECTOR_WIDTH)
    )
    shifted_exponent = builder.or_(
        exponent_bits, builder.bitcast(_LLVM_FLOAT64X8([2.0**52] * VECTOR_WIDTH), _LLVM_INT64X8)
    )
    return builder.fsub(builder.bitcast(shifted_exponent, _LLVM_FLOAT64X8), _EXPONENT_BIAS)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def compute_integer_exp2(builder: Any, exponent: Any) -> Any:
    """Return 2**exponent for integer lanes from −1022 to 1023, and 0 for −1023."""
    exponent_bits = builder.bitcast(builder.fadd(exponent, _EXPONENT_BIAS), _LLVM_INT64X8)
    return builder.bitcast(
        builder.shl(exponent_bits, _LLVM_INT64X8([52] * VECTOR_WIDTH)), _LLVM_FLOAT64X8
    )


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def compute_abs(builder: Any, a: Any) -> Any:
    """Return the absolute value of each lane."""
    return emit_llvm_call(builder, "fabs", a)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def compute_sqrt(builder: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    return emit_llvm_call(builder, "sqrt", a)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8, _FLOAT64X8)
def compare_less(builder: Any, a: Any, b: Any) -> Any:
    """Return the mask of the lanes where `a < b`, for `select_by_mask`."""
    return _emit_mask(builder, "<", a, b)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8, _FLOAT64X8)
def compare_equal(builder: Any, a: Any, b: Any) -> Any:
    """Return the mask of the lanes where `a == b`, for `select_by_mask`."""
    return _emit_mask(builder, "==", a, b)


@define_intrinsic(_FLOAT64X8, _FLOAT64X8, _FLOAT64X8, _FLOAT64X8)
def select_by_mask(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes set in `mask`, and `b` elsewhere."""
    return builder.select(
        builder.icmp_signed("<", builder.bitcast(mask, _LLVM_INT64X8), _LLVM_INT64X8(None)), a, b
    )


@define_intrinsic(types.boolean, _FLOAT64X8, _FLOAT64X8)
def is_any_less(builder: Any, a: Any, b: Any) -> Any:
    """Return whether `a < b` in at least one lane."""
    bitmask = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(VECTOR_WIDTH))
    return builder.icmp_unsigned("!=", bitmask, bitmask.type(0))


@define_intrinsic(_FLOAT64X8, _FLOAT64X8, _FLOAT64X8, _FLOAT64X8)
def add_hamming_distance(builder: Any, counts: Any, a: Any, b: Any) -> Any:
    """Add the Hamming distance between the bits of `a` and `b` to the int64 lanes of `counts`."""
    differing_bits = builder.xor(
        builder.bitcast(a, _LLVM_INT64X8), builder.bitcast(b, _LLVM_INT64X8)
    )
    bit_counts = emit_llvm_call(builder, "ctpop", differing_bits)
    return builder.bitcast(
        builder.add(builder.bitcast(counts, _LLVM_INT64X8), bit_counts), _LLVM_FLOAT64X8
    )


@define_intrinsic(_FLOAT64X8, _FLOAT64X8)
def convert_counts_to_float(builder: Any, counts: Any) -> Any:
    """Convert the int64 lanes of `counts`, initialized by `broadcast_scalar(0.0)`, to float64."""
    return builder.uitofp(builder.bitcast(counts, _LLVM_INT64X8), _LLVM_FLOAT64X8)
