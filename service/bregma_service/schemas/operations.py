"""The table of operations, from which the routes, the OpenAPI document and the tasks are made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from bregma.options.common import Options
from bregma.options.media_types import CSV, FILE_TYPES, HTML, JSON, MULTIPART, NPY
from bregma.options.operations import (
    AssignOptions,
    ClusterOptions,
    CutOptions,
    EvaluateOptions,
    QuantizationOptions,
)
from bregma_service.schemas.messages import OperationName
from bregma_service.schemas.quantization import QuantizationRequest, QuantizationResult
from bregma_service.schemas.requests import (
    AssignRequest,
    ClusterRequest,
    CutRequest,
    EvaluateRequest,
)
from bregma_service.schemas.results import AssignResult, ClusterResult, CutResult, EvaluateResult


@dataclass(frozen=True)
class Operation:
    """A POST route. `bregma.api.plan_operation` plans its execution."""

    name: OperationName
    operation_id: str
    summary: str
    request: type[BaseModel]
    """The JSON body."""
    options: type[Options]
    """The query beside a raw file, or the JSON in a form's `options` part."""
    result: type[BaseModel]
    example: dict[str, Any]
    """A valid JSON body."""
    accepts: tuple[str, ...] = (JSON, MULTIPART, *FILE_TYPES)
    produces: tuple[str, ...] = (JSON,)
    parts: tuple[str, ...] = ()
    """Options that a form may carry as JSON parts of their own, beside `file` and `options`."""

    @property
    def path(self) -> str:
        return f"/{self.name}"

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The fields of a JSON body of which exactly one holds the input."""
        return tuple(
            name for name in self.request.model_fields if name not in self.options.model_fields
        )


_ROWS = [[1, 2], [1, 3], [9, 9], [9, 8]]
_MODEL = {
    "format_version": 1,
    "method": "kmeans",
    "distance": "euclidean",
    "smoothing": 0,
    "centers": [[1, 2.5], [9, 8.5]],
    "labels": [0, 1],
    "preprocessing": {"n_features": 2, "missing": "skip", "scale": "none"},
}

OPERATIONS: dict[OperationName, Operation] = {
    operation.name: operation
    for operation in (
        Operation(
            "cluster",
            "cluster",
            "Cluster rows",
            ClusterRequest,
            ClusterOptions,
            ClusterResult,
            {"data": _ROWS, "k": 2},
            produces=(JSON, CSV, HTML),
            parts=("model",),
        ),
        Operation(
            "assign",
            "assign",
            "Label new rows with a model",
            AssignRequest,
            AssignOptions,
            AssignResult,
            {"data": [[2, 2], [8, 9]], "model": _MODEL},
            produces=(JSON, CSV, NPY),
            parts=("model",),
        ),
        Operation(
            "quantization",
            "planCodebook",
            "Predict a codebook's error or size",
            QuantizationRequest,
            QuantizationOptions,
            QuantizationResult,
            {"data": [[row * 7 % 61, row * row % 59] for row in range(60)], "k": 4},
        ),
        Operation(
            "evaluate",
            "evaluate",
            "Score given labels",
            EvaluateRequest,
            EvaluateOptions,
            EvaluateResult,
            {"data": _ROWS, "labels": [0, 0, 1, 1]},
            parts=("labels",),
        ),
        Operation(
            "cut",
            "cut",
            "Cut a tree again",
            CutRequest,
            CutOptions,
            CutResult,
            {"tree": {"leaves": "rows", "linkage": [[0, 1, 1, 2], [2, 3, 9, 3]]}, "k": 2},
            accepts=(JSON,),
            produces=(JSON, CSV),
        ),
    )
}
