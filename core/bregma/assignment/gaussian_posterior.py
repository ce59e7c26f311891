"""The expectation step of a Gaussian mixture, fused with the sums for the maximization step.

Rows are processed in tiles of 32, one row per vector lane. A component is abandoned for a tile once
its partial Mahalanobis distance makes it negligible for every row. Negligible probabilities are
exactly 0 in either case, so a row's result does not depend on the other rows of its tile.
"""

import math
from typing import NamedTuple

import numpy as np

from bregma.assignment.posterior import MIN_LOG_DENSITY, Mixture, Moments, Posterior
from bregma.data.arrays import BoolArray, FloatArray, IndexArray, LabelArray
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    add_square,
    broadcast_scalar,
    compare_less,
    is_any_less,
    load_broadcast,
    load_vector,
    select_by_mask,
    store_vector,
)
from bregma.runtime.simd.intrinsics import multiply_add, select_max, select_min, sum_lanes
from bregma.runtime.simd.powers import compute_exp2
from bregma.runtime.threads import map_blocks

_TILE_ROWS = 32
# A cost is −2·ln(proportion·density). An excess over the row's least cost of more than this means a
# probability below 2⁻⁴⁰.
_MAX_COST_EXCESS = 80 * math.log(2)
_MAX_COST = -2 * MIN_LOG_DENSITY
# Smaller probabilities are left out of the moments. Their effect is below any useful tolerance.
_MIN_MOMENT_PROBABILITY = 2.0**-24
_MAX_MOMENT_CELLS = 2**22

type _TileVector = tuple[Float64x8, Float64x8, Float64x8, Float64x8]


class _Components(NamedTuple):
    centers: FloatArray
    offsets: FloatArray
    """(k,): the cost at the center."""
    scales: FloatArray
    """(k, d): the reciprocals of the Cholesky factor's diagonal."""
    factors: FloatArray
    """(k or 1, d, d): the negated Cholesky factors. (0, d, d) for diagonal covariances."""


class _Workspace(NamedTuple):
    tile: FloatArray
    """(d, 32): the rows, transposed."""
    deviations: FloatArray
    """(d, 32)."""
    values: FloatArray
    """(k, 32): costs, then probabilities."""
    lanes: FloatArray
    """(4, 32): each row's least cost, label, sum of relative densities, and weight."""
    is_active: BoolArray
    """(k,): whether the component has a nonzero probability in the tile."""
    starts: IndexArray
    """(32,): the flat indices of the rows that contribute to one component's moments."""
    masses: FloatArray
    """(32,): their weighted probabilities."""


_LEAST_COST, _LABEL, _DENSITY_SUM, _WEIGHT = range(4)


def run_gaussian_pass(
    rows: FloatArray,
    mixture: Mixture,
    *,
    weights: FloatArray | None = None,
    order: IndexArray | None = None,
    labels: LabelArray | None = None,
    keeps_labels: bool = False,
    needs_probabilities: bool = False,
) -> tuple[Posterior, Moments]:
    """Compute the posterior of `rows`, of shape (n, d), and with `weights` their moments.

    `labels` from an earlier pass and an `order` that sorts them only save time. With
    `keeps_labels`, the moments are those of `labels`, and the log densities are undefined.
    """
    (row_count, column_count), k = rows.shape, len(mixture.centers)
    components = _factor_covariances(mixture)
    is_diagonal = not len(components.factors)
    second_shape = (k, 1, column_count) if is_diagonal else components.factors.shape
    row_indices = np.arange(row_count) if order is None else order
    row_weights = np.empty(0) if weights is None else weights
    posterior = Posterior(
        np.zeros(row_count, np.int32) if labels is None else labels.copy(),
        np.empty(row_count),
        np.zeros((row_count if needs_probabilities else 0, k)),
    )

    def process_block(start: int, stop: int) -> Moments:
        second = np.zeros((0, 1, 1) if weights is None else second_shape)
        moments = Moments(np.zeros(k), np.zeros((k, column_count)), second)
        heights = (column_count, column_count, k, 4)
        vectors = np.empty(k, np.bool_), np.empty(_TILE_ROWS, np.int64), np.empty(_TILE_ROWS)
        workspace = _Workspace._make([*map(_allocate_aligned, heights), *vectors])
        indices = row_indices[start:stop]
        _process_rows(
            rows, row_weights, indices, components, keeps_labels, workspace, posterior, moments
        )
        return moments

    work = k * (column_count * (1 if is_diagonal else column_count / 4) + 8) / 8
    blocks = map_blocks(process_block, row_count, work, count_blocks(math.prod(second_shape)))
    masses, first, second = (sum(parts[1:], parts[0]) for parts in zip(*blocks, strict=True))
    return posterior, Moments(masses, first, second[:, 0] if is_diagonal else second)


