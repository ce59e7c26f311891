"""The options of `method=divisive`."""

from typing import Annotated, Literal

from pydantic import Field

from bregma.options.base import Count
from bregma.options.methods.base import EffortOptions, MethodSpec, TreeCutOptions
from bregma.options.option_values import BREGMAN_DISTANCES


class DivisiveOptions(TreeCutOptions, EffortOptions):
    """A tree built by splitting one cluster at a time."""

    spec = MethodSpec("divisive", "Divisive", BREGMAN_DISTANCES, extras=("leaf_order", "newick"))

    split: Literal["kmeans", "scatter"] | None = None
    """How a divisive tree splits a cluster; `kmeans` by default."""
    branches: Annotated[Count, Field(ge=2)] | None = None
    """The number of parts in each k-means split; 2 by default."""
    split_next: Literal["distortion", "size"] | None = None
    """Which cluster to split next: the largest by `distortion` (the default) or by `size`."""

    def find_inapplicable(self) -> dict[str, str]:
        inapplicable = {"branches": "to split=kmeans"} if self.split == "scatter" else {}
        return super().find_inapplicable() | inapplicable
