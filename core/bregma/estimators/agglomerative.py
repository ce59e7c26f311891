"""The agglomerative clustering estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bregma.estimators.base import ClusterEstimator


class AgglomerativeClustering(ClusterEstimator):
    """An exact merge tree and one cut of it, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int or None, default 2
        The number of clusters. If both it and `distance_threshold` are None, it is selected.
    metric : str, default "euclidean"
        Any distance of `method=agglomerative`, scikit-learn's name for one, or "precomputed" for
        a square matrix of distances.
    memory, compute_full_tree, compute_distances
        Accepted as in scikit-learn. The full tree and its distances are always computed.
    connectivity : None
        Connectivity constraints are not supported.
    linkage : str, default "ward"
        Any linkage of `method=agglomerative`.
    distance_threshold : float, optional
        Clusters merge only below this height. It needs `n_clusters=None`.
    p, alpha, precision, smoothing
        As in `bregma.merge_tree`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    n_clusters_, n_leaves_, n_connected_components_ : int
    children_ : ndarray of shape (n_samples - 1, 2)
        The two nodes of each merge. Merge i creates node `n_samples + i`.
    distances_ : ndarray of shape (n_samples - 1,)
        The height of each merge.
    clustering_ : Clustering
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        memory: object = None,
        connectivity: object = None,
        compute_full_tree: str | bool = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        p: float | None = None,
        alpha: float | None = None,
        precision: ArrayLike | None = None,
        smoothing: float | None = None,
    ) -> None:
        self.n_clusters, self.metric, self.linkage = n_clusters, metric, linkage
        self.memory, self.connectivity = memory, connectivity
        self.compute_full_tree, self.compute_distances = compute_full_tree, compute_distances
        self.distance_threshold = distance_threshold
        self.p, self.alpha, self.precision, self.smoothing = p, alpha, precision, smoothing

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        if self.connectivity is not None:
            raise ValueError("connectivity is not supported; set it to None.")
        threshold = self.distance_threshold
        clustering = self._fit_clustering(
            X,
            sample_weight,
            self.metric,
            method="agglomerative",
            k=self.n_clusters,
            # `height` keeps merges at the threshold, and scikit-learn does not.
            height=threshold and np.nextafter(threshold, 0),
            linkage=self.linkage,
            p=self.p,
            alpha=self.alpha,
            precision=self.precision,
            smoothing=self.smoothing,
        )
        merges = clustering.document["tree"]["linkage"]
        self.children_, self.distances_ = merges[:, :2].astype(np.intp), merges[:, 2].copy()
        self.n_clusters_, self.n_connected_components_ = clustering.k, 1
        self.n_leaves_ = len(merges) + 1
        return self
