"""A test of whether the boundaries of a partition lie in valleys of the density.

A row's margin is its distance to the nearest hyperplane that bisects its cluster's mean and
another. If a boundary cuts through one mode, rows are at least as dense at margin 0 as at the
cluster's mean margin. If it lies in a valley, they are less dense.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from bregma.data.arrays import FloatArray, LabelArray, Rows, convert_to_dense

_SAMPLE_SIZE, _MIN_ROWS_PER_CLUSTER = 8192, 64
_GRID_SAMPLE_SIZE = 256
_MIN_GAP_CLUSTER_SIZE, _MAX_OUTLIER_SHARE = 5, 0.05
_MAX_DENSIFIED_COLUMNS = 64
# Relative to the mean margin. It keeps the statistic of a cluster of equal rows finite.
_MIN_WINDOW_RADIUS = 1e-3


class Evidence(NamedTuple):
    """The evidence for one partition, as standard scores."""

    valley_scores: FloatArray
    """For each cluster, of a valley between it and the others."""
    gap_score: float
    """Of less distortion than a uniform distribution with the same covariance would have."""


class ValleyTest:
    """Tests partitions of `rows`, of shape (row_count, column_count), with positive `weights`.

    `grid_step` is the spacing of discrete values; by default it is detected for each column.
    """

    def __init__(self, rows: Rows, weights: FloatArray, grid_step: float | None = None) -> None:
        self._rows, self._weights = rows, weights
        self._has_integer_weights = bool((weights == np.rint(weights)).all())
        self._random_values = np.random.default_rng(0).random(len(weights))
        self._grid_steps = (
            _detect_grid_steps(
                self._take_rows(self._random_values * len(weights) < _GRID_SAMPLE_SIZE)
            )
            if grid_step is None
            else np.full(rows.shape[1], grid_step)
        )

    def compute_evidence(self, labels: LabelArray) -> Evidence:
        """Test the partition `labels`, of shape (row_count,), on a sample of each cluster."""
        sizes = np.bincount(labels)
        max_size = max(_SAMPLE_SIZE // len(sizes), _MIN_ROWS_PER_CLUSTER)
        indices = np.flatnonzero(self._random_values * sizes[labels] < max_size)
        indices = indices[np.lexsort((self._random_values[indices], labels[indices]))]
        clusters, sample_labels = np.unique(labels[indices], return_inverse=True)
        if len(clusters) == 1:
            return Evidence(np.zeros(1), 0.0)
        cluster_weights = np.bincount(labels, self._weights)[clusters]
        labels = sample_labels.astype(np.int32)
        weights = self._weights[indices]
        counts = np.bincount(labels, weights)
        fractions = weights / counts[labels]
        if not self._has_integer_weights:  # They are not copies: use Kish's effective size.
            counts = 1 / np.bincount(labels, fractions**2)
        sample = _build_sample(
            self._take_rows(indices), labels, fractions, counts, self._grid_steps
        )
        margins, nearest_means, nearest_clusters = _compute_margins(sample)
        # A tree's cut leaves rows beyond the hyperplane. They count for the other side.
        crossed = np.flatnonzero(nearest_means != labels)
        rivals = nearest_means[crossed]
        crossed_weights = fractions[crossed] * cluster_weights[labels[crossed]]
        margins, labels = np.append(margins, margins[crossed]), np.append(labels, rivals)
        fractions = np.append(fractions, crossed_weights / cluster_weights[rivals])
        fractions[crossed] *= 1e-9  # Not 0, which could leave a cluster empty.
        fractions /= np.bincount(labels, fractions)[labels]
        mean_margins = np.maximum(np.bincount(labels, fractions * margins), 1e-150)
        margins = np.clip(margins / mean_margins[labels], 0, 1e3)
        z_scores = np.maximum(
            _test_trend(margins, labels, fractions, counts),
            _test_empty_window(margins, labels, fractions, counts),
        )
        # Many small clusters settle on the gaps that chance leaves between rows.
        z_scores -= 2 * max(1 - 3 / len(counts), 0) / counts
        # A slope is no valley, so a cluster scores no higher than the cluster nearest to it.
        return Evidence(
            np.minimum(z_scores, z_scores[nearest_clusters]),
            _compute_gap_score(sample, cluster_weights),
        )

    def _take_rows(self, selection: Any) -> Any:
        rows = self._rows[selection]
        return convert_to_dense(rows) if rows.shape[1] <= _MAX_DENSIFIED_COLUMNS else rows


def estimate_valley_test_memory(row_count: int, values_per_row: int, k: int) -> int:
    """Estimate the peak bytes of testing partitions of up to `k` clusters."""
    sample_size = min(row_count, max(_SAMPLE_SIZE, _MIN_ROWS_PER_CLUSTER * k))
    return 32 * row_count + 8 * sample_size * (3 * values_per_row + 3 * k + 32) + 48 * k * k


def estimate_rows_test_memory(rows: Rows, k: int) -> int:
    """Return `estimate_valley_test_memory` for dense or sparse `rows`."""
    row_count, values_per_row = rows.shape
    if not isinstance(rows, np.ndarray):
        values_per_row = max(2 * rows.nnz // max(row_count, 1), _MAX_DENSIFIED_COLUMNS)
    return estimate_valley_test_memory(row_count, values_per_row, k)


def _detect_grid_steps(rows: Any) -> FloatArray:
    """Return the spacing of each column that repeats equally spaced values, and 0 for others."""
    if not isinstance(rows, np.ndarray):
        return np.full(rows.shape[1], float((rows.data == np.rint(rows.data)).all()))
    gaps = np.sort(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    if not len(gaps):
        return np.zeros(rows.shape[1])
    gap_counts = np.count_nonzero(gaps, axis=0)
    median_gaps = gaps[-1 - gap_counts // 2, np.arange(rows.shape[1])]
    is_repeated = (np.abs(gaps - median_gaps) <= 1e-6 * median_gaps).sum(axis=0) > 1
    has_ties = 2 * gap_counts < len(rows)
    return np.where(has_ties & (is_repeated | (median_gaps == 1)), median_gaps, 0.0)


class _Sample(NamedTuple):
    """Rows sorted by label, shifted and scaled to at most 1 in magnitude."""

    rows: Any
    labels: LabelArray
    fractions: FloatArray  # of each row in its cluster's weight
    counts: FloatArray  # the effective size of each cluster
    means: FloatArray
    grid_steps: FloatArray


def _build_sample(
    rows: Any, labels: LabelArray, fractions: FloatArray, counts: FloatArray, grid_steps: FloatArray
) -> _Sample:
    """Normalize `rows` in place, and compute the clusters' means."""
    row_indices, k = np.arange(len(labels)), len(counts)
    if isinstance(rows, np.ndarray):  # Inner products cancel far from the origin.
        rows -= rows[np.argmax(counts[labels])].copy()
    scale = float(max(rows.max(), -rows.min())) or 1.0
    rows /= scale
    membership: Any = (
        (labels == np.arange(k)[:, None]) * fractions
        if isinstance(rows, np.ndarray)
        else scipy.sparse.csr_array((fractions, (labels, row_indices)))
    )
    means = convert_to_dense(membership @ rows)
    return _Sample(rows, labels, fractions, counts, means, grid_steps / scale)


