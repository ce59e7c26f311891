"""`method=divisive`: the adapter between the driver and `split_tree`."""

from bregma.methods.divisive.fit import estimate_split_tree_memory, split_tree
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.tree_results import describe_hierarchy
from bregma.metrics.valley_test import estimate_rows_test_memory

WARMUP_STEPS = (lambda: split_tree(generate_noise(20, 2), 2, effort="fast"),)


def estimate_memory(request: FitRequest) -> int:
    rows, k = request.data.rows, request.max_k
    test_bytes = estimate_rows_test_memory(rows, k) if request.selects_k else 0
    return estimate_split_tree_memory(rows, k) + test_bytes


def fit(request: FitRequest) -> FitResult:
    hierarchy = split_tree(
        request.data.rows,
        weights=request.data.weights,
        seed=request.options.seed,
        check_k=request.check_k,
        copy=False,
        **request.get_arguments(),
    )
    return describe_hierarchy(hierarchy, request)
