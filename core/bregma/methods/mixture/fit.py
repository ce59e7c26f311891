"""Fitting a mixture to arrays."""

from dataclasses import replace

import numpy as np

from bregma.data.arrays import FloatArray, LabelArray, Rows, convert_to_dense, validate_weights
from bregma.distances.bregman_transform import Space
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.mixture.bregman import BregmanFamily
from bregma.methods.mixture.em import Family, MixtureFit
from bregma.methods.mixture.gaussian import GaussianFamily
from bregma.methods.mixture.search import MixtureSelection, find_mixture, select_mixture
from bregma.options.methods.mixture import Covariance
from bregma.options.option_values import Effort
from bregma.results.mixture_predictor import compute_posterior
from bregma.results.partition import number_clusters_by_size
from bregma.runtime.threads import limit_blas_threads


def fit_gaussian_mixture(
    rows: FloatArray,
    k: int,
    *,
    weights: FloatArray | None = None,
    covariance: Covariance = "full",
    effort: Effort = "balanced",
    seed: int | None = 0,
    initial_labels: LabelArray | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
) -> MixtureFit:
    """Fit k Gaussians by expectation-maximization (EM).

    Parameters
    ----------
    rows : ndarray of shape (row_count, column_count)
        Finite, contiguous float64 values.
    k : int
        The number of components, at most the number of distinct rows.
    weights : ndarray of shape (row_count,), optional
        A weight acts as that many copies of its row.
    covariance : {"full", "tied", "diagonal", "spherical"}, default "full"
    effort : {"fast", "balanced", "thorough"}, default "balanced"
        Bounds the number of starts. "fast" has one.
    seed : int or None, default 0
    initial_labels : ndarray of shape (row_count,), optional
        The only start, in place of k-means. Each of 0 to k − 1 needs a row of positive weight.
    max_iterations : int, optional
    tolerance : float, optional
        The gain in mean log-likelihood below which EM stops.

    Returns
    -------
    MixtureFit
        With components numbered by decreasing size. The last ones may have no rows.
    """
    search = SearchOptions(effort, seed, max_iterations, tolerance)
    row_weights = validate_weights(weights, len(rows))
    return fit_mixture(rows, row_weights, Space(), covariance, k, search, initial_labels).fit


def fit_mixture(
    rows: Rows,
    weights: FloatArray,
    space: Space,
    covariance: Covariance | None,
    k: int | tuple[int, int],
    search: SearchOptions,
    initial_labels: LabelArray | None = None,
) -> MixtureSelection:
    """Fit Gaussians, or without `covariance` Bregman components, to `rows` embedded in `space`.

    If `k` is a pair of inclusive bounds, it is selected by BIC.
    """
    is_counted = slice(None) if weights.all() else weights > 0
    counted_rows = rows if isinstance(is_counted, slice) else rows[is_counted]
    family: Family
    if covariance:
        dense_rows = convert_to_dense(counted_rows)
        family = GaussianFamily(dense_rows, weights[is_counted], covariance, isinstance(k, tuple))
    else:
        family = BregmanFamily(counted_rows, weights[is_counted], space)
    with limit_blas_threads():
        if isinstance(k, tuple):
            selection = select_mixture(family, *k, search)
        else:
            start = None if initial_labels is None else initial_labels[is_counted].astype(np.int32)
            selection = MixtureSelection(find_mixture(family, k, search, start))
        mixture, labels = selection.fit.mixture, selection.fit.labels
        if counted_rows is not rows:
            labels = compute_posterior(rows, mixture, space).labels
        numbering = number_clusters_by_size(labels, len(mixture.centers))
        if (np.diff(numbering) < 0).any():
            # A tie goes to the first component, so the labels are recomputed in the new order.
            mixture = mixture.select_components(np.argsort(numbering).astype(np.int32))
            if counted_rows is rows:
                labels = family.run_expectation(mixture, numbering[labels])[0].labels
            else:
                labels = compute_posterior(rows, mixture, space).labels
    return selection._replace(fit=replace(selection.fit, mixture=mixture, labels=labels))
