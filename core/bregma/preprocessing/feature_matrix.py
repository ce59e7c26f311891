"""Conversion of a table's selected columns to one feature matrix."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.data.arrays import FloatArray
from bregma.errors import InputError, Notice, format_values, quote_value
from bregma.options.common import FeatureOptions, RowOptions
from bregma.options.stored_formats import ModelColumn
from bregma.preprocessing.booleans import is_boolean_column, parse_booleans
from bregma.runtime.threads import map_items
from bregma.tables.number_parsing import parse_numbers, replace_missing_with_null
from bregma.tables.table import Column, Table, normalize_name
from bregma.tables.type_inference import get_missing_tokens

_BATCH_ELEMENTS = 2**16


def build_model_column(column: Column, is_categorical: bool, options: RowOptions) -> ModelColumn:
    """Return the name of `column`, with its categories or its vector length if it has any."""
    if is_categorical:
        categories = sorted(
            pc.unique(normalize_categories(column, options)).drop_null().to_pylist()
        )
        if not categories:
            raise column.build_error("bad_column", "The categorical column is empty.")
        return ModelColumn(name=column.name, categories=categories)
    if not column.is_vector:
        return ModelColumn(name=column.name, boolean=is_boolean_column(column, options) or None)
    lengths = pc.list_value_length(column.cells)
    length = pc.first(lengths.filter(pc.greater(lengths, 0))).as_py()
    if not length:
        raise column.build_error("bad_column", "The column of vectors is empty.")
    return ModelColumn(name=column.name, length=length)


def normalize_categories(column: Column, options: RowOptions) -> pa.ChunkedArray:
    """Return the cells as normalized text, so that 2 and 2.0 are one category; null if missing."""
    text = replace_missing_with_null(column.to_text(), get_missing_tokens(options))
    encoded = pc.dictionary_encode(text.combine_chunks())
    names = [
        re.sub(r"^(-?\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", name))
        for name in encoded.dictionary.to_pylist()
    ]
    return pa.chunked_array([pa.array(names, pa.string()).take(encoded.indices)])


def build_spelling_notices(model_columns: list[ModelColumn]) -> Iterator[Notice]:
    """Yield a notice for each column whose categories include two spellings of one value."""
    for model_column in model_columns:
        by_normalized_name: dict[str, list[str]] = {}
        for category in model_column.categories or ():
            by_normalized_name.setdefault(normalize_name(category).rstrip("."), []).append(category)
        if group := next((group for group in by_normalized_name.values() if len(group) > 1), None):
            yield Notice(
                "similar_categories",
                f"In {quote_value(model_column.name)}, {format_values(group)} "
                "count as different categories.",
            )


def validate_numeric_column(column: Column, table: Table, options: RowOptions) -> Column:
    """Return `column` with its `numbers`. Raise if a cell is neither numeric nor missing."""
    column.check_formulas()
    if column.ambiguous_cell is not None:
        raise column.build_error(
            "ambiguous_number",
            f"{quote_value(column.ambiguous_cell)} may have a decimal mark or grouped thousands. "
            "Set decimal to '.' or ','.",
        )
    unreadable = column.is_unparsable
    if column.numbers is None:
        if not column.is_text:
            detail = f"The column holds {quote_value(str(column.cells.type))}, not numbers."
            raise column.build_error("not_numeric", detail)
        non_missing = replace_missing_with_null(column.cells, get_missing_tokens(options))
        numbers = parse_numbers(non_missing, options.decimal or ".")
        column, unreadable = (
            replace(column, numbers=numbers),
            pc.and_(numbers.is_null(), non_missing.is_valid()),
        )
    if unreadable is not None and (row := pc.index(unreadable, True).as_py()) >= 0:
        may_be_header = table.line_numbers is not None and row < 30
        advice = _get_exclusion_advice(options)
        advice += " If the header is here or below, set header_row." if may_be_header else ""
        raise column.build_error(
            "not_numeric",
            f"{quote_value(column.cells[row].as_py())}{table.format_line_suffix(row)} is not "
            f"a number like the others. Correct it, or add it to missing_values.{advice}",
            row,
        )
    return column


def build_feature_matrix(
    table: Table,
    feature_columns: list[Column],
    model_columns: list[ModelColumn],
    options: RowOptions,
) -> tuple[FloatArray, bool]:
    """Return the (row_count, feature_count) matrix, NaN where missing, and whether it has NaN."""
    values = np.empty(
        (table.row_count, sum(model_column.feature_count for model_column in model_columns))
    )
    scalars: dict[int, pa.ChunkedArray] = {}
    start, has_missing_values = 0, False
    for column, model_column in zip(feature_columns, model_columns, strict=True):
        block = values[:, start : start + model_column.feature_count]
        if model_column.categories:
            has_missing_values |= _fill_indicators(block, column, model_column.categories, options)
        elif model_column.length:
            has_missing_values |= _fill_vectors(block, column, options)
        elif model_column.boolean:
            scalars[start] = parse_booleans(column, options)
        else:
            scalars[start] = validate_numeric_column(column, table, options).numbers
        start += model_column.feature_count
    if scalars:
        has_missing_values |= _fill_scalars(values, scalars)
    return values, has_missing_values


def _fill_scalars(values: FloatArray, scalars: dict[int, pa.ChunkedArray]) -> bool:
    """Transpose `scalars` into `values` in cache-sized batches; return whether any is missing."""
    feature_indices = slice(None) if len(scalars) == values.shape[1] else list(scalars)
    float_columns = [
        cells if cells.type == pa.float64() else pc.cast(cells, pa.float64(), safe=False)
        for cells in scalars.values()
    ]
    table = pa.Table.from_arrays(float_columns, [""] * len(float_columns))
    batches = table.to_batches(max(_BATCH_ELEMENTS // len(scalars), 512))
    batches = [batch for batch in batches if batch.num_rows]
    stops = np.cumsum([batch.num_rows for batch in batches])

    def copy_batch(batch_index: int) -> bool:
        batch_values = batches[batch_index].to_tensor(null_to_nan=True).to_numpy()
        values[stops[batch_index] - len(batch_values) : stops[batch_index], feature_indices] = (
            batch_values
        )
        return bool(np.isnan(batch_values.max()))

    if values.size < 16 * _BATCH_ELEMENTS:
        return any([copy_batch(batch_index) for batch_index in range(len(batches))])  # noqa: C419
    return any(map_items(copy_batch, range(len(batches))))


def _fill_indicators(
    block: FloatArray, column: Column, categories: list[str], options: RowOptions
) -> bool:
    """Write the one-hot encoding of `column` to `block`; return whether any cell is missing."""
    text = normalize_categories(column, options)
    codes = pc.index_in(text, pa.array(categories, pa.string()))
    if (row := pc.index(pc.and_(codes.is_null(), text.is_valid()), True).as_py()) >= 0:
        actual = quote_value(text[row].as_py())
        detail = f"The model knows {format_values(categories)}, but not {actual}."
        raise column.build_error("unknown_category", detail, row)
    indices = codes.fill_null(-1).to_numpy()
    block[:] = 0
    block[np.arange(len(block)), indices] = 1
    block[indices < 0] = np.nan
    return bool(codes.null_count)


def _fill_vectors(block: FloatArray, column: Column, options: RowOptions) -> bool:
    """Copy the vectors to `block`, with NaN for a null or empty one; return whether it has NaN."""
    if column.cells.null_count == len(block):
        block[:] = np.nan
        return True
    if not column.is_vector:
        raise _build_length_error(column, block.shape[1], "none", None, options)
    lengths = pc.list_value_length(column.cells).fill_null(0).to_numpy()
    if (has_wrong_length := (lengths != block.shape[1]) & (lengths != 0)).any():
        row = int(has_wrong_length.argmax())
        raise _build_length_error(column, block.shape[1], lengths[row], row, options)
    start = 0
    for chunk in column.cells.chunks:
        elements = pc.list_flatten(chunk)
        if pa.types.is_decimal(elements.type):
            elements = pc.cast(elements, pa.float64(), safe=False)
        vectors = elements.to_numpy(zero_copy_only=False).reshape(-1, block.shape[1])
        rows = block[start : start + len(chunk)]
        if len(vectors) == len(chunk):
            rows[:] = vectors
        else:
            rows[:] = np.nan
            rows[lengths[start : start + len(chunk)] > 0] = vectors
        start += len(chunk)
    return bool(np.isnan(block.max()))


def _build_length_error(
    column: Column, length: int, actual_length: object, row: int | None, options: RowOptions
) -> InputError:
    detail = f"Each cell needs a vector of {length} numbers, but this has {actual_length}."
    return column.build_error("ragged_rows", detail + _get_exclusion_advice(options), row)


def _get_exclusion_advice(options: RowOptions) -> str:
    """Return no advice on /assign, where the model determines the columns."""
    if not isinstance(options, FeatureOptions):
        return ""
    return " To leave the column out, name it in ignore_columns."
