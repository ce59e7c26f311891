"""Accelerated Lloyd iterations in one kernel, for inputs where Python's overhead would dominate."""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import AffineScores, ScoreBasis, fill_affine_scores
from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.dense_assignment import (
    DenseAssigner,
    PanelWorkspace,
    allocate_panel_workspace,
    assign_panels,
)
from bregma.assignment.exact_assignment import ExactInputs
from bregma.assignment.float32_scores import ScoreTiles, allocate_score_tiles, fill_score_tiles
from bregma.data.arrays import BoolArray, Float32Array, FloatArray, IndexArray, LabelArray
from bregma.distances.cluster_sums import move_rows, sum_rows
from bregma.methods.kmeans.momentum import MomentumState, advance_centers
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.gemm_microkernel import REGISTER_BLOCK_SIZE


class _Clusters(NamedTuple):
    weights: FloatArray
    labels: LabelArray
    sums: FloatArray
    total_weights: FloatArray
    zeros: FloatArray
    is_stale: BoolArray


class _Moves(NamedTuple):
    new_labels: LabelArray
    rows: IndexArray
    sources: LabelArray
    targets: LabelArray


def run_fused_lloyd(shard: AssignmentState, state: MomentumState, max_iterations: int) -> None:
    """Advance `state` in place by at most `max_iterations`, on the dense rows of `shard`."""
    scorer = shard.assigners.scoring_assigner
    (k, column_count), row_count = state.centers.shape, shard.shape[0]
    assert isinstance(scorer, DenseAssigner)
    assert isinstance(shard.rows, np.ndarray)
    labels, new_labels, sources, targets = np.zeros((4, row_count), np.int32)
    sums, zeros = np.zeros((2, k, column_count))
    _run_iterations(
        state,
        max_iterations,
        scorer.rounded_rows.values,
        scorer.rounded_rows.squared_norms,
        shard.assigners.frame.basis,
        shard.assigners.frame.allocate_affine_scores(k),
        allocate_score_tiles(
            np.arange(k), REGISTER_BLOCK_SIZE, scorer.rounded_rows.values.shape[1]
        ),
        ExactInputs(state.formula, shard.rows, state.centers),
        allocate_panel_workspace(k),
        _Clusters(shard.weights, labels, sums, np.zeros(k), zeros, np.ones(k, np.bool_)),
        _Moves(new_labels, np.empty(row_count, np.int64), sources, targets),
    )


@kernel
def _run_iterations(
    state: MomentumState,
    max_iterations: int,
    row_panels: Float32Array,
    squared_norms: Float32Array,
    basis: ScoreBasis,
    affine_scores: AffineScores,
    tiles: ScoreTiles,
    exact: ExactInputs,
    workspace: PanelWorkspace,
    clusters: _Clusters,
    moves: _Moves,
) -> None:
    (weights, labels, sums, total_weights, zeros, is_stale), rows = clusters, exact.rows
    new_labels, moved_rows, sources, targets = moves
    for iteration in range(max_iterations):
        fill_affine_scores(basis, state.centers, affine_scores)
        fill_score_tiles(affine_scores, tiles)
        assign_panels(
            row_panels,
            squared_norms,
            tiles,
            affine_scores,
            exact,
            workspace,
            0,
            len(row_panels),
            new_labels,
        )
        moved_count = 0
        for row in range(len(labels)):
            if new_labels[row] != labels[row]:
                moved_rows[moved_count], sources[moved_count], targets[moved_count] = (
                    row,
                    labels[row],
                    new_labels[row],
                )
                labels[row], moved_count = new_labels[row], moved_count + 1
        if iteration:
            is_signed = not state.domain.is_unsigned
            move_rows(
                rows,
                weights,
                moved_rows[:moved_count],
                sources,
                targets,
                is_signed,
                sums,
                total_weights,
                is_stale,
            )
        if _has_any_flag(is_stale):
            for cluster in range(len(total_weights)):
                total_weights[cluster] = is_stale[cluster] = 0
                for column in range(sums.shape[1]):
                    sums[cluster, column] = 0
            sum_rows(rows, weights, labels, zeros, 0, len(labels), sums, total_weights)
        if not advance_centers(state, sums, total_weights, moved_count):
            break


@inlined
def _has_any_flag(flags: BoolArray) -> bool:
    """With `flags.any()`, loading the cached kernel would import all of SciPy's linear algebra."""
    result = False
    for flag in flags:
        result |= flag
    return result
