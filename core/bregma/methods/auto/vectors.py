"""Dense Euclidean vectors of at most 50 columns, for every input format and distance."""

from collections.abc import Callable

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, SparseRows, convert_to_dense
from bregma.distances.pairwise import Pairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.methods.auto.principal_components import (
    COMPONENT_COUNT,
    compute_principal_axes,
    fit_projection,
)

type VectorSource = Callable[[IndexArray], FloatArray]
"""Maps row indices to their vectors, so that a large input is converted one block at a time."""

_LANDMARK_COUNT = 256
_BLOCK_SIZE = 2048


def convert_dense_rows(rows: FloatArray, seed: int) -> VectorSource:
    """Use `rows`, of shape (row_count, column_count), or their principal components if wide."""
    if rows.shape[1] <= COMPONENT_COUNT:
        return lambda indices: rows.take(indices, axis=0)
    projection = fit_projection(rows, seed)
    return lambda indices: projection.project_rows(rows, indices).astype(np.float64)


def convert_sparse_rows(rows: SparseRows, seed: int) -> VectorSource:
    """Use `rows`, or if they are wide their leading singular components, without densifying.

    Wide nonnegative rows are counts, and are first scaled to unit length.
    """
    if rows.shape[1] <= COMPONENT_COUNT:
        return lambda indices: convert_to_dense(rows[indices])
    rows = rows / (abs(rows).max() or 1)
    if rows.min() >= 0:
        lengths = np.sqrt(rows.power(2).sum(axis=1))
        rows.data /= np.maximum(lengths, 1e-150).repeat(np.diff(rows.indptr))
    axes = compute_principal_axes(rows, COMPONENT_COUNT, seed)
    return lambda indices: np.ascontiguousarray(rows[indices] @ axes)


def convert_pairs(pairs: Pairs, seed: int) -> VectorSource:
    """Approximate any distance by landmark multidimensional scaling (de Silva et al. 2004)."""
    landmark_count = min(len(pairs), _LANDMARK_COUNT)
    landmarks = np.random.default_rng(seed).choice(len(pairs), landmark_count, replace=False)

    def compute_distances(indices: IndexArray) -> FloatArray:
        selected = pairs.select_rows(np.concatenate([landmarks, indices]))
        chunks = map_distance_chunks(
            selected,
            np.arange(landmark_count),
            lambda _rows, _start, chunk: chunk[:, landmark_count : len(selected)].copy(),
        )
        return np.concatenate(chunks).T

    distances = compute_distances(landmarks)
    scale = distances.max() or 1
    squares = (distances / scale) ** 2
    means = squares.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(
        (means + means[:, None] - squares - means.mean()) / 2
    )
    # Eigenvalues no larger than the negative ones are artifacts of a non-Euclidean distance.
    threshold = max(-eigenvalues[0], 1e-6 * eigenvalues[-1])
    count = int(np.clip((eigenvalues > threshold).sum(), 1, COMPONENT_COUNT))
    axes = eigenvectors[:, -count:] / np.sqrt(4 * np.maximum(eigenvalues[-count:], 1e-12))

    def compute_vectors(indices: IndexArray) -> FloatArray:
        vectors = (means - np.minimum(compute_distances(indices) / scale, 1e9) ** 2) @ axes
        # A matrix product may give equal rows different last bits.
        return np.ascontiguousarray(vectors.astype(np.float32), np.float64)

    return lambda indices: np.concatenate(
        [
            compute_vectors(block)
            for block in np.array_split(indices, len(indices) // _BLOCK_SIZE + 1)
        ]
    )
