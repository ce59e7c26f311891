"""The assignment of rows to medoids, and the initial medoids, in memory linear in the rows."""

from collections.abc import Callable

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.errors import InputError
from bregma.methods.kmeans.lloyd import TooFewRowsError
from bregma.methods.medoids.swap_kernels import MedoidState, fill_two_nearest
from bregma.runtime.progress import report_progress
from bregma.runtime.simd.intrinsics import round_up_to_multiple
from bregma.runtime.threads import map_items

CHUNK_ELEMENTS = 1 << 18
MIN_RELATIVE_GAIN = 1e-10
"""A swap must lower the loss by this fraction, so that rounding errors cannot cause a cycle."""


def compute_distances(pairs: Pairs, rows: IndexArray) -> FloatArray:
    """Compute the distances from `rows` to all rows, followed by undefined padding columns."""
    distances = np.empty((len(rows), round_up_to_multiple(len(pairs))))
    pairs.fill_distances(rows, 0, distances)
    return distances


def map_cross_distances[Result](
    pairs: Pairs,
    rows: IndexArray,
    targets: IndexArray,
    process_chunk: Callable[[IndexArray, FloatArray], Result],
) -> list[Result]:
    """Return `process_chunk(block, chunk)` for blocks of `rows`.

    chunk[i, j] = d(block[i], targets[j]), followed by undefined padding columns.
    """
    width = round_up_to_multiple(len(targets))
    block_size = min(max(CHUNK_ELEMENTS // width, 16), 2048)

    def process_block(start: int) -> Result:
        block = rows[start : start + block_size]
        start_column = round_up_to_multiple(len(block))
        subset = pairs.select_rows(np.concatenate([np.resize(block, start_column), targets]))
        chunk = np.empty((len(block), width))
        subset.fill_distances(np.arange(len(block)), start_column, chunk)
        return process_chunk(block, chunk)

    return map_items(process_block, range(0, len(rows), block_size))


def reassign_rows(pairs: Pairs, state: MedoidState, rows: IndexArray) -> None:
    """Recompute the two nearest clusters of `rows`. A tie goes to the lowest cluster."""
    columns = np.arange(len(state.medoids))
    map_cross_distances(
        pairs,
        rows,
        state.medoids,
        lambda block, chunk: fill_two_nearest(state, block, chunk, columns),
    )


def assign_rows(pairs: Pairs, weights: FloatArray, medoids: IndexArray) -> MedoidState:
    """Compute the state of a search at `medoids`, of shape (k,)."""
    clusters, distances = np.empty((2, len(pairs)), np.uint32), np.empty((2, len(pairs)))
    state = MedoidState(
        medoids.copy(), weights.copy(), clusters[0], distances[0], clusters[1], distances[1]
    )
    reassign_rows(pairs, state, np.arange(len(pairs)))
    return state


def compute_loss(state: MedoidState) -> float:
    """Compute the weighted sum of the distances to the nearest medoids."""
    return float((state.weights * state.nearest_distances).sum())


def sample_initial_medoids(
    pairs: Pairs, weights: FloatArray, k: int, rng: np.random.Generator
) -> IndexArray:
    """Draw k distinct rows as k-means++ does: in proportion to weight times distance."""
    medoids, distances, scores = np.empty(k, np.int64), np.full(len(pairs), np.inf), weights
    for cluster in range(k + 1):
        with np.errstate(over="ignore"):
            totals = np.cumsum(scores)
        if not np.isfinite(totals[-1]):
            detail = "The weighted sum of distances overflows float64. Scale the values down."
            raise InputError("not_finite", detail)
        if cluster == k:
            break
        if totals[-1] == 0:
            raise TooFewRowsError(k, cluster)
        report_progress(cluster / k)
        medoids[cluster] = np.searchsorted(totals / totals[-1], rng.random(), side="right")
        new_distances = compute_distances(pairs, medoids[cluster : cluster + 1])[0, : len(pairs)]
        scores = weights * np.minimum(distances, new_distances, out=distances)
    return medoids
