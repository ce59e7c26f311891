"""The options of `method=dbscan`."""

from bregma.options.methods.base import MethodSpec
from bregma.options.methods.density import DensityOptions, RadiusOptions
from bregma.options.option_values import ALL_DISTANCES


class DbscanOptions(DensityOptions, RadiusOptions):
    """Clusters of rows that have `min_samples` neighbors within one radius."""

    spec = MethodSpec(
        "dbscan",
        "DBSCAN",
        ALL_DISTANCES,
        input_formats=("fingerprints", "distances"),
        extras=("core_rows",),
        example={},
        has_row_model=True,
    )
