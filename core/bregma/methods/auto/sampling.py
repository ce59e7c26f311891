"""The sample on which clusters are chosen, and the extension of its labels to all rows."""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.data.duplicates import find_first_duplicates
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.methods.auto.vectors import VectorSource
from bregma.neighbors.k_nearest import query_k_nearest
from bregma.results.prototypes import find_nearest, select_prototypes
from bregma.runtime.progress import report_progress

BLOCK_SIZE = 32_768
_MIN_SPIKE_RATIO, _MIN_SPIKE_FRACTION = 10, 0.004
_MAX_POINT_COUNT = 16
_MAX_WEIGHT_RATIO = 1000
_MAX_KDTREE_COLUMN_COUNT = 3


class Sample(NamedTuple):
    """Sampled rows in random order. Repeated rows remain only where they measure density."""

    vectors: FloatArray  # (sample_size, column_count)
    first_copies: IndexArray  # (sample_size,), the first of the equal vectors
    indices: IndexArray  # the input rows that were sampled, with repeats
    positions: IndexArray  # for each of `indices`, its row of `vectors`
    has_only_repeats: bool  # a few points, each repeated many times, that form no lattice


def _sample_indices(weights: FloatArray, max_size: int, rng: np.random.Generator) -> IndexArray:
    """Sample rows in random order. With unequal `weights`, use systematic resampling."""
    row_count = len(weights)
    if weights.min() == weights.max() and (weights[0] <= 1 or row_count >= max_size):
        return rng.choice(row_count, min(row_count, max_size), replace=False)
    order = rng.permutation(row_count)
    # Without the bound, a few heavy rows would fill the sample.
    typical_weight = np.median(weights[weights > 0])
    totals = np.cumsum(np.minimum(weights[order] / typical_weight, _MAX_WEIGHT_RATIO))
    copy_count = totals[-1] * typical_weight / min(weights[weights > 0].min(), 1)
    size = round(min(copy_count, max_size))
    return rng.permutation(
        order[np.searchsorted(totals, (np.arange(size) + 0.5) * totals[-1] / size)]
    )


def _is_lattice(distinct: FloatArray) -> bool:
    """Decide whether `distinct` rows repeat because their columns are rounded."""
    gaps = np.diff(np.sort(distinct.T), axis=1)
    gap_counts = np.count_nonzero(gaps, axis=1)
    column_count = np.count_nonzero(gap_counts)
    if len(distinct) <= column_count + 1:  # The vertices of a simplex.
        return False
    if column_count == 1:
        return bool(np.quantile(gaps[gaps > 0], 0.6) < 1.01 * gaps[gaps > 0].min())
    return bool(gap_counts.max() < len(distinct) / 2)


def _is_isolated(point: FloatArray, distinct: FloatArray) -> bool:
    """Decide whether `point` is over twice as far from its fifth neighbor as that is from its."""
    rank, squares = min(5, len(distinct) - 1), []
    for _ in range(2):
        squared_distances = np.square(distinct - point).sum(axis=1)
        neighbor = squared_distances.argpartition(rank)[rank]
        point = distinct[neighbor]
        squares.append(squared_distances[neighbor])
    return bool(squares[0] > 4 * squares[1])


def draw_sample(
    source: VectorSource, weights: FloatArray, max_size: int, rng: np.random.Generator
) -> Sample:
    """Sample at most `max_size` rows, where a row of weight 3 counts as three copies.

    On a lattice the copies are the density. Elsewhere each group of copies would look like a tight
    cluster, so it is reduced to one row, unless it is large and far from the other rows.
    """
    indices = _sample_indices(weights, max_size, rng)
    vectors = source(indices) + 0.0  # The sum turns -0.0 into 0.0.
    first_copies, order = find_first_duplicates(vectors), np.arange(len(vectors))
    is_retained = first_copies == order
    distinct_count = int(np.count_nonzero(is_retained))
    if distinct_count == len(vectors) or _is_lattice(vectors[is_retained]):
        return Sample(vectors, first_copies, indices, order, distinct_count == 1)
    # Only copies in the input count here, or each heavy row would be a cluster.
    input_rows = np.unique(indices, return_index=True)[1]
    counts = np.bincount(first_copies[input_rows], minlength=len(vectors))[first_copies]
    min_count = _MIN_SPIKE_RATIO * np.median(counts[is_retained])
    is_spike = is_retained & (counts >= max(min_count, _MIN_SPIKE_FRACTION * len(input_rows)))
    distinct = vectors[is_retained]
    spikes = [row for row in np.flatnonzero(is_spike) if _is_isolated(vectors[row], distinct)]
    is_retained |= np.isin(first_copies, spikes)
    positions = (np.cumsum(is_retained) - 1)[first_copies]
    has_only_repeats = distinct_count <= min(_MAX_POINT_COUNT, math.isqrt(len(input_rows)))
    return Sample(
        vectors[is_retained], positions[is_retained], indices, positions, has_only_repeats
    )


def extend_labels(
    source: VectorSource, row_count: int, sample: Sample, labels: LabelArray, scales: FloatArray
) -> LabelArray:
    """Label all rows by the nearest row of `sample`, after dividing the columns by `scales`."""
    k = int(labels.max()) + 1
    if k == 1:
        return np.zeros(row_count, np.int32)
    all_labels = np.full(row_count, -1, np.int32)
    all_labels[sample.indices] = labels[sample.positions]
    remaining = np.flatnonzero(all_labels < 0)
    if not len(remaining):
        return all_labels
    points = sample.vectors / scales
    uses_kdtree = points.shape[1] <= _MAX_KDTREE_COLUMN_COUNT
    if not uses_kdtree:  # A scan needs few points to be fast.
        centers = np.array([points[labels == cluster].mean(axis=0) for cluster in range(k)])
        prototypes = select_prototypes(points, labels, centers, SQUARED_EUCLIDEAN)
        points, labels = (
            (prototypes.points, prototypes.labels)
            if prototypes
            else (centers, np.arange(k, dtype=np.int32))
        )
    for start in range(0, len(remaining), BLOCK_SIZE):
        report_progress(start / len(remaining))
        indices = remaining[start : start + BLOCK_SIZE]
        vectors = source(indices)
        vectors /= scales
        if uses_kdtree:
            all_labels[indices] = labels[query_k_nearest(points, vectors, 1).indices[:, 0]]
        else:
            all_labels[indices] = labels[find_nearest(vectors, points, SQUARED_EUCLIDEAN)[0]]
    return all_labels
