"""The silhouette coefficient, exact or from a stratified sample, in linear memory."""

import itertools
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import (
    map_distance_chunks,
    map_with_progress,
    partition_triangle_rows,
)
from bregma.errors import Notice
from bregma.metrics.agreement import convert_weights_to_counts
from bregma.runtime.jit import kernel, reduction
from bregma.runtime.progress import suppress_progress
from bregma.runtime.threads import limit_threads

MAX_EXACT_ROWS = 50_000
"""Past this many rows, the silhouette is the mean over a sample of them."""

_MIN_SAMPLE_SIZE = 1_000
_MAX_ROW_RANGES = 16


class _Clusters(NamedTuple):
    """Rows sorted by cluster."""

    boundaries: IndexArray  # (k + 1,): the start of each cluster, then the row count
    labels: IndexArray
    row_weights: FloatArray
    total_weights: FloatArray


class _RowDistances(NamedTuple):
    """Accumulators of each row's distances, each of shape (row_count,)."""

    within: FloatArray  # their sum over its own cluster
    nearest: FloatArray  # their minimum mean over another cluster


def measure_silhouette(
    pairs: Pairs, boundaries: IndexArray, weights: FloatArray, seed: int | None
) -> tuple[float | None, int | None, tuple[Notice, ...]]:
    """Compute the mean silhouette, the sample size if sampled, and notices.

    The rows of `pairs` are sorted by cluster, and `boundaries` has shape (k + 1,).
    """
    row_count, row_weights = len(pairs), convert_weights_to_counts(weights)
    total_weights = np.add.reduceat(row_weights, boundaries[:-1])
    if len(total_weights) == 1 or (total_weights <= 1).all():
        reason = "silhouette needs at least two clusters, and one with more than one row."
        return None, None, (Notice("undefined_score", reason),)
    clusters = _Clusters(
        boundaries,
        np.repeat(np.arange(len(total_weights)), np.diff(boundaries)),
        row_weights,
        total_weights,
    )
    if row_count <= MAX_EXACT_ROWS:
        scores = _compute_coefficients(
            clusters, _compute_all_row_distances(pairs, clusters), np.arange(row_count)
        )
        return float(scores @ row_weights / row_weights.sum()), None, ()
    rows, sample_weights = _sample_stratified(clusters, seed)
    row_distances = _allocate_row_distances(row_count)
    map_distance_chunks(
        pairs, rows, lambda *chunk: _accumulate_rows(clusters, False, row_distances, *chunk)
    )
    message = (
        f"silhouette is estimated from a stratified sample of {len(rows):,} of {row_count:,} rows, "
        "each measured against all rows."
    )
    value = float(
        _compute_coefficients(clusters, row_distances, rows) @ sample_weights / sample_weights.sum()
    )
    return value, len(rows), (Notice("sampled_score", message),)


def estimate_silhouette_memory(row_count: int) -> int:
    """Estimate the bytes of the accumulators, for up to three parts of each row range."""
    return 3 * _MAX_ROW_RANGES * 24 * min(row_count, MAX_EXACT_ROWS)


def _allocate_row_distances(row_count: int) -> _RowDistances:
    return _RowDistances(np.zeros(row_count), np.full(row_count, np.inf))


def _compute_coefficients(
    clusters: _Clusters, row_distances: _RowDistances, rows: IndexArray
) -> FloatArray:
    other_weights = clusters.total_weights[clusters.labels[rows]] - 1
    within, between = (
        row_distances.within[rows] / np.where(other_weights > 0, other_weights, 1),
        row_distances.nearest[rows],
    )
    denominators = np.maximum(within, between)
    is_defined = (other_weights > 0) & (denominators > 0)
    scores: FloatArray = np.where(is_defined, between - within, 0) / np.where(
        is_defined, denominators, 1
    )
    return scores


def _compute_all_row_distances(pairs: Pairs, clusters: _Clusters) -> _RowDistances:
    """Compute each pair's distance once, and accumulate it for both of its rows."""
    row_count, boundaries, labels = len(pairs), clusters.boundaries, clusters.labels
    total = _allocate_row_distances(row_count)
    # Each row range is split into its complete clusters and the partial ones at its ends.
    starts = np.array(
        [
            row_range.start
            for row_range in partition_triangle_rows(row_count, max_ranges=_MAX_ROW_RANGES)
        ]
    )
    part_boundaries = np.unique(
        [*starts, *boundaries[labels[starts]], *boundaries[labels[starts] + 1], row_count]
    )
    parts = list(itertools.pairwise(part_boundaries.tolist()))

    def measure_part(part: tuple[int, int]) -> tuple[_RowDistances, FloatArray]:
        row_distances, sums = _allocate_row_distances(row_count), np.zeros(row_count)

        def accumulate_chunk(rows: IndexArray, start_column: int, chunk: FloatArray) -> None:
            _accumulate_rows(clusters, True, total, rows, start_column, chunk)
            _accumulate_columns(
                clusters, labels[part[0]], row_distances, sums, rows, start_column, chunk
            )

        with limit_threads(1), suppress_progress():
            map_distance_chunks(pairs, np.arange(*part), accumulate_chunk, upper_triangle=True)
        return row_distances, sums

    # The last cluster of each part is pending, as it may continue in the next part.
    pending_sums = np.zeros(row_count)
    for (_, stop), (row_distances, sums) in zip(
        parts, map_with_progress(measure_part, parts), strict=True
    ):
        np.add(total.within, row_distances.within, out=total.within)
        np.minimum(total.nearest, row_distances.nearest, out=total.nearest)
        pending_sums += sums
        if stop == boundaries[labels[stop - 1] + 1]:
            _finalize_cluster(clusters, labels[stop - 1], total, pending_sums)
    return total


