"""The reader of Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress, islice, repeat, zip_longest
from typing import Any

import numpy as np
import openpyxl
import pyarrow.compute as pc
from openpyxl.cell.read_only import EMPTY_CELL

from bregma.data.buffers import Buffer
from bregma.errors import InputError, LimitError, Notice, ParseError, format_values, quote_value
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.tables.header_detection import detect_layout
from bregma.tables.non_data_rows import drop_non_data_rows
from bregma.tables.number_parsing import find_valid_separators
from bregma.tables.table import Column, Table, enforce_table_shape
from bregma.tables.type_inference import (
    build_columns,
    convert_values_to_cells,
    format_cell,
    get_missing_tokens,
)
from bregma.tables.workbook_package import (
    convert_strict_workbook,
    has_formulas,
    requests_recalculation,
)

# Real sheets expand 5 to 20 times. Parsing XML is slow, so size alone is too weak a guard.
_MAX_EXPANSION_RATIO = 100
_ALWAYS_ALLOWED_BYTES = 2**22
_ALWAYS_ALLOWED_CELLS = 2**20
_MAX_LINE_NUMBER = 2**20
_UNCOMPUTED = "<uncomputed formula>"


def read_workbook(
    data: Buffer, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read one sheet, using the cached results of its formulas."""
    try:
        with warnings.catch_warnings(action="ignore"):
            rows, lines, notices = _read_sheet(io.BytesIO(data), options.sheet, limits)
    except InputError, MemoryError:
        raise
    except Exception:  # openpyxl raises arbitrary exceptions on a corrupt file.
        raise ParseError("bad_xlsx", "The file is not a readable .xlsx workbook.") from None
    sample_size = 200 + min(options.header_row or 0, 10_000)
    column_count = max(map(len, rows), default=0)
    sample_rows = [
        [format_cell(value).strip() for value in row] + [""] * (column_count - len(row))
        for row in rows[:sample_size]
    ]
    layout = detect_layout(
        sample_rows, lines[:sample_size], options.header_row, get_missing_tokens(options)
    )
    rows, lines = rows[layout.start :], lines[layout.start :]
    values = list(zip_longest(*rows))
    values += [(None,) * len(rows)] * (column_count - len(values))
    columns = build_columns(
        layout.header, [convert_values_to_cells(cells) for cells in values], options
    )
    table = Table(columns, len(rows), np.array(lines, np.int64), notices + layout.notices)
    table = drop_non_data_rows(table, layout.header, options.footer_rows)
    return replace(table, columns=[_locate_uncomputed_cell(column) for column in table.columns])


def _locate_uncomputed_cell(column: Column) -> Column:
    row = pc.index(column.cells, _UNCOMPUTED).as_py() if column.is_text else -1
    return replace(column, uncomputed_row=row) if row >= 0 else column


def _read_sheet(
    file: io.BytesIO, name: str | None, limits: Limits
) -> tuple[list[list[Any]], list[int], tuple[Notice, ...]]:
    """Return the non-empty rows of a sheet, their line numbers, and notices."""
    # zipfile never returns more than a member's declared size, so the sizes are reliable.
    byte_count = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    limits.reserve("max_decompressed_bytes", byte_count, "The unpacked workbook")
    limit = max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION_RATIO * file.getbuffer().nbytes)
    if byte_count > limit:
        detail = f"The workbook expands more than {_MAX_EXPANSION_RATIO} times. Send it as CSV."
        raise LimitError("decompressed_too_large", detail, estimate=byte_count, limit=limit)
    file = convert_strict_workbook(file)
    load_workbook = partial(openpyxl.load_workbook, file, read_only=True, keep_links=False)
    sheet, notices = _select_sheet(load_workbook(data_only=True).worksheets, name)
    formula_sheet = load_workbook()[sheet.title] if has_formulas(file) else None
    rows, lines = [], []
    column_count = character_count = 0
    formula_rows: dict[int, list[list[Any]]] = defaultdict(list)
    for line, row, formula_columns in _iterate_nonempty_rows(sheet, formula_sheet):
        for column_index in formula_columns:
            formula_rows[column_index].append(row)
        rows.append(row)
        lines.append(line)
        column_count = max(column_count, len(row))
        if len(rows) % 256 == 0 or len(row) > 256:
            limits.enforce_shape(len(rows), column_count)
        # Any number of cells can refer to one shared string.
        character_count += sum(len(value) for value in row if type(value) is str)
        limits.enforce("max_decompressed_bytes", character_count, "The sheet's text")
    enforce_table_shape(limits, len(rows), column_count)
    if formula_rows and requests_recalculation(file):
        # XlsxWriter stores 0 as the result of each formula, unless it is given the value.
        for column_index, column_rows in formula_rows.items():
            if all(row[column_index] == 0 for row in column_rows):
                for row in column_rows:
                    row[column_index] = _UNCOMPUTED
    return rows, lines, notices


