"""Simulated annealing over medoid swaps, for rows whose distance matrix is stored."""

from copy import deepcopy
from functools import partial

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.methods.medoids.assignment import (
    MIN_RELATIVE_GAIN,
    assign_rows,
    compute_distances,
    compute_loss,
)
from bregma.methods.medoids.swap_kernels import MedoidState, sweep_matrix
from bregma.runtime.progress import track_stage

# Temperatures, relative to the k-th smallest increase of a swap at a local optimum. Under the
# first, many medoids move in each sweep; under the last, almost none do.
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.4, 0.06
_MAX_SWEEP_FACTOR = 4


def anneal_medoids(
    pairs: Pairs,
    weights: FloatArray,
    medoids: IndexArray,
    run_count: int,
    sweep_count: int,
    rng: np.random.Generator,
) -> IndexArray:
    """Improve `medoids`, of shape (k,), by two stages of `run_count` annealing runs.

    Each run cools geometrically over `sweep_count` sweeps, and ends at a local optimum of swaps.
    The second stage recombines the first: its candidates are the medoids that those runs found
    (heuristic concentration; Rosing and ReVelle 1997).
    """
    matrix = compute_distances(pairs, np.arange(len(pairs)))
    start = assign_rows(pairs, weights, medoids)
    changes = _descend(start, matrix)
    increases = np.sort(changes[np.isfinite(changes) & (changes > 0)])
    if not len(increases):
        return start.medoids
    unit = increases[min(len(medoids), len(increases) - 1)]

    def run_annealing(
        initial: MedoidState, candidates: IndexArray, run_rng: np.random.Generator
    ) -> MedoidState:
        state = deepcopy(initial)
        removal_costs, changes = np.empty(len(medoids)), np.empty(len(candidates))
        # Fewer candidates allow more sweeps in the same time.
        factor = min(len(pairs) // len(candidates), len(medoids), _MAX_SWEEP_FACTOR)
        schedule = np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, sweep_count * factor)
        for temperature in unit * schedule:
            # With Gumbel noise, the minimum is a Boltzmann draw among the k swaps and no swap.
            thresholds = -run_rng.gumbel(0, temperature, len(candidates))
            noise = run_rng.gumbel(0, temperature, len(candidates) + len(medoids))
            sweep_matrix(state, matrix, candidates, thresholds, noise, removal_costs, changes)
        _descend(state, matrix)
        return state

    best, candidates = start, np.arange(len(pairs))
    for stage in range(2):
        with track_stage(stage / 2, (stage + 1) / 2):
            run = partial(run_annealing, best, candidates)
            states = [best, *map_with_progress(run, rng.spawn(run_count))]
        best = min(states, key=compute_loss)
        candidates = np.unique([state.medoids for state in states])
    return best.medoids


def _descend(state: MedoidState, matrix: FloatArray) -> FloatArray:
    """Apply swaps until none lowers the loss. Return each row's best change, (row_count,)."""
    removal_costs, changes = np.empty(len(state.medoids)), np.empty(len(matrix))
    candidates, noise = np.arange(len(matrix)), np.empty(0)
    while True:
        thresholds = np.full(len(matrix), -MIN_RELATIVE_GAIN * compute_loss(state))
        if not sweep_matrix(state, matrix, candidates, thresholds, noise, removal_costs, changes):
            return changes
