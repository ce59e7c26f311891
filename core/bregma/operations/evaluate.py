"""`/evaluate`: score labels that the request supplies."""

import numpy as np

from bregma.data.formats import Condensed
from bregma.distances.pairwise import resolve_distance
from bregma.evaluation import evaluate
from bregma.inputs.request import Request
from bregma.limits import check_memory_limit
from bregma.operations.execution_plan import ExecutionPlan, OperationResult, format_warnings
from bregma.operations.memory_estimates import estimate_extras_memory, estimate_scoring_memory
from bregma.operations.scores import Scoring, get_input_classes
from bregma.options.operations import EvaluateOptions
from bregma.preprocessing.pipeline import fit_preprocessing, read_features


def plan_evaluation(request: Request[EvaluateOptions]) -> ExecutionPlan:
    """Read and preprocess the labeled rows, and return the plan for scoring them."""
    options, limits = request.options, request.limits
    features = read_features(request)
    classes = get_input_classes(features, options, "labels", "label_column")
    assert classes is not None
    limits.enforce("max_k", len(classes.names), "The number of distinct labels")
    # Unlabeled rows are excluded from the scaling. `evaluate` drops them from distances.
    is_excluded = None if isinstance(features.values, Condensed) else classes.codes < 0
    data = fit_preprocessing(features, options, limits, is_excluded)
    distance, include = resolve_distance(data.values, options.distance), options.include or ()
    scoring = Scoring.from_options(data, options, include, distance)
    k = len(classes.names)
    memory = estimate_scoring_memory(data, k, distance) + estimate_extras_memory(
        data, k, include, distance
    )

    def score_labels() -> OperationResult:
        labels, notices = data.select_retained(classes.codes), list(data.notices)
        sizes = np.bincount(labels[labels >= 0])
        with data.translate_errors():
            arguments = scoring.get_distance_arguments()
            partition = evaluate(data.items, labels, copy=False, **arguments).partition
            notices += partition.notices if partition else ()
            scores = scoring.compute_fields(labels, partition, notices)
        return OperationResult(
            {
                "distance": distance,
                "k": int(np.count_nonzero(sizes)),
                "clusters": [classes.names[code] for code in np.flatnonzero(sizes)],
                "sizes": sizes[sizes > 0],
                **scores,
                **data.describe_columns(),
                "warnings": format_warnings(notices),
            }
        )

    return ExecutionPlan(
        check_memory_limit(memory, limits, "Use fewer rows, columns or extras."), score_labels
    )
