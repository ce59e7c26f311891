"""The options of `method=kmeans`."""

from typing import Annotated

from pydantic import Discriminator, Field, Tag, WithJsonSchema

from bregma.options.base import Double, Vector
from bregma.options.methods.base import ClusterCountOptions, EffortOptions, MethodSpec
from bregma.options.methods.iterations import IterationOptions
from bregma.options.option_values import BREGMAN_DISTANCES

Center = Annotated[
    Annotated[Vector, Tag("list")] | Annotated[dict[str, Double], Tag("object")],
    Discriminator(lambda center: "object" if isinstance(center, dict) else "list"),
    # Client generators mishandle unions, so the specification has only the list form.
    WithJsonSchema({"type": "array", "items": {"type": "number", "format": "double"}}),
]


class KMeansOptions(ClusterCountOptions, EffortOptions, IterationOptions):
    """k-means under a Bregman divergence."""

    spec = MethodSpec("kmeans", "k-means", BREGMAN_DISTANCES, ("source",), ("history",))

    order: Annotated[Double, Field(ge=0.5)] | None = None
    """The power of the divergence in the loss; 1 by default. 0.5 resists outliers."""
    initial_centers: Annotated[list[Center], Field(fail_fast=True)] | None = None
    """Lists, or objects keyed by column name. Lloyd iterations start there and keep their order."""
    trim: Annotated[Double, Field(ge=0, lt=1)] | None = None
    """The fraction of rows, the farthest from their centers, to leave out and label -1."""
    min_size: Annotated[Double, Field(ge=0)] | None = None
    """The minimum row count of each cluster, or its minimum weight if there are weights."""
    max_size: Annotated[Double, Field(gt=0)] | None = None
    """The maximum row count of each cluster, or its maximum weight if there are weights."""

    def fixes_cluster_count(self) -> bool:
        return self.initial_centers is not None or super().fixes_cluster_count()

    def find_inapplicable(self) -> dict[str, str]:
        is_fixed = self.fixes_cluster_count() or getattr(self, "model", None)
        names = () if is_fixed else ("trim", "min_size", "max_size")
        inapplicable = dict.fromkeys(names, "with k, initial_centers or model")
        if self.trim or self.order not in (None, 1):
            inapplicable |= dict.fromkeys(("min_size", "max_size"), "at order=1 and without trim")
        return super().find_inapplicable() | inapplicable
