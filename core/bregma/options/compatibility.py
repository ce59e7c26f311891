"""The distances that each linkage accepts, and the error for an unsupported combination."""

from collections.abc import Collection

from bregma.errors import InputError
from bregma.options.option_values import (
    ALL_DISTANCES,
    BREGMAN_DISTANCES,
    EUCLIDEAN_DISTANCES,
    PRECOMPUTED,
    DistanceName,
)

LINKAGE_DISTANCES: dict[str, tuple[DistanceName, ...]] = {
    "ward": BREGMAN_DISTANCES,
    "single": ALL_DISTANCES,
    "complete": ALL_DISTANCES,
    "average": ALL_DISTANCES,
    "centroid": EUCLIDEAN_DISTANCES,
    "weighted": ALL_DISTANCES,
    "median": EUCLIDEAN_DISTANCES,
}


def find_linkages(distance: str) -> list[str]:
    """Return the linkages that accept `distance`. All of them accept precomputed distances."""
    return [name for name, names in LINKAGE_DISTANCES.items() if distance in (*names, PRECOMPUTED)]


def check_pairing(method: str, distance: str, supported_distances: Collection[str]) -> None:
    """Reject a distance that a method or linkage does not accept, and name valid combinations."""
    if distance not in supported_distances:
        detail = f"{method} does not accept {distance}; it takes {', '.join(supported_distances)}."
        if linkages := find_linkages(distance):
            detail += (
                f" For {distance}, use method=agglomerative with linkage {', '.join(linkages)}."
            )
        raise InputError("bad_pairing", detail)


def resolve_linkage(distance: str, linkage: str | None) -> str:
    """Return `linkage`, or its default: Ward's for a Bregman divergence, else the average.

    Under cosine the default is the average, since Ward's heights are not cosine distances.
    """
    if linkage is None:
        return "ward" if distance in BREGMAN_DISTANCES and distance != "cosine" else "average"
    if linkage not in LINKAGE_DISTANCES:
        detail = f"There is no linkage {linkage!r}. Use one of {', '.join(LINKAGE_DISTANCES)}."
        raise InputError("bad_option", detail)
    if distance != PRECOMPUTED:
        check_pairing(linkage, distance, LINKAGE_DISTANCES[linkage])
    return linkage
