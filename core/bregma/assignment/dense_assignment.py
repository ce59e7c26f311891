"""Dense assignment that scores every center, on panels of sixteen rows, one row per SIMD lane.

This is fastest for a single pass, and whenever a row's scores cost less than maintaining its
bounds. A row whose two best scores are within their error bounds is resolved by `exact_assignment`,
so labels are exact.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import MAX_FINITE_SCORE, AffineScores, ScoreFrame
from bregma.assignment.exact_assignment import ExactInputs, resolve_near_tie
from bregma.assignment.float32_scores import (
    ScoreTiles,
    compute_candidate_threshold,
    compute_rejection_threshold,
    compute_rejection_thresholds,
)
from bregma.assignment.reduced_precision import PROBE_ROW_COUNT, round_to_panels
from bregma.data.arrays import Float32Array, FloatArray, IndexArray, LabelArray
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    Float32x16,
    allocate_aligned,
    broadcast_scalar,
    count_trailing_zeros,
    get_less_bitmask,
    load_vector,
    select_if_less_equal,
    store_vector,
)
from bregma.runtime.simd.gemm_microkernel import (
    REGISTER_BLOCK_SIZE,
    accumulate_dot_products,
    broadcast_block,
    make_block_offsets,
    store_accumulators,
)
from bregma.runtime.simd.intrinsics import round_up_to_multiple, select_max, select_min
from bregma.runtime.threads import map_blocks


class PanelWorkspace(NamedTuple):
    scores: Float32Array  # (k padded to the register block size, 16), for one panel
    lane_buffer: Float32Array
    candidates: IndexArray
    lower_bounds: FloatArray


def allocate_panel_workspace(k: int) -> PanelWorkspace:
    buffer = allocate_aligned(round_up_to_multiple(k, REGISTER_BLOCK_SIZE) + 1, TILE_WIDTH)
    return PanelWorkspace(buffer[:-1], buffer[-1], np.empty(k, np.int64), np.empty(k))


class DenseAssigner:
    """Assigns dense rows with any number of columns, by scoring every center."""

    def __init__(self, rows: FloatArray, frame: ScoreFrame) -> None:
        self._rows, self._frame = rows, frame
        self.rounded_rows = round_to_panels(rows, frame)

    def assign_labels(self, centers: FloatArray, labels: LabelArray) -> None:
        affine = self._frame.compute_affine_scores(centers)
        row_panels, tiles = self.prepare_prefilter(centers, affine)
        assign_range = partial(self._assign_panel_range, centers, affine, labels, row_panels, tiles)
        map_blocks(assign_range, len(row_panels), (centers.shape[1] + 6) * len(tiles.offsets), 4)

    def prepare_prefilter(
        self, centers: FloatArray, affine: AffineScores
    ) -> tuple[Float32Array, ScoreTiles]:
        """Return the row panels and tiles in the lowest precision that separates `centers`."""
        probe_labels = np.empty(PROBE_ROW_COUNT, np.int32)
        count_near_ties = partial(
            self._assign_panel_range,
            centers,
            affine,
            probe_labels,
            start=0,
            stop=PROBE_ROW_COUNT // TILE_WIDTH,
        )
        return self.rounded_rows.select_precision(affine, count_near_ties)

    def _assign_panel_range(
        self,
        centers: FloatArray,
        affine: AffineScores,
        labels: LabelArray,
        row_panels: Float32Array,
        tiles: ScoreTiles,
        start: int,
        stop: int,
    ) -> int:
        exact = ExactInputs(self._frame.divergence.formula, self._rows, centers)
        squared_norms, workspace = (
            self.rounded_rows.squared_norms,
            allocate_panel_workspace(len(centers)),
        )
        return assign_panels(
            row_panels, squared_norms, tiles, affine, exact, workspace, start, stop, labels
        )

    def compute_scores(self, centers: FloatArray) -> Float32Array:
        """Compute upper bounds on the scores, with shape (k, row_count plus padding)."""
        row_panels, (k, column_count) = self.rounded_rows.values, centers.shape
        tiles = self.rounded_rows.build_tiles(
            self._frame.compute_affine_scores(centers), np.arange(k), REGISTER_BLOCK_SIZE
        )
        tiles.offsets[:] += tiles.error_bounds
        # A row stride of an odd number of cache lines avoids cache set conflicts.
        score_matrix = allocate_aligned(len(tiles.offsets), (len(row_panels) | 1) * TILE_WIDTH)
        work_per_panel = (column_count + 4) * len(score_matrix) / 8
        map_blocks(
            lambda start, stop: _score_panels(row_panels, start, stop, tiles, score_matrix),
            len(row_panels),
            work_per_panel,
            4,
        )
        return score_matrix[:k]


@subroutine
def score_panel(
    row_panels: Float32Array,
    panel_index: int,
    tiles: ScoreTiles,
    scores: Float32Array,
    start_column: int,
) -> None:
    """Write one panel's sixteen scores for each center to `scores`, from `start_column`."""
    for slot in range(0, len(tiles.offsets), REGISTER_BLOCK_SIZE):
        slope_offsets, accumulators = (
            make_block_offsets(slot * row_panels.shape[1], 1),
            broadcast_block(tiles.offsets, slot),
        )
        accumulators = accumulate_dot_products(
            row_panels,
            panel_index,
            tiles.slopes,
            slope_offsets,
            REGISTER_BLOCK_SIZE,
            tiles.int16_scale,
            accumulators,
        )
        store_accumulators(scores, make_block_offsets(slot, 1), start_column, accumulators)


