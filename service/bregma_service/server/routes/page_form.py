"""The page's controls, one for each field of the options model."""

from dataclasses import dataclass
from typing import get_args

from bregma.options.common import FeatureOptions, FileOptions
from bregma.options.methods import get_applicable_methods
from bregma.options.operations import ClusterOptions
from bregma.options.stored_formats import ModelDocument
from bregma.options.value_types import get_value_types, is_text_type

_PRIMARY_OPTIONS = ("method", "k", "scale", "distance", "linkage")
_SECTIONS = ("Columns and rows", "Fine tuning", "Reading the file")
# For each value type: the control for a scalar, and the control for a list.
_CONTROL_KINDS = {
    "choice": ("choice", "choices"),
    "text": ("text", "lines"),
    "number": ("number", "json"),
}


@dataclass(frozen=True)
class Control:
    name: str
    kind: str
    choices: tuple[str, ...]
    default: str
    description: list[str]
    """Alternating plain text and code spans."""
    methods: tuple[str, ...]


def build_form_sections() -> dict[str, list[Control]]:
    """Group the controls by heading. The first section has none, and is always open."""
    sections: dict[str, list[Control]] = {heading: [] for heading in ("", *_SECTIONS)}
    for name in dict.fromkeys((*_PRIMARY_OPTIONS, *ClusterOptions.get_option_names())):
        sections[_get_heading(name)].append(_build_control(name))
    return sections


def _get_heading(name: str) -> str:
    columns_heading, tuning_heading, file_heading = _SECTIONS
    if name in _PRIMARY_OPTIONS:
        return ""
    if name in FileOptions.model_fields:
        return file_heading
    return columns_heading if name in FeatureOptions.model_fields else tuning_heading


def _build_control(name: str) -> Control:
    field = ClusterOptions.model_fields[name]
    depth, item_type = get_value_types(ClusterOptions)[name]
    choices = get_args(item_type) if is_text_type(item_type) else ()
    scalar_kind, list_kind = _CONTROL_KINDS[
        "choice" if choices else "text" if is_text_type(item_type) else "number"
    ]
    if item_type is ModelDocument:
        scalar_kind = "json"
    elif item_type is bool:
        scalar_kind, choices = "boolean", ("true", "false")
    default = "" if field.default is None else str(field.default)
    description = (field.description or "").split("`")
    return Control(
        name,
        list_kind if depth else scalar_kind,
        choices,
        default,
        description,
        get_applicable_methods(name),
    )
