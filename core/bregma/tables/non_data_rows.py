"""Removal of rows that are not data: blank rows, totals, notes and repeated headers."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.data.arrays import BoolArray
from bregma.errors import Notice, format_values
from bregma.tables.table import Column, Table
from bregma.tables.totals import find_summary_rows, is_summary_label

_is_prose = re.compile(r"^[#*`(©]|:|\S+ \S+ \S+ \S|\d rows?\b").search
_is_marked_note = re.compile(r"[#*`©]|[A-Z][a-z ]+: ").match
_MAX_FOOTER_ROWS = 12


def drop_non_data_rows(table: Table, header: Sequence[str], footer_rows: int | None) -> Table:
    """Return the data rows of `table`, with a notice of the dropped rows but trailing blanks."""
    is_blank = _find_blank_rows(table)
    if is_blank.any():
        last_data_row = np.flatnonzero(~is_blank).max(initial=0)
        table = _add_dropped_rows_notice(
            table, np.flatnonzero(is_blank[:last_data_row]), "blank"
        ).filter_rows(~is_blank)
    table = _drop_rows(table, _find_repeated_headers(table, header), "repeated header")
    table = _drop_rows(table, _find_comment_rows(table), "comment")
    if footer_rows is not None:
        return _drop_rows(
            table, np.arange(table.row_count) >= table.row_count - footer_rows, "total or note"
        )
    is_summary, notices = find_summary_rows(table, _find_footer_candidates(table))
    return _drop_rows(table.add_notices(*notices), is_summary, "total or note")


def _drop_rows(table: Table, is_dropped: BoolArray | None, row_type: str) -> Table:
    if is_dropped is None or not is_dropped.any():
        return table
    return _add_dropped_rows_notice(table, np.flatnonzero(is_dropped), row_type).filter_rows(
        ~is_dropped
    )


def _add_dropped_rows_notice(
    table: Table, rows: Sequence[int] | np.ndarray, row_type: str
) -> Table:
    if not len(rows) or table.line_numbers is None:
        return table
    lines = format_values(int(table.line_numbers[row]) for row in rows)
    message = f"Lines left out as {row_type} rows, with no place in labels: {lines}."
    return table.add_notices(Notice("rows_left_out", message))


def _convert_to_mask(booleans: pa.ChunkedArray) -> BoolArray:
    return np.array(booleans.fill_null(False).to_numpy(), np.bool_)


def _find_rows_without_numbers(table: Table) -> BoolArray | None:
    """Return a mask of the rows that contain no number, or None if there is no such row."""
    numbers = [column.numbers for column in table.columns if column.numbers is not None]
    if any(not column.null_count for column in numbers):
        return None
    has_no_number = np.ones(table.row_count, np.bool_)
    for column in numbers:
        has_no_number &= _convert_to_mask(column.is_null())
    return has_no_number if has_no_number.any() else None


def _find_blank_rows(table: Table) -> BoolArray:
    is_blank = _find_rows_without_numbers(table)
    if is_blank is None:
        return np.zeros(table.row_count, np.bool_)
    for column in table.columns:
        is_blank &= _convert_to_mask(
            pc.equal(pc.utf8_trim(column.to_text(), ",; "), "")
            if column.is_text
            else column.cells.is_null()
        )
    return is_blank


def _find_repeated_headers(table: Table, header: Sequence[str]) -> BoolArray | None:
    if not any(header) or all(column.is_unparsable is None for column in table.columns):
        return None
    is_header = np.ones(table.row_count, np.bool_)
    for column in table.columns:
        is_header &= _convert_to_mask(pc.equal(column.to_text(), header[column.position]))
    return is_header


def _find_comment_rows(table: Table) -> BoolArray | None:
    has_no_number = _find_rows_without_numbers(table)
    if has_no_number is None or not table.columns[0].is_text:
        return None
    return has_no_number & _convert_to_mask(
        pc.match_substring_regex(table.columns[0].to_text(), "^#+( |$)")
    )


def _get_text_cells(table: Table, row: int) -> list[tuple[Column, str]]:
    """Return the (column, text) pairs of a row's cells that are neither numbers nor missing."""
    text_cells = []
    for column in table.columns:
        is_unreadable = column.is_unparsable is not None and column.is_unparsable[row].as_py()
        is_text = is_unreadable or (column.is_text and column.numbers is None)
        if is_text and (cell := column.cells[row].as_py()):
            text_cells.append((column, cell))
    return text_cells


def _find_footer_candidates(table: Table) -> dict[int, str | None]:
    """Map each trailing note to None, and each trailing row named like a summary to its label."""
    candidates: dict[int, str | None] = {}
    for row in range(table.row_count - 1, max(table.row_count - _MAX_FOOTER_ROWS, 0), -1):
        text_cells = _get_text_cells(table, row)
        labels = [pair for pair in text_cells if is_summary_label(pair[1])]
        if _is_note(table, row, text_cells):
            candidates[row] = None
        elif labels and _is_unique_label(*labels[0]):
            candidates[row] = labels[0][1]
        else:
            if not text_cells:
                candidates[row] = ""
            break
    return candidates


def _is_note(table: Table, row: int, text_cells: list[tuple[Column, str]]) -> bool:
    numbers = (column.numbers for column in table.columns if column.numbers is not None)
    validity = [column[row].is_valid for column in numbers]
    if not validity:  # The features are vectors, which can resemble prose.
        is_first_cell_only = [column.position for column, _ in text_cells] == [0]
        return is_first_cell_only and bool(_is_marked_note(text_cells[0][1]))
    if not text_cells or any(validity) or text_cells[0][0].position:
        return False
    text_positions = {column.position for column, _ in text_cells}
    if any(
        column.cells[row].as_py()
        for column in table.columns
        if column.position not in text_positions
    ):
        return False  # A missing token marks a data row.
    follows_blank_line = (
        table.line_numbers is not None and table.line_numbers[row] > table.line_numbers[row - 1] + 1
    )
    is_misplaced = (
        len(text_cells) == 1 and len(validity) > 2 and text_cells[0][0].numbers is not None
    )
    return bool(
        follows_blank_line or is_misplaced or (len(text_cells) < 3 and _is_prose(text_cells[0][1]))
    )


def _is_unique_label(column: Column, label: str) -> bool:
    """Whether `label` occurs once in `column`, unlike a category such as the rating "Average"."""
    return bool(pc.sum(pc.equal(column.cells, label)).as_py() == 1)
