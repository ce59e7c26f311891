"""Weighted, labeled rows, and the per-cluster sums from which centers and metrics are derived."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Protocol

import numpy as np

from bregma.data.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    LabelArray,
    Rows,
    get_stored_values,
)
from bregma.data.csr import CsrArrays, get_csr_arrays
from bregma.distances.divergences import Formula, compute_divergence
from bregma.distances.sparse_divergences import (
    compute_sparse_divergence,
    compute_zero_row_divergences,
)
from bregma.runtime.jit import inlined, kernel, reduction
from bregma.runtime.simd.intrinsics import prefetch_element
from bregma.runtime.threads import map_blocks

# A subtraction that leaves less than this fraction of its operand has lost too many digits.
_CANCELLATION_RATIO = 2.0**-20
# Relative to a cluster's typical divergence, a power mean that is robust to outliers.
_AT_CENTER_TOLERANCE = 1e-11
# Consecutive rows use different accumulators, which breaks the dependency between additions.
_ACCUMULATOR_COUNT = 4


class ClusterSums(Protocol):
    """Sums over each cluster's rows. They are additive across shards."""

    def compute_totals(self) -> tuple[FloatArray, FloatArray]:
        """Compute Σ w·x, of shape (k, column_count), and Σ w, of shape (k,)."""

    def compute_deviations(
        self, formula: Formula, centers: FloatArray, power: float
    ) -> tuple[FloatArray, FloatArray]:
        """Compute Σ v·(x − center) and Σ v, where v = w·D(x, center)**power."""

    def compute_moments(
        self, formula: Formula, centers: FloatArray, powers: tuple[float, ...]
    ) -> FloatArray:
        """Compute Σ w·D(x, center)**power, with shape (len(powers), k)."""


