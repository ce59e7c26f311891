"""Kernels that evaluate and apply medoid swaps (FasterPAM; Schubert and Rousseeuw 2021)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import inlined, kernel, reduction


class MedoidState(NamedTuple):
    """`medoids`, of shape (k,), and each row's weight and two nearest clusters."""

    medoids: IndexArray
    weights: FloatArray
    nearest: NDArray[np.uint32]
    nearest_distances: FloatArray
    second: NDArray[np.uint32]
    second_distances: FloatArray


@inlined
def _update_two_nearest(
    state: MedoidState, row: int, distances: FloatArray, columns: IndexArray
) -> None:
    """Set the two nearest clusters of `row`. Medoid c is at distance `distances[columns[c]]`."""
    nearest = second = 0
    nearest_distance = second_distance = np.inf
    for cluster in range(len(columns)):
        distance = distances[columns[cluster]]
        if distance < nearest_distance:
            second, second_distance = nearest, nearest_distance
            nearest, nearest_distance = cluster, distance
        elif distance < second_distance:
            second, second_distance = cluster, distance
    state.nearest[row], state.nearest_distances[row] = nearest, nearest_distance
    state.second[row], state.second_distances[row] = second, second_distance


@kernel
def fill_two_nearest(
    state: MedoidState, rows: IndexArray, chunk: FloatArray, columns: IndexArray
) -> None:
    """Set the two nearest clusters of `rows`, given chunk[i, columns[c]] = d(rows[i], medoid c)."""
    for i in range(len(rows)):
        _update_two_nearest(state, rows[i], chunk[i], columns)


@reduction
def _sum_addition_gain(state: MedoidState, distances: FloatArray) -> float:
    gain = 0.0
    for row in range(len(state.weights)):
        gain += state.weights[row] * max(state.nearest_distances[row] - distances[row], 0.0)
    return gain


@kernel
def find_best_swap(
    state: MedoidState, candidate: int, distances: FloatArray, removal_costs: FloatArray
) -> tuple[int, float]:
    """Return the cluster whose medoid `candidate` best replaces, and the change in the loss.

    `distances` are those from `candidate`, and `removal_costs`, of shape (k,), is scratch space.
    The change is infinite for a duplicate of a medoid. The cost is O(row_count) for all k swaps.
    """
    if state.nearest_distances[candidate] == 0:
        return 0, np.inf
    for cluster in range(len(removal_costs)):
        removal_costs[cluster] = 0.0
    for row in range(len(state.weights)):
        increase = min(distances[row], state.second_distances[row]) - state.nearest_distances[row]
        removal_costs[state.nearest[row]] += state.weights[row] * max(increase, 0.0)
    best = 0
    for cluster in range(len(removal_costs)):
        if removal_costs[cluster] < removal_costs[best]:
            best = cluster
    return best, removal_costs[best] - _sum_addition_gain(state, distances)


@kernel
def fill_swap_changes(
    state: MedoidState,
    candidates: IndexArray,
    chunk: FloatArray,
    removal_costs: FloatArray,
    changes: FloatArray,
) -> None:
    """Set `changes[i]` to the change in the loss from the best swap of `candidates[i]`."""
    for i in range(len(candidates)):
        changes[i] = find_best_swap(state, candidates[i], chunk[i], removal_costs)[1]


@kernel
def sweep_matrix(
    state: MedoidState,
    matrix: FloatArray,
    candidates: IndexArray,
    thresholds: FloatArray,
    noise: FloatArray,
    removal_costs: FloatArray,
    changes: FloatArray,
) -> int:
    """Apply each candidate's best swap if the change is below its threshold; count those swaps.

    `matrix` has all pairwise distances. `changes` receives each candidate's change. Unless it is
    empty, `noise[i + c]` is subtracted from the change of swapping candidate i into cluster c.
    """
    swap_count = 0
    for i in range(len(candidates)):
        candidate = candidates[i]
        distances = matrix[candidate]
        cluster, changes[i] = find_best_swap(state, candidate, distances, removal_costs)
        change = changes[i]
        if len(noise) and change < np.inf:
            offset, change = change - removal_costs[cluster], np.inf
            for other in range(len(removal_costs)):
                perturbed = offset + removal_costs[other] - noise[i + other]
                if perturbed < change:
                    cluster, change = other, perturbed
        if change < thresholds[i]:
            state.medoids[cluster] = candidate
            swap_count += 1
            for row in range(len(matrix)):
                if (
                    state.nearest[row] == cluster
                    or state.second[row] == cluster
                    or distances[row] < state.second_distances[row]
                ):
                    _update_two_nearest(state, row, matrix[row], state.medoids)
    return swap_count
