"""Sphere exclusion clustering (Butina 1999), without a distance matrix or neighbor lists.

The definition visits the rows one at a time. Here both steps divide and conquer, so that each
comparison between two halves is one batched radius search, which can use an index and threads.
"""

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray, LabelArray
from bregma.distances.pairwise import Pairs
from bregma.methods.butina.neighbor_weights import sum_neighbor_weights
from bregma.neighbors.radius_search import RadiusSearch
from bregma.runtime.progress import track_stage
from bregma.runtime.simd.intrinsics import round_up_to_multiple

# Up to this many rows, computing all their distances costs less than a radius search.
_MAX_BRUTE_FORCE_ROWS = 256
_BATCH_SIZE = 1024


def find_butina_clusters(
    pairs: Pairs, weights: FloatArray, radius: float
) -> tuple[LabelArray, IndexArray]:
    """Compute the labels, of shape (row_count,), and the medoids, of shape (k,).

    Rows are ordered by descending total weight within `radius`, with ties to the higher index, as
    in RDKit; rows of weight 0 come last. In that order, each unlabeled row becomes a medoid and
    labels the unlabeled rows within `radius`.
    """
    with track_stage(0, 0.8):
        weight_sums = sum_neighbor_weights(pairs, weights, radius)
    order = np.lexsort((weight_sums, weights > 0))[::-1]
    # A row with no neighbor needs no search. A weight of 0, or lost to rounding, would hide one.
    is_isolated = weight_sums[order] < weights[order] + weights.min() / 2
    with track_stage(0.8, 0.9):
        medoids = _select_medoids(pairs, order[~is_isolated], radius)
    all_medoids = np.append(medoids, order[is_isolated])
    labels = np.full(len(pairs), -1, np.int32)
    labels[all_medoids] = np.arange(len(all_medoids))
    members = np.flatnonzero(labels < 0)
    with track_stage(0.9, 1):
        labels[members] = _find_first_medoids(pairs, members, medoids, radius)
    return labels, all_medoids


def _select_medoids(pairs: Pairs, rows: IndexArray, radius: float) -> IndexArray:
    """Return, in order, the `rows` that are not within `radius` of an earlier returned row."""
    if len(rows) <= 1:
        return rows
    if len(rows) <= _MAX_BRUTE_FORCE_ROWS:
        is_distant = ~(_compute_distances(pairs, rows, rows) <= radius)
        is_medoid = np.ones(len(rows), np.bool_)
        for index in range(len(rows)):
            if is_medoid[index]:
                is_medoid[index + 1 :] &= is_distant[index + 1 :, index]
        return rows[is_medoid]
    head, tail = np.array_split(rows, 2)
    with track_stage(0, 0.4):
        medoids = _select_medoids(pairs, head, radius)
    with track_stage(0.4, 0.8):
        tail = tail[~_has_neighbor(pairs, tail, medoids, radius)]
    with track_stage(0.8, 1):
        return np.append(medoids, _select_medoids(pairs, tail, radius))


def _find_first_medoids(
    pairs: Pairs, rows: IndexArray, medoids: IndexArray, radius: float
) -> IndexArray:
    """Return, for each of `rows`, the first index of `medoids` within `radius`; one must exist."""
    indices = np.zeros(len(rows), np.int64)
    if not len(rows):
        return indices
    if len(medoids) <= _MAX_BRUTE_FORCE_ROWS:
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            indices[batch] = (_compute_distances(pairs, rows[batch], medoids) <= radius).argmax(1)
        return indices
    head, tail = np.array_split(medoids, 2)
    with track_stage(0, 0.5):
        is_in_head = _has_neighbor(pairs, rows, head, radius)
    with track_stage(0.5, 0.75):
        indices[is_in_head] = _find_first_medoids(pairs, rows[is_in_head], head, radius)
    with track_stage(0.75, 1):
        tail_indices = _find_first_medoids(pairs, rows[~is_in_head], tail, radius)
    indices[~is_in_head] = len(head) + tail_indices
    return indices


def _has_neighbor(pairs: Pairs, rows: IndexArray, targets: IndexArray, radius: float) -> BoolArray:
    """Return whether each of `rows` is within `radius` of any of `targets`."""
    search = RadiusSearch(pairs.select_rows(np.append(rows, targets)))
    return search.find_nearest(np.arange(len(rows) + len(targets)) >= len(rows), radius)[0] >= 0


def _compute_distances(pairs: Pairs, rows: IndexArray, targets: IndexArray) -> FloatArray:
    """Compute the distance from each of `rows` to each of `targets`, as a matrix."""
    # `fill_distances` starts at an aligned column and continues to the last row.
    start_column = round_up_to_multiple(len(rows))
    selection = pairs.select_rows(np.append(np.resize(rows, start_column), targets))
    distances = np.empty((len(rows), round_up_to_multiple(len(targets))))
    selection.fill_distances(np.arange(len(rows)), start_column, distances)
    return distances[:, : len(targets)]


def estimate_diameter(pairs: Pairs) -> float:
    """Estimate the largest distance by two farthest-row sweeps from row 0."""
    distances = np.empty((1, round_up_to_multiple(len(pairs))))
    farthest = 0
    for _ in range(2):
        pairs.fill_distances(np.array([farthest]), 0, distances)
        farthest = int(distances[0, : len(pairs)].argmax())
    return float(distances[0, farthest])
