"""The DBSCAN estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import check_array

from bregma.estimators.base import ClusterEstimator


class DBSCAN(ClusterEstimator):
    """Exact DBSCAN in memory linear in the rows, with scikit-learn's interface.

    Parameters
    ----------
    eps : float or None, default 0.5
        The largest distance between neighbors. If None, it is selected from the data.
    min_samples : int, default 5
        The rows, or the weight, within `eps` of a core row, itself included.
    metric : str, default "euclidean"
        Any distance of `method=dbscan`, scikit-learn's name for one, or "precomputed" for a square
        matrix of distances.
    metric_params : dict, optional
        The distance's options: `p`, `alpha`, `precision` or `smoothing`.
    algorithm, leaf_size, n_jobs
        Accepted as in scikit-learn. The search is selected from the data, and `limit_threads` sets
        the thread count.
    p : float, optional
        The exponent of "minkowski". As in scikit-learn, other distances ignore it.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Cluster 0 is the largest, and noise is -1. A border row joins its nearest core row.
    core_sample_indices_ : ndarray of shape (n_core_samples,)
    components_ : ndarray or sparse matrix of shape (n_core_samples, n_features)
        The core rows.
    eps_ : float
        `eps`, or the radius that was selected.
    clustering_ : Clustering
        Its `model` labels new rows.
    """

    def __init__(
        self,
        eps: float | None = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps, self.min_samples = eps, min_samples
        self.metric, self.metric_params, self.p = metric, metric_params, p
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        clustering = self._fit_clustering(
            X,
            sample_weight,
            self.metric,
            method="dbscan",
            radius=self.eps,
            min_samples=self.min_samples,
            include=["core_rows"],
            **{"p": self.p if self.metric == "minkowski" else None} | (self.metric_params or {}),
        )
        self.eps_, self.core_sample_indices_ = clustering.radius, clustering.core_rows.copy()
        self.components_ = check_array(X, accept_sparse="csr")[self.core_sample_indices_]
        return self
