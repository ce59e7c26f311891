"""`merge_tree`: input validation, selection of the merge algorithm, and the cut of the tree."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import (
    FloatArray,
    IndexArray,
    copy_if_shared,
    make_read_only,
    validate_weights,
)
from bregma.data.duplicates import find_first_duplicates
from bregma.data.formats import (
    Condensed,
    Fingerprints,
    Items,
    convert_to_items,
    convert_to_numeric_rows,
)
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.distances.gower import MixedRows
from bregma.distances.pairwise import Pairs, RowPairs, prepare_pairs, resolve_distance
from bregma.distances.pairwise_kernels import TERM_GOWER, TRANSFORM_TANIMOTO
from bregma.errors import InputError, Notice
from bregma.methods.agglomerative.centroid_merging import compute_centroid_merges
from bregma.methods.agglomerative.cut_scores import select_cut
from bregma.methods.agglomerative.linkages import LINKAGES
from bregma.methods.agglomerative.matrix_merging import compute_matrix_merges
from bregma.methods.agglomerative.memory import check_memory, needs_matrix
from bregma.methods.kmeans.effort import check_seed
from bregma.metrics.k_selection import KScore, get_k_candidates
from bregma.neighbors.edge_list import (
    EdgeList,
    allocate_edges,
    build_linkage_matrix,
    concatenate_edges,
)
from bregma.neighbors.spanning_tree import compute_spanning_tree, find_attachment_edges
from bregma.options.compatibility import resolve_linkage
from bregma.options.option_values import DistanceName, Linkage
from bregma.results.hierarchy import Hierarchy
from bregma.results.partition import build_partition
from bregma.results.tree import Tree, check_cut
from bregma.runtime.progress import report_progress, track_stage
from bregma.runtime.threads import limit_blas_threads


def merge_tree(
    data: Items,
    k: int | None = None,
    *,
    height: float | None = None,
    linkage: Linkage | None = None,
    distance: DistanceName | None = None,
    p: float = 2.0,
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    weights: ArrayLike | None = None,
    k_min: int = 1,
    k_max: int | None = None,
    sample_size: int | None = None,
    seed: int | None = 0,
    memory_limit: int | None = None,
    check_k: Callable[[int], object] | None = None,
    copy: bool = True,
) -> Hierarchy:
    """Build a hierarchy by agglomerative clustering, and cut it at `k` or `height`.

    Every merge is of a closest pair of clusters.

    Parameters
    ----------
    data : array_like, sparse matrix, Fingerprints or Condensed
        Rows of shape (row_count, column_count), bit vectors, or precomputed distances.
    k : int, optional
        The number of clusters. Without it or `height`, k is selected from `k_min` to `k_max`.
    height : float, optional
        Instead of `k`: the height at which to cut the tree.
    linkage : str, optional
        The merge cost: "ward", "single", "complete", "average", "weighted", "centroid" or
        "median". The default is "ward", but "average" for cosine and distances without means.
    distance : str, optional
        The distance between rows. The default is "euclidean", or "tanimoto" for `Fingerprints`.
    p : float, default 2.0
        The exponent of ``distance="minkowski"``.
    alpha : float, default 3.0
        The exponent of ``distance="norm_like"``.
    precision : array_like of shape (column_count, column_count), optional
        The matrix of ``distance="mahalanobis"``. By default, the inverse covariance of `data`.
    smoothing : float, default 0.0
        A constant added to every value, for divergences that need positive values.
    weights : array_like of shape (row_count,), optional
        Non-negative row weights. A row of weight 3 acts as three copies.
        A row of weight 0 joins its nearest other row at height 0.
    k_min : int, default 1
        The minimum k, if k is selected automatically.
    k_max : int, optional
        The maximum k, if k is selected automatically. By default √row_count, from 10 to 128.
    sample_size : int, optional
        Build the tree on a random sample of this many rows. Each other row joins its nearest
        sampled row at height 0.
    seed : int or None, default 0
        The random seed for `sample_size`. With None, the sample differs between calls.
    memory_limit : int, optional
        The maximum estimated peak memory, in bytes.
    check_k : callable, optional
        Called with the cut's cluster count before centers are computed. It may raise to abort.
    copy : bool, default True
        If False, the result may share memory with `data`, which must then not be modified.

    Returns
    -------
    Hierarchy
        The tree, whose leaves are the rows, and the labels of its cut, of shape (row_count,).

    Raises
    ------
    InputError
        If the data or an option is invalid, or the job would exceed `memory_limit`.
    """
    items, distance_name = convert_to_items(data), resolve_distance(data, distance)
    linkage_name = resolve_linkage(distance_name, linkage)
    row_weights = validate_weights(weights, items.shape[0])
    merged_rows, notices = _select_rows(row_weights, sample_size, seed)
    max_k = len(merged_rows)
    row_kind = "rows" if weights is None else "rows of positive weight"
    check_cut(k, height, max_k, "sampled rows" if notices else row_kind)
    k_values = (
        get_k_candidates(
            min(k_min, max_k) if k_max is None or k_min <= k_max else k_min, k_max, max_k
        )
        if k is None and height is None
        else None
    )
    if memory_limit is not None:
        check_memory(items, linkage, distance, memory_limit, sample_size)
    if not isinstance(items, Fingerprints | Condensed):
        items = convert_to_numeric_rows(items)
        items = copy_if_shared(items, data) if copy else items
    with limit_blas_threads():
        source = data if isinstance(data, MixedRows) else items
        pairs = prepare_pairs(source, row_weights, distance, p, alpha, precision, smoothing)
        with track_stage(0, 0.95):
            tree, merges = _build_tree(
                _drop_constant_columns(pairs), row_weights, merged_rows, linkage_name, distance_name
            )
        scores: tuple[KScore, ...] = ()
        tendency = None
        if k_values:
            scored_tree, scored_pairs = tree, pairs
            if max_k < len(pairs):
                scored_tree, scored_pairs = (
                    Tree(build_linkage_matrix(merges, max_k)[0]),
                    pairs.select_rows(merged_rows),
                )
            with track_stage(0.95, 1):
                k, scores, tendency = select_cut(
                    scored_tree, scored_pairs, row_weights[merged_rows], k_values
                )
    labels, partition = tree.cut(k, height=height), None
    if check_k:
        check_k(int(labels.max()) + 1)
    if isinstance(pairs, RowPairs) and not isinstance(items, Condensed):
        embedded = pairs.rows if pairs.space else None
        partition = build_partition(
            convert_to_numeric_rows(items), labels, row_weights, pairs.space, embedded
        )
    report_progress(1)
    notices += partition.notices if partition else ()
    return Hierarchy(
        tree,
        make_read_only(labels),
        partition,
        distance_name,
        linkage_name,
        scores,
        notices,
        tendency,
    )


def _select_rows(
    weights: FloatArray, sample_size: int | None, seed: int | None
) -> tuple[IndexArray, tuple[Notice, ...]]:
    """The indices of the rows to merge: those of positive weight, or a sample of them."""
    check_seed(seed)
    indices = np.flatnonzero(weights)
    if sample_size is not None and not (
        isinstance(sample_size, int | np.integer) and sample_size > 0
    ):
        raise InputError(
            "bad_option", f"sample_size must be a positive integer; got {sample_size}."
        )
    if sample_size is None or sample_size >= len(indices):
        return indices, ()
    message = (
        f"The tree was built on a sample of {sample_size:,} of {len(indices):,} rows. "
        "Each other row joins its nearest sampled row at height 0."
    )
    sample = np.random.default_rng(seed).choice(indices, sample_size, replace=False)
    return np.sort(sample), (Notice("sampled_tree", message),)


def _drop_constant_columns(pairs: Pairs) -> Pairs:
    """Drop constant columns: they affect the algorithm selection, but only two distances."""
    if not isinstance(pairs, RowPairs):
        return pairs
    if pairs.distance.transform == TRANSFORM_TANIMOTO or pairs.distance.term == TERM_GOWER:
        return pairs
    rows = pairs.rows
    if (rows[0] != rows[-1]).all():
        return pairs
    is_varying = (rows != rows[0]).any(axis=0)
    if is_varying.all() or not is_varying.any():
        return pairs
    return replace(pairs, rows=rows.compress(is_varying, axis=1))


def _build_tree(
    pairs: Pairs, weights: FloatArray, merged_rows: IndexArray, linkage: str, distance: str
) -> tuple[Tree, EdgeList]:
    """The tree of all rows, and the merges of `merged_rows` alone, indexed by position in it.

    The other rows merge first, at height 0, and take no part in the rest.
    """
    if len(merged_rows) == len(pairs):
        all_merges = merges = _compute_merges(pairs, weights, linkage, distance)
    else:
        is_excluded = np.ones(len(pairs), np.bool_)
        is_excluded[merged_rows] = False
        with track_stage(0, 0):
            attachment_edges = find_attachment_edges(pairs, is_excluded)
        merges = _compute_merges(
            pairs.select_rows(merged_rows), weights[merged_rows], linkage, distance
        )
        all_merges = concatenate_edges([attachment_edges, merges.map_vertices(merged_rows)])
    matrix, _ = build_linkage_matrix(all_merges, len(pairs))
    matrix[: len(pairs) - len(merged_rows), 2] = 0
    return Tree(matrix, "rows", all_merges if linkage == "single" else None), merges


def _compute_merges(pairs: Pairs, weights: FloatArray, linkage: str, distance: str) -> EdgeList:
    """Return all merges. Duplicates merge first under every linkage, so they skip the search."""
    row_indices = np.arange(len(pairs))
    first_duplicates = (
        find_first_duplicates(pairs.rows) if isinstance(pairs, RowPairs) else row_indices
    )
    duplicate_rows = np.flatnonzero(first_duplicates != row_indices)
    if not len(duplicate_rows):
        return _merge_distinct_rows(pairs, weights, linkage, distance)
    distinct_rows = np.flatnonzero(first_duplicates == row_indices)
    summed_weights = np.bincount(first_duplicates, weights)[distinct_rows].astype(np.float64)
    distinct_merges = _merge_distinct_rows(
        pairs.select_rows(distinct_rows), summed_weights, linkage, distance
    )
    return concatenate_edges(
        [
            EdgeList(
                first_duplicates[duplicate_rows], duplicate_rows, np.zeros(len(duplicate_rows))
            ),
            distinct_merges.map_vertices(distinct_rows),
        ]
    )


def _merge_distinct_rows(
    pairs: Pairs, weights: FloatArray, linkage: str, distance: str
) -> EdgeList:
    """Return the merges of distinct rows, with heights as their costs."""
    linkage_rule = LINKAGES[linkage]
    if len(pairs) == 1:
        return allocate_edges(0)
    if linkage == "single":
        return compute_spanning_tree(pairs)
    if needs_matrix(linkage, distance):
        a, b, costs = compute_matrix_merges(pairs, weights, linkage_rule)
        return EdgeList(a, b, np.sqrt(costs) if linkage_rule.has_squared_costs else costs)
    assert isinstance(pairs, RowPairs)
    divergence = pairs.space.divergence if pairs.space else SQUARED_EUCLIDEAN
    a, b, costs = compute_centroid_merges(pairs.rows, weights, linkage_rule, divergence)
    if not linkage_rule.has_squared_costs:
        return EdgeList(a, b, pairs.distance.convert_squared_lengths(costs))
    return EdgeList(a, b, np.sqrt(costs) if pairs.distance.is_euclidean else costs)
