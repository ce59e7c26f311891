"""Strict JSON parsing, with large lists of numbers parsed directly into NumPy arrays.

An object is parsed field by field: `json_numbers` parses the lists requested as arrays, and orjson
the rest. Invalid text is passed whole to orjson, which reports the error's location.
"""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from bregma.data.buffers import Buffer, count_byte
from bregma.errors import InputError, ParseError, quote_value
from bregma.inputs.float_parser import ByteArray
from bregma.inputs.json_numbers import parse_number_array
from bregma.limits import Limits
from bregma.runtime.jit import kernel

type ArrayFields = bool | Mapping[str, ArrayFields]
"""Whether to parse a list of numbers as an array; for an object, this setting per field."""

_SPACE = rb"[ \t\n\r]*+"
_match_space = re.compile(_SPACE).match
_match_key = re.compile(rb'%s("[^"]*+")%s:%s' % (_SPACE, _SPACE, _SPACE)).match
_NOT_FINITE = re.compile(r"-?(NaN|Infinity|[\d.]+[eE]\+?\d{3,}|\d{309,})", re.IGNORECASE)
_QUOTE, _BACKSLASH, _COMMA, _OPEN_BRACE, _CLOSE_BRACE = b'"\\,{}'
_MAX_FIELDS = 200
_BYTES_PER_TOKEN = {b",": 72, b":": 60, b"[": 80}
_MEMORY_SUBJECT = "The estimated memory to parse the JSON"


class _FallbackError(ValueError):
    """The text cannot be parsed field by field."""


def parse_json(buffer: Buffer, limits: Limits, subject: str, arrays: ArrayFields = False) -> Any:
    """Parse the JSON text in `buffer`. `subject` names it in error messages."""
    text = memoryview(buffer).toreadonly()
    if bytes(text[:3]) == codecs.BOM_UTF8:
        text = text[3:]
    parser = _Parser(text, limits)
    with suppress(_FallbackError, orjson.JSONDecodeError):
        value, end = parser.parse_value(parser.skip_whitespace(0), arrays, 0)
        if parser.skip_whitespace(end) == len(text):
            return value
    try:
        return _Parser(text, limits).parse_with_orjson(0, 0, len(text))[0]
    except orjson.JSONDecodeError as error:
        raise _translate_decode_error(error, subject) from None


class _Parser:
    """Recursive parser. Each `parse_*` method returns a value and its end offset."""

    def __init__(self, text: memoryview, limits: Limits) -> None:
        self._text, self._bytes, self._limits = text, np.frombuffer(text, np.uint8), limits
        self._reserved_bytes = 0

    def skip_whitespace(self, offset: int) -> int:
        space = _match_space(self._text, offset)
        assert space
        return space.end()

    def parse_value(self, offset: int, arrays: ArrayFields, depth: int) -> tuple[Any, int]:
        opening = bytes(self._text[offset : offset + 1])
        if opening == b"{" and not isinstance(arrays, bool):
            return self._parse_object(offset, arrays, depth + 1)
        if opening == b"[" and arrays is not False:
            return parse_number_array(
                self._bytes, offset, self._reserve_bytes
            ) or self.parse_with_orjson(offset, depth)
        return self.parse_with_orjson(offset, depth)

    def parse_with_orjson(self, offset: int, depth: int, stop: int = 0) -> tuple[Any, int]:
        end, nesting = _scan_value(self._bytes, offset)
        self._limits.enforce("max_nesting", depth + nesting, "The depth of nesting in the JSON")
        text = self._text[offset : stop or end]
        # Tokens are counted only if the worst case could exceed the memory limit.
        if len(self._text) * max(_BYTES_PER_TOKEN.values()) / 2 > self._limits.max_job_memory_bytes:
            token_bytes = sum(
                cost * count_byte(text, token) for token, cost in _BYTES_PER_TOKEN.items()
            )
            self._reserve_bytes(2 * len(text) + token_bytes)
        return orjson.loads(text), end

    def _parse_object(
        self, offset: int, arrays: Mapping[str, ArrayFields], depth: int
    ) -> tuple[Any, int]:
        fields: dict[str, Any] = {}
        while len(fields) < _MAX_FIELDS and (key_match := _match_key(self._text, offset + 1)):
            name = orjson.loads(key_match[1])
            if name in fields:
                raise InputError("bad_option", f"The field {quote_value(name)} is given twice.")
            fields[name], offset = self.parse_value(key_match.end(), arrays.get(name, False), depth)
            offset = self.skip_whitespace(offset)
            if (token := bytes(self._text[offset : offset + 1])) == b"}":
                return fields, offset + 1
            if token != b",":
                break
        raise _FallbackError

    def _reserve_bytes(self, byte_count: int) -> None:
        self._reserved_bytes += byte_count
        self._limits.reserve("max_job_memory_bytes", self._reserved_bytes, _MEMORY_SUBJECT)


@kernel
def _scan_value(text: ByteArray, offset: int) -> tuple[int, int]:
    """Return the end offset and the nesting depth of the value at `offset`, assumed valid."""
    depth = max_depth = 0
    while offset < len(text):
        byte = text[offset]
        if byte == _QUOTE:
            offset += 1
            while offset < len(text) and text[offset] != _QUOTE:
                offset += 2 if text[offset] == _BACKSLASH else 1
        elif byte | 0x20 == _OPEN_BRACE:  # A square bracket differs in that bit alone.
            depth += 1
            max_depth = max(max_depth, depth)
        elif depth == 0 and (byte == _COMMA or byte | 0x20 == _CLOSE_BRACE):
            break
        elif byte | 0x20 == _CLOSE_BRACE:
            depth -= 1
        offset += 1
    return min(offset, len(text)), max_depth


def _translate_decode_error(error: orjson.JSONDecodeError, subject: str) -> InputError:
    offset = error.pos
    number = _NOT_FINITE.match(error.doc, offset - (error.doc[offset - 1 : offset] == "-"))
    if not number:
        location = f"line {error.lineno}, column {error.colno}"
        return ParseError("bad_json", f"{subject} is not valid JSON at {location}: {error.msg}.")
    detail = f"{quote_value(number[0])} is not a finite number. Write null for a missing cell."
    key_end = error.doc.rfind('"', 0, offset) + 1
    rows_before = error.doc.count("[", key_end, offset) - 2
    if not error.doc.endswith('"data"', 0, key_end) or rows_before < 0:
        return InputError("not_finite", f"At character {offset:,}: {detail}")
    column = error.doc.count(",", error.doc.rfind("[", 0, offset), offset)
    return InputError("not_finite", detail, rows_before, column)
