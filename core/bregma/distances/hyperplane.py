"""Signed distance from a hyperplane, for the kernels that bisect a cluster."""

from bregma.data.arrays import FloatArray
from bregma.runtime.jit import reduction


@reduction
def compute_signed_distance(rows: FloatArray, row_index: int, hyperplane: FloatArray) -> float:
    """Compute the signed distance of `rows[row_index]` from `hyperplane`, times the normal's norm.

    `hyperplane` has shape (2, column_count): a point on it, then its normal.
    """
    total = 0.0
    for column in range(rows.shape[1]):
        total += (rows[row_index, column] - hyperplane[0, column]) * hyperplane[1, column]
    return total
