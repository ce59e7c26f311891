"""Lloyd's algorithm: alternately assign rows to their nearest centers and update the centers.

The loop ends on an assignment, so the labels are always those of the returned centers.
"""

from dataclasses import dataclass

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray
from bregma.distances.cluster_sums import compute_refined_means
from bregma.errors import InputError
from bregma.runtime.progress import report_progress


@dataclass(frozen=True)
class LloydResult:
    """Centers with each cluster's loss. `history` has the loss after each assignment, if asked."""

    centers: FloatArray
    losses: FloatArray
    iterations: int
    converged: bool
    history: tuple[float, ...] = ()

    @property
    def loss(self) -> float:
        return float(self.losses.sum())


@dataclass(frozen=True)
class StoppingRule:
    """Stop once moving the centers gains no more than `tolerance` times the loss."""

    max_iterations: int
    tolerance: float
    is_final: bool = False  # The user receives these centers, so refine the means.
    keeps_history: bool = False


ASSIGN_ONLY = StoppingRule(0, 0)


def run_lloyd(
    source: AssignmentSource, objective: Objective, centers: FloatArray, stopping: StoppingRule
) -> LloydResult:
    """Run Lloyd's algorithm from `centers`. The loss never increases; no cluster ends empty."""
    update = _MeanUpdate(objective) if objective.order == 1 else _DampedUpdate(objective)
    centers, _ = _assign_and_fill_empty(source, centers)
    history = [objective.compute_losses(source, centers).sum()] if stopping.keeps_history else []
    tolerance = max(stopping.tolerance, update.min_tolerance)
    losses, loss_upper_bound, min_loss, iterations, converged = None, np.inf, 0.0, 0, False
    while iterations < stopping.max_iterations and not converged:
        iterations += 1
        centers, gain = update.compute_next_centers(source, centers)
        centers, moved_count = _assign_and_fill_empty(source, centers)
        if not moved_count and objective.order == 1:
            if stopping.is_final:
                centers, moved_count = _assign_and_fill_empty(
                    source, refine_centers(source, objective, centers)
                )
            converged = not moved_count
        # The loss only decreases, so it is recomputed only when an old value would allow stopping.
        should_check = tolerance > 0 and gain <= tolerance * loss_upper_bound
        losses = objective.compute_losses(source, centers) if should_check or history else None
        if losses is not None and should_check:
            # A loss that tends to zero has a constant relative gain, hence `min_loss`.
            loss_upper_bound = max(losses.sum(), min_loss)
            min_loss = min_loss or update.min_loss_fraction * loss_upper_bound
            converged |= bool(
                gain <= tolerance * loss_upper_bound
                and not (moved_count and not stopping.tolerance)
            )
            if moved_count and converged and isinstance(update, _MeanUpdate):
                converged = not update.try_start_refinement(source, centers, losses)
        if losses is not None and history:
            history.append(losses.sum())
        report_progress(max(iterations / stopping.max_iterations, iterations / (iterations + 20)))
    if losses is None:
        losses = objective.compute_losses(source, centers)
    return LloydResult(centers, losses, iterations, converged, tuple(map(float, history)))


def _assign_and_fill_empty(source: AssignmentSource, centers: FloatArray) -> tuple[FloatArray, int]:
    """Assign the rows, relocating each empty cluster's center to a row with a high divergence."""
    moved_count = source.assign(centers)
    while not (total_weights := source.compute_totals()[1]).all():
        empty = np.flatnonzero(total_weights == 0)
        rows, _ = source.find_farthest_rows(centers, len(empty))
        if not len(rows):
            raise TooFewRowsError(len(centers), len(centers) - len(empty))
        centers = centers.copy()
        centers[empty[: len(rows)]] = rows
        moved_count += source.assign(centers)
    return centers, moved_count


class TooFewRowsError(InputError):
    """k clusters need k distinct rows."""

    def __init__(self, k: int, distinct_count: int) -> None:
        rows = "is 1 distinct row" if distinct_count == 1 else f"are {distinct_count} distinct rows"
        super().__init__(
            "too_few_distinct_rows",
            f"k is {k}, but there {rows} of positive weight under this distance; "
            f"k must be at most {distinct_count}.",
        )
        self.args, self.distinct_count = (k, distinct_count), distinct_count


