"""The loss that k-means minimizes, Σ w·D(x, center)**order, and its constraints on centers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.center_constraints import (
    CenterConstraints,
    fill_means,
    normalize_centers,
    project_into_domain,
)
from bregma.distances.cluster_sums import ClusterSums, compute_row_divergences
from bregma.distances.divergences import Divergence, Formula
from bregma.errors import InputError


@dataclass(frozen=True)
class Objective:
    """A divergence raised to `order`. If `is_spherical`, centers have norm 1."""

    divergence: Divergence
    is_spherical: bool = False
    order: float = 1.0

    def __post_init__(self) -> None:
        if not 0.5 <= self.order <= 16:
            raise InputError("bad_option", f"order must be from 0.5 to 16, not {self.order:g}.")

    @property
    def formula(self) -> Formula:
        return self.divergence.formula

    def compute_losses(self, clusters: ClusterSums, centers: FloatArray) -> FloatArray:
        """Compute each cluster's loss, with shape (k,)."""
        losses: FloatArray = clusters.compute_moments(self.formula, centers, (self.order,))[0]
        return losses

    @cached_property
    def constraints(self) -> CenterConstraints:
        return CenterConstraints(self.divergence.domain != "real", self.is_spherical)

    def compute_means(self, sums: FloatArray, total_weights: FloatArray) -> FloatArray:
        means = np.empty(sums.shape)
        fill_means(self.constraints, sums, total_weights, means)
        return means

    def project(self, points: FloatArray) -> FloatArray:
        """Return the valid centers nearest to `points`."""
        if self.is_spherical:
            points = points.copy()
            normalize_centers(points)
        return points

    def update_centers(self, centers: FloatArray, steps: FloatArray) -> FloatArray:
        """Return `centers + steps`, projected into the domain."""
        new_centers = centers + steps
        project_into_domain(self.constraints, centers, new_centers)
        return new_centers

    def compute_global_center(self, means: FloatArray, total_weights: FloatArray) -> FloatArray:
        """Compute the center of all clusters together, with shape (1, column_count)."""
        return self.project(compute_overall_mean(means, total_weights)[None])

    def compute_between_loss(self, means: FloatArray, total_weights: FloatArray) -> float:
        """Compute Σ Nᵢ·D(mᵢ, m)**order. At order 1 it is the total minus the within distortion."""
        means, total_weights = means[total_weights > 0], total_weights[total_weights > 0]
        global_center = self.compute_global_center(means, total_weights)
        if self.is_spherical:  # That identity requires weighting by the norm of each sum.
            total_weights = total_weights * np.linalg.norm(means, axis=1)
        return float(
            total_weights
            @ self.compute_center_divergences(self.project(means), global_center) ** self.order
        )

    def compute_center_divergences(self, points: FloatArray, centers: FloatArray) -> FloatArray:
        """Compute D(points[j], centers[j]) for each j, or from each point to a single center."""
        create_labels = np.arange if len(centers) > 1 else np.zeros
        return compute_row_divergences(
            self.formula, points, centers, create_labels(len(points), dtype=np.int32)
        )


def compute_overall_mean(means: FloatArray, total_weights: FloatArray) -> FloatArray:
    """Compute the weighted mean of `means`, with one step of iterative refinement."""
    fractions = total_weights / total_weights.sum()
    approximate_mean = fractions @ means
    mean: FloatArray = approximate_mean + fractions @ (means - approximate_mean)
    return mean
