"""Fitting of the preprocessing over all shards, in the steps of `fit_preprocessing`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.options.common import FeatureOptions
from bregma.preprocessing.features import Features
from bregma.preprocessing.missing_columns import exclude_mostly_empty_columns, mark_sentinels
from bregma.preprocessing.missing_values import compute_fill_values
from bregma.preprocessing.moments import compute_column_moments
from bregma.preprocessing.pipeline import describe_preprocessing
from bregma.preprocessing.preprocessed_data import PreprocessedData, translate_errors
from bregma.preprocessing.scaling import Scaling
from bregma.preprocessing.scaling_fit import fit_scaling
from bregma.sharded.runner import Runner
from bregma.sharded.shard_cache import ShardCache
from bregma.sources.shards import Shards

_MAX_QUANTILE_SAMPLE_VALUES = 2**21

type _RowFunction[Total] = Callable[[FloatArray, FloatArray | None], Total]


def fit_source_preprocessing(
    runner: Runner, shards: Shards, features: Features, options: FeatureOptions
) -> tuple[Shards, PreprocessedData]:
    """Return `shards` with the fitted preprocessing, and that state as data without rows."""

    def reduce_rows[Total](is_imputed: bool, function: _RowFunction[Total]) -> Total:
        runner.set_source(shards, len(shards.boundaries) - 1)
        return runner.map_reduce(partial(_apply_to_shard, is_imputed, function))

    missing, moments, means = options.missing or "auto", None, None
    if missing in ("auto", "mean"):
        # Until the means are known, shards are loaded without imputation.
        skip_options = shards.options.model_copy(update={"missing": "skip"})
        row_options, shards = shards.options, replace(shards, options=skip_options)
        moments = reduce_rows(False, compute_column_moments)
        if missing == "auto":
            if marked := mark_sentinels(features, moments, partial(reduce_rows, False)):
                features = marked
                shards = _configure_shards(shards, build_empty_data(features), options)
                moments = reduce_rows(False, compute_column_moments)
            features, moments = exclude_mostly_empty_columns(features, moments, options)
        means = compute_fill_values(features, moments)
        shards = replace(shards, options=row_options)
        # The moments also serve the scaling if no value is missing.
        is_complete = (
            shards.weight_position is None
            and shards.weights is None
            and (moments.total_weight == shards.dataset.row_count).all()
        )
        moments = moments if is_complete else None
    data = replace(build_empty_data(features), means=means)
    shards = _configure_shards(shards, data, options)
    value_count = shards.dataset.row_count * features.feature_count
    sample_step = value_count // _MAX_QUANTILE_SAMPLE_VALUES | 1
    with translate_errors(features, None):
        scaling = fit_scaling(features, options, partial(reduce_rows, True), moments, sample_step)
    data = replace(data, scaling=scaling)
    return _configure_shards(shards, data, options), data


def build_empty_data(features: Features) -> PreprocessedData:
    """Return `PreprocessedData` with no rows, since those stay in the shards."""
    rows = np.empty((0, features.feature_count))
    return PreprocessedData(features, rows, rows, None, None, Scaling(), None, features.notices)


def _configure_shards(shards: Shards, data: PreprocessedData, options: FeatureOptions) -> Shards:
    """Return `shards` with the columns and the fitted state of `data`."""
    assert data.features.origin
    preprocessing = describe_preprocessing(data, options).model_copy(
        update={"id_column": None, "missing_values": None}
    )
    return replace(shards, positions=data.features.origin.positions, preprocessing=preprocessing)


def _apply_to_shard[Total](
    is_imputed: bool, function: _RowFunction[Total], cache: ShardCache[Shards], shard_index: int
) -> Total:
    """Call `function` on a shard's imputed retained rows, or on all rows with NaN where missing."""
    shards = cache.source
    prepared, weights = shards.prepare(shard_index)
    if is_imputed:
        return function(convert_to_dense(prepared.rows), prepared.select_retained(weights))
    rows, mask = np.asarray(prepared.features.values), shards.find_missing_values(prepared)
    return function(np.where(mask.is_missing, np.nan, rows) if mask else rows, weights)
