"""Batch swaps: split the clusters of highest loss, converge, merge the closest pairs, converge.

Lloyd's algorithm cannot relocate a center across the data. This follows Fritzke's breathing k-means
(2020), with Ward's merge cost to select the centers to remove.
"""

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, IndexArray, convert_to_dense
from bregma.distances.divergences import Formula, compute_merge_cost
from bregma.methods.kmeans.accelerated_lloyd import run_accelerated_lloyd
from bregma.methods.kmeans.lloyd import (
    ASSIGN_ONLY,
    LloydResult,
    StoppingRule,
    needs_refinement,
    refine_centers,
    run_lloyd,
)
from bregma.runtime.jit import kernel
from bregma.runtime.threads import map_blocks

# A new center starts at this fraction of the offset to a row, so that it bisects the cluster.
_SPLIT_OFFSET = 0.01


def swap_centers(
    shard: AssignmentState,
    objective: Objective,
    result: LloydResult,
    swap_count: int,
    stopping: StoppingRule,
    rng: np.random.Generator,
) -> LloydResult:
    """Relocate up to `swap_count` centers. The new loss may exceed that of `result`."""
    shard.assign(result.centers)
    added = _create_split_centers(shard, objective, result, swap_count, rng)
    expanded_result = converge_centers(
        shard, objective, np.vstack([result.centers, added]), stopping, result.loss
    )
    merged, _ = merge_centers(
        objective, expanded_result, shard.compute_totals()[1], len(result.centers)
    )
    return converge_centers(shard, objective, merged, stopping, result.loss)


def converge_centers(
    shard: AssignmentState,
    objective: Objective,
    centers: FloatArray,
    stopping: StoppingRule,
    loss: float = np.inf,
) -> LloydResult:
    """Run accelerated Lloyd iterations, leaving `shard` with the returned centers' labels."""
    if objective.order != 1:
        return run_lloyd(shard, objective, centers, stopping)
    centers = run_accelerated_lloyd(shard, objective, centers, stopping, loss).best
    result = run_lloyd(shard, objective, centers, ASSIGN_ONLY)
    if needs_refinement(shard, objective, result.centers, result.losses):
        return run_lloyd(
            shard, objective, refine_centers(shard, objective, result.centers), ASSIGN_ONLY
        )
    return result


