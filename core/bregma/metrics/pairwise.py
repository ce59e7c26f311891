"""The scores that need the distances between rows: the silhouette and the pairwise distortions."""

import itertools
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.errors import Notice
from bregma.metrics.silhouette import measure_silhouette
from bregma.runtime.progress import track_stage


@dataclass(frozen=True)
class PairScores:
    """Scores computed from pairwise distances. A score is None if not requested or undefined.

    Attributes
    ----------
    silhouette : float or None
        The weighted mean silhouette coefficient, from -1 to 1.
    silhouette_sample : int or None
        The number of rows scored, if the silhouette is estimated from a sample.
    pairwise_distortion : float or None
        The sum over clusters of the weighted distances of all pairs, divided by the cluster's
        weight.
    closest_pair_distortion : float or None
        The sum over clusters of the minimum distance, divided by the cluster's weight.
    notices : tuple of Notice
        The reason for each undefined or sampled score.
    """

    silhouette: float | None = None
    silhouette_sample: int | None = None
    pairwise_distortion: float | None = None
    closest_pair_distortion: float | None = None
    notices: tuple[Notice, ...] = ()


def measure_pair_scores(
    pairs: Pairs,
    labels: LabelArray,
    weights: FloatArray,
    silhouette: bool,
    pairwise: bool,
    seed: int | None,
) -> PairScores:
    """Compute the requested `PairScores`, excluding rows of zero weight or negative label."""
    included_rows = np.flatnonzero((weights > 0) & (labels >= 0))
    order = included_rows[np.argsort(labels[included_rows], kind="stable")]
    pairs, weights = pairs.select_rows(order), weights[order]
    boundaries = np.append(np.flatnonzero(np.diff(labels[order], prepend=-1)), len(order))
    with track_stage(0, 0.7 if pairwise else 1):
        scores = measure_silhouette(pairs, boundaries, weights, seed) if silhouette else None
    with track_stage(0.7 if silhouette else 0, 1):
        pairwise_distortion, closest_pair = (
            _compute_pair_distortions(pairs, boundaries, weights) if pairwise else (None, None)
        )
    score, sample_size, notices = scores or (None, None, ())
    return PairScores(score, sample_size, pairwise_distortion, closest_pair, notices)


def _compute_pair_distortions(
    pairs: Pairs, boundaries: IndexArray, weights: FloatArray
) -> tuple[float, float]:
    """Compute both distortions from within-cluster pairs, processing small clusters in batches."""
    labels = np.repeat(np.arange(len(boundaries) - 1), np.diff(boundaries))
    sums, row_minima = np.empty(len(labels)), np.empty(len(labels))
    batch_boundaries = np.unique(np.append(boundaries[labels[::256]], len(labels)))
    for start, stop in itertools.pairwise(batch_boundaries.tolist()):
        batch = slice(start, stop)
        with track_stage(start / len(labels), stop / len(labels)):
            sums[batch], row_minima[batch] = _reduce_later_distances(
                pairs.select_rows(np.arange(start, stop)), labels[batch], weights[batch]
            )
    row_minima[weights >= 2] = 0  # Such a row counts as duplicates.
    starts = boundaries[:-1]
    total_weights, min_distances = (
        np.add.reduceat(weights, starts),
        np.minimum.reduceat(row_minima, starts),
    )
    pairwise = np.add.reduceat(sums * weights, starts) / total_weights
    return float(pairwise.sum()), float(
        (min_distances / total_weights).sum(where=min_distances < np.inf)
    )


def _reduce_later_distances(pairs: Pairs, labels: IndexArray, weights: FloatArray) -> FloatArray:
    """Compute the weighted sum and minimum of each row's distances to later rows of its cluster."""
    row_count = len(pairs)

    def reduce_chunk(rows: IndexArray, start_column: int, chunk: FloatArray) -> FloatArray:
        # Past the chunk's own rows, only a change of cluster can exclude a column.
        mask_stop = rows[-1] + 1 if labels[rows[0]] == labels[-1] else row_count
        columns = np.arange(start_column, mask_stop)
        is_excluded = (columns <= rows[:, None]) | (labels[columns] != labels[rows, None])
        distances, masked_columns = chunk[:, : row_count - start_column], chunk[:, : len(columns)]
        masked_columns[is_excluded] = 0
        sums = distances @ weights[start_column:]
        masked_columns[is_excluded] = np.inf
        return np.array([sums, distances.min(axis=1)])

    return np.concatenate(
        map_distance_chunks(pairs, np.arange(row_count), reduce_chunk, upper_triangle=True), axis=1
    )
