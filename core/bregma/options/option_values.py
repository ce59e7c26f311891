"""The names that options accept. Nothing here imports pydantic, so kernels' modules can use it."""

from typing import Literal, get_args

# Every Euclidean distance is a Bregman distance.
EuclideanDistance = Literal["euclidean", "squared_euclidean", "mahalanobis", "cosine"]
BregmanDistance = Literal[EuclideanDistance, "kl", "itakura_saito", "norm_like"]
# These define their own normalization of the input, so they take no `smoothing`.
NormalizedDistance = Literal["haversine", "correlation", "gower"]
DistanceName = Literal[
    BregmanDistance, "manhattan", "chebyshev", "minkowski", "tanimoto", NormalizedDistance
]
EUCLIDEAN_DISTANCES: tuple[DistanceName, ...] = get_args(EuclideanDistance)
BREGMAN_DISTANCES: tuple[BregmanDistance, ...] = get_args(BregmanDistance)
NORMALIZED_DISTANCES: tuple[DistanceName, ...] = get_args(NormalizedDistance)
ALL_DISTANCES: tuple[DistanceName, ...] = get_args(DistanceName)
PRECOMPUTED = "precomputed"

Linkage = Literal["ward", "average", "single", "complete", "centroid", "weighted", "median"]
Effort = Literal["balanced", "fast", "thorough"]
Scale = Literal["auto", "none", "standard", "robust", "range", "log", "row_sum"]
Transform = Literal[
    "none", "standard", "unit_variance", "shared", "geographic", "robust", "range", "log", "row_sum"
]
Missing = Literal["auto", "skip", "mean", "error"]
ScoreExtra = Literal["scatter_matrices", "csm_matrix", "silhouette", "pairwise"]
