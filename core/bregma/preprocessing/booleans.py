"""Columns of boolean text, which give one 0/1 feature."""

import pyarrow as pa
import pyarrow.compute as pc

from bregma.errors import quote_value
from bregma.options.common import RowOptions
from bregma.tables.number_parsing import replace_missing_with_null
from bregma.tables.table import Column
from bregma.tables.type_inference import get_missing_tokens

_TOKEN_PAIRS = (("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_TOKENS = [token for pair in _TOKEN_PAIRS for token in pair]


def is_boolean_column(column: Column, options: RowOptions) -> bool:
    """Whether the cells that are present are the two tokens of one pair, in any case."""
    if column.numbers is not None or not column.is_text:
        return False
    missing_tokens = get_missing_tokens(options)
    head = {cell for cell in column.cells[:16].to_pylist() if cell} - missing_tokens
    if any(cell.lower() not in _TOKENS for cell in head):
        return False
    tokens = pc.unique(_normalize_tokens(column, options)).drop_null()
    if len(tokens) > 2:
        return False
    present = tuple(sorted(tokens.to_pylist()))
    # A lone F or N may be a sex or a direction.
    return present in _TOKEN_PAIRS or present in (("false",), ("true",))


def parse_booleans(column: Column, options: RowOptions) -> pa.ChunkedArray:
    """Return 0 or 1 for each cell, or null if it is missing. Cells may also be 0 and 1."""
    tokens = _normalize_tokens(column, options)
    indices = pc.index_in(tokens, pa.array([*_TOKENS, "0", "1", "0.0", "1.0"]))
    if (row := pc.index(pc.and_(indices.is_null(), tokens.is_valid()), True).as_py()) >= 0:
        detail = f"{quote_value(column.cells[row].as_py())} is not a boolean, such as true or no."
        raise column.build_error("not_numeric", detail, row)
    return pc.bit_wise_and(indices, 1)


def _normalize_tokens(column: Column, options: RowOptions) -> pa.ChunkedArray:
    return pc.ascii_lower(replace_missing_with_null(column.to_text(), get_missing_tokens(options)))
