"""Detection of the header and the first data row among a file's first rows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from bregma.errors import InputError, Notice, format_values
from bregma.tables.number_parsing import are_unformatted_numbers, find_valid_separators

_BLANK, _MISSING, _NUMBER, _TEXT = range(4)


@dataclass(frozen=True)
class TableLayout:
    """The column names of a table, and the row where its data starts."""

    header: list[str]
    """One name per column, empty where there is none."""
    start: int
    """The index of the first row below the title, header and units."""
    notices: tuple[Notice, ...] = ()


def detect_layout(
    rows: Sequence[Sequence[str]],
    line_numbers: Sequence[int],
    header_row: int | None,
    missing_tokens: frozenset[str],
) -> TableLayout:
    """Detect the layout of trimmed `rows`, which start on `line_numbers`."""
    grid = _CellTypeGrid(rows, missing_tokens)
    if not grid.column_count:
        raise InputError("empty_data", "The file holds no rows.")
    if header_row == 0:
        return TableLayout(grid.get_column_names(None), 0)
    if header_row is not None:
        if header_row not in line_numbers:
            detail = f"No row starts on line {header_row}, which header_row names."
            raise InputError("bad_option", detail)
        row_index = line_numbers.index(header_row)
        return TableLayout(grid.get_column_names(row_index), row_index + 1)
    data_start = grid.find_first_data_row()
    # Metadata such as "Rows, 30" above a narrow table differs from data only by its text cell.
    strict_header = grid.find_header_above(grid.find_first_data_row(max_text_count=0))
    if (
        strict_header is not None
        and strict_header > data_start
        and not grid.count_cells(strict_header, _NUMBER)
    ):
        layout = grid.build_layout(strict_header, line_numbers)
        message = f"The lines above the header on line {line_numbers[strict_header]} were left out."
        return replace(layout, notices=(Notice("rows_left_out", message), *layout.notices))
    if (header := grid.find_header_above(data_start)) is not None:
        return grid.build_layout(header, line_numbers)
    data_start = min(data_start, len(rows) - 1)
    if grid.is_numeric_header(data_start, line_numbers[data_start]):
        message = (
            f"Line {line_numbers[data_start]} was taken for the header though it holds numbers. "
            "Set header_row=0 if it is data."
        )
        return TableLayout(
            grid.get_column_names(data_start), data_start + 1, (Notice("numeric_header", message),)
        )
    while data_start and grid.is_sparse_data(data_start - 1):
        data_start -= 1
    message = (
        f"No header was found, so the data starts on line {line_numbers[data_start]}. "
        f"Set header_row={line_numbers[data_start]} if that line names the columns."
    )
    return TableLayout(grid.get_column_names(None), data_start, (Notice("no_header", message),))


class _CellTypeGrid:
    """The type of each cell in the first rows: blank, missing, number or text."""

    def __init__(self, rows: Sequence[Sequence[str]], missing_tokens: frozenset[str]) -> None:
        self.rows = rows
        cell_types = [[_classify_cell(cell, missing_tokens) for cell in row] for row in rows]
        nonblank_rows = [row for row in cell_types if any(row)]
        candidate_rows = [row for row in nonblank_rows if _NUMBER in row] or nonblank_rows
        # Weighting by length keeps a long preamble of short lines from setting the column count.
        lengths = Counter(map(len, candidate_rows))
        self.column_count = max(lengths, key=lambda length: length * lengths[length], default=0)
        self.cell_types = [row + [_BLANK] * (self.column_count - len(row)) for row in cell_types]
        numeric_rows = [row for row in self.cell_types if _NUMBER in row]
        columns = list(zip(*numeric_rows[len(numeric_rows) // 3 :], strict=False))
        self.numeric_columns = [
            column_index
            for column_index, column in enumerate(columns)
            if column.count(_NUMBER) >= max(column.count(_TEXT), 1)
        ]
        for (
            column_index
        ) in self.numeric_columns:  # Above unformatted numbers, 400nm or 1st is a name.
            cells = [
                (row[column_index], cell_types)
                for row, cell_types in zip(rows, self.cell_types, strict=True)
                if cell_types[column_index] == _NUMBER
            ]
            if cells[0][0][-1].isalpha() and not cells[-1][0][-1].isalpha():
                cells[0][1][column_index] = _TEXT
        self.used_column_count = sum(map(any, columns)) or max(
            map(_count_nonblank, nonblank_rows), default=0
        )

    def get_column_names(self, row_index: int | None) -> list[str]:
        """Return one name per column from the header at `row_index`; empty names if it is None."""
        names = [] if row_index is None else list(self.rows[row_index])
        if names and names[0].startswith("# "):  # As numpy.savetxt writes a header.
            names[0] = names[0] if names[0].startswith("# of") else names[0][2:]
        elif names[:1] == ["#"] and len(names) > self.column_count:
            del names[0]
        while len(names) > self.column_count and not names[-1]:
            names.pop()
        last_row = next(row for row in reversed(self.rows) if len(row) == self.column_count)
        if (
            len(names) == self.column_count - 1 > 0
            and last_row[-1]
            and not ("." in last_row[0] and 0 in self.numeric_columns)
        ):
            return ["", *names]  # R writes no name over the row names.
        return names + [""] * (self.column_count - len(names))

    def count_cells(self, row_index: int, cell_type: int) -> int:
        """Count the cells of `cell_type` in a row's numeric columns."""
        row = self.cell_types[row_index]
        return sum(row[column] == cell_type for column in self.numeric_columns)

    def find_first_data_row(self, max_text_count: float = math.inf) -> int:
        """Return the first row that is mostly non-blank and has numbers in the numeric columns."""
        for row_index in range(len(self.rows)):
            is_full = 2 * _count_nonblank(
                self.cell_types[row_index]
            ) > self.used_column_count and not self.is_comment_row(row_index)
            number_count, text_count = (
                self.count_cells(row_index, _NUMBER),
                self.count_cells(row_index, _TEXT),
            )
            if is_full and number_count and text_count <= min(number_count, max_text_count):
                return row_index
        return next(
            (
                row_index
                for row_index in range(len(self.rows))
                if self.count_cells(row_index, _NUMBER)
            ),
            len(self.rows),
        )

    def is_comment_row(self, row_index: int) -> bool:
        """Whether a row is a comment, or metadata such as "Year:, 2024"."""
        first_cell = self.rows[row_index][0] if self.rows[row_index] else ""
        is_comment = (
            first_cell.startswith("#")
            and _count_nonblank(self.cell_types[row_index]) < self.used_column_count
        )
        return is_comment or first_cell.endswith(":")

    def is_sparse_data(self, row_index: int) -> bool:
        has_values = (
            self.count_cells(row_index, _NUMBER) + self.count_cells(row_index, _MISSING) > 0
        )
        is_wide = _count_nonblank(self.cell_types[row_index]) > 1 and not self.count_cells(
            row_index, _TEXT
        )
        return (has_values or is_wide) and not self.is_comment_row(row_index)

    def find_header_above(self, data_start: int) -> int | None:
        """Return the text row before `data_start` that has the most non-blank cells.

        A tie goes to the first row of the last block of rows.
        """
        best_index, best_count, follows_blank = None, self.used_column_count / 2, True
        for row_index in range(data_start):
            nonblank_count = _count_nonblank(self.cell_types[row_index])
            has_names = self.count_cells(row_index, _TEXT) > 0 or not self.numeric_columns
            # An index column has no name, so one of two columns is enough.
            nonblank_count += self.used_column_count == 2 and self.cell_types[row_index][:2] == [
                _BLANK,
                _TEXT,
            ]
            wins_tie = nonblank_count == best_count and follows_blank and best_index is not None
            if has_names and (nonblank_count > best_count or wins_tie):
                best_index, best_count = row_index, nonblank_count
            follows_blank = not nonblank_count and bool(self.numeric_columns)
        return best_index

    def build_layout(self, header: int, line_numbers: Sequence[int]) -> TableLayout:
        next_row = header + 1
        if next_row == len(self.rows) or not self.is_units_row(next_row):
            return TableLayout(self.get_column_names(header), next_row)
        message = (
            f"Line {line_numbers[next_row]} holds no numbers, so it was left out as a row of units."
        )
        return TableLayout(
            self.get_column_names(header), next_row + 1, (Notice("units_row", message),)
        )

    def is_units_row(self, row_index: int) -> bool:
        """Whether a row has text in most numeric columns, or only text and dashes and only there.

        Dashes alone are missing values, unless the row also lacks the label that data rows have.
        """
        if self.count_cells(row_index, _NUMBER) or not (
            self.count_cells(row_index, _TEXT) or self.lacks_row_label(row_index)
        ):
            return False
        if 2 * self.count_cells(row_index, _TEXT) >= max(len(self.numeric_columns), 3):
            return True
        unit_count = self.count_cells(row_index, _TEXT) + self.rows[row_index].count("-")
        non_number_count = self.count_cells(row_index, _TEXT) + self.count_cells(
            row_index, _MISSING
        )
        is_enough = self.used_column_count > 1 and unit_count >= min(
            2, max(len(self.numeric_columns), 1)
        )
        return is_enough and unit_count == non_number_count == _count_nonblank(
            self.cell_types[row_index]
        )

    def lacks_row_label(self, row_index: int) -> bool:
        """Whether a row is blank in a column, such as the id, that every later data row fills."""
        data_rows = [
            cell_types for cell_types in self.cell_types[row_index + 1 :] if _NUMBER in cell_types
        ]
        return any(
            self.cell_types[row_index][column] == _BLANK
            and all(cell_types[column] for cell_types in data_rows)
            for column in range(self.column_count)
        )

    def is_numeric_header(self, row_index: int, line: int) -> bool:
        """Whether a first row with numbers is a header: years, wavelengths, or 0, 1, 2."""
        later_rows = [
            row for row in range(row_index + 1, len(self.rows)) if self.count_cells(row, _NUMBER)
        ]
        if not later_rows:
            return False
        is_corner_blank = not self.cell_types[row_index][0] and all(
            self.cell_types[row][0] for row in later_rows
        )
        sequence_type = self.classify_sequence(row_index)
        if sequence_type and all(
            self.classify_sequence(row) != sequence_type for row in later_rows[:20]
        ):
            # A table of small integers can start with 0, 1, 2.
            counts_from_zero = sequence_type == "counter" and "0" in self.rows[row_index][:2]
            if sequence_type in ("years", "axis") or (
                counts_from_zero and len(self.numeric_columns) > 4
            ):
                return True
            min_column_count = 2 if counts_from_zero else 3
            if len(self.numeric_columns) >= min_column_count and self.has_fractional_values(
                later_rows, counts_from_zero
            ):
                return True
        if is_corner_blank and (
            0 not in self.numeric_columns or self.rows[later_rows[0]][0] in ("0", "1")
        ):
            return True
        if self.count_cells(row_index, _TEXT):
            raise InputError(
                "ambiguous_header",
                f"Line {line} mixes words and numbers ({format_values(self.rows[row_index], 6)}). "
                f"Set header_row={line} if it names the columns, or header_row=0 if it is data.",
            )
        return False

    def classify_sequence(self, row_index: int) -> str | None:
        """Classify the monotonic sequence that a row's numbers form, or return None."""
        normalized_cells = (cell.replace(",", ".") for cell in self.rows[row_index])
        cells = [cell for cell in normalized_cells if are_unformatted_numbers([cell], ".")]
        values = [float(cell) for cell in cells]
        steps = [after - before for before, after in pairwise(values)]
        if not steps or not (min(steps) > 0 or max(steps) < 0):
            return None
        is_integer = all(cell.isdigit() for cell in cells)
        if is_integer and min(values) >= 1900 and max(values) <= 2100:
            return "years"
        if is_integer and set(steps) == {1}:
            return "counter"
        return "axis" if len(values) >= 10 else "integers" if is_integer else None

    def has_fractional_values(self, rows: list[int], accepts_any: bool) -> bool:
        """Whether most numbers in `rows` (or any, with `accepts_any`) are not integers."""
        cells = [
            cell for row in rows[:20] for cell in self.rows[row][1:] if find_valid_separators(cell)
        ]
        cells += [
            self.rows[row][0] for row in rows[:20] if accepts_any and 0 in self.numeric_columns
        ]
        fraction_count = sum("." in cell or "," in cell for cell in cells)
        return fraction_count > 0 if accepts_any else fraction_count >= max(0.9 * len(cells), 8)


def _classify_cell(cell: str, missing_tokens: frozenset[str]) -> int:
    if cell not in missing_tokens and find_valid_separators(cell):
        return _NUMBER
    return _BLANK if not cell.strip(",;") else _MISSING if cell in missing_tokens else _TEXT


def _count_nonblank(cell_types: list[int]) -> int:
    return len(cell_types) - cell_types.count(_BLANK)
