"""Shard loading. Rows are preprocessed as `/assign` preprocesses them for a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray, convert_to_dense, validate_weights
from bregma.errors import InputError
from bregma.inputs.input_formats import InputFormat
from bregma.inputs.request import Request
from bregma.limits import Limits
from bregma.options.common import RowOptions
from bregma.options.stored_formats import Preprocessing
from bregma.preprocessing.feature_matrix import validate_numeric_column
from bregma.preprocessing.missing_values import (
    MissingCount,
    MissingMask,
    MissingSummary,
    find_missing_values,
)
from bregma.preprocessing.pipeline import apply_preprocessing
from bregma.preprocessing.preprocessed_data import PreprocessedData, translate_errors
from bregma.sharded.shard_loading import ShardData
from bregma.sources.dataset import Dataset

_TABLE_FORMAT = InputFormat(
    "source", lambda table, limits: table, frozenset(RowOptions.model_fields)
)


class ShardOrigin(NamedTuple):
    """A shard's retained row indices (None for all) and missing value counts."""

    retained_indices: IndexArray | None
    missing_summary: MissingSummary


@dataclass(frozen=True)
class Shards:
    """The `Loader` of a dataset's shards. `positions` are the indices of the feature columns."""

    dataset: Dataset
    boundaries: list[int]
    positions: list[int]
    preprocessing: Preprocessing
    options: RowOptions
    limits: Limits
    weight_position: int | None = None
    weights: FloatArray | None = None

    def get_row_range(self, shard_index: int) -> range:
        return range(self.boundaries[shard_index], self.boundaries[shard_index + 1])

    def get_row_numbers(
        self, shard_index: int, origin: ShardOrigin, rows: IndexArray
    ) -> IndexArray:
        return self.boundaries[shard_index] + (
            rows if origin.retained_indices is None else origin.retained_indices[rows]
        )

    @contextmanager
    def open(self, shard_index: int) -> Iterator[ShardData]:
        prepared, weights = self.prepare(shard_index)
        rows, start = convert_to_dense(prepared.rows), self.boundaries[shard_index]
        if mask := self.find_missing_values(prepared):
            summary = mask.summarize(mask.find_skipped_rows(self.options.missing or "auto"), start)
        else:
            no_rows = MissingCount(0, [], np.zeros(prepared.features.feature_count, int))
            summary = MissingSummary(no_rows, no_rows)
        origin = ShardOrigin(prepared.retained_indices, summary)
        with (
            locate_row_errors(self.dataset, self.get_row_range(shard_index)),
            prepared.translate_errors(),
        ):
            yield ShardData(rows, prepared.select_retained(weights), origin)

    def prepare(self, shard_index: int) -> tuple[PreprocessedData, FloatArray]:
        """Return a shard's preprocessed retained rows, and the weights of all its rows."""
        rows, weight_position = self.get_row_range(shard_index), self.weight_position
        positions = (
            self.positions if weight_position is None else [*self.positions, weight_position]
        )
        cells = self.dataset.read(rows.start, rows.stop, positions)
        table = self.dataset.convert_to_table(cells, positions, self.options)
        with locate_row_errors(self.dataset, rows):
            prepared = apply_preprocessing(
                Request(self.options, self.limits, _TABLE_FORMAT, table), self.preprocessing
            )
            if weight_position is None:
                if self.weights is None:
                    return prepared, np.ones(len(rows))
                return prepared, self.weights[rows.start : rows.stop]
            weights = validate_numeric_column(table.columns[-1], table, self.options).to_floats()
            return self._apply_weights(prepared, weights)

    def _apply_weights(
        self, prepared: PreprocessedData, weights: FloatArray
    ) -> tuple[PreprocessedData, FloatArray]:
        is_missing, features = np.isnan(weights), prepared.features
        if is_missing.any():
            if self.options.missing not in ("auto", "skip"):
                row = int(is_missing.argmax())
                raise features.build_error("missing_cell", "The weight is missing.", row)
            is_retained = ~prepared.select_retained(is_missing)
            retained_indices = prepared.get_input_indices(np.flatnonzero(is_retained))
            unscaled = prepared.unscaled_rows[is_retained]
            prepared = replace(
                prepared,
                unscaled=unscaled,
                values=prepared.rows[is_retained],
                retained_indices=retained_indices,
            )
        weights = np.where(is_missing, 0, weights)
        with translate_errors(features, None):
            return prepared, validate_weights(weights, len(weights)) if weights.any() else weights

    def find_missing_values(self, prepared: PreprocessedData) -> MissingMask | None:
        """Locate the missing values of a shard. Without notices it has none."""
        if not prepared.notices:
            return None
        features = prepared.features
        return find_missing_values(
            features, np.asarray(features.values), self.options.missing_values
        )


def lift_row_limits(limits: Limits) -> Limits:
    """Return `limits` without `max_rows`, which does not apply to a source."""
    return limits.model_copy(update={"max_rows": 2**63 - 1})


@contextmanager
def locate_row_errors(dataset: Dataset, rows: Sequence[int]) -> Iterator[None]:
    """Map an error's row index through `rows` to the dataset's, and name its file."""
    try:
        yield
    except InputError as error:
        if error.row is not None:
            error.row = rows[error.row]
            error.detail += f" It is {dataset.describe_row_location(error.row)}."
        raise
