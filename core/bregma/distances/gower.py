"""Gower's distance: the mean of min(|x − y|, 1) over the columns that both rows have.

A row is encoded with one value per column: a number as a fraction of its column's range, a
category as its index, and a missing cell as `MISSING_CODE`. All are finite, so that they can be
compared, deduplicated and stored in JSON.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.runtime.jit import kernel
from bregma.runtime.simd.float64x8 import (
    broadcast_scalar,
    compute_abs,
    load_broadcast,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, select_max, select_min

# At least 1 below every other encoded value.
MISSING_CODE = -2.0


@dataclass(frozen=True)
class MixedRows:
    """Rows with categories or missing cells. As an array, they are `features`."""

    features: FloatArray
    """Shape (row_count, feature_count): imputed, range-scaled and one-hot, for the centers."""
    encoded: FloatArray
    """Shape (row_count, column_count): the result of `encode_rows`, for the distances."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.features, dtype, copy=copy)


def encode_rows(
    scaled: FloatArray, is_missing: BoolArray | None = None, one_hot_slices: Sequence[slice] = ()
) -> FloatArray:
    """Encode range-scaled features, reducing each of `one_hot_slices` to one column."""
    # Beyond these bounds, a value is already at the maximum distance from all of [0, 1].
    encoded: FloatArray = np.clip(scaled, -1, 2)
    is_retained = np.ones(scaled.shape[1], np.bool_)
    for block in one_hot_slices:
        encoded[:, block.start] = scaled[:, block].argmax(axis=1)
        is_retained[block.start + 1 : block.stop] = False
    if is_missing is not None:
        encoded[is_missing] = MISSING_CODE
    return np.ascontiguousarray(encoded.compress(is_retained, axis=1))


def encode_matrix(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Encode a complete numeric matrix, by the ranges of its rows of positive weight."""
    counted = rows[weights > 0] if len(weights) else rows
    ranges = np.ptp(counted, axis=0)
    return encode_rows((rows - counted.min(axis=0)) / np.where(ranges > 0, ranges, np.inf))


@kernel
def fill_gower_distances(
    rows: FloatArray, panels: FloatArray, queries: IndexArray, start_column: int, out: FloatArray
) -> None:
    """Fill `out` like `fill_distance_tiles`. Rows with no column in common are at distance 1."""
    column_count, one = rows.shape[1], broadcast_scalar(1.0)
    missing = broadcast_scalar(MISSING_CODE)
    for panel in range(start_column // VECTOR_WIDTH, (start_column + out.shape[1]) // VECTOR_WIDTH):
        for i in range(len(queries)):
            total = count = broadcast_scalar(0.0)
            for column in range(column_count):
                x = load_broadcast(rows, queries[i] * column_count + column)
                y = load_vector(panels, (panel * column_count + column) * VECTOR_WIDTH)
                is_present = select_min(select_min(x, y) - missing, one)  # Exactly 0 or 1.
                total = total + select_min(compute_abs(x - y), is_present)
                count = count + is_present
            store_vector(
                out,
                i * out.shape[1] + panel * VECTOR_WIDTH - start_column,
                total / select_max(count, one) + (one - select_min(count, one)),
            )
