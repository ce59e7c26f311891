"""Truncated principal component analysis."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import IndexArray, SparseRows
from bregma.runtime.threads import limit_blas_threads

COMPONENT_COUNT = 50
_MAX_PROJECTION_ROWS = 4000
_MIN_ZERO_FRACTION = 0.25
_MAX_COMPONENT = 1e15  # Sums of its squares are finite in float32.
_BLOCK_SIZE = 256
_OVERSAMPLING = 10
_POWER_ITERATION_COUNT = 3
_MAX_DEVIATION_RATIO = 20


@dataclass(frozen=True)
class Projection:
    """Map from rows to principal components, after optional scaling to unit length."""

    normalizes_rows: bool
    mean: NDArray[np.float64]
    """Shape (column_count,)."""
    axes: NDArray[np.float64]
    """Shape (column_count, component_count); scaled so that components fit float32."""

    def project_rows(self, rows: NDArray[np.floating], indices: IndexArray) -> NDArray[np.float32]:
        """Compute the components of `rows[indices]`, of shape (len(indices), component_count)."""
        components = np.empty((len(indices), self.axes.shape[1]), np.float32)
        with limit_blas_threads():
            for start in range(0, len(indices), _BLOCK_SIZE):
                block = rows[indices[start : start + _BLOCK_SIZE]].astype(np.float64)
                block = _normalize_rows(block) if self.normalizes_rows else block
                block = (block - self.mean) @ self.axes
                components[start : start + _BLOCK_SIZE] = block.clip(
                    -_MAX_COMPONENT, _MAX_COMPONENT
                )
        return components


def fit_projection(rows: NDArray[np.floating], seed: int = 0) -> Projection:
    """Fit principal components to a sample of `rows`, of shape (row_count, column_count).

    Nonnegative rows with many zeros (pixels, counts) are first scaled to unit length: their origin
    is meaningful, and their length is an overall intensity that varies within every cluster.
    """
    sample_size = min(len(rows), _MAX_PROJECTION_ROWS)
    sample_indices = np.random.default_rng(seed).choice(len(rows), sample_size, replace=False)
    sample = rows[sample_indices].astype(np.float64)
    normalizes_rows = bool(sample.min() == 0 and (sample == 0).mean() >= _MIN_ZERO_FRACTION)
    if normalizes_rows:
        sample = _normalize_rows(sample)
    sample = remove_extreme_rows(sample)
    mean = sample.mean(axis=0)
    sample -= mean
    scale = max(sample.max(), -sample.min()) or 1
    axes = compute_principal_axes((sample / scale).astype(np.float32), COMPONENT_COUNT, seed)
    return Projection(normalizes_rows, mean, axes.astype(np.float64) / scale)


def _normalize_rows(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def compute_principal_axes(
    centered: NDArray[np.float32] | SparseRows, component_count: int, seed: int = 0
) -> NDArray[np.float32]:
    """Compute the leading principal axes of `centered`, of shape (row_count, column_count).

    Uses randomized subspace iteration (Halko, Martinsson and Tropp 2011), in time linear in both
    dimensions. Return at most `component_count` orthonormal columns, by decreasing variance.
    """
    basis_size = min(component_count + _OVERSAMPLING, *centered.shape)
    basis = np.random.default_rng(seed).standard_normal((centered.shape[1], basis_size), np.float32)
    with limit_blas_threads():
        for _ in range(_POWER_ITERATION_COUNT):
            basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
        projected = (centered @ basis).astype(np.float64)
        rotation = np.linalg.eigh(projected.T @ projected).eigenvectors[:, ::-1]
        return (basis @ rotation[:, :component_count]).astype(np.float32)


def remove_extreme_rows(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the rows so far from the mean that they alone would determine a covariance."""
    deviations = np.abs(rows - rows.mean(axis=0)).max(axis=1)
    return rows.compress(deviations <= _MAX_DEVIATION_RATIO * np.median(deviations), axis=0)
