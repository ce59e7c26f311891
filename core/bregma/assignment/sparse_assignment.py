"""Assignment of sparse rows: a float32 product prefilters; the closed form resolves near ties."""

import numpy as np

from bregma.assignment.affine_scores import AffineScores, ScoreFrame, compute_clamping_error
from bregma.assignment.sparse_product import build_padded_transpose, multiply_sparse_row
from bregma.data.arrays import Float32Array, FloatArray, LabelArray, SparseRows
from bregma.data.csr import CsrArrays, get_csr_arrays
from bregma.distances.divergences import Formula
from bregma.distances.sparse_divergences import (
    compute_sparse_divergence,
    compute_zero_row_divergences,
)
from bregma.runtime.jit import kernel
from bregma.runtime.simd.float32x16 import TILE_WIDTH
from bregma.runtime.simd.gemm_microkernel import compute_float32_error_factor
from bregma.runtime.simd.intrinsics import round_up_to_multiple
from bregma.runtime.threads import map_blocks


class SparseAssigner:
    """Assigns CSR rows, in time proportional to the number of stored entries."""

    def __init__(self, rows: SparseRows, frame: ScoreFrame) -> None:
        self._rows, self._frame = get_csr_arrays(rows), frame
        self._frame_rows = frame.transform_rows(rows).astype(np.float32)
        self._frame_values: Float32Array = np.asarray(self._frame_rows.data)

    def assign_labels(self, centers: FloatArray, labels: LabelArray) -> None:
        formula, affine = self._frame.divergence.formula, self._frame.compute_affine_scores(centers)
        transposed_slopes, zero_row_divergences = (
            build_padded_transpose(affine.slopes),
            compute_zero_row_divergences(formula, centers),
        )

        def assign_range(start: int, stop: int) -> None:
            workspace = np.empty(transposed_slopes.shape[1], np.float32), np.empty(len(centers))
            _assign_rows(
                formula,
                self._rows,
                centers,
                zero_row_divergences,
                self._frame_values,
                transposed_slopes,
                affine,
                *workspace,
                start,
                stop,
                labels,
            )

        map_blocks(
            assign_range,
            len(labels),
            len(self._frame_values) / len(labels) * transposed_slopes.shape[1] / 16,
            8,
        )

    def compute_scores(self, centers: FloatArray) -> Float32Array:
        """Compute approximate scores, with shape (k, row_count plus padding)."""
        affine = self._frame.compute_affine_scores(centers)
        products = self._frame_rows @ affine.slopes.T.astype(np.float32)
        score_matrix = np.zeros(
            (len(centers), round_up_to_multiple(len(products), TILE_WIDTH)), np.float32
        )
        score_matrix[:, : len(products)] = (
            products.T + (affine.offsets + affine.absolute_errors)[:, None]
        )
        return score_matrix


@kernel
def _assign_rows(
    formula: Formula,
    rows: CsrArrays,
    centers: FloatArray,
    zero_row_divergences: FloatArray,
    frame_values: Float32Array,
    transposed_slopes: Float32Array,
    affine: AffineScores,
    products: Float32Array,
    lower_bounds: FloatArray,
    start: int,
    stop: int,
    labels: LabelArray,
) -> None:
    """Write the labels of rows `start` to `stop`. `products` and `lower_bounds` are workspaces."""
    for row_index in range(start, stop):
        start_entry, stop_entry = rows.indptr[row_index], rows.indptr[row_index + 1]
        multiply_sparse_row(
            rows.indices, frame_values, start_entry, stop_entry, transposed_slopes, products
        )
        squared_norm, error_factor = 0.0, compute_float32_error_factor(stop_entry - start_entry)
        for entry_index in range(start_entry, stop_entry):
            squared_norm += frame_values[entry_index] ** 2
        best_center, min_upper_bound = 0, np.inf
        for center_index in range(len(lower_bounds)):
            score = affine.offsets[center_index] + products[center_index]
            error = error_factor * (squared_norm + abs(score) + affine.magnitudes[center_index])
            error += affine.absolute_errors[center_index] + compute_clamping_error(
                score, stop_entry - start_entry
            )
            if score + error < min_upper_bound:
                best_center, min_upper_bound = center_index, score + error
            lower_bounds[center_index] = score - error
        candidate_count = 0
        for center_index in range(len(lower_bounds)):
            candidate_count += not lower_bounds[center_index] > min_upper_bound
        min_unsupported_mass, min_divergence = np.inf, np.inf
        for center_index in range(len(lower_bounds) if candidate_count > 1 else 0):
            if not lower_bounds[center_index] > min_upper_bound:
                unsupported_mass, candidate_divergence = compute_sparse_divergence(
                    formula, rows, row_index, centers, center_index, zero_row_divergences
                )
                if unsupported_mass < min_unsupported_mass or (
                    unsupported_mass == min_unsupported_mass
                    and candidate_divergence < min_divergence
                ):
                    best_center, min_unsupported_mass, min_divergence = (
                        center_index,
                        unsupported_mass,
                        candidate_divergence,
                    )
        labels[row_index] = best_center
