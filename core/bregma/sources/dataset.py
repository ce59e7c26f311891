"""Parquet files as one table, from which any row range can be read."""

import threading
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from bregma.errors import ConflictError, InputError, format_values, quote_value
from bregma.limits import get_local_limits
from bregma.options.common import RowOptions
from bregma.sources.filesystem import SourceRoot
from bregma.tables.arrow_schema import annotate_schema, build_arrow_columns
from bregma.tables.table import Table, make_unique_names
from bregma.tables.vector_cells import decode_vector_columns

_FOOTER_THREADS = 16
_BUFFER_BYTES = 1 << 24
_MAX_BUFFER_BYTES_PER_COLUMN = 1 << 18
# Several batches per read bound the rows that a cursor holds until the next read.
_BATCHES_PER_READ, _MIN_BATCH_ROWS = 8, 1024
# Downloading this much takes about as long as one more request to an object store.
_MAX_SINGLE_REQUEST_BYTES = 1 << 22


class _Cursor(NamedTuple):
    """An open Parquet reader, which holds a page and a dictionary for each column."""

    batches: Generator[pa.Table]
    buffered: pa.Table
    thread_id: int
    """The thread that last advanced it."""


class SourceFile(NamedTuple):
    name: str
    row_count: int
    fingerprint: tuple[int, str]
    """The size, and the object's version or the file's modification time."""


@dataclass
class Dataset:
    root: SourceRoot
    files: list[SourceFile]
    schema: pa.Schema
    _cursors: dict[tuple[int, tuple[int, ...]], _Cursor] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._file_starts = [0, *accumulate(file.row_count for file in self.files)]
        self.row_count = self._file_starts[-1]
        self.column_names = make_unique_names(self.schema.names)

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self.root, self.files, self.schema)

    def describe_row_location(self, row: int) -> str:
        file_index = bisect_right(self._file_starts, row) - 1
        name = self.files[file_index].name
        return f"row {row - self._file_starts[file_index]} of {quote_value(name)}"

    def read(self, start: int, stop: int, positions: Sequence[int]) -> pa.Table:
        """Read rows `start:stop` of the columns at `positions`. Sequential reads reuse a cursor."""
        positions = tuple(positions)
        schema = pa.schema([self.schema.field(position) for position in positions])
        if cursor := self._cursors.pop((start, positions), None):
            batches, buffered, _ = cursor
        else:
            self._close_abandoned_cursors(positions)
            batch_size = max(
                (stop - start) // _BATCHES_PER_READ, min(stop - start, _MIN_BATCH_ROWS)
            )
            batches, buffered = (
                self._iterate_batches(start, schema, batch_size),
                schema.empty_table(),
            )
        while buffered.num_rows < stop - start:
            buffered = pa.concat_tables([buffered, next(batches)])
        # Inside a row group, a new cursor would have to decode all preceding rows.
        if stop < self.row_count:
            remainder = buffered.slice(stop - start)
            self._cursors[stop, positions] = _Cursor(batches, remainder, threading.get_ident())
        return buffered.slice(0, stop - start)

    def _close_abandoned_cursors(self, positions: tuple[int, ...]) -> None:
        """Close this thread's cursors on any of `positions`, so that it has one per column."""
        for key, cursor in self._cursors.copy().items():
            if cursor.thread_id == threading.get_ident() and not set(positions).isdisjoint(key[1]):
                self._cursors.pop(key, None)

    def convert_to_table(
        self, cells: pa.Table, positions: Sequence[int], options: RowOptions
    ) -> Table:
        """Convert the result of `read` to a `Table`, with dataset-wide names and positions."""
        columns = build_arrow_columns(map(self.schema.field, positions), cells.columns, options)
        columns = [
            replace(column, name=self.column_names[position], position=position)
            for column, position in zip(columns, positions, strict=True)
        ]
        return decode_vector_columns(Table(columns, len(cells)), options, get_local_limits())

    def _iterate_batches(
        self, start: int, schema: pa.Schema, batch_size: int
    ) -> Generator[pa.Table]:
        for file_index in range(bisect_right(self._file_starts, start) - 1, len(self.files)):
            expected_file, skip_count = (
                self.files[file_index],
                max(start - self._file_starts[file_index], 0),
            )
            with _open_parquet_file(self.root, expected_file.name, len(schema)) as (
                file,
                actual_file,
            ):
                if actual_file != expected_file:
                    detail = f"{quote_value(expected_file.name)} changed while the job ran."
                    raise ConflictError("source_changed", detail)
                for group, row_count in enumerate(_get_row_group_sizes(file)):
                    if skip_count >= row_count:
                        skip_count -= row_count
                        continue
                    for batch in file.iter_batches(
                        batch_size, [group], schema.names, use_threads=False
                    ):
                        batch.validate(full=True)  # Kernels trust offsets and indices.
                        if skip_count < len(batch):
                            yield _cast_to_schema(batch.slice(skip_count), schema)
                        skip_count, row_count = (
                            max(skip_count - len(batch), 0),
                            row_count - len(batch),
                        )
                    if row_count:
                        raise OSError("a row group does not have the rows that the footer lists")