@kernel
def _accumulate_rows(
    clusters: _Clusters,
    only_later: bool,
    row_distances: _RowDistances,
    rows: IndexArray,
    start_column: int,
    chunk: FloatArray,
) -> None:
    boundaries, labels, row_weights, total_weights = clusters
    for chunk_row in range(len(rows)):
        row, nearest = rows[chunk_row], np.inf
        start = row + 1 if only_later else 0
        for cluster in range(labels[row] if only_later else 0, len(total_weights)):
            total = _compute_weighted_sum(
                chunk[chunk_row], start_column, row_weights, start, boundaries[cluster + 1]
            )
            if cluster == labels[row]:
                row_distances.within[row] = total
            else:
                nearest = min(nearest, total / total_weights[cluster])
            start = boundaries[cluster + 1]
        row_distances.nearest[row] = nearest


@reduction
def _compute_weighted_sum(
    distances: FloatArray, start_column: int, row_weights: FloatArray, start: int, stop: int
) -> float:
    total = 0.0
    for other in range(start, stop):
        total += distances[np.uint64(other - start_column)] * row_weights[np.uint64(other)]
    return total


@kernel
def _accumulate_columns(
    clusters: _Clusters,
    first_cluster: int,
    row_distances: _RowDistances,
    sums: FloatArray,
    rows: IndexArray,
    start_column: int,
    chunk: FloatArray,
) -> None:
    """Add `chunk` to `sums`, the distances from the current cluster's rows to each later row."""
    for chunk_row in range(len(rows)):
        row = rows[chunk_row]
        cluster, row_weight = clusters.labels[row], clusters.row_weights[row]
        if cluster > first_cluster and row == clusters.boundaries[cluster]:
            _finalize_cluster(clusters, cluster - 1, row_distances, sums)
        later_sums, distances = sums[row + 1 :], chunk[chunk_row, row + 1 - start_column :]
        for other in range(len(later_sums)):
            later_sums[other] += row_weight * distances[other]


@kernel
def _finalize_cluster(
    clusters: _Clusters, cluster: int, row_distances: _RowDistances, sums: FloatArray
) -> None:
    """Transfer the `sums` of a complete `cluster` to `row_distances`, and reset them."""
    start, stop = clusters.boundaries[cluster], clusters.boundaries[cluster + 1]
    for row in range(start, stop):
        row_distances.within[row] += sums[row]
        sums[row] = 0.0
    later_sums, nearest, inverse_weight = (
        sums[stop:],
        row_distances.nearest[stop:],
        1 / clusters.total_weights[cluster],
    )
    for row in range(len(later_sums)):
        mean, later_sums[row] = later_sums[row] * inverse_weight, 0.0
        nearest[row] = mean if mean < nearest[row] else nearest[row]


def _sample_stratified(clusters: _Clusters, seed: int | None) -> tuple[IndexArray, FloatArray]:
    """Sample rows from every cluster in proportion to weight. Return indices and weights."""
    _, labels, row_weights, total_weights = clusters
    sample_size = max(_MIN_SAMPLE_SIZE, MAX_EXACT_ROWS**2 // len(row_weights))
    sample_counts = np.ceil(sample_size * total_weights / total_weights.sum()).astype(np.int64)
    strata = np.repeat(np.arange(len(total_weights)), sample_counts)
    stratum_offsets = np.arange(len(strata)) - (np.cumsum(sample_counts) - sample_counts)[strata]
    # Each cluster spans one unit, which its samples divide evenly.
    cumulative_weights = np.cumsum(row_weights / total_weights[labels])
    thresholds = (
        strata
        + (stratum_offsets + np.random.default_rng(seed).random(len(strata)))
        / sample_counts[strata]
    )
    sampled_rows = np.minimum(
        cumulative_weights.searchsorted(thresholds, side="right"), len(row_weights) - 1
    )
    rows, inverse_indices = np.unique(sampled_rows, return_inverse=True)
    return rows, np.bincount(inverse_indices, (total_weights / sample_counts)[strata]).astype(
        np.float64
    )
