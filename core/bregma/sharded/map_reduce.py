"""k-means passes over shards, with at most one map-reduce per call and per Lloyd iteration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.divergences import Formula
from bregma.sharded.runner import Runner
from bregma.sharded.shard_loading import Assignment, EmbeddedShardCache, ShardAccessor
from bregma.sharded.sizing import compute_min_coreset_size


@dataclass
class ShardedSums:
    """`ClusterSums` for the labels of `assignment`, over the embedded or the smoothed rows."""

    runner: Runner
    assignment: Assignment
    is_embedded: bool = True

    def map_reduce[Total](self, shard_function: Callable[[LabeledRows], Total]) -> Total:
        return self.runner.map_reduce(
            partial(_apply_to_shard, self.assignment, self.is_embedded, shard_function)
        )

    def compute_totals(self) -> tuple[FloatArray, FloatArray]:
        return self.map_reduce(LabeledRows.compute_totals)

    def compute_deviations(
        self, formula: Formula, centers: FloatArray, power: float
    ) -> tuple[FloatArray, FloatArray]:
        weighted_residuals, total_weights = self.map_reduce(
            methodcaller("compute_deviations", formula, centers, power)
        )
        return weighted_residuals, total_weights

    def compute_moments(
        self, formula: Formula, centers: FloatArray, powers: tuple[float, ...]
    ) -> FloatArray:
        moments: FloatArray = self.map_reduce(
            methodcaller("compute_moments", formula, centers, powers)
        )
        return moments


class ShardedAssignmentSource(ShardedSums):
    """Sharded k-means passes. `assign` also computes the sums that Lloyd's loop needs next."""

    def __init__(
        self, runner: Runner, objective: Objective, column_count: int, records_history: bool
    ) -> None:
        """Validate and count the rows in one pass. The source of `runner` is `EmbeddedSource`."""
        super().__init__(runner, Assignment(0, np.empty((0, column_count))))
        self._formula, self._order = objective.formula, objective.order
        self._should_compute_losses = records_history or objective.order != 1
        self._losses: FloatArray | None = None
        self._weighted_residuals: tuple[FloatArray, FloatArray] | None = None
        self.shape = self._run_assignment_pass(np.ones((1, column_count)), False), column_count

    def assign(self, centers: FloatArray) -> int:
        is_single_cluster = len(centers) == len(self.assignment.centers) == 1
        if is_single_cluster or np.array_equal(centers, self.assignment.centers):
            return 0
        return self._run_assignment_pass(centers.copy(), self._should_compute_losses)

    def _run_assignment_pass(self, centers: FloatArray, should_compute_losses: bool) -> int:
        """Assign all rows to `centers`, cache the sums, and return the changed label count."""
        previous_assignment = (
            self.assignment if len(self.assignment.centers) == len(centers) else None
        )
        self.assignment = Assignment(self.assignment.sequence_number + 1, centers)
        shard_function = partial(
            _assign_shard, previous_assignment, self.assignment, should_compute_losses
        )
        changed_count, uncached_count, self._totals, losses, weighted_residuals = (
            self.runner.map_reduce(shard_function)
        )
        self._losses, self._weighted_residuals = (
            losses[0] if losses else None,
            weighted_residuals or None,
        )
        # Losses are cheap compared with loading a shard, and may avoid reloading it.
        self._should_compute_losses |= uncached_count > 0
        return changed_count

    def compute_totals(self) -> tuple[FloatArray, FloatArray]:
        return self._totals[0].copy(), self._totals[1].copy()

    def compute_deviations(
        self, formula: Formula, centers: FloatArray, power: float
    ) -> tuple[FloatArray, FloatArray]:
        if (
            self._weighted_residuals
            and power == self._order - 1
            and self._is_current(formula, centers)
        ):
            return self._weighted_residuals[0].copy(), self._weighted_residuals[1].copy()
        return super().compute_deviations(formula, centers, power)

    def compute_moments(
        self, formula: Formula, centers: FloatArray, powers: tuple[float, ...]
    ) -> FloatArray:
        if powers != (self._order,) or not self._is_current(formula, centers):
            return super().compute_moments(formula, centers, powers)
        if self._losses is None:
            self._losses = super().compute_moments(formula, centers, powers)
        return self._losses.copy()

    def _is_current(self, formula: Formula, centers: FloatArray) -> bool:
        return formula == self._formula and np.array_equal(centers, self.assignment.centers)

    def find_farthest_rows(
        self, centers: FloatArray, max_count: int
    ) -> tuple[FloatArray, FloatArray]:
        farthest = self.runner.map_reduce(
            partial(_find_farthest_rows, self.assignment, centers, max_count)
        )
        return farthest.rows, farthest.divergences

    def sample(
        self, centers: FloatArray, loss_rate: float, weight_rates: FloatArray, seed: int
    ) -> tuple[FloatArray, FloatArray]:
        """Sample a coreset, possibly larger than requested: a better start saves full passes."""
        requested_count = 2 * float(weight_rates @ self._totals[1])
        oversampling = max(1.0, compute_min_coreset_size(*self.shape) / requested_count)
        shard_function = partial(
            _sample_shard,
            self.assignment,
            centers,
            oversampling * loss_rate,
            oversampling * weight_rates,
            seed,
        )
        rows, weights = self.runner.map_reduce(shard_function)
        return np.concatenate(rows), np.concatenate(weights)


