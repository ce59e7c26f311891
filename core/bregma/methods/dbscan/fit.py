"""DBSCAN (Ester, Kriegel, Sander and Xu 1996) without neighbor lists."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, LabelArray
from bregma.distances.pairwise import Pairs
from bregma.neighbors.mutual_reachability import WEIGHT_TOLERANCE
from bregma.neighbors.radius_search import RadiusSearch
from bregma.runtime.progress import track_stage


class DensityClusters(NamedTuple):
    """Two arrays of shape (row_count,). Clusters are in no particular order, and noise is -1."""

    labels: LabelArray
    is_core: BoolArray


def find_density_clusters(
    pairs: Pairs, weights: FloatArray, radius: float, min_samples: int, border_radius: float
) -> DensityClusters:
    """Compute the connected components of the core rows, and attach the other rows.

    A core row has a positive weight, and a total weight of `min_samples` within `radius`. Any other
    row gets the label of its nearest core row within `border_radius`.
    """
    search, weight_limit = RadiusSearch(pairs), min_samples * WEIGHT_TOLERANCE
    with track_stage(0, 0.45):
        weight_sums = search.sum_weights(radius, weights, weight_limit)
    is_core = (weight_sums >= weight_limit) & (weights > 0)
    with track_stage(0.45, 0.9):
        components = search.find_components(is_core, radius)
    is_root = components == np.arange(len(pairs))
    labels = np.where(is_core, np.cumsum(is_root, dtype=np.int32)[components] - 1, np.int32(-1))
    with track_stage(0.9, 1):
        nearest, _ = search.find_nearest(is_core, border_radius)
    labels[~is_core] = np.where(nearest < 0, -1, labels[nearest])
    return DensityClusters(labels, is_core)
