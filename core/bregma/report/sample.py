"""The sample of rows that is plotted, and its projection by the Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bregma.data.arrays import FloatArray, IndexArray, get_stored_values
from bregma.distances.divergences import get_divergence
from bregma.distances.isometric_coordinates import get_isometric_exponent, map_to_isometric
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.report.report_data import MAX_DISPLAYED_CLUSTERS, Points, ReportData

_MAX_ROWS = 5000
_MAX_ELEMENTS = 2_000_000
_MIN_ROWS = 300
MAX_DISTANCE_SAMPLE_ROWS = 1000
_MIN_ROWS_PER_CLUSTER = 10
_TYPICAL_ROW_COUNT = 3
_BASIS_SIZE = 10
_POWER_ITERATIONS = 6


@dataclass(frozen=True)
class Sample:
    """A sample of the points. G is their Gram matrix, about an arbitrary origin."""

    rows: IndexArray
    labels: IndexArray
    multiply_gram: Callable[[FloatArray], FloatArray]
    diagonal: FloatArray

    def compute_principal_plane(self) -> tuple[FloatArray, FloatArray]:
        """Return the (row_count, 2) principal coordinates, and each axis's variance fraction.

        Uses subspace iteration on the centered G, which for distances is classical scaling.
        """
        row_count = len(self.rows)

        def multiply_centered(vectors: FloatArray) -> FloatArray:
            product = self.multiply_gram(vectors - vectors.mean(axis=0))
            return np.asarray(product - product.mean(axis=0))

        product = np.random.default_rng(0).standard_normal((row_count, _BASIS_SIZE))
        for _ in range(_POWER_ITERATIONS):
            basis: Any = np.linalg.qr(product)[0]
            product = multiply_centered(basis)
        variances, eigenvectors = np.linalg.eigh(basis.T @ product)
        total_variance = (
            self.diagonal.sum() - self.multiply_gram(np.ones((row_count, 1))).sum() / row_count
        )
        coordinates, fractions = np.zeros((row_count, 2)), np.zeros(2)
        for index, variance in enumerate(variances[::-1][:2]):
            if (
                min(variance, total_variance) > 1e-12 * self.diagonal.sum()
            ):  # Less is rounding error.
                axis = basis @ eigenvectors[:, -1 - index]
                coordinates[:, index] = (
                    axis * np.sign(axis[np.abs(axis).argmax()]) * np.sqrt(variance)
                )
                fractions[index] = min(variance / total_variance, 1)
        return coordinates, fractions

    def find_typical_rows(self, clusters: list[int]) -> dict[int, list[int]]:
        """Return, for each of `clusters`, the sampled rows nearest to its sample mean."""
        is_member = self.labels[:, None] == clusters
        fractions = is_member / np.maximum(is_member.sum(axis=0), 1)
        distance_offsets = self.diagonal[:, None] - 2 * self.multiply_gram(fractions)
        rows_by_label = {}
        for index, label in enumerate(clusters):
            members = np.flatnonzero(is_member[:, index])
            nearest = np.argsort(distance_offsets[members, index], kind="stable")[
                :_TYPICAL_ROW_COUNT
            ]
            rows_by_label[label] = self.rows[members[nearest]].tolist()
        return rows_by_label


def build_sample(report: ReportData, points: Points) -> Sample:
    rows = _sample_row_indices(report, points)
    if points.are_distances:
        gram = _compute_gram_matrix(points.values.values, len(points.labels), rows)
        return Sample(rows, points.labels[rows], gram.__matmul__, gram.diagonal())
    vectors = _embed_rows(points.copy_rows(rows, scaled=True), report, points)
    diagonal = np.asarray((vectors * vectors).sum(axis=1))
    return Sample(rows, points.labels[rows], lambda other: vectors @ (vectors.T @ other), diagonal)


def get_max_sample_size(values_per_row: int) -> int:
    """Return the maximum number of sampled rows, if each stores `values_per_row` numbers."""
    return _get_uniform_sample_size(values_per_row) + MAX_DISPLAYED_CLUSTERS * _MIN_ROWS_PER_CLUSTER


def _get_uniform_sample_size(values_per_row: int) -> int:
    return min(max(_MAX_ELEMENTS // values_per_row, _MIN_ROWS), _MAX_ROWS)


def _sample_row_indices(report: ReportData, points: Points) -> IndexArray:
    """Sample rows uniformly, and add rows of each underrepresented displayed cluster."""
    row_count, values = len(points.labels), points.values
    if points.are_distances:
        sample_size = MAX_DISTANCE_SAMPLE_ROWS
    else:
        values_per_row = (
            values.nnz // row_count + 1 if isinstance(values, csr_array) else points.feature_count
        )
        sample_size = _get_uniform_sample_size(values_per_row)
    if row_count <= sample_size:
        return np.arange(row_count)
    rng = np.random.default_rng(0)
    samples = [rng.choice(row_count, sample_size, replace=False)]
    sampled_counts = np.bincount(points.labels[samples[0]], minlength=len(report.sizes))
    for label in report.displayed_labels:
        if sampled_counts[label] < _MIN_ROWS_PER_CLUSTER:
            members = np.flatnonzero(points.labels == label)
            samples.append(rng.permutation(members)[:_MIN_ROWS_PER_CLUSTER])
    return np.unique(np.concatenate(samples))


def _embed_rows(rows: Any, report: ReportData, points: Points) -> Any:
    """Map `rows`, in place, to coordinates where Euclidean distance approximates the result's."""
    distance = report.result["distance"]
    is_sparse = isinstance(rows, csr_array)
    if is_sparse:  # Only the columns in use, however many there are.
        used_columns, indices = np.unique(rows.indices, return_inverse=True)
        rows = csr_array((rows.data, indices, rows.indptr), (rows.shape[0], len(used_columns) + 1))
    else:
        rows = np.ascontiguousarray(rows)
    values = get_stored_values(rows)
    if report.options and report.options.smoothing and not is_sparse:
        values += report.options.smoothing
    divergence = get_divergence(distance if distance in BREGMAN_DISTANCES else "euclidean")
    if get_isometric_exponent(divergence) < 1:  # Excludes norm_like: a result omits its alpha.
        values[:] = map_to_isometric(divergence, values)
    values /= np.abs(values).max(initial=0) or 1
    if distance == "correlation" and not is_sparse:
        rows -= rows.mean(axis=1, keepdims=True)
    if distance in ("cosine", "correlation"):
        norms = np.sqrt(np.asarray((rows * rows).sum(axis=1)))
        counts = np.diff(rows.indptr) if is_sparse else rows.shape[1]
        values /= np.repeat(np.where(norms > 0, norms, 1), counts)
    if not is_sparse:
        rows -= rows[0].copy()
        # A stored result does not say how its table was scaled.
        if distance == "mahalanobis" or (points.are_centers and "columns" in report.result):
            standard_deviations = rows.std(axis=0)
            rows /= np.where(standard_deviations > 0, standard_deviations, 1)
    return rows


def _compute_gram_matrix(condensed: FloatArray, row_count: int, rows: IndexArray) -> FloatArray:
    """Return the double-centered −D²/2 of the distances between `rows`."""
    first, second = np.triu_indices(len(rows), 1)
    low, high = rows[first], rows[second]
    distances = condensed[row_count * low - low * (low + 1) // 2 + high - low - 1].astype(
        np.float64
    )
    gram = np.zeros((len(rows), len(rows)))
    gram[first, second] = -0.5 * (distances / (distances.max(initial=0) or 1)) ** 2
    gram += gram.T
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    return gram
