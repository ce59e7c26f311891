"""Gaussian components, with a lower bound on their covariances that scales with each column."""

import numpy as np

from bregma.assignment.gaussian_posterior import run_gaussian_pass
from bregma.assignment.posterior import Mixture, Moments, Posterior
from bregma.data.arrays import FloatArray, LabelArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.methods.mixture.em import MIN_MASS
from bregma.options.methods.mixture import Covariance

_SAMPLE_ROWS = 1024
_MIN_RELATIVE_VARIANCE = 1e-8
# Below this fraction of a component's own variances, the Cholesky factorization could fail.
_MIN_RECIPROCAL_CONDITION = 1e-11


def count_gaussian_parameters(covariance: Covariance, k: int, column_count: int) -> int:
    """Return the number of free proportions, means and covariances of k Gaussians."""
    triangle = column_count * (column_count + 1) // 2
    counts = {"full": k * triangle, "tied": triangle, "diagonal": k * column_count, "spherical": k}
    return k - 1 + k * column_count + counts[covariance]


def compute_variance_floors(rows: FloatArray, selects_k: bool) -> FloatArray:
    """Compute the least variance that a component may have in each column: shape (d,).

    With a column's resolution r, the median gap between its distinct values, a variance of r²/4
    makes components r apart sum to a flat density. So BIC does not reward one for each value of a
    rounded column. For a given k, the floor is also at most 10⁻⁸ of the squared median deviation.
    """
    indices = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), False)
    floors = np.zeros(rows.shape[1])
    for column, sample in enumerate(rows[indices].T):
        values = np.unique(sample)
        if len(values) == 1:
            values = np.unique(rows[:, column])
        if len(values) > 1:
            middle = len(values) // 2
            resolution = np.sort(np.diff(values))[(len(values) - 2) // 2]
            deviation = np.sort(np.abs(values - values[middle]))[middle]
            limit = np.inf if selects_k else _MIN_RELATIVE_VARIANCE * deviation**2
            floors[column] = max(min(resolution**2 / 4, limit), 1e-300)
    # A constant column has no scale, and adds the same term to every component's log density.
    floors[floors == 0] = floors[floors > 0].min() if floors.any() else _MIN_RELATIVE_VARIANCE
    return floors


def clip_eigenvalues(covariances: FloatArray, floors: FloatArray) -> FloatArray:
    """Return the most likely covariances Σ, of shape (k, d, d), with Σ − diag(floors) ⪰ 0."""
    variances = covariances.diagonal(axis1=1, axis2=2)
    scales = np.sqrt(np.maximum(floors, _MIN_RECIPROCAL_CONDITION * variances))
    products = scales[:, :, None] * scales[:, None, :]
    scaled = covariances / products
    try:
        np.linalg.cholesky(scaled - np.eye(len(floors)))
    except np.linalg.LinAlgError:
        eigenvalues, vectors = np.linalg.eigh(scaled)
        deficits = vectors * np.sqrt(np.maximum(1 - eigenvalues, 0))[:, None, :]
        return _mirror_lower_triangles(covariances + deficits @ deficits.mT * products)
    return covariances


def _mirror_lower_triangles(matrices: FloatArray) -> FloatArray:
    return np.where(np.tri(matrices.shape[1], dtype=bool), matrices, matrices.mT)


class GaussianFamily:
    """The `Family` of Gaussians with one type of covariance."""

    def __init__(
        self, rows: FloatArray, weights: FloatArray, covariance: Covariance, selects_k: bool
    ) -> None:
        self.rows: Rows = rows
        self._dense_rows, self.weights, self.covariance = rows, weights, covariance
        self.space = Space()
        column_count = rows.shape[1]
        self._has_matrices = covariance in ("full", "tied")
        self._floors = compute_variance_floors(rows, selects_k)
        self.min_component_size = {"full": column_count + 1, "tied": 1}.get(covariance, 2)
        self.component_work = column_count * (column_count / 2 if self._has_matrices else 1.0) + 16

    def count_parameters(self, k: int) -> int:
        return count_gaussian_parameters(self.covariance, k, self.rows.shape[1])

    def standardize_rows(self) -> FloatArray:
        """Return the rows with mean 0 and variance 1 in each nonconstant column."""
        deviations = self._dense_rows - np.average(self._dense_rows, 0, self.weights)
        variances = np.average(deviations**2, 0, self.weights)
        standardized: FloatArray = deviations / np.sqrt(np.maximum(variances, self._floors))
        return standardized

    def initialize_mixture(self, labels: LabelArray, k: int) -> Mixture:
        # Sorted rows let a tile skip the components that are far from its cluster.
        self._order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
        # Moments about one of a cluster's rows do not cancel, whatever the data's offset.
        anchors = self._dense_rows[self._order[np.searchsorted(labels[self._order], np.arange(k))]]
        covariances = np.ones((k, 1))
        if self._has_matrices:
            count = k if self.covariance == "full" else 1
            covariances = np.tile(np.eye(anchors.shape[1]), (count, 1, 1))
        mixture = Mixture(np.ones(k), anchors, covariances)
        return self.run_maximization(mixture, self.run_expectation(mixture, labels, True)[1])

    def run_expectation(
        self, mixture: Mixture, labels: LabelArray, keeps_labels: bool = False
    ) -> tuple[Posterior, Moments]:
        return run_gaussian_pass(
            self._dense_rows,
            mixture,
            weights=self.weights,
            order=self._order,
            labels=labels,
            keeps_labels=keeps_labels,
        )

    def run_maximization(self, mixture: Mixture, moments: Moments) -> Mixture:
        masses = np.maximum(moments.masses, MIN_MASS)
        shifts = moments.first / masses[:, None]
        if self.covariance == "full":
            covariances = moments.second / masses[:, None, None]
            covariances -= shifts[:, :, None] * shifts[:, None, :]
        elif self.covariance == "tied":
            covariances = (moments.second - moments.first.T @ shifts) / masses.sum()
        else:
            covariances = moments.second / masses[:, None] - shifts**2
        if self._has_matrices:
            covariances = clip_eigenvalues(_mirror_lower_triangles(covariances), self._floors)
        elif self.covariance == "diagonal":
            covariances = np.maximum(covariances, self._floors)
        else:
            covariances = np.maximum(covariances.mean(axis=1, keepdims=True), self._floors.mean())
        return Mixture(masses / masses.sum(), mixture.centers + shifts, covariances)
