"""The request and response of `/quantization`."""

from typing import Literal

from bregma.options.base import Double, Int64, Integers, Vector
from bregma.options.operations import QuantizationOptions
from bregma.options.option_values import DistanceName
from bregma_service.schemas.requests import RowInputs
from bregma_service.schemas.results import RowsResult


class QuantizationRequest(QuantizationOptions, RowInputs):
    """Exactly one input, `k` or `target_error`, and any options."""


class QuantizationResult(RowsResult):
    """A plan for a codebook. Errors are per row (per unit of weight), after scaling."""

    distance: DistanceName
    order: Double
    k: Int64
    """As given, or the smallest that is predicted to meet `target_error`, on new rows too."""
    k_range: Integers | None = None
    """For a `target_error`: the k that may be enough, and the k that should be."""
    predicted_error: Double
    """What `/cluster` should reach in `distortion`, divided by the rows' total weight."""
    error_range: Vector
    """The minimum and maximum expected error."""
    new_rows_error: Double | None
    """The cross-validated error on new rows. Null if infinite, or if k exceeds the row count."""
    basis: Literal["theorem", "extrapolation", "halving"]
    """The limit theorem, confirmed at this k or only at a smaller one; or a rough codebook."""
    dimension: Int64
    """Of the subspace, curve or surface on which the rows lie."""
    rate_exponent: Double
    """-2 order / dimension. The error tends to `coefficient` times k to this power."""
    coefficient: Double | None
    """The first of `coefficient_range`. A warning says why it is null."""
    coefficient_range: Vector | None
    """The ball's lower and Zador's upper bound. Up to two dimensions, the known value twice."""
    center_density: list[Double | None] | None = None
    """The limit density of centers, with the integral 1, at each point or row; null if skipped."""
