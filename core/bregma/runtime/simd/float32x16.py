"""Vectors of sixteen float32 lanes for prefilters, and half vectors of eight for short arrays.

Sixteen lanes are one AVX-512 register; LLVM splits them for narrower processors.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from bregma.runtime.simd.intrinsics import (
    VECTOR_WIDTH,
    VectorType,
    define_intrinsic,
    define_memory_intrinsics,
    emit_compare_select,
    emit_reduction,
    emit_shuffle,
)

TILE_WIDTH = 2 * VECTOR_WIDTH

_FLOAT32X16 = VectorType(types.float32, TILE_WIDTH)
_LLVM_INT32X16 = ir.VectorType(ir.IntType(32), TILE_WIDTH)
load_vector, store_vector, broadcast_scalar, load_broadcast = define_memory_intrinsics(_FLOAT32X16)
load_half_vector, store_half_vector, broadcast_half_vector, _ = define_memory_intrinsics(
    VectorType(types.float32, VECTOR_WIDTH)
)

type Float32x16 = Any


def allocate_aligned(*shape: int) -> NDArray[np.float32]:
    """Allocate an uninitialized float32 array of `shape`, aligned to a 64-byte cache line.

    The alignment keeps a vector load from spanning two cache lines.
    """
    element_count = math.prod(shape)
    buffer = np.empty(element_count + 16, np.float32)
    offset = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[offset : offset + element_count].reshape(shape)


@define_intrinsic(_FLOAT32X16, _FLOAT32X16, _FLOAT32X16, _FLOAT32X16)
def multiply_add_int16(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Add the dot product of the int16 pairs in each lane of `a` and `b` to the int32 `total`."""
    int16_type, int32_type = (
        ir.VectorType(ir.IntType(bit_width), 2 * TILE_WIDTH) for bit_width in (16, 32)
    )
    products = builder.mul(
        *(builder.sext(builder.bitcast(operand, int16_type), int32_type) for operand in (a, b))
    )
    low, high = (
        emit_shuffle(builder, products, list(range(parity, 2 * TILE_WIDTH, 2))) for parity in (0, 1)
    )
    sums = builder.add(builder.add(low, high), builder.bitcast(total, _LLVM_INT32X16))
    return builder.bitcast(sums, _FLOAT32X16.llvm_type)


@define_intrinsic(_FLOAT32X16, _FLOAT32X16)
def convert_int32_to_float(builder: Any, total: Any) -> Any:
    """Convert the int32 lanes of `total`, initialized by `broadcast_scalar(0.0)`, to float32."""
    return builder.sitofp(builder.bitcast(total, _LLVM_INT32X16), _FLOAT32X16.llvm_type)


@define_intrinsic(None, None, None, None, None)
def select_if_less_equal(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `a <= b`, and `if_false` elsewhere."""
    return builder.select(builder.fcmp_ordered("<=", a, b), if_true, if_false)


@define_intrinsic(types.float32, None)
def reduce_min(builder: Any, vector: Any) -> Any:
    """Return the minimum of the lanes of `vector`."""
    return emit_reduction(builder, vector, lambda a, b: emit_compare_select(builder, "<", a, b))


def _emit_bitmask(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    bitmask = builder.bitcast(builder.fcmp_ordered(comparison, a, b), ir.IntType(a.type.count))
    return builder.zext(bitmask, ir.IntType(64))


@define_intrinsic(types.int64, None, None)
def get_less_equal_bitmask(builder: Any, a: Any, b: Any) -> Any:
    """Return an integer with bit i set if `a <= b` in lane i."""
    return _emit_bitmask(builder, "<=", a, b)


@define_intrinsic(types.int64, None, None)
def get_less_bitmask(builder: Any, a: Any, b: Any) -> Any:
    """Return an integer with bit i set if `a < b` in lane i."""
    return _emit_bitmask(builder, "<", a, b)


@define_intrinsic(types.int64, types.int64)
def count_trailing_zeros(builder: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, or 64 if `bits` is 0."""
    return builder.cttz(bits, ir.IntType(1)(0))
