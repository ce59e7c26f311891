"""Local search for small inputs: relocate one center, run Hartigan's method, retain improvements.

Hartigan's method moves a row whenever that lowers the loss after both means are updated. It escapes
many of Lloyd's fixed points, and after a swap revisits only the clusters that changed.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.divergences import (
    QUADRATIC,
    Formula,
    compute_merge_cost,
    compute_squared_distance,
)
from bregma.runtime.jit import inlined, kernel, subroutine

_MAX_SWEEPS = 40
# Gains shrink with each sweep: the sum of all later ones rarely exceeds this multiple of the last.
_REMAINING_GAIN_FACTOR = 1.3
_UNIFORMS_PER_TRIAL = 7

# The state is one matrix, with a column for each cluster so that loops over clusters vectorize.
# Its first rows hold the means; these indices count from the end.
_WEIGHT, _SIZE, _NORM, _MODIFIED_SWEEP, _COST = range(-5, 0)
_STATISTIC_COUNT = 5


class _Problem(NamedTuple):
    formula: Formula
    is_spherical: bool
    rows: FloatArray
    weights: FloatArray
    workspace: FloatArray  # (2, columns)


def improve_labels(
    labeled_rows: LabeledRows,
    objective: Objective,
    k: int,
    trial_count: int,
    max_work: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return k centers, after `trial_count` swaps or `max_work` row-cluster comparisons.

    If the rows have fewer than k labels, the missing clusters are first created one by one.
    """
    rows, weights = labeled_rows.rows, labeled_rows.weights
    assert isinstance(rows, np.ndarray)
    row_count, column_count = rows.shape
    problem = _Problem(
        objective.formula, objective.is_spherical, rows, weights, np.empty((2, column_count))
    )
    states, labelings = (
        np.zeros((2, column_count + _STATISTIC_COUNT, k)),
        np.empty((2, row_count), np.int32),
    )
    labelings[0] = labeled_rows.labels
    uniforms = rng.random((k + trial_count, _UNIFORMS_PER_TRIAL))
    _run_swap_trials(
        problem,
        states,
        labelings,
        np.empty(k, np.int64),
        np.empty(row_count),
        uniforms,
        float(max_work),
    )
    return objective.project(states[1, :column_count].T.copy())


@kernel
def _run_swap_trials(
    problem: _Problem,
    states: FloatArray,
    labelings: LabelArray,
    changed: IndexArray,
    cumulative_losses: FloatArray,
    uniforms: FloatArray,
    max_work: float,
) -> None:
    """Run the trials. In `states` and `labelings`, index 0 is the trial and index 1 the best."""
    state, labels, k = states[0], labelings[0], len(changed)
    best, required_gain = np.inf, -np.inf
    _recompute_clusters(problem, state, labels)
    for trial in range(len(uniforms)):
        cluster = trial
        if trial >= k:
            cluster, required_gain = _remove_cluster(problem, state, labels, uniforms[trial])
        if state[_SIZE, cluster] == 0:
            required_gain += _create_cluster(
                problem, state, labels, cluster, cumulative_losses, uniforms[trial]
            )
        if trial < k - 1:
            continue
        required_gain = required_gain + 1e-10 * best if trial >= k else -np.inf
        gain, work_done = _run_sweeps(problem, state, labels, changed, required_gain)
        loss = _recompute_clusters(problem, state, labels) if gain > required_gain else np.inf
        source = 0 if loss < best or trial < k else 1
        best = min(loss, best)
        for state_row in range(len(state)):
            for cluster in range(k):
                states[1 - source, state_row, cluster] = states[source, state_row, cluster]
        for row in range(len(labels)):
            labelings[1 - source, row] = labelings[source, row]
        max_work -= work_done + len(labels)
        if max_work <= 0 or best == 0:
            break


@subroutine
def _recompute_clusters(problem: _Problem, state: FloatArray, labels: LabelArray) -> float:
    """Rebuild `state` from `labels`, discarding accumulated rounding error; return the loss."""
    for cluster in range(state.shape[1]):
        state[_SIZE, cluster] = state[_MODIFIED_SWEEP, cluster] = 0
    loss = 0.0
    for row in range(len(labels)):
        if state[_SIZE, labels[row]]:
            loss += _compute_row_cost(problem, state, row, labels[row], 1)
        _update_cluster(problem, state, row, labels[row], 1)
    return loss


