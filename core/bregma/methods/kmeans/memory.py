"""The memory estimate of k-means."""


def estimate_k_means_memory(
    row_count: int, column_count: int, k: int, nonzero_count: int | None = None
) -> int:
    """Return the peak bytes, with the float64 data. `nonzero_count` is for sparse rows."""
    # The data, its embedding, the float32 prefilter and the bounds; sparse rows also have indices.
    data_bytes = 24 * row_count * column_count if nonzero_count is None else 64 * nonzero_count
    # Sums, affine scores and their changes, while a swap holds a third more centers.
    center_bytes = 160 * k * column_count + 16 * 1024 * k
    seeding_bytes = 8 * 48 * min(row_count, max(4096, 64 * k))
    return data_bytes + 96 * row_count + center_bytes + seeding_bytes + 2**20


def estimate_size_constraint_memory(
    k_means_bytes: int, row_count: int, k: int, is_weighted: bool
) -> int:
    """Return the peak bytes with size bounds, given those of the unconstrained fit."""
    # Each row has five candidates with heap nodes, and each pair of clusters has a heap.
    row_bytes = k_means_bytes + 300 * row_count
    # Weighted rows are also resampled to equal weights, and repaired by a table of swaps.
    return (4 * row_bytes + 2**24 if is_weighted else row_bytes) + 16 * k * k + 2**22