def _create_split_centers(
    shard: AssignmentState,
    objective: Objective,
    result: LloydResult,
    swap_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return a new center for each high-loss cluster, offset toward one of its distant rows."""
    k, labels = len(result.centers), shard.labeled_rows.labels
    divergences = shard.compute_divergences(result.centers)
    # The minimum exponential key samples one row per cluster in proportion to its loss.
    with np.errstate(divide="ignore", over="ignore"):
        sampling_keys = rng.standard_exponential(len(labels)) / (shard.weights * divergences)
    min_keys = np.full(k, np.inf)
    np.minimum.at(min_keys, labels, sampling_keys)
    sampled_rows = np.flatnonzero(sampling_keys == min_keys[labels])
    cluster_rows = np.empty(k, np.int64)
    cluster_rows[labels[sampled_rows]] = sampled_rows
    # Noise lets a later round try the clusters that an earlier one passed over.
    priorities = result.losses * rng.lognormal(sigma=0.4, size=k)
    split_clusters = np.argsort(-priorities, kind="stable")[:swap_count]
    split_clusters = split_clusters[
        np.isfinite(min_keys[split_clusters])
        & (np.bincount(labels, minlength=k)[split_clusters] > 1)
    ]
    centers = result.centers[split_clusters]
    return objective.project(
        centers
        + _SPLIT_OFFSET * (convert_to_dense(shard.rows[cluster_rows[split_clusters]]) - centers)
    )


def merge_centers(
    objective: Objective, result: LloydResult, total_weights: FloatArray, k: int
) -> tuple[FloatArray, list[float]]:
    """Merge the pairs of clusters that raise the loss least, until k are left.

    Return the centers, and the increase in loss from each merge.
    """
    increases = []
    centers, losses, total_weights = (
        result.centers.copy(),
        result.losses.copy(),
        total_weights.copy(),
    )
    neighbors, ward_costs = np.empty(len(centers), np.int64), np.empty(len(centers))
    stale_indices = np.arange(len(centers))
    while len(centers) > k:
        _update_neighbors(
            objective.formula, centers, total_weights, stale_indices, neighbors, ward_costs
        )
        costs = (
            ward_costs
            if objective.order == 1
            else _estimate_costs_at_order(
                objective, centers, losses, total_weights, neighbors, ward_costs
            )
        )
        is_retained, is_merged = np.ones(len(centers), np.bool_), np.zeros(len(centers), np.bool_)
        # Each pair is listed at most twice, so this never reaches far beyond the cheapest ones.
        for cluster in np.argsort(costs, kind="stable")[: len(centers) - k]:
            other = neighbors[cluster]
            if not (is_merged[cluster] or is_merged[other]):
                is_merged[cluster] = is_merged[other] = True
                is_retained[cluster] = False
                fraction = total_weights[cluster] / (total_weights[cluster] + total_weights[other])
                if objective.order < 1:  # A light cluster must not drag a robust center away.
                    fraction = fraction**4 / (fraction**4 + (1 - fraction) ** 4)
                centers[other] = fraction * centers[cluster] + (1 - fraction) * centers[other]
                total_weights[other] += total_weights[cluster]
                losses[other] += losses[cluster] + costs[cluster]
                increases.append(float(costs[cluster]))
        stale_indices = np.flatnonzero((is_merged | is_merged[neighbors])[is_retained])
        neighbors, ward_costs = (
            (np.cumsum(is_retained) - 1)[neighbors[is_retained]],
            ward_costs[is_retained],
        )
        centers, losses, total_weights = (
            centers[is_retained],
            losses[is_retained],
            total_weights[is_retained],
        )
    return objective.project(centers), increases


def _estimate_costs_at_order(
    objective: Objective,
    centers: FloatArray,
    losses: FloatArray,
    total_weights: FloatArray,
    neighbors: IndexArray,
    costs: FloatArray,
) -> FloatArray:
    """Estimate merge costs as if a cluster's rows all lay at one divergence from its center."""
    order, merged_weights = objective.order, total_weights + total_weights[neighbors]
    typical_divergences = (losses / total_weights) ** (1 / order)
    merged_divergences = (
        total_weights * typical_divergences
        + (total_weights * typical_divergences)[neighbors]
        + costs
    )
    merge_costs = (
        merged_weights * (merged_divergences / merged_weights) ** order - losses - losses[neighbors]
    )
    removal_costs = (
        total_weights
        * (typical_divergences + objective.compute_center_divergences(centers, centers[neighbors]))
        ** order
        - losses
    )
    return np.asarray(np.maximum(np.minimum(merge_costs, removal_costs), 0))


def _update_neighbors(
    formula: Formula,
    centers: FloatArray,
    total_weights: FloatArray,
    stale_indices: IndexArray,
    neighbors: IndexArray,
    costs: FloatArray,
) -> None:
    """Find the minimum-cost merge of each center in `stale_indices`, in parallel."""

    def search_block(start: int, stop: int) -> None:
        workspace = np.empty((1, centers.shape[1]))
        _find_neighbors(
            formula, centers, total_weights, stale_indices[start:stop], workspace, neighbors, costs
        )

    map_blocks(search_block, len(stale_indices), centers.size / 2 + 4 * len(centers), 8)


@kernel
def _find_neighbors(
    formula: Formula,
    centers: FloatArray,
    total_weights: FloatArray,
    stale_indices: IndexArray,
    workspace: FloatArray,
    neighbors: IndexArray,
    costs: FloatArray,
) -> None:
    for cluster in stale_indices:
        neighbors[cluster], costs[cluster] = (cluster + 1) % len(centers), np.inf
        for other in range(len(centers)):
            cost = compute_merge_cost(
                formula,
                centers,
                cluster,
                total_weights[cluster],
                centers,
                other,
                total_weights[other],
                workspace,
            )
            if other != cluster and cost < costs[cluster]:
                neighbors[cluster], costs[cluster] = other, cost
