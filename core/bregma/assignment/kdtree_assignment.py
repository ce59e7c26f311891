"""Low-dimensional assignment that labels whole kd-tree nodes at once.

This is the filtering algorithm of Kanungo et al. (2002). It applies to every Bregman divergence:
the boundary between two centers is a hyperplane, so one corner of a bounding box determines whether
the whole box lies on one side.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.affine_scores import ScoreFrame
from bregma.assignment.exact_assignment import ExactInputs, find_nearest_candidate
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, convert_to_dense
from bregma.neighbors.kdtree import MAX_DEPTH, KdTree, build_kdtree
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float64x8 import (
    broadcast_scalar,
    compare_less,
    compute_abs,
    load_broadcast,
    load_vector,
    select_by_mask,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, select_max, select_min, sum_lanes
from bregma.runtime.threads import map_items

MAX_KDTREE_COLUMNS = 4
_LEAF_SIZE = 128
_WORK_PER_SUBTREE = 2_000_000  # rows × centers
_MIXED_LABELS = -1


class _LabelCache(NamedTuple):
    """The labels of the previous pass, so that a node whose label is unchanged needs no writes."""

    node_labels: LabelArray
    tree_order_labels: LabelArray
    row_labels: LabelArray


class _BoundingBoxes(NamedTuple):
    """Each node's bounding box, with coordinates zero-padded to shape (node_count, 8)."""

    midpoints: FloatArray
    half_widths: FloatArray
    max_magnitudes: FloatArray  # the largest absolute coordinate in each box


class _PaddedAffineScores(NamedTuple):
    """Affine score functions, with `slopes` zero-padded to shape (k, 8).

    A score's error is at most `constant_errors + error_slopes * max_magnitude`.
    """

    slopes: FloatArray
    offsets: FloatArray
    constant_errors: FloatArray
    error_slopes: FloatArray


class _Workspace(NamedTuple):
    candidates: IndexArray  # one row of center indices per depth
    stack: IndexArray
    scores: FloatArray


class KdTreeAssigner:
    """Assigns at least 8 rows of at most `MAX_KDTREE_COLUMNS` columns, without zeros under KL."""

    def __init__(self, rows: FloatArray, frame: ScoreFrame) -> None:
        self._rows, self._frame = rows, frame
        self._tree = tree = build_kdtree(convert_to_dense(frame.transform_rows(rows)), _LEAF_SIZE)
        self.order = tree.order
        half_widths = (tree.high - tree.low) / 2
        max_magnitudes = np.maximum(-tree.low, tree.high).max(axis=1)
        self._bounding_boxes = _BoundingBoxes(
            _pad_to_vector_width(tree.low + half_widths),
            _pad_to_vector_width(half_widths),
            max_magnitudes,
        )
        self._node_labels = np.full(len(tree.left), _MIXED_LABELS, np.int32)
        self._tree_order_labels = np.full(len(rows), _MIXED_LABELS, np.int32)
        self._subtree_roots: list[int] = []

    def assign_labels(self, centers: FloatArray, labels: LabelArray) -> None:
        """Update `labels` in place. It must hold the result of the previous call."""
        affine, k = self._frame.compute_affine_scores(centers), len(centers)
        constant_errors = affine.relative_error * affine.magnitudes + affine.absolute_errors
        error_slopes = affine.relative_error * np.abs(affine.slopes).sum(axis=1)
        padded_affine = _PaddedAffineScores(
            _pad_to_vector_width(affine.slopes), affine.offsets, constant_errors, error_slopes
        )
        exact = ExactInputs(self._frame.divergence.formula, self._rows, centers)
        label_cache = _LabelCache(self._node_labels, self._tree_order_labels, labels)

        def assign_subtree(root: int) -> None:
            candidates = np.empty((MAX_DEPTH + 2, k), np.int64)
            stack = np.empty((MAX_DEPTH + 2, 3), np.int64)
            workspace = _Workspace(candidates, stack, np.empty(k + 2 * VECTOR_WIDTH))
            _assign_subtree(
                self._tree, self._bounding_boxes, root, padded_affine, exact, label_cache, workspace
            )

        self._subtree_roots = self._subtree_roots or _select_subtree_roots(
            self._tree, min(len(labels) * k // _WORK_PER_SUBTREE, 6)
        )
        map_items(assign_subtree, self._subtree_roots)


def _pad_to_vector_width(points: FloatArray) -> FloatArray:
    padded_points = np.zeros((len(points), VECTOR_WIDTH))
    padded_points[:, : points.shape[1]] = points
    return padded_points


def _select_subtree_roots(tree: KdTree, max_count: int) -> list[int]:
    """Select between 1 and `max_count` nodes whose subtrees partition the rows."""
    roots = [0]
    while len(roots) < max_count:
        largest_root = max(roots, key=lambda node: tree.stop[node] - tree.start[node])
        if not tree.left[largest_root]:
            break
        roots.remove(largest_root)
        roots += [int(tree.left[largest_root]), int(tree.left[largest_root]) + 1]
    return roots


@kernel
def _assign_subtree(
    tree: KdTree,
    boxes: _BoundingBoxes,
    root: int,
    affine: _PaddedAffineScores,
    exact: ExactInputs,
    label_cache: _LabelCache,
    workspace: _Workspace,
) -> None:
    """Label the rows under `root` depth first, pruning the candidate centers at each node."""
    candidates, stack, k = workspace.candidates, workspace.stack, len(affine.offsets)
    for center_index in range(k):
        candidates[0, center_index] = center_index
    stack[0, 0], stack[0, 1], stack[0, 2] = root, 0, k
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node, depth, candidate_count = (
            stack[stack_size, 0],
            stack[stack_size, 1],
            stack[stack_size, 2],
        )
        retained = candidates[depth + 1]
        candidate_count = _prune_candidates(
            boxes, node, affine, candidates[depth, :candidate_count], workspace.scores, retained
        )
        previous_label, left_child = label_cache.node_labels[node], tree.left[node]
        if candidate_count == 1:
            if previous_label != retained[0]:
                label_cache.node_labels[node] = retained[0]
                for position in range(tree.start[node], tree.stop[node]):
                    _set_label(tree, label_cache, position, retained[0])
            continue
        label_cache.node_labels[node] = _MIXED_LABELS
        if not left_child:
            _assign_leaf(
                tree,
                boxes,
                node,
                affine,
                exact,
                label_cache,
                retained[:candidate_count],
                workspace.scores,
            )
            continue
        for child in (left_child + 1, left_child):
            if previous_label != _MIXED_LABELS:
                label_cache.node_labels[child] = previous_label
            stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2] = (
                child,
                depth + 1,
                candidate_count,
            )
            stack_size += 1


