"""The registry of clustering methods.

Each method has an options class here and a package of the same name in `bregma.methods`.
"""

from typing import TYPE_CHECKING, Literal, get_args

from bregma.options.methods.agglomerative import AgglomerativeOptions
from bregma.options.methods.auto import AutoOptions
from bregma.options.methods.base import MethodOptions
from bregma.options.methods.butina import ButinaOptions
from bregma.options.methods.dbscan import DbscanOptions
from bregma.options.methods.divisive import DivisiveOptions
from bregma.options.methods.hdbscan import HdbscanOptions
from bregma.options.methods.kmeans import KMeansOptions
from bregma.options.methods.medoids import MedoidsOptions
from bregma.options.methods.mixture import MixtureOptions
from bregma.options.option_values import ScoreExtra


class RegisteredMethods(
    AutoOptions,
    KMeansOptions,
    AgglomerativeOptions,
    DivisiveOptions,
    HdbscanOptions,
    DbscanOptions,
    ButinaOptions,
    MixtureOptions,
    MedoidsOptions,
):
    """The options of all methods. To register a method, add its class to these bases."""


METHODS: dict[str, type[MethodOptions]] = {
    base.spec.name: base for base in RegisteredMethods.__bases__ if issubclass(base, MethodOptions)
}
COMMON_EXTRAS: tuple[str, ...] = (
    *get_args(ScoreExtra),
    "row_distances",
    "exemplars",
    "stability",
    "model",
    "input",
)
EXTRAS_NEEDING_ROWS = ("scatter_matrices", "csm_matrix", "exemplars")

if TYPE_CHECKING:
    Method = str
    ResultMethod = str
    Extra = str
else:
    Method = Literal[*METHODS]
    ResultMethod = Literal[*METHODS, "density"]  # `auto` reports the method that it chose.
    Extra = Literal[
        *COMMON_EXTRAS,
        *(name for options_class in METHODS.values() for name in options_class.spec.extras),
    ]


def get_applicable_methods(name: str) -> tuple[str, ...]:
    """Return the methods to which the option or extra `name` applies."""
    method_names = (
        key
        for key, options_class in METHODS.items()
        if name in (*options_class.model_fields, *options_class.spec.extras)
    )
    return tuple(method_names) or tuple(METHODS)
