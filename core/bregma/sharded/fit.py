"""The Lloyd loop, search and metrics of `k_means`, run on shards."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bregma.assignment.objective import Objective
from bregma.data.arrays import make_read_only
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.fit import build_convergence_notices, embed_initial_centers, run_k_means
from bregma.methods.kmeans.lloyd import LloydResult
from bregma.metrics.center_scores import (
    EUCLIDEAN,
    Distortion,
    Scatter,
    measure_distortion,
    measure_scatter,
)
from bregma.metrics.k_selection import MAX_DEFAULT_K_MAX
from bregma.options.option_values import BregmanDistance, Effort
from bregma.results.partition import Fit, rank_clusters_by_size
from bregma.runtime.progress import track_stage
from bregma.runtime.threads import limit_blas_threads
from bregma.sharded.covariance import fit_sharded_space
from bregma.sharded.map_reduce import ShardedAssignmentSource, ShardedSums
from bregma.sharded.partition import ShardedMetrics, ShardedPartition, count_labels
from bregma.sharded.runner import Runner
from bregma.sharded.shard_loading import EmbeddedSource, ShardLoader


def fit_sharded_k_means(
    runner: Runner,
    loader: ShardLoader,
    shard_count: int,
    column_count: int,
    k: int | None = None,
    *,
    distance: BregmanDistance = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
    order: float = 1.0,
    effort: Effort = "balanced",
    seed: int = 0,
    initial_centers: ArrayLike | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    k_min: int = 1,
    k_max: int | None = None,
    history: bool = False,
) -> ShardedPartition:
    """Run k-means on the `shard_count` shards of `loader`, with the options of `k_means`.

    The same shards give bit-identical results on every `runner`.
    """
    search = SearchOptions(effort, seed, max_iterations, tolerance, history)
    with limit_blas_threads():
        runner.set_source(loader, shard_count)
        space = fit_sharded_space(runner, column_count, distance, alpha, precision, smoothing)
        objective = Objective(space.divergence, space.is_spherical, float(order))
        embedded_centers = (
            None
            if initial_centers is None
            else embed_initial_centers(space, initial_centers, column_count)
        )
        max_k = k or k_max or max(MAX_DEFAULT_K_MAX, 2 * k_min)
        max_k = max_k if embedded_centers is None else len(embedded_centers)
        runner.set_source(EmbeddedSource(loader, space, objective.order, max_k), shard_count)
        embedded_column_count = (
            space.whitening.forward.shape[1] if space.whitening else column_count
        )
        passes = ShardedAssignmentSource(runner, objective, embedded_column_count, history)
        _validate_row_count(passes.shape[0], k or (0 if embedded_centers is None else max_k))
        with track_stage(0, 0.95):
            run, k_scores, tendency = run_k_means(
                passes, space, objective, search, k, embedded_centers, k_min, k_max
            )
        metrics = _compute_metrics(
            passes, space, objective, run, preserves_label_order=embedded_centers is not None
        )
    label_mapping, scatter = metrics.label_mapping, metrics.scatter
    labels, label_order = np.arange(len(label_mapping), dtype=np.int32), np.argsort(label_mapping)
    centers, total_weights = run.centers[label_order], scatter.cluster_weights.copy()
    embedded = LabeledRows(centers, total_weights, labels, len(labels))
    return ShardedPartition(
        make_read_only(labels),
        make_read_only(space.restore_centers(centers)),
        LabeledRows(scatter.means.copy(), total_weights, labels, len(labels)),
        Fit(space, objective, embedded, centers, run.losses[label_order], label_mapping),
        run.iterations,
        run.converged,
        run.history,
        k_scores,
        space.notices + build_convergence_notices(run),
        cluster_tendency=tendency,
        _metrics=metrics,
    )


def _validate_row_count(positive_weight_count: int, k: int) -> None:
    if not positive_weight_count:
        raise InputError("empty_data", "Every row has a missing value or a weight of 0.")
    if positive_weight_count < k:
        detail = (
            f"k is {k}, but only {positive_weight_count} rows have a positive weight "
            "and no missing value."
        )
        raise InputError("too_few_distinct_rows", detail)


def _compute_metrics(
    passes: ShardedAssignmentSource,
    space: Space,
    objective: Objective,
    run: LloydResult,
    preserves_label_order: bool,
) -> ShardedMetrics:
    """Compute the sizes, scatter and distortion of `run`, ordered by final label."""
    sizes, first_rows = passes.runner.map_reduce(partial(count_labels, passes.assignment))
    label_mapping = (
        np.arange(len(sizes), dtype=np.int32)
        if preserves_label_order
        else rank_clusters_by_size(sizes, first_rows.row_indices)
    )
    label_order = np.argsort(label_mapping)
    is_untransformed = not (space.whitening or space.is_spherical)
    data_sums = (
        passes
        if is_untransformed
        else ShardedSums(passes.runner, passes.assignment, is_embedded=False)
    )
    scatter = measure_scatter(data_sums)
    if is_untransformed and objective == EUCLIDEAN:
        distortion = Distortion(run.loss, run.losses, scatter.total_trace, scatter.between_trace)
    else:
        distortion = measure_distortion(passes, objective, run.losses, space.loss_factor)
    per_cluster = (scatter.cluster_weights, scatter.means, scatter.traces, scatter.mean_radii)
    total_weights, means, traces, radii = (
        make_read_only(values[label_order]) for values in per_cluster
    )
    return ShardedMetrics(
        passes,
        label_mapping,
        passes.shape[0],
        sizes[label_order],
        Scatter(total_weights, means, traces, radii, scatter.between_trace),
        replace(distortion, per_cluster=make_read_only(distortion.per_cluster[label_order])),
    )