@inlined
def _compute_error_bound(
    affine: _PaddedAffineScores, center_index: int, max_magnitude: float
) -> float:
    return float(
        affine.constant_errors[center_index] + affine.error_slopes[center_index] * max_magnitude
    )


@inlined
def _prune_candidates(
    boxes: _BoundingBoxes,
    node: int,
    affine: _PaddedAffineScores,
    candidates: IndexArray,
    lower_bounds: FloatArray,
    retained: IndexArray,
) -> int:
    """Write to `retained` the candidates that may be nearest in the box of `node`; count them.

    A candidate is pruned if the center nearest to the midpoint is nearer in the whole box.
    """
    midpoint, half_width = (
        load_vector(boxes.midpoints, node * VECTOR_WIDTH),
        load_vector(boxes.half_widths, node * VECTOR_WIDTH),
    )
    best_center, min_upper_bound = candidates[0], np.inf
    for slot, center_index in enumerate(candidates):
        score = affine.offsets[center_index] + sum_lanes(
            load_vector(affine.slopes, center_index * VECTOR_WIDTH) * midpoint
        )
        error = _compute_error_bound(affine, center_index, boxes.max_magnitudes[node])
        lower_bounds[slot], score = score - error, score + error
        best_center, min_upper_bound = (
            (center_index if score < min_upper_bound else best_center),
            (score if score < min_upper_bound else min_upper_bound),
        )
    best_slopes, retained_count = load_vector(affine.slopes, best_center * VECTOR_WIDTH), 0
    for slot, center_index in enumerate(candidates):
        lower_bounds[slot] -= sum_lanes(
            compute_abs(load_vector(affine.slopes, center_index * VECTOR_WIDTH) - best_slopes)
            * half_width
        )
    for slot, center_index in enumerate(candidates):
        retained[retained_count] = center_index
        retained_count += not lower_bounds[slot] > min_upper_bound
    return retained_count


@subroutine
def _assign_leaf(
    tree: KdTree,
    boxes: _BoundingBoxes,
    node: int,
    affine: _PaddedAffineScores,
    exact: ExactInputs,
    label_cache: _LabelCache,
    candidates: IndexArray,
    lane_buffer: FloatArray,
) -> None:
    """Label a leaf's rows eight at a time by score, and resolve near ties by the closed form."""
    column_count, row_count = tree.columns.shape
    error_bound = 0.0
    for center_index in candidates:
        error_bound = max(
            error_bound, 2 * _compute_error_bound(affine, center_index, boxes.max_magnitudes[node])
        )
    for start in range(tree.start[node], tree.stop[node], VECTOR_WIDTH):
        vector_start = min(start, row_count - VECTOR_WIDTH)
        best_score = second_score = best_centers = broadcast_scalar(np.inf)
        for center_index in candidates:
            score, column = load_broadcast(affine.offsets, center_index), 0
            while column < column_count:
                slope = load_broadcast(affine.slopes, center_index * VECTOR_WIDTH + column)
                score = score + slope * load_vector(tree.columns, column * row_count + vector_start)
                column += 1
            best_centers = select_by_mask(
                compare_less(score, best_score), broadcast_scalar(center_index), best_centers
            )
            best_score, second_score = (
                select_min(score, best_score),
                select_min(select_max(best_score, score), second_score),
            )
        store_vector(lane_buffer, 0, best_centers)
        store_vector(lane_buffer, VECTOR_WIDTH, second_score - best_score)
        for position in range(start, min(start + VECTOR_WIDTH, tree.stop[node])):
            if lane_buffer[VECTOR_WIDTH + position - vector_start] > error_bound:
                best_center = int(lane_buffer[position - vector_start])
            else:
                best_center = find_nearest_candidate(
                    exact, tree.order[position], candidates, len(candidates)
                )
            _set_label(tree, label_cache, position, best_center)


@inlined
def _set_label(tree: KdTree, label_cache: _LabelCache, position: int, center_index: int) -> None:
    if label_cache.tree_order_labels[position] != center_index:
        label_cache.tree_order_labels[position] = center_index
        label_cache.row_labels[tree.order[position]] = center_index
