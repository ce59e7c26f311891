"""The options of `method=butina`."""

from bregma.options.methods.base import MethodSpec
from bregma.options.methods.density import RadiusOptions
from bregma.options.option_values import ALL_DISTANCES


class ButinaOptions(RadiusOptions):
    """Clusters whose rows are all within `radius` of one of them."""

    spec = MethodSpec(
        "butina",
        "Butina",
        ALL_DISTANCES,
        input_formats=("fingerprints", "distances"),
        example={},
        has_row_model=True,
        has_fingerprint_centers=False,
    )
