"""`method=auto`: the adapter between the driver and the choice of a partition."""

import math
from typing import Any

import numpy as np

from bregma.data.arrays import FloatArray, LabelArray, is_sparse, validate_weights
from bregma.data.formats import Condensed, Fingerprints, convert_to_numeric_rows
from bregma.distances.bregman_transform import fit_space
from bregma.distances.pairwise import prepare_pairs
from bregma.methods.auto.embedding import cluster_embedded_rows
from bregma.methods.auto.gaussians import compute_within_variances
from bregma.methods.auto.principal_components import COMPONENT_COUNT
from bregma.methods.auto.sampling import BLOCK_SIZE, Sample, draw_sample, extend_labels
from bregma.methods.auto.selection import (
    MAX_RANKED_ROW_COUNT,
    MAX_SAMPLE_SIZE,
    Candidate,
    select_partition,
)
from bregma.methods.auto.vectors import (
    VectorSource,
    convert_dense_rows,
    convert_pairs,
    convert_sparse_rows,
)
from bregma.methods.interface import DISTANCE_OPTIONS, FitRequest, FitResult, generate_noise
from bregma.metrics.k_selection import KScore, get_k_candidates
from bregma.options.option_values import EUCLIDEAN_DISTANCES
from bregma.results.partition import Partition, build_partition, number_clusters_by_size
from bregma.runtime.progress import track_stage
from bregma.runtime.threads import limit_blas_threads

_SAMPLE_ROWS_PER_CLUSTER = 20
_BYTES_PER_RANKED_ROW, _BYTES_PER_VECTOR = 7000, 2000


def _get_k_range(request: FitRequest) -> tuple[int, int]:
    options = request.options
    if options.k:
        return options.k, options.k
    k_values = get_k_candidates(
        options.k_min,
        options.k_max or max(request.max_k, options.k_min or 1),
        request.data.row_count,
    )
    return k_values[0], k_values[-1]


def _get_sample_size(k_min: int) -> int:
    return max(MAX_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CLUSTER * k_min)


def estimate_memory(request: FitRequest) -> int:
    values, (k_min, k_max) = request.data.values, _get_k_range(request)
    row_count, column_count = values.shape
    if isinstance(values, Condensed):
        input_bytes = values.values.nbytes
    elif isinstance(values, Fingerprints):
        column_count *= 64
        input_bytes = 64 * int(np.bitwise_count(values.packed).sum()) + 4 * row_count * column_count
    else:
        is_compact = is_sparse(values) and request.distance in EUCLIDEAN_DISTANCES
        input_bytes = 64 * values.size if is_compact else 32 * row_count * column_count
    sample_size = (
        _get_sample_size(k_min)
        if request.data.weights is not None
        else min(row_count, _get_sample_size(k_min))
    )
    center_bytes = 64 * (min(k_max, row_count) + COMPONENT_COUNT) * column_count
    search_bytes = _BYTES_PER_RANKED_ROW * min(sample_size, MAX_RANKED_ROW_COUNT)
    search_bytes += _BYTES_PER_VECTOR * max(sample_size, min(row_count, BLOCK_SIZE))
    return int(input_bytes + 96 * row_count + center_bytes + search_bytes + 2**23)


