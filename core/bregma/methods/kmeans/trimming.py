"""Trimmed k-means under a Bregman divergence.

A concentration step trims the rows that are farthest from their nearest centers, and runs Lloyd's
algorithm on the others. Neither part raises the loss, under any divergence.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import BoolArray, FloatArray, convert_to_dense
from bregma.distances.cluster_sums import LabeledRows
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.fit import require_distinct_rows
from bregma.methods.kmeans.lloyd import LloydResult, StoppingRule, TooFewRowsError, run_lloyd
from bregma.methods.kmeans.search import find_centers
from bregma.runtime.progress import report_progress, track_stage

_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER = 4096, 32
_RUNS_BY_EFFORT = {"fast": 5, "balanced": 24, "thorough": 150}
# With more centers, a new start rarely matches an improved solution.
_MAX_RESTART_K = 16
_START_STOPPING = StoppingRule(20, 1e-3)
_LLOYD_ITERATIONS_PER_STEP = 5
_MAX_ROWS_WITHOUT_TOLERANCE, _TOLERANCE = 20_000, 1e-6
# Replaces an infinite KL divergence, so that losses remain comparable.
_MAX_LOSS = 1e220


class TrimmedRows(NamedTuple):
    """The rows that remain after trimming: a mask of shape (n,), and their loss."""

    is_retained: BoolArray
    loss: float


def trim_rows(losses: FloatArray, weights: FloatArray, trim: float) -> TrimmedRows:
    """Remove rows by descending loss and index, up to the fraction `trim` of the total weight."""
    losses = np.minimum(losses, _MAX_LOSS)
    # The factor undoes rounding: 0.29 * 100 is 28.999999999999996.
    max_weight = trim * weights.sum() * (1 + 1e-12)
    max_count = min(int(max_weight / weights.min()), len(losses) - 1)
    threshold = np.partition(losses, -max_count - 1)[-max_count - 1]
    candidates = np.flatnonzero(losses >= threshold)
    candidates = candidates[np.argsort(losses[candidates], kind="stable")[::-1]][:max_count]
    is_retained = np.ones(len(losses), np.bool_)
    is_retained[candidates[np.cumsum(weights[candidates]) <= max_weight]] = False
    return TrimmedRows(is_retained, float(weights @ (losses * is_retained)))


def find_trimmed_centers(
    state: AssignmentState,
    objective: Objective,
    k: int,
    trim: float,
    options: SearchOptions,
    start_centers: FloatArray | None,
) -> LloydResult:
    """Return k centers with a low trimmed loss. `start_centers` replace the search."""
    tolerance = _TOLERANCE * (state.shape[0] > _MAX_ROWS_WITHOUT_TOLERANCE or objective.order != 1)
    stopping = options.get_stopping_rule(tolerance)
    if start_centers is not None:
        return _concentrate(state, objective, start_centers, trim, stopping)
    require_distinct_rows(state.rows, k)
    with track_stage(0, 0.4):
        centers = _explore_centers(state, objective, k, trim, options)
    with track_stage(0.4, 0.6):
        result = _concentrate(state, objective, centers, trim, stopping)
    # Without the outliers, the ordinary search can place centers better than the short runs did.
    retained = _select_retained(state, _trim_state(state, objective, result.centers, trim))
    with track_stage(0.6, 0.9):
        centers = find_centers(retained, objective, k, options).centers
    del retained
    with track_stage(0.9, 1), suppress(TooFewRowsError):
        candidate = _concentrate(state, objective, centers, trim, stopping)
        result = min(result, candidate, key=lambda each: each.loss)
    return result


def _trim_state(
    state: AssignmentState, objective: Objective, centers: FloatArray, trim: float
) -> TrimmedRows:
    state.assign(centers)
    return trim_rows(state.compute_divergences(centers) ** objective.order, state.weights, trim)


def _select_retained(state: AssignmentState, trimmed: TrimmedRows) -> AssignmentState:
    """Return the retained rows, without the frame of `state`, which outliers have stretched."""
    indices = np.flatnonzero(trimmed.is_retained)
    return AssignmentState(state.rows[indices], state.weights[indices], state.divergence)


def _concentrate(
    state: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    trim: float,
    stopping: StoppingRule,
) -> LloydResult:
    """Run concentration steps from `centers`. The result's `losses` holds only the total."""
    trimmed = _trim_state(state, objective, centers, trim)
    history, iterations, converged = [trimmed.loss], 0, False
    while iterations < stopping.max_iterations and not converged:
        step_count = min(_LLOYD_ITERATIONS_PER_STEP, stopping.max_iterations - iterations)
        rule = replace(stopping, max_iterations=step_count, keeps_history=False)
        with track_stage(*[iterations / (iterations + 20)] * 2):
            result = run_lloyd(_select_retained(state, trimmed), objective, centers, rule)
        centers, iterations, previous = result.centers, iterations + result.iterations, trimmed
        trimmed = _trim_state(state, objective, centers, trim)
        history.append(trimmed.loss)
        is_stable = np.array_equal(trimmed.is_retained, previous.is_retained)
        # With unequal weights the trimmed weight varies, so the loss may rise while rows change.
        has_stalled = 0 <= previous.loss - trimmed.loss <= stopping.tolerance * trimmed.loss
        converged = (is_stable and result.converged) or has_stalled or trimmed.loss in history[:-1]
    return LloydResult(centers, np.array(history[-1:]), iterations, converged, tuple(history))