def open_dataset(root: SourceRoot, pattern: object) -> Dataset:
    """List the files that match `pattern`, and check that their schemas are compatible."""

    def read_footer(name: str) -> tuple[SourceFile, pa.Schema]:
        with _open_parquet_file(root, name, 0) as (file, actual_file):
            if sum(_get_row_group_sizes(file)) != actual_file.row_count:
                raise OSError("its row groups do not have the rows that the footer lists")
            return actual_file, annotate_schema(file.schema_arrow)

    files, schema = list[SourceFile](), None
    with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
        for file, file_schema in pool.map(read_footer, root.find_files(pattern)):
            if file.row_count:
                files.append(file)
                schema = _unify_schemas(
                    schema or file_schema, file_schema, files[0].name, file.name
                )
    if not schema:
        raise InputError("empty_data", "The source has no rows of data.")
    return Dataset(root, files, schema)


@contextmanager
def _open_parquet_file(
    root: SourceRoot, name: str, column_count: int
) -> Iterator[tuple[parquet.ParquetFile, SourceFile]]:
    """Open a file for reading `n_columns` columns, or only its footer if that is 0."""
    with root.translate_errors(
        InputError, "bad_parquet", f"{quote_value(name)} is not a readable Parquet file"
    ):
        path = root.resolve_path(name)
        with root.filesystem.open_input_file(path) as stream:
            # Opening an object has already fetched its size and its headers, with the ETag.
            byte_count, headers = stream.size(), sorted(stream.metadata().items())
            version = repr(headers or root.filesystem.get_file_info(path).mtime_ns)
            is_remote_read = column_count > 0 and not root.is_local
            is_downloaded = is_remote_read and byte_count <= _MAX_SINGLE_REQUEST_BYTES
            # Buffered, a column is not read whole, however large its row group.
            file = parquet.ParquetFile(
                pa.BufferReader(stream.read_buffer(byte_count)) if is_downloaded else stream,
                buffer_size=min(
                    max(_BUFFER_BYTES // max(column_count, 1), 1 << 14),
                    _MAX_BUFFER_BYTES_PER_COLUMN,
                ),
                pre_buffer=is_remote_read and byte_count <= _BUFFER_BYTES,  # Coalesces requests.
                page_checksum_verification=True,
            )
            yield file, SourceFile(name, file.metadata.num_rows, (byte_count, version))


def _get_row_group_sizes(file: parquet.ParquetFile) -> list[int]:
    return [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]


def _unify_schemas(
    schema: pa.Schema, file_schema: pa.Schema, first_name: str, name: str
) -> pa.Schema:
    """Merge two schemas by column name, with type promotion such as float32 to float64."""
    if len(set(file_schema.names)) < len(file_schema.names):
        raise InputError("column_mismatch", f"{quote_value(name)} has two columns of one name.")
    if file_schema.equals(schema):
        return schema
    differences = {
        "lacks": [name for name in schema.names if name not in file_schema.names],
        "adds": [name for name in file_schema.names if name not in schema.names],
    }
    mismatches = [f"{verb} {format_values(names)}" for verb, names in differences.items() if names]
    fields = []
    for expected_field in schema if not mismatches else ():
        actual_field = file_schema.field(expected_field.name)
        with suppress(pa.ArrowException):
            schemas = [
                pa.schema([_decode_dictionary_field(column)])
                for column in (expected_field, actual_field)
            ]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
            continue
        mismatches.append(
            f"holds {actual_field.type} in {quote_value(expected_field.name)} "
            f"in place of {expected_field.type}"
        )
    if mismatches:
        detail = (
            f"The files have different columns. Compared with {quote_value(first_name)}, "
            f"{quote_value(name)} {' and '.join(mismatches)}."
        )
        raise InputError("column_mismatch", detail)
    return pa.schema(fields)


def _decode_dictionary_field(column: pa.Field) -> pa.Field:
    data_type = column.type
    return column.with_type(data_type.value_type) if pa.types.is_dictionary(data_type) else column


def _cast_to_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    table = pa.Table.from_batches([batch]).select(schema.names)
    return table if table.schema.equals(schema) else table.cast(schema)
