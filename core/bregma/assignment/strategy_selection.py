"""Selection of the assignment strategy. All strategies give the same labels at different costs."""

from functools import cached_property

import numpy as np

from bregma.assignment.affine_scores import ScoreFrame
from bregma.assignment.bounded_assignment import BoundedAssigner
from bregma.assignment.dense_assignment import DenseAssigner
from bregma.assignment.exact_assignment import BruteForceAssigner
from bregma.assignment.kdtree_assignment import MAX_KDTREE_COLUMNS, KdTreeAssigner
from bregma.assignment.sparse_assignment import SparseAssigner
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows, get_stored_values
from bregma.distances.divergences import KL, Divergence

_MAX_BRUTE_FORCE_WORK = 150_000
# Below these thresholds, a kd-tree or bounds cost more than the scores that they skip.
_MIN_SCORES_FOR_PRUNING = 300_000
_MIN_WORK_FOR_BOUNDS = 1200  # per row
_MIN_ROWS_FOR_BOUNDS = 24  # per center
# Bounds prune little until labels are stable, and most searches end soon after that. They are
# therefore built only after this many stable passes and this much work per row.
_MIN_STABLE_PASSES, _MIN_STABLE_WORK = 2, 10_000


class AssignerSelector:
    """The assigners of one matrix, each created on first use."""

    def __init__(self, rows: Rows, divergence: Divergence, is_reused: bool) -> None:
        self._rows, self._divergence, self._is_reused = rows, divergence, is_reused
        self._pruning_assigner: KdTreeAssigner | BoundedAssigner | None = None
        self._labels = np.zeros(rows.shape[0], np.int32)

    @cached_property
    def frame(self) -> ScoreFrame:
        return ScoreFrame(self._rows, self._divergence)

    @cached_property
    def has_infinite_slopes(self) -> bool:
        """Whether the divergence from a row to a center can be infinite."""
        if self._divergence.formula.kind != KL:
            return False
        return not isinstance(self._rows, np.ndarray) or bool(
            get_stored_values(self._rows).min() == 0
        )

    @cached_property
    def scoring_assigner(self) -> DenseAssigner | SparseAssigner:
        """The assigner that scores every center for every row."""
        if isinstance(self._rows, np.ndarray):
            return DenseAssigner(self._rows, self.frame)
        return SparseAssigner(self._rows, self.frame)

    @property
    def spatial_order(self) -> IndexArray | None:
        return (
            self._pruning_assigner.order
            if isinstance(self._pruning_assigner, KdTreeAssigner)
            else None
        )

    def uses_kdtree(self, k: int) -> bool:
        """Return whether assignment to `k` centers uses a kd-tree."""
        column_count = self._rows.shape[1]
        is_low_dimensional = column_count <= MAX_KDTREE_COLUMNS and k > 6 * 2**column_count
        return is_low_dimensional and self._should_prune(k) and not self.has_infinite_slopes

    def assign_labels(self, centers: FloatArray, stable_pass_count: int) -> LabelArray:
        """Return each row's nearest center, in an array that the next call overwrites.

        `stable_pass_count` is the number of passes with this k in which few labels changed.
        """
        self._select_assigner(len(centers), stable_pass_count).assign_labels(centers, self._labels)
        return self._labels

    def _should_prune(self, k: int) -> bool:
        return self._is_reused and self._rows.shape[0] * k > _MIN_SCORES_FOR_PRUNING

    def _select_assigner(
        self, k: int, stable_pass_count: int
    ) -> KdTreeAssigner | BruteForceAssigner | DenseAssigner | BoundedAssigner | SparseAssigner:
        rows, (row_count, column_count) = self._rows, self._rows.shape
        if isinstance(self._pruning_assigner, BoundedAssigner) and not stable_pass_count:
            self._pruning_assigner = None
        if self._pruning_assigner or not isinstance(rows, np.ndarray):
            return self._pruning_assigner or self.scoring_assigner
        divergence_cost = (
            column_count + 8 if self._divergence.is_quadratic else 8 * column_count + 32
        )
        if row_count * k * divergence_cost <= _MAX_BRUTE_FORCE_WORK:
            return BruteForceAssigner(rows, self._divergence.formula)
        work_per_row = k * (column_count + 4)
        is_expensive = work_per_row > _MIN_WORK_FOR_BOUNDS and row_count > _MIN_ROWS_FOR_BOUNDS * k
        is_stable = stable_pass_count >= max(_MIN_STABLE_PASSES, _MIN_STABLE_WORK / work_per_row)
        if self.uses_kdtree(k):
            self._pruning_assigner = KdTreeAssigner(rows, self.frame)
        elif is_stable and is_expensive and self._should_prune(k):
            del self.scoring_assigner  # Avoid holding two rounded copies of the rows.
            self._pruning_assigner = BoundedAssigner(rows, self.frame)
        return self._pruning_assigner or self.scoring_assigner
