"""scikit-learn estimators over `bregma.cluster`. They need the extra `sklearn`."""

from bregma.estimators.agglomerative import AgglomerativeClustering
from bregma.estimators.auto import AutoClustering
from bregma.estimators.dbscan import DBSCAN
from bregma.estimators.hdbscan import HDBSCAN
from bregma.estimators.kmeans import KMeans
from bregma.estimators.medoids import KMedoids
from bregma.estimators.mixture import GaussianMixture

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "AgglomerativeClustering",
    "AutoClustering",
    "GaussianMixture",
    "KMeans",
    "KMedoids",
]
