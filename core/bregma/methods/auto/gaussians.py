"""Center-based candidates: model-based agglomeration of small cells, refined by Lloyd or EM.

The search fits a dozen partitions of a few thousand rows in a few milliseconds, so each fit is one
kernel call with a fixed iteration count. `columns` has shape (column_count, row_count) throughout.
"""

import math

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.linear_algebra import compute_dot_product, factorize_cholesky
from bregma.methods.auto.merging import MergeSequence, renumber_labels
from bregma.runtime.jit import inlined, kernel, reduction, subroutine

_MIN_FIT_ROW_COUNT = 1200
_FIT_ROWS_PER_CLUSTER = 60


@inlined
def compute_prior_weight(column_count: int) -> float:
    """Compute how many rows the diagonal prior of a covariance is worth: a third per parameter."""
    return 1 + column_count**2 / 6


@reduction
def _compute_weighted_product(weights: FloatArray, first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * first[index] * second[index]
    return total


@subroutine
def _find_maxima(
    scores: FloatArray, row_count: int, maxima: FloatArray, labels: IndexArray
) -> None:
    for row in range(row_count):
        maxima[row] = -np.inf
    for cluster in range(len(scores)):
        for row in range(row_count):
            is_greater = scores[cluster, row] > maxima[row]
            labels[row] = cluster if is_greater else labels[row]
            maxima[row] = scores[cluster, row] if is_greater else maxima[row]


@kernel
def _run_lloyd(
    columns: FloatArray,
    fit_count: int,
    iteration_count: int,
    labels: IndexArray,
    centers: FloatArray,
    sizes: FloatArray,
    scores: FloatArray,
    maxima: FloatArray,
) -> None:
    """Run Lloyd iterations on the first `fit_count` rows, then label all. -1 is unassigned."""
    column_count, k = len(columns), len(sizes)
    for iteration in range(iteration_count):
        for cluster in range(k):
            sizes[cluster] = 0.0
            for column in range(column_count):
                centers[cluster, column] = 0.0
        for row in range(fit_count):
            if labels[row] >= 0:
                sizes[labels[row]] += 1
                for column in range(column_count):
                    centers[labels[row], column] += columns[column, row]
        stop = len(labels) if iteration == iteration_count - 1 else fit_count
        for cluster in range(k):
            score = scores[cluster]
            for row in range(stop):
                score[row] = 0.0 if sizes[cluster] else -np.inf
            for column in range(column_count):
                center, values = (
                    centers[cluster, column] / max(sizes[cluster], 1.0),
                    columns[column],
                )
                for row in range(stop):
                    score[row] -= (values[row] - center) ** 2
        _find_maxima(scores, stop, maxima, labels)


@subroutine
def _score_component(
    columns: FloatArray,
    fit_count: int,
    stop: int,
    prior: FloatArray,
    score: FloatArray,
    centered: FloatArray,
    matrix: FloatArray,
) -> None:
    """Fit a Gaussian to the responsibilities in `score`, and replace them by its log density."""
    column_count, weights = len(columns), score[:fit_count]
    prior_weight, size = compute_prior_weight(column_count), 1e-9
    for row in range(fit_count):
        size += weights[row]
    for column in range(column_count):
        mean = compute_dot_product(weights, columns[column]) / size
        for row in range(stop):
            centered[column, row] = columns[column, row] - mean
        for other in range(column + 1):
            scatter = _compute_weighted_product(weights, centered[column], centered[other])
            scatter += prior_weight * prior[column] * (column == other)
            matrix[column, other] = scatter / (size + prior_weight)
    constant = math.log(size) - factorize_cholesky(matrix)
    for row in range(stop):
        score[row] = constant
    for column in range(column_count):
        values = centered[column]
        for other in range(column):
            factor, solved = matrix[column, other], centered[other]
            for row in range(stop):
                values[row] -= factor * solved[row]
        factor = 1 / matrix[column, column]
        for row in range(stop):
            values[row] *= factor
            score[row] -= 0.5 * values[row] ** 2


@kernel
def _run_em(
    columns: FloatArray,
    fit_count: int,
    iteration_count: int,
    labels: IndexArray,
    prior: FloatArray,
    scores: FloatArray,
    buffers: FloatArray,
    matrix: FloatArray,
) -> None:
    """Run EM for a Gaussian mixture on the first `fit_count` rows, then label all rows."""
    maxima, totals, centered = buffers[0], buffers[1], buffers[2:]
    for row in range(fit_count):
        scores[labels[row], row] = 1.0
    previous_objective, is_last = -np.inf, False
    for iteration in range(iteration_count):
        stop = len(labels) if is_last else fit_count
        for cluster in range(len(scores)):
            _score_component(columns, fit_count, stop, prior, scores[cluster], centered, matrix)
        _find_maxima(scores, stop, maxima, labels)
        if is_last:
            return
        objective = 0.0
        for row in range(fit_count):
            objective += maxima[row]
            totals[row] = 0.0
        is_last = iteration == iteration_count - 2 or abs(objective - previous_objective) < 0.3
        previous_objective = objective
        for cluster in range(len(scores)):
            for row in range(fit_count):
                # (1 + x / 64) ** 64 approximates exp(x) and, unlike it, vectorizes.
                value = 1 + max(scores[cluster, row] - maxima[row], -40.0) / 64
                for _ in range(6):
                    value *= value
                scores[cluster, row] = value
                totals[row] += value
        for row in range(fit_count):
            totals[row] = 1 / totals[row]
        for cluster in range(len(scores)):
            for row in range(fit_count):
                scores[cluster, row] *= totals[row]


def _count_fit_rows(row_count: int, k: int) -> int:
    return min(row_count, max(_MIN_FIT_ROW_COUNT, _FIT_ROWS_PER_CLUSTER * k))


def refine_centers(columns: FloatArray, labels: IndexArray, iteration_count: int = 6) -> IndexArray:
    """Refine `labels` by Lloyd's algorithm. Clusters that become empty are removed."""
    column_count, row_count = columns.shape
    k, labels = int(labels.max()) + 1, labels.copy()
    buffers = (
        np.empty((k, column_count)),
        np.empty(k),
        np.empty((k, row_count)),
        np.empty(row_count),
    )
    _run_lloyd(columns, _count_fit_rows(row_count, k), iteration_count, labels, *buffers)
    return renumber_labels(labels, k)


def compute_within_variances(columns: FloatArray, labels: IndexArray) -> FloatArray:
    """Compute each column's pooled variance within the clusters, of shape (column_count,)."""
    sums, variances = np.zeros((labels.max() + 1, len(columns))), np.zeros(len(columns))
    _accumulate_variances(columns, labels, np.bincount(labels), sums, variances)
    return variances / len(labels) + 1e-14


@kernel
def _accumulate_variances(
    columns: FloatArray,
    labels: IndexArray,
    sizes: IndexArray,
    sums: FloatArray,
    variances: FloatArray,
) -> None:
    for column in range(len(columns)):
        for row in range(len(labels)):
            sums[labels[row], column] += columns[column, row]
        for cluster in range(len(sizes)):
            sums[cluster, column] /= sizes[cluster]
        total = 0.0
        for row in range(len(labels)):
            total += (columns[column, row] - sums[labels[row], column]) ** 2
        variances[column] = total


def refine_mixture(
    columns: FloatArray, labels: IndexArray, iteration_count: int = 12
) -> IndexArray:
    """Refine `labels` by EM with full covariances. Clusters that become empty are removed."""
    column_count, row_count = columns.shape
    k, labels = int(labels.max()) + 1, labels.copy()
    prior = compute_within_variances(columns, labels)
    scores, buffers = np.zeros((k, row_count)), np.empty((column_count + 2, row_count))
    matrix = np.empty((column_count, column_count))
    _run_em(
        columns,
        _count_fit_rows(row_count, k),
        iteration_count,
        labels,
        prior,
        scores,
        buffers,
        matrix,
    )
    return renumber_labels(labels, k)


def find_cells(columns: FloatArray, cell_count: int) -> IndexArray:
    """Label up to `cell_count` k-means cells, seeded by the first of the shuffled rows."""
    labels = np.full(columns.shape[1], -1)
    labels[:cell_count] = np.arange(cell_count)
    return refine_centers(columns, labels, 4)


@subroutine
def _compute_loss(
    moments: FloatArray, first: int, second: int, prior: FloatArray, matrix: FloatArray
) -> float:
    """Compute the loss of the union of two clusters; with an empty `prior`, the sum of squares.

    Otherwise it is the negative penalized log-likelihood of a Gaussian. `moments[cluster]` is
    the lower triangle of the sum of outer products of the rows, each with a 1 appended.
    """
    last = len(matrix)
    left, right = moments[first], moments[second]
    size = left[last, last] + right[last, last]
    prior_weight, square_sum, prior_log_volume = compute_prior_weight(last), 0.0, 0.0
    for row in range(last):
        mean = (left[last, row] + right[last, row]) / size
        for column in range(0 if len(prior) else row, row + 1):
            scatter = left[row, column] + right[row, column]
            matrix[row, column] = scatter - mean * (left[last, column] + right[last, column])
        square_sum += matrix[row, row]
        if len(prior):
            matrix[row, row] += prior_weight * prior[row]
            prior_log_volume += math.log(prior[row]) / 2
    if not len(prior):
        return square_sum
    log_volume = factorize_cholesky(matrix) - last / 2 * math.log(size + prior_weight)
    complexity = last * (last + 1) / 8 * math.log1p(size / prior_weight) + last / 2 * math.log(size)
    fit = (size + prior_weight) * log_volume - prior_weight * prior_log_volume
    return float(fit + complexity - size * math.log(size))


@kernel
def _agglomerate_cells(
    columns: FloatArray,
    sequence: MergeSequence,
    prior: FloatArray,
    moments: FloatArray,
    losses: FloatArray,
    matrix: FloatArray,
) -> None:
    """Merge cells greedily. `losses[i, j]` is the loss of a union, and `losses[i, i]` of cell i."""
    last, cell_count = len(columns), len(losses)
    for row in range(columns.shape[1]):
        moment = moments[sequence.labels[row]]
        moment[last, last] += 1
        for column in range(last):
            moment[last, column] += columns[column, row]
            for other in range(0 if len(prior) else column, column + 1):
                moment[column, other] += columns[column, row] * columns[other, row]
    changed = -1
    for step in range(cell_count - 1):
        best_increase, best_first, best_second = np.inf, 0, 0
        for first in range(cell_count):
            if moments[first, last, last] == 0:
                continue
            for second in range(first, -1, -1):
                if moments[second, last, last] == 0:
                    continue
                if changed < 0 or changed in (first, second):
                    other = cell_count if first == second else second  # The last moment is zero.
                    losses[first, second] = _compute_loss(moments, first, other, prior, matrix)
                increase = losses[first, second] - losses[first, first] - losses[second, second]
                if second < first and increase < best_increase:
                    best_increase, best_first, best_second = increase, first, second
        sequence.merges[step, 0], sequence.merges[step, 1] = best_first, best_second
        sequence.logits[step] = best_increase
        for row in range(last + 1):
            for column in range(row + 1):
                moments[best_first, row, column] += moments[best_second, row, column]
        moments[best_second, last, last] = 0
        changed = best_first


def agglomerate_cells(
    columns: FloatArray, cells: IndexArray, *, is_spherical: bool
) -> MergeSequence:
    """Merge `cells` by Ward's criterion, or by the Gaussian one of Banfield and Raftery (1993)."""
    column_count, cell_count = len(columns), int(cells.max()) + 1
    sequence = MergeSequence(
        cells, np.empty((cell_count - 1, 2), np.int64), np.empty(cell_count - 1)
    )
    prior = np.empty(0) if is_spherical else compute_within_variances(columns, cells)
    moments = np.zeros((cell_count + 1, column_count + 1, column_count + 1))
    losses, matrix = np.empty((cell_count, cell_count)), np.empty((column_count, column_count))
    _agglomerate_cells(columns, sequence, prior, moments, losses, matrix)
    return sequence
