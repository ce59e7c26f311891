"""`/assign`: label new rows with a model."""

import numpy as np

from bregma.inputs.request import Request
from bregma.limits import check_memory_limit
from bregma.operations.execution_plan import ExecutionPlan, OperationResult, format_warnings
from bregma.operations.memory_estimates import (
    estimate_assignment_memory,
    estimate_preprocessing_memory,
)
from bregma.operations.scores import build_infinity_notices
from bregma.options.operations import AssignOptions
from bregma.preprocessing.pipeline import apply_preprocessing
from bregma.results.mixture_predictor import MixturePredictor
from bregma.results.model_document import read_model
from bregma.results.row_predictor import RowPredictor


def plan_assignment(request: Request[AssignOptions]) -> ExecutionPlan:
    """Read the model and the rows, and return the plan for labeling them."""
    limits, document = request.limits, request.options.model
    center_count = len(document.centers or ())
    limits.enforce("max_k", center_count, "The number of centers")
    model = read_model(document)
    data = apply_preprocessing(request, document.preprocessing, document.distance)
    if isinstance(model.predictor, RowPredictor):
        memory = model.predictor.estimate_memory(data.rows) + estimate_preprocessing_memory(data)
    else:
        memory = estimate_assignment_memory(data, center_count)
    if isinstance(model.predictor, MixturePredictor):
        memory += model.predictor.estimate_memory(data.row_count)

    def assign_rows() -> OperationResult:
        labels, distances = model.assign_preprocessed(data)
        skipped_rows = np.flatnonzero(np.isnan(distances))
        notices = build_infinity_notices("row_distances", data.select_retained(distances))
        return OperationResult(
            {
                "labels": labels,
                **({"skipped_rows": skipped_rows} if len(skipped_rows) else {}),
                "row_distances": distances,
                **data.get_ids(),
                **data.describe_columns(),
                "warnings": format_warnings([*data.notices, *notices]),
            }
        )

    return ExecutionPlan(
        check_memory_limit(memory, limits, "Send the rows in several requests."), assign_rows
    )