@kernel
def _score_panels(
    row_panels: Float32Array, start: int, stop: int, tiles: ScoreTiles, score_matrix: Float32Array
) -> None:
    for panel_index in range(start, stop):
        score_panel(row_panels, panel_index, tiles, score_matrix, panel_index * TILE_WIDTH)


Ranking = tuple[Float32x16, Float32x16, Float32x16]
"""Per lane: the best score, the second-best score, and the index of the best."""


@inlined
def _update_ranking(ranking: Ranking, score: Float32x16, index: int) -> Ranking:
    best_score, second_score, best_index = ranking
    second_score = select_min(select_max(best_score, score), second_score)
    return (
        select_min(score, best_score),
        second_score,
        select_if_less_equal(best_score, score, best_index, broadcast_scalar(index)),
    )


@inlined
def _find_two_best_scores(scores: Float32Array) -> Ranking:
    """Find the two lowest scores of each of sixteen rows, and the slot of the lowest.

    The second best differs from the best in its tile or in its position within the tile. It
    therefore suffices to rank tiles and positions by their minima, which halves the comparisons.
    After a tie, the slot may belong to neither center.
    """
    min0 = min1 = min2 = min3 = min4 = min5 = broadcast_scalar(np.inf)
    by_tile = by_position = min0, min0, broadcast_scalar(0.0)
    slot = 0
    while slot < len(scores):
        offset = slot * TILE_WIDTH
        score0, score1, score2 = (
            load_vector(scores, offset),
            load_vector(scores, offset + TILE_WIDTH),
            load_vector(scores, offset + 2 * TILE_WIDTH),
        )
        min0, min1, min2 = (
            select_min(score0, min0),
            select_min(score1, min1),
            select_min(score2, min2),
        )
        partial_min, offset = (
            select_min(select_min(score0, score1), score2),
            offset + 3 * TILE_WIDTH,
        )
        score0, score1, score2 = (
            load_vector(scores, offset),
            load_vector(scores, offset + TILE_WIDTH),
            load_vector(scores, offset + 2 * TILE_WIDTH),
        )
        min3, min4, min5 = (
            select_min(score0, min3),
            select_min(score1, min4),
            select_min(score2, min5),
        )
        by_tile = _update_ranking(
            by_tile, select_min(select_min(select_min(score0, score1), score2), partial_min), slot
        )
        slot += REGISTER_BLOCK_SIZE
    by_position = _update_ranking(
        _update_ranking(_update_ranking(by_position, min0, 0), min1, 1), min2, 2
    )
    by_position = _update_ranking(
        _update_ranking(_update_ranking(by_position, min3, 3), min4, 4), min5, 5
    )
    return by_tile[0], select_min(by_tile[1], by_position[1]), by_tile[2] + by_position[2]


