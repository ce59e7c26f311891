"""The reader of CSV and other delimited text.

The layout is detected from the first lines. pyarrow parses the rest, and converts the columns that
start with unformatted numbers. If a later cell is not a number, all columns are parsed as text.
Blocks with ragged or multi-line rows go to the slower `csv` module, which can pad rows and count
lines.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bregma.data.arrays import IndexArray
from bregma.data.buffers import Buffer, count_byte
from bregma.errors import InputError, Notice, format_values
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.runtime.threads import count_available_cores, map_items
from bregma.tables.csv_sniffing import (
    decode_to_utf8,
    detect_delimiter,
    read_first_lines,
    split_rows,
)
from bregma.tables.header_detection import TableLayout, detect_layout
from bregma.tables.identifiers import is_id_name, is_possible_id_name
from bregma.tables.non_data_rows import drop_non_data_rows
from bregma.tables.number_parsing import are_unformatted_numbers, infer_decimal_separator
from bregma.tables.string_arrays import get_data_bytes
from bregma.tables.table import (
    ALL_COLUMNS,
    Column,
    Table,
    enforce_table_shape,
    make_unique_names,
    normalize_name,
)
from bregma.tables.type_inference import build_columns, get_missing_tokens
from bregma.tables.unsupported_files import build_nul_error, reject_binary_content
from bregma.tables.vector_cells import are_bit_strings

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_TRIE_BYTES = 2**14


def read_delimited(
    data: Buffer, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read a delimited table. The cells of `text_columns` keep their original text."""
    if not options.encoding:
        reject_binary_content(data)
    text, notices = decode_to_utf8(data, options.encoding)
    if bytes(text[:200]).count(0) > min(len(text), 200) / 10:
        raise build_nul_error()
    head_lines = read_first_lines(text, 20 + min(options.header_row or 0, 10_000), limits)
    lines = [line.decode() for line in head_lines]
    if lines and (declared := re.fullmatch(r'"?sep=([\t!#-~])"?\s*', lines[0])):
        options = options.model_copy(update={"delimiter": options.delimiter or declared[1]})
        lines[0] = "\n"
    delimiter = detect_delimiter(lines, options)
    numbered_rows = list(split_rows(lines, delimiter))
    line_numbers = [line for line, _ in numbered_rows]
    rows = [[cell.strip() for cell in cells] for _, cells in numbered_rows]
    layout = detect_layout(rows, line_numbers, options.header_row, get_missing_tokens(options))
    first_line = [*line_numbers, len(lines) + 1][layout.start]
    body_text = _strip_trailing_blank_lines(text[sum(map(len, head_lines[: first_line - 1])) :])
    line_end = b"\r" if head_lines[0].endswith(b"\r") else b"\n"
    enforce_table_shape(limits, count_byte(body_text, line_end) + 1, len(layout.header))
    reader = _BodyReader(body_text, first_line, delimiter, layout, options)
    table = reader.read(rows[layout.start :], text_columns, limits)
    return drop_non_data_rows(
        table.add_notices(*notices, *layout.notices), layout.header, options.footer_rows
    )


def _strip_trailing_blank_lines(text: memoryview) -> memoryview:
    tail = bytes(text[-(2**16) :])
    content_length = len(tail.rstrip(b" \t\r\n,;|\x1a"))
    line_remainder = re.split(rb"[\r\n]", tail[content_length:], maxsplit=1)[0]
    return text[: len(text) - len(tail) + content_length + len(line_remainder)]


