"""The search for centers: local search on a coreset, then Lloyd's algorithm on all rows.

Each effort level starts from the final result of the previous one and replaces it only with a
better one, so more effort never gives more distortion.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource, AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray
from bregma.distances.divergences import NORM_LIKE
from bregma.methods.kmeans.accelerated_lloyd import run_accelerated_lloyd
from bregma.methods.kmeans.coreset import build_coreset, get_max_coreset_size
from bregma.methods.kmeans.effort import EffortLevel, SearchOptions, get_effort_levels
from bregma.methods.kmeans.hartigan import improve_labels
from bregma.methods.kmeans.lloyd import (
    ASSIGN_ONLY,
    LloydResult,
    StoppingRule,
    TooFewRowsError,
    run_lloyd,
)
from bregma.methods.kmeans.seeding import seed_centers
from bregma.methods.kmeans.swaps import converge_centers, swap_centers
from bregma.runtime.progress import report_progress, suppress_progress, track_stage

# Up to this much arithmetic for each center and sweep, single swaps beat batches.
_MAX_HARTIGAN_WORK = 12_000
_MAX_TRIALS = 100_000
_MAX_FULL_CONVERGENCE_ROWS = 20_000


def find_centers(
    source: AssignmentSource,
    objective: Objective,
    k: int,
    options: SearchOptions,
    start_centers: FloatArray | None = None,
) -> LloydResult:
    """Return the best result of a search from `start_centers`, if any; `source` gets its labels."""
    rng = np.random.default_rng(options.seed)
    levels = get_effort_levels(options.effort if k > 1 else "fast", *source.shape, k)
    best: LloydResult | None = None
    for index, level in enumerate(levels):
        # Each level takes about three times as long as all those before it.
        low, high = (4.0**step / 4 ** len(levels) for step in (index, index + 1))
        third = (high - low) / 3
        with track_stage(low if index else 0, low + third):
            centers = best.centers if best else start_centers
            centers, loss = _search_coreset(source, objective, k, level, options, centers, rng)
        with track_stage(low + third, high - third / 4):
            if k > 1 and not _can_move_rows(source, objective):
                final_stopping = options.apply_limits(level.final_stopping)
                centers = run_accelerated_lloyd(
                    source, objective, centers, final_stopping, loss
                ).last
        should_converge_fully = (
            source.shape[0] <= _MAX_FULL_CONVERGENCE_ROWS and objective.order == 1
        )
        stopping = options.get_stopping_rule(
            0 if should_converge_fully and index else level.final_stopping.tolerance
        )
        with track_stage(high - third / 4, high):
            result = run_lloyd(source, objective, centers, stopping)
            best = (
                _resume_run(source, objective, best, stopping)
                if best and best.loss < result.loss
                else result
            )
    assert best is not None
    return best


def _estimate_comparison_work(shard: AssignmentState, objective: Objective) -> int:
    """Return the operation count of comparing a row with a cluster in Hartigan's method."""
    if objective.divergence.is_quadratic:
        return shard.shape[1] + 8
    # Except at its default alpha, `norm_like` calls `pow`, which does not vectorize.
    calls_pow = objective.formula.kind == NORM_LIKE and objective.formula.degree != 3
    return (128 if calls_pow else 16) * shard.shape[1] + 64


def _can_move_rows(
    source: AssignmentSource, objective: Objective, max_work: float = _MAX_HARTIGAN_WORK
) -> bool:
    """Return whether Hartigan's method applies, at no more than `max_work` per center and sweep."""
    return (
        objective.order == 1
        and isinstance(source, AssignmentState)
        and isinstance(source.rows, np.ndarray)
        and source.shape[0] * _estimate_comparison_work(source, objective) <= max_work
    )


def _resume_run(
    source: AssignmentSource, objective: Objective, result: LloydResult, stopping: StoppingRule
) -> LloydResult:
    """Continue `result` to a tighter tolerance, within the remaining iterations."""
    remaining = replace(stopping, max_iterations=stopping.max_iterations - result.iterations)
    if remaining.max_iterations > 0:
        resumed = run_lloyd(source, objective, result.centers, remaining)
        if resumed.loss < result.loss:
            history = result.history + resumed.history[1:]
            return replace(
                resumed, iterations=result.iterations + resumed.iterations, history=history
            )
    source.assign(result.centers)
    return result


def _search_coreset(
    source: AssignmentSource,
    objective: Objective,
    k: int,
    level: EffortLevel,
    options: SearchOptions,
    centers: FloatArray | None,
    rng: np.random.Generator,
) -> tuple[FloatArray, float]:
    """Return centers optimized on a coreset, and their estimated loss, or infinity if unknown."""
    coreset_size = max(
        level.min_rows, level.rows_per_center * k, get_max_coreset_size(*source.shape)
    )
    coreset = build_coreset(source, objective, centers, coreset_size, rng)
    if coreset is source:
        level = replace(level, swap_stopping=options.apply_limits(level.swap_stopping))
    create_seeds = partial(
        seed_centers, coreset, objective, k, rng, options.get_seeding_budget(source.shape[0])
    )
    if k == 1:
        return create_seeds(), np.inf
    try:
        if not _can_move_rows(coreset, objective):
            centers = create_seeds() if centers is None else centers
            if coreset is source and not level.round_count:
                return centers, np.inf
            result = _run_swap_rounds(coreset, objective, centers, level, rng)
            centers = result.centers
            # Hartigan's method overfits a sample, so it runs only on all rows.
            is_cheap = _can_move_rows(coreset, objective, level.trial_work / 3)
            if coreset is not source or not is_cheap:
                return centers, result.loss
        if centers is not None:
            run_lloyd(coreset, objective, centers, ASSIGN_ONLY)
    except TooFewRowsError:  # The coreset has too few distinct rows; the full data may have enough.
        assert centers is not None
        return centers, np.inf
    trial_count = min(int(level.trial_factor * (k * k + 30)), _MAX_TRIALS)
    max_work = level.trial_work * k / _estimate_comparison_work(coreset, objective)
    return improve_labels(coreset.labeled_rows, objective, k, trial_count, max_work, rng), np.inf


def _run_swap_rounds(
    coreset: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    level: EffortLevel,
    rng: np.random.Generator,
) -> LloydResult:
    """Swap batches of centers, halving the batch size after each round without improvement."""
    with suppress_progress():
        result = converge_centers(coreset, objective, centers, level.swap_stopping)
    max_swap_count = swap_count = max(1, len(centers) // 3)
    failures = 0.0
    round_count = (
        level.round_count if isinstance(coreset.rows, np.ndarray) else level.round_count // 8
    )
    for round_index in range(round_count):
        report_progress(round_index / round_count)
        try:
            with suppress_progress():
                trial = swap_centers(
                    coreset, objective, result, swap_count, level.swap_stopping, rng
                )
        except TooFewRowsError:  # Too few distinct rows for so many more centers.
            trial = result
        if trial.loss < result.loss * (1 - level.swap_stopping.tolerance):
            failures = 0
        else:
            # Returning to the same loss is stronger evidence that it is optimal.
            is_same = trial.loss <= result.loss * (1 + level.swap_stopping.tolerance)
            swap_count, failures = (
                swap_count // 2 or max_swap_count,
                failures + (1.5 if is_same else 1),
            )
        if trial.loss < result.loss:
            result = trial
        if failures >= level.max_failed_rounds * np.log2(2 * len(centers)):
            break
    return result
