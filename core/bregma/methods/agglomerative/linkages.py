"""The linkage formulas: the cost of merging two clusters.

`compute_updated_cost` derives a union's costs from those of its parts (Lance and Williams).
`compute_centroid_cost` needs only a center and two scalars per cluster, and so no matrix.
"""

from dataclasses import dataclass
from typing import Literal

from bregma.data.arrays import FloatArray
from bregma.runtime.jit import inlined, subroutine
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    add_square,
    broadcast_scalar,
    load_broadcast,
    load_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, multiply_add, select_max
from bregma.runtime.simd.powers import compute_power

SINGLE, COMPLETE, AVERAGE, CENTROID, WARD = range(5)


@dataclass(frozen=True)
class LinkageRule:
    """A linkage's properties."""

    kind: int
    required_geometry: Literal["pairs", "divergence", "euclidean"]
    # Otherwise the two parts of a union count equally, whatever their weights.
    uses_weights: bool = True

    @property
    def is_reducible(self) -> bool:
        """Whether a union is never nearer to a third cluster than both parts were.

        Then any two clusters that are each other's nearest may merge at once. Under a divergence
        other than the quadratic one, Ward's linkage loses this property.
        """
        return self.kind != CENTROID

    @property
    def has_squared_costs(self) -> bool:
        """Whether its costs are the squares of its heights, under a Euclidean distance."""
        return self.required_geometry != "pairs"


LINKAGES: dict[str, LinkageRule] = {
    "ward": LinkageRule(WARD, "divergence"),
    "single": LinkageRule(SINGLE, "pairs"),
    "complete": LinkageRule(COMPLETE, "pairs"),
    "average": LinkageRule(AVERAGE, "pairs"),
    "centroid": LinkageRule(CENTROID, "euclidean"),
    "weighted": LinkageRule(AVERAGE, "pairs", uses_weights=False),
    "median": LinkageRule(CENTROID, "euclidean", uses_weights=False),
}


@inlined
def compute_updated_cost(
    kind: int,
    cost_a: float,
    cost_b: float,
    cost_ab: float,
    weight_a: float,
    weight_b: float,
    other_weight: float,
) -> float:
    """Return the Lance–Williams cost from the union of clusters a and b to a third cluster."""
    if kind == COMPLETE:
        return cost_a if cost_a > cost_b else cost_b
    if kind == CENTROID:
        return (
            weight_a * cost_a
            + weight_b * cost_b
            - weight_a * weight_b / (weight_a + weight_b) * cost_ab
        ) / (weight_a + weight_b)
    if kind == WARD:
        cost = (
            (weight_a + other_weight) * cost_a
            + (weight_b + other_weight) * cost_b
            - other_weight * cost_ab
        ) / (weight_a + weight_b + other_weight)
    else:
        cost = (weight_a * cost_a + weight_b * cost_b) / (weight_a + weight_b)
    min_cost = cost_a if cost_a < cost_b else cost_b
    return cost if cost > min_cost else min_cost  # Rounding must not undo reducibility.


@subroutine
def compute_ward_lower_bound(
    degree: float,
    curvature: float,
    means: FloatArray,
    a: int,
    panels: FloatArray,
    b: int,
    weight_fraction: Float64x8,
) -> Float64x8:
    """Return a squared distance whose `compute_centroid_cost` bounds Ward's cost from below.

    It is from mean `a` to the means in panel `b`, which have `weight_fraction` of a union's weight,
    and needs no logarithm. Under a divergence, the cost is that of a squared distance times the
    average of φ″/2 over the triangle with vertices at both means and at their union's. Where φ″ is
    convex, its value at the centroid is a lower bound on that average.
    """
    column_count, total = means.shape[1], broadcast_scalar(0.0)
    coefficient_b = (broadcast_scalar(1.0) + weight_fraction) * broadcast_scalar(1 / 3)
    coefficient_a = broadcast_scalar(1.0) - coefficient_b
    for column in range(column_count):
        x = load_broadcast(means, a * column_count + column)
        y = load_vector(panels, (b * column_count + column) * VECTOR_WIDTH)
        difference, centroid = (
            x - y,
            select_max(multiply_add(coefficient_a, x, coefficient_b * y), broadcast_scalar(1e-300)),
        )
        if degree == 0:
            total = add_square(total, difference / centroid)
        elif degree == 1:
            total = multiply_add(difference / centroid, difference, total)
        else:
            total = multiply_add(
                difference * compute_power(centroid, degree - 2), difference, total
            )
    # A concave power's average over a triangle is at least Γ(1 + exponent) > 0.88 times as much.
    return total * broadcast_scalar(curvature / 4 * (0.88 if 2 < degree < 3 else 1 - 1e-9))
