"""Q₂ᵣ([0,1]^d): the moment of order 2r of the best cell of unit volume."""

import math

import numpy as np


def compute_log_ball_volume(dimension: int) -> float:
    return dimension / 2 * math.log(math.pi) - math.lgamma(dimension / 2 + 1)


def compute_cell_moment_bounds(dimension: int, order: float) -> tuple[float, float]:
    """Return bounds on the moment: exact in 1 or 2 dimensions, else the ball's and Zador's."""
    if dimension == 2:
        return _compute_hexagon_moment(order), _compute_hexagon_moment(order)
    rate = 2 * order / dimension
    unit = math.exp(-rate * compute_log_ball_volume(dimension))
    ball_moment = unit / (1 + rate)
    return ball_moment, ball_moment if dimension == 1 else unit * math.gamma(1 + rate)


def _compute_hexagon_moment(order: float) -> float:
    """Integrate over twelve right triangles, radially and then along the outer edge."""
    apothem = 12**-0.25
    nodes, weights = np.polynomial.legendre.leggauss(16)
    edge_offsets = (nodes + 1) / 2 * apothem / math.sqrt(3)
    return float(weights @ (apothem**2 + edge_offsets**2) ** order / 2 / (1 + order))
