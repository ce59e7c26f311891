"""`min_size` and `max_size`: their validation, the constrained fit and its partition."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.assignment.weight_constrained_assignment import WeightBounds
from bregma.data.arrays import FloatArray, Rows, validate_weights
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError
from bregma.methods.center_partition import build_center_partition
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.fit import build_convergence_notices, embed_initial_centers, k_means
from bregma.methods.kmeans.size_constraints import find_constrained_clusters
from bregma.results.partition import Partition, number_clusters_by_size
from bregma.results.predictor import CenterPredictor
from bregma.runtime.progress import track_stage
from bregma.runtime.threads import limit_blas_threads

# Sums of weights are rounded: three weights of 0.1 must satisfy max_size=0.3.
_BOUND_TOLERANCE = 1e-12
_SEARCH_OPTIONS = ("effort", "seed", "max_iterations", "tolerance")


def fit_size_constrained_k_means(
    data: Rows, min_size: float = 0, max_size: float = math.inf, **arguments: Any
) -> Partition:
    """Minimize the distortion of `data`, of shape (n, d), with cluster weights within the bounds.

    `arguments` are those of `k_means`, of which `k` or `initial_centers` is required.
    """
    weights = validate_weights(arguments.get("weights"), data.shape[0])
    initial_centers = arguments.get("initial_centers")
    k = arguments["k"] if initial_centers is None else len(initial_centers)
    counted = np.flatnonzero(weights)
    bounds = _validate_bounds(weights[counted], k, min_size, max_size)
    with track_stage(0, 0.2):
        unconstrained = k_means(data, copy=False, **arguments)
    totals = np.asarray(np.bincount(unconstrained.labels, weights, k), np.float64)
    if k == 1 or not bounds.compute_violations(totals).any():
        return unconstrained
    space, centers = unconstrained.predictor.space, unconstrained.predictor.centers.copy()
    del unconstrained
    objective, numbering = (
        Objective(space.divergence, space.is_spherical),
        np.arange(k, dtype=np.int32),
    )
    options = SearchOptions(
        **{name: arguments[name] for name in arguments.keys() & _SEARCH_OPTIONS}
    )
    with limit_blas_threads(), track_stage(0.2, 1):
        data = space.smooth_and_convert(data)
        rows = space.embed(data)
        if initial_centers is not None:
            centers = embed_initial_centers(space, initial_centers, data.shape[1])
        counted_rows = rows if weights.all() else rows[counted]
        state = AssignmentState(counted_rows, weights[counted], space.divergence)
        labels, run = find_constrained_clusters(
            state, objective, centers, bounds, options, initial_centers is None
        )
        if not weights.all():
            predictor, counted_labels = CenterPredictor(space, run.centers, numbering), labels
            labels = predictor.assign_embedded(rows).labels.copy()
            labels[counted] = counted_labels
        order = numbering if initial_centers is not None else number_clusters_by_size(labels, k)
        clusters = LabeledRows(rows, weights, order[labels], k)
        centers = run.centers[np.argsort(order)]
        partition = build_center_partition(space, objective, data, clusters, centers, numbering)
    return replace(
        partition,
        iterations=run.iterations,
        converged=run.converged,
        history=tuple(loss * space.loss_factor for loss in run.history if arguments.get("history")),
        notices=space.notices + build_convergence_notices(run),
    )


def _validate_bounds(weights: FloatArray, k: int, min_size: float, max_size: float) -> WeightBounds:
    """Check the necessary conditions on the bounds, which suffice if `weights` are equal."""
    total, row_count = float(weights.sum()), len(weights)
    bounds = WeightBounds(
        max(min_size, weights.min()) * (1 - _BOUND_TOLERANCE), max_size * (1 + _BOUND_TOLERANCE)
    )
    if row_count < k:  # `k_means` reports this.
        return bounds
    lower, upper = total / k, total / k
    if not np.ptp(weights):
        lower, upper = row_count // k * weights[0], math.ceil(row_count / k) * weights[0]
    elif not (weights % 1).any():
        lower, upper = math.floor(lower), math.ceil(upper)
    # The j heaviest rows occupy at most j clusters, so the other clusters share the remainder.
    remainders = np.cumsum(np.sort(weights))[::-1][1:k]
    lower = min(lower, (remainders / np.arange(k - 1, 0, -1)).min(initial=np.inf))
    upper = max(upper, weights.max())
    if bounds.lower <= lower and upper <= bounds.upper:
        return bounds
    subject = f"{row_count:,} rows" + ("" if (weights == 1).all() else f" of weight {total:.15g}")
    raise InputError(
        "infeasible_sizes",
        f"For {subject} in {k:,} clusters, min_size must be at most {lower:.15g} and max_size at "
        f"least {upper:.15g}. Widen the bounds, or change k.",
    )
