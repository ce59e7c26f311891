"""`include=stability`: clusterwise stability under subsampling (Hennig, 2007)."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray, is_sparse, validate_weights
from bregma.data.formats import Condensed, Fingerprints
from bregma.errors import InputError, Notice
from bregma.methods.interface import FitRequest, FitResult
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.runtime.progress import track_stage

RESAMPLE_COUNT = 20
# Rows are drawn without replacement, since duplicates would look like dense clusters.
_SAMPLE_FRACTION = 0.8
# These options count rows, so they shrink with the sample.
_ROW_COUNT_OPTIONS: dict[str, Callable[[float], int]] = {
    "min_samples": round,
    "min_cluster_size": round,
    "min_size": math.floor,
    "max_size": math.ceil,
}


def add_stability(fit_method: Callable[[FitRequest], FitResult], request: FitRequest) -> FitResult:
    """Fit `request`, and add each cluster's mean Jaccard index with its best match in refits."""
    with track_stage(0, 1 / (RESAMPLE_COUNT + 1)):
        fit = fit_method(request)
    # Parameters that the fit selected, such as `radius`, are those whose clusters are judged.
    parameters = fit.fields.keys() & {"radius", *_ROW_COUNT_OPTIONS}
    options = request.options.model_copy(update={name: fit.fields[name] for name in parameters})
    request = replace(request, options=options)
    k, row_count = len(fit.sizes), len(fit.labels)
    weights = validate_weights(request.data.weights, row_count)
    rng = np.random.default_rng(request.options.seed)
    sums, counts = np.zeros(k), np.zeros(k)
    for index in range(1, RESAMPLE_COUNT + 1) if k else ():
        indices = np.sort(rng.permutation(row_count)[: math.ceil(_SAMPLE_FRACTION * row_count)])
        sample_request = _build_sample_request(request, indices, k, int(rng.integers(2**31)))
        try:
            with track_stage(index / (RESAMPLE_COUNT + 1), (index + 1) / (RESAMPLE_COUNT + 1)):
                sample_labels = fit_method(sample_request).labels
        except InputError:  # For example, the sample has fewer than k distinct rows.
            continue
        scores = compute_best_jaccard(fit.labels[indices], sample_labels, weights[indices], k)
        sums += np.nan_to_num(scores)
        counts += ~np.isnan(scores)
    stability = np.divide(sums, counts, out=np.full(k, np.nan), where=counts > 0)
    notices = [*fit.notices]
    if not counts.all():
        message = (
            "stability is null for a cluster that was in no sample that could be fitted. "
            "Use a smaller k, or more rows."
        )
        notices.append(Notice("undefined_score", message))
    return replace(fit, extras=fit.extras | {"stability": stability}, notices=notices)


def estimate_stability_memory(data: PreprocessedData) -> int:
    """Estimate the bytes held during a refit, besides its own: the sample and the first result."""
    values = data.values
    if isinstance(values, Condensed):
        value_bytes = values.values.nbytes
    elif isinstance(values, Fingerprints):
        value_bytes = values.packed.nbytes + 16 * int(np.bitwise_count(values.packed).sum())
    else:
        value_bytes = 16 * values.nnz if is_sparse(values) else 8 * math.prod(values.shape)
    # The scaled and unscaled sample, and the first result's embedded and smoothed rows.
    return 4 * value_bytes + 256 * data.row_count


def _build_sample_request(
    request: FitRequest, indices: IndexArray, k: int, seed: int
) -> FitRequest:
    """Return `request` for the rows `indices`, without extras, and with a selected k fixed."""
    options = request.options
    changes: dict[str, object] = {"include": None, "seed": seed}
    if request.selects_k:
        changes |= {"k": k, "k_min": None, "k_max": None}
    for name, value in options.get_set_values(_ROW_COUNT_OPTIONS).items():
        scaled_value = _ROW_COUNT_OPTIONS[name](value * len(indices) / request.data.row_count)
        changes[name] = max(scaled_value, min(value, 2 if name == "min_cluster_size" else 1))
    if size_bounds := options.get_set_values(("min_size", "max_size")):
        weights = validate_weights(request.data.weights, request.data.row_count)
        fraction = weights[indices].sum() / weights.sum()
        for name, value in size_bounds.items():
            # A margin of one row keeps the scaled bounds feasible for whole rows.
            margin = weights.max() if name == "max_size" else -weights.max()
            changes[name] = max(value * fraction + margin, 0)
    return replace(
        request,
        data=_select_rows(request.data, indices),
        options=options.model_copy(update=changes),
        max_k=min(k if request.selects_k else request.max_k, len(indices)),
    )


def _select_rows(data: PreprocessedData, indices: IndexArray) -> PreprocessedData:
    labels = np.full(data.row_count, -1)
    labels[indices] = 0
    sample = data.exclude_noise(labels)
    if not isinstance(data.values, Condensed):
        return sample
    distances = data.values.values
    offsets = indices * (2 * data.row_count - indices - 3) // 2 - 1
    parts = [distances[offset + indices[index + 1 :]] for index, offset in enumerate(offsets)]
    values = Condensed(np.concatenate(parts))
    return replace(sample, values=values, unscaled=values)


def compute_best_jaccard(
    labels: LabelArray, other_labels: LabelArray, weights: FloatArray, k: int
) -> FloatArray:
    """Compute each cluster's greatest weighted Jaccard index with a cluster of `other_labels`.

    The result has shape (k,), with NaN for a cluster of no weight. Noise, -1, matches nothing.
    """
    sizes = np.bincount(labels + 1, weights, k + 1)[1:]
    other_sizes = np.bincount(other_labels + 1, weights)[1:]
    is_shared = (labels >= 0) & (other_labels >= 0) & (weights > 0)
    keys = other_labels[is_shared].astype(np.int64) * k + labels[is_shared]
    keys, inverse = np.unique(keys, return_inverse=True)
    overlaps = np.bincount(inverse, weights[is_shared])
    other_clusters, clusters = np.divmod(keys, k)
    best = np.where(sizes > 0, 0.0, np.nan)
    np.maximum.at(
        best, clusters, overlaps / (sizes[clusters] + other_sizes[other_clusters] - overlaps)
    )
    return np.minimum(best, 1)
