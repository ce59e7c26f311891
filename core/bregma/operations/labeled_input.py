"""`include=input`: the input's own cells as CSV, with a column of labels."""

import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.data.csv_encoding import escape_cells, format_numbers, join_columns
from bregma.errors import InputError
from bregma.inputs.dense import DenseInput
from bregma.inputs.input_formats import Input
from bregma.inputs.request import Request
from bregma.limits import check_memory_limit
from bregma.operations.execution_plan import ExecutionPlan, OperationResult
from bregma.tables.table import ALL_COLUMNS, Column, Table, normalize_name

# Python strings take many times the size of their text, so few cells are converted at a time.
_CHUNK_CELL_COUNT = 2**17
_MIN_CHUNK_ROW_COUNT = 128
_BYTES_PER_CHUNK_CELL = 80
_COLUMN_NAMES = {
    "row_distances": "row_distance",
    "probabilities": "probability",
    "outlier_scores": "outlier_score",
}
_MAX_NUMBER_LENGTH = 24
# The cells, the lines, the joined text, the response, and the server's copy of that. A string
# takes up to 4 bytes for an ASCII character if it has one character that needs them.
_COPIES_PER_TEXT_BYTE = 8


@dataclass(frozen=True)
class _RecordingRequest(Request[Any]):
    """A request that retains its parsed input, so that cells and labels have the same rows."""

    parsed_inputs: list[Table | DenseInput] = field(default_factory=list)

    def read_input(self, text_columns: Collection[str] = ()) -> Input:
        parsed_input = super().read_input([*text_columns, ALL_COLUMNS])
        if not isinstance(parsed_input, Table | DenseInput):
            raise InputError(
                "inapplicable_option",
                f"include=input needs a table or a dense matrix, not {self.input_format.name}. "
                "Omit it, and match the labels to the rows by their order.",
            )
        self.parsed_inputs[:] = [parsed_input]
        return parsed_input


def get_row_columns(document: Mapping[str, Any], fields: Container[str]) -> dict[str, Any]:
    """Return those of a result's `fields` that have one number for each row, by column name."""
    return {
        name: document[field_name]
        for field_name, name in _COLUMN_NAMES.items()
        if field_name in fields and np.ndim(document.get(field_name, 0)) == 1
    }


def plan_with_labeled_input[Result: OperationResult](
    planner: Callable[[Request[Any]], ExecutionPlan[Result]], request: Request[Any]
) -> ExecutionPlan[Result]:
    """Return the plan of `planner`, extended to add the field `input` to its result."""
    recording = _RecordingRequest(**vars(request))
    plan = planner(recording)
    [parsed_input] = recording.parsed_inputs
    table = parsed_input if isinstance(parsed_input, Table) else _convert_matrix(parsed_input)

    def run_and_add_input() -> Result:
        result = plan.run()
        row_columns = get_row_columns(result.document, request.options.include)
        added_columns = {"cluster": result.document["labels"], **row_columns}
        result.document["input"] = "".join(_iterate_lines(table, added_columns))
        return result

    memory = plan.memory + _estimate_memory(table)
    advice = "Omit include=input, and match the labels to the rows by their order."
    return ExecutionPlan(check_memory_limit(memory, request.limits, advice), run_and_add_input)


def _convert_matrix(matrix: DenseInput) -> Table:
    """Return `matrix` as a table without a header, with null for NaN."""
    columns = []
    for position, values in enumerate(matrix.values.T):
        native_values = values.astype(
            values.dtype.newbyteorder("=") if values.itemsize < 16 else float
        )
        cells = pa.chunked_array([pa.array(native_values, mask=np.isnan(values))])
        columns.append(Column(f"column_{position}", position, False, cells, cells))
    return Table(columns, len(matrix.values))


def _get_source_cells(column: Column) -> pa.ChunkedArray:
    return column.cells if column.source_cells is None else column.source_cells


def _get_chunk_row_count(table: Table) -> int:
    return max(_CHUNK_CELL_COUNT // len(table.columns), _MIN_CHUNK_ROW_COUNT)


def _estimate_memory(table: Table) -> int:
    """Estimate the peak bytes of the retained cells, the CSV text and the response."""
    text_bytes = 2 * _MAX_NUMBER_LENGTH * table.row_count
    for cells in map(_get_source_cells, table.columns):
        is_text = pa.types.is_string(cells.type)
        byte_count = cells.nbytes if is_text else max(5 * cells.nbytes, 8 * len(cells))
        text_bytes += table.row_count + byte_count
    chunk_cell_count = min(table.row_count, _get_chunk_row_count(table)) * len(table.columns)
    return _COPIES_PER_TEXT_BYTE * text_bytes + _BYTES_PER_CHUNK_CELL * chunk_cell_count


def _iterate_lines(table: Table, added_columns: dict[str, Any]) -> Iterator[str]:
    """Yield the header line, then chunks of data lines."""
    has_header = table.has_header
    header = [column.header_cell if has_header else column.name for column in table.columns]
    used_names = set(map(normalize_name, header))
    header += [_find_unused_name(name, used_names) for name in added_columns]
    yield ",".join(escape_cells(header, is_numeric=True)) + "\n"
    columns = [column.expand_rows(table.row_count) for column in table.columns]
    chunk_row_count = _get_chunk_row_count(table)
    for start in range(0, table.row_count, chunk_row_count):
        chunk = slice(start, start + chunk_row_count)
        cells: list[Iterable[str]] = [
            escape_cells(
                _format_cells(_get_source_cells(column)[chunk]), column.numbers is not None
            )
            for column in columns
        ]
        cells += [format_numbers(values[chunk]) for values in added_columns.values()]
        yield join_columns(cells)


def _find_unused_name(name: str, used_names: set[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(
        candidate for candidate in candidates if normalize_name(candidate) not in used_names
    )


def _format_cells(cells: pa.ChunkedArray) -> list[str]:
    """Return each cell's text: "" for null, JSON for a nested value, hexadecimal for bytes."""
    try:
        return list(pc.cast(cells, pa.string()).fill_null("").to_pylist())
    except pa.ArrowException:
        return list(map(_format_object, cells.to_pylist()))


def _format_object(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_object)
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)
