"""Assignment of whole rows under bounds on each cluster's weight.

This contains bin packing, so it is a heuristic: rows are resampled to units of equal weight, the
units are assigned optimally, and a local search removes the violations that rounding leaves.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import ScoreFrame
from bregma.assignment.count_constrained_assignment import CostMatrix, CountConstrainedAssigner
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows
from bregma.errors import InputError

_UNITS_PER_ROW = 2
_MAX_SWAP_ROWS, _MAX_SWAP_PARTNERS = 64, 2048
_MAX_RANDOM_STARTS, _RANDOM_START_ROWS = 200, 10_000


class WeightBounds(NamedTuple):
    """The closed interval that must contain each cluster's weight."""

    lower: float
    upper: float

    def compute_violations(self, totals: FloatArray) -> FloatArray:
        """Compute the distance of each of `totals` from the interval."""
        return np.abs(totals - np.clip(totals, self.lower, self.upper))

    def convert_to_counts(self, unit: float, unit_count: int, k: int) -> tuple[int, int]:
        """Return the bounds in multiples of `unit`, widened to be feasible for `unit_count`."""
        min_count = min(max(math.ceil(self.lower / unit), 1), unit_count // k)
        max_count = math.floor(min(self.upper / unit, unit_count))
        return min_count, max(max_count, math.ceil(unit_count / k))


def resample_rows(weights: FloatArray, unit_count: int, order: IndexArray) -> IndexArray:
    """Return `unit_count` row indices by systematic resampling of `weights`, taken in `order`."""
    cumulative = np.cumsum(weights[order])
    positions = (np.arange(unit_count) + 0.5) * (cumulative[-1] / unit_count)
    return np.asarray(order[np.searchsorted(cumulative, positions)])


class WeightConstrainedAssigner:
    """Labels rows so that the weight of each of k clusters is within `bounds`."""

    def __init__(
        self, rows: Rows, weights: FloatArray, frame: ScoreFrame, k: int, bounds: WeightBounds
    ) -> None:
        self._costs, self._weights, self._bounds = CostMatrix(rows, frame), weights, bounds
        unit_count = _UNITS_PER_ROW * max(len(weights), 256)
        self._unit_rows = resample_rows(weights, unit_count, np.arange(len(weights)))
        counts = bounds.convert_to_counts(weights.sum() / unit_count, unit_count, k)
        self._units = CountConstrainedAssigner(CostMatrix(rows[self._unit_rows], frame), k, *counts)
        self._k = k
        self._feasible_labels: LabelArray | None = None

    def assign(self, centers: FloatArray, is_exact: bool) -> LabelArray:
        """Return labels within the bounds, or raise `InputError` if the search finds none."""
        unit_labels = self._units.assign(centers, is_exact)
        self._costs.set_centers(centers)
        row_count, step = len(self._weights), max(2**16 // self._k, 16)
        labels, own_costs = np.full(row_count, -1, np.int32), np.empty(row_count)
        labels[self._unit_rows] = unit_labels
        for start in range(0, row_count, step):
            block = slice(start, start + step)
            costs = self._compute_costs(block)
            labels[block] = np.where(labels[block] < 0, costs.argmin(axis=1), labels[block])
            own_costs[block] = costs[np.arange(len(costs)), labels[block]]
        if self._repair_labels(labels, own_costs):
            self._feasible_labels = labels
        elif self._feasible_labels is None:
            self._feasible_labels = self._pack_rows()
        return self._feasible_labels

    def _compute_costs(self, selection: slice | IndexArray) -> FloatArray:
        return self._costs.compute_block(selection) + self._units.prices

    def _compute_column(self, cluster: int) -> FloatArray:
        return np.asarray(self._costs.compute_column(cluster) + self._units.prices[cluster])

    def _pack_rows(self) -> LabelArray:
        """Return feasible labels by list scheduling, heaviest first and then in random orders."""
        weights, k, rng = self._weights, self._k, np.random.default_rng(0)
        order = np.argsort(-weights, kind="stable")
        labels, own_costs = np.empty(len(weights), np.int32), np.empty(len(weights))
        for _ in range(min(1 + _RANDOM_START_ROWS // len(weights), _MAX_RANDOM_STARTS)):
            totals = [(0.0, cluster) for cluster in range(k)]
            for row in order:
                total, labels[row] = totals[0]
                heapq.heapreplace(totals, (total + weights[row], totals[0][1]))
            for cluster in range(k):
                np.copyto(own_costs, self._compute_column(cluster), where=labels == cluster)
            if self._repair_labels(labels, own_costs):
                return labels
            order = rng.permutation(order)
        mean, max_weight = weights.sum() / k, weights.max()
        raise InputError(
            "infeasible_sizes",
            f"No assignment of whole rows to {k} clusters was found within min_size and max_size. "
            f"Widen them: min_size up to {max(mean - max_weight, 0):.15g} with max_size from "
            f"{mean + max_weight:.15g} is always feasible for these weights.",
        )

    def _repair_labels(self, labels: LabelArray, own_costs: FloatArray) -> bool:
        """Reduce the sum of squared violations in place, and return whether it reached 0."""
        while True:
            totals = np.asarray(np.bincount(labels, self._weights, self._k), np.float64)
            violations = self._bounds.compute_violations(totals)
            clusters = np.argsort(-violations, kind="stable")[: np.count_nonzero(violations)]
            if not any(self._exchange_rows(labels, own_costs, totals, int(c)) for c in clusters):
                return not len(clusters)

    def _exchange_rows(
        self, labels: LabelArray, own_costs: FloatArray, totals: FloatArray, cluster: int
    ) -> bool:
        """Apply the move or swap at `cluster` with the least cost per reduction in violation."""
        weights, compute_violations = self._weights, self._bounds.compute_violations
        unit = weights.max()
        penalties = (compute_violations(totals) / unit) ** 2

        def compute_ratios(
            costs: FloatArray, outflows: FloatArray, others: IndexArray
        ) -> FloatArray:
            before = penalties[cluster] + penalties[others]
            gains = before - (compute_violations(totals[cluster] - outflows) / unit) ** 2
            gains -= (compute_violations(totals[others] + outflows) / unit) ** 2
            is_useful = (gains > 1e-6 * before) & (others != cluster)
            ratios = np.full(gains.shape, np.inf)
            np.divide(costs, gains, out=ratios, where=is_useful)
            return ratios

        members = np.flatnonzero(labels == cluster)
        exit_costs = self._compute_costs(members) - own_costs[members, None]
        exit_costs *= weights[members, None]
        entry_costs = (self._compute_column(cluster) - own_costs) * weights
        entry_costs[members] = exit_costs[:, cluster] = np.inf
        leaving = _select_smallest(exit_costs.min(axis=1), _MAX_SWAP_ROWS)
        entering = _select_smallest(entry_costs, _MAX_SWAP_PARTNERS)
        leaving_weights, origins = weights[members[leaving], None], labels[entering].astype(int)
        exits = compute_ratios(exit_costs, weights[members, None], np.arange(self._k))
        entries = compute_ratios(entry_costs[entering], -weights[entering], origins)
        swaps = compute_ratios(
            exit_costs[leaving][:, origins] + entry_costs[entering],
            leaving_weights - weights[entering],
            origins,
        )
        minima = [ratios.min(initial=np.inf) for ratios in (exits, entries, swaps)]
        if min(minima) == np.inf:
            return False
        match np.argmin(minima):
            case 0:
                member, target = divmod(int(exits.argmin()), self._k)
                moves = {members[member]: target}
            case 1:
                moves = {entering[entries.argmin()]: cluster}
            case _:
                member, partner = divmod(int(swaps.argmin()), len(entering))
                moves = {members[leaving[member]]: origins[partner], entering[partner]: cluster}
        for row, target in moves.items():
            labels[row] = target
            own_costs[row] = self._compute_costs(slice(row, row + 1))[0, target]
        return True


def _select_smallest(values: FloatArray, max_count: int) -> IndexArray:
    if len(values) <= max_count:
        return np.arange(len(values))
    return np.argpartition(values, max_count)[:max_count]