def fit(request: FitRequest) -> FitResult:
    values, row_count, seed = request.data.values, request.data.row_count, request.options.seed
    weights = validate_weights(request.data.weights, row_count)
    arguments = request.options.get_set_values(DISTANCE_OPTIONS)
    k_min, k_max = _get_k_range(request)
    space = rows = None
    with limit_blas_threads():
        if request.distance in EUCLIDEAN_DISTANCES:
            arguments.pop("p", None)
            space = fit_space(request.data.rows, weights, **arguments)
            rows = space.embed(space.smooth(request.data.rows))
            source = (
                convert_sparse_rows(rows, seed)
                if is_sparse(rows)
                else convert_dense_rows(rows, seed)
            )
        else:
            source = convert_pairs(prepare_pairs(request.data.items, weights, **arguments), seed)
        sample = draw_sample(source, weights, _get_sample_size(k_min), np.random.default_rng(seed))
        with track_stage(0, 0.7):
            candidates, tendency = select_partition(sample, k_min, k_max, seed)
        with track_stage(0.7, 1):
            labels = _label_rows(source, row_count, sample, candidates[0])
        partition = None
        if not isinstance(values, Condensed):
            numeric_rows = (
                convert_to_numeric_rows(values)
                if isinstance(values, Fingerprints)
                else request.data.rows
            )
            partition = build_partition(numeric_rows, labels, weights, space, rows)

    best_scores = {
        (candidate.method, candidate.k): candidate.score for candidate in reversed(candidates)
    }
    listed = sorted(best_scores.items(), key=lambda item: -item[1])
    fields: dict[str, Any] = {
        "method": candidates[0].method,
        "candidates": [{"method": method, "k": k, "score": score} for (method, k), score in listed],
    }
    notices = partition.notices if partition else ()
    if request.options.k:
        return FitResult(labels, np.bincount(labels), partition, fields, notices=notices)
    k_scores = _score_counts(sample, candidates, partition)
    return FitResult(
        labels,
        np.bincount(labels),
        partition,
        fields,
        {},
        k_scores,
        notices,
        cluster_tendency=tendency,
    )


def _label_rows(
    source: VectorSource, row_count: int, sample: Sample, candidate: Candidate
) -> LabelArray:
    """Extend `candidate` to all rows, and number the clusters by decreasing size."""
    is_labeled = sample.positions < len(candidate.labels)
    labeled = sample._replace(
        vectors=sample.vectors[: len(candidate.labels)],
        indices=sample.indices[is_labeled],
        positions=sample.positions[is_labeled],
    )
    scales = np.ones(sample.vectors.shape[1])
    if candidate.method != "density":  # These candidates do not depend on the columns' units.
        columns = _normalize_columns(labeled.vectors)
        extents = np.abs(columns).max(axis=1)
        columns /= np.where(extents > 0, extents, 1)[:, None]
        deviations = extents * np.sqrt(compute_within_variances(columns, candidate.labels))
        scales = np.where(extents > 0, np.maximum(deviations / (deviations.max() or 1), 1e-12), 1)
    labels = extend_labels(source, row_count, labeled, candidate.labels.astype(np.int32), scales)
    return number_clusters_by_size(labels, candidate.k).take(labels)


def _score_counts(
    sample: Sample, candidates: list[Candidate], partition: Partition | None
) -> list[KScore]:
    """List the best candidate of each k. Distortions but the chosen one are sample estimates."""
    distortion = partition.distortion if partition else None
    best_candidates = {candidate.k: candidate for candidate in reversed(candidates)}
    k_scores = []
    for k, candidate in sorted(best_candidates.items()):
        within = distortion.within if distortion else math.nan
        if distortion and candidate is not candidates[0]:
            within = distortion.total * _compute_within_fraction(sample.vectors, candidate)
        k_scores.append(KScore(k, within, candidate.score))
    return k_scores


def _normalize_columns(vectors: FloatArray) -> FloatArray:
    """Return the transpose of `vectors`, with the first at the origin and a maximum of 1."""
    columns = np.ascontiguousarray((vectors - vectors[0]).T)
    return columns / (np.abs(columns).max() or 1)


def _compute_within_fraction(vectors: FloatArray, candidate: Candidate) -> float:
    columns = _normalize_columns(vectors[: len(candidate.labels)])
    total = columns.var(axis=1).sum()
    return min(float(compute_within_variances(columns, candidate.labels).sum() / total), 1.0)


def _compile_ranking() -> None:
    rows = generate_noise(60, 2)
    sample = draw_sample(convert_dense_rows(rows, 0), np.ones(60), 60, np.random.default_rng(0))
    select_partition(sample, 2, 2, 0)


def _compile_layout() -> None:
    cluster_embedded_rows(generate_noise(60, 8))


WARMUP_STEPS = (_compile_ranking, _compile_layout)
