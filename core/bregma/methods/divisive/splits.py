"""The two algorithms that split a cluster. Each returns labels, all 0 if the rows are equal."""

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, LabelArray, Rows
from bregma.distances.whitening import compute_weighted_scatter
from bregma.methods.divisive.bisection import bisect_rows
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.lloyd import TooFewRowsError
from bregma.methods.kmeans.search import find_centers
from bregma.metrics.center_scores import EUCLIDEAN

_MAX_DENSE_EIGH_COLUMNS = 128
# For each effort: the minimum row count at which `bisect_rows` is used, and its tolerance.
_BISECTION_SETTINGS = {"fast": (2, 1e-4), "balanced": (500, 1e-6), "thorough": (np.inf, 0)}


def split_by_k_means(
    rows: Rows, weights: FloatArray, objective: Objective, branches: int, options: SearchOptions
) -> LabelArray:
    """Label `rows` with `branches` clusters, or with fewer if fewer rows are distinct."""
    if isinstance(rows, np.ndarray) and branches == 2 and objective == EUCLIDEAN:
        min_rows, tolerance = _BISECTION_SETTINGS[options.effort]
        if (
            len(rows) >= min_rows
            and options.max_iterations is None
            and options.tolerance is None
            and (sides := bisect_rows(rows, weights, tolerance, options.seed)) is not None
        ):
            return sides
    shard = AssignmentState(rows, weights, objective.divergence)
    try:
        find_centers(shard, objective, min(branches, len(weights)), options)
    except TooFewRowsError as error:
        return split_by_k_means(rows, weights, objective, error.distinct_count, options)
    return shard.labeled_rows.labels


def split_by_scatter(rows: Rows, weights: FloatArray) -> LabelArray:
    """Bisect `rows` along the principal axis, at the threshold that leaves the least scatter."""
    total_weight = weights.sum()
    mean = np.asarray(weights @ rows / total_weight)
    if isinstance(rows, np.ndarray):
        rows = rows - mean
        mean = weights @ rows / total_weight
    # The axis has either sign. A row-by-row sum gives equal rows equal projections.
    axis = _compute_principal_axis(rows, weights, mean)
    projections = np.asarray(
        np.einsum("ij,j->i", rows, axis) if isinstance(rows, np.ndarray) else rows @ axis
    )
    order = np.argsort(projections)
    left_weights, right_weights = (
        np.cumsum(weights[order])[:-1],
        np.cumsum(weights[order[::-1]])[-2::-1],
    )
    gains = _compute_prefix_squared_norms(rows[order], weights[order], mean)[:-1] * (
        1 / left_weights + 1 / right_weights
    )
    gains[np.diff(projections[order]) == 0] = -1
    return np.asarray(projections > projections[order[np.argmax(gains)]], np.int32)


def _compute_principal_axis(rows: Rows, weights: FloatArray, mean: FloatArray) -> FloatArray:
    column_count = len(mean)
    if isinstance(rows, np.ndarray) and column_count <= _MAX_DENSE_EIGH_COLUMNS:
        scatter = compute_weighted_scatter(rows, weights, mean)
        # Normalized, so that the result is independent of the data's scale.
        return np.linalg.eigh(scatter / (scatter.trace() or 1))[1][:, -1].astype(np.float64)
    if column_count == 1:
        return np.ones(1)
    from scipy.sparse.linalg import LinearOperator, eigsh  # Slow to import.

    def multiply_by_scatter(vector: FloatArray) -> FloatArray:
        weighted_projections = weights * (rows @ vector - mean @ vector)
        return np.asarray(weighted_projections @ rows - weighted_projections.sum() * mean)

    start = np.random.default_rng(0).standard_normal(column_count)
    scale = np.abs(multiply_by_scatter(start)).max()
    if not scale:
        return start
    operator = LinearOperator(
        (column_count, column_count), lambda v: multiply_by_scatter(v) / scale, dtype=float
    )
    return np.asarray(eigsh(operator, 1, v0=start, tol=1e-12, rng=0)[1][:, 0])


def _compute_prefix_squared_norms(rows: Rows, weights: FloatArray, mean: FloatArray) -> FloatArray:
    """Return ‖Σ w·(x − mean)‖² over each prefix of `rows`, which is overwritten."""
    if isinstance(rows, np.ndarray):
        rows -= mean
        rows *= weights[:, None]
        np.cumsum(rows, axis=0, out=rows)
        return np.asarray(np.einsum("ij,ij->i", rows, rows))
    # Adding v to a column's prefix sum, which becomes s, adds v·(2s − v) to the squared norm.
    weighted_columns = rows.tocsc()
    weighted_columns.data *= weights[weighted_columns.indices]
    prefix_sums = np.cumsum(weighted_columns.data)
    prefix_sums -= np.repeat(
        np.append(0, prefix_sums)[weighted_columns.indptr[:-1]], np.diff(weighted_columns.indptr)
    )
    increments = np.bincount(
        weighted_columns.indices,
        weighted_columns.data * (2 * prefix_sums - weighted_columns.data),
        len(weights),
    )
    prefix_weights, prefix_projections = (
        np.cumsum(weights),
        np.cumsum(weights * np.asarray(rows @ mean)),
    )
    return np.asarray(
        np.maximum(
            np.cumsum(increments)
            - prefix_weights * (2 * prefix_projections - prefix_weights * (mean @ mean)),
            0,
        )
    )
