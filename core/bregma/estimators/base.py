"""Input validation and parameter conversion that all estimators share."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bregma.api import cluster
from bregma.data.formats import Condensed
from bregma.operations.clustering import Clustering

_DISTANCE_OF_METRIC = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "sqeuclidean": "squared_euclidean",
}


class ClusterEstimator(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Base class. Fitting sets `clustering_`, the full `Clustering`, and `labels_`."""

    def _fit_clustering(
        self, X: Any, sample_weight: ArrayLike | None, metric: str, **options: Any
    ) -> Clustering:
        data = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        if metric == "haversine":  # Reading scikit-learn's radians as degrees would go unnoticed.
            raise ValueError(
                'metric="haversine" takes radians in scikit-learn. Call bregma.cluster with '
                'distance="haversine", coordinates in degrees and radii in km.'
            )
        if metric == "precomputed":
            if data.shape[0] != data.shape[1] or not np.allclose(data, data.T):
                raise ValueError(
                    f"X must be a symmetric matrix of distances; got shape {data.shape}."
                )
            data = Condensed(squareform(data, checks=False))
        else:
            options["distance"] = _DISTANCE_OF_METRIC.get(metric, metric)
        self.clustering_ = cluster(data, weights=sample_weight, **options)
        self.labels_ = self.clustering_.labels.copy()
        return self.clustering_

    def _validate_new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "metric", None) == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags


def convert_random_state(random_state: Any) -> int:
    """Return a `seed` for scikit-learn's `random_state`: None, an integer or a RandomState."""
    is_seed = isinstance(random_state, Integral)
    return int(random_state if is_seed else check_random_state(random_state).randint(2**31))
