"""Assignment for stable labels: bounds skip most centers; float32 scores prefilter the rest."""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import MAX_FINITE_SCORE, AffineScores, ScoreFrame
from bregma.assignment.bounds import CenterDrift, GroupBounds, compute_drift, initialize_bounds
from bregma.assignment.exact_assignment import ExactInputs, resolve_near_tie
from bregma.assignment.float32_scores import (
    MAX_SCORE,
    ScoreTiles,
    compute_candidate_threshold,
    compute_rejection_threshold,
)
from bregma.assignment.reduced_precision import round_to_row_major
from bregma.data.arrays import Float32Array, FloatArray, IndexArray, LabelArray, convert_to_dense
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    allocate_aligned,
    broadcast_half_vector,
    broadcast_scalar,
    count_trailing_zeros,
    get_less_equal_bitmask,
    load_half_vector,
    load_vector,
    reduce_min,
    select_if_less_equal,
    store_half_vector,
    store_vector,
)
from bregma.runtime.simd.gemm_microkernel import (
    REGISTER_BLOCK_SIZE,
    BlockOffsets,
    accumulate_dot_products,
    compute_float32_error_factor,
    store_accumulators,
)
from bregma.runtime.simd.intrinsics import (
    VECTOR_WIDTH,
    multiply_add,
    prefetch_element,
    round_up_to_multiple,
    select_max,
    select_min,
    sum_lanes,
)
from bregma.runtime.threads import map_blocks

_BATCH_SIZE = 40 * REGISTER_BLOCK_SIZE
# Index lists are built from bitmasks, with a separate loop per stage. Both keep store addresses
# independent of arithmetic, which would stall processors that do not speculate past stores.
_BITMASK_SIZE = 60
# Rows beyond this are not prefiltered, so centers can be clipped to it.
_MAX_COORDINATE = 2.0**21
_ROUND_DOWN = 1 - 2.0**-21


class _Batch(NamedTuple):
    """Workspace for the rows that the bounds did not resolve, indexed by `batch_index`."""

    row_indices: IndexArray
    group_bitmasks: IndexArray  # one bit for each group that the row must score
    value_offsets: IndexArray
    batch_indices: IndexArray
    scores: Float32Array  # (_BATCH_SIZE + 1, slot_count); the last row receives padding writes
    group_minima: Float32Array  # infinity for a group that was not scored
    candidates: IndexArray
    lower_bounds: FloatArray


