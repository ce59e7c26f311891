"""Weighted column statistics, which can be merged across shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.errors import InputError
from bregma.runtime.jit import kernel
from bregma.runtime.threads import map_blocks

# A column that spans only a few ULPs holds one value and its rounding errors.
_CONSTANT_TOLERANCE = 8 * float(np.finfo(np.float64).eps)


class RowReducer(Protocol):
    """Sums a picklable function of (rows, weights) over all rows, in memory or in shards."""

    def __call__[Total](
        self, function: Callable[[FloatArray, FloatArray | None], Total], /
    ) -> Total: ...


@dataclass(frozen=True)
class ColumnMoments:
    """Statistics of each column's values of positive weight."""

    total_weight: FloatArray
    minimum: FloatArray
    maximum: FloatArray
    min_magnitude: FloatArray
    """The smallest nonzero absolute value, or infinity."""
    mean_offset: FloatArray
    """The mean minus `minimum`, so that merging loses no digits to a large common offset."""
    standard_deviation: FloatArray

    def __add__(self, other: ColumnMoments) -> ColumnMoments:
        weight = self.total_weight + other.total_weight
        minimum = np.minimum(self.minimum, other.minimum)
        with np.errstate(all="ignore"):  # `compute_range` rejects a range that overflows.
            left, right = (
                np.where(part.total_weight > 0, part.minimum - minimum + part.mean_offset, 0)
                for part in (self, other)
            )
            left_fraction, right_fraction = (
                part.total_weight / np.where(weight > 0, weight, 1) for part in (self, other)
            )
            within = np.hypot(
                np.sqrt(left_fraction) * self.standard_deviation,
                np.sqrt(right_fraction) * other.standard_deviation,
            )
            return ColumnMoments(
                weight,
                minimum,
                np.maximum(self.maximum, other.maximum),
                np.minimum(self.min_magnitude, other.min_magnitude),
                left_fraction * left + right_fraction * right,
                np.hypot(within, np.sqrt(left_fraction * right_fraction) * (left - right)),
            )

    def select_features(self, features: BoolArray | IndexArray) -> ColumnMoments:
        return ColumnMoments(*(statistic[features] for statistic in vars(self).values()))

    def find_constant_features(self) -> BoolArray:
        magnitudes = np.maximum(np.abs(self.minimum), np.abs(self.maximum))
        return self.compute_range() <= _CONSTANT_TOLERANCE * magnitudes

    def compute_range(self) -> FloatArray:
        """Return `maximum - minimum`, which is 0 for a column without values."""
        with np.errstate(over="ignore"):
            ranges = np.where(self.total_weight > 0, self.maximum - self.minimum, 0)
        if not np.isfinite(ranges).all():
            detail = "The column's values span too large a magnitude: their range overflows."
            raise InputError("magnitude", detail, column=int(np.isinf(ranges).argmax()))
        return ranges

    def compute_mean(self) -> FloatArray:
        """Return the weighted mean, which is 0 for a column without values."""
        offsets = np.minimum(self.mean_offset, self.compute_range())
        return np.where(self.total_weight > 0, self.minimum + offsets, 0)


def compute_column_moments(
    rows: FloatArray,
    weights: FloatArray | None,
    is_missing: BoolArray | None = None,
) -> ColumnMoments:
    """Compute the statistics of `rows`, without NaN and the cells that `is_missing` marks."""

    def compute_block(start: int, stop: int) -> ColumnMoments:
        block = rows[start:stop]
        if is_missing is not None:
            block = np.where(is_missing[start:stop], np.nan, block)
        # The kernel's one signature takes writable contiguous arrays.
        block = np.require(block, np.float64, ["C", "W"])
        block_weights = np.ones(len(block)) if weights is None else weights[start:stop].copy()
        statistics = np.empty((7, rows.shape[1]))
        _accumulate_moments(block, block_weights, statistics)
        return ColumnMoments(*statistics[:6])

    # Blocks stay in the cache between passes, but need enough rows to amortize merging them.
    block_count = max(len(rows) // 256, 1)
    return reduce(add, map_blocks(compute_block, len(rows), rows.shape[1], block_count))


@kernel
def _accumulate_moments(rows: FloatArray, weights: FloatArray, statistics: FloatArray) -> None:
    """Write the six fields of `ColumnMoments` to the (7, column_count) `statistics`.

    The three passes find the extremes, the mean and the variance. The last row is workspace.
    """
    total_weight, minimum, maximum = statistics[0], statistics[1], statistics[2]
    min_magnitude, mean, deviation = statistics[3], statistics[4], statistics[5]
    factor = statistics[6]
    row_count, column_count = rows.shape
    for j in range(column_count):
        total_weight[j], mean[j], deviation[j] = 0.0, 0.0, 0.0
        minimum[j], maximum[j], min_magnitude[j] = np.inf, -np.inf, np.inf
    for i in range(row_count):
        if weights[i] > 0:
            for j in range(column_count):
                value = rows[i, j]  # Every comparison with NaN is false.
                total_weight[j] += weights[i] if value == value else 0.0
                minimum[j] = value if value < minimum[j] else minimum[j]
                maximum[j] = value if value > maximum[j] else maximum[j]
                magnitude = abs(value) if value != 0 else np.inf
                min_magnitude[j] = magnitude if magnitude < min_magnitude[j] else min_magnitude[j]
    for j in range(column_count):
        # In units of a power of two near the range, squares neither overflow nor underflow.
        extent = min(max(maximum[j] - minimum[j], 1e-300), 1e308)
        factor[j] = 2.0 ** -np.floor(np.log2(extent))
    for i in range(row_count):
        if weights[i] > 0:
            for j in range(column_count):
                offset = (rows[i, j] - minimum[j]) * factor[j]
                mean[j] += weights[i] * offset if offset == offset else 0.0
    for j in range(column_count):
        mean[j] /= total_weight[j] if total_weight[j] > 0 else 1.0
    for i in range(row_count):
        if weights[i] > 0:
            for j in range(column_count):
                offset = (rows[i, j] - minimum[j]) * factor[j] - mean[j]
                deviation[j] += weights[i] * offset * offset if offset == offset else 0.0
    for j in range(column_count):
        variance = deviation[j] / total_weight[j] if total_weight[j] > 0 else 0.0
        mean[j] /= factor[j]
        deviation[j] = math.sqrt(variance) / factor[j]
