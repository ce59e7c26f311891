"""Distortion, scatter and the separation scores, all from per-cluster sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, SparseRows, convert_to_dense, make_read_only
from bregma.distances.cluster_sums import (
    ClusterSums,
    LabeledRows,
    compute_refined_means,
    count_cluster_sizes,
)
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.distances.whitening import compute_weighted_scatter
from bregma.errors import Notice
from bregma.metrics.davies_bouldin import compute_max_overlaps

EUCLIDEAN = Objective(SQUARED_EUCLIDEAN)

_MAX_SPARSE_FRACTION = 0.25
_CHUNK_ELEMENTS = 2**18


@dataclass(frozen=True)
class Distortion:
    """Σ w·D**order: from rows to centers, from rows to the overall mean, and between means."""

    within: float
    per_cluster: FloatArray
    total: float
    between: float


@dataclass(frozen=True)
class Scatter:
    """The clusters' Euclidean scatter in the units of the data, for any clustering distance."""

    cluster_weights: FloatArray
    means: FloatArray
    traces: FloatArray  # of each Sᵢ
    mean_radii: FloatArray
    between_trace: float

    @property
    def within_trace(self) -> float:
        return float(self.traces.sum())

    @property
    def total_trace(self) -> float:
        return self.within_trace + self.between_trace

    @property
    def sigmas(self) -> FloatArray:
        return np.sqrt(self.traces / np.where(self.cluster_weights > 0, self.cluster_weights, 1))


@dataclass(frozen=True)
class Separation:
    """Cluster separation scores. `notices` gives the reason for each that is None."""

    csm: float | None
    calinski_harabasz: float | None
    davies_bouldin: float | None
    notices: tuple[Notice, ...]