@kernel
def assign_panels(
    row_panels: Float32Array,
    squared_norms: Float32Array,
    tiles: ScoreTiles,
    affine: AffineScores,
    exact: ExactInputs,
    workspace: PanelWorkspace,
    start_panel: int,
    stop_panel: int,
    labels: LabelArray,
) -> int:
    """Write the labels of a range of panels, and return the number of near-tied scores."""
    (k, column_count), (scores, lane_buffer, candidates, lower_bounds) = (
        exact.centers.shape,
        workspace,
    )
    max_error_bound, near_tie_count = np.float32(0), 0
    for error_bound in tiles.error_bounds:
        max_error_bound = max(max_error_bound, error_bound)
    for panel_index in range(start_panel, stop_panel):
        score_panel(row_panels, panel_index, tiles, scores, 0)
        start_row, (best_score, second_score, best_slots) = (
            panel_index * TILE_WIDTH,
            _find_two_best_scores(scores),
        )
        store_vector(lane_buffer, 0, best_slots)
        for lane_index in range(min(TILE_WIDTH, len(labels) - start_row)):
            labels[start_row + lane_index] = lane_buffer[lane_index]
        # Most rows pass with the largest error bound, which avoids looking up the best center's.
        threshold = compute_rejection_thresholds(
            column_count,
            best_score,
            load_vector(squared_norms, start_row),
            broadcast_scalar(max_error_bound),
        )
        near_tie_bitmask = _get_near_tie_bitmask(best_score, second_score, threshold)
        if near_tie_bitmask:
            for lane_index in range(TILE_WIDTH):
                lane_buffer[lane_index] = tiles.error_bounds[int(lane_buffer[lane_index])]
            threshold = compute_rejection_thresholds(
                column_count,
                best_score,
                load_vector(squared_norms, start_row),
                load_vector(lane_buffer, 0),
            )
            near_tie_bitmask = _get_near_tie_bitmask(best_score, second_score, threshold)
        while near_tie_bitmask:
            lane_index = count_trailing_zeros(near_tie_bitmask)
            row_index, near_tie_bitmask = (
                start_row + lane_index,
                near_tie_bitmask & (near_tie_bitmask - 1),
            )
            if row_index < len(labels):
                candidate_count = _collect_candidates(
                    scores[:k, lane_index],
                    squared_norms[row_index],
                    tiles,
                    column_count,
                    candidates,
                )
                labels[row_index] = resolve_near_tie(
                    affine, exact, row_index, candidates, candidate_count, lower_bounds
                )
                near_tie_count += candidate_count - 1
    return near_tie_count


@inlined
def _get_near_tie_bitmask(
    best_score: Float32x16, second_score: Float32x16, threshold: Float32x16
) -> int:
    """Return a bitmask of the rows whose best center is uncertain."""
    return int(
        ~(
            get_less_bitmask(threshold, second_score)
            & get_less_bitmask(best_score, broadcast_scalar(MAX_FINITE_SCORE))
        )
        & ((1 << TILE_WIDTH) - 1)
    )


@subroutine
def _collect_candidates(
    scores: Float32Array,
    squared_norm: np.float32,
    tiles: ScoreTiles,
    column_count: int,
    candidates: IndexArray,
) -> int:
    """Write the centers that may be nearest to one row to `candidates`, and return their count."""
    best_center, min_upper_bound, candidate_count = 0, np.float32(np.inf), 0
    for center_index in range(len(scores)):
        upper_bound = scores[center_index] + tiles.error_bounds[center_index]
        best_center, min_upper_bound = (
            (center_index, upper_bound)
            if upper_bound < min_upper_bound
            else (best_center, min_upper_bound)
        )
    threshold = compute_rejection_threshold(
        column_count, scores[best_center], squared_norm, tiles.error_bounds[best_center]
    )
    threshold = compute_candidate_threshold(column_count, scores[best_center], threshold)
    for center_index in range(len(scores)):
        candidates[candidate_count] = center_index
        candidate_count += not scores[center_index] > threshold
    return candidate_count
