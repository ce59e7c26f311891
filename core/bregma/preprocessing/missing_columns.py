"""The decisions of `missing=auto` about whole columns: their sentinels, and which to exclude."""

from dataclasses import replace

import numpy as np

from bregma.errors import Notice, format_values
from bregma.options.common import FeatureOptions
from bregma.preprocessing.features import Features, get_feature_slices
from bregma.preprocessing.moments import ColumnMoments, RowReducer
from bregma.preprocessing.sentinels import find_sentinels, mask_sentinels
from bregma.tables.table import normalize_name


def mark_sentinels(
    features: Features, moments: ColumnMoments, reduce_rows: RowReducer
) -> Features | None:
    """Return `features` with NaN for sentinels, which its columns record; None if it has none."""
    origin = features.origin
    assert origin
    if not (sentinels := find_sentinels(origin.columns, moments, reduce_rows)):
        return None
    distinct = sorted({value for values in sentinels.values() for value in values})
    columns = []
    for index, block in enumerate(get_feature_slices(origin.columns)):
        column, minimum = origin.columns[index], moments.minimum[block.start]
        # New rows may have the file's sentinel in a column that had none.
        expected = [value for value in distinct if value <= -99 and value < minimum]
        values = sorted({*sentinels.get(index, ()), *expected}) if column.is_number else None
        columns.append(column.model_copy(update={"sentinels": values or None}))
    notice = Notice(
        "sentinel_values",
        f"{', '.join(f'{value:.10g}' for value in distinct)} was read as a missing cell in the "
        f"columns {format_values(columns[index].name for index in sentinels)}. "
        "If it is a measurement, set missing to skip or mean.",
    )
    return replace(
        features,
        values=mask_sentinels(np.asarray(features.values), columns),
        has_missing_values=True,
        origin=replace(origin, columns=columns),
        notices=(*features.notices, notice),
    )


def exclude_mostly_empty_columns(
    features: Features, moments: ColumnMoments, options: FeatureOptions
) -> tuple[Features, ColumnMoments]:
    """Exclude each column with under half the values of the fullest, unless `options` name it."""
    origin, weights = features.origin, moments.total_weight
    assert origin
    if options.columns or 2 * weights.min() >= weights.max():
        return features, moments
    categorical = set(map(normalize_name, options.categorical or ()))
    is_retained, ignored, indices = np.ones(features.feature_count, np.bool_), {}, []
    for index, block in enumerate(get_feature_slices(origin.columns)):
        name, fraction = origin.columns[index].name, weights[block].max() / weights.max()
        if fraction >= 0.5 or normalize_name(name) in categorical:
            indices.append(index)
        else:
            is_retained[block] = False
            ignored[name] = (
                f"It is mostly empty: {1 - fraction:.0%} of its cells are missing. "
                "Name it in columns to use it."
            )
    origin = replace(
        origin,
        columns=[origin.columns[index] for index in indices],
        positions=[origin.positions[index] for index in indices],
        ignored=origin.ignored | ignored,
    )
    values = np.asarray(features.values).compress(is_retained, axis=1)
    return (
        replace(features, values=values, feature_count=values.shape[1], origin=origin),
        moments.select_features(is_retained),
    )
