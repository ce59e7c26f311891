"""CSR arrays for kernels, and the choice between the CSR and dense formats."""

from typing import Any, NamedTuple, cast

import numpy as np
import scipy

from bregma.data.arrays import FloatArray, IndexArray, Rows, SparseRows, convert_to_dense

_MIN_SPARSE_COLUMNS = 64
_MIN_SPARSE_ELEMENTS = 200_000
_MAX_SPARSE_DENSITY = 0.08


class CsrArrays(NamedTuple):
    """The arrays of a CSR matrix, with int64 indices so that each kernel compiles once."""

    indptr: IndexArray
    indices: IndexArray
    values: FloatArray


def get_csr_arrays(rows: SparseRows) -> CsrArrays:
    """Return the CSR arrays of `rows`. Its indices become int64 in place, so a repeat is free."""
    indptr, indices = np.asarray(rows.indptr, np.int64), np.asarray(rows.indices, np.int64)
    rows.indptr, rows.indices = cast(Any, indptr), cast(Any, indices)
    return CsrArrays(indptr, indices, rows.data)


def convert_to_fastest_format(rows: Rows) -> Rows:
    """Return `rows` as CSR if it is wide and mostly zero, and as a dense array otherwise.

    The format depends only on the values, so dense and sparse input give the same result.
    """
    row_count, column_count = rows.shape
    if column_count < _MIN_SPARSE_COLUMNS or row_count * column_count < _MIN_SPARSE_ELEMENTS:
        return convert_to_dense(rows)
    max_nonzero_count = _MAX_SPARSE_DENSITY * row_count * column_count
    if not isinstance(rows, np.ndarray):
        return rows if rows.nnz <= max_nonzero_count else convert_to_dense(rows)
    nonzero_chunks, nonzero_count = [], 0
    rows_per_chunk = max(1, _MIN_SPARSE_ELEMENTS // column_count)
    for start in range(0, row_count, rows_per_chunk):
        nonzero_chunks.append(
            np.flatnonzero(rows[start : start + rows_per_chunk] != 0) + start * column_count
        )
        nonzero_count += len(nonzero_chunks[-1])
        if nonzero_count > max_nonzero_count:
            return rows
    flat_indices = np.concatenate(nonzero_chunks)
    indptr = np.searchsorted(flat_indices, np.arange(row_count + 1) * column_count)
    return scipy.sparse.csr_array(
        (rows.reshape(-1)[flat_indices], flat_indices % column_count, indptr), shape=rows.shape
    )
