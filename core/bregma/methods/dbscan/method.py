"""`method=dbscan`: the adapter between the driver and `find_density_clusters`."""

import math

import numpy as np

from bregma.data.arrays import validate_weights
from bregma.data.formats import Condensed, Fingerprints
from bregma.distances.pairwise import prepare_pairs
from bregma.errors import Notice
from bregma.methods.dbscan.fit import find_density_clusters
from bregma.methods.dbscan.radius_selection import select_radius
from bregma.methods.interface import FitRequest, FitResult, generate_noise
from bregma.methods.noise import describe_labels, renumber_by_size
from bregma.methods.row_model import defer_row_predictor, prepare_request_pairs
from bregma.neighbors.radius_search import estimate_search_memory
from bregma.runtime.progress import track_stage

DEFAULT_MIN_SAMPLES = 5
# The centers of fingerprints are computed from unpacked bytes, and a CSR matrix of the set bits.
_BYTES_PER_SET_BIT = 48
_NEIGHBOR_BLOCK_BYTES = 48 << 20


def estimate_memory(request: FitRequest) -> int:
    values = request.data.values
    memory = estimate_search_memory(*values.shape)
    if isinstance(values, Condensed):
        memory += values.values.nbytes
    elif isinstance(values, Fingerprints):
        set_bit_count = int(np.bitwise_count(values.packed).sum())
        memory += 8 * values.packed.size + _BYTES_PER_SET_BIT * set_bit_count
    return memory + (_NEIGHBOR_BLOCK_BYTES if request.options.radius is None else 0)


def fit(request: FitRequest) -> FitResult:
    options, pairs = request.options, prepare_request_pairs(request)
    weights = validate_weights(request.data.weights, len(pairs))
    radius, min_samples = options.radius, options.min_samples or DEFAULT_MIN_SAMPLES
    if radius is None:
        with track_stage(0, 0.5):
            radius = select_radius(pairs, weights, min_samples)
    border_radius = math.inf if options.noise == "assign" else radius
    with track_stage(0.5 if options.radius is None else 0, 1):
        labels, is_core = find_density_clusters(pairs, weights, radius, min_samples, border_radius)
    core_rows, notices = np.flatnonzero(is_core), []
    if not len(core_rows):
        message = (
            f"No row has min_samples={min_samples} rows within radius={radius:g}, so every row is "
            "noise. Use a greater radius or a lower min_samples."
        )
        notices.append(Notice("all_noise", message))
    if request.check_k:
        request.check_k(int(labels.max()) + 1)
    labels = renumber_by_size(labels)[0]
    return describe_labels(
        request,
        labels,
        pairs.space,
        fields={"radius": radius, "min_samples": min_samples},
        extras={"core_rows": request.data.get_input_indices(core_rows)},
        notices=notices,
        build_predictor=defer_row_predictor(request, pairs, labels, core_rows, border_radius),
    )


def _compile_searches() -> None:
    for shape in ((4, 2), (200, 2), (200, 16)):
        pairs, weights = prepare_pairs(generate_noise(*shape), np.empty(0)), np.ones(shape[0])
        find_density_clusters(pairs, weights, select_radius(pairs, weights, 2), 2, math.inf)


WARMUP_STEPS = (_compile_searches,)
