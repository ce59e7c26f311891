"""The estimator that chooses the method and the number of clusters."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import LabelArray
from bregma.estimators.base import ClusterEstimator, convert_random_state


class AutoClustering(ClusterEstimator):
    """`method=auto`, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is chosen, and is 1 if there are no clusters.
    metric : {"euclidean", "cosine", "mahalanobis"}, default "euclidean"
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    n_clusters_ : int
    cluster_centers_ : ndarray of shape (n_clusters_, n_features)
        The clusters' means.
    clustering_ : Clustering
        Has the chosen `method`, the `candidates` and the `cluster_tendency`.
    """

    def __init__(
        self, n_clusters: int | None = None, *, metric: str = "euclidean", random_state: Any = 0
    ) -> None:
        self.n_clusters, self.metric, self.random_state = n_clusters, metric, random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        seed = convert_random_state(self.random_state)
        clustering = self._fit_clustering(
            X, sample_weight, self.metric, method="auto", k=self.n_clusters, seed=seed
        )
        self.n_clusters_, self.cluster_centers_ = clustering.k, np.array(clustering.centers)
        return self

    def predict(self, X: Any) -> LabelArray:
        """Label `X`, of shape (n_samples, n_features). Training samples keep their labels."""
        rows = self._validate_new_rows(X)
        return self.clustering_.model.assign(rows).labels.copy()
