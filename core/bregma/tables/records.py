"""The reader of rows that are JSON objects."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from bregma.errors import InputError, quote_value
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.tables.sparse_vectors import is_spark_vector
from bregma.tables.table import MAX_PATH_LENGTH, Table, enforce_table_shape
from bregma.tables.type_inference import build_columns, convert_values_to_cells


def read_records(
    records: object, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read the field `records`. A key that a record lacks is a missing cell."""
    if not isinstance(records, list):
        raise InputError("bad_shape", f"records is a list of objects, not {quote_value(records)}.")
    for row, record in enumerate(records):
        if type(record) is not dict:
            detail = (
                f"A record is an object, not {quote_value(record)}. Send rows of numbers as data."
            )
            raise InputError("bad_shape", detail, row)
    if dict in map(type, chain.from_iterable(map(dict.values, records))):
        records = _flatten_records(records)
    key_counts = Counter(chain.from_iterable(records))
    # Rare keys are stored sparsely, so that the cost is linear in the number of values.
    sparse_rows: dict[str, list[int]] = {
        name: [] for name, count in key_counts.items() if 2 * count < len(records)
    }
    enforce_table_shape(limits, len(records), len(key_counts) - len(sparse_rows))
    enforce_table_shape(limits, 0, len(key_counts))
    for row, record in enumerate(records if sparse_rows else ()):
        for name in record:
            if name in sparse_rows:
                sparse_rows[name].append(row)
    cells = [
        convert_values_to_cells(
            [records[row][name] for row in sparse_rows[name]]
            if name in sparse_rows
            else [record.get(name) for record in records]
        )
        for name in key_counts
    ]
    columns = [
        replace(column, row_indices=sparse_rows[name]) if name in sparse_rows else column
        for name, column in zip(
            key_counts, build_columns(list(key_counts), cells, options), strict=True
        )
    ]
    return Table(columns, len(records))


def _flatten_records(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Flatten nested objects, except at paths where another record has a plain value."""
    value_paths = {
        path
        for record in records
        for path, value in _flatten_object(record, "", ())
        if value is not None
    }
    return [dict(_flatten_object(record, "", value_paths)) for record in records]


def _flatten_object(
    fields: dict[str, Any], prefix: str, value_paths: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """Yield the path, such as "size.width", and the value of each field that is not an object."""
    for key, value in fields.items():
        path = sys.intern(f"{prefix}{key}")
        if type(value) is not dict or is_spark_vector(value):
            yield path, value
        elif path in value_paths or len(path) > MAX_PATH_LENGTH:
            yield path, "{…}"
        else:
            yield from _flatten_object(value, f"{path}.", value_paths)
