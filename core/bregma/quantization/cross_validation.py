"""The error of a codebook on new rows, by two-fold cross-validation on a bounded sample."""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.data.duplicates import find_first_duplicates
from bregma.distances.bregman_transform import Space
from bregma.methods.kmeans.fit import k_means

MAX_SAMPLE_ROWS = 2**16
# The limit on rows × centers. Beyond it both shrink, so that the rows per center stay the same.
_MAX_PAIR_COUNT = 2**26
# Training and test error approach the optimum from opposite sides, at least as fast as n^(-1/2).
# So twice the training rows lower the test error by this fraction of the gap between the two.
_GAP_REDUCTION = (1 - 2**-0.5) / 2


class ErrorEstimate(NamedTuple):
    mean: float
    standard_error: float

    @property
    def upper_bound(self) -> float:
        return self.mean + 2 * self.standard_error


class CrossValidator:
    """Estimates the error on new rows of k centers that are fitted to all of `smoothed_rows`."""

    def __init__(
        self,
        space: Space,
        smoothed_rows: FloatArray,
        weights: FloatArray,
        order: float,
        dimension: int,
        seed: int | None,
    ) -> None:
        indices = np.flatnonzero(weights)
        self.row_count = len(indices)
        sample_size = min(self.row_count, MAX_SAMPLE_ROWS)
        indices = np.random.default_rng(seed).choice(indices, sample_size, replace=False)
        self._rows, self._weights = smoothed_rows[indices], weights[indices]
        self._space, self._order, self._seed = space, order, seed
        self._rate = 2 * order / dimension
        self._estimates: dict[int, ErrorEstimate] = {}
        if space.whitening:  # Both folds use the whitening of all rows.
            self._rows, self._space = convert_to_dense(space.embed(self._rows)), Space()

    def estimate_error(self, k: int) -> ErrorEstimate:
        """Requires k <= `row_count`."""
        if k not in self._estimates:
            fraction = min(
                1,
                max(
                    math.sqrt(_MAX_PAIR_COUNT / k / self.row_count),
                    _MAX_PAIR_COUNT / k / len(self._rows),
                ),
            )
            mean, standard_error = self._cross_validate(k, fraction)
            scale = 1.0
            if fraction < 1 and 0 < mean < math.inf:
                # Extrapolate at the measured rate, which heavy tails make lower than Theorem 1's.
                ratio = self._cross_validate(k, fraction / 4).mean / mean
                scale = fraction ** min(math.log(max(ratio, 1), 4), self._rate)
            self._estimates[k] = ErrorEstimate(mean * scale, standard_error * scale)
        return self._estimates[k]

    def find_k(self, target_error: float, min_k: int) -> int | None:
        """A k >= `min_k` whose upper bound meets `target_error`; the least, to within 2%.

        Return None if no k up to `row_count` does.
        """
        failing_k, k = min_k - 1, min(min_k, self.row_count)
        while (error := self.estimate_error(k).upper_bound) > target_error:
            if k == self.row_count or not math.isfinite(error):
                return None
            # Follow Theorem 1's rate, in steps that are bounded on both sides.
            log_step = math.log(error / target_error) / self._rate
            log_step = min(max(log_step, math.log(k / min_k), 0.02), math.log(2))
            failing_k, k = k, min(math.ceil(k * math.exp(log_step)), self.row_count)
        while k - failing_k > max(1, 0.02 * k):
            middle_k = (failing_k + k) // 2
            if self.estimate_error(middle_k).upper_bound > target_error:
                failing_k = middle_k
            else:
                k = middle_k
        return k if k >= min_k else None

    def _cross_validate(self, k: int, fraction: float) -> ErrorEstimate:
        """Use `fraction` of both the centers and the rows."""
        center_count = round(k * fraction)
        sample_size = min(round(self.row_count * fraction), len(self._rows))
        rows, weights = self._rows[:sample_size], self._weights[:sample_size]
        weights = weights / weights.sum()
        folds = slice(sample_size // 2), slice(sample_size // 2, None)
        test_losses, training_error = np.empty(sample_size), 0.0
        for training, test in (folds, folds[::-1]):
            distinct_count = len(np.unique(find_first_duplicates(rows[training] + 0.0)))
            partition = k_means(
                rows[training],
                min(center_count, distinct_count),
                distance=self._space.distance,
                alpha=self._space.alpha,
                weights=weights[training],
                order=self._order,
                effort="fast",
                seed=self._seed,
                copy=False,
            )
            assert partition.distortion  # k-means always has a divergence.
            training_error += partition.distortion.within
            test_losses[test] = partition.model.assign(rows[test]).row_distances ** self._order
        test_error = float(weights @ test_losses)
        if not math.isfinite(test_error):
            return ErrorEstimate(math.inf, 0.0)
        # Twice the rows cannot gain more than twice the centers would.
        mean = max(
            test_error - _GAP_REDUCTION * (test_error - training_error), test_error / 2**self._rate
        )
        sampling_error = math.hypot(*(weights * (test_losses - test_error)))
        # The correction is approximate, so the upper bound does not rely on it.
        return ErrorEstimate(mean, math.hypot(sampling_error, (test_error - mean) / 2))
