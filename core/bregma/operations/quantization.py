"""`/quantization`: predict a codebook's error or size without clustering."""

from typing import Any

import numpy as np

from bregma.inputs.request import Request
from bregma.limits import check_memory_limit
from bregma.operations.execution_plan import ExecutionPlan, OperationResult, format_warnings
from bregma.operations.memory_estimates import estimate_extras_memory, estimate_preprocessing_memory
from bregma.options.operations import QuantizationOptions
from bregma.preprocessing.pipeline import fit_preprocessing, read_features, unpack_fingerprints
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.quantization.plan import CodebookPlan, estimate_plan_memory, plan_codebook

# The parameters of `plan_codebook` and the fields of `CodebookPlan` have these same names.
_FORWARDED_OPTIONS = frozenset(
    {"k", "target_error", "distance", "alpha", "precision", "smoothing", "order", "seed"}
)
_RESPONSE_FIELDS = (
    *("k", "predicted_error", "error_range", "new_rows_error", "basis"),
    *("dimension", "rate_exponent", "coefficient", "coefficient_range"),
)


def plan_quantization(request: Request[QuantizationOptions]) -> ExecutionPlan:
    """Read and preprocess the rows, and return the plan for predicting the codebook."""
    options, limits = request.options, request.limits
    data = unpack_fingerprints(fit_preprocessing(read_features(request), options, limits), limits)
    point_count = len(options.points or ())
    limits.enforce("max_rows", point_count, "The number of points")
    memory = estimate_plan_memory(data.row_count + point_count, data.features.feature_count)
    memory += estimate_preprocessing_memory(data) + estimate_extras_memory(
        data, 0, (), options.distance
    )
    return ExecutionPlan(
        check_memory_limit(memory, limits, "Send a sample of the rows."),
        lambda: _run_quantization(data, options),
    )


def _run_quantization(data: PreprocessedData, options: QuantizationOptions) -> OperationResult:
    arguments = options.get_set_values(_FORWARDED_OPTIONS)
    with data.translate_errors():
        codebook = plan_codebook(data.rows, weights=data.weights, copy=False, **arguments)
    return OperationResult(
        {
            "distance": options.distance or "euclidean",
            "order": float(options.order),
            **{name: getattr(codebook, name) for name in _RESPONSE_FIELDS},
            **({"k_range": codebook.k_range} if codebook.k_range else {}),
            **_compute_density_field(codebook, data, options),
            **data.describe_columns(),
            "warnings": format_warnings([*data.notices, *codebook.notices]),
        }
    )


def _compute_density_field(
    codebook: CodebookPlan, data: PreprocessedData, options: QuantizationOptions
) -> dict[str, Any]:
    if options.points is None:
        if not options.include:
            return {}
        return {"center_density": data.expand_to_input_rows(codebook.center_density(), np.nan)}
    points = data.scale_points(options.points, "points")
    return {"center_density": codebook.center_density(points)}
