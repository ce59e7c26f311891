"""Detection of duplicate rows, which count as one row with the sum of their weights."""

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import FloatArray, IndexArray
from bregma.runtime.jit import kernel
from bregma.runtime.simd.intrinsics import prefetch_element


def find_first_duplicates(rows: FloatArray) -> IndexArray:
    """Return the index of the first bitwise equal row for each row, with shape (row_count,)."""
    first_indices = np.empty(len(rows), np.int64)
    table = np.zeros(2 << len(rows).bit_length(), np.uint32)
    _fill_first_duplicates(rows.view(np.uint64), table, first_indices)
    return first_indices


@kernel
def _fill_first_duplicates(
    words: NDArray[np.uint64], table: NDArray[np.uint32], first_indices: IndexArray
) -> None:
    """Fill `first_indices` by linear probing. `table` holds row indices plus one; 0 is empty."""
    mask = len(table) - 1
    for row in range(len(words)):
        row_hash = np.uint64(0)
        for column in range(words.shape[1]):
            row_hash ^= words[row, column]
            row_hash = (row_hash ^ (row_hash >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            row_hash = (row_hash ^ (row_hash >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        first_indices[row] = int(row_hash >> np.uint64(32)) & mask
    for row in range(len(words)):
        slot = first_indices[row]
        prefetch_element(table, first_indices[min(row + 16, len(words) - 1)])
        first_indices[row] = row
        while table[slot]:
            other_row, is_equal = int(table[slot]) - 1, True
            for column in range(words.shape[1]):
                is_equal &= words[row, column] == words[other_row, column]
            if is_equal:
                first_indices[row] = other_row
                break
            slot = (slot + 1) & mask
        else:
            table[slot] = row + 1
