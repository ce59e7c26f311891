"""Greedy k-means++ under the objective's loss (Arthur and Vassilvitskii, 2007).

Candidates are sampled in proportion to their rows' loss, and those that lower the total most become
centers. Each batch yields several, so that they share one matrix product.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import Float32Array, FloatArray, IndexArray, LabelArray, convert_to_dense
from bregma.distances.cluster_sums import LabeledRows, raise_to_power
from bregma.runtime.jit import kernel, subroutine
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    broadcast_scalar,
    count_trailing_zeros,
    get_less_bitmask,
    load_vector,
)
from bregma.runtime.simd.intrinsics import (
    multiply_add,
    round_up_to_multiple,
    select_max,
    select_min,
    sum_lanes,
)

_MAX_SCORE_COUNT = 10**7  # centers × rows; beyond it each center has fewer candidates
_MAX_CENTERS_PER_BATCH = 32
_MIN_SHRINKAGE_COLUMNS = 24
_VALIDATION_ROWS = 256
# A score above this multiple of the typical divergence is too rounded to compare seeds.
_MAX_SCORE_RATIO = 2.0**20
_MAX_WORK = 10**8  # rows × centers × columns; beyond it Lloyd's loop makes better use of the time


class _SeedingState(NamedTuple):
    """Each row's distance to the seeds. Sampling is exact; float32 only ranks the candidates."""

    divergences: FloatArray
    cumulative_losses: FloatArray  # the running sum of the losses
    scores: Float32Array
    max_decreases: Float32Array  # how far the score can fall
    gain_factors: Float32Array  # the fraction of the total loss that a unit decrease removes


