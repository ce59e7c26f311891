"""Detection of sentinel values: numbers such as -9999 that a file uses for missing cells.

A sentinel is a conventional number that lies outside all the ordinary values of its column, and
is either far from them or the only negative one.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.options.stored_formats import ModelColumn
from bregma.preprocessing.features import get_feature_slices
from bregma.preprocessing.moments import ColumnMoments, RowReducer

_NINES = [10.0**digits - 1 for digits in range(2, 11)]
_DECIMAL_NINES = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9]
# The limits of integer types and of float32, and the fill values of LAS, CMIP and netCDF.
_FILL_VALUES = [-32768, -32767, 32767, 65535, -(2**31), 2**31 - 1, -999.25, 1e20, 9.96921e36]
_FLOAT32_LIMITS = [-3.4028235e38, 3.4028235e38]
_ROUND_NEGATIVES = [-digit * 10.0**power for digit in (1, 2, 5) for power in (2, 3, 4)]
_MAGNITUDES = [*_NINES, *_DECIMAL_NINES, 777, 888, 7777, 8888]
_NEGATIVES = [-1, -9, *np.negative(_MAGNITUDES), *_ROUND_NEGATIVES]
_LITERALS = np.array([*_MAGNITUDES, *_NEGATIVES, *_FILL_VALUES, *_FLOAT32_LIMITS])
_CONVENTIONAL_VALUES = np.union1d(_LITERALS, _LITERALS.astype(np.float32))
_PRICE_NAME = re.compile(r"price|cost|fee|fare|amount|charge", re.IGNORECASE)
_MIN_ORDINARY_COUNT = 8
# Measurements often have a long upper tail, so a large value needs a wider gap than a small one.
_UPPER_GAP_RATIO = 5
_MIN_WIDE_COLUMNS = 16


@dataclass(frozen=True)
class _ColumnEvidence:
    """A column's count of each conventional value, and the extent of its ordinary values."""

    candidate_counts: Counter[float]
    ordinary_count: int
    minimum: float
    maximum: float

    def __add__(self, other: _ColumnEvidence) -> _ColumnEvidence:
        return _ColumnEvidence(
            self.candidate_counts + other.candidate_counts,
            self.ordinary_count + other.ordinary_count,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
        )

    def is_sentinel(self, value: float) -> bool:
        if self.ordinary_count < _MIN_ORDINARY_COUNT or self.minimum == self.maximum:
            return False
        extent, is_repeated = self.maximum - self.minimum, self.candidate_counts[value] > 1
        if value > 0:
            return value - self.maximum > _UPPER_GAP_RATIO * extent and (is_repeated or value > 100)
        if value in _ROUND_NEGATIVES and not is_repeated:
            return False
        return self.minimum - value > extent or (self.minimum >= 0 and value <= -99)


@dataclass(frozen=True)
class _Evidence:
    columns: list[_ColumnEvidence]

    def __add__(self, other: _Evidence) -> _Evidence:
        return _Evidence([a + b for a, b in zip(self.columns, other.columns, strict=True)])


def find_sentinels(
    columns: Sequence[ModelColumn], moments: ColumnMoments, reduce_rows: RowReducer
) -> dict[int, list[float]]:
    """Map the index of each of `columns` in which sentinels occur to those values.

    The rows are read only if a column's minimum or maximum is a conventional value.
    """
    is_suspect = np.isin([moments.minimum, moments.maximum], _CONVENTIONAL_VALUES).any(axis=0)
    if not is_suspect.any():
        return {}
    suspects = {
        index: features.start
        for index, features in enumerate(get_feature_slices(columns))
        if columns[index].is_number and is_suspect[features.start]
    }
    if not suspects:
        return {}
    evidence = reduce_rows(partial(_collect_evidence, list(suspects.values()))).columns
    # Among pixels or counts, 99 in a column of small values is as ordinary as in its neighbors.
    is_wide = len(columns) >= _MIN_WIDE_COLUMNS
    typical_maximum = np.median(moments.maximum) if is_wide else 0
    sentinels = {
        index: {
            value
            for value in column.candidate_counts
            if column.is_sentinel(value)
            and not 0 < value < typical_maximum
            and not (0 < value < 10_000 and _PRICE_NAME.search(columns[index].name))
        }
        for index, column in zip(suspects, evidence, strict=True)
    }
    # A file uses one convention, so a column with little evidence follows the others.
    confirmed = {value for values in sentinels.values() for value in values if value <= -99}
    for index, column in zip(suspects, evidence, strict=True):
        sentinels[index] |= {
            value for value in confirmed & column.candidate_counts.keys() if value < column.minimum
        }
    return {index: sorted(values) for index, values in sentinels.items() if values}


def mask_sentinels(values: FloatArray, columns: Sequence[ModelColumn]) -> FloatArray:
    """Return a float64 copy of `values` with NaN for each sentinel of `columns`."""
    masked = np.array(values, np.float64)
    for column, features in zip(columns, get_feature_slices(columns), strict=True):
        for sentinel in column.sentinels or ():
            block = masked[:, features]
            block[block == sentinel] = np.nan
    return masked


def _collect_evidence(
    features: list[int], rows: FloatArray, weights: FloatArray | None
) -> _Evidence:
    evidence = []
    for feature in features:
        values = rows[:, feature] if weights is None else rows[weights > 0, feature]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        is_candidate = np.isin(distinct, _CONVENTIONAL_VALUES)
        candidates = zip(
            distinct[is_candidate].tolist(), counts[is_candidate].tolist(), strict=True
        )
        ordinary = distinct[~is_candidate]
        evidence.append(
            _ColumnEvidence(
                Counter(dict(candidates)),
                int(counts[~is_candidate].sum()),
                float(ordinary.min(initial=np.inf)),
                float(ordinary.max(initial=-np.inf)),
            )
        )
    return _Evidence(evidence)