@dataclass(frozen=True)
class _BodyReader:
    """Reader of the lines below the header."""

    text: memoryview
    first_line: int
    delimiter: str
    layout: TableLayout
    options: RowOptions

    def read(self, sample: list[list[str]], text_columns: Collection[str], limits: Limits) -> Table:
        column_count = len(self.layout.header)
        sample = [row for row in sample if len(row) == column_count and any(row)]
        cells_with_separator = (
            cell for row in sample for cell in row if "." in cell or "," in cell
        )
        columns = list(zip(*sample, strict=True))
        detected_separator = self.options.decimal or infer_decimal_separator(
            islice(cells_with_separator, 2000)
        )
        # With other delimiters, the point in 1.234 may be a thousands separator.
        decimal = detected_separator or ("." if self.delimiter == "," else None)
        unformatted_indices = self._find_unformatted_columns(columns, decimal, text_columns)
        for numeric_indices in (
            (unformatted_indices, set()) if unformatted_indices else (set[int](),)
        ):
            if (cells := self._parse_with_arrow(self.text, numeric_indices, decimal)) is not None:
                row_count = len(cells[0])
                lines = range(self.first_line, self.first_line + row_count)
                has_separator = any(
                    not cell.isdigit()
                    for index in numeric_indices
                    for cell in columns[index]
                    if cell
                )
                separator = detected_separator if has_separator else None
                return Table(self._build_columns(cells, separator), row_count, lines)
        return self._read_ragged(limits)

    def _build_columns(self, cells: list[pa.ChunkedArray], separator: str | None) -> list[Column]:
        return build_columns(self.layout.header, cells, self.options, self.delimiter, separator)

    def _find_unformatted_columns(
        self, columns: list[tuple[str, ...]], decimal: str | None, text_columns: Collection[str]
    ) -> set[int]:
        """Return the columns that start with unformatted numbers and whose text is not needed."""
        if ALL_COLUMNS in text_columns:
            return set()
        missing_tokens, text_column_keys = (
            get_missing_tokens(self.options),
            set(map(normalize_name, text_columns)),
        )
        names = make_unique_names(self.layout.header)
        unformatted_indices = set()
        for index, cells in enumerate(columns):
            present_cells, name = set(cells) - missing_tokens, names[index]
            may_be_id = all(cell.isdigit() for cell in present_cells) and (
                is_id_name(name)
                or is_possible_id_name(name)
                or (index == 0 and not self.layout.header[0])
            )
            needs_text = (
                may_be_id
                or are_bit_strings(present_cells)
                or normalize_name(name) in text_column_keys
            )
            if (
                present_cells
                and not needs_text
                and are_unformatted_numbers(present_cells, decimal or ".")
            ):
                unformatted_indices.add(index)
        return unformatted_indices

    def _parse_with_arrow(
        self, text: memoryview, numeric_indices: set[int], decimal: str | None
    ) -> list[pa.ChunkedArray] | None:
        """Return the columns of `text`, or None if pyarrow fails or may have misparsed it."""
        names = [str(index) for index in range(len(self.layout.header))]
        number_type = pa.float64() if decimal else pa.int64()
        block_size = _choose_block_size(len(self.text) // 8, len(names))
        if is_large := len(text) > 2 * block_size:
            # Arrow's default ignores a container's CPU quota.
            pa.set_cpu_count(count_available_cores())
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(text),
                arrow_csv.ReadOptions(
                    column_names=names, block_size=block_size, use_threads=is_large
                ),
                arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types={
                        name: number_type if int(name) in numeric_indices else pa.string()
                        for name in names
                    },
                    null_values=self._get_null_values() if numeric_indices else [],
                    decimal_point=decimal or ".",
                ),
            )
        except pa.ArrowException, OverflowError:
            return None
        columns: list[pa.ChunkedArray] = table.columns
        if any(
            _has_stray_quotes(column)
            for index, column in enumerate(columns)
            if index not in numeric_indices
        ):
            return None
        return (
            None if numeric_indices and _may_hide_blank_rows(columns, numeric_indices) else columns
        )

    def _get_null_values(self) -> list[str]:
        """Return the missing tokens for pyarrow, which builds a trie of them for each column."""
        tokens = get_missing_tokens(self.options)
        if len(self.text) > _TRIE_BYTES * len(self.layout.header):
            return list(tokens)
        text = bytes(self.text)
        return [token for token in tokens if token.encode() in text]

    def _read_ragged(self, limits: Limits) -> Table:
        """Read the body in blocks, using the `csv` module for those that pyarrow cannot parse."""
        column_count = len(self.layout.header)
        chunks: list[list[pa.Array]] = [[] for _ in range(column_count)]
        lines: list[IndexArray] = [np.empty(0, np.int64)]
        short_lines: list[int] = []
        cursor, row_count = _LineCursor(self.text, self.first_line), 0
        blocks = list(
            _split_blocks(self.text, _choose_block_size(len(self.text) // 32, column_count))
        )
        parsed_blocks = map_items(
            lambda block: self._parse_with_arrow(self.text[block], set(), None), blocks
        )
        for block, columns in zip(blocks, parsed_blocks, strict=True):
            if cursor.offset >= (stop := block.stop):
                continue
            if columns and cursor.offset == block.start:  # Otherwise it starts inside a cell.
                lines.append(cursor.line + np.arange(len(columns[0])))
                cursor.offset, cursor.line = stop, cursor.line + len(columns[0])
            else:
                line_numbers, rows = zip(
                    *self._iterate_padded_rows(cursor, stop, row_count, short_lines), strict=True
                )
                lines.append(np.array(line_numbers))
                columns = [
                    pa.chunked_array([column], pa.string()) for column in zip(*rows, strict=True)
                ]
            row_count += len(lines[-1])
            limits.enforce_shape(row_count, column_count)
            for chunk, column in zip(chunks, columns, strict=True):
                chunk += column.chunks
        cells = [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
        table = Table(self._build_columns(cells, None), row_count, np.concatenate(lines))
        message = (
            f"Lines with fewer than {column_count} cells, read as ending in blanks: "
            f"{format_values(short_lines)}."
        )
        return table.add_notices(Notice("short_rows", message)) if short_lines else table

    def _iterate_padded_rows(
        self, cursor: _LineCursor, stop: int, first_row: int, short_lines: list[int]
    ) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and padded cells of each row that starts before offset `stop`.

        The line numbers of padded rows are appended to `short_lines`.
        """
        column_count = len(self.layout.header)
        rows = split_rows(cursor, self.delimiter, True, cursor.line)
        for row, (line, cells) in enumerate(rows, first_row):
            if len(cells) > column_count and "".join(cells[column_count:]).strip(",; "):
                if not cells[0].startswith("#"):
                    raise InputError(
                        "ragged_rows",
                        f"Line {line} has {len(cells)} cells but the table has {column_count} "
                        "columns. Put quotation marks around any cell that holds "
                        f"{self.delimiter!r}.",
                        row,
                    )
                cells = cells[:1]
            if 1 < len(cells) < column_count:
                short_lines.append(line)
            yield (
                line,
                cells
                if len(cells) == column_count
                else (cells + [""] * column_count)[:column_count],
            )
            if cursor.offset >= stop:
                return


def _choose_block_size(requested_bytes: int, column_count: int) -> int:
    """Return a block size in bytes that amortizes a parser call and contains many rows."""
    return min(max(min(requested_bytes, 2**20), 2**17, 2**12 * column_count), 2**28)


def _split_blocks(text: memoryview, min_bytes: int) -> Iterator[slice]:
    """Yield consecutive slices of complete lines, each of at least `min_bytes` but the last."""
    start = 0
    while start < len(text):
        last_line = _LINE.search(text, start + min_bytes)
        stop = last_line.end() if last_line else len(text)
        yield slice(start, stop)
        start = stop


@dataclass
class _LineCursor:
    """Line iterator that tracks the byte offset and the number of the next line."""

    text: memoryview
    line: int
    offset: int = 0

    def __iter__(self) -> Iterator[str]:
        for match in _LINE.finditer(self.text, self.offset):
            self.offset, self.line = match.end(), self.line + 1
            yield match[0].decode()


def _has_stray_quotes(column: pa.ChunkedArray) -> bool:
    """Whether a cell spans lines, or kept its quotation marks because of a leading space."""
    for chunk in column.chunks:
        data_bytes = get_data_bytes(chunk)
        if data_bytes.min(initial=255) <= ord('"') and (
            ((data_bytes == ord("\n")) | (data_bytes == ord("\r"))).any()
            or ((data_bytes == ord('"')).any() and pc.any(pc.starts_with(chunk, ' "')).as_py())
        ):
            return True
    return False


def _may_hide_blank_rows(columns: list[pa.ChunkedArray], numeric_indices: set[int]) -> bool:
    """Whether a row seems empty: conversion loses the difference between ",," and "NA,NA"."""
    if any(not columns[column_index].null_count for column_index in numeric_indices):
        return False
    if not any(columns[index][-1].is_valid for index in numeric_indices):
        return True  # The same difference separates a trailing note from a data row.
    is_empty = np.ones(len(columns[0]), np.bool_)
    for column_index, column in enumerate(columns):
        is_empty &= (
            column.is_null() if column_index in numeric_indices else pc.equal(column, "")
        ).to_numpy()
    return bool(is_empty.any())
