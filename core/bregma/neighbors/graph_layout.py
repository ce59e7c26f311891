"""Two-dimensional layout of a k-nearest-neighbor graph."""

from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from bregma.runtime.jit import kernel, reduction
from bregma.runtime.threads import map_blocks

_ITERATION_COUNT = 200
_NEGATIVE_SAMPLE_COUNT = 32
_MOMENTUM = 0.85
# Weak repulsion lets clusters pass through each other, as t-SNE's early exaggeration does.
_INITIAL_REPULSION = 0.3
_FINAL_REPULSION = 5.0
# The fraction of iterations in which the repulsion grows. The step size decays in the others.
_GROWTH_FRACTION = 0.6


def compute_graph_layout(
    neighbors: NDArray[np.int64], seed: int, initial_positions: NDArray[np.floating] | None = None
) -> NDArray[np.float64]:
    """Compute positions of shape (row_count, 2) in which neighboring rows are close.

    Descends t-SNE's gradient (van der Maaten and Hinton 2008) with a fixed normalization and
    sampled repulsion (Damrich et al. 2023), in time linear in `neighbors.size`. Positions are in
    units of the Cauchy kernel's width. All rows move at once, so the thread count has no effect.

    `neighbors`, of shape (row_count, neighbor_count), lists each row's nearest other rows, nearest
    first. Only ranks are used, so any distance serves. `initial_positions`, of shape
    (row_count, 2) and any scale, sets the global arrangement; by default it is random.
    """
    row_count = len(neighbors)
    rng = np.random.default_rng(seed)
    positions = rng.standard_normal((row_count, 2), np.float32)
    if initial_positions is not None:
        # The remaining noise separates equal positions, between which no force acts.
        positions *= 1e-3
        centered = initial_positions - np.median(initial_positions, axis=0)
        positions += (centered / (np.quantile(np.abs(centered), 0.75) or 1)).clip(-4, 4)
    graph = _build_affinities(neighbors)
    edges = graph.indptr.astype(np.uint64), graph.indices.astype(np.uint32), graph.data
    forces, velocities = np.empty_like(positions), np.zeros_like(positions)
    work_per_row = 2 * neighbors.shape[1] + _NEGATIVE_SAMPLE_COUNT
    for iteration in range(_ITERATION_COUNT):
        progress = iteration / _ITERATION_COUNT
        growth = min(1, progress / _GROWTH_FRACTION)
        repulsion = _INITIAL_REPULSION * (_FINAL_REPULSION / _INITIAL_REPULSION) ** growth
        sample_indices = rng.integers(row_count, size=row_count + _NEGATIVE_SAMPLE_COUNT)
        samples = np.ascontiguousarray(positions.take(sample_indices, axis=0).T)
        compute_block = partial(_compute_forces, *edges, positions, samples, repulsion, forces)
        map_blocks(compute_block, row_count, work_per_row)
        velocities *= _MOMENTUM
        velocities += forces
        positions += min(1, (1 - progress) / (1 - _GROWTH_FRACTION)) * velocities
    return positions.astype(np.float64)


def _build_affinities(neighbors: NDArray[np.int64]) -> scipy.sparse.csr_array[np.float32]:
    """Weight edges by inverse rank, symmetrize them, and scale each row to a sum of 1."""
    row_count, neighbor_count = neighbors.shape
    weights = np.tile(1 / np.arange(2, neighbor_count + 2), row_count)
    offsets = neighbor_count * np.arange(row_count + 1)
    directed = scipy.sparse.csr_array((weights, neighbors.ravel(), offsets), (row_count, row_count))
    # Mutual edges get a third term: edges to hubs and across clusters are seldom mutual.
    graph = scipy.sparse.csr_array(directed + directed.T + directed.multiply(directed.T).sqrt())
    graph.data /= np.repeat(graph.sum(axis=1), np.diff(graph.indptr))
    return graph.astype(np.float32)


@kernel
def _compute_forces(
    offsets: NDArray[np.uint64],
    targets: NDArray[np.uint32],
    weights: NDArray[np.float32],
    positions: NDArray[np.float32],
    samples: NDArray[np.float32],
    repulsion: float,
    forces: NDArray[np.float32],
    start: int,
    stop: int,
) -> None:
    """Write to `forces` each row's attraction along its CSR edges plus its sampled repulsion."""
    for row in range(start, stop):
        x, y = positions[row, 0], positions[row, 1]
        force_x = force_y = np.float32(0)
        for edge in range(offsets[row], offsets[row + 1]):
            dx, dy = positions[targets[edge], 0] - x, positions[targets[edge], 1] - y
            attraction = weights[edge] / (np.float32(1) + dx * dx + dy * dy)
            force_x += attraction * dx
            force_y += attraction * dy
        repulsion_x, repulsion_y = _sum_repulsion(x, y, samples, row)
        forces[row, 0] = force_x + repulsion / _NEGATIVE_SAMPLE_COUNT * repulsion_x
        forces[row, 1] = force_y + repulsion / _NEGATIVE_SAMPLE_COUNT * repulsion_y


@reduction
def _sum_repulsion(
    x: np.float32, y: np.float32, samples: NDArray[np.float32], start: int
) -> tuple[np.float32, np.float32]:
    """Sum the repulsion on (x, y) from consecutive columns of `samples`, which vectorizes."""
    sum_x = sum_y = np.float32(0)
    for offset in range(_NEGATIVE_SAMPLE_COUNT):
        index = np.uint64(start + offset)
        dx, dy = x - samples[0, index], y - samples[1, index]
        similarity = np.float32(1) / (np.float32(1) + dx * dx + dy * dy)
        sum_x += similarity * similarity * dx
        sum_y += similarity * similarity * dy
    return sum_x, sum_y
