"""The k-means search budget. It counts operations, never seconds, so results are reproducible."""

from dataclasses import dataclass

import numpy as np

from bregma.errors import InputError
from bregma.methods.kmeans.lloyd import StoppingRule
from bregma.options.option_values import Effort

EFFORTS: tuple[Effort, ...] = ("fast", "balanced", "thorough")  # From least to most.


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError("bad_option", f"seed must be an integer, 0 or more; got {seed!r}.")


@dataclass(frozen=True)
class SearchOptions:
    """The user's search options. A limit of `None` is determined by `effort`."""

    effort: Effort = "balanced"
    seed: int | None = 0  # `None` takes entropy from the operating system.
    max_iterations: int | None = None
    tolerance: float | None = None
    keeps_history: bool = False
    allows_exact: bool = True  # Whether one column is solved by dynamic programming.

    def __post_init__(self) -> None:
        if self.effort not in EFFORTS:
            raise InputError(
                "bad_option", f"effort must be one of {', '.join(EFFORTS)}; got {self.effort!r}."
            )
        check_seed(self.seed)
        if self.max_iterations is not None and self.max_iterations < 1:
            raise InputError(
                "bad_option", f"max_iterations must be 1 or more; got {self.max_iterations}."
            )
        if self.tolerance is not None and not 0 <= self.tolerance < np.inf:
            raise InputError("bad_option", f"tolerance must be 0 or more; got {self.tolerance}.")

    def apply_limits(self, stopping: StoppingRule) -> StoppingRule:
        """Return `stopping`, for an internal run on all rows, restricted to the user's limits."""
        return StoppingRule(
            min(stopping.max_iterations, self.max_iterations or stopping.max_iterations),
            max(stopping.tolerance, self.tolerance or 0),
        )

    def get_seeding_budget(self, row_count: int) -> float:
        """Return the scores that seeding may compute per center: one pass, less for short runs."""
        return row_count * min(self.max_iterations or np.inf, 6) / 6

    def get_stopping_rule(self, tolerance: float) -> StoppingRule:
        """Return the final run's stopping rule. `tolerance` applies if the user set none."""
        return StoppingRule(
            self.max_iterations or (10_000 if self.tolerance == 0 else 300),
            tolerance if self.tolerance is None else self.tolerance,
            is_final=True,
            keeps_history=self.keeps_history,
        )


@dataclass(frozen=True)
class EffortLevel:
    """What one level of effort adds to those below it."""

    min_rows: int  # in the coreset
    rows_per_center: int
    round_count: int  # of batch swaps
    max_failed_rounds: float  # failed rounds in a row, for each doubling of k
    swap_stopping: StoppingRule  # after each half of a batch swap
    trial_factor: float  # single swaps, in units of k² + 30
    trial_work: float  # their arithmetic, for each center
    final_stopping: StoppingRule  # with momentum, on all rows; the final run has the same tolerance


_BALANCED = EffortLevel(
    min_rows=4096,
    rows_per_center=256,
    round_count=16,
    max_failed_rounds=1,
    swap_stopping=StoppingRule(12, 2e-4),
    trial_factor=2.2,
    trial_work=1.5e6,
    final_stopping=StoppingRule(200, 2e-6),
)
_THOROUGH = EffortLevel(
    min_rows=32768,
    rows_per_center=2048,
    round_count=100,
    max_failed_rounds=6,
    swap_stopping=StoppingRule(40, 2e-5),
    trial_factor=60,
    trial_work=1e8,
    final_stopping=StoppingRule(1000, 1e-7),
)


def get_effort_levels(
    effort: Effort, row_count: int, column_count: int, k: int
) -> list[EffortLevel]:
    # If a pass is expensive, `fast` swaps only on a much smaller coreset, and stops earlier.
    pass_cost = min(max(k * (column_count + 8) / 7000, 1), 20)
    fast = EffortLevel(
        min_rows=2048,
        rows_per_center=32,
        round_count=3 if pass_cost < 4 else min(row_count // (128 * k), 3),
        max_failed_rounds=0.3,
        swap_stopping=StoppingRule(4, 1e-3),
        trial_factor=0.07,
        trial_work=2e4,
        final_stopping=StoppingRule(60, 1e-4 * pass_cost),
    )
    return [fast, _BALANCED, _THOROUGH][: EFFORTS.index(effort) + 1]
