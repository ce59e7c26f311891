"""Parquet, Arrow and data frame readers, which check the decoded size before decoding."""

import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bregma.data.buffers import Buffer
from bregma.errors import InputError, ParseError
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.tables.arrow_schema import annotate_schema, build_arrow_columns
from bregma.tables.ipc_size import measure_ipc_file, measure_ipc_stream
from bregma.tables.sparse_vectors import is_spark_vector_type
from bregma.tables.table import MAX_PATH_LENGTH, Table, enforce_table_shape

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

ARROW_FILE_MAGIC = b"ARROW1"
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


def read_parquet(
    data: Buffer, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read a Parquet file."""
    from pyarrow import parquet

    with _translate_parse_errors("bad_parquet", "Parquet file"):
        open_file = partial(
            parquet.ParquetFile,
            pa.BufferReader(pa.py_buffer(data)),
            pre_buffer=True,
            page_checksum_verification=True,
        )
        file = open_file()
        dictionary_columns = _check_parquet_size(file, limits)
        file = open_file(metadata=file.metadata, read_dictionary=dictionary_columns)
        # pyarrow cannot read nested dictionaries from several row groups in one call.
        groups = [file.read_row_group(index) for index in range(file.num_row_groups)]
        table = pa.concat_tables(groups or [file.schema_arrow.empty_table()])
        if table.num_rows != file.metadata.num_rows:
            raise ValueError("The row count differs from the footer's.")
        return convert_arrow_table(table, options, limits)


def _check_parquet_size(file: ParquetFile, limits: Limits) -> list[int]:
    """Enforce `limits` on the decoded size. Return the columns to read as dictionaries.

    As dictionaries, repeated strings can be measured before they are expanded.
    """
    metadata = file.metadata
    reserve_bytes = partial(
        limits.reserve, "max_decompressed_bytes", subject="The unpacked Parquet file"
    )
    group_indices = range(metadata.num_row_groups)
    groups = [metadata.row_group(index) for index in group_indices]
    row_count = sum(group.num_rows for group in groups)
    enforce_table_shape(limits, row_count, metadata.num_columns)
    fields = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    byte_count = row_count * sum(max(field.length, 8) for field in fields)
    reserve_bytes(max(byte_count, sum(group.total_byte_size for group in groups)))
    string_columns = {
        index for index, field in enumerate(fields) if field.physical_type == "BYTE_ARRAY"
    }
    list_columns = {index for index, field in enumerate(fields) if field.max_repetition_level}
    if not row_count or not (variable_columns := sorted(string_columns | list_columns)):
        return []
    # `group.column` aborts the process on corrupt metadata, because pyarrow does not catch the C++
    # exception there. A pre-buffered read parses the same metadata of all groups, and raises.
    next(file.reader.iter_batches(1, group_indices, variable_columns, use_threads=False), None)
    for index in variable_columns:
        chunks = [group.column(index) for group in groups]
        value_count = sum(chunk.num_values for chunk in chunks)
        byte_count += max(value_count - row_count, 0) * max(fields[index].length, 8)
        reserve_bytes(byte_count)
        if index in string_columns and any(
            _DELTA_ENCODINGS & set(chunk.encodings) for chunk in chunks
        ):
            # These cannot be read as dictionaries, so measure them in batches. No value is larger
            # than its chunk.
            string_columns.remove(index)
            max_value_bytes = max(1, *(chunk.total_uncompressed_size for chunk in chunks))
            batch_size = min(max(limits.max_decompressed_bytes // max_value_bytes, 1), row_count)
            for batch in file.reader.iter_batches(batch_size, group_indices, [index], False):
                byte_count += batch.nbytes
                reserve_bytes(byte_count)
    return sorted(string_columns)


def read_arrow(
    data: Buffer, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read an Arrow IPC stream or file (Feather version 2)."""
    buffer = pa.py_buffer(data)
    is_file = data[:6] == ARROW_FILE_MAGIC
    with _translate_parse_errors("bad_arrow", "Arrow file" if is_file else "Arrow stream"):
        byte_count = measure_ipc_file(buffer) if is_file else measure_ipc_stream(buffer)
        limits.reserve("max_decompressed_bytes", byte_count, "The unpacked Arrow data")
        reader = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
        return convert_arrow_table(reader.read_all(), options, limits)


@contextmanager
def _translate_parse_errors(code: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        pa.ArrowException,
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        LookupError,
        struct.error,
    ):
        detail = f"The {format_name} is corrupt, truncated or in another format. Export it again."
        raise ParseError(code, detail) from None


def read_data_frame(
    frame: object, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read a pandas data frame, or any table with the Arrow PyCapsule interface."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        detail = f"Each column needs a distinct name and values of one type: {error}"
        raise InputError("bad_column", detail) from None
    return convert_arrow_table(table, options, limits)


def convert_arrow_table(table: pa.Table, options: RowOptions, limits: Limits) -> Table:
    """Validate `table`, enforce `limits` on its decoded size, and infer its column types."""
    enforce_table_shape(limits, table.num_rows, table.num_columns)
    table.validate(full=True)  # Kernels trust offsets and indices.
    if any(map(pa.types.is_struct, table.schema.types)):
        fields = list(_flatten_structs(zip(table.schema, table.columns, strict=True)))
        enforce_table_shape(limits, table.num_rows, len(fields))
        schema = pa.schema([field for field, _ in fields], table.schema.metadata)
        table = pa.Table.from_arrays([cells for _, cells in fields], schema=schema)
    byte_count = sum(
        _measure_decoded_bytes(chunk) for column in table.columns for chunk in column.chunks
    )
    limits.reserve("max_decompressed_bytes", byte_count, "The unpacked table")
    return Table(
        build_arrow_columns(annotate_schema(table.schema), table.columns, options), table.num_rows
    )


def _flatten_structs(
    columns: Iterable[tuple[pa.Field, pa.ChunkedArray]],
) -> Iterator[tuple[pa.Field, pa.ChunkedArray]]:
    """Replace each struct column with its fields, named like "size.width"."""
    for field, cells in columns:
        is_nested = pa.types.is_struct(field.type) and not is_spark_vector_type(field.type)
        if is_nested and len(field.name) <= MAX_PATH_LENGTH:
            yield from _flatten_structs(zip(field.flatten(), cells.flatten(), strict=True))
        else:
            yield field, cells


def _measure_decoded_bytes(cells: pa.Array) -> int:
    """Return an upper bound on the size of `cells` with repeated values expanded."""
    if isinstance(cells, pa.ExtensionArray):
        return _measure_decoded_bytes(cells.storage)
    if isinstance(cells, pa.DictionaryArray):
        if cells.dictionary.type == pa.string_view():  # Views can overlap; all get copied.
            lengths = _get_view_lengths(cells.dictionary)
            return int(lengths.sum() + lengths[cells.indices.drop_null().to_numpy()].sum())
        if cells.dictionary.type in (pa.string(), pa.binary(), pa.large_string()):
            return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)
        return len(cells) * _bound_value_bytes(cells.dictionary)
    if isinstance(cells, pa.RunEndEncodedArray):
        return len(cells) * _bound_value_bytes(cells.values)
    if cells.type == pa.string_view():
        return int(_get_view_lengths(cells).sum())
    return int(cells.get_total_buffer_size())


def _bound_value_bytes(values: pa.Array) -> int:
    return 8 if pa.types.is_primitive(values.type) else _measure_decoded_bytes(values)


def _get_view_lengths(cells: pa.Array) -> NDArray[np.int64]:
    views = np.frombuffer(cells.buffers()[1] or b"", np.uint32, 4 * len(cells), 16 * cells.offset)
    return views[::4].astype(np.int64)
