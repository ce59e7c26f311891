"""What a method declares, and the options that several methods share."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from bregma.options.base import Count, Double
from bregma.options.common import Options
from bregma.options.option_values import DistanceName, Effort


@dataclass(frozen=True)
class MethodSpec:
    """The properties from which validation, `/info`, the warm-up and the contract test derive."""

    name: str
    title: str
    distances: tuple[DistanceName, ...]
    input_formats: tuple[str, ...] = ()
    """Besides rows: `fingerprints` (otherwise unpacked to rows), `distances` and `source`."""
    extras: tuple[str, ...] = ()
    """The values of `include` that it adds to the common ones."""
    example: dict[str, Any] = field(default_factory=lambda: {"k": 2})
    """Options with which it finds two well-separated groups of 20 rows or more."""
    has_medoid_centers: bool = False
    """Whether its centers are k rows, from which it computes the distortions and row distances."""
    has_row_model: bool = False
    """Whether its model stores training rows, and so exists under every distance between rows."""
    has_fingerprint_centers: bool = True
    """False if k is typically so large that the means of fingerprints would dwarf the input."""


class MethodOptions(Options):
    """Base class of a method's options."""

    spec: ClassVar[MethodSpec]


class ClusterCountOptions(MethodOptions):
    """The number of clusters, or the range from which it is selected."""

    k: Count | None = None
    """The number of clusters. If omitted, it is selected from `k_min` to `k_max`."""
    k_min: Count | None = None
    """The smallest k to try; 1 by default."""
    k_max: Count | None = None
    """The largest k to try; by default the square root of the row count, from 10 to 128."""

    def fixes_cluster_count(self) -> bool:
        """Return whether an option determines k, so that it is not selected."""
        return self.k is not None

    def find_inapplicable(self) -> dict[str, str]:
        names = ("k_min", "k_max") if self.fixes_cluster_count() else ()
        return super().find_inapplicable() | dict.fromkeys(names, "when k is left to be chosen")


class EffortOptions(MethodOptions):
    """The effort of a randomized search."""

    effort: Effort | None = None
    """How much time the search spends; `balanced` by default."""


class TreeCutOptions(ClusterCountOptions):
    """Where a tree is cut."""

    height: Double | None = None
    """Cuts the tree at this height, in place of `k`: merges at or below it are kept."""

    def fixes_cluster_count(self) -> bool:
        return self.height is not None or super().fixes_cluster_count()

    def find_inapplicable(self) -> dict[str, str]:
        return super().find_inapplicable() | ({"height": "without k"} if self.k else {})
