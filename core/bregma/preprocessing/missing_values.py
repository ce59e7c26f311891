"""Detection, counting and imputation of missing values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.errors import Notice, format_values
from bregma.options.option_values import Missing
from bregma.preprocessing.features import FeatureOrigin, Features
from bregma.preprocessing.moments import ColumnMoments
from bregma.preprocessing.preprocessed_data import translate_errors

_MAX_LISTED_ROWS, _MAX_LISTED_COLUMNS = 5, 3


@dataclass(frozen=True)
class MissingCount:
    """The number of incomplete rows, the first few of them, and the missing count per feature."""

    row_count: int
    first_rows: list[int]
    counts_per_feature: IndexArray

    def __add__(self, other: MissingCount) -> MissingCount:
        first_rows = (self.first_rows + other.first_rows)[: _MAX_LISTED_ROWS + 1]
        return MissingCount(
            self.row_count + other.row_count,
            first_rows,
            self.counts_per_feature + other.counts_per_feature,
        )

    def describe(self, total_row_count: int, origin: FeatureOrigin | None) -> str:
        names = origin.get_feature_names() if origin else range(len(self.counts_per_feature))
        names_by_count = (
            names[index]
            for index in np.argsort(-self.counts_per_feature, kind="stable")
            if self.counts_per_feature[index]
        )
        return (
            f"{self.row_count:,} of {total_row_count:,} rows "
            f"({format_values(self.first_rows, _MAX_LISTED_ROWS)}) have missing cells, "
            f"in the columns {format_values(names_by_count, _MAX_LISTED_COLUMNS)}"
        )


@dataclass(frozen=True)
class MissingSummary:
    """The incomplete rows that were imputed, and those that were skipped."""

    imputed: MissingCount
    skipped: MissingCount

    def __add__(self, other: MissingSummary) -> MissingSummary:
        return MissingSummary(self.imputed + other.imputed, self.skipped + other.skipped)

    def build_notices(self, row_count: int, origin: FeatureOrigin | None) -> Iterator[Notice]:
        for code, count, outcome in (
            ("cells_filled", self.imputed, "Each was filled with its column's mean."),
            ("rows_skipped", self.skipped, "They were skipped, and have the label -1."),
        ):
            if count.row_count:
                yield Notice(code, f"{count.describe(row_count, origin)}. {outcome}")


@dataclass(frozen=True)
class MissingMask:
    """A mask of shape (row_count, feature_count) that is true where a value is missing."""

    features: Features
    is_missing: BoolArray

    def raise_error(self, advice: str) -> None:
        """Raise `missing_cell` at the first missing value, with `advice` in the message."""
        row, feature = divmod(int(self.is_missing.argmax()), self.is_missing.shape[1])
        raise self.features.build_error(
            "missing_cell", f"The cell is missing{advice}", row, feature
        )

    def find_skipped_rows(self, missing: Missing) -> BoolArray:
        """Return the mask of rows that are not imputed: under `auto`, those mostly missing."""
        if missing == "mean":
            return np.zeros(len(self.is_missing), np.bool_)
        if missing != "auto":
            return np.asarray(self.is_missing.any(axis=1))
        is_missing, origin = self.is_missing, self.features.origin
        if origin and any(column.categories for column in origin.columns):
            # A categorical column counts once, however many values it has.
            is_counted = [
                index == 0 or not column.categories
                for column in origin.columns
                for index in range(column.feature_count)
            ]
            is_missing = is_missing[:, is_counted]
        return np.asarray(2 * np.count_nonzero(is_missing, axis=1) > is_missing.shape[1])

    def summarize(self, is_skipped: BoolArray, row_offset: int = 0) -> MissingSummary:
        def count_missing(is_selected: BoolArray) -> MissingCount:
            rows = np.flatnonzero(is_selected)
            first_rows = (row_offset + rows[: _MAX_LISTED_ROWS + 1]).tolist()
            return MissingCount(len(rows), first_rows, self.is_missing[rows].sum(axis=0))

        is_imputed = self.is_missing.any(axis=1) & ~is_skipped
        return MissingSummary(count_missing(is_imputed), count_missing(is_skipped))


def find_missing_values(
    features: Features, values: FloatArray, missing_values: Sequence[str] | None
) -> MissingMask | None:
    """Return the mask of values that are NaN or in `missing_values`, or None if there are none."""
    cells = np.isnan(values)
    if missing_values:
        is_numeric = ~find_indicator_features(features)
        for token in missing_values:
            with suppress(ValueError):
                cells |= (values == float(token)) & is_numeric
    return MissingMask(features, cells) if cells.any() else None


def find_indicator_features(features: Features) -> BoolArray:
    """Return a mask of shape (feature_count,) that is true for one-hot and boolean features."""
    if features.origin is None:
        return np.zeros(features.feature_count, np.bool_)
    columns = features.origin.columns
    return np.repeat(
        [column.is_indicator for column in columns],
        [column.feature_count for column in columns],
    )


def compute_fill_values(features: Features, moments: ColumnMoments) -> FloatArray:
    """Return each feature's weighted mean, given the moments of the cells that are present."""
    if not moments.total_weight.all():
        detail = "The column has no values, so it has no mean to fill its cells with."
        raise features.build_error("missing_cell", detail, None, int(moments.total_weight.argmin()))
    with translate_errors(features, None):
        return moments.compute_mean()
