"""`k_means`: input validation, the search for centers and construction of the partition."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bregma.assignment.assignment_state import AssignmentSource, AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import (
    FloatArray,
    MatrixLike,
    Rows,
    convert_to_dense,
    convert_to_matrix,
    convert_to_rows,
    copy_if_shared,
    make_read_only,
    validate_weights,
)
from bregma.distances.bregman_transform import Space, fit_space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.divergences import ErrorHints
from bregma.errors import InputError, Notice
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.k_search import find_k_and_centers
from bregma.methods.kmeans.lloyd import LloydResult, TooFewRowsError, run_lloyd
from bregma.methods.kmeans.one_column import find_best_centers
from bregma.metrics.center_scores import EUCLIDEAN, compute_cluster_means
from bregma.metrics.k_selection import ClusterTendency, KScore
from bregma.options.option_values import BregmanDistance, Effort
from bregma.results.partition import Fit, Partition, number_clusters_by_size
from bregma.results.predictor import CenterPredictor
from bregma.runtime.progress import report_progress
from bregma.runtime.threads import limit_blas_threads

_CENTER_REMEDIES = ErrorHints(
    "replace it with a positive value", "rescale the centers and the data"
)


def k_means(
    data: MatrixLike,
    k: int | None = None,
    *,
    distance: BregmanDistance | Space = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    order: float = 1.0,
    effort: Effort = "balanced",
    seed: int | None = 0,
    initial_centers: ArrayLike | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    k_min: int = 1,
    k_max: int | None = None,
    history: bool = False,
    exact: bool = True,
    copy: bool = True,
) -> Partition:
    """Find k centers that minimize Σ weight·D(row, nearest center)**order.

    Greedy k-means++ seeding and center swaps run on a coreset, then Lloyd's algorithm on all rows.
    Each label is the exact nearest center.

    Parameters
    ----------
    data : array_like or sparse matrix of shape (row_count, column_count)
        The rows.
    k : int, optional
        The number of clusters. Without it or `initial_centers`, it is selected automatically.
    distance : str or Space, default "euclidean"
        The Bregman divergence D. A model's `Space` also fixes `alpha`, `precision` and `smoothing`.
    alpha : float, default 3.0
        The exponent of ``distance="norm_like"``.
    precision : array_like of shape (column_count, column_count), optional
        The matrix of ``distance="mahalanobis"``. By default, the inverse covariance of `data`.
    smoothing : float, default 0.0
        A constant added to every value, for divergences that need positive values.
    weights : array_like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 acts as three copies.
    order : float, default 1.0
        The exponent of D in the loss, from 0.5 to 16.
    effort : {"fast", "balanced", "thorough"}, default "balanced"
        The search budget.
    seed : int or None, default 0
        The random seed. With None, results differ between calls.
    initial_centers : array_like of shape (k, column_count), optional
        Run only Lloyd's algorithm, from these centers, and retain their numbering.
        Otherwise cluster 0 is the largest.
    max_iterations : int, optional
        The maximum number of iterations of each Lloyd run on all rows.
    tolerance : float, optional
        Stop when an iteration lowers the loss by at most this fraction; 0 runs until no label
        changes. By default it depends on `effort`.
    k_min : int, default 1
        The minimum k, if k is selected automatically.
    k_max : int, optional
        The maximum k, if k is selected automatically. By default √row_count, from 10 to 128.
    history : bool, default False
        Whether to record the loss after each assignment of the final run.
    exact : bool, default True
        Whether one column gets the exact optimum, which takes about 200 bytes a row.
    copy : bool, default True
        If False, the result may share memory with `data`, which must then not be modified.

    Returns
    -------
    Partition
        The labels, of shape (row_count,), the centers, of shape (k, column_count), and scores.

    Raises
    ------
    InputError
        If the data or an option is invalid, or there are fewer than `k` distinct rows.
    """
    options = SearchOptions(effort, seed, max_iterations, tolerance, history, exact)
    input_data, data = data, convert_to_rows(data)
    row_weights = validate_weights(weights, data.shape[0])
    with limit_blas_threads():
        space = (
            distance
            if isinstance(distance, Space)
            else fit_space(data, row_weights, distance, alpha, precision, smoothing)
        )
        objective = Objective(space.divergence, space.is_spherical, float(order))
        data = space.smooth_and_convert(data)
        rows = space.embed(data, order)
        start_centers = (
            None
            if initial_centers is None
            else embed_initial_centers(space, initial_centers, data.shape[1])
        )
        selection = slice(None) if weights is None or row_weights.all() else row_weights > 0
        weighted_rows = rows if isinstance(selection, slice) else rows[selection]
        shard = AssignmentState(weighted_rows, row_weights[selection], space.divergence)
        result, k_scores, tendency = run_k_means(
            shard, space, objective, options, k, start_centers, k_min, k_max
        )
        k, labels = len(result.centers), shard.labeled_rows.labels
        del shard  # Its bounds and rounded rows are as large as the data.
        numbering = np.arange(k, dtype=np.int32)
        if weighted_rows is not rows:
            labels = CenterPredictor(space, result.centers, numbering).assign_embedded(rows).labels
            labels = labels.copy()  # A read-only array would compile the kernels again.
        if start_centers is None:
            numbering = number_clusters_by_size(labels, k)
        labels, center_order = numbering.take(labels), np.argsort(numbering)
        if copy:  # After the search, so that the copy does not add to its peak memory.
            retained = copy_if_shared(data, input_data)
            rows, data = (retained if rows is data else rows), retained
        labeled_rows = LabeledRows(rows, row_weights, labels, k)
        labeled_input = LabeledRows(data, row_weights, labels, k)
        fit = Fit(
            space,
            objective,
            labeled_rows,
            result.centers[center_order],
            result.losses[center_order],
            numbering,
        )
        return Partition(
            make_read_only(labels),
            make_read_only(restore_centers(fit, labeled_input)),
            labeled_input,
            fit,
            result.iterations,
            result.converged,
            result.history,
            k_scores,
            space.notices + build_convergence_notices(result),
            cluster_tendency=tendency,
        )


def restore_centers(fit: Fit, data: LabeledRows) -> FloatArray:
    """Return the centers in the units of `data`."""
    whitening = fit.space.whitening
    if whitening is None or not np.any(whitening.discarded):
        return fit.space.restore_centers(fit.centers)
    # The columns are dependent, if only relative to an outlier, so `forward` has no inverse.
    offsets = fit.centers - compute_cluster_means(fit.labeled_rows, EUCLIDEAN)[0]
    return compute_cluster_means(data, EUCLIDEAN)[0] + offsets @ whitening.backward


def run_k_means(
    source: AssignmentSource,
    space: Space,
    objective: Objective,
    options: SearchOptions,
    k: int | None,
    start_centers: FloatArray | None,
    k_min: int,
    k_max: int | None,
) -> tuple[LloydResult, tuple[KScore, ...], ClusterTendency | None]:
    """Run Lloyd's algorithm from `start_centers`, or search for centers and, if None, for `k`.

    The history and the scores are in the user's units, and `source` retains the labels.
    """
    scores: list[KScore] = []
    tendency = None
    if start_centers is not None:
        check_center_count(start_centers, k)
        result = run_lloyd(
            source,
            objective,
            start_centers,
            options.get_stopping_rule(0.0 if objective.order == 1 else 1e-9),
        )
    elif k is None:
        result, scores, tendency = find_k_and_centers(source, objective, k_min, k_max, options)
    elif not isinstance(k, int | np.integer) or k < 1:
        raise InputError("bad_option", f"k must be a positive integer; got {k}.")
    else:
        if isinstance(source, AssignmentState):
            require_distinct_rows(source.rows, k)
        result = find_best_centers(source, objective, int(k), options)
    report_progress(1)
    factor = space.loss_factor**objective.order
    if not np.isfinite(result.loss):
        raise InputError("magnitude", "The distortion overflows; rescale the data or the weights.")
    return (
        replace(result, history=tuple(loss * factor for loss in result.history)),
        tuple(replace(score, distortion=score.distortion * factor) for score in scores),
        tendency,
    )


def check_center_count(centers: FloatArray, k: int | None) -> None:
    """Reject initial `centers` that contradict `k`."""
    if k not in (None, len(centers)):
        raise InputError("bad_option", f"k is {k}, but initial_centers has {len(centers)} rows.")


def embed_initial_centers(
    space: Space, initial_centers: ArrayLike, column_count: int
) -> FloatArray:
    """Validate and embed `initial_centers`, which, like returned centers, are not smoothed."""
    centers = convert_to_matrix(initial_centers, "initial_centers")
    if centers.shape[1] != column_count:
        raise InputError(
            "bad_initial_centers",
            f"initial_centers has {centers.shape[1]} columns, but the data has {column_count}.",
        )
    try:
        return convert_to_dense(space.embed(centers, 1, _CENTER_REMEDIES)).copy()
    except InputError as error:
        raise InputError("bad_initial_centers", f"In initial_centers, {error}") from None


def build_convergence_notices(result: LloydResult) -> tuple[Notice, ...]:
    if result.converged:
        return ()
    message = (
        f"Labels were still changing after {result.iterations} iterations; raise max_iterations."
    )
    return (Notice("not_converged", message),)


def require_distinct_rows(rows: Rows, k: int) -> None:
    """Raise if `rows` has under `k` distinct rows, which Lloyd's algorithm detects only slowly."""
    if k < 16 and k <= rows.shape[0]:
        return
    direction = np.random.default_rng(0).random((rows.shape[1], 1))
    for subset in (rows[: 4 * k], rows):
        # Equal rows have equal projections. Unequal ones rarely do, so those are compared in full.
        if len(np.unique(np.asarray(subset @ direction))) >= k:
            return
    if isinstance(rows, np.ndarray):
        distinct_count = len(np.unique((rows + 0.0).view(f"V{8 * rows.shape[1]}")))
    else:
        row_ranges = zip(rows.indptr[:-1], rows.indptr[1:], strict=True)
        distinct_count = len(
            {(rows.indices[a:b].tobytes(), rows.data[a:b].tobytes()) for a, b in row_ranges}
        )
    if distinct_count < k:
        raise TooFewRowsError(k, distinct_count)