def count_blocks(moment_cell_count: int) -> int:
    """Return the maximum number of parallel blocks, each of which has its own moments."""
    return min(max(_MAX_MOMENT_CELLS // moment_cell_count, 4), 16)


def _allocate_aligned(height: int) -> FloatArray:
    """Return an array of shape (height, 32) in which no vector spans two cache lines."""
    buffer = np.empty(height * _TILE_ROWS + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + height * _TILE_ROWS].reshape(height, _TILE_ROWS)


def _factor_covariances(mixture: Mixture) -> _Components:
    proportions, centers, covariances = mixture
    column_count = centers.shape[1]
    deviations = np.empty(centers.shape)
    if covariances.ndim == 3:
        factors = np.linalg.cholesky(covariances)
        deviations[:] = factors.diagonal(axis1=1, axis2=2)
    else:
        factors = np.empty((0, column_count, column_count))
        deviations[:] = np.sqrt(covariances)
    offsets = 2 * (np.log(deviations).sum(axis=1) - np.log(proportions))
    offsets += column_count * math.log(2 * math.pi)
    return _Components(centers.copy(), offsets, 1 / deviations, -factors)


@inlined
def _load_lanes(array: FloatArray, index: int) -> _TileVector:
    start = index * _TILE_ROWS
    return (
        load_vector(array, start),
        load_vector(array, start + 8),
        load_vector(array, start + 16),
        load_vector(array, start + 24),
    )


@inlined
def _store_lanes(array: FloatArray, index: int, lanes: _TileVector) -> None:
    start = index * _TILE_ROWS
    store_vector(array, start, lanes[0])
    store_vector(array, start + 8, lanes[1])
    store_vector(array, start + 16, lanes[2])
    store_vector(array, start + 24, lanes[3])


@inlined
def _subtract_center(tile: FloatArray, column: int, center: Float64x8) -> _TileVector:
    a, b, c, d = _load_lanes(tile, column)
    return a - center, b - center, c - center, d - center


@inlined
def _compute_dot_product(x: _TileVector, y: _TileVector) -> float:
    even, odd = multiply_add(x[0], y[0], x[2] * y[2]), multiply_add(x[1], y[1], x[3] * y[3])
    return float(sum_lanes(even + odd))


@inlined
def _whiten_column(
    components: _Components, component: int, column: int, is_diagonal: bool, workspace: _Workspace
) -> _TileVector:
    """Return one whitened column of the tile, by forward substitution."""
    factors, column_count = components.factors, len(workspace.tile)
    cell = component * column_count + column
    a, b, c, d = _subtract_center(workspace.tile, column, load_broadcast(components.centers, cell))
    factor_start = (cell if len(factors) > 1 else column) * column_count
    for previous in range(0 if is_diagonal else column):
        factor = load_broadcast(factors, factor_start + previous)
        z = _load_lanes(workspace.deviations, previous)
        a, b = multiply_add(factor, z[0], a), multiply_add(factor, z[1], b)
        c, d = multiply_add(factor, z[2], c), multiply_add(factor, z[3], d)
    scale = load_broadcast(components.scales, cell)
    whitened = a * scale, b * scale, c * scale, d * scale
    if not is_diagonal:
        _store_lanes(workspace.deviations, column, whitened)
    return whitened


@inlined
def _compute_costs(
    components: _Components, component: int, is_diagonal: bool, workspace: _Workspace
) -> bool:
    """Store the tile's costs for `component`. Return False if they are all negligible."""
    column_count, check_interval = len(workspace.tile), 16 if is_diagonal else 4
    cost0 = cost1 = cost2 = cost3 = load_broadcast(components.offsets, component)
    for start in range(0, column_count, check_interval):
        for column in range(start, min(start + check_interval, column_count)):
            a, b, c, d = _whiten_column(components, component, column, is_diagonal, workspace)
            cost0, cost1 = add_square(cost0, a), add_square(cost1, b)
            cost2, cost3 = add_square(cost2, c), add_square(cost3, d)
        least, limit = _load_lanes(workspace.lanes, _LEAST_COST), broadcast_scalar(_MAX_COST)
        cost0, cost1 = select_min(cost0, limit), select_min(cost1, limit)
        cost2, cost3 = select_min(cost2, limit), select_min(cost3, limit)
        excess = select_min(
            select_min(cost0 - least[0], cost1 - least[1]),
            select_min(cost2 - least[2], cost3 - least[3]),
        )
        if not is_any_less(excess, broadcast_scalar(_MAX_COST_EXCESS)):
            return False
    _store_lanes(workspace.values, component, (cost0, cost1, cost2, cost3))
    for lane in range(0, _TILE_ROWS, 8):
        cost = load_vector(workspace.values, component * _TILE_ROWS + lane)
        store_vector(workspace.lanes, lane, select_min(cost, load_vector(workspace.lanes, lane)))
    return True


@subroutine
def _compute_probabilities(components: _Components, first: int, workspace: _Workspace) -> None:
    """Compute the softmax of the tile's costs, starting with the likely component `first`."""
    values, lanes, is_active = workspace.values, workspace.lanes, workspace.is_active
    k, zero = len(values), broadcast_scalar(0.0)
    for lane in range(0, _TILE_ROWS, 8):
        store_vector(lanes, lane, broadcast_scalar(math.inf))
        store_vector(lanes, _DENSITY_SUM * _TILE_ROWS + lane, zero)
    for step in range(k):
        component = first + step - (k if first + step >= k else 0)
        if len(components.factors):  # A constant argument gives each case its own loop.
            is_active[component] = _compute_costs(components, component, False, workspace)
        else:
            is_active[component] = _compute_costs(components, component, True, workspace)
    for component in range(k - 1, -1, -1):  # In reverse, so that the first wins a tie.
        if not is_active[component]:
            continue
        is_active[component] = False
        for lane in range(0, _TILE_ROWS, 8):
            cell, limit = component * _TILE_ROWS + lane, broadcast_scalar(_MAX_COST_EXCESS)
            excess, density = load_vector(values, cell) - load_vector(lanes, lane), zero
            if is_any_less(excess, limit):
                is_active[component] = True
                exponent = select_min(excess, limit) * broadcast_scalar(-0.5 / math.log(2))
                density = select_by_mask(compare_less(excess, limit), compute_exp2(exponent), zero)
                label_cell, sum_cell = _LABEL * _TILE_ROWS + lane, _DENSITY_SUM * _TILE_ROWS + lane
                label = select_by_mask(
                    compare_less(zero, excess),
                    load_vector(lanes, label_cell),
                    broadcast_scalar(float(component)),
                )
                store_vector(lanes, label_cell, label)
                store_vector(lanes, sum_cell, load_vector(lanes, sum_cell) + density)
            store_vector(values, cell, density)


@inlined
def _add_diagonal_moments(
    rows: FloatArray,
    centers: FloatArray,
    component: int,
    row_count: int,
    workspace: _Workspace,
    moments: Moments,
) -> int:
    """Add the moments of groups of 8 columns, row by row. Return the first remaining column.

    Unlike sums over lanes, this skips negligible rows and needs no horizontal additions.
    """
    column_count = len(workspace.tile)
    for column in range(0, column_count - 7, 8):
        cell = component * column_count + column
        center = load_vector(centers, cell)
        first, second = load_vector(moments.first, cell), load_vector(moments.second, cell)
        for index in range(row_count):
            deviation = load_vector(rows, workspace.starts[index] + column) - center
            weighted = load_broadcast(workspace.masses, index) * deviation
            first, second = first + weighted, multiply_add(weighted, deviation, second)
        store_vector(moments.first, cell, first)
        store_vector(moments.second, cell, second)
    return column_count - column_count % 8


@subroutine
def _add_moments(
    rows: FloatArray,
    indices: IndexArray,
    components: _Components,
    component: int,
    workspace: _Workspace,
    moments: Moments,
) -> None:
    tile, deviations, second = workspace.tile, workspace.deviations, moments.second
    column_count, is_diagonal = len(tile), len(components.factors) == 0
    target = component if len(second) > 1 else 0
    p, w = _load_lanes(workspace.values, component), _load_lanes(workspace.lanes, _WEIGHT)
    largest = select_max(select_max(p[0], p[1]), select_max(p[2], p[3]))
    if not is_any_less(broadcast_scalar(_MIN_MOMENT_PROBABILITY), largest):
        return
    mass, first_column = _compute_dot_product(p, w), 0
    if is_diagonal and column_count >= 8:
        row_count, mass = 0, 0.0
        for lane in range(len(indices)):
            probability = workspace.values[component, lane]
            workspace.starts[row_count] = indices[lane] * column_count
            is_counted = probability > _MIN_MOMENT_PROBABILITY
            workspace.masses[row_count] = probability * workspace.lanes[_WEIGHT, lane]
            row_count += is_counted
        for index in range(row_count):
            mass += workspace.masses[index]
        first_column = _add_diagonal_moments(
            rows, components.centers, component, row_count, workspace, moments
        )
        p, w = _load_lanes(workspace.values, component), _load_lanes(workspace.lanes, _WEIGHT)
    moments.masses[component] += mass
    w = p[0] * w[0], p[1] * w[1], p[2] * w[2], p[3] * w[3]
    for column in range(first_column, column_count):
        center = load_broadcast(components.centers, component * column_count + column)
        x = _subtract_center(tile, column, center)
        weighted = w[0] * x[0], w[1] * x[1], w[2] * x[2], w[3] * x[3]
        total = (weighted[0] + weighted[1]) + (weighted[2] + weighted[3])
        moments.first[component, column] += sum_lanes(total)
        if is_diagonal:
            second[target, 0, column] += _compute_dot_product(weighted, x)
            continue
        _store_lanes(deviations, column, x)
        for other in range(column + 1):
            product = _compute_dot_product(weighted, _load_lanes(deviations, other))
            second[target, column, other] += product


@kernel
def _process_rows(
    rows: FloatArray,
    weights: FloatArray,
    indices: IndexArray,
    components: _Components,
    keeps_labels: bool,
    workspace: _Workspace,
    posterior: Posterior,
    moments: Moments,
) -> None:
    tile, _, values, lanes, is_active, _, _ = workspace
    labels, log_densities, probabilities = posterior
    for start in range(0, len(indices), _TILE_ROWS):
        row_count = min(_TILE_ROWS, len(indices) - start)
        for lane in range(_TILE_ROWS):  # Unused lanes repeat the last row, with weight 0.
            row = np.uint64(indices[start + min(lane, row_count - 1)])
            lanes[_WEIGHT, lane] = weights[row] if lane < row_count and len(weights) else 0.0
            for column in range(len(tile)):
                tile[column, lane] = rows[row, column]
        if keeps_labels:
            for component in range(len(values)):
                is_active[component] = False
                for lane in range(_TILE_ROWS):
                    values[component, lane] = 0.0
            for lane in range(row_count):
                label = labels[indices[start + lane]]
                values[label, lane], is_active[label] = 1.0, True
        else:
            _compute_probabilities(components, labels[indices[start]], workspace)
            for lane in range(row_count):
                row, total = np.uint64(indices[start + lane]), lanes[_DENSITY_SUM, lane]
                labels[row] = np.int32(lanes[_LABEL, lane])
                log_densities[row] = math.log(total) - lanes[_LEAST_COST, lane] / 2
                lanes[_WEIGHT, lane] /= total
                for component in range(len(values) if len(probabilities) else 0):
                    if is_active[component]:
                        probabilities[row, component] = values[component, lane] / total
        for component in range(len(values) if len(weights) else 0):
            if is_active[component]:
                tile_indices = indices[start : start + row_count]
                _add_moments(rows, tile_indices, components, component, workspace, moments)
