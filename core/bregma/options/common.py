"""The options that operations share, for JSON, queries, forms, the command line and the library.

An option that applies only sometimes defaults to None, so that a needless value is an error.
"""

import inspect
from collections.abc import Container
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from bregma.errors import InputError
from bregma.options.base import (
    ClosedSchema,
    Double,
    Int64,
    Integers,
    Matrix,
    Names,
    NonNegativeInt,
    Vector,
)
from bregma.options.option_values import DistanceName, Missing, Scale

Seed = Annotated[Int64, Field(ge=0, le=2**63 - 1)]


class Options(ClosedSchema):
    """Base class of the options of every operation."""

    exactly_one_of: ClassVar[tuple[str, ...]] = ()

    def get_set_names(self) -> list[str]:
        """Return the sorted names of the options that are set and not None."""
        return sorted(name for name in self.model_fields_set if getattr(self, name) is not None)

    def find_inapplicable(self) -> dict[str, str]:
        """Map each option that the others exclude to the condition under which it applies."""
        return {}

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        self.reject_options(self.find_inapplicable())
        if self.exactly_one_of and len(self.get_set_values(self.exactly_one_of)) != 1:
            raise InputError(
                "bad_option", f"Give exactly one of {' and '.join(self.exactly_one_of)}."
            )
        return self

    def reject_options(self, conditions: dict[str, str]) -> None:
        """Raise if an option in `conditions` is set. Each value says when its option applies."""
        for name in self.get_set_names():
            if name in conditions:
                excluded = conditions | self.find_inapplicable()
                others = (name for name in self.get_option_names() if name not in excluded)
                raise InputError(
                    "inapplicable_option",
                    f"{name} applies only {conditions[name]}. "
                    f"These options apply here: {', '.join(others)}.",
                )

    def get_set_values(self, names: Container[str]) -> dict[str, Any]:
        """Return the options among `names` that were set, as keyword arguments."""
        return {name: getattr(self, name) for name in self.get_set_names() if name in names}

    @classmethod
    def get_option_names(cls) -> list[str]:
        """Return the option names, those of the most derived class first."""
        annotations_by_class = (inspect.get_annotations(owner) for owner in cls.__mro__)
        names = [
            name
            for annotations in annotations_by_class
            for name in annotations
            if name in cls.model_fields
        ]
        return list(dict.fromkeys([*names, *cls.model_fields]))


class FileOptions(Options):
    """Options for parsing a file, which override format detection."""

    delimiter: Annotated[str, Field(pattern=r"^([\t -!#-~]|tab)$")] | None = None
    """The character between a text file's cells, or `tab`. Detected from the file if left out."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator; the other of the two may group thousands. Detected from the cells."""
    encoding: Annotated[str, Field(pattern=r"^[\w-]{1,30}$")] | None = None
    """A text file's encoding, if it is not UTF-8, UTF-16 with a byte-order mark or Windows-1252."""
    sheet: str | None = None
    """The workbook's sheet to read."""
    header_row: NonNegativeInt | None = None
    """The line, from 1, that names the columns; 0 if none does. Detected from the file."""
    footer_rows: NonNegativeInt | None = None
    """The number of non-empty final lines to skip. By default, totals and notes are detected."""


class RowOptions(FileOptions):
    """Options for the ids and the missing values of any input."""

    id_column: str | None = None
    """The column to return in `ids`. By default, a unique column named like an id."""
    missing: Missing | None = None
    """`auto` (the default) imputes scattered blanks; or `skip` rows, use the `mean`, or fail."""
    missing_values: Annotated[Names, Field(max_length=100)] | None = None
    """Cells that mean "missing" besides blanks, NA, ? and the like; for example -200."""


class FeatureOptions(RowOptions):
    """Options for selecting, weighting and scaling features."""

    columns: Annotated[Names, Field(min_length=1)] | None = None
    """The table's columns to use as features. By default, the measurements and booleans."""
    ignore_columns: Names | None = None
    """Columns to leave out."""
    categorical: Names | None = None
    """Columns to use as one 0/1 feature per distinct value."""
    weight_column: str | None = None
    """The column that holds the rows' weights."""
    weights: Vector | None = None
    """One weight per row. Weight 3 acts as three copies."""
    scale: Scale = "auto"
    """`auto` standardizes a table's columns unless they share a unit, and leaves a matrix as is."""

    def find_inapplicable(self) -> dict[str, str]:
        return {"weights": "without weight_column"} if self.weight_column is not None else {}


class DistanceOptions(FeatureOptions):
    """The distance and its parameters."""

    distance: DistanceName | None = None
    """`euclidean` by default, but `tanimoto` for fingerprints, unless the method needs means."""
    p: Annotated[Double, Field(ge=1)] | None = None
    """The exponent of `minkowski`; 2 by default."""
    alpha: Annotated[Double, Field(ge=2, le=100)] | None = None
    """The exponent of `norm_like`; 3 by default."""
    precision: Matrix | None = None
    """The matrix of `mahalanobis`; the inverse covariance by default."""
    smoothing: Annotated[Double, Field(ge=0)] | None = None
    """Added to every cell, after scaling; 0 by default."""

    def find_inapplicable(self) -> dict[str, str]:
        return super().find_inapplicable() | {
            name: f"to distance={distance}"
            for name, distance in _DISTANCE_BY_OPTION.items()
            if distance != self.distance
        }


class ScoringOptions(DistanceOptions):
    """The options shared by `/cluster` and `/evaluate`."""

    seed: Seed = 0
    """The same request with the same seed gives the same result."""
    reference_labels: Integers | None = None
    """True classes, one per row, for `adjusted_rand` and `normalized_mutual_information`."""
    reference_column: str | None = None
    """The column that holds the true classes, as numbers or text."""

    def find_inapplicable(self) -> dict[str, str]:
        names = () if self.reference_column is None else ("reference_labels",)
        return super().find_inapplicable() | dict.fromkeys(names, "without reference_column")


_DISTANCE_BY_OPTION = {"p": "minkowski", "alpha": "norm_like", "precision": "mahalanobis"}
