"""The product of one CSR row and a dense float32 matrix, accumulated in registers."""

import numpy as np

from bregma.data.arrays import Float32Array, FloatArray, IndexArray
from bregma.runtime.jit import subroutine
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    broadcast_scalar,
    load_broadcast,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.intrinsics import multiply_add, round_up_to_multiple

_CHUNK_WIDTH = 2 * TILE_WIDTH


def build_padded_transpose(cluster_vectors: FloatArray, factor: float = 1.0) -> Float32Array:
    """Return `factor * cluster_vectors.T` in float32, with k zero-padded to whole chunks."""
    k, column_count = cluster_vectors.shape
    transposed = np.zeros((column_count, round_up_to_multiple(k, _CHUNK_WIDTH)), np.float32)
    np.multiply(cluster_vectors.T, factor, out=transposed[:, :k], casting="same_kind")
    return transposed


@subroutine
def multiply_sparse_row(
    indices: IndexArray,
    values: Float32Array,
    start: int,
    stop: int,
    matrix: Float32Array,
    out: Float32Array,
) -> None:
    """Write the product of the CSR entries from `start` to `stop` and `matrix` to `out`."""
    row_stride = matrix.shape[1]
    for chunk_start in range(0, row_stride, _CHUNK_WIDTH):
        low_sums = high_sums = broadcast_scalar(0.0)
        for entry_index in range(start, stop):
            value, offset = (
                load_broadcast(values, entry_index),
                indices[entry_index] * row_stride + chunk_start,
            )
            low_sums = multiply_add(value, load_vector(matrix, offset), low_sums)
            high_sums = multiply_add(value, load_vector(matrix, offset + TILE_WIDTH), high_sums)
        store_vector(out, chunk_start, low_sums)
        store_vector(out, chunk_start + TILE_WIDTH, high_sums)
