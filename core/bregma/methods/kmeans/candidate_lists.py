"""Approximate assignment for large k: each row is compared only with a few nearby centers.

The search tolerates inexact labels, because its final run is exact.
"""

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.dense_assignment import DenseAssigner, allocate_panel_workspace, score_panel
from bregma.assignment.exact_assignment import ExactInputs
from bregma.assignment.float32_scores import ScoreTiles
from bregma.data.arrays import Float32Array, FloatArray, LabelArray
from bregma.distances.divergences import compute_divergence
from bregma.runtime.jit import kernel
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    broadcast_scalar,
    load_vector,
    select_if_less_equal,
    store_vector,
)
from bregma.runtime.simd.intrinsics import select_min
from bregma.runtime.threads import map_blocks

_CANDIDATE_COUNT = 8
# From this k on, the exact divergences to the candidates cost far less than all k scores.
_MIN_QUADRATIC_K, _MIN_NON_QUADRATIC_K = 384, 1536


def should_use_candidate_lists(shard: AssignmentState, k: int) -> bool:
    minimum = _MIN_QUADRATIC_K if shard.divergence.is_quadratic else _MIN_NON_QUADRATIC_K
    return k >= minimum and not shard.assigners.uses_kdtree(k)


class CandidateLists:
    """Approximates assignment. Lists refresh at doubling intervals, as centers converge."""

    def __init__(self, shard: AssignmentState) -> None:
        scorer, rows = shard.assigners.scoring_assigner, shard.rows
        assert isinstance(scorer, DenseAssigner)
        assert isinstance(rows, np.ndarray)
        self._shard, self._scorer, self._rows = shard, scorer, rows
        self._candidates = np.empty(
            (len(scorer.rounded_rows.values), _CANDIDATE_COUNT, TILE_WIDTH), np.float32
        )
        self._pass_count = self._next_refresh = 0

    def assign(self, centers: FloatArray) -> int:
        if self._pass_count == self._next_refresh:
            self._next_refresh = 2 * self._pass_count + 3
            self._refresh_candidates(centers)
        self._pass_count += 1
        exact = ExactInputs(self._shard.divergence.formula, self._rows, centers)
        labels = np.empty(len(self._rows), np.int32)
        work = _CANDIDATE_COUNT * (centers.shape[1] + 8)
        map_blocks(
            lambda a, b: _assign_rows(exact, self._candidates, a, b, labels), len(labels), work, 4
        )
        return self._shard.set_labels(labels, len(centers))

    def _refresh_candidates(self, centers: FloatArray) -> None:
        row_panels, tiles = self._scorer.prepare_prefilter(
            centers, self._shard.assigners.frame.compute_affine_scores(centers)
        )

        def select_block(start: int, stop: int) -> None:
            scores = allocate_panel_workspace(len(centers)).scores
            _select_candidates(row_panels, tiles, scores, start, stop, self._candidates)

        map_blocks(select_block, len(row_panels), centers.size, 4)


@kernel
def _select_candidates(
    row_panels: Float32Array,
    tiles: ScoreTiles,
    scores: Float32Array,
    start: int,
    stop: int,
    candidates: Float32Array,
) -> None:
    """Group the centers by index modulo 8, and store each group's argmin per row; needs no sort."""
    for panel in range(start, stop):
        score_panel(row_panels, panel, tiles, scores, 0)
        for group in range(_CANDIDATE_COUNT):
            minimum, center = broadcast_scalar(np.inf), group
            best = candidate = broadcast_scalar(group)
            while center < len(tiles.center_indices):
                score = load_vector(scores, center * TILE_WIDTH)
                best, minimum = (
                    select_if_less_equal(score, minimum, candidate, best),
                    select_min(score, minimum),
                )
                candidate, center = (
                    candidate + broadcast_scalar(_CANDIDATE_COUNT),
                    center + _CANDIDATE_COUNT,
                )
            store_vector(candidates, (panel * _CANDIDATE_COUNT + group) * TILE_WIDTH, best)


@kernel
def _assign_rows(
    exact: ExactInputs, candidates: Float32Array, start: int, stop: int, labels: LabelArray
) -> None:
    """Label the rows `start:stop` with their nearest candidate."""
    for row in range(start, stop):
        row_candidates = candidates[row // TILE_WIDTH, :, row % TILE_WIDTH]
        best, minimum = int(row_candidates[0]), np.inf
        for candidate in row_candidates:
            value = compute_divergence(
                exact.formula, exact.rows, row, exact.centers, int(candidate)
            )
            best, minimum = (
                (int(candidate) if value < minimum else best),
                (value if value < minimum else minimum),
            )
        labels[row] = best
