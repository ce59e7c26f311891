"""The options of methods that iterate until they converge."""

from typing import Annotated

from pydantic import Field

from bregma.options.base import Count, Double
from bregma.options.methods.base import MethodOptions


class IterationOptions(MethodOptions):
    """When Lloyd's algorithm or expectation-maximization stops."""

    max_iterations: Count | None = None
    """The maximum number of iterations in one run."""
    tolerance: Annotated[Double, Field(ge=0)] | None = None
    """The gain below which iterations stop: relative in distortion, or in mean log-likelihood."""
