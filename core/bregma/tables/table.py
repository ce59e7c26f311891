"""The `Table` and `Column` types that all table readers return."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.errors import InputError, Notice, format_values, quote_value
from bregma.limits import Limits

# Measured at the peak of reading a CSV file of 100,000 columns.
_BYTES_PER_COLUMN = 6000
# A nested field's name repeats its parent's, so the total length of names could be quadratic.
MAX_PATH_LENGTH = 256
ALL_COLUMNS = "*"
"""In a reader's `text_columns`, keeps the original text of every column."""


@dataclass(frozen=True)
class Column:
    """A column's original cells and, if most are numeric, their parsed values."""

    name: str
    position: int
    is_named: bool
    cells: pa.ChunkedArray
    numbers: pa.ChunkedArray | None = None
    """Null where a cell is missing or cannot be read."""
    is_unparsable: pa.ChunkedArray | None = None
    """True where a cell is neither missing nor a number."""
    ambiguous_cell: str | None = None
    """A cell such as 1,234 whose decimal separator the file leaves ambiguous."""
    declared_role: Literal["index", "date"] | None = None
    """The role that the file's metadata gives the column."""
    uncomputed_row: int | None = None
    """The first row whose cell is a formula with no stored result."""
    row_indices: Sequence[int] | None = None
    """In a sparse column, the row of each cell; the other rows are missing."""
    source_cells: pa.ChunkedArray | None = None
    """The cells of a text column as they were sent, before trimming and decoding."""
    header_cell: str = ""
    """The name as it was sent, which may be blank or repeated."""

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type))

    @property
    def is_vector(self) -> bool:
        data_type = self.cells.type
        is_list = pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
        return bool(is_list) and is_numeric_type(data_type.value_type)

    def to_text(self) -> pa.ChunkedArray:
        """Return the cells as strings, with "" for null."""
        self.check_formulas()
        try:
            is_decoded = self.is_vector and self.source_cells is not None
            cells = pc.utf8_trim_whitespace(self.source_cells) if is_decoded else self.cells
            return pc.cast(cells, pa.string()).fill_null("")
        except pa.ArrowException:
            detail = f"The column holds {self.cells.type}, which cannot be read as text."
            raise self.build_error("bad_column", detail) from None

    def to_floats(self) -> FloatArray:
        """Return the numbers as a float64 array, with NaN for null."""
        assert self.numbers is not None
        return np.asarray(self.numbers.to_numpy(), np.float64)

    def check_formulas(self) -> None:
        """Raise if a cell is a formula with no stored result."""
        if self.uncomputed_row is not None:
            detail = (
                "The cell is a formula with no stored result. Recalculate and save the workbook in "
                "a spreadsheet application, or exclude the cell with ignore_columns or footer_rows."
            )
            raise self.build_error("uncomputed_formula", detail, self.uncomputed_row)

    def expand_rows(self, row_count: int) -> Column:
        """Convert a sparse column to one with `row_count` cells."""
        if self.row_indices is None:
            return self
        cell_indices = np.full(row_count, -1)
        cell_indices[self.row_indices] = np.arange(len(self.row_indices))
        indices = pa.array(cell_indices, mask=cell_indices < 0)
        return replace(self._map_arrays(lambda array: array.take(indices)), row_indices=None)

    def build_error(self, code: str, detail: str, row: int | None = None) -> InputError:
        return InputError(code, detail, row, self.position, self.name)

    def filter_rows(self, is_retained: BoolArray) -> Column:
        row_count = int(is_retained.sum())
        mask = None if is_retained[:row_count].all() else pa.array(is_retained)

        column = self._map_arrays(
            lambda array: array.slice(0, row_count) if mask is None else array.filter(mask)
        )
        if column.is_unparsable is None or pc.any(column.is_unparsable).as_py():
            return column
        return replace(column, is_unparsable=None)

    def _map_arrays(self, transform: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Column:
        """Apply `transform` to each array that has one element per cell."""

        def transform_array(array: pa.ChunkedArray | None) -> pa.ChunkedArray | None:
            return None if array is None else transform(array)

        cells = transform(self.cells)
        return replace(
            self,
            cells=cells,
            numbers=cells if self.numbers is self.cells else transform_array(self.numbers),
            is_unparsable=transform_array(self.is_unparsable),
            source_cells=transform_array(self.source_cells),
        )


@dataclass(frozen=True)
class Table:
    """Columns of equal length."""

    columns: Sequence[Column]
    row_count: int
    line_numbers: IndexArray | range | None = None
    """The 1-based line number of each row in a text file or sheet."""
    notices: tuple[Notice, ...] = ()

    @property
    def has_header(self) -> bool:
        return any(column.is_named for column in self.columns)

    def find_column(self, name: str) -> Column | None:
        """Return the column named `name`, or else the only one with the same normalized name."""
        similar_columns = self._columns_by_normalized_name.get(normalize_name(name), [])
        exact_columns = [column for column in similar_columns if column.name == name]
        return (
            (exact_columns or similar_columns)[0]
            if exact_columns or len(similar_columns) == 1
            else None
        )

    def get_column(self, name: str, option_name: str) -> Column:
        """Like `find_column`, but raise an error that names `option_name` if there is no match."""
        if column := self.find_column(name):
            return column
        names = format_values((column.name for column in self.columns), 30)
        advice = " Repeat the option for each name." if "," in name else ""
        detail = f"{option_name} names {quote_value(name)}, but the columns are {names}.{advice}"
        raise InputError("unknown_column", detail)

    def filter_rows(self, is_retained: BoolArray) -> Table:
        lines = None if self.line_numbers is None else np.asarray(self.line_numbers)[is_retained]
        columns = [column.filter_rows(is_retained) for column in self.columns]
        return Table(columns, int(is_retained.sum()), lines, self.notices)

    def add_notices(self, *notices: Notice) -> Table:
        return replace(self, notices=self.notices + notices)

    def format_line_suffix(self, row: int) -> str:
        """Return " on line N" for `row`, or "" if the table has no line numbers."""
        return "" if self.line_numbers is None else f" on line {self.line_numbers[row]}"

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[Column]]:
        groups: dict[str, list[Column]] = {}
        for column in self.columns:
            groups.setdefault(normalize_name(column.name), []).append(column)
        return groups


def enforce_table_shape(limits: Limits, row_count: int, column_count: int) -> None:
    """Like `Limits.enforce_shape`, and also count the objects that describe each column."""
    limits.enforce_shape(row_count, column_count)
    byte_count = column_count * (8 * row_count + _BYTES_PER_COLUMN)
    subject = f"The memory for a table of {row_count:,} rows and {column_count:,} columns"
    limits.reserve("max_job_memory_bytes", byte_count, subject)


def normalize_name(name: str) -> str:
    """Normalize `name` by NFKC and case folding, and remove whitespace and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_numeric_type(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(data_type)
        or pa.types.is_integer(data_type)
        or pa.types.is_decimal(data_type)
    )


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Return unique names: `column_2` for an unnamed third column, `age (2)` for a second `age`."""
    name_counts: dict[str, int] = {}
    names = []
    for position, cell in enumerate(header):
        name = stem = " ".join(cell.split()) or f"column_{position}"
        while name in name_counts:
            name_counts[stem] += 1
            name = f"{stem} ({name_counts[stem]})"
        name_counts[name] = 1
        names.append(name)
    return names
