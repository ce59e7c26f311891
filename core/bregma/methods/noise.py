"""The result of a method that yields only labels, in which -1 marks noise."""

from typing import Any

import numpy as np

from bregma.data.arrays import LabelArray, validate_weights
from bregma.data.formats import Condensed, Fingerprints, convert_to_items, convert_to_numeric_rows
from bregma.distances.bregman_transform import Space
from bregma.methods.interface import FitRequest, FitResult
from bregma.options.methods import EXTRAS_NEEDING_ROWS, METHODS
from bregma.results.partition import build_partition, number_clusters_by_size


def renumber_by_size(labels: LabelArray) -> tuple[LabelArray, LabelArray]:
    """Number clusters 0..k − 1, all in use, by descending size. Noise stays -1.

    Return the new labels, and the new label of each old one, of shape (k,).
    """
    numbering = number_clusters_by_size(labels[labels >= 0], int(labels.max()) + 1)
    return np.append(numbering, np.int32(-1))[labels], numbering


def omits_centers(request: FitRequest) -> bool:
    """Return whether the means of fingerprints are left out, as no extra requires them."""
    return (
        isinstance(request.data.values, Fingerprints)
        and not METHODS[request.method].spec.has_fingerprint_centers
        and not any(map(request.includes, EXTRAS_NEEDING_ROWS))
    )


def describe_labels(
    request: FitRequest, labels: LabelArray, space: Space | None, **fields: Any
) -> FitResult:
    """Return the result for final `labels`, with the clusters' means as centers.

    `space` is that of the distance, or None if it has no divergence. `fields` go to `FitResult`.
    """
    data, cluster_labels = request.data.exclude_noise(labels), labels[labels >= 0]
    partition, has_centers = None, len(cluster_labels) and not omits_centers(request)
    if has_centers and not isinstance(items := convert_to_items(data.values), Condensed):
        weights = validate_weights(data.weights, len(cluster_labels))
        partition = build_partition(convert_to_numeric_rows(items), cluster_labels, weights, space)
    return FitResult(labels, np.bincount(cluster_labels), partition, **fields)
