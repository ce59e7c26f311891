"""The entry points of the library, the worker and the command line."""

from collections.abc import Callable
from typing import Any

from bregma.inputs.python_objects import build_request
from bregma.inputs.request import Request
from bregma.operations.assign import plan_assignment
from bregma.operations.cluster import plan_clustering
from bregma.operations.clustering import Clustering
from bregma.operations.cut import plan_cut
from bregma.operations.evaluate import plan_evaluation
from bregma.operations.execution_plan import ExecutionPlan, OperationResult
from bregma.operations.quantization import plan_quantization
from bregma.options.operations import ClusterOptions

_PLANNERS: dict[str, Callable[[Request[Any]], ExecutionPlan]] = {
    "cluster": plan_clustering,
    "assign": plan_assignment,
    "quantization": plan_quantization,
    "evaluate": plan_evaluation,
    "cut": plan_cut,
}


def cluster(data: Any, *, copy: bool = True, **options: Any) -> Clustering:
    """Cluster the rows of `data`, as `POST /cluster` does.

    Parameters
    ----------
    data : array-like, sparse matrix, data frame, list of dicts, path, Fingerprints or Condensed
        An array or SciPy sparse matrix of shape (row_count, column_count); a pandas, Polars or
        Arrow table; records; or the path of a file in any format that the service reads.
    copy : bool, default True
        If False, the result may share memory with an array, which must then stay unchanged.
    **options
        The options of `/cluster`, such as `k`, `method`, `distance`, `scale` and `include`.

    Returns
    -------
    Clustering
        The labels, centers and scores, with `to_dict`, `report` and `model`.

    Raises
    ------
    InputError
        If the input or an option is invalid. `code` names the kind of error.

    Examples
    --------
    >>> cluster([[1, 2], [1, 3], [9, 9], [9, 8]], k=2).labels.tolist()
    [0, 0, 1, 1]
    """
    request = build_request(ClusterOptions, data, options, copy)
    return _plan_with_output_options(plan_clustering, request).run()


def plan_operation(operation: str, request: Request[Any]) -> ExecutionPlan:
    """Read and validate `request`, and return the plan of the operation named `operation`."""
    if request.input_format.name == "source":
        from bregma.operations.cluster_source import plan_source_clustering  # Imports pyarrow.

        return _plan_with_output_options(plan_source_clustering, request)
    return _plan_with_output_options(_PLANNERS[operation], request)


def _plan_with_output_options[Result: OperationResult](
    planner: Callable[[Request[Any]], ExecutionPlan[Result]], request: Request[Any]
) -> ExecutionPlan[Result]:
    """Return the plan of `planner`, with `include=input` and `exclude` applied to its result."""
    if "input" in (getattr(request.options, "include", None) or ()):
        from bregma.operations.labeled_input import plan_with_labeled_input  # Imports pyarrow.

        plan = plan_with_labeled_input(planner, request)
    else:
        plan = planner(request)
    excluded_fields = getattr(request.options, "exclude", None)
    return plan.exclude_fields(excluded_fields) if excluded_fields else plan
