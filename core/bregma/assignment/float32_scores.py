"""Affine scores rounded to float32, and their error bounds."""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import INFINITE_SLOPE, AffineScores, compute_clamping_error
from bregma.data.arrays import Float32Array, IndexArray
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import Float32x16, allocate_aligned, broadcast_scalar
from bregma.runtime.simd.gemm_microkernel import compute_float32_error_factor
from bregma.runtime.simd.intrinsics import extract_lane, round_up_to_multiple, select_max

MAX_SCORE = np.float32(1e37)
_MAX_SQUARED_NORM = 2.0**40


class ScoreTiles(NamedTuple):
    """Affine score functions in tiles; slot i belongs to center `center_indices[i]`.

    Each offset is reduced by its own error bound.
    """

    slopes: Float32Array  # (tile_count, column_count, tile_size)
    offsets: Float32Array
    error_bounds: Float32Array
    center_indices: IndexArray
    int16_scale: float  # the scale of a product if `slopes` holds int16 pairs, otherwise 0


@inlined
def saturate_squared_norm(squared_norm: float) -> float:
    """Return `squared_norm`, or infinity if it is too large for the row's scores to be valid."""
    return squared_norm if squared_norm < _MAX_SQUARED_NORM else np.inf


@inlined
def compute_rejection_thresholds(
    column_count: int, best_score: Float32x16, squared_norm: Float32x16, error_bound: Float32x16
) -> Float32x16:
    """Compute an upper bound on the exact value of `best_score`, for sixteen rows.

    A center that scores above the bound cannot be the nearest.
    """
    magnitude = select_max(best_score, broadcast_scalar(0.0) - best_score) + squared_norm
    return (
        best_score
        + broadcast_scalar(2 * compute_float32_error_factor(column_count)) * magnitude
        + error_bound
    )


@inlined
def compute_rejection_threshold(
    column_count: int, best_score: np.float32, squared_norm: np.float32, error_bound: np.float32
) -> np.float32:
    """Compute `compute_rejection_thresholds` for one row."""
    thresholds = compute_rejection_thresholds(
        column_count,
        broadcast_scalar(best_score),
        broadcast_scalar(squared_norm),
        broadcast_scalar(error_bound),
    )
    return np.float32(extract_lane(thresholds, 0))


@inlined
def compute_candidate_threshold(
    column_count: int, best_score: np.float32, threshold: np.float32
) -> np.float32:
    """Widen a rejection `threshold` so that it holds when `best_score` may represent infinity."""
    widened_threshold = threshold + np.float32(
        compute_clamping_error(np.float64(best_score), column_count)
    )
    return widened_threshold if best_score < MAX_SCORE else np.float32(np.inf)


def allocate_score_tiles(
    center_indices: IndexArray, tile_size: int, column_count: int
) -> ScoreTiles:
    """Allocate tiles of `tile_size` score functions, each padded to `column_count` slopes."""
    slot_count = round_up_to_multiple(len(center_indices), tile_size)
    offsets, error_bounds = np.empty(slot_count, np.float32), np.empty(slot_count, np.float32)
    return ScoreTiles(
        allocate_aligned(slot_count // tile_size, column_count, tile_size),
        offsets,
        error_bounds,
        center_indices,
        0.0,
    )


@kernel
def fill_score_tiles(affine: AffineScores, tiles: ScoreTiles) -> None:
    """Round `affine` to float32 into `tiles`. Unused slots get an infinite offset."""
    (_, padded_column_count, tile_size), column_count = tiles.slopes.shape, affine.slopes.shape[1]
    for slot in range(len(tiles.offsets)):
        slopes, padding_start = tiles.slopes[slot // tile_size, :, slot % tile_size], 0
        tiles.offsets[slot], tiles.error_bounds[slot] = np.inf, 0
        if slot < len(tiles.center_indices):
            center_index, padding_start = tiles.center_indices[slot], column_count
            error = (
                compute_float32_error_factor(column_count) * affine.magnitudes[center_index]
                + affine.absolute_errors[center_index]
            )
            tiles.offsets[slot] = max(affine.offsets[center_index] - error, -INFINITE_SLOPE * 2**20)
            tiles.error_bounds[slot] = 2 * error
            for column in range(column_count):
                slopes[column] = affine.slopes[center_index, column]
        for column in range(padding_start, padded_column_count):
            slopes[column] = 0