class BoundedAssigner:
    """Assigns dense rows with any number of columns, and maintains bounds between calls."""

    def __init__(self, rows: FloatArray, frame: ScoreFrame) -> None:
        self._rows, self._frame = rows, frame
        self._rounded_rows = round_to_row_major(rows, frame)
        self._previous_state: tuple[GroupBounds, AffineScores, FloatArray] | None = None

    def assign_labels(self, centers: FloatArray, labels: LabelArray) -> None:
        """Update `labels` in place. It must hold the result of the previous call."""
        k, affine = len(centers), self._frame.compute_affine_scores(centers)
        frame_centers = np.clip(
            convert_to_dense(self._frame.transform_rows(centers)), -_MAX_COORDINATE, _MAX_COORDINATE
        )
        if self._previous_state is None or len(self._previous_state[2]) != k:
            self._previous_state = None  # Frees the old bounds first.
            self._previous_state = (
                initialize_bounds(len(labels), frame_centers),
                affine,
                frame_centers,
            )
            labels[:] = 0
        bounds = self._previous_state[0]
        drift = compute_drift(*self._previous_state, affine, frame_centers)
        self._previous_state = bounds, affine, frame_centers
        exact = ExactInputs(self._frame.divergence.formula, self._rows, centers)
        values, squared_norms = self._rounded_rows.values, self._rounded_rows.squared_norms
        tiles = self._rounded_rows.build_tiles(affine, bounds.slot_centers, TILE_WIDTH)

        def assign_range(start: int, stop: int) -> None:
            row_indices, group_bitmasks, value_offsets, batch_indices = np.empty(
                (4, _BATCH_SIZE + REGISTER_BLOCK_SIZE), np.int64
            )
            scores = allocate_aligned(_BATCH_SIZE + 1, len(tiles.offsets))
            group_minima = allocate_aligned(
                _BATCH_SIZE, round_up_to_multiple(bounds.margins.shape[1], TILE_WIDTH)
            )
            batch = _Batch(
                row_indices,
                group_bitmasks,
                value_offsets,
                batch_indices,
                scores,
                group_minima,
                np.empty(k, np.int64),
                np.empty(k),
            )
            _assign_rows(
                values,
                squared_norms,
                tiles,
                bounds,
                drift,
                affine,
                exact,
                batch,
                start,
                stop,
                labels,
            )

        work_per_row = (centers.shape[1] + 8) * len(tiles.offsets) / 128
        map_blocks(assign_range, len(labels), work_per_row, min(12, len(labels) // _BATCH_SIZE))


@kernel
def _assign_rows(
    values: Float32Array,
    squared_norms: Float32Array,
    tiles: ScoreTiles,
    bounds: GroupBounds,
    drift: CenterDrift,
    affine: AffineScores,
    exact: ExactInputs,
    batch: _Batch,
    start: int,
    stop: int,
    labels: LabelArray,
) -> None:
    while start < stop:
        start, batch_count = _collect_batch(values, bounds, drift, labels, start, stop, batch)
        _score_batch(values, tiles, bounds.group_size, batch, batch_count)
        _assign_batch(squared_norms, tiles, bounds, affine, exact, batch, batch_count, labels)
        for row_index in batch.row_indices[:batch_count]:
            bounds.radii[row_index] = _compute_radius(
                values, row_index, drift.frame_centers, labels[row_index]
            )


@subroutine
def _collect_batch(
    values: Float32Array,
    bounds: GroupBounds,
    drift: CenterDrift,
    labels: LabelArray,
    start: int,
    stop: int,
    batch: _Batch,
) -> tuple[int, int]:
    """Apply `drift` to the bounds from row `start`, until `batch` is full of rows to rescore.

    Return the index of the next row and the number of rows in `batch`.
    """
    batch_count, padded_group_count = 0, bounds.margins.shape[1]
    while start < stop and batch_count <= _BATCH_SIZE - _BITMASK_SIZE:
        unresolved_bitmask = 0
        for offset in range(min(_BITMASK_SIZE, stop - start)):
            row_index = start + offset
            center_index = labels[row_index]
            radius = (bounds.radii[row_index] + drift.displacements[center_index]) * np.float32(
                1 + 2.0**-22
            )
            bounds.radii[row_index] = radius
            group_bitmask = index = 0
            while index < padded_group_count:
                margin_offset, drift_offset = (
                    row_index * padded_group_count + index,
                    center_index * padded_group_count + index,
                )
                slope_change, margin_decrease = (
                    load_half_vector(drift.slope_change, drift_offset),
                    load_half_vector(drift.margin_decrease, drift_offset),
                )
                margins = load_half_vector(bounds.margins, margin_offset) * broadcast_half_vector(
                    _ROUND_DOWN
                )
                margins = margins - multiply_add(
                    broadcast_half_vector(radius), slope_change, margin_decrease
                )
                store_half_vector(bounds.margins, margin_offset, margins)
                group_bitmask |= (
                    get_less_equal_bitmask(margins, broadcast_half_vector(0.0)) << index
                )
                index += VECTOR_WIDTH
            batch.value_offsets[offset] = group_bitmask | (1 << bounds.center_groups[center_index])
            unresolved_bitmask |= (group_bitmask != 0) << offset
        while unresolved_bitmask:
            offset = count_trailing_zeros(unresolved_bitmask)
            unresolved_bitmask &= unresolved_bitmask - 1
            batch.row_indices[batch_count], batch.group_bitmasks[batch_count] = (
                start + offset,
                batch.value_offsets[offset],
            )
            for index in range(0, min(values.shape[1], 64), 16):
                prefetch_element(values, (start + offset) * values.shape[1] + index)
            batch_count += 1
        start += _BITMASK_SIZE
    return start, batch_count


@subroutine
def _score_batch(
    values: Float32Array, tiles: ScoreTiles, group_size: int, batch: _Batch, batch_count: int
) -> None:
    """Score each row of `batch` against the groups in its bitmask, and record their minima."""
    slot_count = len(tiles.offsets)
    for index in range(0, batch_count * batch.group_minima.shape[1], TILE_WIDTH):
        store_vector(batch.group_minima, index, broadcast_scalar(np.inf))
    for start_slot in range(0, slot_count, group_size):
        group_index, selected_count = start_slot // group_size, 0
        for start in range(0, batch_count, _BITMASK_SIZE):
            selected_bitmask, group_bitmasks = 0, batch.group_bitmasks[start:batch_count]
            for offset in range(min(_BITMASK_SIZE, len(group_bitmasks))):
                selected_bitmask |= ((group_bitmasks[offset] >> group_index) & 1) << offset
            while selected_bitmask:
                batch_index = start + count_trailing_zeros(selected_bitmask)
                selected_bitmask &= selected_bitmask - 1
                batch.value_offsets[selected_count] = (
                    batch.row_indices[batch_index] * values.shape[1]
                )
                batch.batch_indices[selected_count] = batch_index
                selected_count += 1
        for padding_index in range(selected_count, selected_count + REGISTER_BLOCK_SIZE):
            batch.value_offsets[padding_index], batch.batch_indices[padding_index] = 0, _BATCH_SIZE
        stop_slot = min(start_slot + group_size, slot_count)
        for tile_index in range(start_slot // TILE_WIDTH, stop_slot // TILE_WIDTH):
            _score_tile(values, tiles, tile_index, batch, selected_count)
        for batch_index in batch.batch_indices[:selected_count]:
            group_min = _find_min_score(
                batch.scores,
                batch_index * slot_count + start_slot,
                batch_index * slot_count + stop_slot,
            )
            batch.group_minima[batch_index, group_index] = (
                group_min if group_min < MAX_SCORE else MAX_SCORE
            )


@subroutine
def _score_tile(
    values: Float32Array, tiles: ScoreTiles, tile_index: int, batch: _Batch, selected_count: int
) -> None:
    """Score the selected rows of `batch` against one tile.

    `batch.value_offsets` and `batch.batch_indices` must be valid up to the next multiple of
    `REGISTER_BLOCK_SIZE`.
    """
    for index in range(0, selected_count, REGISTER_BLOCK_SIZE):
        offsets = load_vector(tiles.offsets, tile_index * TILE_WIDTH)
        accumulators = accumulate_dot_products(
            tiles.slopes,
            tile_index,
            values,
            _load_block_offsets(batch.value_offsets, index),
            1,
            0.0,
            (offsets, offsets, offsets, offsets, offsets, offsets),
        )
        store_accumulators(
            batch.scores,
            _load_block_offsets(batch.batch_indices, index),
            tile_index * TILE_WIDTH,
            accumulators,
        )


@inlined
def _load_block_offsets(offsets: IndexArray, start: int) -> BlockOffsets:
    return (
        offsets[start],
        offsets[start + 1],
        offsets[start + 2],
        offsets[start + 3],
        offsets[start + 4],
        offsets[start + 5],
    )


@subroutine
def _assign_batch(
    squared_norms: Float32Array,
    tiles: ScoreTiles,
    bounds: GroupBounds,
    affine: AffineScores,
    exact: ExactInputs,
    batch: _Batch,
    batch_count: int,
    labels: LabelArray,
) -> None:
    """Label each row of `batch`, and recompute its margins over the groups that it scored."""
    slot_count, group_size, column_count = (
        len(tiles.offsets),
        bounds.group_size,
        exact.rows.shape[1],
    )
    error_factor, minima_stride = (
        np.float32(compute_float32_error_factor(column_count)),
        batch.group_minima.shape[1],
    )
    for batch_index in range(batch_count):
        row_index, minima_offset, scores_offset = (
            batch.row_indices[batch_index],
            batch_index * minima_stride,
            batch_index * slot_count,
        )
        best_score = _find_min_score(
            batch.group_minima, minima_offset, minima_offset + minima_stride
        )
        best_group_offset, second_group_score = _find_best_and_second(
            batch.group_minima, minima_offset, minima_offset + minima_stride, best_score
        )
        group_start = scores_offset + (best_group_offset - minima_offset) * group_size
        slot, second_score = _find_best_and_second(
            batch.scores,
            group_start,
            min(group_start + group_size, scores_offset + slot_count),
            best_score,
        )
        slot -= scores_offset
        threshold = compute_rejection_threshold(
            column_count, best_score, squared_norms[row_index], tiles.error_bounds[slot]
        )
        if (
            (second_group_score > threshold)
            & (second_score > threshold)
            & (best_score < np.float32(MAX_FINITE_SCORE))
        ):
            labels[row_index] = tiles.center_indices[slot]
        else:
            threshold = compute_candidate_threshold(column_count, best_score, threshold)
            candidate_count = _collect_candidates(tiles, group_size, batch, batch_index, threshold)
            labels[row_index] = resolve_near_tie(
                affine, exact, row_index, batch.candidates, candidate_count, batch.lower_bounds
            )
            second_score = min(best_score, np.float32(MAX_FINITE_SCORE))
        index, second_score = 0, second_score if second_score < MAX_SCORE else MAX_SCORE
        while index < bounds.margins.shape[1]:
            group_minima, margin_offset = (
                load_half_vector(batch.group_minima, minima_offset + index),
                row_index * bounds.margins.shape[1] + index,
            )
            competing_scores = select_if_less_equal(
                group_minima,
                broadcast_half_vector(best_score),
                broadcast_half_vector(second_score),
                group_minima,
            )
            error = broadcast_half_vector(error_factor) * select_max(
                competing_scores, broadcast_half_vector(0.0) - competing_scores
            )
            new_margins, old_margins = (
                competing_scores - error - broadcast_half_vector(threshold),
                load_half_vector(bounds.margins, margin_offset),
            )
            store_half_vector(
                bounds.margins,
                margin_offset,
                select_if_less_equal(
                    group_minima, broadcast_half_vector(MAX_SCORE), new_margins, old_margins
                ),
            )
            index += VECTOR_WIDTH


@inlined
def _find_min_score(scores: Float32Array, start: int, stop: int) -> np.float32:
    lane_minima, index = load_vector(scores, start), start + TILE_WIDTH
    while index < stop:  # Unrolling a `range` would cost more than these few iterations.
        lane_minima, index = select_min(load_vector(scores, index), lane_minima), index + TILE_WIDTH
    min_score: np.float32 = reduce_min(lane_minima)
    return min_score


@inlined
def _find_best_and_second(
    scores: Float32Array, start: int, stop: int, best_score: np.float32
) -> tuple[int, np.float32]:
    """Return the flat index of `best_score` in `scores`, and the minimum of the other scores."""
    best_index, match_count, best_vector, other_minima = (
        start,
        0,
        broadcast_scalar(best_score),
        broadcast_scalar(np.inf),
    )
    index = start
    while index < stop:
        score_vector = load_vector(scores, index)
        match_bitmask = get_less_equal_bitmask(score_vector, best_vector)
        best_index = index + count_trailing_zeros(match_bitmask) if match_bitmask else best_index
        match_count += (match_bitmask != 0) + (match_bitmask & (match_bitmask - 1) != 0)
        other_minima = select_min(
            select_if_less_equal(score_vector, best_vector, other_minima, score_vector),
            other_minima,
        )
        index += TILE_WIDTH
    return best_index, reduce_min(other_minima) if match_count == 1 else best_score


@inlined
def _compute_radius(
    values: Float32Array, row_index: int, frame_centers: Float32Array, center_index: int
) -> np.float32:
    """Compute an upper bound on the Euclidean distance from a rounded row to a center."""
    padded_column_count, sum_of_squares = values.shape[1], broadcast_half_vector(0.0)
    for column in range(0, padded_column_count, VECTOR_WIDTH):
        difference = load_half_vector(
            values, row_index * padded_column_count + column
        ) - load_half_vector(frame_centers, center_index * padded_column_count + column)
        sum_of_squares = multiply_add(difference, difference, sum_of_squares)
    # The addend covers squares that underflow.
    distance: np.float32 = np.sqrt(sum_lanes(sum_of_squares) + np.float32(1e-33))
    return distance * np.float32(1 + compute_float32_error_factor(padded_column_count))


@subroutine
def _collect_candidates(
    tiles: ScoreTiles, group_size: int, batch: _Batch, batch_index: int, threshold: np.float32
) -> int:
    """Write the centers that score at most `threshold` to `batch.candidates`; return the count."""
    group_bitmask, candidate_count = batch.group_bitmasks[batch_index], 0
    while group_bitmask:
        start_slot = count_trailing_zeros(group_bitmask) * group_size
        group_bitmask &= group_bitmask - 1
        for slot in range(start_slot, min(start_slot + group_size, len(tiles.center_indices))):
            batch.candidates[candidate_count] = tiles.center_indices[slot]
            candidate_count += not batch.scores[batch_index, slot] > threshold
    return candidate_count
