"""JSON and JSON Lines files: locating the rows in the layouts that common exporters write."""

import re
from typing import Any

import numpy as np

from bregma.data.buffers import Buffer, count_byte
from bregma.errors import InputError, format_values
from bregma.inputs.json_parser import ArrayFields, parse_json
from bregma.limits import Limits

_INPUT_FIELDS = ("data", "records", "sparse", "fingerprints", "distances")
# In a single JSON value, a comma would separate these brackets.
_VALUE_END = re.compile(rb"[}\]](?=[ \t]*+[\r\n]\s*+[{\[])")
_BYTES_PER_VALUE = 128
_TEXT_UP_TO_NAN = re.compile(rb'((?:[^"N]++|"(?:[^"\\]++|\\.)*+"?|N(?!aN))*+)(NaN)?', re.DOTALL)
_HEAD_BYTES = 2**16


def parse_json_file(
    content: Buffer, is_json_lines: bool, limits: Limits, arrays: ArrayFields
) -> tuple[str, Any]:
    """Parse a JSON or JSON Lines file. Return the input field that it represents, and its value."""
    if is_json_lines or _VALUE_END.search(content, 0, _HEAD_BYTES):
        byte_count = 3 * len(content) + _BYTES_PER_VALUE * (
            count_byte(content, b"}") + count_byte(content, b"]")
        )
        limits.reserve("max_job_memory_bytes", byte_count, "The memory to parse the JSON Lines")
        items = _VALUE_END.sub(rb"\g<0>,", content).removeprefix(b"\xef\xbb\xbf")
        content = b"[%b]" % items
    value = _parse_allowing_nan(content, limits, arrays)
    if is_json_lines and len(value) == 1 and are_records(value[0]):
        value = value[0]  # A list of records in a file that is only named like JSON Lines.
    if isinstance(value, dict):
        if len(value) == 1 and value.keys() <= {*_INPUT_FIELDS}:
            [(name, rows)] = value.items()
            if name != "data" or not are_records(rows):
                return name, rows
        value = _extract_rows(value)
    if not isinstance(value, list | np.ndarray):
        raise _build_shape_error("")
    return "records" if are_records(value) else "data", value


def _parse_allowing_nan(content: Buffer, limits: Limits, arrays: ArrayFields) -> Any:
    """Parse JSON, reading as null the NaN that Python's `json` writes for a missing number."""
    try:
        return parse_json(content, limits, "The file", arrays)
    except InputError as error:
        if error.code != "not_finite":
            raise
    text = bytearray()
    for match in _TEXT_UP_TO_NAN.finditer(content):
        text += match[1] + b"null" * bool(match[2])
    return parse_json(text, limits, "The file", arrays)


def are_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _extract_rows(document: dict[str, Any]) -> object:
    """Return the rows of an API response, GeoJSON, or a pandas data frame in any orientation."""
    document = {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in document.items()
    }
    values = list(document.values())
    match document:
        case {"columns": [str(), *_] as names, "data": [list(), *_] as rows}:
            name_count = len(set(map(str, names)))
            if not all(
                isinstance(row, list) and len(row) == name_count == len(names) for row in rows
            ):
                raise _build_shape_error(" columns needs one distinct name per cell of a row.")
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"columns": list(), "data": list(rows)}:
            return rows
    if record_names := [name for name, value in document.items() if are_records(value)]:
        if len(record_names) > 1:
            raise _build_shape_error(f" It has several lists: {format_values(record_names)}.")
        return document[record_names[0]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if len(values) > 1 and all(isinstance(value, dict) for value in values):
        return _convert_keyed_cells(document)
    # A wrapper, such as {"response": {"items": [...]}}.
    objects = [value for value in values if isinstance(value, dict)]
    return _extract_rows(objects[0]) if len(objects) == 1 else None


def _convert_keyed_cells(document: dict[str, dict[str, Any]]) -> object:
    """Convert an object of objects to records. Rows are the numbered or the more numerous keys."""
    inner_keys = dict.fromkeys(key for cells in document.values() for key in cells)

    def rank_as_rows(keys: dict[str, Any]) -> tuple[bool, int]:
        return all(map(str.isdecimal, keys)), len(keys)

    if rank_as_rows(document) > rank_as_rows(inner_keys):
        return [{"": key, **cells} for key, cells in document.items()]
    records: dict[str, dict[str, Any]] = {key: {"": key} for key in inner_keys}
    for name, cells in document.items():
        for key, cell in cells.items():
            records[key][name] = cell
    return list(records.values())


def _build_shape_error(explanation: str) -> InputError:
    detail = (
        "A JSON file must contain a list of rows, an object with one list of records, an object "
        f"of equally long columns, or an object with one of {', '.join(_INPUT_FIELDS)}."
    )
    return InputError("bad_shape", detail + explanation)
