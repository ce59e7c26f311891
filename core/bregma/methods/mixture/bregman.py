"""Components under a Bregman divergence, with one variance that is estimated from the data."""

import numpy as np

from bregma.assignment.bregman_posterior import count_dimensions, run_bregman_pass
from bregma.assignment.objective import Objective
from bregma.assignment.posterior import Mixture, Moments, Posterior
from bregma.data.arrays import FloatArray, LabelArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.methods.mixture.em import MIN_MASS

# A relative error of the centers that exceeds their rounding error.
_CENTER_TOLERANCE = 2.0**-44


class BregmanFamily:
    """The `Family` of Bregman soft clustering."""

    min_component_size = 1

    def __init__(self, rows: Rows, weights: FloatArray, space: Space) -> None:
        self.rows, self.weights, self.space = rows, weights, space
        self._objective = Objective(space.divergence, space.is_spherical)
        self._dimension_count = count_dimensions(space, rows.shape[1])
        self.component_work = 16 * (rows.size / rows.shape[0] + 8)

    def count_parameters(self, k: int) -> int:
        return k - 1 + k * self._dimension_count + 1

    def initialize_mixture(self, labels: LabelArray, k: int) -> Mixture:
        clusters, objective = LabeledRows(self.rows, self.weights, labels, k), self._objective
        sums, masses = clusters.compute_totals()
        centers = objective.project(objective.compute_means(sums, masses))
        return self._build_mixture(masses, centers, objective.compute_losses(clusters, centers))

    def run_expectation(self, mixture: Mixture, labels: LabelArray) -> tuple[Posterior, Moments]:
        return run_bregman_pass(self.rows, mixture, self.space, weights=self.weights)

    def run_maximization(self, mixture: Mixture, moments: Moments) -> Mixture:
        """Update the variance, then the centers, whose optimum does not depend on the variance."""
        masses = np.maximum(moments.masses, MIN_MASS)
        means = self._objective.compute_means(np.ascontiguousarray(moments.first), masses)
        centers = np.where(masses[:, None] > MIN_MASS, means, mixture.centers)
        return self._build_mixture(masses, self._objective.project(centers), moments.second)

    def _build_mixture(
        self, masses: FloatArray, centers: FloatArray, losses: FloatArray
    ) -> Mixture:
        perturbed = centers * (1 + _CENTER_TOLERANCE)
        min_loss = masses @ self._objective.compute_center_divergences(perturbed, centers)
        variance = max(float(losses.sum()), float(min_loss)) / masses.sum() / self._dimension_count
        return Mixture(masses / masses.sum(), centers, np.array([[max(variance, 1e-300)]]))
