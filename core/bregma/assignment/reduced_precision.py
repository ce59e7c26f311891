"""Reduced-precision copies of the rows for prefilters: float32 and, where faster, int16.

Products in int16 take little more than half the time. Two values share the bits of one float32, so
rows and tiles keep their layout at half the width. Their error is absolute, however, which suits
only rows of similar norm whose clusters are not tight.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bregma.assignment.affine_scores import (
    AffineScores,
    FrameTransform,
    ScoreFrame,
    transform_value,
)
from bregma.assignment.float32_scores import (
    ScoreTiles,
    allocate_score_tiles,
    fill_score_tiles,
    saturate_squared_norm,
)
from bregma.data.arrays import Float32Array, FloatArray, IndexArray, LabelArray
from bregma.runtime.jit import kernel, reduction
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.gemm_microkernel import REGISTER_BLOCK_SIZE
from bregma.runtime.simd.intrinsics import multiply_add, round_up_to_multiple
from bregma.runtime.threads import map_blocks

PROBE_ROW_COUNT = 96
# With norms up to this, no value overflows int16 and no dot product overflows int32.
_MAX_INT16_NORM = 32_000
_MIN_INT16_COLUMNS, _MIN_INT16_CENTERS = 16, 40
# One float64 score costs as much as int16 arithmetic saves on this many scores.
_SCORES_PER_NEAR_TIE = 200


class RoundedRows:
    """Rows in a `ScoreFrame`, rounded to float32.

    Axis 1 of `values` has an even length. `squared_norms` holds each row's result of
    `saturate_squared_norm`.
    """

    def __init__(
        self, values: Float32Array, squared_norms: Float32Array, frame: ScoreFrame
    ) -> None:
        self.values, self.squared_norms, column_count = (
            values,
            squared_norms,
            len(frame.transform.origin),
        )
        self._max_row_norm = 0.0
        if (
            not frame.transform.min_positive
            and column_count >= _MIN_INT16_COLUMNS
            and len(squared_norms) > 10 * PROBE_ROW_COUNT
        ):
            self._max_row_norm = 1.001 * float(squared_norms.max()) ** 0.5

    @cached_property
    def _int16_values(self) -> Float32Array:
        return _quantize_to_int16(self.values, _MAX_INT16_NORM / self._max_row_norm)

    def build_tiles(
        self, affine: AffineScores, center_indices: IndexArray, tile_size: int
    ) -> ScoreTiles:
        """Build float32 tiles of `tile_size` score functions, in the order of `center_indices`."""
        tiles = allocate_score_tiles(center_indices, tile_size, self.values.shape[1])
        fill_score_tiles(affine, tiles)
        return tiles

    def select_precision(
        self, affine: AffineScores, count_near_ties: Callable[[Float32Array, ScoreTiles], int]
    ) -> tuple[Float32Array, ScoreTiles]:
        """Return the panels and tiles in int16 if that causes few near ties, else in float32.

        `count_near_ties` assigns the first `PROBE_ROW_COUNT` rows.
        """
        center_indices = np.arange(len(affine.offsets))
        if 1e-9 < self._max_row_norm < np.inf and len(center_indices) >= _MIN_INT16_CENTERS:
            tiles = self._build_int16_tiles(affine, center_indices)
            if count_near_ties(
                self._int16_values, tiles
            ) * _SCORES_PER_NEAR_TIE < PROBE_ROW_COUNT * len(center_indices):
                return self._int16_values, tiles
            self._max_row_norm = 0.0
            del self._int16_values
        return self.values, self.build_tiles(affine, center_indices, REGISTER_BLOCK_SIZE)

    def _build_int16_tiles(self, affine: AffineScores, center_indices: IndexArray) -> ScoreTiles:
        slope_norms = np.sqrt(np.einsum("ij,ij->i", affine.slopes, affine.slopes))
        max_slope_norm = max(float(slope_norms.max()), 1e-9)
        # Quantization moves a vector by at most this fraction of the largest norm.
        relative_error = 0.51 * affine.slopes.shape[1] ** 0.5 / _MAX_INT16_NORM
        quantization_errors = (
            relative_error
            * self._max_row_norm
            * (slope_norms + max_slope_norm * (1 + relative_error))
        )
        tiles = self.build_tiles(
            affine._replace(absolute_errors=affine.absolute_errors + quantization_errors),
            center_indices,
            REGISTER_BLOCK_SIZE,
        )
        return tiles._replace(
            slopes=_quantize_to_int16(tiles.slopes, _MAX_INT16_NORM / max_slope_norm),
            int16_scale=self._max_row_norm * max_slope_norm / _MAX_INT16_NORM**2,
        )


def _quantize_to_int16(values: Float32Array, scale: float) -> Float32Array:
    """Quantize `values * scale` to int16 pairs, which halves axis 1.

    The first half of the columns goes in the low 16 bits, and the second half in the high 16 bits.
    """
    packed = allocate_aligned(len(values), values.shape[1] // 2, *values.shape[2:])
    flat_values, flat_packed = (
        values.reshape(len(values), -1),
        packed.reshape(len(values), -1).view(np.int32),
    )
    map_blocks(
        lambda start, stop: _pack_int16_pairs(
            flat_values[start:stop], scale, flat_packed[start:stop]
        ),
        len(flat_values),
        flat_values.shape[1] / 4,
        4,
    )
    return packed


@kernel
def _pack_int16_pairs(values: Float32Array, scale: float, packed: LabelArray) -> None:
    factor = np.float32(scale)
    for row_index in range(len(values)):
        low_values, high_values = values[row_index], values[row_index, packed.shape[1] :]
        for index in range(packed.shape[1]):
            low, high = (
                np.int32(np.rint(low_values[index] * factor)),
                np.int32(np.rint(high_values[index] * factor)),
            )
            packed[row_index, index] = (low & 0xFFFF) | (high << 16)


def round_to_panels(rows: FloatArray, frame: ScoreFrame) -> RoundedRows:
    """Round `rows` into shape (panel_count, column_count, 16). The last row pads its panel."""
    panel_count, column_count = (
        round_up_to_multiple(len(rows), TILE_WIDTH) // TILE_WIDTH,
        rows.shape[1],
    )
    values, squared_norms = (
        allocate_aligned(panel_count, round_up_to_multiple(column_count, 2), TILE_WIDTH),
        allocate_aligned(panel_count * TILE_WIDTH),
    )
    map_blocks(
        lambda start, stop: _round_panels(
            rows, frame.transform, start, stop, values, squared_norms
        ),
        panel_count,
        column_count * TILE_WIDTH,
        8,
    )
    return RoundedRows(values, squared_norms, frame)


@kernel
def _round_panels(
    rows: FloatArray,
    transform: FrameTransform,
    start: int,
    stop: int,
    values: Float32Array,
    squared_norms: Float32Array,
) -> None:
    column_count, padded_column_count = rows.shape[1], values.shape[1]
    for panel_index in range(start, stop):
        start_row = panel_index * TILE_WIDTH
        store_vector(
            values,
            (panel_index * padded_column_count + padded_column_count - 1) * TILE_WIDTH,
            broadcast_scalar(0.0),
        )
        if start_row + TILE_WIDTH <= len(rows):
            for column in range(column_count):
                for lane_index in range(TILE_WIDTH):
                    values[panel_index, column, lane_index] = transform_value(
                        transform, rows[start_row + lane_index, column], column
                    )
        else:
            for lane_index in range(TILE_WIDTH):
                row_index = min(start_row + lane_index, len(rows) - 1)
                for column in range(column_count):
                    values[panel_index, column, lane_index] = transform_value(
                        transform, rows[row_index, column], column
                    )
        sum_of_squares = broadcast_scalar(0.0)
        for column in range(column_count):
            column_values = load_vector(
                values, (panel_index * padded_column_count + column) * TILE_WIDTH
            )
            sum_of_squares = multiply_add(column_values, column_values, sum_of_squares)
        store_vector(squared_norms, start_row, sum_of_squares)
        for row_index in range(start_row, start_row + TILE_WIDTH):
            squared_norms[row_index] = saturate_squared_norm(np.float64(squared_norms[row_index]))


def round_to_row_major(rows: FloatArray, frame: ScoreFrame) -> RoundedRows:
    """Round `rows` into shape (row_count, column_count), with columns padded to whole vectors."""
    padded_column_count = round_up_to_multiple(rows.shape[1])
    values, squared_norms = (
        allocate_aligned(len(rows), padded_column_count),
        np.empty(len(rows), np.float32),
    )
    map_blocks(
        lambda start, stop: _round_rows(rows, frame.transform, start, stop, values, squared_norms),
        len(rows),
        padded_column_count,
        8,
    )
    return RoundedRows(values, squared_norms, frame)


@reduction
def _round_row(
    rows: FloatArray, row_index: int, transform: FrameTransform, values: Float32Array
) -> float:
    """Write one transformed row to `values`, and return its squared norm."""
    squared_norm = 0.0
    for column in range(rows.shape[1]):
        value = transform_value(transform, rows[row_index, column], column)
        values[row_index, column] = value
        squared_norm += value * value
    return squared_norm


@kernel
def _round_rows(
    rows: FloatArray,
    transform: FrameTransform,
    start: int,
    stop: int,
    values: Float32Array,
    squared_norms: Float32Array,
) -> None:
    for row_index in range(start, stop):
        squared_norms[row_index] = saturate_squared_norm(
            _round_row(rows, row_index, transform, values)
        )
        for column in range(
            rows.shape[1] if squared_norms[row_index] < np.inf else 0, values.shape[1]
        ):
            values[row_index, column] = 0
