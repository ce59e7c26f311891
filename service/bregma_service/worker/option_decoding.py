"""Decoding of options given as text in a query, a form or a command line."""

from collections.abc import Iterable
from typing import Any

from bregma.errors import quote_value
from bregma.inputs.json_parser import parse_json
from bregma.limits import Limits
from bregma.options.common import Options
from bregma.options.validation import build_unknown_option_error
from bregma.options.value_types import get_value_types, is_text_type
from bregma_service.schemas.problems import ProblemError

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def decode_text_options(
    model: type[Options], pairs: Iterable[tuple[str, str]], limits: Limits
) -> dict[str, Any]:
    """Convert (name, text) `pairs` to JSON values. A list repeats its name, or is JSON text."""
    fields: dict[str, Any] = {}
    types = get_value_types(model)
    for name, text in pairs:
        if name not in types:
            raise build_unknown_option_error(model, name)
        depth, item_type = types[name]
        if depth == 1 and (is_text_type(item_type) or not text.startswith("[")):
            fields.setdefault(name, []).append(
                text if is_text_type(item_type) else _parse_number(text)
            )
        elif name in fields:
            raise build_duplicate_option_error(name)
        elif depth or (text.startswith("{") and not is_text_type(item_type)):
            fields[name] = parse_json(text.encode(errors="replace"), limits, name)
        elif item_type is bool:
            fields[name] = _BOOLEANS.get(text.lower(), text)
        else:
            fields[name] = text if is_text_type(item_type) else _parse_number(text)
    return fields


def build_duplicate_option_error(name: str) -> ProblemError:
    return ProblemError(422, "bad_option", f"{quote_value(name)} is given twice; give it once.")


def _parse_number(text: str) -> Any:
    """Parse `text` as an int or float, or return it unchanged for validation to reject."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return text
