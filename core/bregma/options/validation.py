"""Validation of options, with errors that name the option and the remedy."""

import difflib
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from bregma.errors import InputError, quote_value
from bregma.options.common import Options
from bregma.options.value_types import get_value_types


def validate_options[OptionsType: Options](
    model: type[OptionsType], fields: dict[str, Any], input_names: Sequence[str] = ()
) -> OptionsType:
    """Validate the JSON values `fields` as `model`. A null value counts as unset."""
    value_types = get_value_types(model)
    for name in fields:
        if name not in value_types:
            raise build_unknown_option_error(model, name, input_names)
    try:
        return model.model_validate(
            {name: value for name, value in fields.items() if value is not None}
        )
    except ValidationError as error:
        first_error = error.errors(include_url=False)[0]
    if isinstance(cause := first_error.get("ctx", {}).get("error"), InputError):
        raise cause
    name, keys = str(first_error["loc"][0]), first_error["loc"][1:]
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:60]}" for key in keys)
    actual = (
        "" if first_error["type"] == "missing" else f"; got {quote_value(first_error['input'])}"
    )
    code = "bad_model" if name == "model" else "bad_option"
    raise InputError(code, f"{name}{path}: {first_error['msg'][:400]}{actual}.")


def build_unknown_option_error(
    model: type[Options], name: str, input_names: Sequence[str] = ()
) -> InputError:
    names = model.get_option_names()
    matches = difflib.get_close_matches(name[:60], [*names, *input_names], 1)
    suggestion = f" Did you mean {matches[0]}?" if matches else ""
    detail = (
        f"{quote_value(name)} is not an option.{suggestion} The options are {', '.join(names)}."
    )
    input_hint = f" The input is one of {', '.join(input_names)}." if input_names else ""
    return InputError("unknown_option", detail + input_hint)
