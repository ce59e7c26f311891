"""The HDBSCAN estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from bregma.estimators.base import ClusterEstimator


class HDBSCAN(ClusterEstimator):
    """Exact HDBSCAN, with scikit-learn's interface.

    Parameters
    ----------
    min_cluster_size : int or None, default 5
        The fewest samples in a cluster. If None, about the square root of their number.
    min_samples : int, optional
        The samples within a core distance, the sample itself included. By default,
        `min_cluster_size`.
    n_clusters : int, optional
        Gives exactly this many clusters, in place of the most stable ones.
    noise : {"keep", "assign"}, default "keep"
        Whether noise has the label -1 or joins a cluster.
    metric : str, default "euclidean"
        Any distance of `method=hdbscan`, scikit-learn's name for one, or "precomputed" for a
        square matrix of distances.
    metric_params : dict, optional
        The distance's options: `p`, `alpha`, `precision` and `smoothing`.
    algorithm, leaf_size, n_jobs, copy
        Accepted as in scikit-learn. The search is selected automatically, and X is never modified.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    probabilities_ : ndarray of shape (n_samples,)
        The strength of each sample's membership, from 0 for noise to 1.
    outlier_scores_ : ndarray of shape (n_samples,)
        Each sample's GLOSH score, from 0 to 1.
    clustering_ : Clustering
    """

    def __init__(
        self,
        min_cluster_size: int | None = 5,
        min_samples: int | None = None,
        *,
        n_clusters: int | None = None,
        noise: str = "keep",
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size, self.min_samples = min_cluster_size, min_samples
        self.n_clusters, self.noise = n_clusters, noise
        self.metric, self.metric_params = metric, metric_params
        self.algorithm, self.leaf_size, self.n_jobs, self.copy = algorithm, leaf_size, n_jobs, copy

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        check_array(X, accept_sparse="csr", ensure_min_samples=2)  # As scikit-learn requires.
        clustering = self._fit_clustering(
            X,
            sample_weight,
            self.metric,
            method="hdbscan",
            k=self.n_clusters,
            min_cluster_size=self.min_cluster_size,
            min_samples=self.min_samples,
            noise=self.noise,
            include=["probabilities", "outlier_scores"],
            **(self.metric_params or {}),
        )
        self.probabilities_ = np.array(clustering.probabilities)
        self.outlier_scores_ = np.array(clustering.outlier_scores)
        return self
