"""The distances and the model of a method that labels new rows by their nearest training row."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bregma.data.arrays import (
    FloatArray,
    IndexArray,
    LabelArray,
    convert_to_dense,
    validate_weights,
)
from bregma.data.formats import Fingerprints
from bregma.distances.bregman_transform import Space
from bregma.distances.pairwise import SPHERICAL_EMBEDDINGS, Pairs, RowPairs, prepare_pairs
from bregma.distances.pairwise_kernels import TERM_XOR_POPCOUNT
from bregma.methods.interface import DISTANCE_OPTIONS, FitRequest
from bregma.results.row_predictor import RowPredictor
from bregma.runtime.threads import limit_blas_threads


def prepare_request_pairs(request: FitRequest) -> Pairs:
    """Validate and embed the rows of `request`, under its distance options."""
    data = request.data
    weights = validate_weights(data.weights, data.row_count)
    with limit_blas_threads():
        return prepare_pairs(
            data.items, weights, **request.options.get_set_values(DISTANCE_OPTIONS)
        )


def defer_row_predictor(
    request: FitRequest,
    pairs: Pairs,
    labels: LabelArray,
    rows: IndexArray | None = None,
    radius: float | FloatArray | None = None,
) -> Callable[[], RowPredictor] | None:
    """Return the value of `FitResult.build_predictor`; None for precomputed distances.

    `labels` has shape (row_count,). The model stores the indices `rows`, by default all. `radius`
    is one value, or one for each stored row.
    """
    if not isinstance(pairs, RowPairs):
        return None
    rows = np.arange(len(pairs)) if rows is None else rows
    request = replace(request, check_k=None)  # A closure cannot be pickled.
    return partial(_build_row_predictor, request, pairs, labels, rows, radius)


def _build_row_predictor(
    request: FitRequest,
    pairs: RowPairs,
    labels: LabelArray,
    rows: IndexArray,
    radius: float | FloatArray | None,
) -> RowPredictor:
    column_count, points = request.data.features.feature_count, pairs.rows[rows]
    if request.distance in SPHERICAL_EMBEDDINGS:
        points = convert_to_dense(request.data.rows[rows]).astype(np.float64)
    is_packed = pairs.distance.term == TERM_XOR_POPCOUNT and len(rows)
    return RowPredictor(
        request.distance,
        pairs.space or Space(smoothing=request.options.smoothing or 0.0),
        column_count,
        Fingerprints(points.view(np.uint8)[:, : -(-column_count // 8)]) if is_packed else points,
        labels[rows].astype(np.int32),
        math.inf if radius is None else radius,
        pairs.p,
    )
