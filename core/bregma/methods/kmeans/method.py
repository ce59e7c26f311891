"""`method=kmeans`: the adapter between the driver and `k_means`."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from bregma.data.arrays import is_sparse
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.kmeans.fit import k_means
from bregma.methods.kmeans.initial_centers import convert_initial_centers
from bregma.methods.kmeans.memory import estimate_k_means_memory, estimate_size_constraint_memory
from bregma.methods.kmeans.one_column import estimate_one_column_memory
from bregma.methods.kmeans.size_constrained_fit import fit_size_constrained_k_means
from bregma.methods.kmeans.trimmed_fit import fit_trimmed_k_means
from bregma.metrics.valley_test import estimate_rows_test_memory
from bregma.results.partition import Partition


def estimate_memory(request: FitRequest) -> int:
    rows = request.data.rows
    row_count, column_count = rows.shape
    memory = estimate_k_means_memory(
        row_count, column_count, request.max_k, rows.nnz if is_sparse(rows) else None
    )
    memory += estimate_rows_test_memory(rows, request.max_k) if request.selects_k else 0
    has_bounds = request.options.min_size is not None or request.options.max_size is not None
    if column_count == 1 and (has_bounds or _has_memory_for_exact(request)):
        memory += estimate_one_column_memory(row_count)
    if has_bounds:
        is_weighted = request.data.weights is not None
        return estimate_size_constraint_memory(memory, row_count, request.max_k, is_weighted)
    return 2 * memory if request.options.trim else memory  # The retained rows are a copy.


def _has_memory_for_exact(request: FitRequest) -> bool:
    """One column's exact solver may take a quarter of the limit, so it causes no rejection."""
    memory = estimate_one_column_memory(request.data.row_count)
    return memory <= request.limits.max_job_memory_bytes // 4


def fit(request: FitRequest) -> FitResult:
    return fit_rows(request, get_k_means_arguments(request))


def fit_rows(request: FitRequest, arguments: dict[str, Any]) -> FitResult:
    """Run k-means on the rows of `request`, with the size bounds or `trim` in `arguments`."""
    rows, arguments = request.data.rows, arguments | {"weights": request.data.weights}
    trim = arguments.pop("trim", 0)
    if arguments.keys() & {"min_size", "max_size"}:
        return describe_partition(fit_size_constrained_k_means(rows, **arguments), request)
    if not trim:
        partition = k_means(rows, exact=_has_memory_for_exact(request), copy=False, **arguments)
        return describe_partition(partition, request)
    labels, partition, predictor = fit_trimmed_k_means(rows, trim, **arguments)
    result = describe_partition(partition, request)
    return replace(result, labels=labels, build_predictor=partial(copy, predictor))


def get_k_means_arguments(request: FitRequest) -> dict[str, Any]:
    """Return the keyword arguments of k-means, in memory or on shards."""
    return request.get_arguments() | {
        "seed": request.options.seed,
        "initial_centers": convert_initial_centers(request.data, request.options),
        "history": request.includes("history"),
    }


def describe_partition(partition: Partition, request: FitRequest) -> FitResult:
    """Return the result for a k-means `partition`, in memory or on shards."""
    fields = {"iterations": partition.iterations, "converged": partition.converged}
    extras = {"history": partition.history} if request.includes("history") else {}
    return FitResult(
        partition.labels,
        partition.sizes,
        partition,
        fields,
        extras,
        partition.k_scores,
        partition.notices,
        cluster_tendency=partition.cluster_tendency,
    )


def _compile_many_rows() -> None:
    k_means(generate_noise(20_000, 2), 80, effort="fast", max_iterations=1)
    k_means(generate_noise(1000, 5), 400, effort="fast", max_iterations=3)


def _compile_few_rows() -> None:
    rows = generate_noise(20, 2)
    _ = k_means(rows, 2).separation
    k_means(rows, 2, distance="cosine", order=2, effort="fast", max_iterations=1)
    k_means(generate_noise(20, 1), 3)


def _compile_wide_rows() -> None:
    rows = generate_noise(5000, 48)
    k_means(rows, initial_centers=rows[:64])
    rows = generate_noise(1000, 200)
    k_means(rows * (rows > 0.97), 2, effort="fast", max_iterations=1)


def _compile_size_constraints() -> None:
    fit_size_constrained_k_means(generate_noise(20, 2) ** 8, 10, k=2, effort="fast")


WARMUP_STEPS = (
    _compile_many_rows,
    _compile_few_rows,
    _compile_wide_rows,
    _compile_size_constraints,
)