def _compute_gap_score(sample: _Sample, shares: FloatArray) -> float:
    """Compute the gap statistic (Tibshirani et al., 2001) over its standard error.

    It is taken in the span of the means, and `shares` are the clusters' weights.
    The reference is a uniform box with the same covariance,
    whose distortion has a closed form: k cells reduce the largest variances to a common level.
    """
    rows, labels, fractions, counts, means, grid_steps = sample
    # Outliers are left out: isolating them gives a large gap, but they are no clusters.
    is_included = counts >= _MIN_GAP_CLUSTER_SIZE
    k = int(is_included.sum())
    if k < 2 or shares[~is_included].sum() > _MAX_OUTLIER_SHARE * shares.sum():
        return 0.0
    shares = shares * is_included / shares[is_included].sum()
    offsets = (means - shares @ means) * is_included[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(offsets @ offsets.T)
    is_spanned = eigenvalues > max(1e-9 * eigenvalues[-1], 1e-200)
    if not is_spanned.any():
        return 0.0
    basis = offsets.T @ (eigenvectors[:, is_spanned] / np.sqrt(eigenvalues[is_spanned]))
    residuals = rows @ basis - (means @ basis)[labels]
    within = (residuals.T * (fractions * shares[labels])) @ residuals
    within += (basis.T * (grid_steps**2 / 12)) @ basis
    offsets = offsets @ basis
    variances = np.linalg.eigvalsh(within + (offsets.T * shares) @ offsets)[::-1]
    log_products = np.cumsum(np.log(np.maximum(variances, 1e-300)))
    level = np.exp((log_products - 2 * np.log(k)) / np.arange(1, len(variances) + 1)).max()
    reference = np.minimum(variances, level) / level
    row_count = 1 / (shares**2 / counts).sum()
    gap = np.log(reference.sum() / max(np.trace(within) / level, 1e-12))
    gap -= 2 * k / row_count  # The optimism of fitted means and labels.
    return float(gap * reference.sum() * np.sqrt(row_count / 2 / (reference**2).sum()))


def _compute_margins(sample: _Sample) -> tuple[FloatArray, LabelArray, LabelArray]:
    """Compute each row's margin and nearest mean, and each cluster's nearest cluster."""
    rows, labels, fractions, counts, means, grid_steps = sample
    row_indices = np.arange(len(labels))
    norms = _multiply_rows(rows, rows)
    distances = rows @ (-2 * means.T)
    distances += norms[:, None]
    distances += _multiply_rows(means, means)
    own_distances = np.maximum(distances[row_indices, labels], 0)

    # A fit pulls each mean toward its rows, and so opens a gap even in noise. The first term
    # leaves each row out of its own mean. The second is the margin that optimizing the labels of
    # noise gains, which is of the order of the inner products of residuals over √count.
    partners = np.where(np.roll(labels, -1) == labels, row_indices + 1, labels.searchsorted(labels))
    partner_distances = norms + norms[partners] - 2 * _multiply_rows(rows, rows[partners])
    products = (own_distances + own_distances[partners] - partner_distances) / 2
    variances = np.bincount(labels, fractions * own_distances)
    biases = (own_distances + variances[labels]) / np.maximum(counts - 1, 1)[labels]
    biases += np.sqrt(8 * np.bincount(labels, fractions * products**2) / counts)[labels]

    mean_distances = np.maximum(_compute_distance_matrix(means), 1e-150)
    distances -= own_distances[:, None]
    distances /= (2 * mean_distances)[labels]
    distances[row_indices, labels] = np.inf
    rivals = distances.argmin(axis=1)
    nearest_means = np.where(distances[row_indices, rivals] < 0, rivals, labels).astype(np.int32)
    margins = np.abs(distances[row_indices, rivals]) - biases / (2 * mean_distances[labels, rivals])
    if grid_steps.any():  # Spread each grid point over its cell, so that it is not a mode.
        steps = _compute_distance_matrix(means * grid_steps) / mean_distances
        margins += steps[labels, rivals] * np.random.default_rng(0).uniform(-0.5, 0.5, len(labels))
    np.fill_diagonal(mean_distances, np.inf)
    return margins, nearest_means, mean_distances.argmin(axis=1).astype(np.int32)


def _multiply_rows(left: Any, right: Any) -> FloatArray:
    """Compute the inner product of each row of `left` with the same row of `right`."""
    is_dense = isinstance(left, np.ndarray)
    return np.asarray(np.vecdot(left, right) if is_dense else (left * right).sum(axis=1))


def _compute_distance_matrix(points: FloatArray) -> FloatArray:
    products = points @ points.T
    norms = products.diagonal()
    return np.asarray(np.sqrt(np.maximum(norms[:, None] + norms - 2 * products, 0)))


def _test_trend(
    margins: FloatArray, labels: LabelArray, fractions: FloatArray, counts: FloatArray
) -> FloatArray:
    """Compute Laplace's statistic for a density that rises from margin 0 to the mean margin, 1."""
    weights = fractions * counts[labels] * (margins <= 1)
    sums, totals = np.bincount(labels, weights * (margins - 0.5)), np.bincount(labels, weights)
    return np.asarray(np.where(counts > 1, sums * np.sqrt(12 / np.maximum(totals, 1)), 0))


def _test_empty_window(
    margins: FloatArray, labels: LabelArray, fractions: FloatArray, counts: FloatArray
) -> FloatArray:
    """Compute each cluster's signed root of the G statistic for equal density in two windows.

    One window surrounds the mean margin, and the other reaches from there to the boundary.
    Unlike the trend, it can be significant for a few rows, if they are close together.
    """
    offsets = margins - 1
    radii = np.clip(
        1.5 * np.sqrt(np.bincount(labels, fractions * offsets**2)), _MIN_WINDOW_RADIUS, 0.5
    )
    outer_counts = counts * np.bincount(labels, fractions * (offsets < -radii[labels]))
    inner_counts = counts * np.bincount(labels, fractions * (np.abs(offsets) <= radii[labels]))
    # The inner window is centered on its own rows, so one of them is no evidence.
    observed = np.array([np.maximum(inner_counts - 1, 0), outer_counts])
    expected = observed.sum(axis=0) * np.array([2 * radii, 1 - radii]) / (1 + radii)
    log_ratios = np.log(np.maximum(observed, 1e-150) / np.maximum(expected, 1e-150))
    g_statistics = np.maximum(2 * (observed * log_ratios).sum(axis=0), 0)
    return np.asarray(np.sign(observed[0] - expected[0]) * np.sqrt(g_statistics))
