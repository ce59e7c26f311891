"""`scale=auto`: one divisor for each group of a table's features that share a unit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.options.option_values import Transform
from bregma.options.stored_formats import LongitudeWrap, ModelColumn
from bregma.preprocessing.coordinates import find_coordinates, fit_longitude_wrap
from bregma.preprocessing.features import get_feature_slices
from bregma.preprocessing.moments import ColumnMoments, RowReducer, compute_column_moments
from bregma.preprocessing.scaling import (
    TRANSLATION_INVARIANT_DISTANCES,
    Scaling,
    build_scaling,
    unwrap_longitudes,
)
from bregma.preprocessing.unit_groups import group_columns_by_unit

# These depend on the origin, so features are divided but not centered.
_PROPORTION_DISTANCES = ("cosine", "kl", "norm_like")
# The other distances do not depend on a column's unit, or take only bits.
UNIT_DEPENDENT_DISTANCES = (
    *(name for name in TRANSLATION_INVARIANT_DISTANCES if name != "mahalanobis"),
    *_PROPORTION_DISTANCES,
)
_MAX_LATITUDE = 85


def fit_auto_scaling(
    columns: Sequence[ModelColumn], moments: ColumnMoments, reduce_rows: RowReducer, distance: str
) -> Scaling:
    """Give each group of features with one unit a mean variance of 1.

    A table that is one such group is left in its unit. `moments` are those of the rows.
    """
    is_centered = distance not in _PROPORTION_DISTANCES
    latitudes, longitudes = find_coordinates(columns, moments) if is_centered else ([], [])
    wraps = {feature: fit_longitude_wrap(feature, moments, reduce_rows) for feature in longitudes}
    if wraps:
        moments = reduce_rows(partial(_compute_unwrapped_moments, wraps))
    blocks, is_constant = get_feature_slices(columns), moments.find_constant_features()
    is_indicator = np.repeat(
        [column.is_indicator for column in columns], [column.feature_count for column in columns]
    )
    groups = _group_features(columns, moments, latitudes + longitudes, not is_centered)
    is_one_unit = len(groups) + (is_indicator & ~is_constant).any() <= 1
    if is_one_unit and not wraps:
        return Scaling()

    # A degree of longitude is shorter than one of latitude by the cosine of the latitude.
    lengths = np.ones(len(is_constant))
    if wraps:
        latitude = min(abs(moments.compute_mean()[latitudes].mean()), _MAX_LATITUDE)
        lengths[longitudes] = np.cos(np.radians(latitude))
    standard = build_scaling("standard", moments, is_indicator, distance)
    assert standard.offsets is not None
    assert standard.divisors is not None
    offsets, divisors = standard.offsets, standard.divisors
    if not is_centered:
        offsets = np.zeros_like(offsets)
        magnitudes = np.where(moments.maximum == 0, 1, np.abs(moments.maximum))
        divisors = np.where(divisors == 0, magnitudes, divisors)
    transforms = np.where(is_indicator, "none", "standard" if is_centered else "unit_variance")
    transforms = transforms.astype(object)
    for group in (group for group in groups if len(group) > 1):
        deviations = moments.standard_deviation[group] * lengths[group]
        root_mean_square = np.hypot.reduce(deviations) / np.sqrt((~is_constant[group]).sum())
        divisors[group] = (1 if is_one_unit else root_mean_square) / lengths[group]
        transforms[group] = "shared"
    transforms[latitudes + longitudes] = "geographic"
    column_transforms: list[Transform] = [transforms[block.start] for block in blocks]
    return Scaling("auto", offsets, divisors, wraps=wraps, transforms=column_transforms)


def _group_features(
    columns: Sequence[ModelColumn],
    moments: ColumnMoments,
    coordinates: list[int],
    presumes_shared_unit: bool,
) -> list[list[int]]:
    """Return the groups of features that share a unit, without indicators and constant groups."""
    is_constant, groups, names = moments.find_constant_features(), [coordinates], {}
    for column, block in zip(columns, get_feature_slices(columns), strict=True):
        if column.length:
            groups.append(list(range(block.start, block.stop)))
        elif column.is_number and not is_constant[block.start] and block.start not in coordinates:
            names[block.start] = column.name
    scalars = np.array(list(names), np.intp)
    scalar_groups = group_columns_by_unit(
        list(names.values()), moments.select_features(scalars), presumes_shared_unit
    )
    groups = [group for group in groups if not is_constant[group].all()]
    return groups + [scalars[group].tolist() for group in scalar_groups]


def _compute_unwrapped_moments(
    wraps: dict[int, LongitudeWrap], rows: FloatArray, weights: FloatArray | None
) -> ColumnMoments:
    return compute_column_moments(unwrap_longitudes(rows, wraps), weights)