class _MeanUpdate:
    """At order 1 the best center is the mean, for every divergence (Banerjee et al., 2005)."""

    min_tolerance = min_loss_fraction = 0.0

    def __init__(self, objective: Objective) -> None:
        self._objective, self._is_refining = objective, False

    def try_start_refinement(
        self, source: AssignmentSource, centers: FloatArray, losses: FloatArray
    ) -> bool:
        """Switch to refined means if rounding error may dominate the loss; return True if so."""
        should_start = not self._is_refining and needs_refinement(
            source, self._objective, centers, losses
        )
        self._is_refining |= should_start
        return should_start

    def compute_next_centers(
        self, source: AssignmentSource, centers: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return the next centers and the decrease in loss."""
        sums, total_weights = source.compute_totals()
        best = self._objective.project(self._objective.compute_means(sums, total_weights))
        if self._is_refining:
            best = refine_centers(source, self._objective, best)
        return best, float(
            total_weights @ self._objective.compute_center_divergences(best, centers)
        )


def needs_refinement(
    source: AssignmentSource, objective: Objective, centers: FloatArray, losses: FloatArray
) -> bool:
    """Return whether the centers' rounding error affects the loss, as with huge fill values."""
    rounding_losses = source.compute_totals()[1] * objective.compute_center_divergences(
        centers * (1 + 2.0**-44), centers
    )
    return bool(np.minimum(rounding_losses, losses).sum() > 1e-6 * losses.sum())


def refine_centers(
    source: AssignmentSource, objective: Objective, centers: FloatArray
) -> FloatArray:
    """Recompute the cluster means accurately, as offsets from the nearby `centers`."""
    means = objective.compute_means(*source.compute_totals()) if objective.is_spherical else centers
    return objective.project(compute_refined_means(source, objective.formula, means)[0])


class _DampedUpdate:
    """At order r the best center is a fixed point of the mean weighted by D**(r − 1).

    Each center steps toward that mean, and the step is accepted only if its loss decreases. The
    step size grows on success, which accelerates Weiszfeld's iteration, and shrinks on overshoot.
    """

    min_tolerance = 1e-13  # The centers converge only in the limit.
    min_loss_fraction = 1e-15  # of the first loss, below which a loss counts as none

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._step_sizes: FloatArray | float = min(1.0, 1 / (2 * objective.order - 1 or 1))

    def compute_next_centers(
        self, source: AssignmentSource, centers: FloatArray
    ) -> tuple[FloatArray, float]:
        objective = self._objective
        old_losses = objective.compute_losses(source, centers)
        weighted_residuals, total_weights = source.compute_deviations(
            objective.formula, centers, objective.order - 1
        )
        weighted_residuals /= np.where(total_weights > 0, total_weights, 1)[:, None]
        trial = objective.update_centers(
            centers, np.reshape(self._step_sizes, (-1, 1)) * weighted_residuals
        )
        # Only the mean is guaranteed a finite divergence from all its rows.
        if (is_infinite := np.isinf(old_losses)).any():
            trial[is_infinite] = objective.compute_means(*source.compute_totals())[is_infinite]
        new_losses = objective.compute_losses(source, trial)
        is_better = new_losses < old_losses
        # A rejected step counts its predicted gain, so that an overshoot does not end the run.
        step_divergences = np.where(
            is_better, 0, objective.compute_center_divergences(trial, centers)
        )
        gains = np.where(
            is_better,
            old_losses - np.where(is_better, new_losses, 0),
            objective.order * total_weights * step_divergences,
        )
        increased_step_sizes = np.minimum(np.multiply(self._step_sizes, 1.3), 64)
        self._step_sizes = np.where(
            is_better, increased_step_sizes, np.clip(np.divide(self._step_sizes, 3), 1e-9, 1)
        )
        return np.where(is_better[:, None], trial, centers), float(gains.sum())
