"""The numeric features of an input's rows, before imputation and scaling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import FloatArray, IndexArray, SparseRows
from bregma.data.formats import Condensed, Fingerprints
from bregma.errors import InputError, Notice
from bregma.options.stored_formats import ModelColumn

type Values = NDArray[Any] | SparseRows | Fingerprints | Condensed


@dataclass(frozen=True)
class Classes:
    """A class for each row, as an index into `names`; -1 for none."""

    codes: IndexArray
    names: list[str]


@dataclass(frozen=True)
class FeatureOrigin:
    """The mapping from features to the columns of a table."""

    columns: list[ModelColumn]
    positions: list[int]
    ignored: dict[str, str]
    """Each other column's name, with the reason for its exclusion."""
    id_column: str | None
    ids: Callable[[], list[str]] | None
    describe_line: Callable[[int], str]
    id_byte_count: int = 0
    """The total UTF-8 size of `ids`."""

    def get_feature_names(self) -> list[str]:
        names = []
        for column in self.columns:
            if column.categories:
                names += [f"{column.name}={category}" for category in column.categories]
            elif column.length:
                names += [f"{column.name}[{index}]" for index in range(column.length)]
            else:
                names.append(column.name)
        return names


@dataclass(frozen=True)
class Features:
    """One row of `values` for each row of the input."""

    values: Values
    row_count: int
    feature_count: int
    has_missing_values: bool = False
    """Whether `values` may hold NaN for a missing cell."""
    origin: FeatureOrigin | None = None
    weights: FloatArray | None = None
    classes: dict[str, Classes] = field(default_factory=dict)
    """The columns that options such as `label_column` name, by option."""
    notices: Sequence[Notice] = ()

    def build_error(
        self, code: str, detail: str, row: int | None = None, feature: int | None = None
    ) -> InputError:
        """Return an error at input row `row`, in the input column from which `feature` derives."""
        error = InputError(code, detail, row, feature)
        error.is_translated = True
        if (origin := self.origin) and feature is not None:
            stops = np.cumsum([column.feature_count for column in origin.columns])
            index = int(np.searchsorted(stops, min(feature, self.feature_count - 1), side="right"))
            error.column, error.column_name = origin.positions[index], origin.columns[index].name
            if row is not None and (line := origin.describe_line(row)):
                error.detail += f" It is{line}."
        return error


def get_feature_slices(columns: Sequence[ModelColumn]) -> list[slice]:
    """Return the slice of the features that each of `columns` gives."""
    stops = accumulate((column.feature_count for column in columns), initial=0)
    return [slice(start, stop) for start, stop in pairwise(stops)]
