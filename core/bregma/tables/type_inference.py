"""Column type inference: conversion of parsed cells to columns with numeric values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.options.common import RowOptions
from bregma.runtime.threads import map_items
from bregma.tables.number_parsing import (
    MISSING_TOKENS,
    find_valid_separators,
    infer_decimal_separator,
    parse_numbers,
    replace_missing_with_null,
)
from bregma.tables.sparse_vectors import SPARK_VECTOR_TYPE
from bregma.tables.string_arrays import get_data_bytes, trim_whitespace
from bregma.tables.table import Column, is_numeric_type, make_unique_names

_SAMPLE_SIZE = 200
_NUMBER_TYPES = {int, float}


@dataclass(frozen=True)
class MixedCells:
    """Cells of mixed types. Those stored as numbers do not depend on the decimal separator."""

    text: pa.ChunkedArray
    stored_numbers: pa.ChunkedArray


def get_missing_tokens(options: RowOptions) -> frozenset[str]:
    return MISSING_TOKENS | {token.strip() for token in options.missing_values or ()}


def convert_values_to_cells(values: Sequence[Any]) -> pa.ChunkedArray | MixedCells:
    """Convert a column of Python values, from JSON records or a workbook, to Arrow."""
    types = set(map(type, values)) - {type(None)}
    lists = (value for value in values if type(value) is list) if list in types else ()
    entry_types = set(map(type, chain.from_iterable(lists))) - {type(None)}
    if (
        types == {str}
        or types <= _NUMBER_TYPES
        or (types == {list} and entry_types <= _NUMBER_TYPES)
    ):
        try:
            return pa.chunked_array([pa.array(values)])
        except pa.ArrowException, OverflowError:
            pass
    if (
        entry_types & _NUMBER_TYPES
    ):  # An invalid entry becomes infinity, and is rejected if it is used.
        vectors = [None if value is None else _convert_to_vector(value) for value in values]
        return pa.chunked_array([pa.array(vectors, pa.large_list(pa.float64()))])
    if types == {dict}:  # Other objects have been flattened.
        with suppress(pa.ArrowException, OverflowError):
            return pa.chunked_array([pa.array(values, SPARK_VECTOR_TYPE)])
    text = [None if value is None else format_cell(value) for value in values]
    stored_numbers = [float(value) if type(value) in _NUMBER_TYPES else None for value in values]
    return MixedCells(
        pa.chunked_array([text], pa.string()), pa.chunked_array([stored_numbers], pa.float64())
    )


def format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def _convert_to_vector(value: object) -> list[float | None]:
    entries = value if isinstance(value, list) else [""]
    return [
        None if entry is None else float(entry) if type(entry) in _NUMBER_TYPES else float("inf")
        for entry in entries
    ]


def build_columns(
    header: Sequence[str],
    cells: Sequence[pa.ChunkedArray | MixedCells],
    options: RowOptions,
    delimiter: str = ",",
    file_separator: str | None = None,
) -> list[Column]:
    """Name the columns and parse their numbers.

    `file_separator` is a decimal separator that was detected elsewhere in the file.
    """
    missing_tokens = get_missing_tokens(options)
    columns, text_columns = [], {}
    for position, name in enumerate(make_unique_names(header)):
        raw_cells = cells[position]
        stored_numbers = raw_cells.stored_numbers if isinstance(raw_cells, MixedCells) else None
        source_cells = raw_cells.text if isinstance(raw_cells, MixedCells) else raw_cells
        normalized = _normalize_type(source_cells)
        if normalized.type == pa.string() and stored_numbers is None:
            normalized = _remove_formula_quotes(normalized, missing_tokens)
        is_named = bool(header[position].strip())
        columns.append(
            Column(
                name,
                position,
                is_named,
                normalized,
                _get_stored_numbers(normalized),
                source_cells=source_cells
                if source_cells.type in (pa.string(), pa.large_string())
                else None,
                header_cell=header[position],
            )
        )
        if columns[-1].is_text and _may_be_numeric(normalized, missing_tokens):
            text_columns[position] = _TextColumn(
                replace_missing_with_null(normalized, missing_tokens), stored_numbers
            )
    samples = {position: text.sample_separator_cells() for position, text in text_columns.items()}
    column_separators = {
        position: infer_decimal_separator(sample) for position, sample in samples.items()
    }
    detected_separators = {file_separator, *column_separators.values()} - {None}
    file_separator = detected_separators.pop() if len(detected_separators) == 1 else None

    def parse_column(position: int) -> None:
        text = text_columns[position]
        separator = options.decimal or column_separators[position] or file_separator
        doubt = None if separator else text.find_ambiguous_cell(samples[position], delimiter)
        columns[position] = text.parse_column(columns[position], separator or ".", doubt)

    map_items(parse_column, list(text_columns))
    return columns


@dataclass(frozen=True)
class _TextColumn:
    """A text column that may contain numbers, with null for each missing cell."""

    cells: pa.ChunkedArray
    stored_numbers: pa.ChunkedArray | None

    @property
    def unparsed_text(self) -> pa.ChunkedArray:
        if self.stored_numbers is None:
            return self.cells
        return pc.if_else(self.stored_numbers.is_null(), self.cells, None)

    def sample_separator_cells(self) -> list[str]:
        """Sample the cells with a point or comma, preferring those that are unambiguous."""
        text = self.unparsed_text
        if not any(map(_has_separators, text.chunks)):
            return []
        sample = _sample_cells(text)
        if all(
            cell and ("." in cell or "," in cell) for cell in sample
        ) and infer_decimal_separator(sample):
            return sample
        has_separator = pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))
        separator_cells = text.filter(has_separator)
        if (
            infer_decimal_separator(sample := _sample_cells(separator_cells))
            or len(separator_cells) <= _SAMPLE_SIZE
        ):
            return sample
        is_grouped = pc.match_substring_regex(separator_cells, r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$")
        return _sample_cells(separator_cells.filter(pc.invert(is_grouped))) + sample

    def find_ambiguous_cell(self, sample: list[str], delimiter: str) -> str | None:
        """Return a cell whose decimal separator is ambiguous, or None.

        With a comma delimiter, 1.234 and 1,234 follow the English convention.
        """
        ambiguous_cell = next((cell for cell in sample if find_valid_separators(cell)), None)
        if ambiguous_cell is None or delimiter == ",":
            return None
        all_have_points = pc.all(pc.match_substring(self.cells, ".")).as_py()
        return None if all_have_points and delimiter != ";" else ambiguous_cell

    def parse_column(self, column: Column, decimal: str, doubt: str | None) -> Column:
        numbers = parse_numbers(self.unparsed_text, decimal)
        if self.stored_numbers is not None:
            numbers = pc.coalesce(self.stored_numbers, numbers)
        invalid_count = numbers.null_count - self.cells.null_count
        if len(numbers) - numbers.null_count < max(invalid_count, 1):
            return column
        if invalid_count > 0 and _is_one_numbered_label(self.cells, numbers):
            return column
        unreadable = (
            pc.and_(numbers.is_null(), self.cells.is_valid()) if invalid_count > 0 else None
        )
        return replace(column, numbers=numbers, is_unparsable=unreadable, ambiguous_cell=doubt)


def _is_one_numbered_label(text: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Whether the only value that was parsed is a label such as "1 Never", and not a quantity."""
    first_cell = text[pc.index(numbers.is_valid(), True).as_py()].as_py()
    return bool(first_cell[-1:].isalpha() and pc.count_distinct(numbers).as_py() == 1)


