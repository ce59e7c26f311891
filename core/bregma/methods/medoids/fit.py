"""The k-medoids search: annealing on a matrix of sampled rows, then swaps over all rows."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.methods.medoids.annealing import anneal_medoids
from bregma.methods.medoids.assignment import assign_rows, sample_initial_medoids
from bregma.methods.medoids.refinement import refine_medoids
from bregma.methods.medoids.swap_kernels import MedoidState
from bregma.runtime.progress import track_stage


class EffortLevel(NamedTuple):
    max_matrix_rows: int
    run_count: int
    sweep_count: int
    max_exhaustive_rows: int
    """Up to this row count, every row is a candidate in the refinement."""


EFFORT_LEVELS = {
    "fast": EffortLevel(1000, 0, 0, 5000),
    "balanced": EffortLevel(1500, 8, 30, 20_000),
    "thorough": EffortLevel(3000, 16, 100, 50_000),
}
# Annealing on a sample needs only the coarse structure, since the refinement moves the medoids.
_SAMPLE_RUN_DIVISOR = 4
_MIN_SAMPLE_ROWS_PER_CLUSTER = 4


def find_medoids(
    pairs: Pairs, weights: FloatArray, k: int, level: EffortLevel, seed: int
) -> IndexArray:
    """Find k rows that minimize the weighted sum of distances to the nearest one; shape (k,).

    `weights` has shape (row_count,). A row of weight 0 is never a medoid.
    """
    if not weights.all():
        rows = np.flatnonzero(weights)
        return rows[find_medoids(pairs.select_rows(rows), weights[rows], k, level, seed)]
    rng, weights = np.random.default_rng(seed), weights / weights.max()
    with track_stage(0, 0.05):
        medoids = sample_initial_medoids(pairs, weights, k, rng)
    if len(pairs) <= level.max_matrix_rows:
        with track_stage(0.05, 1):
            return anneal_medoids(pairs, weights, medoids, level.run_count, level.sweep_count, rng)
    if k * _MIN_SAMPLE_ROWS_PER_CLUSTER <= level.max_matrix_rows:
        state = assign_rows(pairs, weights, medoids)
        rows, sample_weights = _sample_coreset(state, level.max_matrix_rows - k, rng)
        with track_stage(0.05, 0.25):
            positions = anneal_medoids(
                pairs.select_rows(rows),
                sample_weights,
                np.searchsorted(rows, medoids),
                level.run_count // _SAMPLE_RUN_DIVISOR,
                level.sweep_count // 2,
                rng,
            )
        medoids = rows[positions]
    state = assign_rows(pairs, weights, medoids)
    with track_stage(0.25, 1):
        refine_medoids(pairs, state, level.max_exhaustive_rows**2, rng)
    return state.medoids


def _sample_coreset(
    state: MedoidState, draw_count: int, rng: np.random.Generator
) -> tuple[IndexArray, FloatArray]:
    """Draw rows by sensitivity sampling. Return them, sorted and with the medoids, and weights."""
    losses = state.weights * state.nearest_distances
    cluster_weights = np.bincount(state.nearest, state.weights)
    probabilities = state.weights / cluster_weights[state.nearest] / len(state.medoids)
    probabilities += losses / (losses.sum() or 1)
    probabilities /= probabilities.sum()
    counts = rng.multinomial(draw_count, probabilities)
    rows = np.union1d(np.flatnonzero(counts), state.medoids)
    return rows, state.weights[rows] * counts[rows] / (draw_count * probabilities[rows])
