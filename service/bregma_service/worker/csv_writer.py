"""Rows' labels as CSV that is safe to open in a spreadsheet."""

import codecs
import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bregma.data.csv_encoding import escape_cells, format_numbers, join_columns
from bregma.data.json_encoding import encode_json
from bregma.errors import InputError
from bregma.operations.labeled_input import get_row_columns

# Python strings take many times the size of their text, so few rows are converted at a time.
_CHUNK_ROW_COUNT = 8192


def write_csv(document: Mapping[str, Any]) -> bytes:
    """Encode a result's `input`, or else each row's id or index, label and any scores.

    Text that is not ASCII gets a byte-order mark, without which Excel does not read UTF-8.
    """
    if (table := document.get("input")) is not None:
        return str.encode(table, "utf-8" if table.isascii() else "utf-8-sig")
    if "labels" not in document:
        detail = "CSV needs labels. Remove labels from exclude, or request JSON."
        raise InputError("inapplicable_option", detail)
    ids, labels, scores = (
        document.get("ids"),
        document["labels"],
        get_row_columns(document, document),
    )
    output = io.BytesIO()
    if ids is not None and not all(map(str.isascii, ids)):
        output.write(codecs.BOM_UTF8)
    output.write(",".join(["row" if ids is None else "id", "label", *scores]).encode() + b"\n")
    for start_index in range(0, len(labels), _CHUNK_ROW_COUNT):
        chunk = slice(start_index, min(start_index + _CHUNK_ROW_COUNT, len(labels)))
        indices = np.arange(chunk.start, chunk.stop)
        if ids is None and not scores:  # Integers need no conversion to strings.
            pairs = np.column_stack([indices, labels[chunk]])
            output.write(encode_json(pairs)[2:-2].replace(b"],[", b"\n") + b"\n")
            continue
        columns: list[Iterable[str]] = [
            format_numbers(indices) if ids is None else escape_cells(ids[chunk]),
            *(format_numbers(values[chunk]) for values in (labels, *scores.values())),
        ]
        output.write(join_columns(columns).encode())
    return output.getvalue()
