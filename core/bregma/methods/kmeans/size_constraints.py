"""k-means with bounds on the cluster sizes: Lloyd's algorithm with a constrained assignment."""

from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.count_constrained_assignment import CostMatrix, CountConstrainedAssigner
from bregma.assignment.objective import Objective
from bregma.assignment.weight_constrained_assignment import (
    WeightBounds,
    WeightConstrainedAssigner,
    resample_rows,
)
from bregma.data.arrays import FloatArray, LabelArray, convert_to_dense
from bregma.distances.cluster_sums import LabeledRows
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.lloyd import LloydResult, StoppingRule
from bregma.runtime.progress import report_progress, suppress_progress, track_stage

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER = 16_384, 64
_TRIALS_PER_CENTER, _MAX_TRIAL_CENTERS = {"fast": 0, "balanced": 1, "thorough": 12}, 8
_TOLERANCE_BY_EFFORT = {"fast": 1e-3, "balanced": 1e-4, "thorough": 1e-6}
_TRIAL_STOPPING = StoppingRule(50, 3e-4)


class ConstrainedResult(NamedTuple):
    """Labels of shape (n,) within the bounds, and the run whose centers are their means."""

    labels: LabelArray
    run: LloydResult


def find_constrained_clusters(
    state: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    bounds: WeightBounds,
    options: SearchOptions,
    should_search: bool,
) -> ConstrainedResult:
    """Minimize the loss within `bounds`, from `centers` of shape (k, d)."""
    k, row_count = len(centers), state.shape[0]
    sample_size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER * k)
    if should_search:
        with track_stage(0, 0.5):
            centers = _search_centers(state, objective, centers, bounds, options, sample_size)
    tolerance = _TOLERANCE_BY_EFFORT[options.effort] if row_count > sample_size else 0
    assigner = _create_assigner(state, k, bounds)
    with track_stage(0.5 * should_search, 1):
        return _run_lloyd(state, objective, assigner, centers, options.get_stopping_rule(tolerance))


def _create_assigner(
    state: AssignmentState, k: int, bounds: WeightBounds
) -> CountConstrainedAssigner | WeightConstrainedAssigner:
    weights, frame = state.weights, state.assigners.frame
    if np.ptp(weights):
        return WeightConstrainedAssigner(state.rows, weights, frame, k, bounds)
    counts = bounds.convert_to_counts(weights[0], len(weights), k)
    return CountConstrainedAssigner(CostMatrix(state.rows, frame), k, *counts)


def _run_lloyd(
    state: AssignmentState,
    objective: Objective,
    assigner: CountConstrainedAssigner | WeightConstrainedAssigner,
    centers: FloatArray,
    stopping: StoppingRule,
) -> ConstrainedResult:
    """Alternate constrained assignments and means. A final run ends on an exact assignment."""
    history: list[float] = []
    is_exact, converged = True, False
    for iteration in range(1, stopping.max_iterations + 1):
        report_progress(iteration / (iteration + 20))
        new_labels = assigner.assign(centers, is_exact)
        clusters = LabeledRows(state.rows, state.weights, new_labels, len(centers))
        means = objective.project(objective.compute_means(*clusters.compute_totals()))
        loss = float(objective.compute_losses(clusters, means).sum())
        gain = history[-1] - loss if history else np.inf
        if gain > 0:
            labels, centers = new_labels, means
            history.append(loss)
        has_stalled = gain <= stopping.tolerance * loss
        if converged := has_stalled and (is_exact or not stopping.is_final):
            break
        is_exact = has_stalled
    run = LloydResult(centers, np.array(history[-1:]), iteration, converged, tuple(history))
    return ConstrainedResult(labels, run)


def _search_centers(
    state: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    bounds: WeightBounds,
    options: SearchOptions,
    sample_size: int,
) -> FloatArray:
    """Return the best centers of an iterated local search on a sample of equal weights.

    Each trial moves a center of a cluster with a low price, which has too few rows nearby, to a
    row of a cluster with a high price.
    """
    rng, k, row_count = np.random.default_rng(options.seed), len(centers), state.shape[0]
    if row_count > sample_size or np.ptp(state.weights):
        size = min(sample_size, 4 * row_count)
        indices = resample_rows(state.weights, size, rng.permutation(row_count))
        state = state.create_like(state.rows[indices], np.full(size, state.weights.sum() / size))
    assigner, stopping = _create_assigner(state, k, bounds), options.apply_limits(_TRIAL_STOPPING)
    assert isinstance(assigner, CountConstrainedAssigner)
    with suppress_progress():
        best = _run_lloyd(state, objective, assigner, centers, stopping)
    prices = assigner.prices
    trial_count = _TRIALS_PER_CENTER[options.effort] * min(k - 1, _MAX_TRIAL_CENTERS)
    for index in range(trial_count):
        report_progress((index + 1) / (trial_count + 1))
        ranking = np.argsort(prices + prices.std() * rng.normal(size=k))
        row = int(rng.choice(np.flatnonzero(best.labels == ranking[-1])))
        centers = best.run.centers.copy()
        centers[ranking[0]] = convert_to_dense(state.rows[row : row + 1])[0]
        assigner.labels, assigner.prices = best.labels, prices
        with suppress_progress():
            trial = _run_lloyd(state, objective, assigner, centers, stopping)
        if trial.run.loss < best.run.loss:
            best, prices = trial, assigner.prices
    return best.run.centers
