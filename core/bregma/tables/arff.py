"""The reader of Weka's attribute-relation file format (ARFF), dense or sparse.

`scipy.io.arff` supports neither string attributes nor sparse rows, which are common.
"""

import io
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bregma.data.buffers import Buffer, count_byte
from bregma.errors import ParseError
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.tables.csv_sniffing import decode_to_utf8
from bregma.tables.table import Table, enforce_table_shape
from bregma.tables.type_inference import build_columns

# As in Weka, commas and whitespace both separate tokens, and % starts a comment.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|%.*|[{}]|[^\s,{}%]+""")
_NUMERIC_TYPES = ("numeric", "real", "integer")
_BATCH_CELLS = 2**16

type _Lines = Iterator[tuple[int, list[str]]]


def read_arff(
    data: Buffer, options: RowOptions, limits: Limits, text_columns: Collection[str]
) -> Table:
    """Read an ARFF file. Nominal, string and date attributes are text, except nominal {0, 1}."""
    text, notices = decode_to_utf8(data, options.encoding)
    lines = _tokenize_lines(text, limits)
    names, defaults, is_numeric = _read_header(lines, limits)
    # A sparse row can be far shorter than its cells, so the size is checked before expansion.
    enforce_table_shape(limits, max(count_byte(text, b"\n") - len(names), 0), len(names))
    chunks, line_numbers, cells = [], [], []
    for line_number, tokens in lines:
        line_numbers.append(line_number)
        cells += _expand_row(tokens, defaults, line_number)
        if len(cells) >= _BATCH_CELLS:
            limits.enforce_shape(len(line_numbers), len(names))
            chunks.append(pa.array(cells, pa.string()))
            cells = []
    all_cells = pa.concat_arrays([*chunks, pa.array(cells, pa.string())])
    column_cells = [
        pa.chunked_array([all_cells.take(np.arange(position, len(all_cells), len(names)))])
        for position in range(len(names))
    ]
    columns = [
        column if is_numeric[column.position] else replace(column, numbers=None, is_unparsable=None)
        for column in build_columns(
            names, column_cells, options.model_copy(update={"decimal": "."})
        )
    ]
    return Table(columns, len(line_numbers), np.array(line_numbers, np.int64), notices)


def _tokenize_lines(text: memoryview, limits: Limits) -> _Lines:
    """Yield the number and the tokens of each line that is neither blank nor a comment."""
    for line_number, line in enumerate(io.TextIOWrapper(io.BytesIO(text), "utf-8"), 1):
        if len(line) > limits.max_columns:
            limits.reserve("max_job_memory_bytes", 32 * len(line), "The memory for one line")
        tokens = _TOKEN.findall(line)
        if tokens and tokens[-1].startswith("%"):
            tokens.pop()
        if tokens:
            yield line_number, tokens


def _read_header(lines: _Lines, limits: Limits) -> tuple[list[str], list[str], list[bool]]:
    """Return each attribute's name, its value if a sparse row omits it, and if it is numeric."""
    names, defaults, is_numeric = list[str](), list[str](), list[bool]()
    for line_number, (keyword, *tokens) in lines:
        match [keyword.lower(), *tokens]:
            case ["@relation", *_]:
                continue
            case ["@data"] if names:
                return names, defaults, is_numeric
            case ["@attribute", name, "{", *labels, "}"] if labels:
                defaults.append(_unquote_token(labels[0]))
                is_numeric.append(set(map(_unquote_token, labels)) == {"0", "1"})
            case ["@attribute", name, type_name, *_] if type_name.lower().startswith(
                (*_NUMERIC_TYPES, "string", "date")
            ):
                is_numeric.append(type_name.lower().startswith(_NUMERIC_TYPES))
                defaults.append("0" if is_numeric[-1] else "")
            case _:
                raise _build_error(
                    line_number, "is not a numeric, nominal, string or date @attribute"
                )
        names.append(_unquote_token(name))
        enforce_table_shape(limits, 0, len(names))
    raise ParseError("bad_arff", "The ARFF file has no @data line.")


def _expand_row(tokens: list[str], defaults: list[str], line_number: int) -> list[str]:
    """Return one cell per attribute from the tokens of a dense or a sparse row."""
    if len(tokens) > 3 and tokens[-3] == "{":
        raise _build_error(line_number, "has an instance weight. Move it to a weight_column")
    if tokens[0] != "{":
        if len(tokens) != len(defaults):
            raise _build_error(line_number, f"has {len(tokens)} values, not {len(defaults)}")
        return list(map(_unquote_token, tokens))
    if tokens[-1] != "}" or len(tokens) % 2:
        raise _build_error(line_number, "is not a sparse row of index and value pairs")
    cells = defaults.copy()
    for index, value in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not (index.isdecimal() and len(index) < 10 and int(index) < len(cells)):
            raise _build_error(line_number, f"has an index outside 0 to {len(cells) - 1}")
        cells[int(index)] = _unquote_token(value)
    return cells


def _unquote_token(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"""\\(['"\\%])""", r"\1", token[1:].removesuffix(token[0]))


def _build_error(line_number: int, predicate: str) -> ParseError:
    return ParseError("bad_arff", f"Line {line_number} of the ARFF file {predicate}.")
