"""Encoding of CSV cells that a spreadsheet does not evaluate."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from bregma.data.json_encoding import encode_json

_FORMULA_START = r"\s*[=+\-@＝＋－＠]"
_SEPARATOR = r'[",;\t\r\n]'
_NEGATIVE_INTEGER = r"-[0-9]+"
# A signed amount, or a lone sign, has no reference, function or binary operator to evaluate.
_SIGNED_NUMBER = r" *[-+][$€£¥]?[0-9.,' \u00a0\u202f]*+(?:(?<=[0-9.])[eE][-+]?[0-9]+)?[%$€£¥]? *"
_is_formula = re.compile(rf"{_FORMULA_START}|[\t\r\n]").match
_needs_quotes = re.compile(_SEPARATOR).search
# A spreadsheet in another locale splits at semicolons or tabs, which can expose a formula.
_INNER_FORMULA = re.compile(r'(?<=[;\t\r\n])(?=[ "]*[=+\-@])')


def escape_cells(cells: Sequence[str], is_numeric: bool = False) -> Iterable[str]:
    """Quote the `cells` that need it, and prefix each formula with an apostrophe.

    Negative integers are unchanged, as are all signed numbers if `is_numeric`.
    """
    number = _SIGNED_NUMBER if is_numeric else _NEGATIVE_INTEGER
    text = "\0".join(("", *cells, ""))
    has_formula = re.search(rf"\0(?!{number}\0){_FORMULA_START}", text)
    has_nul = text.count("\0") > len(cells) + 1  # It would make the cell boundaries ambiguous.
    if not (has_formula or has_nul or _needs_quotes(text)):
        return cells
    is_number = re.compile(number).fullmatch
    return (
        _quote_cell("'" + cell if _is_formula(cell) and not is_number(cell) else cell)
        for cell in cells
    )


def _quote_cell(cell: str) -> str:
    if not _needs_quotes(cell):
        return cell
    return '"' + _INNER_FORMULA.sub("'", cell).replace('"', '""') + '"'


def format_numbers(values: Any) -> list[str]:
    """Return the shortest exact text of each of `values`, and "" for a non-finite one."""
    return encode_json(values)[1:-1].decode().replace("null", "").split(",")


def join_columns(columns: Iterable[Iterable[str]]) -> str:
    """Return the CSV lines of escaped `columns` of equal length."""
    return "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"
