"""The value type of each option, for parsing options from text (queries, forms and flags)."""

from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from bregma.options.common import Options


@cache
def get_value_types(model: type[Options]) -> dict[str, tuple[int, Any]]:
    """Map each option to its list nesting depth and its element type."""
    return {
        name: _unwrap_annotation(field.annotation) for name, field in model.model_fields.items()
    }


def is_text_type(value_type: Any) -> bool:
    return value_type is str or get_origin(value_type) is Literal


def _unwrap_annotation(annotation: Any, depth: int = 0) -> tuple[int, Any]:
    origin = get_origin(annotation)
    if origin in (Annotated, Union, UnionType, list):
        return _unwrap_annotation(get_args(annotation)[0], depth + (origin is list))
    return depth, annotation
