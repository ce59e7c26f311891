"""`method=medoids`: the adapter between the driver and `find_medoids`."""

import numpy as np

from bregma.data.arrays import convert_to_dense, validate_weights
from bregma.data.formats import Condensed, Fingerprints, convert_to_numeric_rows
from bregma.distances.pairwise import prepare_pairs
from bregma.errors import InputError
from bregma.methods.dbscan import method as dbscan
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.medoids.assignment import assign_rows
from bregma.methods.medoids.fit import EFFORT_LEVELS, EffortLevel, find_medoids
from bregma.methods.noise import describe_labels, renumber_by_size
from bregma.methods.row_model import defer_row_predictor, prepare_request_pairs

# The two nearest clusters, in the current state and in a copy, and the sampling probabilities.
_SEARCH_BYTES_PER_ROW = 160


def estimate_memory(request: FitRequest) -> int:
    if request.options.k is None:
        detail = "method=medoids needs k. Set k, or use method=auto to have it selected."
        raise InputError("bad_option", detail)
    level, row_count = _get_effort_level(request), request.data.row_count
    matrix_rows = min(row_count, level.max_matrix_rows) + 8
    annealing_bytes = matrix_rows * (8 * matrix_rows + 2 * level.run_count * _SEARCH_BYTES_PER_ROW)
    # DBSCAN holds the same embedded rows, chunks of distances and means.
    return dbscan.estimate_memory(request) + annealing_bytes + row_count * _SEARCH_BYTES_PER_ROW


def fit(request: FitRequest) -> FitResult:
    data, options, pairs = request.data, request.options, prepare_request_pairs(request)
    weights = validate_weights(data.weights, len(pairs))
    assert options.k
    rows = find_medoids(pairs, weights, options.k, _get_effort_level(request), options.seed)
    state = assign_rows(pairs, weights, rows)
    state.nearest[rows] = np.arange(len(rows))
    labels, numbering = renumber_by_size(state.nearest.astype(np.int32))
    medoids = rows[np.argsort(numbering)]
    distortions = np.bincount(labels, weights * state.nearest_distances)
    input_rows = data.get_input_indices(medoids)
    fields = {"medoids": input_rows}
    if not isinstance(values := data.unscaled, Condensed) and "centers" not in (
        options.exclude or ()
    ):
        centers = (
            Fingerprints(values.packed[medoids])
            if isinstance(values, Fingerprints)
            else values[medoids]
        )
        fields["centers"] = convert_to_dense(convert_to_numeric_rows(centers))
    return describe_labels(
        request,
        labels,
        None,
        fields=fields,
        metrics={"distortion": float(distortions.sum()), "cluster_distortions": distortions},
        extras={
            "exemplars": input_rows,
            "row_distances": data.expand_to_input_rows(state.nearest_distances, np.nan),
        },
        # In the order of `rows`, so that the model breaks ties as the fit does.
        build_predictor=defer_row_predictor(request, pairs, labels, rows),
    )


def _get_effort_level(request: FitRequest) -> EffortLevel:
    return EFFORT_LEVELS[request.options.effort or "balanced"]


def _compile_search() -> None:
    pairs = prepare_pairs(generate_noise(60, 2), np.empty(0))
    find_medoids(pairs, np.ones(60), 3, EffortLevel(12, 4, 2, 60), 0)


WARMUP_STEPS = (_compile_search,)