def compute_cluster_means(
    clusters: ClusterSums, objective: Objective, approximate_means: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Compute the means, of shape (k, column_count), and total weights, of shape (k,).

    The mean of a cluster of zero weight is its row of `approximate_means`, or else zero.
    """
    if approximate_means is None:
        sums, total_weights = clusters.compute_totals()
        approximate_means = objective.compute_means(
            sums, np.where(total_weights > 0, total_weights, 1)
        )
    return compute_refined_means(clusters, objective.formula, approximate_means)


def measure_scatter(clusters: ClusterSums, approximate_means: FloatArray | None = None) -> Scatter:
    """Compute each cluster's `Scatter`. Passing `approximate_means` saves one pass."""
    means, total_weights = compute_cluster_means(clusters, EUCLIDEAN, approximate_means)
    traces, radii = clusters.compute_moments(EUCLIDEAN.formula, means, (1.0, 0.5))
    between = EUCLIDEAN.compute_between_loss(means, total_weights)
    radii = radii / np.where(total_weights > 0, total_weights, 1)
    return Scatter(
        make_read_only(total_weights),
        make_read_only(means),
        make_read_only(traces),
        make_read_only(radii),
        between,
    )


def compute_cluster_scatters(means: FloatArray, labeled_rows: LabeledRows) -> FloatArray:
    """Compute the scatter matrices about `means`, with shape (k, column_count, column_count)."""
    stops = np.cumsum(count_cluster_sizes(labeled_rows.labels, labeled_rows.k))
    members = np.split(np.argsort(labeled_rows.labels, kind="stable"), stops[:-1])
    compute_scatter = (
        compute_weighted_scatter
        if isinstance(labeled_rows.rows, np.ndarray)
        else _compute_sparse_scatter
    )
    scatters = np.empty((labeled_rows.k, means.shape[1], means.shape[1]))
    for label, indices in enumerate(members):
        rows: Any = labeled_rows.rows[indices]
        scatters[label] = compute_scatter(rows, labeled_rows.weights[indices], means[label])
    return scatters


def _compute_sparse_scatter(rows: SparseRows, weights: FloatArray, mean: FloatArray) -> FloatArray:
    """Σ w·(x − mean)(x − mean)ᵀ, without a dense copy of `rows`.

    Σ w·xxᵀ − N·mean·meanᵀ loses no digits in a column that is mostly zero, whose variance is
    close to its second moment. The other columns are centered first, in chunks of rows.
    """
    total_weight = weights.sum()
    is_dense = weights @ rows.astype(np.bool_) > _MAX_SPARSE_FRACTION * total_weight
    dense_columns, sparse_columns = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    sparse_rows: Any = rows[:, sparse_columns]
    weighted_rows = sparse_rows.multiply(weights[:, None]).tocsr()
    sparse_mean = mean[sparse_columns]
    sparse_block = (sparse_rows.T @ weighted_rows).toarray()
    sparse_block -= np.outer(total_weight * sparse_mean, sparse_mean)
    dense_block = np.zeros((len(dense_columns), len(dense_columns)))
    cross_block = np.zeros((len(sparse_columns), len(dense_columns)))
    chunk_size = _CHUNK_ELEMENTS // (len(dense_columns) + 1) + 1
    for start in range(0, len(weights), chunk_size):
        chunk = slice(start, start + chunk_size)
        centered = convert_to_dense(rows[chunk][:, dense_columns]) - mean[dense_columns]
        dense_block += (centered.T * weights[chunk]) @ centered
        cross_block += weighted_rows[chunk].T @ centered
        cross_block -= np.outer(sparse_mean, weights[chunk] @ centered)
    scatter = np.empty((len(mean), len(mean)))
    scatter[np.ix_(sparse_columns, sparse_columns)] = (sparse_block + sparse_block.T) / 2
    scatter[np.ix_(dense_columns, dense_columns)] = (dense_block + dense_block.T) / 2
    scatter[np.ix_(sparse_columns, dense_columns)] = cross_block
    scatter[np.ix_(dense_columns, sparse_columns)] = cross_block.T
    return scatter


def measure_distortion(
    clusters: ClusterSums, objective: Objective, losses: FloatArray, loss_factor: float
) -> Distortion:
    """Compute `Distortion` from the embedded `clusters` and their `losses`, of shape (k,)."""
    means, total_weights = compute_cluster_means(clusters, objective)
    center = objective.compute_global_center(means, total_weights)
    repeated_center = np.repeat(center, len(means), axis=0)
    total = objective.compute_losses(clusters, repeated_center).sum()
    between = objective.compute_between_loss(means, total_weights)
    factor = loss_factor**objective.order
    losses = make_read_only(losses * factor)
    return Distortion(float(losses.sum()), losses, float(total * factor), float(between * factor))


def compute_variance_ratio(within: float, between: float, k: int, row_count: float) -> float:
    """Compute the Calinski-Harabasz ratio: NaN if undefined, and infinite if `within` is 0."""
    if not 1 < k < row_count or not (within or between):
        return np.nan
    return between / within * (row_count - k) / (k - 1) if within else np.inf


def measure_separation(scatter: Scatter, row_count: int) -> Separation:
    """Compute the separation scores. `row_count` counts the rows of positive weight."""
    has_weight = scatter.cluster_weights > 0
    k = int(has_weight.sum())
    if k == 1:
        reason = "csm, calinski_harabasz and davies_bouldin need at least two clusters."
        return Separation(None, None, None, (Notice("undefined_score", reason),))
    overlaps = compute_max_overlaps(
        scatter.means[has_weight], scatter.sigmas[has_weight], scatter.mean_radii[has_weight]
    )
    # Weights count as copies, but weights below 1 are fractions and do not reduce the count.
    effective_row_count = max(float(scatter.cluster_weights.sum()), row_count)
    max_overlap = float(overlaps[0].max())
    zero_scatter_reason = "the rows of each cluster are all equal"
    scores = {
        "csm": (1 / max_overlap if max_overlap else np.inf, zero_scatter_reason),
        "calinski_harabasz": (
            compute_variance_ratio(
                scatter.within_trace, scatter.between_trace, k, effective_row_count
            ),
            zero_scatter_reason,
        ),
        "davies_bouldin": (float(overlaps[1].mean()), "two clusters have the same mean"),
    }
    notices = tuple(
        Notice("undefined_score", f"{name} has no finite value, because {reason}.")
        for name, (value, reason) in scores.items()
        if not np.isfinite(value)
    )
    csm, calinski_harabasz, davies_bouldin = (
        value if np.isfinite(value) else None for value, _ in scores.values()
    )
    return Separation(csm, calinski_harabasz, davies_bouldin, notices)
