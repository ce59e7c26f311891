"""Latitude and longitude columns, and the meridian at which longitudes are unwrapped."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.options.stored_formats import LongitudeWrap, ModelColumn
from bregma.preprocessing.features import get_feature_slices
from bregma.preprocessing.moments import ColumnMoments, RowReducer
from bregma.tables.identifiers import split_words

LATITUDE_WORDS = frozenset({"lat", "latitude"})
LONGITUDE_WORDS = frozenset({"lon", "lng", "long", "longitude"})


def find_coordinates(
    columns: Sequence[ModelColumn], moments: ColumnMoments
) -> tuple[list[int], list[int]]:
    """Return the features that are latitudes and longitudes in degrees, if they come in pairs."""
    latitudes, longitudes = [], []
    for column, block in zip(columns, get_feature_slices(columns), strict=True):
        if column.is_number and "l" in column.name.lower():
            words, feature = split_words(column.name), block.start
            minimum, maximum = moments.minimum[feature], moments.maximum[feature]
            if LATITUDE_WORDS.intersection(words) and -90 <= minimum <= maximum <= 90:
                latitudes.append(feature)
            elif LONGITUDE_WORDS.intersection(words) and -180 <= minimum <= maximum <= 360:
                longitudes.append(feature)
    return (latitudes, longitudes) if len(latitudes) == len(longitudes) else ([], [])


def fit_longitude_wrap(
    feature: int, moments: ColumnMoments, reduce_rows: RowReducer
) -> LongitudeWrap:
    """Place the discontinuity of a longitude in the middle of the widest gap between the rows."""
    input_start = 0 if moments.maximum[feature] > 180 else -180
    weights = reduce_rows(partial(_sum_weights_by_degree, feature, input_start))
    occupied = np.flatnonzero(weights)
    gaps = np.diff(occupied, append=occupied[0] + 360)
    if gaps.max() > 1:
        cut = float(occupied[gaps.argmax()] + (gaps.max() + 1) / 2) % 360
    else:
        cut = float(weights.argmin())
    # Of the two equivalent intervals, use the one that leaves most rows unchanged.
    is_mostly_below = 2 * weights[: int(cut)].sum() > weights.sum()
    return LongitudeWrap(start=input_start + cut - 360 * is_mostly_below, input_start=input_start)


def wrap_longitudes(longitudes: FloatArray, start: float) -> FloatArray:
    """Add multiples of 360 so that `longitudes` lie in [start, start + 360)."""
    return np.asarray(longitudes - 360 * np.floor((longitudes - start) / 360))


def _sum_weights_by_degree(
    feature: int, start: float, rows: FloatArray, weights: FloatArray | None
) -> FloatArray:
    degrees = (np.floor(rows[:, feature] - start) % 360).astype(np.intp)
    return np.bincount(degrees, weights, 360).astype(np.float64)
