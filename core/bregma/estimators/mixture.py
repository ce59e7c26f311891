"""The Gaussian mixture estimator."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bregma.assignment.posterior import Posterior
from bregma.data.arrays import FloatArray, LabelArray, convert_to_rows
from bregma.estimators.base import ClusterEstimator, convert_random_state
from bregma.methods.mixture.gaussian import count_gaussian_parameters
from bregma.results.mixture_predictor import compute_posterior


class GaussianMixture(ClusterEstimator):
    """A mixture of Gaussians, fitted by expectation-maximization, with scikit-learn's interface.

    Parameters
    ----------
    n_components : int or None, default 1
        The number of components. None selects it by BIC.
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
    tol : float, optional
        The gain in mean log-likelihood below which iterations stop.
    max_iter : int, optional
        The maximum number of iterations of one start.
    n_init : int, optional
        Above 1, selects `effort="thorough"`, unless `effort` is set.
    random_state : int, RandomState or None, default None
        The seed of the starts.
    verbose
        Accepted as in scikit-learn, and without effect.
    effort : {"fast", "balanced", "thorough"}, optional
        Bounds the number of starts and of iterations.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_ : ndarray
        Its shape depends on `covariance_type`, as in scikit-learn.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood of the training rows.
    labels_ : ndarray of shape (n_samples,)
    clustering_ : Clustering
    """

    def __init__(
        self,
        n_components: int | None = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        max_iter: int | None = None,
        n_init: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        effort: str | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.random_state, self.verbose, self.effort = random_state, verbose, effort

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit `X`, of shape (n_samples, n_features), with optional weights. `y` is ignored."""
        if sparse.issparse(X):
            raise TypeError("X must be dense. For sparse rows, use bregma.cluster.")
        clustering = self._fit_clustering(
            X,
            sample_weight,
            "euclidean",
            method="mixture",
            k=self.n_components,
            covariance="diagonal" if self.covariance_type == "diag" else self.covariance_type,
            effort=self.effort or ("thorough" if (self.n_init or 1) > 1 else None),
            max_iterations=self.max_iter,
            tolerance=self.tol,
            seed=convert_random_state(self.random_state),
        )
        mixture = self._get_predictor().mixture
        self.weights_, self.means_, covariances = (array.copy() for array in mixture)
        redundant_axes = {"tied": 0, "spherical": 1}.get(self.covariance_type, ())
        self.covariances_ = covariances.squeeze(redundant_axes)
        self.converged_, self.n_iter_ = clustering.converged, clustering.iterations
        self.lower_bound_ = clustering.metrics["log_likelihood"]
        return self

    def _get_predictor(self) -> Any:
        return self.clustering_.model.predictor

    def _compute_posterior(self, X: Any, needs_probabilities: bool = False) -> Posterior:
        rows, predictor = convert_to_rows(self._validate_new_rows(X)), self._get_predictor()
        return compute_posterior(rows, predictor.mixture, predictor.space, needs_probabilities)

    def predict(self, X: Any) -> LabelArray:
        """Return each row's most probable component, of shape (n_samples,)."""
        return self._compute_posterior(X).labels

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the posterior probabilities, of shape (n_samples, n_components)."""
        return self._compute_posterior(X, True).probabilities

    def score_samples(self, X: Any) -> FloatArray:
        """Return each row's log density, of shape (n_samples,)."""
        return self._compute_posterior(X).log_densities

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log density of the rows of `X`. `y` is ignored."""
        return float(np.mean(self.score_samples(X)))

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on `X`. Lower is better."""
        log_densities = self.score_samples(X)
        penalty = self._count_parameters() * math.log(len(log_densities))
        return float(penalty - 2 * log_densities.sum())

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion on `X`. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._count_parameters())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _count_parameters(self) -> int:
        return count_gaussian_parameters(self.clustering_.covariance, *self.means_.shape)
