"""`method=butina`: the adapter between the driver and `find_butina_clusters`."""

import numpy as np

from bregma.data.arrays import validate_weights
from bregma.distances.pairwise import prepare_pairs
from bregma.methods.butina.fit import estimate_diameter, find_butina_clusters
from bregma.methods.dbscan import method as dbscan
from bregma.methods.interface import FitRequest, FitResult
from bregma.methods.noise import describe_labels, renumber_by_size
from bregma.methods.row_model import defer_row_predictor, prepare_request_pairs

# The usual cutoff for chemical series, a Tanimoto similarity of 0.65, as a share of the diameter.
_DEFAULT_RADIUS_FRACTION = 0.35


def estimate_memory(request: FitRequest) -> int:
    return dbscan.estimate_memory(request)  # The same searches, and the same means.


def fit(request: FitRequest) -> FitResult:
    pairs, radius = prepare_request_pairs(request), request.options.radius
    weights = validate_weights(request.data.weights, len(pairs))
    if radius is None:
        diameter = 1.0 if request.distance == "tanimoto" else estimate_diameter(pairs)
        radius = _DEFAULT_RADIUS_FRACTION * diameter
    labels, medoids = find_butina_clusters(pairs, weights, radius)
    if request.check_k:
        request.check_k(len(medoids))
    labels, numbering = renumber_by_size(labels)
    medoids = request.data.get_input_indices(medoids[np.argsort(numbering)])
    return describe_labels(
        request,
        labels,
        pairs.space,
        fields={"radius": radius, "medoids": medoids},
        build_predictor=defer_row_predictor(request, pairs, labels, radius=radius),
    )


def _compile_fingerprint_search() -> None:
    pairs = prepare_pairs(np.eye(4), np.empty(0), "tanimoto")
    find_butina_clusters(pairs, np.ones(4), 1.0)


WARMUP_STEPS = (_compile_fingerprint_search,)  # DBSCAN's steps compile the other searches.