def _select_sheet(sheets: list[Any], name: str | None) -> tuple[Any, tuple[Notice, ...]]:
    """Return the sheet `name`, or else the first visible one with a table, and notices."""
    titles = [sheet.title for sheet in sheets]
    if name is not None:
        if name not in titles:
            detail = (
                f"There is no sheet {quote_value(name)}; the sheets are {format_values(titles)}."
            )
            raise InputError("unknown_sheet", detail)
        return sheets[titles.index(name)], ()
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    scores = [_count_numeric_rows(sheet) for sheet in visible]
    selected = visible[scores.index(max(scores))]
    other_titles = [sheet.title for sheet in compress(visible, scores) if sheet is not selected]
    message = (
        f"Read the sheet {quote_value(selected.title)}. "
        f"Set sheet to read {format_values(other_titles)}."
    )
    return selected, (Notice("other_sheets", message),) if other_titles else ()


def _count_numeric_rows(sheet: Any) -> int:
    rows = (row for _, row, _ in islice(_iterate_nonempty_rows(sheet), 50))
    return min(
        5, sum(any(find_valid_separators(format_cell(value)) for value in row) for row in rows)
    )


def _iterate_nonempty_rows(
    sheet: Any, formula_sheet: Any = None
) -> Iterator[tuple[int, list[Any], list[int]]]:
    """Yield each nonempty row's line, values, and the column indices of its formula results.

    `formula_sheet` is `sheet` loaded with formulas instead of results.
    """
    formula_rows: Iterator[Any] = repeat(())
    if formula_sheet is not None:
        formula_sheet.reset_dimensions()
        formula_rows = formula_sheet.iter_rows()
    sheet.reset_dimensions()  # Some writers declare dimensions that omit rows.
    cell_count = stored_count = 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        # A formatted cell at the far right makes openpyxl fill in all the cells before it.
        cell_count, stored_count = (
            cell_count + len(cells),
            stored_count + sum(cell is not EMPTY_CELL for cell in cells),
        )
        if cell_count > (limit := _ALWAYS_ALLOWED_CELLS + _MAX_EXPANSION_RATIO * stored_count):
            detail = "The sheet is nearly all empty cells. Clear the far columns, or send CSV."
            raise LimitError("too_many_columns", detail, estimate=cell_count, limit=limit)
        if line > _MAX_LINE_NUMBER:
            raise ValueError("The line number exceeds Excel's row limit.")
        row = [_format_integer(cell) if type(cell.value) is int else cell.value for cell in cells]
        formula_columns = []
        for index, cell in enumerate(next(formula_rows)):
            if cell.data_type == "f" and row[index] is not None:
                formula_columns.append(index)
            elif cell.data_type == "f" and cells[index].data_type != "str":  # "str" is a stored "".
                row[index] = _UNCOMPUTED
        while row and row[-1] in (None, ""):
            row.pop()
        if row:
            yield line, row, formula_columns


def _format_integer(cell: Any) -> int | str:
    """Return an integer cell's value, as a string if its number format adds leading zeros."""
    if cell.has_style and re.fullmatch("0{2,30}", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return int(cell.value) if abs(cell.value) < 2**1000 else "too large"
