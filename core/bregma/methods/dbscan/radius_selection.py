"""The default radius of DBSCAN: the knee of the sorted core distances."""

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.pairwise import Pairs
from bregma.neighbors.mutual_reachability import compute_core_distances

# Tied distances make a staircase, whose first step would otherwise count as the knee.
_MIN_CORE_FRACTION = 0.8


def select_radius(pairs: Pairs, weights: FloatArray, min_samples: int) -> float:
    """Compute the core distance at which the sorted curve is farthest below its chord.

    This is the k-distance plot of Ester et al. (1996), with the knee of Satopää et al. (2011). The
    search starts where `_MIN_CORE_FRACTION` of the weight is in core rows.
    """
    rows = np.flatnonzero(weights)
    distances = compute_core_distances(pairs.select_rows(rows), weights[rows], min_samples)
    order = np.argsort(distances)
    distances, cumulative_weights = distances[order], np.cumsum(weights[rows[order]])
    fractions = cumulative_weights / cumulative_weights[-1]
    depths = fractions * (distances[-1] - distances[0]) - distances
    return float(distances[np.argmax(np.where(fractions >= _MIN_CORE_FRACTION, depths, -np.inf))])