def _explore_centers(
    state: AssignmentState, objective: Objective, k: int, trim: float, options: SearchOptions
) -> FloatArray:
    """Return the best centers of short runs on a sample.

    The first run starts from plain k-means. Each later one reseeds all centers, or a few of the
    best so far. Centers of light clusters, such as outliers, are the most likely to be reseeded.
    """
    rng, sample = np.random.default_rng(options.seed), state
    if state.shape[0] > (size := max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER * k)):
        sample = state.select_rows(np.sort(rng.choice(state.shape[0], size, replace=False)))
    with track_stage(0, 0.2):
        centers = find_centers(state, objective, k, SearchOptions("fast", options.seed)).centers
    best_centers, best_loss, run_count = centers, np.inf, _RUNS_BY_EFFORT[options.effort]
    for index in range(run_count):
        progress = 0.2 + 0.8 * index / run_count
        with track_stage(progress, progress), suppress(TooFewRowsError):
            if index == 1 or (index > 0 and k <= _MAX_RESTART_K and index % 3 == 1):
                centers = _add_centers(sample, objective, best_centers[:0], k, trim, rng)
            elif index > 0:
                trimmed = _trim_state(sample, objective, best_centers, trim)
                weights = sample.weights * trimmed.is_retained
                masses = np.bincount(sample.labeled_rows.labels, weights, k)
                removed_count = int(rng.integers(1, k // 8 + 2))
                kept = np.argsort(masses * rng.exponential(size=k))[removed_count:]
                centers = _add_centers(sample, objective, best_centers[kept], k, trim, rng)
            result = _concentrate(sample, objective, centers, trim, _START_STOPPING)
            if result.loss < best_loss:
                best_centers, best_loss = result.centers, result.loss
    return best_centers


def _add_centers(
    state: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    k: int,
    trim: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Extend `centers` to k by greedy k-means++, with losses capped at the trimming threshold.

    Without the cap, outliers would be the most probable seeds.
    """
    weights, row_count = state.weights, state.shape[0]
    cluster = LabeledRows(state.rows, weights, np.zeros(row_count, np.int32), 1)
    losses, seeds = np.full(row_count, _MAX_LOSS), [centers]
    if len(centers):
        state.assign(centers)
        losses = np.minimum(losses, state.compute_divergences(centers) ** objective.order)
    trimmed = trim_rows(losses, weights, trim)
    for count in range(len(centers), k):
        masses = weights * np.minimum(losses, losses[trimmed.is_retained].max())
        masses, trials = masses if masses.any() else weights, []
        for index in rng.choice(row_count, 2 + int(np.log(k)), p=masses / masses.sum()):
            seed = convert_to_dense(state.rows[index : index + 1])
            divergences = cluster.compute_divergences(objective.formula, seed)
            new_losses = np.minimum(losses, divergences**objective.order)
            trials.append((trim_rows(new_losses, weights, trim), new_losses, seed))
        trimmed, losses, seed = min(trials, key=lambda trial: trial[0].loss)
        seeds.append(seed)
        report_progress(count / k)
    return np.concatenate(seeds)
