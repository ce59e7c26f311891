"""Cluster profiles: the z-score of each cluster's feature means against all rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.report.report_data import Points, ReportData
from bregma.report.templating import format_number, format_percent, replace_minus_sign

_BLOCK_ELEMENTS = 1 << 18
_MAX_TOP_FEATURES = 4
_MAX_TABLE_FEATURES = 20
# In standard deviations. Smaller differences are not listed.
_MIN_Z_SCORE = 0.1


@dataclass(frozen=True)
class FeatureMean:
    """One cluster's mean of one feature."""

    name: str
    mean: str
    overall_mean: str
    z_score: float
    """The difference from the overall mean, in standard deviations."""
    is_fraction: bool
    """Whether the mean is that of a category or a bit."""

    @property
    def direction(self) -> str:
        below, above = ("less", "more") if self.is_fraction else ("low", "high")
        return above if self.z_score > 0 else below


@dataclass(frozen=True)
class Profiles:
    top_features: dict[int, list[FeatureMean]]
    """For each displayed cluster, in descending order of absolute z-score."""
    table: list[list[FeatureMean]]
    """A row for each of the top features, with a cell for each displayed cluster."""


def build_profiles(report: ReportData, points: Points) -> Profiles:
    means, overall_mean, standard_deviations = _compute_moments(
        points, report.displayed_labels, len(report.sizes) + bool(report.noise_count)
    )
    z_scores = np.nan_to_num(
        (means - overall_mean) / np.where(standard_deviations > 0, standard_deviations, np.inf)
    )

    @cache
    def get_formatter(feature: int) -> Callable[[float], str]:
        if points.are_bits or (points.is_indicator is not None and points.is_indicator[feature]):
            return format_percent
        return _build_formatter(means[:, feature], standard_deviations[feature])

    def build_feature_mean(cluster: int, feature: int) -> FeatureMean:
        format_mean = get_formatter(feature)
        return FeatureMean(
            report.get_feature_name(feature),
            format_mean(means[cluster, feature]),
            format_mean(overall_mean[feature]),
            float(z_scores[cluster, feature]),
            format_mean is format_percent,
        )

    ranked = [_find_top_indices(np.abs(row), _MAX_TABLE_FEATURES) for row in z_scores]
    top_features = {}
    for index, label in enumerate(report.displayed_labels):
        candidates = (
            build_feature_mean(index, feature) for feature in ranked[index][:_MAX_TOP_FEATURES]
        )
        top_features[label] = [
            candidate for candidate in candidates if abs(candidate.z_score) >= _MIN_Z_SCORE
        ]
    # Every cluster's first feature comes before any cluster's second.
    table_features = list(dict.fromkeys(np.ravel(ranked, order="F").tolist()))[:_MAX_TABLE_FEATURES]
    table = [
        [build_feature_mean(index, feature) for index in range(len(means))]
        for feature in sorted(table_features)
    ]
    return Profiles(top_features, table)


def _build_formatter(means: FloatArray, standard_deviation: float) -> Callable[[float], str]:
    """Return a formatter with enough decimals to distinguish `means`, as latitudes need."""
    magnitudes = np.abs(means[means != 0])
    if not (0 < standard_deviation < np.inf and len(magnitudes) and magnitudes.max() < 1e12):
        return format_number
    decimals = max(
        2 - math.floor(math.log10(min(standard_deviation, 10 * np.median(magnitudes)))), 0
    )
    format_spec = f"z.{decimals}f" if decimals else "z,.0f"
    return (
        format_number
        if decimals > 7
        else lambda mean: replace_minus_sign(format(mean, format_spec))
    )


def _find_top_indices(values: FloatArray, count: int) -> list[int]:
    """Return the indices of the `count` largest `values`, in descending order of value."""
    threshold = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    indices = np.flatnonzero(values >= threshold)
    return [int(index) for index in indices[np.argsort(-values[indices], kind="stable")[:count]]]


def _compute_moments(
    points: Points, displayed_labels: list[int], k: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the displayed clusters' means, and the overall mean and standard deviation.

    All are weighted. The shapes are (len(displayed_labels), feature_count) and (feature_count,).
    """
    row_count, feature_count, labels = len(points.labels), points.feature_count, points.labels
    weights = np.ones(row_count) if points.weights is None else points.weights
    overall_fractions = weights / weights.sum()
    if (has_zero_weight := np.bincount(labels, weights, k) == 0).any():
        weights = np.where(has_zero_weight[labels], 1, weights)
    cluster_fractions = weights / np.bincount(labels, weights, k)[labels]
    slots = np.full(k, len(displayed_labels))  # The last slot accumulates all other clusters.
    slots[displayed_labels] = np.arange(len(displayed_labels))

    origin, unit, block_size = (
        np.zeros(feature_count),
        np.ones(feature_count),
        max(_BLOCK_ELEMENTS // feature_count, 16),
    )
    if is_sparse := isinstance(points.values, csr_array):
        block_size = max(row_count * 16 * _BLOCK_ELEMENTS // (points.values.nnz + 1), 64)
    else:  # Near the origin and near 1, squares neither cancel nor overflow.
        sample_rows = points.copy_rows(slice(None, None, row_count // block_size + 1), scaled=False)
        origin = np.sort(sample_rows, axis=0)[len(sample_rows) // 2]
        unit = np.abs(sample_rows - origin).max(axis=0)
        unit[unit < 1e-300] = 1

    means, overall_mean, squares = (
        np.zeros((len(displayed_labels) + 1, feature_count)),
        np.zeros(feature_count),
        np.zeros(feature_count),
    )
    for start in range(0, row_count, block_size):
        rows = slice(start, start + block_size)
        block = points.copy_rows(rows, scaled=False)
        if not is_sparse:
            block -= origin
            block /= unit
        block_row_count = block.shape[0]
        membership = csr_array(
            (cluster_fractions[rows], slots[labels[rows]], np.arange(block_row_count + 1)),
            (block_row_count, len(means)),
        )
        means += convert_to_dense(membership.T @ block)
        overall_mean += overall_fractions[rows] @ block
        squares += overall_fractions[rows] @ (block * block)
    standard_deviations = np.sqrt(np.maximum(squares - overall_mean**2, 0))
    standard_deviations[standard_deviations < 1e-6 * np.abs(overall_mean)] = (
        0  # Rounding error of a constant.
    )
    return (
        _restore_units(means[:-1], origin, unit),
        _restore_units(overall_mean, origin, unit),
        standard_deviations * unit,
    )


def _restore_units(means: FloatArray, origin: FloatArray, unit: FloatArray) -> FloatArray:
    """Return `means * unit + origin`, with cancellation errors rounded to zero."""
    restored = means * unit + origin
    return np.where(np.abs(restored) < 1e-11 * np.abs(origin), 0.0, restored)
