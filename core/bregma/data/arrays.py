"""The array types of kernels, and the validation and conversion of input to them."""

import sys
from typing import Any, TypeIs, cast

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from bregma.errors import InputError
from bregma.runtime.threads import map_blocks

type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type IndexArray = NDArray[np.int64]
type LabelArray = NDArray[np.int32]
type BoolArray = NDArray[np.bool_]
# Evaluated lazily, so that only jobs with sparse rows import scipy.sparse.
type SparseRows = scipy.sparse.csr_array[np.float64, tuple[int, int]]
type Rows = FloatArray | SparseRows
type MatrixLike = ArrayLike | scipy.sparse.sparray[Any, Any] | scipy.sparse.spmatrix[Any]

_MAX_SERIAL_ELEMENTS = 400_000


def convert_to_floats(values: ArrayLike, name: str) -> FloatArray:
    """Convert to a C-contiguous, writable float64 array. Another type would recompile kernels."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError
        if array.ndim == 2 and array.size > _MAX_SERIAL_ELEMENTS and array.dtype != np.float64:
            converted, column_count = np.empty(array.shape), array.size / len(array)
            map_blocks(
                lambda start, stop: np.copyto(converted[start:stop], array[start:stop], "unsafe"),
                len(converted),
                column_count,
                4,
            )
            return converted
        return np.require(array, np.float64, ["C", "W", "A", "E"])
    except TypeError, ValueError, OverflowError:
        raise InputError(
            "not_numeric", f"{name} must be a rectangular array of real numbers."
        ) from None


def convert_to_matrix(values: ArrayLike, name: str = "data") -> FloatArray:
    """Convert to shape (row_count, column_count), with no range check. 1-D input is one column."""
    matrix = convert_to_floats(values, name)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    _check_shape(matrix.shape, name)
    return matrix


def is_sparse(data: object) -> TypeIs[SparseRows]:
    """Return whether `data` is a SciPy sparse matrix, without importing `scipy.sparse`."""
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(data)


def convert_to_rows(data: MatrixLike) -> Rows:
    """Like `convert_to_matrix`, but sparse input becomes canonical CSR with no stored zero."""
    if not is_sparse(data):
        return convert_to_matrix(cast(ArrayLike, data))
    rows: SparseRows = scipy.sparse.csr_array(cast(Any, data), dtype=np.float64, copy=True)
    _check_shape(rows.shape, "data")
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def copy_if_shared[Array](array: Array, source: object) -> Array:
    """Copy `array`, which was converted from `source`, if a write to `source` could change it."""
    is_shared = (
        isinstance(array, np.ndarray)
        and not (isinstance(source, list | tuple) or is_sparse(source))
        and np.may_share_memory(array, cast(ArrayLike, source))
    )
    return cast(Array, np.array(array)) if is_shared else array


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise InputError("bad_shape", f"{name} must be rows of numbers, not shape {shape}.")
    if 0 in shape:
        raise InputError("empty_data", f"{name} needs at least one row and one column.")


def convert_to_dense(rows: Rows) -> FloatArray:
    """Return `rows` as a dense array, without copying one that is already dense."""
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def get_stored_values(rows: Rows) -> FloatArray:
    """Return the stored values of `rows` as a 1-D array in row-major order."""
    return rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data


def compute_value_range(values: FloatArray) -> tuple[float, float]:
    """Compute the minimum and maximum of the 1-D `values`. Both are NaN if any value is."""
    if len(values) <= _MAX_SERIAL_ELEMENTS:
        return float(values.min()), float(values.max())
    # Blocks are small enough that the second pass over each reads from the CPU cache.
    ranges = map_blocks(
        lambda start, stop: (values[start:stop].min(), values[start:stop].max()), len(values), 1
    )
    return float(np.min(ranges)), float(np.max(ranges))


def build_cell_error(rows: Rows, is_invalid: BoolArray, code: str, reason: str) -> InputError:
    """Build an error for the first element of `get_stored_values(rows)` where `is_invalid`."""
    flat_index = int(np.argmax(is_invalid))
    if isinstance(rows, np.ndarray):
        row, column = divmod(flat_index, rows.shape[1])
    else:
        row = int(np.searchsorted(rows.indptr, flat_index, side="right")) - 1
        column = int(rows.indices[flat_index])
    return InputError(
        code, f"The value {get_stored_values(rows)[flat_index]:g} {reason}", row, column
    )


def validate_weights(weights: ArrayLike | None, row_count: int) -> FloatArray:
    """Return weights of shape (row_count,): finite, non-negative, not all zero, and unshared."""
    if weights is None:
        return np.ones(row_count)
    row_weights = convert_to_floats(weights, "weights")
    if row_weights.shape != (row_count,):
        raise InputError(
            "bad_weights", f"weights must have shape ({row_count},); got {row_weights.shape}."
        )
    is_invalid = ~((row_weights == 0) | ((row_weights >= 1e-50) & (row_weights <= 1e50)))
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        raise InputError(
            "bad_weights",
            f"A weight must be 0 or from 1e-50 to 1e50, not {row_weights[row]:g}.",
            row,
        )
    if not row_weights.any():
        raise InputError("bad_weights", "All weights are zero; at least one must be positive.")
    return copy_if_shared(row_weights, weights)


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, for results. Never pass one to a kernel."""
    view = array.view()
    view.flags.writeable = False
    return view
