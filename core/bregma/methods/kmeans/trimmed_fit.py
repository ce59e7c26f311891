"""`trim`: input validation, trimmed k-means and the construction of its result."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import (
    BoolArray,
    FloatArray,
    LabelArray,
    Rows,
    make_read_only,
    validate_weights,
)
from bregma.distances.bregman_transform import Space, fit_space
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError
from bregma.methods.center_partition import build_center_partition
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.fit import (
    build_convergence_notices,
    check_center_count,
    embed_initial_centers,
)
from bregma.methods.kmeans.lloyd import TooFewRowsError
from bregma.methods.kmeans.trimming import find_trimmed_centers, trim_rows
from bregma.options.option_values import BregmanDistance, Effort
from bregma.results.partition import Partition, number_clusters_by_size
from bregma.results.predictor import CenterPredictor
from bregma.results.trimmed_predictor import TrimmedPredictor
from bregma.runtime.threads import limit_blas_threads

# A divergence may round differently for the same row in sparse and in dense input.
_THRESHOLD_MARGIN = 1e-9


class TrimmedFit(NamedTuple):
    """`labels` has -1 for the trimmed rows, and `partition` covers the others."""

    labels: LabelArray
    partition: Partition
    predictor: TrimmedPredictor


def fit_trimmed_k_means(
    data: Rows,
    trim: float,
    *,
    k: int | None = None,
    distance: BregmanDistance | Space = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: FloatArray | None = None,
    order: float = 1.0,
    effort: Effort = "balanced",
    seed: int = 0,
    initial_centers: ArrayLike | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    history: bool = False,
) -> TrimmedFit:
    """Minimize the distortion of `data`, of shape (n, d), less the fraction `trim` of its weight.

    The other parameters are those of `k_means`; `k` or `initial_centers` is required.
    """
    options = SearchOptions(effort, seed, max_iterations, tolerance)
    weights = validate_weights(weights, data.shape[0])
    with limit_blas_threads():
        space = (
            distance
            if isinstance(distance, Space)
            else fit_space(data, weights, distance, alpha, precision, smoothing)
        )
        objective = Objective(space.divergence, space.is_spherical, order)
        data = space.smooth_and_convert(data)
        rows = space.embed(data, order)
        start_centers = None
        if initial_centers is not None:
            start_centers = embed_initial_centers(space, initial_centers, data.shape[1])
            check_center_count(start_centers, k)
            k = len(start_centers)
        assert k
        counted = np.flatnonzero(weights)
        counted_rows = rows if weights.all() else rows[counted]
        state = AssignmentState(counted_rows, weights[counted], space.divergence)
        try:
            result = find_trimmed_centers(state, objective, k, trim, options, start_centers)
        except TooFewRowsError as error:
            detail = f"k is {k}, but fewer distinct rows remain with trim={trim:g}. Lower either."
            raise InputError(error.code, detail) from None
        del state
        centers, numbering = result.centers, np.arange(k, dtype=np.int32)
        labels, distances = CenterPredictor(space, centers, numbering).assign_embedded(rows)
        is_retained = np.zeros(len(weights), np.bool_)
        is_retained[counted] = trim_rows(distances[counted], weights[counted], trim).is_retained
        max_distance = _compute_threshold(distances, is_retained)
        is_retained |= (weights == 0) & (distances <= max_distance)
        if start_centers is None:
            centers = centers[np.argsort(number_clusters_by_size(labels[is_retained], k))]
            # A tie goes to the first center, so the labels are recomputed in the new order.
            labels = CenterPredictor(space, centers, numbering).assign_embedded(rows).labels
        retained_data = data[is_retained]
        retained_rows = retained_data if rows is data else rows[is_retained]
        clusters = LabeledRows(retained_rows, weights[is_retained], labels[is_retained], k)
        partition = build_center_partition(space, objective, retained_data, clusters, centers)
    factor = space.loss_factor**order
    return TrimmedFit(
        make_read_only(np.where(is_retained, labels, np.int32(-1))),
        replace(
            partition,
            iterations=result.iterations,
            converged=result.converged,
            history=tuple(loss * factor for loss in result.history if history),
            notices=space.notices + build_convergence_notices(result),
        ),
        TrimmedPredictor(space, make_read_only(centers), numbering, max_distance=max_distance),
    )


def _compute_threshold(distances: FloatArray, is_retained: BoolArray) -> float:
    """Return a finite bound on the retained rows' distances that is below all greater ones."""
    largest = distances[is_retained].max()
    next_largest = distances.min(initial=np.inf, where=distances > largest)
    threshold = min(largest * (1 + _THRESHOLD_MARGIN), np.nextafter(next_largest, 0))
    return float(threshold)
