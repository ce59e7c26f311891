"""Parallel parsing of a JSON vector or matrix of numbers directly into an array.

The number of preceding commas gives a value's index, and the index determines the brackets around
it. So blocks of the text are first counted, and then parsed, independently.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.inputs.float_parser import ByteArray, get_byte, parse_number
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.threads import map_items

_BLOCK_BYTES = 1 << 18
_STRIDE = 128
_OPEN_BRACKET, _CLOSE_BRACKET, _COMMA, _QUOTE, _CLOSE_BRACE = b'[],"}'
_SPACE, _TAB, _LINE_FEED, _RETURN = b" \t\n\r"


def parse_number_array(
    text: ByteArray, start: int, reserve_bytes: Callable[[int], None]
) -> tuple[FloatArray, int] | None:
    """Return the array that starts at `start` and its end offset, or None if it is not one.

    `null` becomes NaN. `reserve_bytes` is called with the array's size before it is allocated.
    """
    block_offsets = range(start, len(text), _BLOCK_BYTES)
    comma_counts, end = _count_commas_by_block(text, block_offsets)
    # If a key follows, the last comma belongs to the enclosing object.
    value_count = sum(comma_counts) + (end == len(text) or text.item(end) != _QUOTE)
    column_count = _count_columns(text, start, end)
    if not value_count or value_count % max(column_count, 1):
        return None
    reserve_bytes(8 * value_count)
    values = np.empty(value_count)
    # A block parses the values that follow its commas; the first block also parses value 0.
    start_indices = [
        0,
        *(min(comma_count + 1, value_count) for comma_count in accumulate(comma_counts)),
    ]
    ends = map_items(
        lambda block: _parse_block(
            text,
            block_offsets[block],
            values,
            start_indices[block],
            start_indices[block + 1],
            column_count,
        ),
        [
            block
            for block in range(len(comma_counts))
            if start_indices[block] < start_indices[block + 1]
        ],
    )
    return (
        None
        if min(ends) < 0
        else (values.reshape(-1, column_count) if column_count else values, ends[-1])
    )


def _count_commas_by_block(text: ByteArray, block_offsets: range) -> tuple[list[int], int]:
    """Return the comma count per block up to the next key or closing brace, and its offset."""
    comma_counts = []
    for comma_count, end in map_items(
        lambda offset: _scan_block(text, offset, offset + _BLOCK_BYTES, _CLOSE_BRACE), block_offsets
    ):
        comma_counts.append(comma_count)
        if end < block_offsets.start + len(comma_counts) * _BLOCK_BYTES:
            break
    return comma_counts, end


@inlined
def _count_commas(text: ByteArray, offset: int, stop: int, terminator: int) -> tuple[int, int]:
    stop, comma_count, terminator_byte = min(stop, len(text)), 0, np.uint8(terminator)
    while offset + _STRIDE <= stop:
        stride_comma_count, has_terminator = np.uint8(0), np.uint8(0)
        for lane in range(_STRIDE):  # No early exit or wide sum, so this loop is vectorized.
            byte = text[np.uint64(offset + lane)]
            stride_comma_count = np.uint8(stride_comma_count + (byte == _COMMA))
            has_terminator = np.uint8(has_terminator | (byte == terminator_byte) | (byte == _QUOTE))
        if has_terminator:
            break
        offset, comma_count = offset + _STRIDE, comma_count + int(stride_comma_count)
    while offset < stop and text[offset] != terminator_byte and text[offset] != _QUOTE:
        offset, comma_count = offset + 1, comma_count + (text[offset] == _COMMA)
    return comma_count, offset


@kernel
def _scan_block(text: ByteArray, start: int, stop: int, terminator: int) -> tuple[int, int]:
    """Count the commas up to `terminator` or a quotation mark. Also return the end offset."""
    return _count_commas(text, start, stop, terminator)


@kernel
def _count_columns(text: ByteArray, start: int, stop: int) -> int:
    """Return the length of the first row, or 0 for a flat list."""
    if get_byte(text, _skip_whitespace(text, start + 1)) != _OPEN_BRACKET:
        return 0
    return _count_commas(text, start, stop, _CLOSE_BRACKET)[0] + 1


@inlined
def _skip_whitespace(text: ByteArray, offset: int) -> int:
    byte = get_byte(text, offset)
    while byte <= _SPACE and byte in (_SPACE, _TAB, _LINE_FEED, _RETURN):
        offset += 1
        byte = get_byte(text, offset)
    return offset


@kernel
def _parse_block(
    text: ByteArray, offset: int, values: FloatArray, start_index: int, stop: int, column_count: int
) -> int:
    """Parse `values[start_index:stop]` from a block. Return the end offset, or -1 if invalid."""
    while start_index and text[offset] != _COMMA:
        offset += 1
    column = start_index % column_count if column_count else -1
    for value_index in range(start_index, stop):
        offset = _skip_whitespace(text, offset + 1)
        if column == 0:
            if get_byte(text, offset) != _OPEN_BRACKET:
                return -1
            offset = _skip_whitespace(text, offset + 1)
        values[np.uint64(value_index)], offset = parse_number(text, offset)
        if offset < 0:
            return -1
        offset = _skip_whitespace(text, offset)
        column += column_count > 0
        if column == column_count:
            if get_byte(text, offset) != _CLOSE_BRACKET:
                return -1
            offset, column = _skip_whitespace(text, offset + 1), 0
        if get_byte(text, offset) != (_COMMA if value_index + 1 < len(values) else _CLOSE_BRACKET):
            return -1
    return offset + 1
