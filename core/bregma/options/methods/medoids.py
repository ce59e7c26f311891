"""The options of `method=medoids`."""

from bregma.options.base import Count
from bregma.options.methods.base import EffortOptions, MethodSpec
from bregma.options.option_values import ALL_DISTANCES


class MedoidsOptions(EffortOptions):
    """`k` rows as centers, with the least sum of distances to them."""

    spec = MethodSpec(
        "medoids",
        "k-medoids",
        ALL_DISTANCES,
        input_formats=("fingerprints", "distances"),
        example={"k": 2, "effort": "fast"},
        has_row_model=True,
        has_medoid_centers=True,
    )

    k: Count | None = None
    """The number of clusters."""
