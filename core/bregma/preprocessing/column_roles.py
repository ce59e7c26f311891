"""Detection of numeric columns that are not measurements: counters, codes, classes and dates.

A name alone never excludes a column, and values alone only in patterns that measurements lack.
"""

import re
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from bregma.data.arrays import FloatArray
from bregma.tables.identifiers import ENTITY_PATTERN, split_words
from bregma.tables.table import Column, Table

type ColumnRole = Literal["counter", "id", "code", "class", "date"]

ROLE_REASONS: dict[ColumnRole, str] = {
    "counter": "It counts the rows.",
    "id": "It looks like an id.",
    "code": "It holds codes, not quantities.",
    "class": "It holds classes; reference_column scores the clusters against them.",
    "date": "It holds dates.",
}

# These patterns match a name's lowercase words, joined by spaces.
_MEASUREMENT_NAME = re.compile(
    r"[xyzt]|(.* )?(age|year|month|week|day|hour|minute|second|time|depth|height|width|length|"
    r"distance|size|weight|mass|temp|temperature|pressure|speed|dose|level|score|rating|price|"
    r"amount|value|count|total|quantity|frequency|wavelength|angle|percent|mm|cm|m|km|kg)s?( .*)?"
)
_COUNTER_NAME = re.compile(
    r"(row|line|seq|sequence|obs|observation|record|entry|serial|sr|sl|s) (no|nr|num|number)|"
    r"row|rownum|line|seq|sequence|obs|record|entry|serial|sno|sn|no|nr|index|idx|counter|#"
)
_SAVED_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*( \(\d+\))?|level_0|index")
_LONG_CODE_NAME = re.compile(
    r"(.* )?(zip|zipcode|postal|postcode|postalcode|plz|cep|pincode|fips|geoid|phone|telephone|tel|"
    r"fax|ssn|isbn|ean|upc|gtin|barcode|sku|naics|sic)( (no|nr|num|number))?"
)
_CODE_NAME = re.compile(rf"(?!.*\bof\b)(.* )?code|code postal|{ENTITY_PATTERN} (no|nr|number|#)")
_CLASS_NAME = re.compile(
    r"(.* )?(label|class|cluster|category|species|variety|cultivar)|"
    r"(true |ground )?(target|truth|y)|y true|labels|group|type|segment|outcome|diagnosis"
)
_QUANTITY_NAME = re.compile(r"(.* )?(n|num|number|count|per|of|in) .*|.* (count|size)")
_TIME_NAME = re.compile(r"(.* )?(at|time|ts|dt|epoch|created|updated|modified|timestamp)( m?s)?")
_HEAD_ROWS = 16
# In fewer rows, consecutive integers may be chance.
_MIN_PATTERN_ROWS = 10
_MAX_CLASS_COUNT = 100
_EPOCH_SECONDS_IN_1990 = 631_152_000


def infer_column_roles(table: Table, columns: list[Column]) -> dict[int, ColumnRole]:
    """Map the position of each candidate feature that is not a measurement to its role."""
    has_header, has_x = table.has_header, table.find_column("x") is not None
    roles = {
        column.position: role
        for column in columns
        if (role := _infer_role(column, has_header, has_x))
    }
    # With nothing else to cluster, the columns must be the data.
    return roles if len(roles) < len(columns) else {}


def _infer_role(column: Column, has_header: bool, has_x: bool) -> ColumnRole | None:
    name = " ".join(split_words(column.name)) if column.is_named else ""
    if column.uncomputed_row is not None or (name == "y" and has_x):
        return None
    if column.numbers is None:  # A candidate is then a vector or a boolean.
        return "class" if column.is_text and _CLASS_NAME.fullmatch(name) else None
    if column.is_unparsable is not None:  # Postal codes may be partly text, as in 10001-2345.
        return "code" if _LONG_CODE_NAME.fullmatch(name) else None
    # Most columns are settled by their first cells, without a pass over all rows.
    head = [value for value in column.numbers[:_HEAD_ROWS].to_pylist() if value is not None]
    if not all(float(value).is_integer() for value in head):
        return None
    is_quantity = _QUANTITY_NAME.fullmatch(name) is not None
    if _SAVED_INDEX_NAME.fullmatch(column.name) and _get_integers(column).size:
        return "counter"
    if not is_quantity and (role := _infer_named_role(column, name)):
        return role
    if is_quantity or _MEASUREMENT_NAME.fullmatch(name) or len(head) < _MIN_PATTERN_ROWS:
        return None
    if all(19000101 <= value <= 21001231 for value in head) and _are_dates(_get_integers(column)):
        return "date"
    if 10 * len(set(head)) < 9 * len(head) or not (values := _get_integers(column)).size:
        return None
    if _is_counter(values):
        return "counter"
    return "id" if not has_header and not column.position and _are_serial_numbers(values) else None


def _infer_named_role(column: Column, name: str) -> ColumnRole | None:
    """Return the role that `name` suggests, if the values agree with it."""
    if _CODE_NAME.fullmatch(name):
        return "code" if _get_integers(column).size else None
    if _LONG_CODE_NAME.fullmatch(name):  # has_phone is 0 or 1.
        return "code" if _get_integers(column).max(initial=0) >= 1000 else None
    if _COUNTER_NAME.fullmatch(name):  # Filtering leaves gaps in a counter.
        steps = np.diff(_get_integers(column))
        return "counter" if steps.size > 1 and (steps > 0).all() else None
    if _CLASS_NAME.fullmatch(name):
        max_count = min(_MAX_CLASS_COUNT, _get_integers(column).size // 2)
        return "class" if 0 < pc.count_distinct(column.numbers).as_py() <= max_count else None
    if _TIME_NAME.fullmatch(name) and pc.min(column.numbers).as_py() > _EPOCH_SECONDS_IN_1990:
        return "date"
    return None


def _get_integers(column: Column) -> FloatArray:
    """Return the values that are present, or an empty array if any is not an integer."""
    values = column.to_floats()
    values = values[np.isfinite(values)]
    return values if (values == np.floor(values)).all() else values[:0]


def _is_counter(values: FloatArray) -> bool:
    """Whether `values` count up, allowing for gaps and restarts, or are a shuffled count."""
    if (np.diff(values) == 1).mean() >= 0.9:
        return True
    is_dense = values.max() - values.min() == len(values) - 1
    return bool(is_dense and len(np.unique(values)) == len(values))


def _are_serial_numbers(values: FloatArray) -> bool:
    """Whether `values` are unique, and either increase densely or are long and of equal width."""
    minimum, maximum = values.min(), values.max()
    if minimum < 0 or len(np.unique(values)) < len(values):
        return False
    if (np.diff(values) > 0).all() and maximum - minimum <= 10 * len(values):
        return bool(minimum >= 1000)
    has_equal_width = len(f"{minimum:.0f}") == len(f"{maximum:.0f}")
    return bool(has_equal_width and minimum >= 100_000 and (values % 10).any())


def _are_dates(values: FloatArray) -> bool:
    """Whether all `values` are valid as YYYYMMDD."""
    years, months, days = values // 10_000, values // 100 % 100, values % 100
    is_valid = (abs(years - 2000) <= 100) & (months >= 1) & (months <= 12) & (days >= 1)
    return bool(values.size and (is_valid & (days <= 31)).all())
