"""Hartigan's method for sparse rows, in time proportional to the nonzero count.

In thousands of columns a row's own contribution to the mean biases it toward its cluster, so
Lloyd's algorithm stalls almost at once; under KL no other cluster even supports the row. Evaluating
each move with both means updated removes that bias.
"""

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.assignment.sparse_product import build_padded_transpose, multiply_sparse_row
from bregma.data.arrays import Float32Array, FloatArray, LabelArray
from bregma.data.csr import CsrArrays, get_csr_arrays
from bregma.distances.divergences import KL, compute_kl_term
from bregma.distances.sparse_divergences import compute_zero_row_divergences
from bregma.methods.kmeans.lloyd import StoppingRule
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.progress import report_progress

_EUCLIDEAN, _SPHERICAL, _ENTROPY = range(3)
# A cluster's norm is the squared length of its sum, or under KL the total of its sum.
_WEIGHT, _NORM, _SIZE, _NORM_AFTER = range(4)
_MIN_WEIGHT = 1e-300


def move_sparse_rows(
    shard: AssignmentState, objective: Objective, centers: FloatArray, stopping: StoppingRule
) -> FloatArray:
    """Return improved centers, after at most `stopping.max_iterations` sweeps over the rows."""
    rows, weights, k = shard.rows, shard.weights, len(centers)
    assert not isinstance(rows, np.ndarray)
    shard.assign(centers)
    labels, (sums, total_weights) = shard.labeled_rows.labels.copy(), shard.compute_totals()
    loss_kind = _SPHERICAL if objective.is_spherical else _EUCLIDEAN
    loss_kind = _ENTROPY if objective.formula.kind == KL else loss_kind
    # The moves only propose centers, so float32 will do, in units that keep it in range.
    unit_weight = weights.max()
    per_unit = 1 / (unit_weight * shard.assigners.frame.scale)
    norms = compute_zero_row_divergences(objective.formula, sums * per_unit)
    statistics = np.array(
        [total_weights / unit_weight, norms, np.bincount(labels, minlength=k), np.empty(k)]
    )
    weighted_values = (rows.data * np.repeat(weights * per_unit, np.diff(rows.indptr))).astype(
        np.float32
    )
    cluster_sums = build_padded_transpose(sums, per_unit)
    csr_arrays, products = get_csr_arrays(rows), np.empty(cluster_sums.shape[1], np.float32)
    # Most of a sparse loss is noise that no clustering explains; progress counts against the rest.
    explained = objective.compute_between_loss(
        objective.compute_means(sums, np.maximum(total_weights, _MIN_WEIGHT)), total_weights
    )
    for sweep in range(stopping.max_iterations):
        report_progress(sweep / (sweep + 5))
        gain = _run_sweep(
            loss_kind,
            csr_arrays,
            weighted_values,
            weights / unit_weight,
            labels,
            cluster_sums,
            products,
            statistics,
        )
        gain *= unit_weight * shard.assigners.frame.scale**objective.formula.degree
        explained += gain
        if not gain > np.sqrt(stopping.tolerance) * explained:
            break
    total_weights = statistics[_WEIGHT]
    means = objective.compute_means(
        cluster_sums[:, :k].T.astype(np.float64, "C"), np.maximum(total_weights, _MIN_WEIGHT)
    )
    return np.where(
        total_weights[:, None] > 0, objective.project(means * shard.assigners.frame.scale), centers
    )


@inlined
def _compute_explained_loss(loss_kind: int, norm: float, total_weight: float) -> float:
    """Return the loss that a cluster explains, excluding KL's per-column terms."""
    if not (total_weight > 0 and norm > 0):
        return 0.0
    if loss_kind == _ENTROPY:
        return float(norm * (1 - np.log(total_weight)))
    return float(2 * np.sqrt(norm) if loss_kind == _SPHERICAL else norm / total_weight)


@inlined
def _compute_entropy_change(total: float, step: float) -> float:
    """The change in s·ln s − s as s goes from `total` to `total + step`."""
    return compute_kl_term(max(total + step, 0.0), 1.0) - compute_kl_term(total, 1.0)


@subroutine
def _fill_entropy_changes(
    rows: CsrArrays,
    weighted_values: Float32Array,
    row: int,
    current_cluster: int,
    cluster_sums: Float32Array,
    out: FloatArray,
) -> None:
    """Write to `out` the per-column terms of removing `row` from its cluster, or adding it."""
    for cluster in range(len(out)):
        out[cluster] = 0.0
    for position in range(rows.indptr[row], rows.indptr[row + 1]):
        value, sums = np.float64(weighted_values[position]), cluster_sums[rows.indices[position]]
        for cluster in range(len(out)):
            step = -value if cluster == current_cluster else value
            out[cluster] += _compute_entropy_change(np.float64(sums[cluster]), step)


@kernel
def _run_sweep(
    loss_kind: int,
    rows: CsrArrays,
    weighted_values: Float32Array,
    weights: FloatArray,
    labels: LabelArray,
    cluster_sums: Float32Array,
    products: Float32Array,
    statistics: FloatArray,
) -> float:
    """Move each row to its best cluster; return the gain. `cluster_sums` is (columns, k)."""
    total, total_weights, norms, new_norms = (
        0.0,
        statistics[_WEIGHT],
        statistics[_NORM],
        statistics[_NORM_AFTER],
    )
    for row in range(len(labels)):
        current_cluster, weight = labels[row], weights[row]
        start, stop, norm = rows.indptr[row], rows.indptr[row + 1], 0.0
        if statistics[_SIZE, current_cluster] == 1:
            continue
        for position in range(start, stop):
            norm += (
                weighted_values[position]
                if loss_kind == _ENTROPY
                else weighted_values[position] ** 2
            )
        if loss_kind == _ENTROPY:
            _fill_entropy_changes(
                rows, weighted_values, row, current_cluster, cluster_sums, new_norms
            )
        else:
            multiply_sparse_row(rows.indices, weighted_values, start, stop, cluster_sums, products)
        best, max_gain, removal_gain = current_cluster, -np.inf, 0.0
        for cluster in range(len(total_weights)):
            sign = -1.0 if cluster == current_cluster else 1.0
            if loss_kind == _ENTROPY:
                change, new_norms[cluster] = new_norms[cluster], norms[cluster] + sign * norm
            else:
                change, new_norms[cluster] = (
                    0.0,
                    norms[cluster] + norm + 2 * sign * products[cluster],
                )
            change += _compute_explained_loss(
                loss_kind, new_norms[cluster], total_weights[cluster] + sign * weight
            )
            change -= _compute_explained_loss(loss_kind, norms[cluster], total_weights[cluster])
            if cluster == current_cluster:
                removal_gain = change
            elif change > max_gain:
                best, max_gain = cluster, change
        if max_gain + removal_gain > 1e-9 * abs(removal_gain):
            total += max_gain + removal_gain
            labels[row] = best
            for cluster, sign in ((current_cluster + 0, -1.0), (best + 0, 1.0)):
                total_weights[cluster] += sign * weight
                norms[cluster] = new_norms[cluster]
                statistics[_SIZE, cluster] += sign
                for position in range(start, stop):
                    new_sum = (
                        cluster_sums[rows.indices[position], cluster]
                        + sign * weighted_values[position]
                    )
                    new_sum = max(new_sum, 0.0) if loss_kind == _ENTROPY else new_sum
                    cluster_sums[rows.indices[position], cluster] = new_sum
    return total
