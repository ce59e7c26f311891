"""The k-medoids estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike

from bregma.data.arrays import LabelArray
from bregma.estimators.base import ClusterEstimator, convert_random_state


class KMedoids(ClusterEstimator):
    """k-medoids by annealed FasterPAM swaps, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int, default 8
    metric : str, default "euclidean"
        Any distance of `method=medoids`, scikit-learn's name for one, or "precomputed" for a square
        matrix of distances.
    metric_params : dict, optional
        The distance's options: `p`, `alpha`, `precision` or `smoothing`.
    effort : {"fast", "balanced", "thorough"}, optional
        How much time the search spends; "balanced" by default.
    random_state : int, RandomState or None, default None

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Cluster 0 is the largest.
    medoid_indices_ : ndarray of shape (n_clusters,)
    cluster_centers_ : ndarray of shape (n_clusters, n_features), or None
        The medoids. Precomputed distances give None.
    inertia_ : float
        The weighted sum of the distances to the medoids.
    clustering_ : Clustering
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        effort: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_clusters, self.metric, self.metric_params = n_clusters, metric, metric_params
        self.effort, self.random_state = effort, random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        clustering = self._fit_clustering(
            X,
            sample_weight,
            self.metric,
            method="medoids",
            k=self.n_clusters,
            effort=self.effort,
            seed=convert_random_state(self.random_state),
            **self.metric_params or {},
        )
        self.medoid_indices_, centers = clustering.medoids.copy(), clustering.centers
        self.cluster_centers_ = None if centers is None else centers.copy()
        self.inertia_ = clustering.metrics["distortion"]
        return self

    def predict(self, X: Any) -> LabelArray:
        """Return the label of each row's nearest medoid, of shape (n_samples,).

        Under "precomputed", `X` has the distances from each new row to the training rows.
        """
        rows = self._validate_new_rows(X)
        if self.metric == "precomputed":
            labels: LabelArray = rows[:, self.medoid_indices_].argmin(axis=1).astype("int32")
            return labels
        return self.clustering_.model.predictor.assign(rows).labels.copy()
