"""The options that the density methods share."""

from typing import Annotated, Literal

from pydantic import Field

from bregma.options.base import Count, Double
from bregma.options.methods.base import MethodOptions


class RadiusOptions(MethodOptions):
    """The size of a neighborhood."""

    radius: Annotated[Double, Field(ge=0)] | None = None
    """The largest distance between neighbors, after scaling. If omitted, it is selected."""


class DensityOptions(MethodOptions):
    """What counts as dense, and the label of the rows that are in no dense region."""

    min_samples: Count | None = None
    """The rows, or the weight, in a dense neighborhood. It counts the row itself."""
    noise: Literal["keep", "assign"] | None = None
    """`keep` (the default) labels noise -1; `assign` gives it the nearest cluster."""
