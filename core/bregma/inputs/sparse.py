"""CSR matrices from JSON. They are fully validated, because kernels do not check bounds."""

from typing import Any

import numpy as np
import scipy

from bregma.data.arrays import BoolArray, FloatArray, SparseRows
from bregma.errors import InputError
from bregma.inputs.dense import read_vector
from bregma.limits import Limits


def read_sparse(fields: object, limits: Limits) -> SparseRows:
    """Validate the field `sparse`, and convert it to a CSR array."""
    if not isinstance(fields, dict) or set(fields) != {"indptr", "indices", "values", "n_columns"}:
        raise _build_error(
            "sparse is an object with exactly indptr, indices, values and n_columns."
        )
    column_count = fields["n_columns"]
    if (
        type(column_count) is float and column_count.is_integer()
    ):  # JSON Schema counts 2.0 as an integer.
        column_count = int(column_count)
    if type(column_count) is not int or column_count < 1:
        raise _build_error("sparse.n_columns must be a positive integer.")
    indptr, indices, values = (
        read_vector(fields[name], f"sparse.{name}") for name in ("indptr", "indices", "values")
    )
    limits.enforce("max_rows", len(indptr) - 1, "The number of rows")
    limits.enforce("max_columns", column_count, "The number of columns")
    if len(indices) != len(values):
        raise _build_error(f"sparse has {len(indices):,} indices but {len(values):,} values.")
    spans_entries = len(indptr) > 1 and indptr[0] == 0 and indptr[-1] == len(values)
    if (
        not spans_entries
        or _find_invalid_indices(indptr, len(values) + 1).any()
        or (np.diff(indptr) < 0).any()
    ):
        raise _build_error(
            f"sparse.indptr must be integers that rise from 0 to {len(values):,}, "
            "the number of values, with one more entry than there are rows."
        )
    if (is_invalid := _find_invalid_indices(indices, column_count)).any():
        entry = int(is_invalid.argmax())
        row = int(np.searchsorted(indptr, entry, side="right")) - 1
        raise _build_error(
            f"{indices[entry]:g} is not a column from 0 to {column_count - 1:,}.", row
        )
    index_type = np.int32 if max(len(values), column_count) < 2**31 else np.int64
    arrays: Any = (values, indices.astype(index_type), indptr.astype(index_type))
    rows: SparseRows = scipy.sparse.csr_array(arrays, shape=(len(indptr) - 1, column_count))
    return rows


def _find_invalid_indices(indices: FloatArray, stop: int) -> BoolArray:
    is_invalid: BoolArray = (indices < 0) | (indices >= stop) | (indices != indices.round())
    return is_invalid


def _build_error(detail: str, row: int | None = None) -> InputError:
    return InputError("bad_sparse", detail, row)
