"""The base types of every schema, annotated so that generated clients keep full precision."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _convert_integral_float(value: object) -> object:
    """JSON Schema counts a number with no fractional part, such as 2.0, as an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _convert_integral_floats(values: object) -> object:
    if isinstance(values, list) and float in set(map(type, values)):
        return list(map(_convert_integral_float, values))
    return values


Double = Annotated[float, Field(allow_inf_nan=False, json_schema_extra={"format": "double"})]
_StrictInt64 = Annotated[int, Field(json_schema_extra={"format": "int64"})]
Int64 = Annotated[_StrictInt64, BeforeValidator(_convert_integral_float)]
Count = Annotated[Int64, Field(ge=1, le=2**53)]
NonNegativeInt = Annotated[Int64, Field(ge=0, le=2**53)]

# Without fail_fast a million invalid elements would produce a million errors.
Vector = Annotated[list[Double], Field(fail_fast=True)]
Matrix = Annotated[list[Vector], Field(fail_fast=True)]
# One conversion for the list, since a Python call for each label would dominate validation.
Integers = Annotated[
    list[_StrictInt64], Field(fail_fast=True), BeforeValidator(_convert_integral_floats)
]
Names = Annotated[list[str], Field(fail_fast=True)]


class Schema(BaseModel):
    """A JSON object without type coercion: "3" is not a number, and true is not 1."""

    model_config = ConfigDict(
        strict=True, frozen=True, use_attribute_docstrings=True, defer_build=True
    )


class ClosedSchema(Schema):
    """A request object, in which an unknown field is an error."""

    model_config = ConfigDict(extra="forbid")
