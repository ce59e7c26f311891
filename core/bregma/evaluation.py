"""`evaluate` and `pair_scores`: metrics for labels from any source."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import FloatArray, LabelArray, copy_if_shared, validate_weights
from bregma.data.formats import (
    Condensed,
    Fingerprints,
    Items,
    convert_to_items,
    convert_to_numeric_rows,
)
from bregma.distances.bregman_transform import fit_space
from bregma.distances.pairwise import prepare_pairs, resolve_distance
from bregma.errors import InputError, Notice
from bregma.methods.kmeans.effort import check_seed
from bregma.metrics.agreement import Agreement, measure_agreement
from bregma.metrics.labels import validate_labels
from bregma.metrics.pairwise import PairScores, measure_pair_scores
from bregma.metrics.silhouette import estimate_silhouette_memory
from bregma.options.option_values import BREGMAN_DISTANCES, DistanceName
from bregma.results.partition import Partition, build_partition
from bregma.runtime.threads import count_available_cores, limit_blas_threads


@dataclass(frozen=True)
class Evaluation:
    """The scores of a labeling.

    Attributes
    ----------
    partition : Partition or None
        Centers and metrics of the labeled rows, with clusters in the sorted order of their labels.
        None for precomputed distances.
    pair_scores : PairScores or None
        None unless `silhouette` or `pairwise` was requested.
    agreement : Agreement or None
        None without `reference_labels`.
    notices : tuple of Notice
        Warnings about the input or the scores.
    """

    partition: Partition | None
    pair_scores: PairScores | None
    agreement: Agreement | None
    notices: tuple[Notice, ...]


def evaluate(
    data: Items,
    labels: ArrayLike,
    *,
    distance: DistanceName | None = None,
    p: float = 2.0,
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    reference_labels: ArrayLike | None = None,
    silhouette: bool = False,
    pairwise: bool = False,
    seed: int | None = 0,
    copy: bool = True,
) -> Evaluation:
    """Compute the metrics of a labeling.

    Parameters
    ----------
    data : array-like, sparse matrix, Fingerprints or Condensed
        The rows, of shape (row_count, column_count), or their precomputed distances.
    labels : array-like of shape (row_count,)
        Integers or strings. The integer -1 excludes a row.
    distance : str, optional
        The distance. By default "euclidean", or "tanimoto" for `Fingerprints`.
    p : float, default 2.0
        The order of "minkowski", at least 1.
    alpha : float, default 3.0
        The exponent of "norm_like", from 2 to 100.
    precision : array-like of shape (column_count, column_count), optional
        The inverse covariance of "mahalanobis". By default it is estimated from `data`.
    smoothing : float, default 0.0
        A constant that is added to every value.
    weights : array-like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 counts as three copies.
    reference_labels : array-like of shape (row_count,), optional
        Labels with which to measure agreement.
    silhouette : bool, default False
        Compute the silhouette, in quadratic time.
    pairwise : bool, default False
        Compute the pairwise distortions, in quadratic time.
    seed : int or None, default 0
        The seed of the silhouette's sample, above 50,000 rows.
    copy : bool, default True
        If False, the result may refer to `data`, which must then not be modified.

    Returns
    -------
    Evaluation
        The partition and the requested scores.

    Raises
    ------
    InputError
        If the input cannot be scored.
    """
    check_seed(seed)
    items, distance_name = convert_to_items(data), resolve_distance(data, distance)
    encoded_labels, row_weights = _validate_labels_and_weights(labels, weights, items.shape[0])
    agreement = None
    if reference_labels is not None:
        reference = validate_labels(reference_labels, len(encoded_labels), "reference_labels")
        has_both_labels = (row_weights > 0) & (reference >= 0)
        if not has_both_labels.any():
            raise InputError("bad_labels", "No row has both a label and a reference label.")
        agreement = measure_agreement(
            encoded_labels[has_both_labels],
            reference[has_both_labels],
            row_weights[has_both_labels],
        )
    scores, partition, space = None, None, None
    with limit_blas_threads():
        if (
            silhouette or pairwise or distance_name not in BREGMAN_DISTANCES
        ):  # It also checks the input.
            pairs = prepare_pairs(data, row_weights, distance, p, alpha, precision, smoothing)
            if silhouette or pairwise:
                scores = measure_pair_scores(
                    pairs, encoded_labels, row_weights, silhouette, pairwise, seed
                )
        if not isinstance(items, Condensed):
            rows = convert_to_numeric_rows(items) if isinstance(items, Fingerprints) else items
            if distance_name in BREGMAN_DISTANCES:
                space = fit_space(rows, row_weights, distance_name, alpha, precision, smoothing)
            if (encoded_labels < 0).any():
                if space:  # So that an error reports the row index of the input.
                    space.embed(space.smooth(rows))
                included_rows = np.flatnonzero(encoded_labels >= 0)
                rows, encoded_labels, row_weights = (
                    rows[included_rows],
                    encoded_labels[included_rows],
                    row_weights[included_rows],
                )
            elif copy and rows is items:
                rows = copy_if_shared(rows, data)
            partition = build_partition(rows, encoded_labels, row_weights, space)
    notices = (partition.notices if partition else ()) + (scores.notices if scores else ())
    return Evaluation(partition, scores, agreement, notices)


def pair_scores(
    data: Items,
    labels: ArrayLike,
    *,
    distance: DistanceName | None = None,
    p: float = 2.0,
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    silhouette: bool = True,
    pairwise: bool = True,
    seed: int | None = 0,
) -> PairScores:
    """Compute only the silhouette and the pairwise distortions of `evaluate`.

    Parameters
    ----------
    data : array-like, sparse matrix, Fingerprints or Condensed
        The rows, of shape (row_count, column_count), or their precomputed distances.
    labels : array-like of shape (row_count,)
        Integers or strings. The integer -1 excludes a row.
    distance : str, optional
        The distance. By default "euclidean", or "tanimoto" for `Fingerprints`.
    p : float, default 2.0
        The order of "minkowski", at least 1.
    alpha : float, default 3.0
        The exponent of "norm_like", from 2 to 100.
    precision : array-like of shape (column_count, column_count), optional
        The inverse covariance of "mahalanobis". By default it is estimated from `data`.
    smoothing : float, default 0.0
        A constant that is added to every value.
    weights : array-like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 counts as three copies.
    silhouette : bool, default True
        Compute the silhouette, in quadratic time.
    pairwise : bool, default True
        Compute the pairwise distortions, in quadratic time.
    seed : int or None, default 0
        The seed of the silhouette's sample, above 50,000 rows.

    Returns
    -------
    PairScores
        The requested scores.

    Raises
    ------
    InputError
        If the input cannot be scored.
    """
    check_seed(seed)
    items = convert_to_items(data)
    encoded_labels, row_weights = _validate_labels_and_weights(labels, weights, items.shape[0])
    with limit_blas_threads():
        pairs = prepare_pairs(data, row_weights, distance, p, alpha, precision, smoothing)
        return measure_pair_scores(pairs, encoded_labels, row_weights, silhouette, pairwise, seed)


def estimate_pair_scores_memory(data: Items) -> int:
    """Estimate the peak bytes beyond the input. Sparse rows are converted to dense."""
    row_count, column_count = convert_to_items(data).shape
    bytes_per_row = 40 * column_count + 120 + 400 * count_available_cores()
    return int(bytes_per_row * row_count + estimate_silhouette_memory(row_count) + 2**24)


def _validate_labels_and_weights(
    labels: ArrayLike, weights: ArrayLike | None, row_count: int
) -> tuple[LabelArray, FloatArray]:
    encoded_labels = validate_labels(labels, row_count)
    row_weights = validate_weights(weights, row_count) * (encoded_labels >= 0)
    if not row_weights.any():
        raise InputError("bad_weights", "Every labeled row has weight 0.")
    return encoded_labels, row_weights
