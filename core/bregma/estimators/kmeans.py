"""The k-means estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from bregma.data.arrays import FloatArray, LabelArray
from bregma.estimators.base import ClusterEstimator, convert_random_state
from bregma.results.predictor import CenterPredictor


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterEstimator):  # type: ignore[misc]
    """k-means under a Bregman divergence, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int or None, default 8
        The number of clusters. None selects it from the data.
    init : {"k-means++", "random"} or array-like of shape (n_clusters, n_features)
        Both names run Bregma's own search. Centers start plain Lloyd iterations.
    n_init : "auto" or int, default "auto"
        1 selects `effort="fast"`, and any other value "balanced", unless `effort` is set.
    max_iter : int, optional
        The maximum number of Lloyd iterations in one run.
    tol : float, optional
        The relative gain in distortion below which iterations stop.
    verbose, algorithm
        Accepted as in scikit-learn, and without effect.
    random_state : int, RandomState or None, default None
        The seed of the search.
    copy_x : bool, default True
        If False, `clustering_` may share memory with `X`, which is never modified.
    distance : str, default "euclidean"
        Any distance of `method=kmeans`.
    alpha, precision, smoothing, effort
        As in `bregma.k_means`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
    inertia_ : float
        The weighted sum of each row's divergence from its center.
    n_iter_ : int
        The number of Lloyd iterations in the final run.
    clustering_ : Clustering
    """

    def __init__(
        self,
        n_clusters: int | None = 8,
        *,
        init: str | ArrayLike = "k-means++",
        n_init: str | int = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        distance: str = "euclidean",
        alpha: float | None = None,
        precision: ArrayLike | None = None,
        smoothing: float | None = None,
        effort: str | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.copy_x, self.algorithm = random_state, copy_x, algorithm
        self.distance, self.alpha, self.precision = distance, alpha, precision
        self.smoothing, self.effort = smoothing, effort

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        if isinstance(self.init, str) and self.init not in ("k-means++", "random"):
            raise ValueError(f"init must be 'k-means++', 'random' or centers; got {self.init!r}.")
        clustering = self._fit_clustering(
            X,
            sample_weight,
            self.distance,
            method="kmeans",
            k=self.n_clusters,
            initial_centers=None if isinstance(self.init, str) else self.init,
            effort=self.effort or ("fast" if self.n_init == 1 else None),
            max_iterations=self.max_iter,
            tolerance=self.tol,
            seed=convert_random_state(self.random_state),
            copy=self.copy_x,
            alpha=self.alpha,
            precision=self.precision,
            smoothing=self.smoothing,
        )
        self.cluster_centers_, self._n_features_out = clustering.centers.copy(), clustering.k
        self.inertia_, self.n_iter_ = clustering.metrics["distortion"], clustering.iterations
        return self

    def predict(self, X: Any) -> LabelArray:
        """Return the label of each row's nearest center, of shape (n_samples,)."""
        rows = self._validate_new_rows(X)
        return self.clustering_.model.predictor.assign(rows).labels.copy()

    def transform(self, X: Any) -> FloatArray:
        """Return each row's distance or divergence to each center: (n_samples, n_clusters)."""
        rows = self._validate_new_rows(X)
        predictor, label = self.clustering_.model.predictor, np.zeros(1, np.int32)
        assert isinstance(predictor, CenterPredictor)
        single_centers = (
            replace(predictor, centers=center[None], labels=label, prototypes=None)
            for center in predictor.centers
        )
        divergences = np.column_stack([each.assign(rows).row_distances for each in single_centers])
        return (
            np.sqrt(divergences) if self.distance in ("euclidean", "mahalanobis") else divergences
        )

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative of the weighted distortion of `X`. `y` is ignored."""
        rows = self._validate_new_rows(X)
        divergences = self.clustering_.model.predictor.assign(rows).row_distances
        return -float(
            np.sum(divergences * np.asarray(1 if sample_weight is None else sample_weight))
        )
