"""Selection of a tree's cut, from scores at each k that take one pass over the rows."""

from collections.abc import Callable

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, IndexArray, LabelArray
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.pairwise import Pairs, RowPairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.metrics.center_scores import compute_cluster_means
from bregma.metrics.k_selection import (
    ClusterTendency,
    KScore,
    filter_scores,
    get_max_tested_k,
    score_k,
    select_k,
)
from bregma.metrics.valley_test import ValleyTest, estimate_valley_test_memory
from bregma.results.tree import Tree
from bregma.runtime.simd.intrinsics import round_up_to_multiple

_MAX_EMBEDDED_ROWS, _LANDMARK_COUNT = 8192, 128


def select_cut(
    tree: Tree, pairs: Pairs, weights: FloatArray, k_values: range
) -> tuple[int, tuple[KScore, ...], ClusterTendency]:
    """Select the number of clusters at which to cut `tree`, from the ascending `k_values`."""
    last_k = get_max_tested_k(k_values, len(pairs))
    scores = score_cuts(tree, pairs, weights, range(1, last_k + 1))
    indices: IndexArray | slice = slice(None)
    if isinstance(pairs, RowPairs) and pairs.space:
        valley_test = ValleyTest(pairs.rows, weights)
    else:
        indices = np.random.default_rng(0).permutation(len(pairs))[:_MAX_EMBEDDED_ROWS]
        coordinates, grid_step = _embed_by_landmarks(pairs.select_rows(indices))
        valley_test = ValleyTest(coordinates, weights[indices], grid_step)
    k, tendency = select_k(
        scores, k_values, lambda k: valley_test.compute_evidence(tree.cut(k)[indices])
    )
    return k, filter_scores(scores, k_values), tendency


def estimate_cut_selection_memory(row_count: int, column_count: int | None, k: int) -> int:
    """Estimate the peak bytes of `select_cut`. `column_count` is None without a divergence."""
    if column_count is not None:
        return estimate_valley_test_memory(row_count, column_count, k)
    return estimate_valley_test_memory(min(row_count, _MAX_EMBEDDED_ROWS), 2 * _LANDMARK_COUNT, k)


def _embed_by_landmarks(pairs: Pairs) -> tuple[FloatArray, float]:
    """Compute coordinates by landmark MDS (de Silva and Tenenbaum, 2004) from the first rows.

    Also return the spacing of discrete values: the least distance, if twice that occurs too.
    """
    row_count, landmark_count = len(pairs), min(len(pairs), _LANDMARK_COUNT)
    distances = np.empty((landmark_count, round_up_to_multiple(row_count)))
    pairs.fill_distances(np.arange(landmark_count), 0, distances)
    distances = distances[:, :row_count]
    distances /= distances.max() or 1.0
    step = float(distances.min(where=distances > 0, initial=1))
    has_duplicates = np.count_nonzero(distances == 0) > 2 * landmark_count
    is_discrete = has_duplicates and (np.abs(distances - 2 * step) < 1e-9 * step).any()
    neighbors = np.argwhere(distances[:, :landmark_count] == step)[:_LANDMARK_COUNT]
    distances *= distances
    distances -= distances[:, :landmark_count].mean(axis=1, keepdims=True)
    distances -= distances.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(distances[:, :landmark_count] / -2)
    eigenvalues = np.maximum(eigenvalues, 1e-300)
    is_retained = eigenvalues > 1e-9 * eigenvalues[-1]
    projection = eigenvectors[:, is_retained] / (-2 * np.sqrt(eigenvalues[is_retained]))
    coordinates = distances.T @ projection
    if not (is_discrete and len(neighbors)):
        return coordinates, 0.0
    # The embedding stretches short distances, unless they are Euclidean.
    steps = coordinates[neighbors[:, 0]] - coordinates[neighbors[:, 1]]
    return coordinates, float(np.linalg.norm(steps, axis=1).max())