@dataclass(frozen=True)
class LabeledRows:
    """`ClusterSums` in memory. Sums use fixed blocks, independent of the thread count."""

    rows: Rows
    weights: FloatArray
    labels: LabelArray
    k: int

    @cached_property
    def _csr_arrays(self) -> CsrArrays:
        assert not isinstance(self.rows, np.ndarray)
        return get_csr_arrays(self.rows)

    def compute_divergences(self, formula: Formula, centers: FloatArray) -> FloatArray:
        """Compute D(x, center) for each row, with shape (row_count,)."""
        rows, labels = self.rows, self.labels
        if isinstance(rows, np.ndarray):
            return compute_row_divergences(formula, rows, centers, labels)
        out = np.empty(len(labels))
        csr_arrays, zero_row_divergences = (
            self._csr_arrays,
            compute_zero_row_divergences(formula, centers),
        )
        map_blocks(
            lambda start, stop: _fill_sparse_divergences(
                formula, csr_arrays, start, stop, labels, centers, zero_row_divergences, out
            ),
            len(labels),
            4 * rows.nnz / max(len(labels), 1),
            8,
        )
        return out

    def sum_by_cluster(self, values: FloatArray, power: float = 1.0) -> FloatArray:
        """Compute Σ w·value**power for each cluster, with shape (k,)."""

        def sum_block(start: int, stop: int) -> FloatArray:
            totals, block = np.zeros((_ACCUMULATOR_COUNT, self.k)), slice(start, stop)
            _sum_weighted_powers(
                values[block], float(power), self.weights[block], self.labels[block], totals
            )
            return np.asarray(np.add.reduce(totals))

        return reduce(iadd, map_blocks(sum_block, len(values), 4, 4))

    def compute_moments(
        self, formula: Formula, centers: FloatArray, powers: tuple[float, ...]
    ) -> FloatArray:
        return self.sum_powers(self.compute_divergences(formula, centers), powers)

    def sum_powers(self, divergences: FloatArray, powers: tuple[float, ...]) -> FloatArray:
        return np.array([self.sum_by_cluster(divergences, power) for power in powers])

    def compute_totals(self) -> tuple[FloatArray, FloatArray]:
        return self._sum_residuals(np.zeros((self.k, self.rows.shape[1])), self.weights)

    def compute_deviations(
        self, formula: Formula, centers: FloatArray, power: float
    ) -> tuple[FloatArray, FloatArray]:
        weights = self.weights
        if power:
            divergences = self.compute_divergences(formula, centers)
            # A row on its center has no gradient, and a negative power of 0 is infinite.
            # A row within rounding error of the center would also prevent it from moving.
            is_contributing = (divergences > 0) & (divergences < np.inf)
            if power < 0:
                finite_divergences = np.where(is_contributing, divergences, 0)
                total_weights = np.maximum(
                    self.sum_by_cluster(np.ones(len(is_contributing))), 1e-300
                )
                typical_divergences = (
                    self.sum_by_cluster(finite_divergences, 0.125) / total_weights
                ) ** 8
                is_contributing &= (
                    divergences > _AT_CENTER_TOLERANCE * typical_divergences[self.labels]
                )
            weights = weights * np.power(
                divergences, power, out=np.zeros(len(is_contributing)), where=is_contributing
            )
        return self._sum_residuals(centers, weights)

    def _sum_residuals(
        self, origins: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        rows, labels = self.rows, self.labels

        def sum_block(start: int, stop: int) -> tuple[FloatArray, FloatArray]:
            sums, total_weights = np.zeros(origins.shape), np.zeros(self.k)
            if isinstance(rows, np.ndarray):
                sum_rows(rows, weights, labels, origins, start, stop, sums, total_weights)
            else:
                _sum_sparse_rows(
                    self._csr_arrays, weights, labels, start, stop, sums, total_weights
                )
            return sums, total_weights

        # Each block allocates its own sums, which must be small relative to its rows.
        value_count = len(get_stored_values(rows))
        max_blocks = (
            4 if value_count > 16 * origins.size else 2 if value_count > 2 * origins.size else 1
        )
        block_sums = map_blocks(
            sum_block, len(labels), value_count / max(len(labels), 1) + 4, max_blocks
        )
        sums, total_weights = (reduce(iadd, part) for part in zip(*block_sums, strict=True))
        if not isinstance(rows, np.ndarray) and origins.any():
            sums -= total_weights[:, None] * origins
        return sums, total_weights

    def update_totals(
        self,
        moved_rows: IndexArray,
        old_labels: LabelArray,
        sums: FloatArray,
        total_weights: FloatArray,
        is_signed: bool,
    ) -> None:
        """Update `sums` and `total_weights` in place after `moved_rows` left `old_labels`."""
        rows = self.rows
        if not isinstance(rows, np.ndarray) or 4 * len(moved_rows) > len(self.labels):
            sums[:], total_weights[:] = self.compute_totals()
            return
        is_stale = np.zeros(self.k, np.bool_)
        move_rows(
            rows,
            self.weights,
            moved_rows,
            old_labels,
            self.labels[moved_rows],
            is_signed,
            sums,
            total_weights,
            is_stale,
        )
        if is_stale.any():
            weights = self.weights * is_stale[self.labels]
            exact_sums, exact_weights = self._sum_residuals(np.zeros(sums.shape), weights)
            sums[is_stale], total_weights[is_stale] = exact_sums[is_stale], exact_weights[is_stale]


def compute_row_divergences(
    formula: Formula, rows: FloatArray, centers: FloatArray, labels: LabelArray
) -> FloatArray:
    """Compute D(rows[i], centers[labels[i]]) for each i."""
    out = np.empty(len(labels))
    map_blocks(
        lambda start, stop: _fill_divergences(
            formula, rows[start:stop], labels[start:stop], centers, out[start:stop]
        ),
        len(labels),
        (rows.shape[1] + 4) / 2,
        8,
    )
    return out


def count_cluster_sizes(labels: LabelArray, k: int) -> IndexArray:
    """Count the rows of each label, like `np.bincount` but without copying `labels`."""
    counts = np.zeros((_ACCUMULATOR_COUNT, k), np.int64)
    _count_labels(labels, counts)
    return np.asarray(np.add.reduce(counts))


def compute_refined_means(
    clusters: ClusterSums, formula: Formula, approximate_means: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute means and total weights from residuals, so the mean of equal rows is exact."""
    deviations, total_weights = clusters.compute_deviations(formula, approximate_means, 0.0)
    return approximate_means + deviations / np.where(total_weights > 0, total_weights, 1)[
        :, None
    ], total_weights


@inlined
def raise_to_power(value: float, power: float) -> float:
    """Compute `value**power`, without a library call for the powers 1, 2 and 0.5."""
    if power == 1:
        return value
    if power == 2:
        return value * value
    return float(np.sqrt(value) if power == 0.5 else value**power)


@kernel
def _sum_weighted_powers(
    values: FloatArray, power: float, weights: FloatArray, labels: LabelArray, totals: FloatArray
) -> None:
    for row in range(len(values)):
        if weights[row] > 0:
            totals[row % _ACCUMULATOR_COUNT, np.uint32(labels[row])] += weights[
                row
            ] * raise_to_power(values[row], power)


@kernel
def _count_labels(labels: LabelArray, counts: IndexArray) -> None:
    for row in range(len(labels)):
        counts[row % _ACCUMULATOR_COUNT, np.uint32(labels[row])] += 1


@kernel
def _fill_divergences(
    formula: Formula, rows: FloatArray, labels: LabelArray, centers: FloatArray, out: FloatArray
) -> None:
    for row in range(len(rows)):
        out[row] = compute_divergence(formula, rows, row, centers, labels[row])


@kernel
def _fill_sparse_divergences(
    formula: Formula,
    rows: CsrArrays,
    start: int,
    stop: int,
    labels: LabelArray,
    centers: FloatArray,
    zero_row_divergences: FloatArray,
    out: FloatArray,
) -> None:
    for row in range(start, stop):
        unsupported_sum, finite_sum = compute_sparse_divergence(
            formula, rows, row, centers, labels[row], zero_row_divergences
        )
        out[row] = np.inf if unsupported_sum else finite_sum


@kernel
def sum_rows(
    rows: FloatArray,
    weights: FloatArray,
    labels: LabelArray,
    origins: FloatArray,
    start: int,
    stop: int,
    sums: FloatArray,
    total_weights: FloatArray,
) -> None:
    """Add w·(x − origin) to `sums` and w to `total_weights`, for rows `start` to `stop`."""
    for row in range(start, stop):
        label, weight = labels[row], weights[row]
        if weight > 0:
            total_weights[label] += weight
            for column in range(rows.shape[1]):
                sums[label, column] += weight * (rows[row, column] - origins[label, column])


@kernel
def _sum_sparse_rows(
    rows: CsrArrays,
    weights: FloatArray,
    labels: LabelArray,
    start: int,
    stop: int,
    sums: FloatArray,
    total_weights: FloatArray,
) -> None:
    for row in range(start, stop):
        label, weight = labels[row], weights[row]
        if weight > 0:
            total_weights[label] += weight
            for entry_index in range(rows.indptr[row], rows.indptr[row + 1]):
                sums[label, rows.indices[entry_index]] += weight * rows.values[entry_index]


@kernel
def move_rows(
    rows: FloatArray,
    weights: FloatArray,
    moved_rows: IndexArray,
    old_labels: LabelArray,
    new_labels: LabelArray,
    is_signed: bool,
    sums: FloatArray,
    total_weights: FloatArray,
    is_stale: BoolArray,
) -> None:
    """Move the contributions of `moved_rows` from `old_labels` to `new_labels`.

    Set `is_stale` where sums cancel: KL needs exact zeros, and an empty cluster zero weight.
    """
    for move_index in range(len(moved_rows)):
        row, prefetch_row = (
            moved_rows[move_index],
            moved_rows[min(move_index + 8, len(moved_rows) - 1)],
        )
        prefetch_element(weights, prefetch_row)
        for column in range(0, min(rows.shape[1], 32), 8):
            prefetch_element(rows, prefetch_row * rows.shape[1] + column)
        source, target, weight = old_labels[move_index], new_labels[move_index], weights[row]
        total_weights[source] -= weight
        total_weights[target] += weight
        canceled_count, is_canceled = _subtract_row(rows[row], weight, sums[source])
        for column in range(rows.shape[1]):
            sums[target, column] += weight * rows[row, column]
        # Single signed sums cancel by chance, so for them only cancellation of the norm counts.
        is_canceled |= (canceled_count > 0) & (not is_signed)
        is_stale[source] |= is_canceled | (total_weights[source] < _CANCELLATION_RATIO * weight)


@reduction
def _subtract_row(row: FloatArray, weight: float, sums: FloatArray) -> tuple[int, bool]:
    """Subtract `weight * row`. Return how many positive sums canceled, and whether the norm did."""
    canceled_count, subtracted_norm, remaining_norm = 0, 0.0, 0.0
    for column in range(len(row)):
        term = weight * row[column]
        sums[column] = remainder = sums[column] - term
        canceled_count += remainder < _CANCELLATION_RATIO * term
        subtracted_norm, remaining_norm = (
            subtracted_norm + abs(term),
            remaining_norm + abs(remainder),
        )
    return canceled_count, remaining_norm < _CANCELLATION_RATIO * subtracted_norm
