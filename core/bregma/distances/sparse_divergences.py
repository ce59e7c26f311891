"""Divergences between CSR rows and dense centers."""

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.data.csr import CsrArrays
from bregma.distances.divergences import KL, Formula, compute_coordinate_divergence
from bregma.runtime.jit import subroutine


def compute_zero_row_divergences(formula: Formula, centers: FloatArray) -> FloatArray:
    """Compute the divergence from the zero vector to each center, with shape (k,)."""
    divergences: FloatArray = (
        centers.sum(axis=1) if formula.kind == KL else np.einsum("ij,ij->i", centers, centers)
    )
    return divergences


@subroutine
def compute_sparse_divergence(
    formula: Formula,
    rows: CsrArrays,
    row_index: int,
    centers: FloatArray,
    center_index: int,
    zero_row_divergences: FloatArray,
) -> tuple[float, float]:
    """Compute the divergence from a CSR row to a dense center, visiting only stored entries.

    Return the sum of the row's values where KL is infinite, and the divergence over the other
    columns. `zero_row_divergences` is `compute_zero_row_divergences(formula, centers)`.
    """
    start, stop = rows.indptr[row_index], rows.indptr[row_index + 1]
    unsupported_mass, stored_sum, stored_center_sum = 0.0, 0.0, 0.0
    for entry_index in range(start, stop):
        x, c = rows.values[entry_index], centers[center_index, rows.indices[entry_index]]
        if formula.kind == KL and c == 0:
            unsupported_mass += x
        else:
            stored_sum += compute_coordinate_divergence(formula, x, c)
            stored_center_sum += c if formula.kind == KL else c * c
    implicit_zero_sum = zero_row_divergences[center_index] - stored_center_sum
    if stored_sum + implicit_zero_sum < 1e-3 * stored_center_sum:
        # The subtraction cancelled, so sum the terms of the implicit zeros directly.
        implicit_zero_sum, entry_index = 0.0, start
        for column in range(centers.shape[1]):
            c = centers[center_index, column]
            if entry_index < stop and rows.indices[entry_index] == column:
                entry_index += 1
            else:
                implicit_zero_sum += c if formula.kind == KL else c * c
    return unsupported_mass, stored_sum + implicit_zero_sum
