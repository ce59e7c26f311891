"""A flat clustering with its centers and metrics, for every method."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bregma.assignment.objective import Objective, compute_overall_mean
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows, make_read_only
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows, count_cluster_sizes
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.distances.whitening import compute_weighted_scatter
from bregma.errors import InputError, Notice
from bregma.metrics.center_scores import (
    EUCLIDEAN,
    Distortion,
    Scatter,
    Separation,
    compute_cluster_means,
    compute_cluster_scatters,
    measure_distortion,
    measure_scatter,
    measure_separation,
)
from bregma.metrics.k_selection import ClusterTendency, KScore
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.results.model import Model
from bregma.results.predictor import CenterPredictor
from bregma.results.prototypes import Prototypes, find_nearest, select_prototypes
from bregma.runtime.threads import limit_blas_threads


@dataclass(frozen=True)
class ScatterMatrices:
    """S_W, S_B, S_T = S_W + S_B, each Sᵢ, and the eigenvalues of S_W in descending order."""

    within: FloatArray
    between: FloatArray
    total: FloatArray
    clusters: FloatArray
    within_eigenvalues: FloatArray


@dataclass(frozen=True)
class Fit:
    """The rows and centers in the space of a divergence, with each cluster's loss there."""

    space: Space
    objective: Objective
    labeled_rows: LabeledRows
    centers: FloatArray
    losses: FloatArray
    # If each row has its nearest center: the labels in the order in which they win ties.
    precedence: LabelArray | None
    scatter: Scatter | None = None  # if the losses were read from it


