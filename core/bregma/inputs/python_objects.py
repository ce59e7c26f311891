"""Requests from Python objects: arrays, sparse matrices, data frames, records and paths."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bregma.data.arrays import convert_to_rows, copy_if_shared, is_sparse
from bregma.data.buffers import open_body
from bregma.data.formats import Condensed, Fingerprints
from bregma.inputs.dense import DenseInput
from bregma.inputs.input_formats import (
    DATA_FRAME_FORMAT,
    FIELD_FORMATS,
    Input,
    InputFormat,
    identify_file,
)
from bregma.inputs.request import Request
from bregma.limits import Limits, get_local_limits
from bregma.options.common import Options
from bregma.options.validation import validate_options
from bregma.options.value_types import get_value_types, is_text_type


def build_request[OptionsType: Options](
    schema: type[OptionsType], data: Any, options: dict[str, Any], copy: bool
) -> Request[OptionsType]:
    """Validate `options` against `schema`, and identify the format of `data`.

    With `copy`, nothing in the request shares memory with an array that can change later.
    """
    fields = {name: _convert_to_json_value(value) for name, value in options.items()}
    for name, (depth, item_type) in get_value_types(schema).items():
        if depth and is_text_type(item_type) and isinstance(fields.get(name), str):
            fields[name] = [fields[name]]
    limits = get_local_limits()
    return Request(validate_options(schema, fields), limits, *_identify_object(data, limits, copy))


def _convert_to_json_value(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return list(map(_convert_to_json_value, value))
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return value.to_dict() if hasattr(value, "to_dict") else value


def _identify_object(data: Any, limits: Limits, copy: bool) -> tuple[InputFormat, Any]:
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        # A mapped file would show later changes to it.
        content = bytearray(path.read_bytes()) if copy else open_body(path)
        return identify_file(content, path.name, "", limits)
    if hasattr(data, "__arrow_c_stream__") and len(getattr(data, "shape", (0, 0))) == 2:
        return DATA_FRAME_FORMAT, data
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return FIELD_FORMATS["records"], data
    items: Input
    if isinstance(data, Fingerprints):
        name, items = "fingerprints", Fingerprints(data.packed.copy())
    elif isinstance(data, Condensed):
        name, items = "distances", Condensed(data.values.copy()) if copy else data
    else:
        rows = convert_to_rows(data)
        rows = copy_if_shared(rows, data) if copy else rows
        # In a list, None and NaN are missing values, as null is in JSON.
        name, items = (
            ("sparse", rows)
            if is_sparse(rows)
            else ("data", DenseInput(rows, isinstance(data, list) and bool(np.isnan(rows).any())))
        )
    return replace(FIELD_FORMATS[name], reader=lambda content, limits: content), items