def _remove_formula_quotes(
    text: pa.ChunkedArray, missing_tokens: frozenset[str]
) -> pa.ChunkedArray:
    """Decode cells such as ="0001", which exports write so that Excel keeps leading zeros."""
    present_cells = (cell for cell in text[:8].to_pylist() if cell and cell not in missing_tokens)
    if next(present_cells, "").startswith('="'):
        return pc.replace_substring_regex(text, '^="(.*)"$', r"\1")
    return text


def _has_separators(chunk: pa.Array) -> bool:
    return bool(
        ((get_data_bytes(chunk) | 2) == ord(".")).any()
    )  # The comma differs in that bit alone.


def _normalize_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert `cells` from any Arrow type to one of the few types that `Column` supports."""
    data_type = cells.type
    if isinstance(data_type, pa.UuidType):
        return pa.chunked_array(map(_format_uuids, cells.chunks), pa.string())
    if isinstance(data_type, pa.BaseExtensionType):
        return _normalize_type(
            pa.chunked_array([chunk.storage for chunk in cells.chunks], data_type.storage_type)
        )
    if pa.types.is_dictionary(data_type):
        if data_type.value_type == pa.string_view():  # pyarrow has no `take` kernel for views.
            chunks = [
                chunk.dictionary.cast(pa.string()).take(chunk.indices) for chunk in cells.chunks
            ]
            return _normalize_type(pa.chunked_array(chunks, pa.string()))
        return _normalize_type(pc.cast(cells, data_type.value_type))
    if pa.types.is_run_end_encoded(data_type):
        return _normalize_type(pc.run_end_decode(cells))
    if pa.types.is_list(data_type):
        return pc.cast(cells, pa.large_list(data_type.value_type))
    if data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null()):
        return trim_whitespace(pc.cast(cells, pa.string()))
    return cells


def _format_uuids(uuids: pa.UuidArray) -> pa.Array:
    """Format each UUID as 8-4-4-4-12 hexadecimal digits."""
    raw = uuids.storage.buffers()[1].slice(16 * uuids.offset, 16 * len(uuids))
    digits = np.frombuffer(raw.hex().lower(), np.uint8).reshape(-1, 32)
    characters = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    text = pa.array(characters.view("S36").ravel(), mask=np.array(uuids.is_null()))
    return text.cast(pa.string())


def _get_stored_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    if not is_numeric_type(cells.type):
        return None
    is_supported = pa.types.is_integer(cells.type) or cells.type in (pa.float64(), pa.float32())
    return cells if is_supported else pc.cast(cells, pa.float64(), safe=False)


def _may_be_numeric(text: pa.ChunkedArray, missing_tokens: frozenset[str]) -> bool:
    """Whether `text` needs number parsing. False only if a sample shows that it is not numeric."""
    present_cells = [
        cell for cell in _sample_cells(text) if cell is not None and cell not in missing_tokens
    ]
    if len(text) > _SAMPLE_SIZE and len(present_cells) < _SAMPLE_SIZE / 4:
        return True
    return any(map(find_valid_separators, present_cells))


def _sample_cells(text: pa.ChunkedArray) -> list[str]:
    """Sample runs of cells at regular intervals over the whole column."""
    if len(text) <= _SAMPLE_SIZE:
        return list(text.to_pylist())
    run_length = _SAMPLE_SIZE // 10
    starts = (run_index * (len(text) - run_length) // 9 for run_index in range(10))
    return [cell for start in starts for cell in text.slice(start, run_length).to_pylist()]
