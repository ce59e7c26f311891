"""`method=mixture`: the adapter between the driver and `fit_mixture`."""

from functools import partial
from typing import Any

import numpy as np

from bregma.assignment.bregman_posterior import MAX_BLOCKS
from bregma.assignment.gaussian_posterior import count_blocks
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, is_sparse, make_read_only, validate_weights
from bregma.distances.bregman_transform import fit_space
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError, Notice
from bregma.methods.center_partition import build_center_partition
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.memory import estimate_k_means_memory
from bregma.methods.mixture.em import MixtureFit
from bregma.methods.mixture.fit import fit_gaussian_mixture, fit_mixture
from bregma.options.methods.mixture import Covariance
from bregma.results.mixture_predictor import MixturePredictor, compute_posterior
from bregma.results.partition import Partition
from bregma.runtime.threads import limit_blas_threads

WARMUP_STEPS = (lambda: fit_gaussian_mixture(generate_noise(20, 2), 2),)

# A float64 value with its copies, and its text in a JSON response.
_BYTES_PER_OUTPUT_CELL = 80


def estimate_memory(request: FitRequest) -> int:
    rows, k, covariance = request.data.rows, request.max_k, _resolve_covariance(request)
    row_count, column_count = rows.shape
    if request.includes("covariances") and not covariance:
        detail = f"include=covariances applies only to distance=euclidean, not {request.distance}."
        raise InputError("inapplicable_option", detail)
    nonzero_count = rows.nnz if is_sparse(rows) and not covariance else None
    memory = estimate_k_means_memory(row_count, column_count, k, nonzero_count) + 64 * row_count
    output_cells = row_count * k * request.includes("probabilities")
    output_cells += k * column_count**2 * request.includes("covariances")
    if covariance:
        cells = {"full": k * column_count, "tied": column_count}.get(covariance, k) * column_count
        # Each block's moments, the maximization's temporary arrays, and standardized rows.
        memory += 8 * (count_blocks(cells) + 16) * (cells + k * column_count)
        memory += 24 * row_count * column_count
        output_cells += cells * request.includes("model")
    else:
        memory += 24 * row_count * k + 8 * MAX_BLOCKS * k * column_count
    return int(memory + _BYTES_PER_OUTPUT_CELL * output_cells)


def fit(request: FitRequest) -> FitResult:
    options, data, covariance = request.options, request.data, _resolve_covariance(request)
    weights = validate_weights(data.weights, data.row_count)
    search = SearchOptions(
        options.effort or "balanced", options.seed, options.max_iterations, options.tolerance
    )
    with limit_blas_threads():
        parameters = options.get_set_values(("alpha", "precision", "smoothing"))
        space = fit_space(data.rows, weights, request.distance, **parameters)
        smoothed = space.smooth_and_convert(data.rows)
        rows = space.embed(smoothed)
        k = options.k or (options.k_min or 1, request.max_k)
        result, k_scores, tendency = fit_mixture(rows, weights, space, covariance, k, search)
        clusters = LabeledRows(rows, weights, result.labels, len(result.mixture.centers))
        objective = Objective(space.divergence, space.is_spherical)
        partition = build_center_partition(
            space, objective, smoothed, clusters, result.mixture.centers
        )
    proportions, centers, covariances = map(make_read_only, result.mixture)
    extras: dict[str, Any] = {}
    if request.includes("probabilities"):
        probabilities = compute_posterior(rows, result.mixture, space, True).probabilities
        extras["probabilities"] = data.expand_to_input_rows(probabilities, np.nan)
    if request.includes("covariances"):
        extras["covariances"] = _restore_covariances(result, data.scaling.divisors)
    return FitResult(
        partition.labels,
        partition.sizes,
        partition,
        {"iterations": result.iterations, "converged": result.converged, "proportions": proportions}
        | ({"covariance": covariance} if covariance else {}),
        extras,
        k_scores,
        [*space.notices, *_build_notices(result, partition)],
        cluster_tendency=tendency,
        metrics={"log_likelihood": result.log_likelihood, "bic": result.bic},
        build_predictor=partial(
            MixturePredictor,
            space,
            centers,
            np.arange(partition.k, dtype=np.int32),
            proportions=proportions,
            covariances=covariances,
        ),
    )


def _resolve_covariance(request: FitRequest) -> Covariance | None:
    """Return the type of the Gaussians' covariances, or None under another divergence."""
    return (request.options.covariance or "full") if request.distance == "euclidean" else None


def _restore_covariances(result: MixtureFit, divisors: FloatArray | None) -> FloatArray:
    """Return each component's covariance matrix in the input's units: shape (k, d, d)."""
    _, centers, covariances = result.mixture
    k, column_count = centers.shape
    if covariances.ndim == 2:
        covariances = covariances[:, :, None] * np.eye(column_count)
    scales = np.ones(column_count) if divisors is None else np.where(divisors == 0, 1, divisors)
    return covariances * np.broadcast_to(np.outer(scales, scales), (k, column_count, column_count))


def _build_notices(result: MixtureFit, partition: Partition) -> list[Notice]:
    notices = []
    if not result.converged:
        message = f"The likelihood was still rising after {result.iterations} iterations"
        notices.append(Notice("not_converged", f"{message}; raise max_iterations."))
    if result.is_degenerate:
        message = (
            f"A component has too few rows to determine its parameters (the smallest size is "
            f"{partition.sizes.min()}). Use a smaller k, or a simpler covariance for Gaussians."
        )
        notices.append(Notice("degenerate_component", message))
    return notices
