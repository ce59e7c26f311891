"""Dense linear algebra on small matrices, for kernels, which cannot call LAPACK."""

import math

from bregma.data.arrays import FloatArray
from bregma.runtime.jit import reduction, subroutine


@reduction
def compute_dot_product(first: FloatArray, second: FloatArray) -> float:
    """Compute the dot product of `first` and the first `len(first)` elements of `second`."""
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@subroutine
def factorize_cholesky(matrix: FloatArray) -> float:
    """Overwrite the lower triangle of `matrix` with its Cholesky factor; return log(det) / 2."""
    log_determinant = 0.0
    for row in range(len(matrix)):
        for column in range(row + 1):
            value = matrix[row, column]
            for index in range(column):
                value -= matrix[row, index] * matrix[column, index]
            if column < row:
                matrix[row, column] = value / matrix[column, column]
            else:
                matrix[row, row] = math.sqrt(max(value, 1e-24))
        log_determinant += math.log(matrix[row, row])
    return log_determinant


@subroutine
def solve_lower(factor: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with `inverse(factor) @ vector`, by forward substitution."""
    for row in range(len(vector)):
        value = vector[row]
        for column in range(row):
            value -= factor[row, column] * vector[column]
        vector[row] = value / factor[row, row]


@subroutine
def solve_transposed(factor: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` with `inverse(factor.T) @ vector`, by back substitution."""
    for row in range(len(vector) - 1, -1, -1):
        vector[row] /= factor[row, row]
        for column in range(row):
            vector[column] -= factor[row, column] * vector[row]
