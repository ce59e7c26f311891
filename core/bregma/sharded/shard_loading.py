"""Access to one shard's rows and labels, from the cache or by reloading and reassigning."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bregma.assignment.assignment_state import AssignmentState
from bregma.data.arrays import FloatArray, IndexArray, convert_to_dense
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.divergences import SQUARED_EUCLIDEAN
from bregma.sharded.shard_cache import ShardCache
from bregma.sharded.sizing import estimate_cached_bytes


class ShardData(NamedTuple):
    """A shard as the loader returns it. It may have no rows, and `weights` may contain zeros."""

    data: FloatArray
    weights: FloatArray
    origin: Any = None
    """Small loader-defined metadata, passed back to the loader with the shard's labels."""


class ShardLoader(Protocol):
    """A deterministic source of shards: an index gives the same rows in every process."""

    def open(self, index: int) -> AbstractContextManager[ShardData]:
        """Load shard `index`. Rows are validated inside the context, so it can locate errors."""

    def get_row_numbers(self, index: int, origin: Any, rows: IndexArray) -> IndexArray:
        """Map the shard-local indices `rows` to row numbers in the whole input."""


@dataclass(frozen=True)
class EmbeddedSource:
    """A loader, and the space in which its rows are clustered into at most `k` clusters."""

    loader: ShardLoader
    space: Space
    order: float
    k: int


type EmbeddedShardCache = ShardCache[EmbeddedSource]


class Assignment(NamedTuple):
    """One assignment pass. Labels are exact, so `centers` suffices to recompute them."""

    sequence_number: int
    centers: FloatArray


class LoadedShard:
    """A shard in memory. `data` is smoothed, and `assignment_state` has the embedded rows."""

    def __init__(self, cache: EmbeddedShardCache, shard_index: int) -> None:
        source, space = cache.source, cache.source.space
        with source.loader.open(shard_index) as shard_data:
            self.data = convert_to_dense(space.smooth(shard_data.data))
            rows = space.embed(self.data, source.order)
        self.origin = shard_data.origin
        self.positive_weight_mask = None if shard_data.weights.all() else shard_data.weights > 0
        byte_count = estimate_cached_bytes(
            len(self.data), rows.shape[1], source.k, 1 if rows is self.data else 2
        )
        self.is_cached = cache.try_store_entry("rows", shard_index, self, byte_count)
        self.assignment_state = AssignmentState(
            rows, shard_data.weights, space.divergence, self.is_cached
        )

    def select_positive_weight_rows(self, labeled_rows: LabeledRows) -> AssignmentState:
        """Return the rows of positive weight, without any state from earlier passes."""
        if (mask := self.positive_weight_mask) is not None:
            rows, weights = labeled_rows.rows[mask], labeled_rows.weights[mask]
            labeled_rows = LabeledRows(rows, weights, labeled_rows.labels[mask], labeled_rows.k)
        state = AssignmentState(
            labeled_rows.rows, labeled_rows.weights, self.assignment_state.divergence
        )
        state.labeled_rows = labeled_rows
        return state


class ShardAccessor:
    """One task's access to one shard, which is loaded lazily and at most once."""

    def __init__(self, cache: EmbeddedShardCache, shard_index: int) -> None:
        self._cache, self._shard_index = cache, shard_index
        self._loaded_shard: LoadedShard | None = cache.get_entry("rows", shard_index)

    @property
    def loaded_shard(self) -> LoadedShard:
        self._loaded_shard = self._loaded_shard or LoadedShard(self._cache, self._shard_index)
        return self._loaded_shard

    def get_labels(self, assignment: Assignment) -> NDArray[Any]:
        """Return the labels of `assignment`, in the smallest integer type that fits them."""
        sequence_number, labels = self._cache.get_entry("labels", self._shard_index) or (None, None)
        if sequence_number != assignment.sequence_number:
            state = self.loaded_shard.assignment_state
            if state.shape[0]:
                state.assign(assignment.centers)
            labels = state.labeled_rows.labels.astype(np.min_scalar_type(len(assignment.centers)))
            self._cache.try_store_entry(
                "labels", self._shard_index, (assignment.sequence_number, labels), labels.nbytes
            )
        return np.asarray(labels)

    def get_labeled_rows(self, assignment: Assignment, is_embedded: bool = True) -> LabeledRows:
        """Return the embedded or the smoothed rows, with the labels of `assignment`."""
        labels, loaded_shard = self.get_labels(assignment).astype(np.int32), self.loaded_shard
        rows = loaded_shard.assignment_state.rows if is_embedded else loaded_shard.data
        return LabeledRows(
            rows, loaded_shard.assignment_state.weights, labels, len(assignment.centers)
        )


def load_kernels() -> None:
    """Compile or load the kernels that shard tasks use, a small subset of those of `warm_up`."""
    for column_count in (2, 48):
        rows = np.random.default_rng(0).random((8000, column_count))
        state = AssignmentState(rows, np.ones(len(rows)), SQUARED_EUCLIDEAN)
        for iteration in range(6):  # Bounds are used only after the labels have been stable.
            state.assign(rows[:64] * (1 + iteration * 1e-9))
        state.compute_totals()
        state.compute_moments(SQUARED_EUCLIDEAN.formula, rows[:64], (1.0,))
