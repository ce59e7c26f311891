"""The predicted error of k centers: by Theorem 1 where bisection confirms it, else by bisection.

The margins are empirical. `python -m benchmarks.planner_accuracy` measures their coverage.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.quantization.asymptotic_coefficient import AsymptoticLaw
from bregma.quantization.recursive_bisection import RecursiveBisection

Basis = Literal["theorem", "extrapolation", "halving"]

MAX_K = 2**53
# With fewer, k-means overfits the sample, and reports less than the distribution's error.
ROWS_PER_CENTER = 100
_ROWS_PER_CENTER_TO_CONFIRM = 40
_MIN_CENTERS_PER_AXIS = 3
# Bounds on the theorem's error over the bisection's: at k, slightly above k, and to extrapolate.
_AGREEMENT = (0.89, 1.08)
_NEARBY_AGREEMENT = (0.85, 1.12)
_ROUGH_AGREEMENT = (0.88, 1.3)


@dataclass(frozen=True)
class ErrorPrediction:
    basis: Basis
    error: float
    low: float
    high: float


class ErrorPredictor:
    """Predicts the error at any k, extending a recursive bisection on demand."""

    def __init__(
        self,
        bisection: RecursiveBisection,
        law: AsymptoticLaw | None,
        dimension: int,
        order: float,
        is_continuous: bool,
    ) -> None:
        self._bisection, self._law, self._is_continuous = bisection, law, is_continuous
        self._dimension, self._order = dimension, order
        self._rate = 2 * order / dimension
        self._estimates = self._bounds = np.empty(0)

    def predict_error(self, k: int) -> ErrorPrediction:
        if k < self._bisection.row_count:  # Otherwise every row is a center, with error 0.
            self._extend_bisection(_add_extra_cells(k))
        low = _get_error(self._estimates, _add_extra_cells(k)) * 0.88**self._order
        if self._law and k >= _MIN_CENTERS_PER_AXIS**self._dimension:
            min_error, max_error = (
                coefficient * k**-self._rate for coefficient in self._law.coefficients
            )
            if k * ROWS_PER_CENTER > self._bisection.row_count:
                if self._can_extrapolate(self._law):
                    return ErrorPrediction(
                        "extrapolation", min_error, min(low, min_error / 1.12), max_error / 0.88
                    )
            elif self._is_consistent(self._law, k, _AGREEMENT) and self._is_consistent(
                self._law, _add_extra_cells(k), _NEARBY_AGREEMENT
            ):
                return ErrorPrediction("theorem", min_error, min_error / 1.14, min_error / 0.88)
        high = _get_error(self._bounds, k) * 1.05**self._order
        return ErrorPrediction("halving", _get_error(self._estimates, k), low, high)

    def find_k(self, target: float) -> int:
        """Return the minimum k whose predicted error is at most `target`."""
        if self._law:
            log_k = (math.log(self._law.coefficients[0]) - math.log(target)) / self._rate
            k = min(max(1, math.ceil(math.exp(min(log_k, 40)) * (1 - 1e-13))), MAX_K)
            is_sparse = k * ROWS_PER_CENTER > self._bisection.row_count
            # Checking first avoids bisecting down to single rows where the theorem does not apply.
            if (not is_sparse or self._can_extrapolate(self._law)) and (
                self.predict_error(k).basis != "halving"
            ):
                return k
        self._extend_bisection(1, target)
        return self._find_min_k(target, "error", int(np.argmax(self._estimates <= target)) + 1)

    def find_k_range(self, target: float, k: int) -> tuple[int, int]:
        """Return where the lower bound meets `target`, and the upper bound the error at `k`."""
        high_k = self._find_min_k(min(target, self.predict_error(k).error), "high", k)
        return min(k, self._find_min_k(target, "low", 1)), high_k

    def _find_min_k(self, target: float, field_name: str, min_k: int) -> int:
        """Return the first k from `min_k` whose prediction's `field_name` is at most `target`."""

        def meets_target(k: int) -> bool:
            return not getattr(self.predict_error(k), field_name) > target

        max_k, step = min_k, 1
        while max_k < MAX_K and not meets_target(max_k):
            step = max(1, min(2 * step, max_k // 4))
            min_k, max_k = max_k + 1, min(max_k + step, MAX_K)
        return min_k + bisect_left(range(min_k, max_k), True, key=meets_target)

    def _can_extrapolate(self, law: AsymptoticLaw) -> bool:
        """Whether the rows look like a sample of a density at the finest scale that they show."""
        if law.has_heavy_tails or not self._is_continuous:
            return False
        k = max(1, self._bisection.row_count // _ROWS_PER_CENTER_TO_CONFIRM)
        self._extend_bisection(k)
        return self._is_consistent(law, k, _ROUGH_AGREEMENT)

    def _is_consistent(self, law: AsymptoticLaw, k: int, ratios: tuple[float, float]) -> bool:
        estimate, predicted = _get_error(self._estimates, k), law.coefficients[0] * k**-self._rate
        return bool(ratios[0] * estimate <= predicted <= ratios[1] * estimate)

    def _extend_bisection(self, cell_count: int, error: float = math.inf) -> None:
        self._bisection.add_cuts(cell_count, error)
        if len(self._bounds) == self._bisection.cell_count:
            return
        self._bounds = np.minimum.accumulate(self._bisection.compute_loss_sums(1))
        # Bisection leaves cells of unequal loss. Theorem 2 gives the gain from equalizing them.
        nonzero_counts = np.maximum(self._bisection.compute_loss_sums(0), 1)
        equalized_errors = nonzero_counts * (
            self._bisection.compute_loss_sums(1 / (1 + self._rate)) / nonzero_counts
        ) ** (1 + self._rate)
        cell_counts = np.arange(1, len(equalized_errors) + 1)
        shape_penalty = 1 + _estimate_shape_penalty(self._dimension) * (1 - cell_counts**-0.5)
        self._estimates = np.minimum.accumulate(
            np.minimum(equalized_errors / shape_penalty**self._order, self._bounds)
        )


def _estimate_shape_penalty(dimension: int) -> float:
    """Return the relative excess error of bisection cells over k-means cells, due to shape."""
    return float(np.interp(dimension, (1, 2, 3, 8, 32), (0, 0.16, 0.22, 0.22, 0.12)))


def _add_extra_cells(k: int) -> int:
    """Return `k` plus enough cells to compensate for cuts wasted inside tight clusters."""
    return k + k // 3 + (k > 1)


def _get_error(errors: FloatArray, k: int) -> float:
    """Return the error of `k` cells. Bisection stops before `k` only if the error is 0."""
    return float(errors[k - 1]) if k <= len(errors) else 0.0
