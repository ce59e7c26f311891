"""Fitting of a `Space` to sharded rows. Only Mahalanobis needs a pass, for the covariance."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import FloatArray, convert_to_matrix
from bregma.distances.bregman_transform import Space, fit_space
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.distances.whitening import (
    check_row_count,
    compute_mean_and_scatter,
    factor_precision,
    factor_scatter,
)
from bregma.sharded.runner import Runner
from bregma.sharded.shard_cache import ShardCache
from bregma.sharded.shard_loading import ShardLoader


@dataclass(frozen=True)
class _Moments:
    """Total weight, mean and scatter matrix. `+` is Chan's update, which avoids cancellation."""

    total_weight: float
    mean: FloatArray
    scatter: FloatArray
    row_count: int = 0

    def __add__(self, other: _Moments) -> _Moments:
        if not (self.total_weight and other.total_weight):
            return self if self.total_weight else other
        total_weight, mean_difference = (
            self.total_weight + other.total_weight,
            other.mean - self.mean,
        )
        weight_fraction = other.total_weight / total_weight
        between_scatter = (
            self.total_weight * weight_fraction * np.outer(mean_difference, mean_difference)
        )
        scatter, row_count = (
            self.scatter + other.scatter + between_scatter,
            self.row_count + other.row_count,
        )
        return _Moments(
            total_weight, self.mean + weight_fraction * mean_difference, scatter, row_count
        )


def fit_sharded_space(
    runner: Runner,
    column_count: int,
    distance: str,
    alpha: float,
    precision: ArrayLike | None,
    smoothing: float,
) -> Space:
    """Run `fit_space` on the shards of `runner`, whose source is a `ShardLoader`."""
    space = fit_space(
        np.zeros((1, column_count)), np.ones(1), distance, alpha, precision, smoothing
    )
    if space.whitening is None:
        return space
    moments = runner.map_reduce(partial(_compute_shard_moments, smoothing))
    if not moments.total_weight:
        return space
    if precision is not None:  # The origin depends only on each column's mean and deviation.
        deviations = np.sqrt(np.diag(moments.scatter) / moments.total_weight)
        rows = moments.mean + np.array([-deviations, deviations])
        return replace(space, whitening=factor_precision(rows, convert_to_matrix(precision)))
    whitening = factor_scatter(moments.mean, moments.scatter, moments.total_weight)
    check_row_count(whitening, moments.row_count)
    return replace(space, whitening=whitening)


def _compute_shard_moments(
    smoothing: float, cache: ShardCache[ShardLoader], shard_index: int
) -> _Moments:
    with cache.source.open(shard_index) as block:
        rows, weights = block.data + smoothing, block.weights
        SQUARED_EUCLIDEAN.check_domain(rows, "mahalanobis")
    if not (total_weight := float(weights.sum())):
        return _Moments(0, np.zeros(rows.shape[1]), np.empty(0))
    mean, scatter = compute_mean_and_scatter(np.ascontiguousarray(rows), weights)
    return _Moments(total_weight, mean, scatter, int(np.count_nonzero(weights)))
