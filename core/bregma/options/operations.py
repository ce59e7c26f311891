"""The options of each operation."""

from functools import cache
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from bregma.errors import InputError
from bregma.options.base import Count, Double, Integers, Matrix
from bregma.options.common import DistanceOptions, Options, RowOptions, ScoringOptions, Seed
from bregma.options.methods import (
    COMMON_EXTRAS,
    METHODS,
    Extra,
    Method,
    RegisteredMethods,
    get_applicable_methods,
)
from bregma.options.option_values import ScoreExtra
from bregma.options.stored_formats import ModelDocument

ExcludedField = Literal[
    "centers",
    "labels",
    "ids",
    "metrics",
    "tree",
    "k_scores",
    "skipped_rows",
    "columns",
    "ignored_columns",
]
_METRIC_REQUESTS = (
    "silhouette",
    "pairwise",
    "scatter_matrices",
    "reference_labels",
    "reference_column",
)


class ClusterOptions(RegisteredMethods, ScoringOptions):
    """The options of `/cluster`."""

    # Not nullable in the specification, so that generated clients keep the name of its enum.
    method: Method | SkipJsonSchema[None] = None
    """The clustering method. The default depends on the input and on the other options."""
    include: Annotated[list[Extra], Field(fail_fast=True)] | None = None
    """Optional parts of the result, which cost time or space."""
    exclude: Annotated[list[ExcludedField], Field(fail_fast=True)] | None = None
    """Parts of the result to omit."""
    transpose: bool | None = None
    """If true, clusters the columns instead of the rows. A table's column names become `ids`."""
    model: ModelDocument | None = None
    """A model to retrain. Its columns, preprocessing, distance and cluster numbers are retained."""

    def find_inapplicable(self) -> dict[str, str]:
        conditions = super().find_inapplicable()
        if self.model:
            names = ("initial_centers", "k_min", "k_max", "precision")
            conditions |= dict.fromkeys(names, "without model")
        if self.transpose:
            names = ("model", "categorical", "weight_column", "reference_column")
            conditions |= dict.fromkeys(names, "without transpose")
        return conditions

    @model_validator(mode="after")
    def _check_output_options(self) -> Self:
        if self.transpose and "input" in (self.include or ()):
            detail = "include=input labels rows, but transpose labels columns. Omit one of them."
            raise InputError("inapplicable_option", detail)
        if "metrics" in (self.exclude or ()):
            for name in (*(self.include or ()), *self.get_set_names()):
                if name in _METRIC_REQUESTS:
                    detail = f"{name} adds to metrics, which exclude omits. Remove one of them."
                    raise InputError("inapplicable_option", detail)
        return self

    def resolve_method(self, input_name: str) -> str:
        """Return the method for an input of format `input_name`, if all set options apply to it."""
        if input_name == "source" and self.trim is not None:
            detail = "trim does not apply to source. Upload the rows, or use order=0.5 instead."
            raise InputError("inapplicable_option", detail)
        if input_name == "source" and self.get_set_values(("min_size", "max_size")):
            detail = "min_size and max_size do not apply to source. Upload the rows, or omit them."
            raise InputError("inapplicable_option", detail)
        if input_name == "source" and (
            self.model or self.transpose or "input" in (self.include or ())
        ):
            raise InputError(
                "inapplicable_option",
                "model, transpose and include=input do not apply to source. Upload the rows, or "
                "send an earlier result's centers as initial_centers.",
            )
        method = self.method or self._select_default_method(input_name)
        self.reject_options(_find_foreign_options(method))
        extras = (*COMMON_EXTRAS, *METHODS[method].spec.extras)
        for extra in self.include or ():
            if extra not in extras:
                raise InputError(
                    "inapplicable_option",
                    f"include={extra} applies only to "
                    f"method={' or '.join(get_applicable_methods(extra))}. "
                    f"With {method}, include takes {', '.join(extras)}.",
                )
        return method

    def _select_default_method(self, input_name: str) -> str:
        """Return `auto`, unless k is given or the request needs another method."""
        if not (
            self.k
            or self.model
            or input_name == "source"
            or self.distance not in (None, *METHODS["auto"].spec.distances)
            or _find_foreign_options("auto").keys() & self.get_set_names()
            or any("auto" not in get_applicable_methods(extra) for extra in self.include or ())
        ):
            return "auto"
        is_tanimoto = input_name == "fingerprints" and self.distance in (None, "tanimoto")
        return "agglomerative" if is_tanimoto or input_name == "distances" else "kmeans"


@cache
def _find_foreign_options(method: str) -> dict[str, str]:
    """Map each option of another method to the condition under which it applies."""
    return {
        name: f"to method={' or '.join(get_applicable_methods(name))}"
        for name in RegisteredMethods.model_fields.keys() - METHODS[method].model_fields.keys()
    }


class EvaluateOptions(ScoringOptions):
    """The options of `/evaluate`."""

    exactly_one_of = ("labels", "label_column")

    labels: Integers | None = None
    """Each row's cluster. A row labeled -1 is excluded."""
    label_column: str | None = None
    """The column that holds each row's cluster, as numbers or text, in place of `labels`."""
    include: Annotated[list[ScoreExtra], Field(fail_fast=True)] | None = None
    """Scores that cost time or space."""


class AssignOptions(RowOptions):
    """The options of `/assign`. Those for missing cells default to the model's."""

    model: ModelDocument
    """The field `model` of a `/cluster` response."""
    include: Annotated[list[Literal["input"]], Field(fail_fast=True)] | None = None
    """`input` adds the table as sent, as CSV with a `cluster` column."""


class CutOptions(Options):
    """The options of `/cut`."""

    exactly_one_of = ("k", "height")

    k: Count | None = None
    """The number of clusters."""
    height: Double | None = None
    """Merges at or below this height are kept."""


class QuantizationOptions(DistanceOptions):
    """The options of `/quantization`: exactly one of `k` and `target_error`."""

    exactly_one_of = ("k", "target_error")

    k: Count | None = None
    """The number of centers for which to predict the error."""
    target_error: Annotated[Double, Field(gt=0)] | None = None
    """The error per row to meet, on these rows and on new ones from the same distribution."""
    order: Annotated[Double, Field(ge=0.5, le=16)] = 1
    """The power of the divergence in the error."""
    include: Annotated[list[Literal["center_density"]], Field(fail_fast=True)] | None = None
    """Adds the limit density of centers at each row."""
    points: Matrix | None = None
    """Adds the limit density of centers at these points, in place of the rows."""
    seed: Seed = 0
    """The seed of the sample from which the coefficient and the density are estimated."""
