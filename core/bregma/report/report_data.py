"""The input of a report: a result document, and the rows that were clustered."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from bregma.data.arrays import BoolArray, FloatArray, IndexArray
from bregma.data.formats import Condensed, Fingerprints
from bregma.errors import InputError
from bregma.options.operations import ClusterOptions
from bregma.preprocessing.missing_values import find_indicator_features
from bregma.preprocessing.preprocessed_data import PreprocessedData

# The number of colors in the style sheet.
MAX_DISPLAYED_CLUSTERS = 20


@dataclass(frozen=True)
class Points:
    """The rows that were clustered or, if those are unavailable, the centers."""

    values: Any
    """After scaling: dense or sparse rows, `Fingerprints` or `Condensed`."""
    unscaled: Any
    labels: IndexArray
    """Noise has the label k here, so that labels can index arrays."""
    weights: FloatArray | None
    are_centers: bool = False
    is_indicator: BoolArray | None = None
    """The mask of one-hot features."""

    @property
    def are_bits(self) -> bool:
        return isinstance(self.values, Fingerprints)

    @property
    def are_distances(self) -> bool:
        return isinstance(self.values, Condensed)

    @property
    def feature_count(self) -> int:
        return int(self.values.packed.shape[1] * 8 if self.are_bits else self.values.shape[1])

    def copy_rows(self, rows: IndexArray | slice, *, scaled: bool) -> Any:
        """Return a copy of `rows`, as a dense or sparse float64 matrix."""
        if self.are_bits:
            return np.unpackbits(self.values.packed[rows], axis=1).astype(np.float64)
        return (self.values if scaled else self.unscaled)[rows].astype(np.float64)


@dataclass(frozen=True)
class ReportData:
    result: Mapping[str, Any]
    """The `/cluster` response; lists may be arrays."""
    points: Points | None
    options: ClusterOptions | None = None

    def __post_init__(self) -> None:
        if "metrics" not in self.result:
            detail = "The report needs metrics. Remove metrics from exclude, or request JSON."
            raise InputError("inapplicable_option", detail)

    @classmethod
    def from_rows(
        cls, result: Mapping[str, Any], data: PreprocessedData, options: ClusterOptions
    ) -> Self:
        labels = data.select_retained(np.asarray(result["labels"]))
        points = Points(
            data.values,
            data.unscaled,
            np.where(labels < 0, result["k"], labels),
            data.weights,
            is_indicator=find_indicator_features(data.features),
        )
        return cls(result, points, options)

    @classmethod
    def from_result(cls, result: Mapping[str, Any]) -> Self:
        if result.get("centers") is None:
            return cls(result, None)
        centers, sizes = np.array(result["centers"], float), np.array(result["sizes"], float)
        return cls(result, Points(centers, centers, np.arange(len(sizes)), sizes, are_centers=True))

    @cached_property
    def labels(self) -> IndexArray:
        """The label of each input row."""
        return np.asarray(self.result.get("labels", ()), np.int64)

    @cached_property
    def retained_indices(self) -> IndexArray:
        """The input index of each row that was not skipped."""
        if self.noise_count:
            return np.delete(np.arange(len(self.labels)), self.result.get("skipped_rows", []))
        return np.flatnonzero(self.labels >= 0)

    @property
    def noise_count(self) -> int:
        return int(self.result["metrics"].get("noise_count", 0))

    @cached_property
    def sizes(self) -> IndexArray:
        return np.asarray(self.result["sizes"], np.int64)

    @cached_property
    def ranks(self) -> IndexArray:
        """Each cluster's rank by descending size, from 0."""
        return np.argsort(np.argsort(-self.sizes, kind="stable"))

    @cached_property
    def displayed_labels(self) -> list[int]:
        """The sorted labels of the largest clusters, which are described individually."""
        return [int(label) for label in np.flatnonzero(self.ranks < MAX_DISPLAYED_CLUSTERS)]

    def get_color_index(self, label: int) -> int:
        return int(self.ranks[label]) % MAX_DISPLAYED_CLUSTERS

    def get_row_name(self, row: int) -> str:
        """Return the id of retained row `row`, or else its input index."""
        ids, input_index = self.result.get("ids"), int(self.retained_indices[row])
        return str(ids[input_index]) if ids else str(input_index)

    def get_feature_name(self, feature: int) -> str:
        if names := self.result.get("columns"):
            return str(names[feature])
        return f"{'bit' if self.points and self.points.are_bits else 'column'} {feature}"
