"""Dense matrices from JSON lists and `.npy` files."""

import io
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from bregma.data.arrays import FloatArray
from bregma.data.buffers import Buffer
from bregma.errors import InputError, ParseError, quote_value
from bregma.limits import Limits

_CELL_TYPES = {float, int, type(None)}


@dataclass(frozen=True)
class DenseInput:
    """A numeric matrix without column names."""

    values: NDArray[Any]
    has_missing_values: bool = False
    """Whether the NaNs in `values` represent values that the input marked as missing."""


def read_dense(rows: object, limits: Limits) -> DenseInput:
    """Read the field `data`. If it is valid, the JSON parser has already made it an array."""
    if isinstance(rows, np.ndarray):
        values = rows.reshape(len(rows), -1)
        limits.enforce_shape(*values.shape)
        return DenseInput(values, has_missing_values=_has_nulls(values))
    if not isinstance(rows, list):
        raise InputError("bad_shape", f"data must be a list of rows, not {quote_value(rows)}.")
    if not rows or not isinstance(rows[0], list):
        rows = [[cell] for cell in rows]
    column_count = len(rows[0]) if rows else 0
    if set(map(type, rows)) - {list} or set(map(len, rows)) - {column_count}:
        raise _build_ragged_error(rows, column_count)
    limits.enforce_shape(len(rows), column_count)
    types = set(map(type, chain.from_iterable(rows)))
    if types - _CELL_TYPES:
        raise _build_non_numeric_error(rows)
    values = np.array(rows, np.float64).reshape(len(rows), column_count)
    return DenseInput(values, has_missing_values=type(None) in types)


def read_vector(values: object, name: str) -> FloatArray:
    """Convert a flat JSON list of numbers to a float64 array. `name` is used in errors."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and not _has_nulls(values):
        return values
    if not isinstance(values, list) or set(map(type, values)) - {float, int}:
        raise InputError("not_numeric", f"{name} must be a flat list of numbers.")
    return np.array(values, np.float64)


def _has_nulls(values: FloatArray) -> bool:
    return math.isnan(values.max())


def _build_ragged_error(rows: list[Any], column_count: int) -> InputError:
    index = next(
        index
        for index, row in enumerate(rows)
        if not isinstance(row, list) or len(row) != column_count
    )
    actual = (
        f"has {len(rows[index])}"
        if isinstance(rows[index], list)
        else f"is {quote_value(rows[index])}"
    )
    detail = f"Each row needs {column_count} cells, as the first has, but this one {actual}."
    return InputError("ragged_rows", detail, index)


def _build_non_numeric_error(rows: list[list[Any]]) -> InputError:
    row = next(index for index, cells in enumerate(rows) if set(map(type, cells)) - _CELL_TYPES)
    column = next(index for index, cell in enumerate(rows[row]) if type(cell) not in _CELL_TYPES)
    cell = rows[row][column]
    advice = "" if isinstance(cell, list) else " Send rows with named or text cells as records."
    detail = f"A cell of data is a number or null, not {quote_value(cell)}.{advice}"
    return InputError("not_numeric", detail, row, column)


def read_npy(buffer: Buffer, limits: Limits) -> DenseInput:
    """Return a zero-copy view of a .npy file. The header causes no allocation or unpickling."""
    data_offset = _get_data_offset(buffer)
    shape, is_fortran, dtype = _parse_npy_header(bytes(buffer[: min(data_offset, 2**14)]))
    if dtype.kind not in "biuf":
        detail = f"The array must hold real numbers, not {quote_value(str(dtype))}."
        raise InputError("not_numeric", detail)
    if len(shape) not in (1, 2) or min(shape) < 1:
        detail = f"The array must have rows and columns, not the shape {quote_value(str(shape))}."
        raise InputError("bad_shape", detail)
    byte_count = len(buffer) - data_offset
    if math.prod(shape) * dtype.itemsize != byte_count:
        raise ParseError(
            "bad_npy",
            f"The .npy header gives the shape {quote_value(str(shape))}, "
            f"which does not match the {byte_count:,} bytes that follow it.",
        )
    row_count, column_count = (*shape, 1)[:2]
    limits.enforce_shape(row_count, column_count)
    values = np.frombuffer(buffer, dtype, offset=data_offset)
    return DenseInput(values.reshape((row_count, column_count), order="F" if is_fortran else "C"))


def read_npy_shape(buffer: Buffer) -> tuple[int, ...]:
    return _parse_npy_header(bytes(buffer[: min(_get_data_offset(buffer), 2**14)]))[0]


def _get_data_offset(buffer: Buffer) -> int:
    length_size = 2 if buffer[6:7] == b"\x01" else 4
    return 8 + length_size + int.from_bytes(buffer[8 : 8 + length_size], "little")


@lru_cache(maxsize=64)  # NumPy evaluates the header as Python, which costs more than a small job.
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header)
    try:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
    except Exception:  # A corrupt header can raise any exception.
        detail = "The body is not a .npy file; write one with numpy.save."
        raise ParseError("bad_npy", detail) from None
    return tuple(map(int, shape)), is_fortran, dtype