def score_cuts(
    tree: Tree, pairs: Pairs, weights: FloatArray, k_values: range
) -> tuple[KScore, ...]:
    """Compute the `KScore` of the cut of `tree` at each of the ascending `k_values`.

    Without a divergence, the distortion is Σᵢ (1/Nᵢ) Σ d², over the pairs in each cluster. For
    Euclidean distances, that is the within-cluster sum of squares.
    """
    finest_labels = tree.cut(k_values[-1])
    representative_rows = np.empty(k_values[-1], np.int64)
    representative_rows[finest_labels] = np.arange(len(finest_labels))
    if isinstance(pairs, RowPairs) and pairs.space:
        compute_distortion = _create_centroid_distortion(
            LabeledRows(pairs.rows, weights, finest_labels, k_values[-1]), pairs.space
        )
    else:
        compute_distortion = _create_pairwise_distortion(pairs, weights, finest_labels)
    total_distortion = compute_distortion(np.zeros(k_values[-1], np.int32))
    effective_row_count = max(float(weights.sum()), float(np.count_nonzero(weights)))
    return tuple(
        score_k(
            k,
            compute_distortion(tree.cut(k)[representative_rows]),
            total_distortion,
            effective_row_count,
        )
        for k in k_values
    )


def _create_centroid_distortion(
    finest_partition: LabeledRows, space: Space
) -> Callable[[LabelArray], float]:
    """Return a function from a labeling of the finest clusters to its distortion, using means."""
    objective = Objective(space.divergence, space.is_spherical)
    means, total_weights = compute_cluster_means(finest_partition, objective)
    finest_distortion = objective.compute_losses(finest_partition, means).sum()

    def compute_distortion(coarse_labels: LabelArray) -> float:
        labeled_means = LabeledRows(
            means, total_weights, coarse_labels, int(coarse_labels.max()) + 1
        )
        centers = objective.project(compute_cluster_means(labeled_means, objective)[0])
        return (
            float(finest_distortion + objective.compute_losses(labeled_means, centers).sum())
            * space.loss_factor
        )

    return compute_distortion


def _create_pairwise_distortion(
    pairs: Pairs, weights: FloatArray, finest_labels: LabelArray
) -> Callable[[LabelArray], float]:
    """Return a function from a labeling of the finest clusters to its distortion, using pairs.

    It reads a (k, k) matrix of the weighted sums of squared distances between those clusters.
    """
    order = np.argsort(finest_labels, kind="stable")
    labels, weights = finest_labels[order], weights[order]
    total_weights, cluster_starts = (
        np.bincount(labels, weights),
        np.flatnonzero(np.diff(labels, prepend=-1)),
    )

    def sum_chunk(rows: IndexArray, _: int, chunk: FloatArray) -> tuple[LabelArray, FloatArray]:
        weighted_squares = chunk[:, : len(order)]
        weighted_squares *= weighted_squares
        weighted_squares *= weights
        row_sums = np.add.reduceat(weighted_squares, cluster_starts, axis=1) * weights[rows, None]
        chunk_labels, first_indices = np.unique(labels[rows], return_index=True)
        return chunk_labels, np.add.reduceat(row_sums, first_indices)

    pair_sums = np.zeros((len(total_weights), len(total_weights)))
    for chunk_labels, chunk_sums in map_distance_chunks(
        pairs.select_rows(order), np.arange(len(order)), sum_chunk
    ):
        pair_sums[chunk_labels] += chunk_sums

    cached_distortions: dict[tuple[int, int], float] = {}

    def compute_distortion(coarse_labels: LabelArray) -> float:
        # Cuts are nested, so a cluster's first member and size identify it.
        _, first_indices, sizes = np.unique(coarse_labels, return_index=True, return_counts=True)
        keys = list(zip(first_indices.tolist(), sizes.tolist(), strict=True))
        for key in keys:
            if key not in cached_distortions:
                members = np.flatnonzero(coarse_labels == coarse_labels[key[0]])
                cached_distortions[key] = (
                    pair_sums[np.ix_(members, members)].sum() / total_weights[members].sum() / 2
                )
        return float(sum(cached_distortions[key] for key in keys))

    return compute_distortion
