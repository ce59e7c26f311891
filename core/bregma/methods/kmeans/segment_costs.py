"""The distortion of any range of sorted values, in constant time and without cancellation.

Differences of prefix sums lose all precision on timestamps, or after one outlier. Here a range is
merged from at most four stored ones, and every term of its distortion is non-negative.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.divergences import QUADRATIC, Formula, compute_merge_cost
from bregma.runtime.jit import inlined, kernel, subroutine

_BLOCK_SIZE = 16

type Segment = tuple[float, float, float, float]
"""The first value, the total weight, the mean minus the first value, and the distortion."""


class SegmentTable(NamedTuple):
    """A disjoint sparse table over blocks of ascending `values`, of shape (value_count,).

    Each row of `segments` is a `Segment`. Row i starts at value i and ends with its block; row
    value_count + i starts with the block and ends at value i. Then, for each level, there is a row
    for each block, which extends from it to the middle of its 2**(level + 1) aligned blocks.
    """

    formula: Formula
    values: FloatArray
    weights: FloatArray
    segments: FloatArray
    gap_costs: FloatArray  # the distortion of values i and i + 1 together; infinite for the last
    workspace: FloatArray  # shape (3, 1)


def _count_segments(value_count: int) -> int:
    block_count = value_count // _BLOCK_SIZE
    return 2 * value_count + block_count * block_count.bit_length()


def estimate_table_memory(value_count: int) -> int:
    """Return the bytes that `build_segment_table` allocates."""
    return 32 * _count_segments(value_count) + 8 * value_count


def build_segment_table(formula: Formula, values: FloatArray, weights: FloatArray) -> SegmentTable:
    """Build the table of ascending `values` with positive `weights`, of shape (value_count,)."""
    segments, gap_costs = np.empty((_count_segments(len(values)), 4)), np.full(len(values), np.inf)
    table = SegmentTable(formula, values, weights, segments, gap_costs, np.empty((3, 1)))
    _fill_table(table)
    return table


@inlined
def _get_value_segment(table: SegmentTable, index: int) -> Segment:
    return table.values[index], table.weights[index], 0.0, 0.0


@inlined
def _load_segment(table: SegmentTable, index: int) -> Segment:
    segments, row = table.segments, np.uint64(index)
    return segments[row, 0], segments[row, 1], segments[row, 2], segments[row, 3]


@inlined
def _store_segment(table: SegmentTable, index: int, segment: Segment) -> None:
    for column in range(4):
        table.segments[index, column] = segment[column]


@subroutine
def _compute_merge_curvature(
    formula: Formula, workspace: FloatArray, a: float, a_weight: float, b: float, b_weight: float
) -> float:
    """Compute the merge cost of means a and b over (b − a)², which their rounding barely alters."""
    if a == b:
        return 0.0
    workspace[1, 0], workspace[2, 0] = a, b
    cost = compute_merge_cost(formula, workspace, 1, a_weight, workspace, 2, b_weight, workspace)
    return cost / (b - a) / (b - a)


@inlined
def _merge_segments(table: SegmentTable, left: Segment, right: Segment) -> Segment:
    weight = left[1] + right[1]
    difference, fraction = (right[0] - left[0]) + (right[2] - left[2]), right[1] / weight
    curvature = left[1] * fraction
    if table.formula.kind != QUADRATIC:
        curvature = _compute_merge_curvature(
            table.formula,
            table.workspace,
            left[0] + left[2],
            left[1],
            right[0] + right[2],
            right[1],
        )
    cost = left[3] + right[3] + curvature * difference * difference
    return left[0], weight, left[2] + fraction * difference, cost


@kernel
def _fill_table(table: SegmentTable) -> None:
    count = len(table.values)
    for index in range(count):
        segment = _get_value_segment(table, index)
        if index:
            previous = _get_value_segment(table, index - 1)
            table.gap_costs[index - 1] = _merge_segments(table, previous, segment)[3]
        if index % _BLOCK_SIZE:
            segment = _merge_segments(table, _load_segment(table, count + index - 1), segment)
        _store_segment(table, count + index, segment)
    for index in range(count - 1, -1, -1):
        segment = _get_value_segment(table, index)
        if (index + 1) % _BLOCK_SIZE and index + 1 < count:
            segment = _merge_segments(table, segment, _load_segment(table, index + 1))
        _store_segment(table, index, segment)
    block_count, offset, width = count // _BLOCK_SIZE, 2 * count, 1
    while width < block_count:
        for middle in range(width, block_count, 2 * width):
            for block in range(middle - 1, middle - width - 1, -1):
                segment = _load_segment(table, block * _BLOCK_SIZE)
                if block < middle - 1:
                    following = _load_segment(table, offset + block + 1)
                    segment = _merge_segments(table, segment, following)
                _store_segment(table, offset + block, segment)
            for block in range(middle, min(middle + width, block_count)):
                segment = _load_segment(table, block * _BLOCK_SIZE)
                if block > middle:
                    previous = _load_segment(table, offset + block - 1)
                    segment = _merge_segments(table, previous, segment)
                _store_segment(table, offset + block, segment)
        offset, width = offset + block_count, 2 * width


@inlined
def _find_highest_bit(value: int) -> int:
    return int((np.float64(value).view(np.int64) >> 52) - 1023)


@inlined
def compute_segment(table: SegmentTable, start: int, stop: int) -> Segment:
    """Compute the `Segment` of `values[start:stop]`, which must not be empty."""
    count = len(table.values)
    first, last = start // _BLOCK_SIZE + 1, (stop - 1) // _BLOCK_SIZE - 1  # The inner blocks.
    if first > last + 1:
        segment = _get_value_segment(table, start)
        for index in range(start + 1, stop):
            segment = _merge_segments(table, segment, _get_value_segment(table, index))
        return segment
    left, right = _load_segment(table, start), _load_segment(table, count + stop - 1)
    if first == last:
        left = _merge_segments(table, left, _load_segment(table, first * _BLOCK_SIZE))
    elif first < last:
        offset = 2 * count + _find_highest_bit(first ^ last) * (count // _BLOCK_SIZE)
        left = _merge_segments(table, left, _load_segment(table, offset + first))
        right = _merge_segments(table, _load_segment(table, offset + last), right)
    return _merge_segments(table, left, right)
