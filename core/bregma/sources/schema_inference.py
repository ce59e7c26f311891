"""Feature selection for a source, by applying the rules for tables to a sample of rows.

The sample is the first rows and, if they are insufficient, one row for each value of a categorical
column and for the first present value of a column that starts empty.
"""

from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from bregma.limits import Limits
from bregma.options.common import FeatureOptions
from bregma.preprocessing.column_selection import select_features
from bregma.preprocessing.feature_matrix import normalize_categories
from bregma.preprocessing.features import Features
from bregma.sharded.runner import Runner
from bregma.sharded.shard_cache import ShardCache
from bregma.sources.dataset import Dataset
from bregma.sources.shards import lift_row_limits, locate_row_errors
from bregma.tables.number_parsing import replace_missing_with_null
from bregma.tables.table import Column
from bregma.tables.type_inference import get_missing_tokens

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_BYTES = 256, 16384, 8 << 20


class SchemaSample:
    def __init__(self, dataset: Dataset, options: FeatureOptions, limits: Limits) -> None:
        self._dataset, self._limits = dataset, lift_row_limits(limits)
        self._options = options.model_copy(update={"weights": None})
        self._all_positions = range(len(dataset.column_names))
        first_rows = dataset.read(0, min(_MIN_SAMPLE_ROWS, dataset.row_count), self._all_positions)
        row_count = max(
            len(first_rows),
            min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_BYTES * len(first_rows) // (first_rows.nbytes + 1)),
        )
        self._head = dataset.read(0, min(row_count, dataset.row_count), self._all_positions)
        self.table = table = dataset.convert_to_table(self._head, self._all_positions, options)
        categorical = [table.get_column(name, "categorical") for name in options.categorical or ()]
        self._categorical = sorted({column.position for column in categorical})
        requested_positions = {
            table.get_column(name, "columns").position for name in options.columns or ()
        }
        self._empty_positions = [
            column.position
            for column in table.columns
            if (not requested_positions or column.position in requested_positions)
            and _find_first_present_row(column, options) < 0
        ]

    @property
    def is_sufficient(self) -> bool:
        return len(self._head) == self._dataset.row_count or not (
            self._categorical or self._empty_positions
        )

    @property
    def raw_column_count(self) -> int:
        """The size of one unprocessed row, in float64 values."""
        return int(self._head.nbytes // len(self._head) // 8 + 1)

    def infer_features(
        self, scanned_rows: dict[tuple[int, str], tuple[int, pa.Table]] | None = None
    ) -> Features:
        extra_rows = dict(
            entry for entry in (scanned_rows or {}).values() if entry[0] >= len(self._head)
        )
        cells = pa.concat_tables([self._head, *extra_rows.values()]).combine_chunks()
        table = self._dataset.convert_to_table(cells, self._all_positions, self._options)
        with locate_row_errors(self._dataset, [*range(len(self._head)), *extra_rows]):
            features = select_features(table, self._options, self._limits)
        assert features.origin
        return replace(features, origin=replace(features.origin, ids=None))

    def scan_features(self, runner: Runner, boundaries: list[int]) -> Features:
        """Infer the features after a scan of all shards."""
        runner.set_source(self._dataset, len(boundaries) - 1)
        arguments = self._categorical, self._empty_positions, self._options, self._limits
        return self.infer_features(
            runner.map_reduce(partial(_scan_shard, boundaries, *arguments)).rows
        )


@dataclass(frozen=True)
class _FirstOccurrences:
    """The index and cells of the first row with each (column position, value) pair."""

    rows: dict[tuple[int, str], tuple[int, pa.Table]]
    limits: Limits

    def __add__(self, other: _FirstOccurrences) -> _FirstOccurrences:
        rows = other.rows | self.rows
        self.limits.enforce_shape(len(rows), len(rows))
        return _FirstOccurrences(rows, self.limits)


def _scan_shard(
    boundaries: list[int],
    categorical: list[int],
    empty_positions: list[int],
    options: FeatureOptions,
    limits: Limits,
    cache: ShardCache[Dataset],
    shard_index: int,
) -> _FirstOccurrences:
    dataset, start, positions = (
        cache.source,
        boundaries[shard_index],
        sorted({*categorical, *empty_positions}),
    )
    cells = dataset.read(start, boundaries[shard_index + 1], range(len(dataset.column_names)))
    first_rows: dict[tuple[int, str], int] = {}
    for column in dataset.convert_to_table(cells.select(positions), positions, options).columns:
        if column.position in categorical:
            text = normalize_categories(column, options)
            values = pc.unique(text).drop_null()
            limits.enforce_shape(len(values), len(values))
            rows = pc.index_in(values, text).to_pylist()
            keys = ((column.position, value) for value in values.to_pylist())
            first_rows.update(zip(keys, rows, strict=True))
        elif (row := _find_first_present_row(column, options)) >= 0:
            first_rows[column.position, ""] = row
    # Rows are copied, since a slice would keep the whole shard in memory.
    return _FirstOccurrences(
        {key: (start + row, cells.take([row])) for key, row in first_rows.items()}, limits
    )


def _find_first_present_row(column: Column, options: FeatureOptions) -> int:
    """Return the index of the first row that has a value, or -1."""
    cells = column.cells
    if column.is_text:
        cells = replace_missing_with_null(cells, get_missing_tokens(options))
    is_present = (
        pc.greater(pc.list_value_length(cells), 0) if column.is_vector else cells.is_valid()
    )
    return int(pc.index(is_present, True).as_py())
