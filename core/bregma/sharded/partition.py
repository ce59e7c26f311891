"""A partition whose rows and labels remain in their shards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, LabelArray, make_read_only
from bregma.metrics.center_scores import (
    Distortion,
    Scatter,
    Separation,
    compute_cluster_scatters,
    measure_separation,
)
from bregma.results.partition import Fit, Partition, find_cluster_minima
from bregma.results.prototypes import find_nearest
from bregma.sharded.map_reduce import ShardedSums
from bregma.sharded.shard_loading import Assignment, EmbeddedShardCache, ShardAccessor


class LabeledShard(NamedTuple):
    """The final labels of one shard's rows, with their weights and the loader's metadata."""

    shard_index: int
    loader: Any
    origin: Any
    labels: LabelArray
    weights: FloatArray
    compute_row_distances: Callable[[], FloatArray]


@dataclass(frozen=True)
class ClusterMinima:
    """Each cluster's minimum of a value, and the index of the first row that attains it."""

    values: FloatArray
    row_indices: IndexArray

    def __add__(self, other: ClusterMinima) -> ClusterMinima:
        is_less = other.values < self.values
        return ClusterMinima(
            np.fmin(self.values, other.values),
            np.where(is_less, other.row_indices, self.row_indices),
        )


@dataclass(frozen=True)
class ShardedMetrics:
    """Metrics reduced over all shards, indexed by label, and `sums` for further reductions."""

    sums: ShardedSums
    label_mapping: LabelArray
    positive_weight_count: int
    sizes: IndexArray
    scatter: Scatter
    distortion: Distortion


@dataclass(frozen=True, eq=False)
class ShardedPartition(Partition):
    """A `Partition` with one local row per cluster, its mean, so `labels` is `arange(k)`.

    Sizes and metrics cover all rows. `map_reduce` gives access to the labels of the rows.
    """

    _metrics: ShardedMetrics = field(kw_only=True, repr=False)

    @cached_property
    def sizes(self) -> IndexArray:
        return make_read_only(self._metrics.sizes)

    @cached_property
    def scatter(self) -> Scatter:
        return self._metrics.scatter

    @cached_property
    def separation(self) -> Separation:
        return measure_separation(self.scatter, self._metrics.positive_weight_count)

    @cached_property
    def distortion(self) -> Distortion:
        return self._metrics.distortion

    def map_reduce[Total](self, shard_function: Callable[[LabeledShard], Total]) -> Total:
        """Run `shard_function` on each shard, in the process that has it, and sum the results."""
        sums = self._metrics.sums
        return sums.runner.map_reduce(
            partial(
                _apply_to_labeled_shard,
                sums.assignment,
                self._metrics.label_mapping,
                shard_function,
            )
        )

    def row_distances(self) -> FloatArray:
        """Return the distances of all rows to their centers. They must fit in this process."""
        return np.concatenate(self.map_reduce(_compute_row_distances))

    def exemplars(self) -> IndexArray:
        return self.map_reduce(partial(_find_exemplars, self.k)).row_indices

    def _depends_on_tie_order(self, fit: Fit) -> bool:
        sums, label_mapping = self._metrics.sums, self._metrics.label_mapping
        return (
            sums.runner.map_reduce(partial(_count_tie_changes, sums.assignment, label_mapping)) > 0
        )

    def _compute_cluster_scatters(self) -> FloatArray:
        sums, label_mapping = self._metrics.sums, self._metrics.label_mapping
        compute_scatters = partial(compute_cluster_scatters, self.scatter.means[label_mapping])
        scatters = ShardedSums(sums.runner, sums.assignment, is_embedded=False).map_reduce(
            compute_scatters
        )
        return scatters[np.argsort(label_mapping)]


def count_labels(
    assignment: Assignment, cache: EmbeddedShardCache, shard_index: int
) -> tuple[IndexArray, ClusterMinima]:
    """Return each cluster's row count in one shard, and its first row."""
    labels, k = ShardAccessor(cache, shard_index).get_labels(assignment), len(assignment.centers)
    zeros, first_rows = find_cluster_minima(np.zeros(len(labels)), labels, k)
    return np.bincount(labels, minlength=k), ClusterMinima(zeros, shard_index << 32 | first_rows)


def _count_tie_changes(
    assignment: Assignment, label_mapping: LabelArray, cache: EmbeddedShardCache, shard_index: int
) -> int:
    """Count one shard's rows whose label changes if ties go to the lowest label."""
    labeled_rows = ShardAccessor(cache, shard_index).get_labeled_rows(assignment)
    if not len(labeled_rows.labels):
        return 0
    centers = assignment.centers[np.argsort(label_mapping)]
    nearest, _ = find_nearest(labeled_rows.rows, centers, cache.source.space.divergence)
    return int(np.count_nonzero(nearest != label_mapping[labeled_rows.labels]))


def _apply_to_labeled_shard[Total](
    assignment: Assignment,
    label_mapping: LabelArray,
    shard_function: Callable[[LabeledShard], Total],
    cache: EmbeddedShardCache,
    shard_index: int,
) -> Total:
    accessor, space = ShardAccessor(cache, shard_index), cache.source.space
    labeled_rows = accessor.get_labeled_rows(assignment)

    def compute_row_distances() -> FloatArray:
        return (
            labeled_rows.compute_divergences(space.divergence.formula, assignment.centers)
            * space.loss_factor
        )

    labels, loader, origin = (
        label_mapping[labeled_rows.labels],
        cache.source.loader,
        accessor.loaded_shard.origin,
    )
    return shard_function(
        LabeledShard(
            shard_index, loader, origin, labels, labeled_rows.weights, compute_row_distances
        )
    )


def _compute_row_distances(shard: LabeledShard) -> list[FloatArray]:
    return [shard.compute_row_distances()]


def _find_exemplars(k: int, shard: LabeledShard) -> ClusterMinima:
    """Find the row of positive weight nearest to each center, within one shard."""
    distances = np.where(shard.weights > 0, shard.compute_row_distances(), np.inf)
    nearest = ClusterMinima(*find_cluster_minima(distances, shard.labels, k))
    row_indices, is_found = nearest.row_indices, nearest.row_indices < len(distances)
    row_indices[is_found] = shard.loader.get_row_numbers(
        shard.shard_index, shard.origin, row_indices[is_found]
    )
    return nearest
