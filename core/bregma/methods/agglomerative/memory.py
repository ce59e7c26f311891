"""The memory estimate of agglomerative clustering."""

import numpy as np

from bregma.data.formats import Condensed, Fingerprints, Items, convert_to_items
from bregma.distances.pairwise import DISTANCES, resolve_distance
from bregma.errors import LimitError
from bregma.methods.agglomerative.condensed_matrix import estimate_matrix_bytes
from bregma.options.compatibility import find_linkages, resolve_linkage
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.runtime.threads import count_available_cores


def needs_matrix(linkage: str, distance: str) -> bool:
    """Return whether all pairwise costs must be stored, because centers do not determine them."""
    if linkage == "single":
        return False
    if distance not in DISTANCES:
        return True
    if linkage in ("average", "weighted"):
        return not DISTANCES[distance].is_quadratic
    return linkage == "complete"


def estimate_merge_tree_memory(
    data: Items,
    linkage: str | None = None,
    distance: str | None = None,
    sample_size: int | None = None,
) -> int:
    """Return the peak bytes, with the input, from the input's shape."""
    items, distance_name = convert_to_items(data), resolve_distance(data, distance)
    row_count, column_count = items.shape
    linkage_name = resolve_linkage(distance_name, linkage)
    has_matrix = needs_matrix(linkage_name, distance_name)
    # The rows as given, embedded, distinct and in panels; centers also exist twice while reindexed.
    bytes_per_element = 40 if has_matrix or linkage_name == "single" else 72
    total_bytes: int = (bytes_per_element * column_count + 400) * row_count + 2**23
    total_bytes += 640 * int(column_count)  # The padding of panels and prefilters.
    if isinstance(items, Condensed):
        total_bytes += items.values.nbytes
    elif isinstance(items, Fingerprints):
        total_bytes += 8 * items.packed.size + 32 * int(np.bitwise_count(items.packed).sum())
    elif distance_name == "mahalanobis":
        total_bytes += 96 * column_count**2
    if has_matrix:
        return total_bytes + estimate_matrix_bytes(min(row_count, sample_size or row_count))
    return total_bytes + count_available_cores() * (128 * int(row_count) + 2**21)


def check_memory(
    data: Items,
    linkage: str | None,
    distance: str | None,
    limit: int,
    sample_size: int | None = None,
) -> int:
    """Return the estimated bytes. Above `limit`, raise an error that names feasible linkages."""
    items, distance_name = convert_to_items(data), resolve_distance(data, distance)
    estimated_bytes = estimate_merge_tree_memory(items, linkage, distance, sample_size)
    if estimated_bytes <= limit:
        return estimated_bytes
    feasible_linkages = [
        other
        for other in find_linkages(distance_name)
        if estimate_merge_tree_memory(items, other, distance) <= limit
    ]
    advice = (
        f"Linkage {', '.join(feasible_linkages)} would fit"
        if feasible_linkages
        else "Send fewer rows"
    )
    if distance_name in BREGMAN_DISTANCES:
        advice += "; the methods kmeans and divisive need the least"
    raise LimitError(
        "memory_limit",
        f"{resolve_linkage(distance_name, linkage)} linkage of {items.shape[0]:,} rows needs about "
        f"{estimated_bytes:,} bytes, and the limit is {limit:,}. {advice}.",
        estimate=estimated_bytes,
        limit=limit,
    )
