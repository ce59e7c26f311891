"""Merging of layout basins that the original rows do not separate.

A layout can show gaps where the data has none, so it only proposes clusters.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bregma.methods.auto.principal_components import remove_extreme_rows
from bregma.runtime.threads import limit_blas_threads

# Rejects cuts along one discrete column of many, which show a valley but cross many edges.
_MAX_CONDUCTANCE = 0.25
_MIN_VALLEY_SCORE = 2.0
_ROWS_PER_RANDOM_GAP = 20
_FOLD_COUNT = 5
_WINDOW_COUNT = 13


def merge_unseparated_basins(
    rows: NDArray[np.float32], neighbors: NDArray[np.int64], basins: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Merge `basins` until each is separated from the one with which it shares the most edges.

    Two are separated if their cut in the graph `neighbors`, of shape (row_count, neighbor_count),
    has a low conductance and `rows`, of shape (row_count, column_count), have a density valley
    between them. Pairs are merged by decreasing conductance. Labels are consecutive from 0.
    """
    labels, basin_count = basins.copy(), int(basins.max()) + 1
    edge_keys = (labels[:, None] * basin_count + labels[neighbors]).ravel()
    cuts = np.bincount(edge_keys, minlength=basin_count**2).reshape(basin_count, basin_count)
    cuts += cuts.T
    volumes = cuts.sum(axis=1)
    np.fill_diagonal(cuts, 0)
    # The layout cuts at the widest of many random gaps, and the maximum of m z-scores is about
    # sqrt(2 ln m).
    gap_count = max(1, len(rows) / _ROWS_PER_RANDOM_GAP)
    min_score = max(_MIN_VALLEY_SCORE, math.sqrt(2 * math.log(gap_count)))

    @cache  # A merge increases total_volume, which invalidates the pair's entry.
    def has_valley(first: int, second: int, total_volume: int) -> bool:
        score = compute_valley_score(rows[labels == first], rows[labels == second])
        return score > min_score

    def find_unseparated_pair() -> tuple[int, int] | None:
        sources = np.flatnonzero(cuts.any(axis=1))
        targets = cuts[sources].argmax(axis=1)
        conductances = cuts[sources, targets] / np.minimum(volumes[sources], volumes[targets])
        for index in np.argsort(-conductances, kind="stable"):
            first, second = sorted((sources[index], targets[index]))
            if conductances[index] > _MAX_CONDUCTANCE or not has_valley(
                first, second, volumes[first] + volumes[second]
            ):
                return first, second
        return None

    with limit_blas_threads():
        while pair := find_unseparated_pair():
            first, second = pair
            labels[labels == second] = first
            volumes[first] += volumes[second]
            cuts[first] += cuts[second]
            cuts[:, first] += cuts[:, second]
            cuts[second] = cuts[:, second] = cuts[first, first] = 0
    return np.unique(labels, return_inverse=True)[1]


def compute_valley_score(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """Compute the z-score of the deepest density valley between two sets of rows.

    Rows are projected on Fisher's discriminant and counted in windows between the two medians.
    Under a unimodal density, no window expects fewer rows than a window on each side of it.
    """
    if min(len(first), len(second)) < _FOLD_COUNT:
        return 0.0
    groups = [remove_extreme_rows(group.astype(np.float64)) for group in (first, second)]
    projections = _project_on_discriminant(*groups)
    low, high = sorted(np.median(projection) for projection in projections)
    values = np.sort(np.concatenate(projections))
    centers, radius = np.linspace(low, high, _WINDOW_COUNT), (high - low) / 6
    counts = np.searchsorted(values, centers + radius) - np.searchsorted(values, centers - radius)
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return float(((peaks - counts) / np.sqrt(np.maximum(peaks + counts, 1))).max())


def _project_on_discriminant(*groups: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Project two groups on a shrunk linear discriminant that maps their means to 0 and 1.

    Each fold is projected on the other folds' discriminant: in many dimensions, a direction
    fitted to the same rows would separate any two groups.
    """
    column_count = groups[0].shape[1]
    shrinkage = column_count / (column_count + min(map(len, groups)))
    projections = [np.zeros(len(group)) for group in groups]
    for fold in range(_FOLD_COUNT):
        held_out = slice(fold, None, _FOLD_COUNT)
        training = [np.delete(group, held_out, axis=0) for group in groups]
        origin = training[0].mean(axis=0)
        difference = training[1].mean(axis=0) - origin
        covariance = np.atleast_2d(np.cov(training[0].T) + np.cov(training[1].T))
        ridge = shrinkage * (np.trace(covariance) or 1) / column_count * np.eye(column_count)
        direction = np.linalg.solve((1 - shrinkage) * covariance + ridge, difference)
        direction /= direction @ difference or 1
        for projection, group in zip(projections, groups, strict=True):
            projection[held_out] = (group[held_out] - origin) @ direction
    return projections
