"""Decoding of columns whose cells encode vectors: printed lists, bit strings and Spark vectors."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregma.limits import Limits
from bregma.options.common import FeatureOptions, RowOptions
from bregma.tables.number_parsing import replace_missing_with_null
from bregma.tables.sparse_vectors import (
    SPARSE_VECTOR_TEXT,
    convert_spark_vectors,
    is_spark_vector_type,
    parse_sparse_vectors,
)
from bregma.tables.string_arrays import get_data_bytes
from bregma.tables.table import Column, Table, normalize_name
from bregma.tables.type_inference import get_missing_tokens

_SAMPLE_SIZE = 8
_PUNCTUATION = b"[](){},;|"
_SEPARATOR = r"[\[\](){},;|\s]"
_NUMBER = r"(?:[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|NaN)"
_VECTOR = rf"^{_SEPARATOR}*{_NUMBER}(?:{_SEPARATOR}+{_NUMBER})*{_SEPARATOR}*$"
# Constructors, their keyword arguments and quotation marks, as Python, R and SQL print them.
_DECORATION = (
    r"\b(?:(?:np|numpy)\.\w+|Decimal|array|ARRAY|tensor|DenseVector|list|c)\b"
    r"""|\b(?:dtype|device|shape|grad_fn|requires_grad)=.*|['"]"""
)
_NULL = r"\b(?:None|NULL|null|NA)\b"
_ELLIPSIS = r"\.\.\.|…"
_MIN_BARE_FRACTIONS, _MIN_BARE_INTEGERS = 3, 16
# No measurement has 16 digits that are all 0 or 1. Shorter strings need a leading zero.
_MIN_BITS, _MIN_ZERO_PADDED_BITS = 16, 8
_FINGERPRINT_NAME = re.compile(
    r"fingerprint|[ef]cfp|morgan|maccs|(?<![a-z])(fp|bits|[adpw]_?hash|simhash)(?![a-z])"
)


def decode_vector_columns(table: Table, options: RowOptions, limits: Limits) -> Table:
    """Convert each column of `table` that encodes vectors to a column of lists."""
    missing_tokens = get_missing_tokens(options)
    columns = []
    for column in table.columns:
        if column.is_text and column.uncomputed_row is None:
            column = _decode_text_column(column, missing_tokens, options, limits)
        elif column.numbers is None and is_spark_vector_type(column.cells.type):
            column = replace(column, cells=convert_spark_vectors(column, limits))
        columns.append(column)
    return replace(table, columns=columns)


def are_bit_strings(cells: Collection[str]) -> bool:
    """Whether `cells` are strings of 0 and 1 that cannot be ordinary numbers."""
    is_zero_padded = any(cell.startswith("0") for cell in cells)
    min_length = _MIN_ZERO_PADDED_BITS if is_zero_padded else _MIN_BITS
    return bool(cells) and all(len(cell) >= min_length and not cell.strip("01") for cell in cells)


def _decode_text_column(
    column: Column, missing_tokens: frozenset[str], options: RowOptions, limits: Limits
) -> Column:
    sample = _take_present_cells(column.cells, missing_tokens)
    if not sample:
        return column
    is_sparse = any(map(SPARSE_VECTOR_TEXT.fullmatch, sample))
    bits_per_digit = _detect_bits_per_digit(column.name, sample)
    if not (is_sparse or bits_per_digit or (column.numbers is None and _are_lists(sample))):
        return column
    text = replace_missing_with_null(column.cells, missing_tokens)
    if bits_per_digit:
        vectors = _parse_bits(text, bits_per_digit, limits)
    elif (row := _find_truncated_row(text)) >= 0:
        if not _is_selected(column, options):
            return column
        detail = (
            "The vector was truncated with '...' when it was printed, so most of its numbers are "
            "not in the file. Export it again as Parquet, or convert each vector with .tolist() "
            "first. To exclude the column, name it in ignore_columns."
        )
        raise column.build_error("truncated_vector", detail, row)
    elif is_sparse:
        vectors = convert_spark_vectors(replace(column, cells=parse_sparse_vectors(text)), limits)
    else:
        vectors = _parse_lists(text, sample)
    if vectors is None:
        return column
    return replace(
        column,
        cells=vectors,
        source_cells=column.cells if column.source_cells is None else column.source_cells,
        numbers=None,
        is_unparsable=None,
        ambiguous_cell=None,
    )


def _take_present_cells(text: pa.ChunkedArray, missing_tokens: frozenset[str]) -> list[str]:
    """Return the first cells of `text` that are not missing."""
    cells = text[:_SAMPLE_SIZE].to_pylist()
    if present_cells := [cell for cell in cells if cell and cell not in missing_tokens]:
        return present_cells
    present_text = replace_missing_with_null(text, missing_tokens).drop_null()
    return list(present_text[:_SAMPLE_SIZE].to_pylist())


def _is_selected(column: Column, options: RowOptions) -> bool:
    """Whether `options` leave `column` among the candidate features of a fit."""
    if not isinstance(options, FeatureOptions):
        return False
    name = normalize_name(column.name)
    return name not in map(normalize_name, options.ignore_columns or ()) and (
        not options.columns or name in map(normalize_name, options.columns)
    )


