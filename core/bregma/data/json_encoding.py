"""Strict JSON encoding, directly from arrays. A non-finite number becomes null."""

from typing import Any

import numpy as np
import orjson


def encode_json(value: Any) -> bytes:
    return orjson.dumps(value, _make_contiguous, orjson.OPT_SERIALIZE_NUMPY)


def _make_contiguous(value: object) -> object:
    """Convert an array that orjson cannot serialize because it is not C-contiguous."""
    if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
        return np.ascontiguousarray(value)
    raise TypeError
