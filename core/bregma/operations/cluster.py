"""The driver of a clustering: read, preprocess, estimate memory, fit, and add the extras."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bregma.data.formats import Condensed
from bregma.distances.pairwise import resolve_distance
from bregma.errors import LimitError, Notice
from bregma.inputs.request import Request
from bregma.limits import Limits, check_memory_limit
from bregma.methods.interface import FitRequest, FitResult, load_method
from bregma.methods.kmeans.initial_centers import check_record_centers
from bregma.methods.noise import omits_centers
from bregma.metrics.k_selection import MAX_DEFAULT_K_MAX, get_default_k_max
from bregma.operations.clustering import Clustering, check_model_support
from bregma.operations.execution_plan import ExecutionPlan, format_warnings
from bregma.operations.memory_estimates import (
    estimate_extras_memory,
    estimate_preprocessing_memory,
    estimate_row_model_memory,
)
from bregma.operations.retraining import build_retraining_request, retrain_model
from bregma.operations.scores import Scoring, build_infinity_notices
from bregma.operations.stability import add_stability, estimate_stability_memory
from bregma.operations.transposition import preprocess_transposed
from bregma.options.compatibility import check_pairing
from bregma.options.methods import METHODS
from bregma.options.operations import ClusterOptions
from bregma.options.option_values import PRECOMPUTED
from bregma.preprocessing.pipeline import fit_preprocessing, read_features, unpack_fingerprints
from bregma.preprocessing.scaling import build_dominance_notices
from bregma.results.model_document import write_model

_UNIT_DEPENDENT_DISTANCES = (
    "euclidean",
    "squared_euclidean",
    "manhattan",
    "minkowski",
    "chebyshev",
)
_MEMORY_ADVICE = "Use fewer columns, clusters or extras, or cluster a sample and /assign the rest."


def plan_clustering(request: Request[ClusterOptions]) -> ExecutionPlan[Clustering]:
    """Read and preprocess rows that fit in memory, and return the plan for clustering them."""
    is_retraining = request.options.model is not None
    fit_request = (build_retraining_request if is_retraining else _build_fit_request)(request)
    has_default_k_max = fit_request.selects_k and fit_request.options.k_max is None
    min_k_max = get_default_k_max(0, fit_request.options.k_min)
    while True:
        try:
            return _plan_fit(request, fit_request)
        except LimitError:
            # A default must not cause a rejection, so it shrinks to fit the memory limit.
            if not has_default_k_max or fit_request.max_k <= min_k_max:
                raise
            fit_request = replace(fit_request, max_k=max(fit_request.max_k // 2, min_k_max))


def _plan_fit(
    request: Request[ClusterOptions], fit_request: FitRequest
) -> ExecutionPlan[Clustering]:
    data, distance, limits = fit_request.data, fit_request.distance, request.limits
    include, method = request.options.include or (), load_method(fit_request.method)
    for extra in filter(fit_request.includes, ("model", "row_distances")):
        check_model_support(extra, fit_request)
    fit_bytes = method.estimate_memory(fit_request) + estimate_preprocessing_memory(data)
    has_row_model = METHODS[fit_request.method].spec.has_row_model
    has_medoid_centers = METHODS[fit_request.method].spec.has_medoid_centers
    if has_row_model and not has_medoid_centers and fit_request.includes("model"):
        fit_bytes += estimate_row_model_memory(data)
    if fit_request.includes("stability"):
        fit_bytes += estimate_stability_memory(data)
    scoring = Scoring.from_options(data, fit_request.options, include, distance)

    has_centers = not omits_centers(fit_request)

    def estimate_memory(k: int) -> int:
        center_count = k if has_centers else 0
        memory = fit_bytes + estimate_extras_memory(data, center_count, include, distance)
        if not request.needs_report:
            return memory
        from bregma.report.memory import estimate_report_memory  # Only reports need this import.

        return memory + estimate_report_memory(data, k)

    def run_fit() -> Clustering:
        check_k = None
        if request.options.height is not None:
            check_k = _build_k_check(estimate_memory, data.row_count, limits, "height")
        elif has_row_model and has_centers:  # Without centers, a cluster costs only a few numbers.
            option = "radius" if fit_request.method == "butina" else "min_samples"
            check_k = _build_k_check(estimate_memory, data.row_count, limits, option)
        fit = retrain_model if request.options.model else method.fit
        if fit_request.includes("stability"):
            fit = partial(add_stability, fit)
        with data.translate_errors():
            return build_clustering(
                fit_request, fit(replace(fit_request, check_k=check_k)), scoring
            )

    memory = estimate_memory(fit_request.max_k)
    return ExecutionPlan(check_memory_limit(memory, limits, _MEMORY_ADVICE), run_fit)


def get_max_k(
    options: ClusterOptions, limits: Limits, row_count: int = MAX_DEFAULT_K_MAX**2
) -> int:
    """Return the largest k that `options` allow, after checking it against `limits`."""
    default_k_max = min(get_default_k_max(row_count, options.k_min), limits.max_k)
    k = options.k or len(options.initial_centers or ()) or options.k_max
    k = k or max(default_k_max, options.k_min or 1)
    limits.enforce("max_k", k if options.height is None else 1, "The number of clusters")
    return k


def _build_fit_request(request: Request[ClusterOptions]) -> FitRequest:
    options, limits = request.options, request.limits
    spec = METHODS[options.resolve_method(request.input_format.name)].spec
    if request.input_format.name == "fingerprints" and "fingerprints" in spec.input_formats:
        # Scaling unpacks the bits, after which the default would be Euclidean.
        options = options.model_copy(update={"distance": options.distance or "tanimoto"})
    get_max_k(options, limits)  # Rejects an excessive k before the rows are read.
    if options.transpose:
        data = preprocess_transposed(request)
    else:
        data = fit_preprocessing(read_features(request), options, limits)
    if isinstance(data.values, Condensed):  # A table's cells show that it holds distances.
        spec = METHODS[options.resolve_method("distances")].spec
    elif request.input_format.name == "records" and not options.transpose:
        check_record_centers(data.features.origin, options)
    if "fingerprints" not in spec.input_formats:
        data = unpack_fingerprints(data, limits)
    is_accepted = isinstance(data.values, Condensed) and "distances" in spec.input_formats
    distance = resolve_distance(data.values, options.distance)
    check_pairing(spec.name, distance, (PRECOMPUTED,) if is_accepted else spec.distances)
    max_k = min(get_max_k(options, limits, data.row_count), data.row_count)
    return FitRequest(spec.name, data, options, distance, max_k, limits)


def _build_k_check(
    estimate_memory: Callable[[int], int], row_count: int, limits: Limits, option: str
) -> Callable[[int], None]:
    """Return the check of `limits` for a k that only the fit reveals, and that `option` lowers."""
    k_values = range(1, row_count + 1)
    max_k_in_memory = bisect_right(k_values, limits.max_job_memory_bytes, key=estimate_memory)

    def check_k(k: int) -> None:
        advice = f"This {option} gives at least {k:,} clusters; use a greater {option}."
        limits.enforce("max_k", k, f"The number of clusters at this {option}", advice)
        if k > max_k_in_memory:
            check_memory_limit(estimate_memory(k), limits, advice)

    return check_k


def build_clustering(request: FitRequest, fit: FitResult, scoring: Scoring) -> Clustering:
    """Score `fit`, add the requested extras, and return it with its response document."""
    options, data = request.options, request.data
    notices = [*data.notices, *fit.notices]
    is_bare_matrix = data.features.origin is None and isinstance(data.values, np.ndarray)
    is_unscaled = is_bare_matrix and options.scale == "auto" and not options.model
    if is_unscaled and request.distance in _UNIT_DEPENDENT_DISTANCES:
        notices += build_dominance_notices(np.asarray(data.values))
    document: dict[str, Any] = {
        "method": request.method,
        "distance": request.distance,
        "k": len(fit.sizes),
        "seed": options.seed,
        "labels": data.expand_to_input_rows(fit.labels, -1),
        **({} if scoring.excludes("ids") else data.get_ids()),
        "sizes": fit.sizes,
        **scoring.compute_fields(fit.labels, fit.partition, notices, "distortion" in fit.metrics),
        **data.describe_columns(),
        **fit.fields,
    }
    clustering = Clustering(document, request, fit)
    document["metrics"] |= fit.metrics
    if noise_count := int(np.count_nonzero(fit.labels < 0)):
        document["metrics"] |= {
            "noise_count": noise_count,
            "noise_fraction": noise_count / len(fit.labels),
        }
    if data.retained_indices is not None:
        document["skipped_rows"] = np.delete(
            np.arange(data.features.row_count), data.retained_indices
        )
    if fit.k_scores:
        document["k_scores"] = [vars(score) for score in fit.k_scores]
        scores = [score.score for score in fit.k_scores if score.k > 1]
        notices += build_infinity_notices("k_scores", scores)
    if fit.cluster_tendency:
        document["cluster_tendency"] = vars(fit.cluster_tendency)
        notices += _build_bound_notices(len(fit.sizes), request)
    for extra in dict.fromkeys(options.include or ()):
        if (value := _compute_extra(extra, clustering, notices)) is not None:
            document[extra] = value
    document["warnings"] = format_warnings(notices)
    return clustering


def _build_bound_notices(k: int, request: FitRequest) -> list[Notice]:
    """Warn if the selected `k` is the largest allowed, since a larger one might be better."""
    if not (request.options.k_min or 1) < k == request.max_k < request.data.features.row_count:
        return []
    message = f"The selected k equals k_max, {k:,}. Raise k_max to test for more clusters."
    return [Notice("k_at_bound", message)]


def _compute_extra(name: str, clustering: Clustering, notices: list[Notice]) -> Any:
    """Return a top-level extra, with rows numbered as in the input; None for one of the scores."""
    data, labels, partition = clustering.request.data, clustering.fit.labels, clustering.partition
    match name:
        case "row_distances" | "exemplars" if name in clustering.fit.extras:
            pass
        case "row_distances" if partition:
            distances = partition.row_distances()
            notices += build_infinity_notices(name, distances)
            return data.exclude_noise(labels).expand_to_input_rows(distances, np.nan)
        case "row_distances":  # Every row is noise.
            return np.full(data.features.row_count, np.nan)
        case "exemplars" if partition:
            return data.exclude_noise(labels).get_input_indices(partition.exemplars())
        case "exemplars":
            return np.empty(0, np.int64)
        case "history":
            notices += build_infinity_notices(name, clustering.fit.extras[name])
        case "model":
            return write_model(clustering.model)
    return clustering.fit.extras.get(name)
