"""Lloyd's algorithm with momentum, in the cheapest implementation that the rows allow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource, AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray
from bregma.methods.kmeans.candidate_lists import CandidateLists, should_use_candidate_lists
from bregma.methods.kmeans.fused_lloyd import run_fused_lloyd
from bregma.methods.kmeans.lloyd import StoppingRule
from bregma.methods.kmeans.momentum import (
    STEP_COUNT,
    MomentumState,
    advance_centers,
    create_momentum_state,
)
from bregma.methods.kmeans.sparse_hartigan import move_sparse_rows
from bregma.runtime.progress import report_progress

# Up to this many operations per pass, a second thread gains less than Python's overhead costs.
_MAX_FUSED_WORK = 12_000_000


class LloydCenters(NamedTuple):
    """The centers that were assigned last, and the best known ones, usually their means."""

    last: FloatArray
    best: FloatArray


def run_accelerated_lloyd(
    source: AssignmentSource,
    objective: Objective,
    centers: FloatArray,
    stopping: StoppingRule,
    loss_estimate: float = np.inf,
) -> LloydCenters:
    """Run Lloyd iterations with momentum from `centers`, of shape (k, column_count).

    `loss_estimate` scales `stopping.tolerance`; if infinite, the loss is computed. Return `centers`
    unchanged if `objective.order != 1`.
    """
    if objective.order != 1:
        return LloydCenters(centers, centers)
    if isinstance(source, AssignmentState) and not isinstance(source.rows, np.ndarray):
        centers = move_sparse_rows(source, objective, centers, stopping)
        return LloydCenters(centers, centers)
    k, max_iterations = len(centers), stopping.max_iterations
    if (
        isinstance(source, AssignmentState)
        and max_iterations > 2
        and should_use_candidate_lists(source, k)
    ):
        assign = CandidateLists(source).assign
        state = _run_iterations(
            source, assign, objective, centers, max_iterations, stopping.tolerance, loss_estimate
        )
        centers, max_iterations, loss_estimate = (
            state.best,
            max_iterations - int(state.counters[STEP_COUNT]),
            np.inf,
        )
        if max_iterations <= 1:
            return LloydCenters(centers, centers)
    work = source.shape[0] * (k + 3) * (source.shape[1] + 6)
    if isinstance(source, AssignmentState) and work <= _MAX_FUSED_WORK:
        if loss_estimate == np.inf:
            source.assign(centers)
        state = _create_state(source, objective, centers, stopping.tolerance, loss_estimate)
        run_fused_lloyd(source, state, max_iterations)
        return LloydCenters(state.best, state.best)
    state = _run_iterations(
        source, source.assign, objective, centers, max_iterations, stopping.tolerance, loss_estimate
    )
    return LloydCenters(state.last, state.best)


def _create_state(
    source: AssignmentSource,
    objective: Objective,
    centers: FloatArray,
    tolerance: float,
    loss_estimate: float,
) -> MomentumState:
    """Create the momentum state. Without `loss_estimate`, `centers` must have been assigned."""
    loss_estimate = (
        loss_estimate if loss_estimate < np.inf else objective.compute_losses(source, centers).sum()
    )
    return create_momentum_state(
        objective, centers, tolerance * loss_estimate if loss_estimate < np.inf else 0
    )


def _run_iterations(
    source: AssignmentSource,
    assign: Callable[[FloatArray], int],
    objective: Objective,
    centers: FloatArray,
    max_iterations: int,
    tolerance: float,
    loss_estimate: float,
) -> MomentumState:
    moved_count = assign(centers)
    state = _create_state(source, objective, centers, tolerance, loss_estimate)
    for iteration in range(1, max_iterations + 1):
        report_progress(iteration / (iteration + 20))
        if (
            not advance_centers(state, *source.compute_totals(), moved_count)
            or iteration == max_iterations
        ):
            break
        moved_count = assign(state.centers.copy())
    return state
