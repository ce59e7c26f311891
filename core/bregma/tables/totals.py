"""Detecting summary rows. A row needs a summary's label, and must agree in every numeric column."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow.compute as pc

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.errors import InputError, Notice, format_values
from bregma.tables.table import Table

_TOTAL = (
    r"(?i)(?:^|\s)(?:(?:sub-?)?tota(?:l|ls|le|al|ux)|sum|summe|summa|somme|gesamt\w*|итого|合计|合計)"
    r"(?:$|[\s:])"
)
_search_total = re.compile(_TOTAL).search
_MEANS = ("average", "avg", "mean")
_STATISTICS: dict[str, list[Callable[[FloatArray], float]]] = {
    **{name: [np.mean] for name in _MEANS},
    **{name: [np.std, partial(np.std, ddof=1)] for name in ("std", "stdev", "sd")},
    "median": [np.median],
    "min": [np.min],
    "max": [np.max],
    "count": [len],
}
# Displayed values are rounded: a sum relative to itself, a statistic relative to the column's
# standard deviation, since every year is within 0.2% of the mean year.
_SUM_TOLERANCE, _STATISTIC_TOLERANCE = 2e-3, 0.05
_MIN_UNLABELED_ROW = 5


def is_summary_label(label: str) -> bool:
    return bool(_search_total(label)) or _normalize_label(label) in _STATISTICS


def find_summary_rows(
    table: Table, footer: dict[int, str | None]
) -> tuple[BoolArray, tuple[Notice, ...]]:
    """Return a mask of the totals and footer rows, and notices about totals that remain as data.

    `footer` maps the trailing candidate rows to their labels: None for a note, "" for no label.
    """
    has_total_label = _match_total_labels(table)
    with np.errstate(all="ignore"):
        footer_start = next(
            (row for row in sorted(footer) if _is_footer(table, footer, row, has_total_label)),
            table.row_count,
        )
        is_summary = np.arange(table.row_count) >= footer_start
        rows = np.flatnonzero(has_total_label[:footer_start])
        agreement = list(_compare_subtotals(table, rows, footer_start)) if len(rows) else []
        if agreement and all(agreement):
            is_summary[rows] = True
            return is_summary, ()
        _reject_ambiguous_total(table, footer_start - 1, footer.get(footer_start - 1))
    if any(agreement) and table.line_numbers is not None:
        lines = format_values(int(table.line_numbers[row]) for row in rows)
        message = f"Lines labeled as totals are data, since only some columns add up: {lines}."
        return is_summary, (Notice("possible_totals", message),)
    return is_summary, ()


def _normalize_label(label: str) -> str:
    return label.lower().rstrip(" .:")


def _iterate_numeric_columns(table: Table) -> Iterator[FloatArray]:
    return (column.to_floats() for column in table.columns if column.numbers is not None)


def _match_total_labels(table: Table) -> BoolArray:
    is_match = np.zeros(table.row_count, np.bool_)
    for column in table.columns:
        if column.is_text and (column.numbers is None or column.is_unparsable is not None):
            # A table with totals has one near an end, so most long columns need no search.
            cells = column.cells[:200].to_pylist() + column.cells[-200:].to_pylist()
            if any(cell and _search_total(cell) for cell in cells):
                is_match |= (
                    pc.match_substring_regex(column.cells, _TOTAL).fill_null(False).to_numpy()
                )
    return is_match


def _match_sums(cells: FloatArray | float, sums: FloatArray) -> BoolArray:
    return np.less_equal(np.abs(cells - sums), _SUM_TOLERANCE * np.abs(sums))


def _is_footer(
    table: Table, footer: dict[int, str | None], start: int, has_total_label: BoolArray
) -> bool:
    """Whether every row from `start` on is a note or summarizes the rows before `start`."""
    labels = {row: label for row, label in footer.items() if row >= start and label is not None}
    if "" in labels.values():
        return False
    # One row named Max or SD can agree by coincidence, and Max does so on any tie.
    if len(labels) == 1 and _normalize_label(*labels.values()) in _STATISTICS.keys() - _MEANS:
        return False
    for row, label in labels.items():
        agreement = _compare_summary(table, row, label, has_total_label[:start])
        if not (next(agreement, False) and all(agreement)):
            return False
    return True


def _compare_summary(table: Table, row: int, label: str, is_subtotal: BoolArray) -> Iterator[bool]:
    """Yield, per informative column, whether `row` summarizes the first `len(is_subtotal)` rows."""
    section_start = np.flatnonzero(is_subtotal).max(initial=-1) + 1
    for values in _iterate_numeric_columns(table):
        cell, preceding = values[row], values[: len(is_subtotal)]
        if np.isnan(cell):
            continue
        data = preceding[~is_subtotal & ~np.isnan(preceding)]
        if len(data) and (data == cell).all():
            continue  # A constant column, such as the year, is no evidence either way.
        if functions := _STATISTICS.get(_normalize_label(label)):
            yield len(data) > 1 and any(
                abs(cell - function(data)) <= _STATISTIC_TOLERANCE * data.std()
                for function in functions
            )
        else:
            sums = np.array(
                [np.nansum(part) for part in (data, preceding, preceding[section_start:])]
            )
            if cell or sums[0]:
                yield bool(cell and _match_sums(cell, sums).any())


def _compare_subtotals(table: Table, rows: IndexArray, stop: int) -> Iterator[bool]:
    """Yield, per informative column, whether each of `rows` sums its section or all data rows."""
    for values in _iterate_numeric_columns(table):
        cells, data = values[rows], values[:stop].copy()
        data[rows] = np.nan
        is_present = ~np.isnan(cells)
        if not is_present.any() or np.nanmin(values[:stop]) == np.nanmax(values[:stop]):
            continue
        running_sums = np.nancumsum(data)
        section_sums = np.diff(running_sums[rows], prepend=0)
        is_sum = _match_sums(cells, section_sums) | _match_sums(cells, running_sums[-1:])
        if not is_sum[is_present].all():
            yield False
        elif np.any(cells[is_present]) and rows.tolist() != [1]:  # One addend is only a tie.
            yield True


def _reject_ambiguous_total(table: Table, row: int, label: str | None) -> None:
    """Raise if the last data row has a total's label or a total's values, but not both."""
    if label and _search_total(label) and len(label.split()) < 3:
        cause = "is labeled as a total, but is not the sum of the rows above in every column"
    elif label == "" and row >= _MIN_UNLABELED_ROW and _is_unlabeled_sum(table, row):
        cause = "is the sum of the rows above, but is not labeled as a total"
    else:
        return
    detail = (
        f"The row{table.format_line_suffix(row)} {cause}. "
        f"Set footer_rows={table.row_count - row} to leave it out, or footer_rows=0."
    )
    raise InputError("ambiguous_total", detail, row)


def _is_unlabeled_sum(table: Table, row: int) -> bool:
    agreement = _compare_summary(table, row, "", np.zeros(row, np.bool_))
    return next(agreement, False) and next(agreement, False) and all(agreement)