@subroutine
def _update_cluster(
    problem: _Problem, state: FloatArray, row: int, cluster: int, sign: int
) -> None:
    """Add `row` to `cluster`, or remove it if `sign` is −1."""
    weight, is_first = sign * problem.weights[row], state[_SIZE, cluster] == 0
    state[_SIZE, cluster] += sign
    state[_WEIGHT, cluster] = weight if is_first else state[_WEIGHT, cluster] + weight
    fraction, squared_length = weight / state[_WEIGHT, cluster], 0.0
    for column in range(problem.rows.shape[1]):
        value = problem.rows[row, column]
        mean = (
            value
            if is_first
            else _update_mean(problem.formula, state[column, cluster], value, fraction)
        )
        state[column, cluster] = mean
        squared_length += mean * mean
    state[_NORM, cluster] = np.sqrt(squared_length)


@subroutine
def _move_row(
    problem: _Problem, state: FloatArray, labels: LabelArray, row: int, target: int, sweep: int
) -> None:
    _update_cluster(problem, state, row, labels[row], -1)
    _update_cluster(problem, state, row, target, 1)
    state[_MODIFIED_SWEEP, labels[row]] = state[_MODIFIED_SWEEP, target] = sweep
    labels[row] = target


@inlined
def _update_mean(formula: Formula, mean: float, value: float, fraction: float) -> float:
    updated_mean = mean + fraction * (value - mean)
    # Removing a row can cause cancellation, which must not leave the domain.
    return updated_mean if formula.kind == QUADRATIC else max(updated_mean, mean * 1e-15)


@inlined
def _compute_row_cost(
    problem: _Problem, state: FloatArray, row: int, cluster: int, sign: int
) -> float:
    """Return the loss that adding `row` to `cluster` adds, or with `sign` −1, removal saves."""
    if problem.formula.kind != QUADRATIC or problem.is_spherical:
        return _compute_general_row_cost(problem, state, row, cluster, sign)
    total, cluster_weight, weight = 0.0, state[_WEIGHT, cluster], problem.weights[row]
    for column in range(problem.rows.shape[1]):
        total += (problem.rows[row, column] - state[column, cluster]) ** 2
    return float(total * cluster_weight * weight / (cluster_weight + sign * weight))


@subroutine
def _compute_general_row_cost(
    problem: _Problem, state: FloatArray, row: int, cluster: int, sign: int
) -> float:
    cluster_weight, weight, workspace = (
        state[_WEIGHT, cluster],
        problem.weights[row],
        problem.workspace,
    )
    if problem.is_spherical:  # The loss is 2·(total weight − norm of the cluster's sum).
        dot_product, length = 0.0, cluster_weight * state[_NORM, cluster]
        for column in range(problem.rows.shape[1]):
            dot_product += problem.rows[row, column] * state[column, cluster]
        squared = (
            length * length + 2 * sign * weight * cluster_weight * dot_product + weight * weight
        )
        return float(2 * (weight - sign * (np.sqrt(max(squared, 0.0)) - length)))
    remaining_weight = cluster_weight - weight if sign < 0 else cluster_weight
    for column in range(problem.rows.shape[1]):
        value, fraction = problem.rows[row, column], 1 - cluster_weight / remaining_weight
        workspace[1, column] = _update_mean(
            problem.formula, state[column, cluster], value, fraction
        )
    return compute_merge_cost(
        problem.formula, problem.rows, row, weight, workspace, 1, remaining_weight, workspace
    )


@inlined
def _compute_removal_gain(problem: _Problem, state: FloatArray, row: int, cluster: int) -> float:
    if state[_SIZE, cluster] == 1 or state[_WEIGHT, cluster] < problem.weights[row] * (1 + 1e-9):
        return -np.inf
    return _compute_row_cost(problem, state, row, cluster, -1)


@subroutine
def _find_cheapest_cluster(
    problem: _Problem, state: FloatArray, row: int, source: int
) -> tuple[int, float]:
    """Return the cluster other than `source` with the least cost of adding `row`, and that cost."""
    k, costs, total_weights, weight = (
        state.shape[1],
        state[_COST],
        state[_WEIGHT],
        problem.weights[row],
    )
    if problem.formula.kind == QUADRATIC and not problem.is_spherical:
        for column in range(problem.rows.shape[1]):
            value, means = problem.rows[row, column], state[column]
            for cluster in range(k):
                costs[cluster] = (costs[cluster] if column else 0.0) + (value - means[cluster]) ** 2
        for cluster in range(k):
            costs[cluster] *= total_weights[cluster] * weight / (total_weights[cluster] + weight)
    else:
        for cluster in range(k):
            costs[cluster] = _compute_general_row_cost(problem, state, row, cluster, 1)
    costs[source] = np.inf
    best, min_cost = (source + 1) % k, np.inf
    for cluster in range(k):
        best, min_cost = (
            (cluster, costs[cluster]) if costs[cluster] < min_cost else (best, min_cost)
        )
    return best, min_cost


