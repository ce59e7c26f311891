"""The result of `bregma.cluster` and of `POST /cluster`."""

import html
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bregma.errors import InputError
from bregma.methods.interface import FitRequest, FitResult
from bregma.operations.execution_plan import OperationResult
from bregma.options.methods import METHODS
from bregma.options.option_values import BREGMAN_DISTANCES, PRECOMPUTED
from bregma.preprocessing.pipeline import describe_preprocessing
from bregma.results.model import Model
from bregma.results.partition import Partition
from bregma.results.tree import Tree

_OPTIONAL_FIELDS = ("centers", "columns", "ignored_columns", "ids")


@dataclass(frozen=True, eq=False, repr=False)
class Clustering(OperationResult):
    """Clusters of an input's rows. Every field of the HTTP response is also an attribute.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        Each input row's cluster. Noise and skipped rows have -1.
    k : int
        The number of clusters.
    sizes : ndarray of shape (k,)
        The number of rows in each cluster.
    centers : ndarray of shape (k, feature_count), or None
        In the units of the input. Precomputed distances have none.
    columns : list of str, or None
        For a table, the name of each feature.
    metrics : dict
        The scores, by name.
    warnings : list of dict
        Each with a `code` and a `message`.
    """

    request: FitRequest
    fit: FitResult

    def __getattr__(self, name: str) -> Any:
        # `vars`, since pickle looks up attributes before `document` is set.
        if name in (document := vars(self).get("document", {})) or name in _OPTIONAL_FIELDS:
            return document.get(name)
        raise AttributeError(f"The result has no field {name!r}. It has {', '.join(document)}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.document]

    @property
    def partition(self) -> Partition | None:
        """The `Partition` of the retained rows, after scaling."""
        return self.fit.partition

    @property
    def tree(self) -> Tree | None:
        """The `Tree` of a hierarchical method. Its leaves exclude skipped rows."""
        return self.fit.tree

    @cached_property
    def model(self) -> Model:
        """The model that labels new rows, with the fitted preprocessing."""
        request = self.request
        if self.fit.build_predictor:
            predictor = self.fit.build_predictor()
        else:
            check_model_support("model", request)
            assert self.partition
            predictor = self.partition.predictor
        if initial_model := request.options.model:
            return Model(predictor, request.method, initial_model.preprocessing)
        preprocessing = describe_preprocessing(request.data, request.options)
        return Model(predictor, request.method, preprocessing)

    def report(self) -> str:
        """Return the report with plots, as one HTML document."""
        from bregma.report.rendering import render_report  # Imports Jinja, which is slow.
        from bregma.report.report_data import ReportData

        if "labels" not in self.document:  # They are excluded, or the input is a source.
            return render_report(ReportData.from_result(self.document))
        return render_report(
            ReportData.from_rows(self.document, self.request.data, self.request.options)
        )

    def __repr__(self) -> str:
        fields = (f"{name}={self.document[name]!r}" for name in ("method", "distance", "k"))
        return f"Clustering({', '.join(fields)}, rows={self.request.data.features.row_count})"

    def _repr_html_(self) -> str:
        # A frame keeps the report's style sheet out of the notebook's page.
        return (
            f'<iframe title="{html.escape(repr(self))}" sandbox width="100%" height="720" '
            f'style="border: 0" srcdoc="{html.escape(self.report())}"></iframe>'
        )


def check_model_support(extra: str, request: FitRequest) -> None:
    """Reject `model` or `row_distances` if the method cannot compute it under the distance."""
    spec = METHODS[request.method].spec
    if extra == "row_distances" and spec.has_medoid_centers:
        return
    if extra == "model" and spec.has_row_model:
        if request.distance == PRECOMPUTED:
            detail = "include=model needs rows or fingerprints, not precomputed distances."
            raise InputError("inapplicable_option", detail)
    elif request.distance not in BREGMAN_DISTANCES:
        raise InputError(
            "inapplicable_option",
            f"include={extra} needs a distance under which the mean is a center: "
            f"{', '.join(BREGMAN_DISTANCES)}.",
        )
