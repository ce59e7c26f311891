"""Shard boundaries and memory estimates."""

from bregma.methods.kmeans.coreset import get_max_coreset_size
from bregma.methods.kmeans.memory import estimate_k_means_memory
from bregma.options.option_values import Effort

_ELEMENTS_PER_SHARD = 2**21
_MIN_COLUMNS = 8
# Each shard has its own copy of the centers, so its row count must be much larger than k.
_ROWS_PER_CENTER = 32
_MIN_SHARDS, _MIN_ROWS_PER_SHARD = 16, 1024
_WORKING_COPIES = 6
# Approximate upper bound on the coreset size, by effort: (minimum rows, rows per center).
_CORESET_ROWS = {"fast": (32768, 256), "balanced": (32768, 512), "thorough": (65536, 4096)}


def compute_shard_boundaries(row_count: int, column_count: int, k: int) -> list[int]:
    """Compute the start row of each shard, followed by `row_count`.

    The boundaries do not depend on the hardware, so results are reproducible.
    """
    max_shard_rows = max(
        _ELEMENTS_PER_SHARD // max(column_count, _MIN_COLUMNS), _ROWS_PER_CENTER * k
    )
    shard_count = max(
        -(-row_count // max_shard_rows), min(_MIN_SHARDS, -(-row_count // _MIN_ROWS_PER_SHARD))
    )
    return [index * row_count // shard_count for index in range(shard_count + 1)]


def estimate_cached_bytes(row_count: int, column_count: int, k: int, copy_count: int) -> int:
    """Estimate a cached shard's bytes: `copy_count` float64 copies, a float32 copy and bounds."""
    return (
        row_count * (8 * copy_count * column_count + 8 * (column_count + 8)) + 32 * k * column_count
    )


def estimate_working_bytes(row_count: int, column_count: int, k: int) -> int:
    """Estimate the peak bytes of loading one shard and running a function on it."""
    return estimate_cached_bytes(
        row_count, column_count, k, _WORKING_COPIES
    ) + estimate_k_means_memory(0, column_count, k)


def compute_min_coreset_size(row_count: int, column_count: int) -> int:
    """Compute the coreset size as for at least 1.6 million rows: sharded passes are expensive."""
    return get_max_coreset_size(max(row_count, 1_638_400), column_count)


def estimate_search_bytes(row_count: int, column_count: int, k: int, effort: Effort) -> int:
    """Estimate the bytes that the coordinating process needs for the centers and the coreset."""
    min_rows, rows_per_center = _CORESET_ROWS[effort]
    coreset_size = max(
        min_rows, rows_per_center * k, compute_min_coreset_size(row_count, column_count)
    )
    return estimate_k_means_memory(min(row_count, coreset_size), column_count, k)
