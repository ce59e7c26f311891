"""Optimal k-means on one column, under any Bregman divergence (Grønlund et al. 2017).

Optimal clusters are ranges of the sorted values, and their distortions form a Monge matrix. So the
optimum for k also minimizes distortion + penalty·(cluster count) for some penalty, and a dynamic
program solves that problem in O(n log n) time for any k.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource, AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, IndexArray, convert_to_dense
from bregma.distances.divergences import Formula
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.lloyd import LloydResult, TooFewRowsError, run_lloyd
from bregma.methods.kmeans.search import find_centers
from bregma.methods.kmeans.segment_costs import (
    SegmentTable,
    build_segment_table,
    compute_segment,
    estimate_table_memory,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.progress import report_progress, suppress_progress, track_stage

# The size of the problem that gives the first penalty, and the reduction that makes it worthwhile.
_BINS_PER_CLUSTER, _MIN_BIN_SIZE = 32, 8
_MAX_EXTRAPOLATIONS = 4


class _Solution(NamedTuple):
    """Cluster c is `values[boundaries[c]:boundaries[c + 1]]`; it is optimal under `penalty`."""

    boundaries: IndexArray
    distortion: float
    penalty: float

    @property
    def k(self) -> int:
        return len(self.boundaries) - 1


def find_best_centers(
    source: AssignmentSource, objective: Objective, k: int, options: SearchOptions
) -> LloydResult:
    """Compute the exact optimum for one column in memory at order 1; otherwise `find_centers`."""
    is_solvable = source.shape[1] == 1 and objective.order == 1 and not objective.is_spherical
    if not (is_solvable and options.allows_exact and k > 1 and isinstance(source, AssignmentState)):
        return find_centers(source, objective, k, options)
    with track_stage(0, 0.9):
        column = convert_to_dense(source.rows)[:, 0]
        centers = compute_optimal_centers(objective.formula, column, source.weights, k)
    with track_stage(0.9, 1):
        return run_lloyd(source, objective, centers[:, None], options.get_stopping_rule(0))


def estimate_one_column_memory(row_count: int) -> int:
    """Return the peak bytes of `compute_optimal_centers`."""
    return estimate_table_memory(row_count) + 96 * row_count


def compute_optimal_centers(
    formula: Formula, column: FloatArray, weights: FloatArray, k: int
) -> FloatArray:
    """Compute the k ascending centers of least distortion; both inputs have shape (row_count,)."""
    if weights.min() == weights.max():  # Sorting is several times as fast as `argsort`.
        values, counts = np.unique(column, return_counts=True)
        value_weights = counts.astype(np.float64)
    else:
        values, inverse = np.unique(column, return_inverse=True)
        value_weights = np.bincount(inverse, weights / weights.max()).astype(np.float64)
    if len(values) < k:
        raise TooFewRowsError(k, len(values))
    table = build_segment_table(formula, values, value_weights)
    means: FloatArray = _summarize_clusters(table, _find_optimum(table, k).boundaries)[0]
    return means


def _summarize_clusters(table: SegmentTable, boundaries: IndexArray) -> FloatArray:
    """Compute the clusters' means, weights and distortions, with shape (3, cluster_count)."""
    summary = np.empty((3, len(boundaries) - 1))
    _fill_summary(table, boundaries, summary)
    return summary


def _estimate_penalty(table: SegmentTable, k: int) -> float:
    """Return the penalty that gives k clusters of binned values, or NaN if the values are few."""
    value_count, bin_count = len(table.values), _BINS_PER_CLUSTER * k
    if value_count < _MIN_BIN_SIZE * bin_count:
        return np.nan
    # Quantiles resolve the dense regions, and the widest gaps resolve the tails.
    quantiles = np.arange(bin_count) * value_count // bin_count
    gaps = np.argpartition(table.gap_costs, -bin_count)[-bin_count:] + 1
    means, weights, _ = _summarize_clusters(table, np.union1d(quantiles, [*gaps, value_count]))
    with suppress_progress():
        return _find_optimum(build_segment_table(table.formula, means, weights), k).penalty


