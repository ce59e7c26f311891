"""`split_tree`: divisive clustering by repeated splits, recorded as a tree."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from bregma.assignment.objective import Objective
from bregma.data.arrays import (
    FloatArray,
    LabelArray,
    MatrixLike,
    Rows,
    convert_to_rows,
    copy_if_shared,
    make_read_only,
    validate_weights,
)
from bregma.data.formats import Condensed, Fingerprints
from bregma.distances.bregman_transform import Space, fit_space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.pairwise import resolve_distance
from bregma.errors import InputError
from bregma.methods.divisive.growth import GrowingTree
from bregma.methods.divisive.splits import split_by_k_means, split_by_scatter
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.lloyd import TooFewRowsError
from bregma.methods.kmeans.memory import estimate_k_means_memory
from bregma.metrics.center_scores import compute_cluster_means
from bregma.metrics.k_selection import (
    ClusterTendency,
    KScore,
    filter_scores,
    is_selection_final,
    plan_k_search,
    select_k,
)
from bregma.metrics.valley_test import ValleyTest
from bregma.neighbors.edge_list import EdgeList, build_linkage_matrix
from bregma.options.compatibility import check_pairing
from bregma.options.option_values import BREGMAN_DISTANCES, BregmanDistance, Effort
from bregma.results.hierarchy import Hierarchy
from bregma.results.partition import build_partition, number_clusters_by_size
from bregma.results.predictor import CenterPredictor
from bregma.results.tree import Tree, check_cut
from bregma.runtime.progress import report_progress, track_stage
from bregma.runtime.threads import limit_blas_threads

Split = Literal["kmeans", "scatter"]
SplitNext = Literal["distortion", "size"]


def split_tree(
    data: MatrixLike,
    k: int | None = None,
    *,
    height: float | None = None,
    split: Split = "kmeans",
    branches: int = 2,
    split_next: SplitNext = "distortion",
    distance: BregmanDistance = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    effort: Effort = "balanced",
    seed: int | None = 0,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    k_min: int = 1,
    k_max: int | None = None,
    check_k: Callable[[int], object] | None = None,
    copy: bool = True,
) -> Hierarchy:
    """Build a hierarchy by divisive clustering, splitting one cluster at a time.

    Parameters
    ----------
    data : array_like or sparse matrix of shape (row_count, column_count)
        The rows.
    k : int, optional
        The number of clusters. Without it or `height`, k is selected from `k_min` to `k_max`.
    height : float, optional
        Instead of `k`: split until no cluster has a distortion above this.
    split : {"kmeans", "scatter"}, default "kmeans"
        Split by k-means, or by a threshold along the principal axis.
    branches : int, default 2
        The number of children of each split. ``split="scatter"`` requires 2.
    split_next : {"distortion", "size"}, default "distortion"
        Whether the cluster with the largest distortion or total weight is split next.
    distance : str, default "euclidean"
        The Bregman divergence D.
    alpha : float, default 3.0
        The exponent of ``distance="norm_like"``.
    precision : array_like of shape (column_count, column_count), optional
        The matrix of ``distance="mahalanobis"``. By default, the inverse covariance of `data`.
    smoothing : float, default 0.0
        A constant added to every value, for divergences that need positive values.
    weights : array_like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 acts as three copies.
        A row of weight 0 joins the nearest center at the end.
    effort : {"fast", "balanced", "thorough"}, default "balanced"
        The search budget of each k-means split.
    seed : int or None, default 0
        The random seed. With None, results differ between calls.
    max_iterations : int, optional
        As in `k_means`, for each split.
    tolerance : float, optional
        As in `k_means`, for each split.
    k_min : int, default 1
        The minimum k, if k is selected automatically.
    k_max : int, optional
        The maximum k, if k is selected automatically. By default √row_count, from 10 to 128.
    check_k : callable, optional
        With `height`, called with the cluster count after each split. It may raise to abort.
    copy : bool, default True
        If False, the result may share memory with `data`, which must then not be modified.

    Returns
    -------
    Hierarchy
        The labels, of shape (row_count,), and the tree. Its leaf i is cluster i, and a node's
        height is its distortion.

    Raises
    ------
    InputError
        If the data or an option is invalid, or there are fewer than `k` distinct rows.
    """
    check_pairing(
        "divisive",
        resolve_distance(data, None if isinstance(data, Fingerprints | Condensed) else distance),
        BREGMAN_DISTANCES,
    )
    _check_split_options(split, branches, split_next)
    options = SearchOptions(effort, seed, max_iterations, tolerance)
    data = copy_if_shared(convert_to_rows(data), data) if copy else convert_to_rows(data)
    row_weights = validate_weights(weights, data.shape[0])
    weighted_indices = np.flatnonzero(row_weights)
    check_cut(
        k, height, len(weighted_indices), "rows" if weights is None else "rows of positive weight"
    )
    with limit_blas_threads():
        space = fit_space(data, row_weights, distance, alpha, precision, smoothing)
        objective = Objective(space.divergence, space.is_spherical)
        rows = space.embed(space.smooth(data))

        def split_rows(part: Rows, part_weights: FloatArray, branch_count: int) -> LabelArray:
            if split == "scatter":
                return split_by_scatter(part, part_weights)
            return split_by_k_means(part, part_weights, objective, branch_count, options)

        create_tree = partial(
            GrowingTree, rows, row_weights, space, split_rows, branches, split_next == "size"
        )
        tendency = None
        scores: tuple[KScore, ...] = ()
        if k is None and height is None:
            candidates, stages = plan_k_search(
                k_min, k_max, len(weighted_indices), len(weighted_indices)
            )
            growing_tree, scores, tendency = _grow_to_selected_k(
                create_tree, rows, row_weights, candidates, stages
            )
        else:
            growing_tree = create_tree()
            growing_tree.grow_to(k or len(weighted_indices), height or 0.0, check_k)
        if k and len(growing_tree.leaves) < k:
            raise TooFewRowsError(k, len(growing_tree.leaves))
        labels = _compute_leaf_labels(growing_tree, rows, row_weights, space, objective)
        partition = build_partition(data, labels, row_weights, space, rows)
    report_progress(1)
    return Hierarchy(
        _build_tree(growing_tree, labels),
        make_read_only(labels),
        partition,
        distance,
        None,
        scores,
        partition.notices,
        tendency,
    )


def _grow_to_selected_k(
    create_tree: Callable[[], GrowingTree],
    rows: Rows,
    weights: FloatArray,
    candidates: range,
    stages: list[int],
) -> tuple[GrowingTree, tuple[KScore, ...], ClusterTendency]:
    """Grow trees to each of the sizes in `stages`, and prune the last to the selected k."""
    selection = slice(None) if weights.all() else np.flatnonzero(weights)
    valley_test = ValleyTest(rows if weights.all() else rows[selection], weights[selection])

    def select_cut(growing_tree: GrowingTree) -> tuple[int, ClusterTendency]:
        labels = growing_tree.get_labels()
        tree = _build_tree(growing_tree, labels)
        return select_k(
            scores,
            candidates,
            lambda k: valley_test.compute_evidence(tree.cut(k)[labels[selection]]),
        )

    for index, last_k in enumerate(stages):
        growing_tree = create_tree()
        with track_stage(index / len(stages), (index + 1) / len(stages)):
            scores = growing_tree.grow_and_score(last_k)
        k, tendency = select_cut(growing_tree)
        if scores[-1].k < last_k or is_selection_final(k, tendency, scores):
            break
    growing_tree.prune_to(k)
    return growing_tree, filter_scores(scores, candidates), tendency


def estimate_split_tree_memory(data: MatrixLike, k: int) -> int:
    """Return the peak bytes, with the data: k-means, and one copy of the rows being split."""
    rows = convert_to_rows(data)
    nonzero_count = None if isinstance(rows, np.ndarray) else int(rows.nnz)
    row_count, column_count = rows.shape
    copy_bytes = 16 * (row_count * column_count if nonzero_count is None else 2 * nonzero_count)
    return int(
        estimate_k_means_memory(row_count, column_count, k, nonzero_count)
        + copy_bytes
        + 256 * row_count
    )


def _check_split_options(split: str, branches: int, split_next: str) -> None:
    for name, value, kind in (("split", split, Split), ("split_next", split_next, SplitNext)):
        if value not in get_args(kind):
            raise InputError(
                "bad_option", f"{name} is one of {', '.join(get_args(kind))}; got {value!r}."
            )
    if not isinstance(branches, int | np.integer) or branches < 2:
        raise InputError("bad_option", f"branches must be an integer, 2 or more; got {branches}.")
    if split == "scatter" and branches != 2:
        raise InputError("bad_option", "A scatter split has 2 branches; use split=kmeans for more.")


def _compute_leaf_labels(
    growing_tree: GrowingTree, rows: Rows, weights: FloatArray, space: Space, objective: Objective
) -> LabelArray:
    k = len(growing_tree.leaves)
    labels = growing_tree.get_labels()
    if not weights.all():
        means, _ = compute_cluster_means(LabeledRows(rows, weights, labels, k), objective)
        model = CenterPredictor(space, objective.project(means), np.arange(k, dtype=np.int32))
        labels[weights == 0] = model.assign_embedded(rows[np.flatnonzero(weights == 0)]).labels
    return number_clusters_by_size(labels, k)[labels]


def _build_tree(growing_tree: GrowingTree, labels: LabelArray) -> Tree:
    """Convert the splits to merges in reverse order, so that each cut is an earlier state."""
    edges = [
        (first_rows[0], other, height)
        for height, first_rows in reversed(growing_tree.splits)
        for other in first_rows[1:]
    ]
    a, b, heights = np.array(edges).reshape(-1, 3).T
    merges = EdgeList(a.astype(np.int64), b.astype(np.int64), heights.copy()).map_vertices(
        labels.astype(np.int64)
    )
    return Tree(build_linkage_matrix(merges, len(growing_tree.leaves))[0], "clusters")