def seed_centers(
    shard: AssignmentState,
    objective: Objective,
    k: int,
    rng: np.random.Generator,
    max_scores: float,
) -> FloatArray:
    """Return k seeds, at about `max_scores` scores each. With few distinct rows, some repeat."""
    max_rows, candidates_per_center = _compute_budget(k, shard.shape[1], max_scores)
    if shard.shape[0] > max_rows:
        shard = shard.select_rows(np.sort(rng.permutation(shard.shape[0])[:max_rows]))
    rows, weights, row_count, formula = shard.rows, shard.weights, shard.shape[0], objective.formula
    total_weight, unit = weights.sum(), shard.assigners.frame.scale**formula.degree
    mean = (weights @ rows / total_weight)[None]
    shrinkage = _estimate_shrinkage(shard, objective, mean, k, rng)
    scores, max_decreases, gain_factors = np.zeros(
        (3, round_up_to_multiple(row_count, TILE_WIDTH)), np.float32
    )
    scores[:row_count], scores[row_count:] = np.inf, -np.inf
    state = _SeedingState(
        np.full(row_count, np.inf), np.cumsum(weights), scores, max_decreases, gain_factors
    )
    seeds, seed_count, max_accurate_score = np.empty((k, shard.shape[1])), 0, np.inf
    while seed_count < k:
        batch_size = min(k - seed_count, 1 + seed_count // 4, _MAX_CENTERS_PER_BATCH)
        thresholds = (
            rng.random(batch_size * candidates_per_center if seed_count else 1)
            * state.cumulative_losses[-1]
        )
        sampled_rows = np.minimum(
            state.cumulative_losses.searchsorted(thresholds, side="right"), row_count - 1
        )
        candidates = convert_to_dense(rows[sampled_rows])
        candidates = candidates if shrinkage == 1 else mean + shrinkage * (candidates - mean)
        candidate_scores = shard.assigners.scoring_assigner.compute_scores(candidates)
        is_accurate = np.abs(
            candidate_scores[np.arange(len(sampled_rows)), sampled_rows]
        ) < np.float64(max_accurate_score)
        selected, nearest_candidates = np.empty(batch_size, np.int64), np.empty(row_count, np.int32)
        _select_seeds(
            candidate_scores,
            sampled_rows,
            shrinkage == 1,
            state,
            np.empty(len(sampled_rows)),
            selected,
            nearest_candidates,
        )
        seeds[seed_count : seed_count + batch_size], seed_count = (
            candidates[selected],
            seed_count + batch_size,
        )
        for inaccurate_candidate in selected[~is_accurate[selected]]:
            all_rows = LabeledRows(
                rows, weights, np.full(row_count, inaccurate_candidate, np.int32), len(sampled_rows)
            )
            divergences = all_rows.compute_divergences(formula, candidates)
            np.minimum(state.divergences, divergences, out=state.divergences)
        improved_rows = np.flatnonzero(nearest_candidates >= 0)
        labeled_rows = LabeledRows(
            rows[improved_rows],
            weights[improved_rows],
            nearest_candidates[improved_rows],
            len(sampled_rows),
        )
        _update_state(
            improved_rows,
            labeled_rows.compute_divergences(formula, candidates),
            weights,
            objective.order,
            unit,
            state,
        )
        with np.errstate(all="ignore"):
            max_accurate_score = (
                _MAX_SCORE_RATIO
                * (state.cumulative_losses[-1] / total_weight) ** (1 / objective.order)
                / unit
            )
    return objective.project(seeds)


def _compute_budget(k: int, column_count: int, max_scores: float) -> tuple[int, int]:
    """Return the sample's row count and the number of candidates per center."""
    row_count = min(max(_MAX_WORK // ((k + 32) * (column_count + 32)), 4 * k + 64), 64 * k + 4096)
    candidates_per_center = 5 if k * row_count < _MAX_SCORE_COUNT else 3
    if k * row_count * column_count > _MAX_WORK:
        candidates_per_center = min(max(int(max_scores / row_count), 2), candidates_per_center)
        row_count = min(max(int(max_scores / candidates_per_center), 3 * k // 2 + 64), row_count)
    return row_count, candidates_per_center


def _estimate_shrinkage(
    shard: AssignmentState, objective: Objective, mean: FloatArray, k: int, rng: np.random.Generator
) -> float:
    """Return the factor on a seed's offset from `mean` that minimizes the loss of other rows.

    In high dimensions a row is mostly noise, so an unshrunken seed is nearest only to its own row.
    Under KL it is infinitely far from every row that is nonzero where the seed is zero.
    """
    row_count, column_count = shard.shape
    shrinkage = 0.75 if shard.assigners.has_infinite_slopes else 1.0
    if column_count < _MIN_SHRINKAGE_COLUMNS or row_count < 4 * k or objective.order != 1:
        return shrinkage
    sampled_rows = rng.permutation(row_count)
    validation_rows = shard.select_rows(sampled_rows[k : k + min(_VALIDATION_ROWS, row_count // 4)])
    offsets, minimum = convert_to_dense(shard.rows[sampled_rows[:k]]) - mean, np.inf
    while shrinkage > 0.01:
        scores = validation_rows.assigners.scoring_assigner.compute_scores(
            mean + shrinkage * offsets
        )
        loss = float(validation_rows.weights @ scores[:, : validation_rows.shape[0]].min(axis=0))
        if not loss < minimum:
            return shrinkage * 2 if minimum < np.inf else shrinkage
        shrinkage, minimum = shrinkage / 2, loss
    return shrinkage * 2


@subroutine
def _compute_gain(candidate_scores: Float32Array, candidate: int, state: _SeedingState) -> float:
    total = zero = broadcast_scalar(0.0)
    for offset in range(0, len(state.scores), TILE_WIDTH):
        score, best = (
            load_vector(candidate_scores, candidate * candidate_scores.shape[1] + offset),
            load_vector(state.scores, offset),
        )
        if get_less_bitmask(score, best):  # Rarely so, once there are many seeds.
            decrease = select_min(
                select_max(best - score, zero), load_vector(state.max_decreases, offset)
            )
            total = multiply_add(decrease, load_vector(state.gain_factors, offset), total)
    return float(sum_lanes(total))


@subroutine
def _add_seed(
    candidate_scores: Float32Array,
    candidate: int,
    best: Float32Array,
    nearest_candidates: LabelArray,
) -> None:
    for offset in range(0, len(best), TILE_WIDTH):
        improved_mask = get_less_bitmask(
            load_vector(candidate_scores, candidate * candidate_scores.shape[1] + offset),
            load_vector(best, offset),
        )
        while improved_mask:
            row, improved_mask = (
                offset + count_trailing_zeros(improved_mask),
                improved_mask & (improved_mask - 1),
            )
            nearest_candidates[row], best[row] = candidate, candidate_scores[candidate, row]


@kernel
def _select_seeds(
    candidate_scores: Float32Array,
    sampled_rows: IndexArray,
    is_on_row: bool,
    state: _SeedingState,
    gains: FloatArray,
    selected: IndexArray,
    nearest_candidates: LabelArray,
) -> None:
    """Fill `selected` greedily. `nearest_candidates` gets each row's nearest new seed, or −1."""
    for row in range(len(nearest_candidates)):
        nearest_candidates[row] = -1
    for candidate, row in enumerate(sampled_rows):
        # A shrunken candidate would only fit the noise of its own row.
        candidate_scores[candidate, row] = -np.inf if is_on_row else np.inf
        gains[candidate] = _compute_gain(candidate_scores, candidate, state)
    for slot in range(len(selected)):
        best, top_candidate = -1, _find_argmax(gains)
        while top_candidate != best:  # Lazy greedy: gains only decrease, so few are recomputed.
            best, gains[top_candidate] = (
                top_candidate,
                _compute_gain(candidate_scores, top_candidate, state)
                if slot
                else gains[top_candidate],
            )
            top_candidate = _find_argmax(gains)
        selected[slot], state.divergences[sampled_rows[best]], gains[best] = best, 0, -1
        _add_seed(candidate_scores, best, state.scores, nearest_candidates)


@subroutine
def _find_argmax(values: FloatArray) -> int:
    best = 0
    for index in range(len(values)):
        best = index if values[index] > values[best] else best
    return best


@kernel
def _update_state(
    improved_rows: IndexArray,
    divergences: FloatArray,
    weights: FloatArray,
    order: float,
    unit: float,
    state: _SeedingState,
) -> None:
    """Record the `divergences` of `improved_rows`, and recompute the sampling weights."""
    nearest, total = state.divergences, 0.0
    for slot, row in enumerate(improved_rows):
        nearest[row] = min(nearest[row], divergences[slot])
    for row in range(len(nearest)):
        total += weights[row] * min(raise_to_power(nearest[row], order), 1e240)
        state.cumulative_losses[row] = total
    per_unit = 1 / unit
    for row in range(len(nearest)):
        state.max_decreases[row] = min(nearest[row] * per_unit, 1e30)
    for row in range(len(nearest)):
        loss = weights[row] * min(raise_to_power(nearest[row], order), 1e240)
        gain_factor = loss / (total * state.max_decreases[row])
        state.gain_factors[row] = gain_factor if gain_factor < 1e30 else 0.0
