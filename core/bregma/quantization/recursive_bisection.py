"""A reference for the theorems: the error of the cells of a recursive bisection.

Those cells are a valid, suboptimal codebook of every size at once, so their error is an upper bound
on the optimum for any data. They cost O(rows · columns · log k).
"""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.center_constraints import normalize_centers
from bregma.distances.cluster_sums import raise_to_power
from bregma.distances.divergences import Formula, compute_divergence
from bregma.distances.hyperplane import compute_signed_distance
from bregma.quantization.empirical_distribution import EmpiricalDistribution
from bregma.runtime.jit import kernel, subroutine
from bregma.runtime.threads import map_blocks

_HYPERPLANE_SAMPLE_SIZE = 96
_POWER_STEPS = 3
_MEAN_STEPS = 3


class _Cells(NamedTuple):
    """Ranges of `RecursiveBisection._positions`, each with its loss and its precomputed cut."""

    spans: IndexArray  # start, cut, stop
    losses: FloatArray  # of the whole and of its two parts


class RecursiveBisection:
    """Cuts are made in order of their gain, which is independent of how many are made."""

    def __init__(self, distribution: EmpiricalDistribution, order: float) -> None:
        self._distribution, self._order = distribution, float(order)
        self._positions = np.arange(len(distribution.rows))
        # An initial cut with one empty side computes the root's loss.
        root = self._prepare_cells(
            np.array([[0, 0, len(distribution.rows)]]), np.zeros(1), is_cut=True
        )
        self._leaves = self._prepare_cells(root.spans, root.losses[:, 2])
        self._cut_cells: list[_Cells] = []
        self.row_count, self.cell_count = len(distribution.rows), 1

    @property
    def error(self) -> float:
        return float(self._leaves.losses[:, 0].sum())

    def add_cuts(self, cell_count: int, error: float = math.inf) -> None:
        """Cut until there are `cell_count` cells and at most `error`, or the error is 0."""
        while self.error > 0 and (self.cell_count < cell_count or self.error > error):
            spans, losses = self._leaves
            gains = np.maximum(losses[:, 0] - losses[:, 1] - losses[:, 2], losses[:, 0] / 1024)
            # Taking a sixteenth at least keeps the rounds few when gains span many magnitudes.
            min_gain = min(
                gains.max() / 2, -np.partition(-gains, len(gains) // 16)[len(gains) // 16]
            )
            is_selected = gains >= min_gain
            selected = np.flatnonzero(is_selected)[np.argsort(-gains[is_selected], kind="stable")]
            self._cut_cells.append(_Cells(spans[selected], losses[selected]))
            self.cell_count += len(selected)
            halves = np.concatenate([spans[selected][:, [0, 0, 1]], spans[selected][:, [1, 1, 2]]])
            half_losses = losses[selected, 1:].T.ravel()
            new_cells = self._prepare_cells(halves[half_losses > 0], half_losses[half_losses > 0])
            self._leaves = _Cells(
                np.concatenate([spans[~is_selected], new_cells.spans]),
                np.concatenate([losses[~is_selected], new_cells.losses]),
            )

    def compute_loss_sums(self, power: float) -> FloatArray:
        """Return Σ loss**power over the cells of nonzero loss, for 1, 2, … `cell_count` cells."""
        losses = np.concatenate([np.empty((0, 3)), *(cells.losses for cells in self._cut_cells)])
        terms = np.where(losses > 0, losses**power, 0)
        # Summing from the small end keeps an outlier from absorbing the later terms.
        steps = np.append(terms[:, 0] - terms[:, 1] - terms[:, 2], 0)
        steps[-1] = (self._leaves.losses[:, 0] ** power * (self._leaves.losses[:, 0] > 0)).sum()
        return np.asarray(np.maximum(np.cumsum(steps[::-1])[::-1], 0))

    def compute_labels(self, cell_count: int) -> IndexArray:
        """Return each row's cell index when there are `cell_count` cells."""
        cuts = np.concatenate(
            [np.empty(0, np.int64), *(cells.spans[:, 1] for cells in self._cut_cells)]
        )
        boundaries = np.concatenate([[0], np.sort(cuts[: cell_count - 1]), [len(self._positions)]])
        labels = np.empty_like(self._positions)
        labels[self._positions] = np.repeat(np.arange(len(boundaries) - 1), np.diff(boundaries))
        return labels

    def _prepare_cells(self, spans: IndexArray, losses: FloatArray, is_cut: bool = False) -> _Cells:
        distribution, spans = self._distribution, np.array(spans, order="C")
        space, column_count = distribution.space, distribution.rows.shape[1]
        part_losses = np.zeros((len(spans), 2))

        def process_block(start: int, stop: int) -> None:
            block_spans, workspace = spans[start:stop], np.empty((4, column_count))
            if not is_cut:
                _partition_cells(
                    distribution.isometric_rows,
                    distribution.weight_fractions,
                    self._positions,
                    block_spans,
                    workspace,
                )
            _compute_part_losses(
                space.divergence.formula,
                self._order,
                space.is_spherical,
                distribution.rows,
                distribution.weight_fractions,
                self._positions,
                block_spans,
                workspace,
                part_losses[start:stop],
            )

        if len(spans):
            map_blocks(
                process_block,
                len(spans),
                (spans[:, 2] - spans[:, 0]).mean() * (column_count + 8),
                4,
            )
        return _Cells(
            spans, np.column_stack([losses, part_losses * space.loss_factor**self._order])
        )


@subroutine
def _fit_hyperplane(
    isometric_rows: FloatArray,
    weight_fractions: FloatArray,
    positions: IndexArray,
    start: int,
    stop: int,
    plane: FloatArray,
) -> None:
    """Fit `plane` by power iteration for the principal axis, then by 2-means iterations.

    It samples evenly spaced rows. The first has the cell's maximum loss, and represents only
    itself.
    """
    columns, stride = range(isometric_rows.shape[1]), 1 + (stop - start) // _HYPERPLANE_SAMPLE_SIZE
    for column in columns:
        plane[0, column], plane[1, column] = isometric_rows[positions[start], column], 0.0
    for step in range(1 + _POWER_STEPS + _MEAN_STEPS):
        is_power_step = 0 < step <= _POWER_STEPS
        below = above = 0.0
        for column in columns:
            plane[2, column] = plane[3, column] = 0.0
        for position in range(start, stop, stride):
            row = positions[position]
            projection = compute_signed_distance(isometric_rows, row, plane)
            weight = weight_fractions[row] * (stride if position > start else 1)
            upper_weight = weight * (projection if is_power_step else projection > 0)
            lower_weight = weight - upper_weight
            above, below = above + upper_weight, below + lower_weight
            for column in columns:
                offset = isometric_rows[row, column] - plane[0, column]
                plane[2, column] += lower_weight * offset
                plane[3, column] += upper_weight * offset
        if step > _POWER_STEPS and not (above > 0 and below > 0):
            return
        max_component = 1e-300
        for column in columns:
            low, high = plane[2, column] / below, plane[3, column]
            if step == 0:  # The mean, and the direction of the worst row from it.
                plane[0, column] += low
                high = -low
            elif not is_power_step:
                plane[0, column] += (low + high / above) / 2
                high = high / above - low
            plane[1, column] = high
            max_component = max(max_component, abs(high))
        for column in columns:
            plane[1, column] /= max_component


@kernel
def _partition_cells(
    isometric_rows: FloatArray,
    weight_fractions: FloatArray,
    positions: IndexArray,
    spans: IndexArray,
    plane: FloatArray,
) -> None:
    for cell in range(len(spans)):
        start, stop = spans[cell, 0], spans[cell, 2]
        _fit_hyperplane(isometric_rows, weight_fractions, positions, start, stop, plane)
        cut = start
        # Sides are computed a word at a time, so that no store address depends on a projection.
        for word_start in range(start, stop, 62):
            sides, bit_count = 0, min(62, stop - word_start)
            for bit in range(bit_count):
                sides |= (
                    compute_signed_distance(isometric_rows, positions[word_start + bit], plane) > 0
                ) << bit
            for bit in range(bit_count):
                positions[cut], positions[word_start + bit] = (
                    positions[word_start + bit],
                    positions[cut],
                )
                cut += (sides >> bit) & 1
        spans[cell, 1] = cut if start < cut < stop else (start + stop) // 2


@kernel
def _compute_part_losses(
    formula: Formula,
    order: float,
    is_spherical: bool,
    rows: FloatArray,
    weight_fractions: FloatArray,
    positions: IndexArray,
    spans: IndexArray,
    center: FloatArray,
    losses: FloatArray,
) -> None:
    """Compute each part's loss about its mean, and move its maximum-loss row to its front."""
    columns = range(rows.shape[1])
    for part in range(2 * len(spans)):
        cell, side = part // 2, part % 2
        start, stop = spans[cell, side], spans[cell, side + 1]
        if stop - start < 2:
            continue
        total_weight = 0.0
        for column in columns:
            center[0, column] = 0.0
        for position in range(start, stop):
            row = positions[position]
            total_weight += weight_fractions[row]
            for column in columns:
                center[0, column] += weight_fractions[row] * rows[row, column]
        for column in columns:
            center[0, column] /= total_weight
        if is_spherical:
            normalize_centers(center)
        total, max_loss, max_loss_position = 0.0, 0.0, start
        for position in range(start, stop):
            row = positions[position]
            loss = weight_fractions[row] * raise_to_power(
                compute_divergence(formula, rows, row, center, 0), order
            )
            total += loss
            if loss > max_loss:
                max_loss, max_loss_position = loss, position
        positions[start], positions[max_loss_position] = (
            positions[max_loss_position],
            positions[start],
        )
        losses[cell, side] = total