def _find_truncated_row(text: pa.ChunkedArray) -> int:
    return int(pc.index(pc.match_substring_regex(text, _ELLIPSIS), True).as_py())


def _are_lists(sample: list[str]) -> bool:
    """Whether most cells are lists of numbers. Lists of differing lengths are tags or the like."""
    lengths = [length for length in map(_count_elements, sample) if length >= 2]
    is_truncated = any(re.search(_ELLIPSIS, cell) for cell in sample)
    return 2 * len(lengths) > len(sample) and (len(set(lengths)) == 1 or is_truncated)


def _count_elements(cell: str) -> int:
    """Count the numbers in a printed list; 0 if `cell` is not one."""
    if not re.search(r"[,;|\s]", cell):
        return 0
    undecorated = re.sub(_DECORATION, "", cell)
    is_truncated = re.search(_ELLIPSIS, cell) is not None
    # Truncation at a fixed width can end a cell in the middle of a number.
    text = re.sub(rf"(?:{_NULL}|[-+]?\.?(?:{_ELLIPSIS}))", " 0 ", undecorated)
    if not re.match(_VECTOR, text):
        return 0
    elements = re.findall(_NUMBER, text)
    if undecorated[:1] in "[({":
        # An interval such as (0, 10] or a telephone number such as (555) 010 is not a list.
        is_closed = undecorated[:1] + undecorated[-1:] in ("[]", "()", "{}")
        return len(elements) if is_closed or is_truncated or "=" in cell else 0
    has_fractions = 2 * sum("." in element for element in elements) > len(elements)
    min_length = _MIN_BARE_FRACTIONS if has_fractions else _MIN_BARE_INTEGERS
    return len(elements) if len(elements) >= min_length else 0


def _parse_lists(text: pa.ChunkedArray, sample: list[str]) -> pa.ChunkedArray:
    if any(re.search(_DECORATION, cell) for cell in sample):
        text = pc.replace_substring_regex(text, _DECORATION, "")
    if all(";" in cell and "." not in cell for cell in sample):
        text = pc.replace_substring(text, ",", ".")
    is_valid = pc.match_substring_regex(text, _VECTOR)
    if not pc.all(is_valid).as_py():
        text = pc.replace_substring_regex(text, _NULL, "nan")
        # An invalid cell becomes a vector of length 1, which is rejected if the column is used.
        text = pc.if_else(pc.match_substring_regex(text, _VECTOR), text, "0")
    spaced_text = pa.chunked_array(map(_replace_punctuation, text.chunks), pa.string())
    elements = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced_text))
    return pc.cast(elements, pa.large_list(pa.float64()))


def _replace_punctuation(chunk: pa.Array) -> pa.Array:
    """Replace each bracket and separator in `chunk` with a space."""
    validity, offsets, data = chunk.buffers()
    spaced_data = bytes(data or b"").translate(
        bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
    )
    buffers = [validity, offsets, pa.py_buffer(spaced_data)]
    return pa.Array.from_buffers(pa.string(), len(chunk), buffers, offset=chunk.offset)


def _detect_bits_per_digit(name: str, sample: list[str]) -> int:
    """Return 1 for bit strings, 4 for hexadecimal fingerprints, and otherwise 0.

    Only the column's name distinguishes a hexadecimal fingerprint from a hash used as an id.
    """
    if are_bit_strings(sample):
        return 1
    is_hexadecimal = all(re.fullmatch(r"(0x|\\x)?[0-9a-fA-F]{16,}", cell) for cell in sample)
    return 4 if is_hexadecimal and _FINGERPRINT_NAME.search(name.lower()) else 0


def _parse_bits(
    text: pa.ChunkedArray, bits_per_digit: int, limits: Limits
) -> pa.ChunkedArray | None:
    """Convert digit strings to lists of 0 and 1. Return None if a cell has other characters."""
    if bits_per_digit == 4:
        text = pc.replace_substring_regex(text, r"^(0x|\\x)", "")
    pattern = "^[01]+$" if bits_per_digit == 1 else "^[0-9a-fA-F]+$"
    if not pc.all(pc.match_substring_regex(text, pattern)).as_py():
        return None
    limits.reserve("max_job_memory_bytes", 8 * text.nbytes, "The memory for the fingerprints")
    cells = pa.concat_arrays(text.fill_null("").chunks)
    offsets = np.append(0, np.cumsum(pc.binary_length(cells).to_numpy(), dtype=np.int64))
    characters = get_data_bytes(cells)[: offsets[-1]]
    # In ASCII, the low four bits of a digit are its value, and those of a letter are 9 less.
    digits = (characters & 15) + 9 * (characters >> 6)
    bits = digits[:, None] >> np.arange(bits_per_digit, dtype=np.uint8)[::-1] & 1
    is_null = pa.array(text.is_null().to_numpy())
    lists = pa.LargeListArray.from_arrays(offsets * bits_per_digit, bits.ravel(), mask=is_null)
    return pa.chunked_array([lists])
