"""The options of `method=agglomerative`."""

from bregma.options.methods.base import MethodSpec, TreeCutOptions
from bregma.options.option_values import ALL_DISTANCES, Linkage


class AgglomerativeOptions(TreeCutOptions):
    """A tree built by merging the two closest clusters."""

    spec = MethodSpec(
        "agglomerative",
        "Agglomerative",
        ALL_DISTANCES,
        input_formats=("fingerprints", "distances"),
        extras=("spanning_tree", "leaf_order", "newick"),
    )

    linkage: Linkage | None = None
    """`ward` by default, but `average` under `cosine` and where the distance has no means."""