def _find_optimum(table: SegmentTable, k: int) -> _Solution:
    """Search for the penalty that gives k clusters, between solutions with fewer and with more."""
    value_count = len(table.values)
    lower = _build_solution(table, np.array([0, value_count]), np.inf)
    upper = _Solution(np.arange(value_count + 1), 0.0, 0.0)
    if k in (1, value_count):
        return lower if k == 1 else upper
    penalty = _estimate_penalty(table, k)
    for step in count():
        report_progress(step / (step + 2))
        is_chord = step >= _MAX_EXTRAPOLATIONS or not upper.penalty < penalty < lower.penalty
        if is_chord:
            penalty = max(lower.distortion - upper.distortion, 0) / (upper.k - lower.k)
        solution = _solve_penalized(table, penalty)
        if solution.k == k:
            return solution
        if is_chord and not lower.k < solution.k < upper.k:
            break
        if lower.k <= solution.k < k:
            lower = solution
        elif k < solution.k <= upper.k:
            upper = solution
        penalty *= (solution.k / k) ** 3  # For a smooth density, the distortion falls as 1/k².
    # Every count between the two is optimal under this penalty. By the Monge property, so is a
    # crossover from `lower` to `upper` where a cluster of the first contains one of the second.
    tail = upper.boundaries[upper.k - k + 1 :]
    index = int(np.argmax(tail[: lower.k] <= lower.boundaries[1:]))
    return _build_solution(table, np.append(lower.boundaries[: index + 1], tail[index:]), penalty)


def _build_solution(table: SegmentTable, boundaries: IndexArray, penalty: float) -> _Solution:
    return _Solution(boundaries, float(_summarize_clusters(table, boundaries)[2].sum()), penalty)


def _solve_penalized(table: SegmentTable, penalty: float) -> _Solution:
    """Minimize distortion + `penalty`·(cluster count)."""
    size = len(table.values) + 1
    parents, candidates, first_stops = np.empty((3, size), np.int64)
    start = _fill_boundaries(table, penalty, np.empty(size), parents, candidates, first_stops)
    return _build_solution(table, candidates[start:].copy(), penalty)


@kernel
def _fill_summary(table: SegmentTable, boundaries: IndexArray, out: FloatArray) -> None:
    for cluster in range(len(boundaries) - 1):
        segment = compute_segment(table, boundaries[cluster], boundaries[cluster + 1])
        out[0, cluster] = segment[0] + segment[2]
        out[1, cluster], out[2, cluster] = segment[1], segment[3]


@inlined
def _is_start_better(
    table: SegmentTable, totals: FloatArray, start: int, earlier_start: int, stop: int
) -> bool:
    total = totals[start] + compute_segment(table, start, stop)[3]
    return bool(total <= totals[earlier_start] + compute_segment(table, earlier_start, stop)[3])


@kernel
def _fill_boundaries(
    table: SegmentTable,
    penalty: float,
    totals: FloatArray,
    parents: IndexArray,
    candidates: IndexArray,
    first_stops: IndexArray,
) -> int:
    """Solve the least-weight subsequence problem with a deque (Hirschberg and Larmore 1987).

    All arrays have shape (value_count + 1,). `candidates[i]` is the best start of a cluster that
    stops from `first_stops[i]` on. The boundaries end up in `candidates`, from the returned index.
    """
    value_count, head, tail, run_stop = len(table.values), 0, 0, 0
    for start in range(value_count):
        if start == run_stop:
            # No cluster spans a gap that costs more than `penalty`. Solving each run between such
            # gaps separately keeps an outlier's rounding error out of the comparisons.
            head, tail, totals[start], run_stop = 0, 0, 0.0, start + 1
            while run_stop < value_count and table.gap_costs[run_stop - 1] <= penalty:
                run_stop += 1
        # `start` loses at `low` and wins from `high` on; an exponential search closes the interval.
        low, high, step = start, run_stop + 1, 1
        while tail > head and low + 1 < high:
            first_stop = max(first_stops[tail - 1], start + 1)
            is_first_probe = low < first_stop
            stop = first_stop if is_first_probe else min(low + step, (low + high) // 2)
            if _is_start_better(table, totals, start, candidates[tail - 1], stop):
                high = stop
                tail -= is_first_probe
            else:
                low, step = stop, step if is_first_probe else 2 * step
        if tail == head or high <= run_stop:
            candidates[tail], first_stops[tail] = start, start + 1 if tail == head else high
            tail += 1
        while head + 1 < tail and first_stops[head + 1] <= start + 1:
            head += 1
        parent = parents[start + 1] = candidates[head]
        totals[start + 1] = totals[parent] + compute_segment(table, parent, start + 1)[3] + penalty
    index = value_count
    candidates[index] = value_count
    while candidates[index]:
        candidates[index - 1] = parents[candidates[index]]
        index -= 1
    return index
