"""Fitting of each `scale`, on rows in memory or in shards."""

from dataclasses import replace
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.data.formats import Condensed, Fingerprints
from bregma.options.common import FeatureOptions
from bregma.options.option_values import Scale
from bregma.preprocessing.auto_scaling import UNIT_DEPENDENT_DISTANCES, fit_auto_scaling
from bregma.preprocessing.features import Features
from bregma.preprocessing.missing_values import find_indicator_features
from bregma.preprocessing.moments import ColumnMoments, RowReducer, compute_column_moments
from bregma.preprocessing.scaling import Scaling, build_scaling


def resolve_scale(features: Features, options: FeatureOptions) -> Scale:
    """Return `options.scale`, "none" where `auto` has nothing to do, or "range" for `gower`."""
    if get_distance(options) == "gower" and not isinstance(
        features.values, Fingerprints | Condensed
    ):
        return "range"
    if options.scale != "auto":
        return options.scale
    is_table = features.origin is not None and isinstance(features.values, np.ndarray)
    return "auto" if is_table and get_distance(options) in UNIT_DEPENDENT_DISTANCES else "none"


def fit_scaling(
    features: Features,
    options: FeatureOptions,
    reduce_rows: RowReducer,
    moments: ColumnMoments | None = None,
    sample_step: int = 1,
) -> Scaling:
    """Fit `options.scale` on finite rows with frequency weights.

    `moments` are those of the rows, if known. Quantiles are taken from every `sample_step`-th row.
    """
    scale, distance = resolve_scale(features, options), get_distance(options)
    if scale in ("none", "row_sum"):
        return Scaling(scale)
    is_exempt = find_indicator_features(features)
    if scale == "log":
        return Scaling(scale, is_exempt=is_exempt)
    moments = moments or reduce_rows(compute_column_moments)
    if scale == "auto":
        assert features.origin
        return fit_auto_scaling(features.origin.columns, moments, reduce_rows, distance)
    if scale == "robust":
        samples = reduce_rows(partial(_sample_rows, sample_step))
        rows, weights = (np.concatenate(parts) for parts in zip(*samples, strict=True))
        lower, median, upper = _compute_quartiles(rows, weights)
        # Where half of the rows have one value, the quartiles give no spread.
        spread = np.where(upper > lower, upper - lower, moments.standard_deviation)
        moments = replace(moments, mean_offset=median - moments.minimum, standard_deviation=spread)
    return build_scaling(scale, moments, is_exempt, distance)


def get_distance(options: FeatureOptions) -> str:
    """Return `options.distance`, or "euclidean" if it is unset or not an option."""
    return getattr(options, "distance", None) or "euclidean"


def _sample_rows(
    step: int, rows: FloatArray, weights: FloatArray | None
) -> list[tuple[FloatArray, FloatArray]]:
    weights = np.ones(len(rows)) if weights is None else weights
    indices = np.flatnonzero(weights)[::step]
    return [(rows[indices], weights[indices])]


def _compute_quartiles(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (3, feature_count) linearly interpolated quartiles, with weights as copies."""
    # Weights that sum to less than the row count are relative.
    weights = weights / min(weights.mean(), 1)
    ranks = np.array([0.25, 0.5, 0.75]) * (weights.sum() - 1)
    quartiles = np.empty((3, rows.shape[1]))
    for feature, values in enumerate(rows.T):
        order = np.argsort(values)
        stops = np.cumsum(weights[order])
        positions = np.searchsorted(stops, [np.floor(ranks), np.ceil(ranks)], side="right")
        below, above = values[order[np.minimum(positions, len(order) - 1)]]
        quartiles[:, feature] = below + (above - below) * (ranks % 1)
    return quartiles
