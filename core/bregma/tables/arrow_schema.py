"""The column roles that an Arrow or Parquet schema declares: pandas's index and periods."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from bregma.options.common import RowOptions
from bregma.tables.table import Column
from bregma.tables.type_inference import build_columns

_INDEX_KEY = b"bregma:index"


def annotate_schema(schema: pa.Schema) -> pa.Schema:
    """Drop the schema's metadata, after recording pandas's index on the fields that store it."""
    match schema.pandas_metadata:
        case {"index_columns": list(entries)}:
            # A RangeIndex is described by an object, and has no field.
            index_names = {entry for entry in entries if isinstance(entry, str)}
        case _:
            return schema.remove_metadata()
    return pa.schema(
        field.with_metadata({**(field.metadata or {}), _INDEX_KEY: b""})
        if field.name in index_names
        else field
        for field in schema
    )


def build_arrow_columns(
    fields: Iterable[pa.Field], cells: Sequence[pa.ChunkedArray], options: RowOptions
) -> list[Column]:
    """Like `build_columns`, for `fields` of a schema from `annotate_schema`."""
    fields = list(fields)
    columns = build_columns([field.name for field in fields], cells, options)
    for position, field in enumerate(fields):
        metadata = field.metadata or {}
        # The extension type is registered only if pandas has been imported.
        extension_name = getattr(field.type, "extension_name", "").encode()
        if b"pandas.period" in (extension_name, metadata.get(b"ARROW:extension:name")):
            columns[position] = replace(columns[position], declared_role="date")
        elif _INDEX_KEY in metadata:
            columns[position] = replace(columns[position], declared_role="index")
    return columns
