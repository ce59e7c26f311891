"""The options of `method=hdbscan`."""

from typing import Annotated

from pydantic import Field

from bregma.options.base import Count
from bregma.options.methods.base import MethodSpec
from bregma.options.methods.density import DensityOptions
from bregma.options.option_values import ALL_DISTANCES


class HdbscanOptions(DensityOptions):
    """The most stable dense regions over all radii, or exactly `k` of them."""

    spec = MethodSpec(
        "hdbscan",
        "HDBSCAN",
        ALL_DISTANCES,
        input_formats=("fingerprints", "distances"),
        extras=("probabilities", "outlier_scores"),
        example={"min_cluster_size": 20, "min_samples": 5},
        has_row_model=True,
    )

    k: Count | None = None
    """The number of clusters. If omitted, it is selected."""
    min_cluster_size: Annotated[Count, Field(ge=2)] | None = None
    """The fewest rows, or the least weight, in a cluster; by default, about √rows."""
