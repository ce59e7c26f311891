"""Assignment under bounds on each cluster's row count, in memory linear in the rows.

By column generation, the transportation problem is solved on a few candidate clusters for each
row, which are then selected again at the new prices.
"""

import numpy as np

from bregma.assignment.affine_scores import INFINITE_SLOPE, ScoreFrame
from bregma.assignment.transport import Candidates, solve_transport
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows
from bregma.distances.cluster_sums import LabeledRows
from bregma.runtime.jit import kernel
from bregma.runtime.threads import map_blocks

_SLOT_COUNT = 5
_BLOCK_ELEMENTS = 2**16
# Replaces an infinite KL slope. It exceeds |ln c| of every float, but prices remain precise.
_MAX_SLOPE = 1e6
_MAX_COST = 1e250
_MAX_ROUNDS = 50


class CostMatrix:
    """The divergences from rows to centers, up to a common factor and a term for each row."""

    def __init__(self, rows: Rows, frame: ScoreFrame) -> None:
        self.rows, self._frame, self._transformed = rows, frame, frame.transform_rows(rows)

    def set_centers(self, centers: FloatArray) -> None:
        affine = self._frame.compute_affine_scores(centers)
        slopes = np.where(affine.slopes == INFINITE_SLOPE, _MAX_SLOPE, affine.slopes)
        self.centers, self._slopes, self._offsets = centers, slopes.T.copy(), affine.offsets
        self._is_affine = np.isfinite(affine.absolute_errors).all()

    def compute_block(self, selection: slice | IndexArray) -> FloatArray:
        """Compute the costs of the selected rows, with shape (selected_count, k)."""
        if self._is_affine:
            costs: FloatArray = self._transformed[selection] @ self._slopes
            costs += self._offsets
            return costs
        rows, formula = self.rows[selection], self._frame.divergence.formula
        cluster = LabeledRows(rows, np.ones(rows.shape[0]), np.zeros(rows.shape[0], np.int32), 1)
        columns = [cluster.compute_divergences(formula, center[None]) for center in self.centers]
        return np.minimum(np.column_stack(columns), _MAX_COST)

    def compute_column(self, cluster: int) -> FloatArray:
        """Compute every row's cost in `cluster`, with shape (n,)."""
        if not self._is_affine:
            return self.compute_block(slice(None))[:, cluster]
        return np.asarray(self._transformed @ self._slopes[:, cluster] + self._offsets[cluster])


class CountConstrainedAssigner:
    """Labels rows so that each of k clusters has from `min_count` to `max_count` of them."""

    def __init__(self, costs: CostMatrix, k: int, min_count: int, max_count: int) -> None:
        self.costs, self.min_count, self.max_count = costs, min_count, max_count
        self.labels = (np.arange(costs.rows.shape[0]) % k).astype(np.int32)
        self.prices: FloatArray = np.zeros(k)

    def assign(self, centers: FloatArray, is_exact: bool) -> LabelArray:
        """Return labels that cost no more than the previous ones, and the least if `is_exact`."""
        self.costs.set_centers(centers)
        for round_index in range(_MAX_ROUNDS if is_exact and len(centers) > _SLOT_COUNT else 1):
            candidates, is_optimal = self._select_candidates()
            if round_index and is_optimal:
                break
            self.labels, self.prices = solve_transport(
                candidates, self.prices, self.min_count, self.max_count
            )
        return self.labels

    def _select_candidates(self) -> tuple[Candidates, bool]:
        """Return the candidates, and whether every row is already in its cheapest cluster."""
        row_count, k = len(self.labels), len(self.prices)
        shape, step = (row_count, min(_SLOT_COUNT, k)), max(_BLOCK_ELEMENTS // k, 16)
        clusters, costs = np.empty(shape, np.int32), np.empty(shape)
        clusters[:, 0] = self.labels

        def fill_range(start: int, stop: int) -> int:
            blocks = (slice(low, min(low + step, stop)) for low in range(start, stop, step))
            return sum(
                _fill_candidates(self.costs.compute_block(b), self.prices, clusters[b], costs[b])
                for b in blocks
            )

        counts = map_blocks(fill_range, row_count, k * (self.costs.rows.shape[1] / 8 + 2))
        return Candidates(clusters, costs), not any(counts)


@kernel
def _fill_candidates(
    block: FloatArray, prices: FloatArray, clusters: LabelArray, costs: FloatArray
) -> int:
    """Fill the slots after 0 by ascending cost plus price; count the rows that prefer slot 1."""
    last_slot, improvable_count = clusters.shape[1] - 1, 0
    for row in range(len(block)):
        label, threshold = clusters[row, 0], np.inf
        for slot in range(1, last_slot + 1):
            costs[row, slot], clusters[row, slot] = np.inf, label
        for cluster in range(len(prices)):
            priced_cost = block[row, cluster] + prices[cluster]
            if priced_cost < threshold and cluster != label:
                slot = last_slot
                while slot > 1 and priced_cost < costs[row, slot - 1]:
                    costs[row, slot] = costs[row, slot - 1]
                    clusters[row, slot] = clusters[row, slot - 1]
                    slot -= 1
                costs[row, slot], clusters[row, slot] = priced_cost, cluster
                threshold = costs[row, last_slot]
        margin = 1e-11 * (abs(block[row, label]) + abs(prices[label]))
        improvable_count += costs[row, 1] < block[row, label] + prices[label] - margin
        for slot in range(last_slot + 1):
            costs[row, slot] = block[row, clusters[row, slot]]
    return improvable_count
