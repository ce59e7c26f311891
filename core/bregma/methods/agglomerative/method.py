"""`method=agglomerative`: the adapter between the driver and `merge_tree`."""

import math

from bregma.data.formats import Condensed
from bregma.errors import InputError
from bregma.methods.agglomerative.cut_scores import estimate_cut_selection_memory
from bregma.methods.agglomerative.fit import merge_tree
from bregma.methods.agglomerative.memory import check_memory
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.tree_results import describe_hierarchy
from bregma.options.option_values import BREGMAN_DISTANCES

_MAX_DEFAULT_SAMPLE_SIZE = 20_000


def estimate_memory(request: FitRequest) -> int:
    options, limit = request.options, request.limits.max_job_memory_bytes
    if request.includes("spanning_tree") and options.linkage != "single":
        raise InputError("inapplicable_option", "include=spanning_tree needs linkage=single.")
    data = request.data
    memory = check_memory(
        data.values, options.linkage, options.distance, limit, _get_sample_size(request)
    )
    if request.selects_k:
        column_count = (
            data.features.feature_count if request.distance in BREGMAN_DISTANCES else None
        )
        memory += estimate_cut_selection_memory(data.row_count, column_count, request.max_k)
    return memory


def fit(request: FitRequest) -> FitResult:
    hierarchy = merge_tree(
        request.data.items,
        weights=request.data.weights,
        sample_size=_get_sample_size(request),
        seed=request.options.seed,
        check_k=request.check_k,
        copy=False,
        **request.get_arguments(),
    )
    return describe_hierarchy(hierarchy, request)


def _get_sample_size(request: FitRequest) -> int | None:
    """A default method must accept any row count. Its matrix of 4n² bytes gets half the limit."""
    row_count = min(_MAX_DEFAULT_SAMPLE_SIZE, math.isqrt(request.limits.max_job_memory_bytes // 8))
    return None if request.options.method else max(request.max_k, row_count)


def _compile_centroid_linkages() -> None:
    merge_tree(generate_noise(200, 2), 2)
    merge_tree(generate_noise(200, 2), 2, linkage="single")
    merge_tree(generate_noise(4, 2), 2, distance="kl")


def _compile_pairwise_linkages() -> None:
    merge_tree(generate_noise(200, 2), 2, linkage="complete")
    merge_tree(generate_noise(4, 2), 2, linkage="single", distance="kl")
    merge_tree(generate_noise(4, 2), 2, distance="minkowski", p=3)
    merge_tree(generate_noise(4, 2), 2, distance="gower")
    merge_tree(Condensed([1, 2, 3]), 2)


WARMUP_STEPS = (_compile_centroid_linkages, _compile_pairwise_linkages)
