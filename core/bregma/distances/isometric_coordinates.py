"""Coordinates in which a divergence is locally a squared distance.

Every φ here has φ″ = c·z^(degree − 2) on each axis, which is constant in y = ∫√φ″ dz.
"""

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.divergences import Divergence


def compute_curvature(divergence: Divergence) -> float:
    """Compute the factor c of φ″."""
    return float(divergence.compute_hessian(np.ones(1))[0])


def get_isometric_exponent(divergence: Divergence) -> float:
    """Return the exponent of z in the isometric coordinates; 0 denotes the logarithm."""
    return divergence.formula.degree / 2


def map_to_isometric(divergence: Divergence, rows: FloatArray) -> FloatArray:
    """Map `rows` to isometric coordinates, up to a constant factor."""
    exponent = get_isometric_exponent(divergence)
    return rows if exponent == 1 else rows**exponent if exponent else np.log(rows)