@subroutine
def _run_sweeps(
    problem: _Problem,
    state: FloatArray,
    labels: LabelArray,
    changed: IndexArray,
    required_gain: float,
) -> tuple[float, int]:
    """Move rows until convergence or `required_gain` is unreachable; return the gain and work."""
    k, total, work_done = len(changed), 0.0, 0
    for sweep in range(1, _MAX_SWEEPS):
        changed_count, previous_total = 0, total
        for cluster in range(k):
            changed[changed_count] = cluster
            changed_count += state[_MODIFIED_SWEEP, cluster] == sweep - 1
        for row in range(len(labels)):
            source = labels[row]
            removal_gain = _compute_removal_gain(problem, state, row, source)
            if state[_MODIFIED_SWEEP, source] >= sweep - 1:
                best, min_cost = _find_cheapest_cluster(problem, state, row, source)
                work_done += k + 2
            else:
                best, min_cost = source, np.inf
                for slot in range(changed_count):
                    cost = _compute_row_cost(problem, state, row, changed[slot], 1)
                    best, min_cost = (changed[slot], cost) if cost < min_cost else (best, min_cost)
                work_done += changed_count + 2
            if min_cost < removal_gain * (1 - 1e-10):
                total += removal_gain - min_cost
                _move_row(problem, state, labels, row, best, sweep)
        if (
            total == previous_total
            or total + _REMAINING_GAIN_FACTOR * (total - previous_total) < required_gain
        ):
            break
    return total, work_done


@subroutine
def _estimate_merge_cost(state: FloatArray, cluster: int) -> float:
    """Return the minimum Euclidean Ward cost of merging `cluster`, as a heuristic."""
    min_cost, total_weights = np.inf, state[_WEIGHT]
    for other in range(state.shape[1]):
        cost = 0.0
        for column in range(len(state) - _STATISTIC_COUNT):
            cost += (state[column, cluster] - state[column, other]) ** 2
        cost *= (
            total_weights[cluster]
            * total_weights[other]
            / (total_weights[cluster] + total_weights[other])
        )
        min_cost = cost if other != cluster and cost < min_cost else min_cost
    return min_cost


@subroutine
def _remove_cluster(
    problem: _Problem, state: FloatArray, labels: LabelArray, uniforms: FloatArray
) -> tuple[int, float]:
    """Reassign the rows of a cluster with a low merge cost; return it and the change in loss."""
    removed_cluster, min_cost, change = 0, np.inf, 0.0
    for sample_index in range(1 + int(4 * uniforms[2])):
        cluster = int(state.shape[1] * uniforms[3 + sample_index])
        merge_cost = _estimate_merge_cost(state, cluster)
        if not sample_index or merge_cost < min_cost:
            removed_cluster, min_cost = cluster, merge_cost
    for cluster in range(state.shape[1]):
        state[_MODIFIED_SWEEP, cluster] = -1
    for row in range(len(labels)):
        if labels[row] == removed_cluster:
            best, min_cost = _find_cheapest_cluster(problem, state, row, removed_cluster)
            change += min_cost - max(
                _compute_removal_gain(problem, state, row, removed_cluster), 0.0
            )
            _move_row(problem, state, labels, row, best, 0)
    return removed_cluster, change


@subroutine
def _create_cluster(
    problem: _Problem,
    state: FloatArray,
    labels: LabelArray,
    cluster: int,
    cumulative_losses: FloatArray,
    uniforms: FloatArray,
) -> float:
    """Seed the empty `cluster` at a row sampled by its loss; return the change in loss."""
    row_count, total, seed_row = len(labels), 0.0, 0
    for row in range(row_count):
        total += max(_compute_removal_gain(problem, state, row, labels[row]), 0.0)
        cumulative_losses[row] = total
    if not 0 < total < np.inf:
        return np.inf
    for row in range(row_count - 1):
        seed_row += cumulative_losses[row] <= uniforms[0] * total
    source, reference_row, change = labels[seed_row], int(row_count * uniforms[1]), 0.0
    while labels[reference_row] != source:
        reference_row = (reference_row + 1) % row_count
    # Moving the rows that are nearer to `seed_row` than to `reference_row` bisects their cluster.
    for step in range(row_count):
        row = seed_row + step - (row_count if seed_row + step >= row_count else 0)
        if labels[row] == source:
            seed_distance = compute_squared_distance(problem.rows, row, problem.rows, seed_row)
            if not step or seed_distance < compute_squared_distance(
                problem.rows, row, problem.rows, reference_row
            ):
                change += _compute_row_cost(problem, state, row, cluster, 1) if step else 0.0
                change -= _compute_removal_gain(problem, state, row, source)
                _move_row(problem, state, labels, row, cluster, 0)
    return change
