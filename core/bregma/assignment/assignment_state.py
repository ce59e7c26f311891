"""In-memory rows and their labels, with the passes that Lloyd's algorithm and the search use."""

from typing import Protocol

import numpy as np

from bregma.assignment.sampling import sample_rows
from bregma.assignment.strategy_selection import AssignerSelector
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows, convert_to_dense
from bregma.distances.cluster_sums import ClusterSums, LabeledRows
from bregma.distances.divergences import Divergence, Formula

_MAX_STABLE_FRACTION = 0.02  # of the labels that change in one pass


class AssignmentSource(ClusterSums, Protocol):
    """The operations that k-means requires of its rows, which all have positive weight.

    The sums, and the last two methods, refer to the labels of the latest `assign`.
    """

    @property
    def shape(self) -> tuple[int, int]: ...

    def assign(self, centers: FloatArray) -> int:
        """Label each row with its nearest center, and count the labels that changed."""

    def find_farthest_rows(
        self, centers: FloatArray, max_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return up to `max_count` distinct farthest rows, and their positive divergences."""

    def sample(
        self, centers: FloatArray, loss_rate: float, weight_rates: FloatArray, seed: int
    ) -> tuple[Rows, FloatArray]:
        """Return the rows and weights of a coreset.

        A row is sampled with probability w·(D(x, center)·loss_rate + weight_rates[label]).
        """


class AssignmentState:
    """An `AssignmentSource` over one matrix. It caches state that speeds up the next pass."""

    def __init__(
        self, rows: Rows, weights: FloatArray, divergence: Divergence, is_reused: bool = True
    ) -> None:
        """Pass `is_reused=False` for a single pass, which would not amortize a kd-tree."""
        self.rows, self.weights, self.divergence = rows, weights, divergence
        self.assigners = AssignerSelector(rows, divergence, is_reused)
        self.labeled_rows = LabeledRows(rows, weights, np.zeros(len(weights), np.int32), 0)
        self._totals: tuple[FloatArray, FloatArray] | None = None
        self._centers: FloatArray | None = None
        self._divergences: FloatArray | None = None
        self._stable_pass_count = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.weights), self.rows.shape[1]

    def create_like(self, rows: Rows, weights: FloatArray) -> AssignmentState:
        """Create the state for a sample of these rows, which can share their `ScoreFrame`."""
        shard = AssignmentState(rows, weights, self.divergence)
        shard.assigners.frame = self.assigners.frame
        return shard

    def select_rows(self, row_indices: IndexArray) -> AssignmentState:
        return self.create_like(self.rows[row_indices], self.weights[row_indices])

    def _is_assigned(self, centers: FloatArray) -> bool:
        """Return whether the labels are those of `centers`, which no caller modifies in place."""
        assigned_centers = self._centers
        return assigned_centers is not None and (
            centers is assigned_centers or np.array_equal(centers, assigned_centers)
        )

    def assign(self, centers: FloatArray) -> int:
        if self._is_assigned(centers):
            return 0
        k, row_count = len(centers), len(self.weights)
        stable_pass_count = self._stable_pass_count if k == self.labeled_rows.k else 0
        if k == 1:
            labels = np.zeros(row_count, np.int32)
        else:
            labels = self.assigners.assign_labels(centers, stable_pass_count)
        changed_count = self.set_labels(labels, k)
        self._centers, self._stable_pass_count = (
            centers,
            stable_pass_count + (changed_count < _MAX_STABLE_FRACTION * row_count),
        )
        return changed_count

    def set_labels(self, labels: LabelArray, k: int) -> int:
        """Replace the labels, and return how many changed."""
        previous, self._centers, self._divergences, self._stable_pass_count = (
            self.labeled_rows,
            None,
            None,
            0,
        )
        if k != previous.k:
            self.labeled_rows = LabeledRows(self.rows, self.weights, labels.copy(), k)
            self._totals = None
            return len(labels)
        moved_rows = np.flatnonzero(labels != previous.labels)
        if len(moved_rows):
            old_labels = previous.labels[moved_rows]
            previous.labels[moved_rows] = labels[moved_rows]
            if self._totals:
                previous.update_totals(
                    moved_rows, old_labels, *self._totals, self.divergence.domain == "real"
                )
        return len(moved_rows)

    def compute_totals(self) -> tuple[FloatArray, FloatArray]:
        self._totals = self._totals or self.labeled_rows.compute_totals()
        return self._totals[0].copy(), self._totals[1].copy()

    def compute_deviations(
        self, formula: Formula, centers: FloatArray, power: float
    ) -> tuple[FloatArray, FloatArray]:
        return self.labeled_rows.compute_deviations(formula, centers, power)

    def compute_moments(
        self, formula: Formula, centers: FloatArray, powers: tuple[float, ...]
    ) -> FloatArray:
        if formula == self.divergence.formula:
            return self.labeled_rows.sum_powers(self.compute_divergences(centers), powers)
        return self.labeled_rows.compute_moments(formula, centers, powers)

    def compute_divergences(self, centers: FloatArray) -> FloatArray:
        """Compute D(x, center) for each row. The result may be cached: do not modify it."""
        if not self._is_assigned(centers):
            return self.labeled_rows.compute_divergences(self.divergence.formula, centers)
        if self._divergences is None:
            self._divergences = self.labeled_rows.compute_divergences(
                self.divergence.formula, centers
            )
        return self._divergences

    def find_farthest_rows(
        self, centers: FloatArray, max_count: int
    ) -> tuple[FloatArray, FloatArray]:
        divergences = self.compute_divergences(centers)
        if max_count == 1:
            row_indices = np.argmax(divergences, keepdims=True)
        else:
            # Rows at different divergences are certain to differ.
            row_indices = np.unique(-divergences, return_index=True)[1][:max_count]
        row_indices = row_indices[divergences[row_indices] > 0]
        return convert_to_dense(self.rows[row_indices]), divergences[row_indices]

    def sample(
        self, centers: FloatArray, loss_rate: float, weight_rates: FloatArray, seed: int
    ) -> tuple[Rows, FloatArray]:
        order = self.assigners.spatial_order
        row_indices, weights = sample_rows(
            self.labeled_rows,
            self.compute_divergences(centers),
            loss_rate,
            weight_rates,
            order,
            seed,
        )
        return self.rows[row_indices], weights