@dataclass(frozen=True, eq=False)
class Partition:
    """A flat clustering. Its metrics are computed on first access.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        Each row's cluster, from 0 to k - 1.
    centers : ndarray of shape (k, column_count)
        The cluster centers.
    iterations : int or None
        The iteration count of k-means.
    converged : bool or None
        Whether k-means converged.
    history : tuple of float
        The loss at each iteration, if requested.
    k_scores : tuple of KScore
        The score of each candidate, if k was selected automatically.
    cluster_tendency : ClusterTendency or None
        The evidence for more than one cluster, if k was selected automatically.
    notices : tuple of Notice
        Warnings about the input or the result.
    method : str
        The clustering method.
    """

    labels: LabelArray
    centers: FloatArray
    _data: LabeledRows = field(repr=False)
    _fit: Fit | None = field(repr=False)
    iterations: int | None = None
    converged: bool | None = None
    history: tuple[float, ...] = ()
    k_scores: tuple[KScore, ...] = ()
    notices: tuple[Notice, ...] = ()
    method: str = "kmeans"
    cluster_tendency: ClusterTendency | None = None

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.centers)

    @cached_property
    def sizes(self) -> IndexArray:
        """The number of rows in each cluster, whatever their weights."""
        return make_read_only(count_cluster_sizes(self._data.labels, self.k))

    @cached_property
    def scatter(self) -> Scatter:
        """Each cluster's Euclidean mean, scatter trace and mean radius."""
        if self._fit and self._fit.scatter:
            return self._fit.scatter
        centers_are_means = self._fit is None or self._fit.objective == EUCLIDEAN
        with limit_blas_threads():
            return measure_scatter(self._data, self.centers.copy() if centers_are_means else None)

    @cached_property
    def separation(self) -> Separation:
        """The `csm`, `calinski_harabasz` and `davies_bouldin` scores."""
        return measure_separation(self.scatter, int(np.count_nonzero(self._data.weights)))

    @cached_property
    def distortion(self) -> Distortion | None:
        """The within, between and total distortion. None if the distance has no divergence."""
        fit = self._fit
        if fit is None:
            return None
        if fit.labeled_rows.rows is self._data.rows and fit.objective == EUCLIDEAN:
            total, between = self.scatter.total_trace, self.scatter.between_trace
            return Distortion(float(fit.losses.sum()), make_read_only(fit.losses), total, between)
        with limit_blas_threads():
            return measure_distortion(
                fit.labeled_rows, fit.objective, fit.losses, fit.space.loss_factor
            )

    @cached_property
    def model(self) -> Model:
        """The model that labels new rows, and gives the training rows their own labels."""
        return Model(self.predictor, self.method)

    @cached_property
    def predictor(self) -> CenterPredictor:
        """The part of `model` that labels numeric rows."""
        fit, labels = self._require_fit("A model"), np.arange(self.k, dtype=np.int32)
        prototypes = None
        with limit_blas_threads():
            if fit.precedence is None:
                prototypes = select_prototypes(
                    fit.labeled_rows.rows,
                    fit.labeled_rows.labels,
                    fit.centers,
                    fit.space.divergence,
                )
            elif (fit.precedence != labels).any() and self._depends_on_tie_order(fit):
                prototypes = Prototypes(
                    make_read_only(fit.centers[fit.precedence]), make_read_only(fit.precedence)
                )
        return CenterPredictor(
            fit.space, make_read_only(fit.centers), make_read_only(labels), prototypes
        )

    def _depends_on_tie_order(self, fit: Fit) -> bool:
        """Return whether a row's label changes if ties go to the lowest label."""
        nearest, _ = find_nearest(fit.labeled_rows.rows, fit.centers, fit.space.divergence)
        return not np.array_equal(nearest, fit.labeled_rows.labels)

    def row_distances(self) -> FloatArray:
        """Compute each row's divergence from its center.

        Returns
        -------
        ndarray of shape (row_count,)
            Under `euclidean`, the squared distances.
        """
        fit = self._require_fit("row_distances")
        return (
            fit.labeled_rows.compute_divergences(fit.objective.formula, fit.centers)
            * fit.space.loss_factor
        )

    def exemplars(self) -> IndexArray:
        """Find the row nearest to each center, by Euclidean distance if there is no divergence.

        Returns
        -------
        ndarray of shape (k,)
            Row indices. Rows of positive weight take precedence, and a tie goes to the lowest
            index.
        """
        if self._fit:
            distances = self.row_distances()
        else:
            distances = self._data.compute_divergences(EUCLIDEAN.formula, self.centers.copy())
        has_weight = self._data.sum_by_cluster(np.ones(len(distances))) > 0
        distances[(self._data.weights == 0) & has_weight[self.labels]] = np.inf
        indices = find_cluster_minima(distances, self.labels, self.k)[1]
        for label in np.flatnonzero(self.sizes == 0):  # A mixture's component may have no rows.
            fit = self._require_fit("exemplars")
            rows = replace(fit.labeled_rows, labels=np.full_like(self.labels, label))
            indices[label] = rows.compute_divergences(fit.objective.formula, fit.centers).argmin()
        return indices

    def csm_matrix(self) -> FloatArray:
        """Compute the separation ‖mᵢ − mⱼ‖ / (σᵢ + σⱼ) of each pair of clusters.

        Returns
        -------
        ndarray of shape (k, k)
            0 on the diagonal, and not finite where σᵢ + σⱼ is 0.
        """
        from scipy.spatial.distance import pdist, squareform  # Slow to import.

        means, sigmas = self.scatter.means, self.scatter.sigmas
        sigmas = np.where(self.scatter.cluster_weights > 0, sigmas, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            matrix: FloatArray = squareform(pdist(means)) / (sigmas[:, None] + sigmas)
        np.fill_diagonal(matrix, 0)
        return matrix

    def scatter_matrices(self) -> ScatterMatrices:
        """Compute the within-cluster, between-cluster and total scatter matrices.

        Returns
        -------
        ScatterMatrices
            Its `clusters` has shape (k, column_count, column_count).
        """
        means, total_weights = self.scatter.means, self.scatter.cluster_weights
        with limit_blas_threads():
            clusters = self._compute_cluster_scatters()
            within = clusters.sum(axis=0)
            between = compute_weighted_scatter(
                means, total_weights, compute_overall_mean(means, total_weights)
            )
            eigenvalues = np.maximum(np.linalg.eigvalsh(within)[::-1], 0)
        return ScatterMatrices(within, between, within + between, clusters, eigenvalues)

    def _compute_cluster_scatters(self) -> FloatArray:
        return compute_cluster_scatters(self.scatter.means, self._data)

    def _require_fit(self, requested: str) -> Fit:
        if self._fit is None:
            raise InputError(
                "no_divergence",
                f"{requested} needs a distance under which the mean is a center: "
                f"{', '.join(BREGMAN_DISTANCES)}.",
            )
        return self._fit


def find_cluster_minima(
    values: FloatArray, labels: LabelArray, k: int
) -> tuple[FloatArray, IndexArray]:
    """Find each cluster's minimum of `values` and its first row, or `len(labels)` if empty."""
    minima, first_rows = np.full(k, np.inf), np.full(k, len(labels))
    np.minimum.at(minima, labels, values)
    rows = np.flatnonzero(values == minima[labels])
    np.minimum.at(first_rows, labels[rows], rows)
    return minima, first_rows


def number_clusters_by_size(labels: LabelArray, k: int) -> LabelArray:
    """Return the new label of each cluster: by descending size, then by earliest row."""
    sizes, earliest_rows = count_cluster_sizes(labels, k), np.full(k, len(labels))
    if len(set(sizes.tolist())) < k:
        np.minimum.at(earliest_rows, labels, np.arange(len(labels)))
    return rank_clusters_by_size(sizes, earliest_rows)


def rank_clusters_by_size(sizes: IndexArray, earliest_rows: IndexArray) -> LabelArray:
    return np.argsort(np.lexsort((earliest_rows, -sizes))).astype(np.int32)


def build_partition(
    data: Rows,
    labels: LabelArray,
    weights: FloatArray,
    space: Space | None,
    rows: Rows | None = None,
) -> Partition:
    """Build a `Partition` whose centers are the means, preserving `labels`, which use 0..k − 1.

    `data` is unsmoothed. `space` is None for a distance with no divergence. Pass `rows` if the data
    has already been embedded.
    """
    k, labels = int(labels.max()) + 1, np.array(labels, np.int32)
    data = space.smooth(data) if space else data
    data_rows = LabeledRows(data, weights, labels, k)
    if space is None:
        SQUARED_EUCLIDEAN.check_domain(data, "the scatter")
        return Partition(
            make_read_only(labels),
            make_read_only(_compute_centers(data_rows, EUCLIDEAN)),
            data_rows,
            None,
        )
    with limit_blas_threads():
        objective = Objective(space.divergence, space.is_spherical)
        labeled_rows = LabeledRows(space.embed(data) if rows is None else rows, weights, labels, k)
        scatter = None
        if labeled_rows.rows is data and objective == EUCLIDEAN and weights.all():
            scatter = measure_scatter(labeled_rows)
        centers = scatter.means.copy() if scatter else _compute_centers(labeled_rows, objective)
        losses = (
            scatter.traces.copy() if scatter else objective.compute_losses(labeled_rows, centers)
        )
        fit = Fit(space, objective, labeled_rows, centers, losses, None, scatter)
        reported_centers = _compute_centers(data_rows, EUCLIDEAN) if space.whitening else centers
    return Partition(
        make_read_only(labels),
        make_read_only(reported_centers),
        data_rows,
        fit,
        notices=space.notices,
    )


def _compute_centers(labeled_rows: LabeledRows, objective: Objective) -> FloatArray:
    means, total_weights = compute_cluster_means(labeled_rows, objective)
    if not total_weights.all():  # A cluster of zero weight gets its unweighted mean.
        unweighted_rows = LabeledRows(
            labeled_rows.rows,
            np.ones(len(labeled_rows.labels)),
            labeled_rows.labels,
            labeled_rows.k,
        )
        means[total_weights == 0] = compute_cluster_means(unweighted_rows, objective)[0][
            total_weights == 0
        ]
    return objective.project(means)
