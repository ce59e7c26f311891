"""Detection of id and date columns, which are not features."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.tables.string_arrays import are_distinct
from bregma.tables.table import Column, Table

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+|#")
_ID_WORDS = {"id", "uuid", "guid", "uid", "identifier"}
ENTITY_PATTERN = (
    r"(customer|cust|client|user|row|order|product|item|patient|sample|record|employee|emp|"
    r"student|member|account|doc|passenger|object|store|session|subject|case|person|movie|"
    r"invoice|ticket|serial)"
)
_COMPOUND_ID = re.compile(f"{ENTITY_PATTERN}id")
_POSSIBLE_ID_SUFFIXES = {
    "key",
    "index",
    "idx",
    "no",
    "nr",
    "num",
    "number",
    "#",
    "code",
    "sku",
    "name",
}
_QUANTITY_WORDS = {"index", "idx", "num", "number"}
_POSSIBLE_ID_NAMES = {"row", "rownames", "unnamed", "indexlevel", "serial"}


def is_id_name(name: str) -> bool:
    """Whether `name` denotes an id: id, CustomerID, user_id or id_client, but not acid or grid."""
    words = split_words(name)
    return bool(words) and bool(
        {words[0], words[-1]} & _ID_WORDS or _COMPOUND_ID.fullmatch(words[-1])
    )


def is_possible_id_name(name: str) -> bool:
    words = split_words(name)
    return bool(words) and (
        words[-1] in _POSSIBLE_ID_SUFFIXES or "".join(words) in _POSSIBLE_ID_NAMES
    )


def find_id_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Return the ids among `columns`, best first. Names break ties, so order has no effect."""
    numeric_count = sum(column.numbers is not None or column.is_vector for column in table.columns)
    has_header = table.has_header  # Linear in the column count.
    return sorted(
        (column for column in columns if _is_id(column, has_header, numeric_count)),
        key=lambda column: (
            column.declared_role != "index" or column.name.startswith("__index_level_"),
            not is_id_name(column.name),
            column.is_named and column.declared_role != "index",
            len(column.name),
            column.name,
        ),
    )


def _is_id(column: Column, has_header: bool, numeric_count: int) -> bool:
    """Whether a column is declared or named as an id, and is unique."""
    if column.row_indices is not None or column.uncomputed_row is not None:
        return False
    if column.declared_role == "index" or column.name.startswith("__index_level_"):
        is_candidate = True
    elif not column.is_named:  # pandas and R write the row names first, with no column name.
        is_candidate = column.position == 0 and (
            has_header or column.numbers is None or _is_row_counter(column, numeric_count)
        )
    else:
        is_candidate = is_id_name(column.name) or (
            is_possible_id_name(column.name)
            and (column.numbers is None or (numeric_count > 1 and _is_numeric_id(column)))
        )
    return is_candidate and has_id_type(column) and is_unique_column(column)


def _is_numeric_id(column: Column) -> bool:
    """Distinguish order_number from heat_index: by the name, leading zeros or a row counter."""
    *qualifiers, last_word = split_words(column.name)
    if (
        not qualifiers
        or last_word not in _QUANTITY_WORDS
        or re.fullmatch(ENTITY_PATTERN, qualifiers[-1])
    ):
        return True
    if column.is_text and pc.any(pc.match_substring_regex(column.cells, r"^0\d")).as_py():
        return True
    values = np.sort(column.to_floats())
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def has_id_type(column: Column) -> bool:
    """Whether a column is text or integer. A fractional ID may be an inner diameter."""
    if column.numbers is None or column.is_unparsable is not None:
        return column.is_text
    values = column.to_floats()
    return not (values > np.floor(values)).any()


def is_date_column(column: Column) -> bool:
    """Whether numbers under a name like "date" are days or seconds since an epoch, or 20240131."""
    if column.declared_role == "date":
        return True
    words = split_words(column.name)
    is_named = bool(words) and words[-1] in ("date", "datetime", "timestamp")
    return is_named and bool(pc.min(column.numbers).as_py() > 10_000)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a snake_case or CamelCase name, without its digits."""
    return [word.lower() for word in _WORDS.findall(name[:200])]


def is_unique_column(column: Column) -> bool:
    if column.numbers is not None:
        sorted_values = np.sort(column.to_floats())
        if (sorted_values[1:] > sorted_values[:-1]).all():
            return True
    return are_distinct(column.cells)


def _is_row_counter(column: Column, numeric_count: int) -> bool:
    """Whether the first column of a file without a header is a row counter."""
    if numeric_count < 2 or not len(column.cells):
        return False
    first_cell = pc.cast(column.cells[:1], pa.string())[0].as_py() or ""
    if re.fullmatch(r"0\d+", first_cell):
        return True
    return (
        first_cell in ("0", "1")
        and len(column.cells) >= 20
        and np.array_equal(column.to_floats(), int(first_cell) + np.arange(len(column.cells)))
    )
