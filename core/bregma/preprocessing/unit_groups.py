"""Grouping of a table's columns by unit, from their names and column statistics.

Columns are assumed to have different units. A shared unit needs evidence that rescaling a column
of a mixed table cannot produce: related names, or many columns with values of one kind.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bregma.data.arrays import BoolArray
from bregma.preprocessing.moments import ColumnMoments
from bregma.tables.identifiers import split_words

_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,15})?")
# Stems that denote the components of one signal. Others, such as x1 or feature_1, say nothing.
_SIGNAL_STEM = re.compile(
    "pixel|px|emb|embed|embedding|vec|vector|dim|pc|pca|umap|tsne|band|wavelength|wl|nm|hz|mz|"
    "freq|bin|gene|topic"
)
_UNIT_WORD = re.compile(
    "mm|cm|m|km|inch|inches|ft|mg|g|kg|lbs?|ml|ms|sec|seconds|minutes|hours|days|usd|eur|gbp|"
    "pct|percent|ppm|ppb|db|kwh|counts?"
)
_LENGTH_WORDS = {"length", "len", "width", "height", "depth", "breadth", "diameter", "thickness"}
_AXIS_WORDS = {"x", "y", "z", "easting", "northing"}
# The largest ratio between the spreads of columns in one unit. Units differ by 10 or more.
_MAX_SPREAD_RATIO = 5
_MAX_AXIS_RANGE_RATIO = 10
_MAX_MAGNITUDE_RATIO = 100
_MIN_SERIES_COLUMNS = 8
_MIN_WIDE_COLUMNS = 16


def group_columns_by_unit(
    names: Sequence[str], moments: ColumnMoments, presumes_shared_unit: bool
) -> list[list[int]]:
    """Partition the indices of non-constant numeric columns into groups that share a unit.

    `presumes_shared_unit` is for a distance that compares the proportions within rows.
    """
    indices = list(range(len(names)))
    if len(names) < 2:
        return [indices] if names else []
    series: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        series[_NUMBER.sub("#", name)].append(index)
    if _share_unit(names, moments, len(series) == 1, presumes_shared_unit):
        return [indices]
    is_count = _find_counts(moments)
    is_multivalued = is_count & (moments.maximum > 1)
    if is_multivalued.sum() >= _MIN_WIDE_COLUMNS and is_count.mean() >= 0.9:
        groups = [np.flatnonzero(is_count).tolist()]
    else:
        groups = [
            members
            for stem, members in series.items()
            if len(members) >= (2 if _is_signal_stem(stem) else _MIN_SERIES_COLUMNS)
            and _is_shared_series(
                [names[index] for index in members], moments.select_features(np.array(members))
            )
        ]
    grouped = {index for group in groups for index in group}
    return groups + [[index] for index in indices if index not in grouped]


def _share_unit(
    names: Sequence[str], moments: ColumnMoments, is_series: bool, presumes_shared_unit: bool
) -> bool:
    """Whether all the columns have one unit."""
    ranges = moments.compute_range()
    is_nonnegative = moments.minimum.min() >= 0
    are_fractions = is_nonnegative and moments.maximum.max() <= 1
    are_bits = are_fractions and moments.min_magnitude.min() == 1
    if are_bits or (is_nonnegative and _is_composition(moments)):
        return True
    if presumes_shared_unit and (
        are_fractions
        or _find_counts(moments).all()
        or moments.maximum.max() / _MAX_MAGNITUDE_RATIO <= np.abs(moments.maximum).min()
    ):
        return True
    if is_series:
        return _is_shared_series(names, moments)
    if len(names) >= _MIN_WIDE_COLUMNS and _are_commensurate(moments):
        return True
    words = [split_words(name) or [""] for name in names]
    if all(_AXIS_WORDS.intersection(name) for name in words):
        return bool(ranges.max() / _MAX_AXIS_RANGE_RATIO <= ranges.min())
    units = {name[-1] if _UNIT_WORD.fullmatch(name[-1]) else None for name in words}
    are_lengths = all(_LENGTH_WORDS.intersection(name) for name in words)
    has_named_unit = len(units) == 1 and (are_lengths or None not in units)
    return has_named_unit and _are_commensurate(moments)


def _is_shared_series(names: Sequence[str], moments: ColumnMoments) -> bool:
    """Whether columns whose names differ only in their numbers have one unit."""
    numbers = [list(map(float, _NUMBER.findall(name))) for name in names]
    # Names that are numbers, and not positions, are wavelengths, years or the like.
    is_axis = _NUMBER.fullmatch(names[0]) and max(numbers)[0] > 2 * len(names)
    if is_axis or _is_signal_stem(names[0]):
        return True
    ranges = moments.compute_range()
    if len(names) < _MIN_WIDE_COLUMNS:
        # Columns in one unit lie near each other, as well as having similar ranges.
        distance = moments.minimum.max() / 2 - moments.maximum.min() / 2
        return _are_commensurate(moments) and bool(distance <= ranges.max() / 2)
    # The magnitude of a spectrum changes gradually, and that of unrelated features in jumps.
    order = sorted(range(len(names)), key=numbers.__getitem__)
    steps = np.abs(np.diff(np.log(moments.standard_deviation[order])))
    return _are_commensurate(moments) or bool(steps.max() <= np.log(_MAX_SPREAD_RATIO))


def _is_signal_stem(name: str) -> bool:
    return any(map(_SIGNAL_STEM.fullmatch, split_words(name)))


def _is_composition(moments: ColumnMoments) -> bool:
    """Whether the columns are parts of a whole: their means sum to 1 or to 100 percent."""
    total = sum(moments.compute_mean().tolist())
    return len(moments.minimum) > 2 and min(abs(total - 1), abs(total / 100 - 1)) < 1e-4


def _are_commensurate(moments: ColumnMoments) -> bool:
    """Whether the columns have similar spreads."""
    ranges, deviations = np.sort(moments.compute_range()), moments.standard_deviation
    if len(ranges) >= _MIN_WIDE_COLUMNS:  # A quarter may barely vary, as an image's border does.
        return bool(ranges[-1] / _MAX_SPREAD_RATIO <= ranges[len(ranges) // 4])
    return bool(
        ranges[-1] / _MAX_SPREAD_RATIO <= ranges[0]
        and deviations.max() / _MAX_SPREAD_RATIO <= deviations.min()
    )


def _find_counts(moments: ColumnMoments) -> BoolArray:
    """Return the mask of columns that start at 0 or 1 and whose extremes are integers."""
    is_integral = (moments.maximum % 1 == 0) & (moments.min_magnitude % 1 == 0)
    return np.asarray(is_integral & ((moments.minimum == 0) | (moments.minimum == 1)))
