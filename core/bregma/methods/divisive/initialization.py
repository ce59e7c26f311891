"""Initial centers for 2-means: sixteen runs on a sample, one in each lane of a float32 vector.

For centered rows, a split is determined by s = Σ w·x over one side. With the sides' weights a and
b, their means are s/a and −s/b, and the scatter between them is ‖s‖²·(1/a + 1/b).
"""

import numpy as np

from bregma.data.arrays import Float32Array, FloatArray
from bregma.runtime.jit import kernel
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    get_less_bitmask,
    load_broadcast,
    load_vector,
    select_if_less_equal,
    store_vector,
)
from bregma.runtime.simd.gemm_microkernel import (
    REGISTER_BLOCK_SIZE,
    accumulate_dot_products,
    make_block_offsets,
)
from bregma.runtime.simd.intrinsics import multiply_add, round_up_to_multiple

_MAX_ITERATIONS = 12


def select_initial_centers(
    rows: FloatArray, weights: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Return the best run's centers, (2, column_count), or None if no run split the rows."""
    (row_count, column_count), weight_fractions = rows.shape, weights / weights.sum()
    offsets = rows - (mean := weight_fractions @ rows)
    if not (scale := max(offsets.max(), -offsets.min())):
        return None
    scaled_rows = np.zeros(
        (
            round_up_to_multiple(row_count, REGISTER_BLOCK_SIZE),
            round_up_to_multiple(column_count, REGISTER_BLOCK_SIZE),
        ),
        np.float32,
    )
    np.divide(offsets, scale, out=scaled_rows[:row_count, :column_count], casting="same_kind")
    padded_weights = np.zeros(len(scaled_rows), np.float32)
    padded_weights[:row_count] = weight_fractions
    first_seeds, second_seeds = scaled_rows.take(
        np.cumsum(weight_fractions).searchsorted(rng.random((2, TILE_WIDTH))), 0, mode="clip"
    )
    normals, thresholds = (
        allocate_aligned(1, scaled_rows.shape[1], TILE_WIDTH),
        allocate_aligned(TILE_WIDTH),
    )
    normals[0], thresholds[:] = (
        (second_seeds - first_seeds).T,
        ((second_seeds - first_seeds) * (second_seeds + first_seeds)).sum(axis=1) / 2,
    )
    side_weights = allocate_aligned(1, len(scaled_rows), TILE_WIDTH)
    _run_simd_lloyd(scaled_rows, padded_weights, normals, thresholds, side_weights)
    sums, weight_above = (
        normals[0, :column_count].T.astype(np.float64),
        side_weights[0].sum(axis=0, dtype=np.float64),
    )
    sides = np.array([weight_above, padded_weights.sum(dtype=np.float64) - weight_above])
    is_split = sides.min(axis=0) > 1e-9
    if not is_split.any():
        return None
    best = np.argmax(np.square(sums).sum(axis=1) / np.where(is_split, sides.prod(axis=0), np.inf))
    return np.asarray(mean + np.outer([scale, -scale] / sides[:, best], sums[best]))


@kernel
def _run_simd_lloyd(
    scaled_rows: Float32Array,
    padded_weights: Float32Array,
    normals: Float32Array,
    thresholds: Float32Array,
    side_weights: Float32Array,
) -> None:
    """Run Lloyd iterations in every lane. A row is above where x·normal > threshold.

    `side_weights` receives the weights of the rows above, and `normals` receives s.
    """
    width, threshold, zero = scaled_rows.shape[1], load_vector(thresholds, 0), broadcast_scalar(0.0)
    zeros = zero, zero, zero, zero, zero, zero
    for _ in range(_MAX_ITERATIONS):
        weight_above = squared_norm = zero
        for row in range(0, len(scaled_rows), REGISTER_BLOCK_SIZE):
            projections = accumulate_dot_products(
                normals, 0, scaled_rows, make_block_offsets(row * width, width), 1, 0.0, zeros
            )
            for block_index in range(REGISTER_BLOCK_SIZE):
                side_weight = select_if_less_equal(
                    projections[block_index],
                    threshold,
                    zero,
                    load_broadcast(padded_weights, row + block_index),
                )
                store_vector(side_weights, (row + block_index) * TILE_WIDTH, side_weight)
                weight_above = weight_above + side_weight
        for column in range(0, width, REGISTER_BLOCK_SIZE):
            sums = accumulate_dot_products(
                side_weights, 0, scaled_rows, make_block_offsets(column, 1), width, 0.0, zeros
            )
            for block_index in range(REGISTER_BLOCK_SIZE):
                store_vector(normals, (column + block_index) * TILE_WIDTH, sums[block_index])
                squared_norm = multiply_add(sums[block_index], sums[block_index], squared_norm)
        previous_threshold, threshold = (
            threshold,
            squared_norm
            * (
                broadcast_scalar(0.5) / weight_above
                - broadcast_scalar(0.5) / (broadcast_scalar(1.0) - weight_above)
            ),
        )
        if not get_less_bitmask(previous_threshold, threshold) | get_less_bitmask(
            threshold, previous_threshold
        ):
            return