def _apply_to_shard[Total](
    assignment: Assignment,
    is_embedded: bool,
    shard_function: Callable[[LabeledRows], Total],
    cache: EmbeddedShardCache,
    shard_index: int,
) -> Total:
    return shard_function(
        ShardAccessor(cache, shard_index).get_labeled_rows(assignment, is_embedded)
    )


def _assign_shard(
    previous_assignment: Assignment | None,
    assignment: Assignment,
    should_compute_losses: bool,
    cache: EmbeddedShardCache,
    shard_index: int,
) -> tuple[int, int, tuple[FloatArray, FloatArray], Any, Any]:
    """Assign one shard's rows to `assignment.centers`.

    Return the changed label count, 1 if the shard is uncached, the cluster totals, the losses and
    the weighted residuals. The last two are empty tuples unless computed.
    """
    accessor, order = ShardAccessor(cache, shard_index), cache.source.order
    formula, previous_labels = (
        cache.source.space.divergence.formula,
        accessor.get_labels(previous_assignment) if previous_assignment else -1,
    )
    labeled_rows, loaded_shard = accessor.get_labeled_rows(assignment), accessor.loaded_shard
    is_changed = labeled_rows.labels != previous_labels
    changed_count = np.count_nonzero(
        is_changed
        if loaded_shard.positive_weight_mask is None
        else is_changed & loaded_shard.positive_weight_mask
    )
    losses = (
        (labeled_rows.compute_moments(formula, assignment.centers, (order,)),)
        if should_compute_losses
        else ()
    )
    should_compute_residuals = should_compute_losses and order != 1
    weighted_residuals = (
        labeled_rows.compute_deviations(formula, assignment.centers, order - 1)
        if should_compute_residuals
        else ()
    )
    # Incrementally updated totals would round differently after the loss of a shard.
    return (
        int(changed_count),
        int(not loaded_shard.is_cached),
        labeled_rows.compute_totals(),
        losses,
        weighted_residuals,
    )


@dataclass(frozen=True)
class _FarthestRows:
    """Up to `max_count` rows farthest from their centers, with distinct divergences."""

    rows: FloatArray
    divergences: FloatArray
    max_count: int

    def __add__(self, other: _FarthestRows) -> _FarthestRows:
        divergences = np.concatenate([self.divergences, other.divergences])
        selected_indices = np.unique(-divergences, return_index=True)[1][: self.max_count]
        return _FarthestRows(
            np.vstack([self.rows, other.rows])[selected_indices],
            divergences[selected_indices],
            self.max_count,
        )


def _find_farthest_rows(
    assignment: Assignment,
    centers: FloatArray,
    max_count: int,
    cache: EmbeddedShardCache,
    shard_index: int,
) -> _FarthestRows:
    accessor = ShardAccessor(cache, shard_index)
    state = accessor.loaded_shard.select_positive_weight_rows(accessor.get_labeled_rows(assignment))
    if not state.shape[0]:
        return _FarthestRows(centers[:0], np.empty(0), max_count)
    return _FarthestRows(*state.find_farthest_rows(centers, max_count), max_count)


def _sample_shard(
    assignment: Assignment,
    centers: FloatArray,
    loss_rate: float,
    weight_rates: FloatArray,
    seed: int,
    cache: EmbeddedShardCache,
    shard_index: int,
) -> tuple[list[FloatArray], list[FloatArray]]:
    accessor = ShardAccessor(cache, shard_index)
    state = accessor.loaded_shard.select_positive_weight_rows(accessor.get_labeled_rows(assignment))
    rows, weights = state.sample(centers, loss_rate, weight_rates, seed + shard_index)
    return [convert_to_dense(rows)], [weights]
