"""A float32 GEMM microkernel on 16 × 6 blocks, the size that fills the vector registers.

One operand is a tile: sixteen points stored column by column. The other is six points, read in
place.
"""

import numpy as np
from numpy.typing import NDArray

from bregma.runtime.jit import inlined
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    Float32x16,
    broadcast_scalar,
    convert_int32_to_float,
    load_broadcast,
    load_vector,
    multiply_add_int16,
    store_vector,
)
from bregma.runtime.simd.intrinsics import multiply_add

REGISTER_BLOCK_SIZE = 6

BlockOffsets = tuple[int, int, int, int, int, int]
Accumulators = tuple[Float32x16, Float32x16, Float32x16, Float32x16, Float32x16, Float32x16]


@inlined
def compute_float32_error_factor(term_count: int) -> float:
    """Return γ for float32: twice the worst relative error of a sum of `term_count` products."""
    return (term_count + 8) * 2.0**-23


@inlined
def make_block_offsets(start: int, stride: int) -> BlockOffsets:
    """Return six offsets from `start`, `stride` apart."""
    return (
        start,
        start + stride,
        start + 2 * stride,
        start + 3 * stride,
        start + 4 * stride,
        start + 5 * stride,
    )


@inlined
def broadcast_block(values: NDArray[np.float32], start: int) -> Accumulators:
    """Broadcast each of `values[start : start + 6]` to its own vector."""
    return (
        load_broadcast(values, start),
        load_broadcast(values, start + 1),
        load_broadcast(values, start + 2),
        load_broadcast(values, start + 3),
        load_broadcast(values, start + 4),
        load_broadcast(values, start + 5),
    )


@inlined
def _multiply_add_element(
    is_int16: bool,
    values: NDArray[np.float32],
    index: int,
    tile_column: Float32x16,
    total: Float32x16,
) -> Float32x16:
    if is_int16:
        return multiply_add_int16(load_broadcast(values, index), tile_column, total)
    return multiply_add(load_broadcast(values, index), tile_column, total)


@inlined
def _multiply_tile(
    is_int16: bool,
    tiles: NDArray[np.float32],
    tile_index: int,
    values: NDArray[np.float32],
    offsets: BlockOffsets,
    stride: int,
    accumulators: Accumulators,
) -> Accumulators:
    sum0, sum1, sum2, sum3, sum4, sum5 = accumulators
    column_count = tiles.shape[1]
    for column in range(column_count):
        tile_column, column_offset = (
            load_vector(tiles, (tile_index * column_count + column) * TILE_WIDTH),
            column * stride,
        )
        sum0 = _multiply_add_element(
            is_int16, values, offsets[0] + column_offset, tile_column, sum0
        )
        sum1 = _multiply_add_element(
            is_int16, values, offsets[1] + column_offset, tile_column, sum1
        )
        sum2 = _multiply_add_element(
            is_int16, values, offsets[2] + column_offset, tile_column, sum2
        )
        sum3 = _multiply_add_element(
            is_int16, values, offsets[3] + column_offset, tile_column, sum3
        )
        sum4 = _multiply_add_element(
            is_int16, values, offsets[4] + column_offset, tile_column, sum4
        )
        sum5 = _multiply_add_element(
            is_int16, values, offsets[5] + column_offset, tile_column, sum5
        )
    return sum0, sum1, sum2, sum3, sum4, sum5


@inlined
def accumulate_dot_products(
    tiles: NDArray[np.float32],
    tile_index: int,
    values: NDArray[np.float32],
    offsets: BlockOffsets,
    stride: int,
    int16_scale: float,
    accumulators: Accumulators,
) -> Accumulators:
    """Add the dot products of one tile's sixteen points with six points to `accumulators`.

    `tiles` has shape (tile_count, column_count, 16). Point i starts at `values[offsets[i]]`, with
    `stride` between its elements. If `int16_scale` is nonzero, both operands hold int16 pairs and
    their products are multiplied by it.
    """
    if not int16_scale:
        return _multiply_tile(False, tiles, tile_index, values, offsets, stride, accumulators)
    zero, scale = broadcast_scalar(0.0), broadcast_scalar(int16_scale)
    int32_sums = _multiply_tile(
        True, tiles, tile_index, values, offsets, stride, (zero, zero, zero, zero, zero, zero)
    )
    return (
        multiply_add(convert_int32_to_float(int32_sums[0]), scale, accumulators[0]),
        multiply_add(convert_int32_to_float(int32_sums[1]), scale, accumulators[1]),
        multiply_add(convert_int32_to_float(int32_sums[2]), scale, accumulators[2]),
        multiply_add(convert_int32_to_float(int32_sums[3]), scale, accumulators[3]),
        multiply_add(convert_int32_to_float(int32_sums[4]), scale, accumulators[4]),
        multiply_add(convert_int32_to_float(int32_sums[5]), scale, accumulators[5]),
    )


@inlined
def store_accumulators(
    out: NDArray[np.float32],
    row_indices: BlockOffsets,
    start_column: int,
    accumulators: Accumulators,
) -> None:
    """Store `accumulators[i]` in row `row_indices[i]` of `out`, from `start_column`."""
    row_stride = out.shape[1]
    store_vector(out, row_indices[0] * row_stride + start_column, accumulators[0])
    store_vector(out, row_indices[1] * row_stride + start_column, accumulators[1])
    store_vector(out, row_indices[2] * row_stride + start_column, accumulators[2])
    store_vector(out, row_indices[3] * row_stride + start_column, accumulators[3])
    store_vector(out, row_indices[4] * row_stride + start_column, accumulators[4])
    store_vector(out, row_indices[5] * row_stride + start_column, accumulators[5])
