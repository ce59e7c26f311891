"""The options of `method=auto`."""

from bregma.options.methods.base import ClusterCountOptions, MethodSpec
from bregma.options.option_values import ALL_DISTANCES, BREGMAN_DISTANCES, EUCLIDEAN_DISTANCES

_DISTANCES = tuple(
    name for name in ALL_DISTANCES if name in EUCLIDEAN_DISTANCES or name not in BREGMAN_DISTANCES
)


class AutoOptions(ClusterCountOptions):
    """The best of several methods' partitions."""

    spec = MethodSpec("auto", "Automatic", _DISTANCES, ("fingerprints", "distances"), example={})
