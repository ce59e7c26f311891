"""The options of `method=mixture`."""

from typing import Literal

from bregma.options.methods.base import ClusterCountOptions, EffortOptions, MethodSpec
from bregma.options.methods.iterations import IterationOptions
from bregma.options.option_values import BREGMAN_DISTANCES

Covariance = Literal["full", "tied", "diagonal", "spherical"]


class MixtureOptions(ClusterCountOptions, EffortOptions, IterationOptions):
    """A mixture of Gaussians under `euclidean`, and Bregman soft clustering otherwise."""

    spec = MethodSpec(
        "mixture", "Mixture", BREGMAN_DISTANCES, extras=("probabilities", "covariances")
    )

    covariance: Covariance | None = None
    """The form of a Gaussian mixture's covariance matrices; `full` by default."""

    def find_inapplicable(self) -> dict[str, str]:
        is_gaussian = getattr(self, "distance", None) in (None, "euclidean")
        inapplicable = {} if is_gaussian else {"covariance": "to distance=euclidean"}
        return super().find_inapplicable() | inapplicable
