"""Parallel iteration over the pairwise distance matrix in chunks of rows, in linear memory."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.pairwise import Pairs
from bregma.runtime.progress import report_progress
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, round_up_to_multiple
from bregma.runtime.threads import map_items

_CHUNK_ELEMENTS = 1 << 18


def map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to `items` in parallel, reporting progress from the calling thread."""
    calling_thread = threading.get_ident()

    def process_item(item_index: int) -> Result:
        if threading.get_ident() == calling_thread:
            report_progress(item_index / len(items))
        return function(items[item_index])

    return map_items(process_item, range(len(items)))


def partition_triangle_rows(
    row_count: int, alignment: int = 1, max_ranges: int = 32
) -> list[range]:
    """Split the rows of an upper triangular matrix into ranges of about equal element counts.

    There are at most `max_ranges`, and each starts at a multiple of `alignment`.
    """
    range_count = min(max_ranges, 1 + row_count * row_count // 400_000)
    boundaries = [
        int(row_count * (1 - (1 - range_index / range_count) ** 0.5))
        for range_index in range(range_count)
    ]
    boundaries = [boundary // alignment * alignment for boundary in boundaries]
    return [
        range(start, stop)
        for start, stop in zip(boundaries, [*boundaries[1:], row_count], strict=True)
    ]


def map_distance_chunks[Result](
    pairs: Pairs,
    queries: IndexArray,
    process_chunk: Callable[[IndexArray, int, FloatArray], Result],
    upper_triangle: bool = False,
) -> list[Result]:
    """Return `process_chunk(rows, start_column, chunk)` for each chunk of the rows in `queries`.

    chunk[i, j] = d(rows[i], start_column + j); padding columns past `len(pairs)` are undefined.
    With `upper_triangle`, `queries` must ascend, and a chunk omits most columns before its first
    row. On one thread, chunks are processed in order.
    """
    padded_count = round_up_to_multiple(len(pairs))
    # Enough rows to reuse loaded values, and few enough to stay in cache.
    rows_per_chunk = max(16, _CHUNK_ELEMENTS // padded_count // VECTOR_WIDTH * VECTOR_WIDTH)
    thread_local = threading.local()

    def compute_and_process_chunk(start: int) -> Result:
        rows = queries[start : start + rows_per_chunk]
        start_column = int(rows[0]) // VECTOR_WIDTH * VECTOR_WIDTH if upper_triangle else 0
        if not hasattr(thread_local, "buffer"):
            thread_local.buffer = np.empty(min(rows_per_chunk, len(queries)) * padded_count)
        chunk = thread_local.buffer[: len(rows) * (padded_count - start_column)].reshape(
            len(rows), -1
        )
        pairs.fill_distances(rows, start_column, chunk)
        return process_chunk(rows, start_column, chunk)

    return map_with_progress(compute_and_process_chunk, range(0, len(queries), rows_per_chunk))
