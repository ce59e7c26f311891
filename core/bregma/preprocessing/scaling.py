"""Feature scaling, and the notice for a feature that dominates the variance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregma.data.arrays import BoolArray, FloatArray, Rows, build_cell_error
from bregma.errors import InputError, Notice
from bregma.options.option_values import Scale, Transform
from bregma.options.stored_formats import LongitudeWrap, ModelColumn, Preprocessing
from bregma.preprocessing.coordinates import wrap_longitudes
from bregma.preprocessing.features import get_feature_slices
from bregma.preprocessing.moments import ColumnMoments
from bregma.runtime.threads import map_blocks

# Subtracting an offset may cost a value at most 20 of its 53 significant bits.
_MAX_OFFSET_RATIO = 2.0**20
TRANSLATION_INVARIANT_DISTANCES = (
    "euclidean",
    "squared_euclidean",
    "mahalanobis",
    "manhattan",
    "minkowski",
    "chebyshev",
)
_DOMINANT_FRACTION = 0.9
_SAMPLE_ELEMENTS = 50_000


@dataclass(frozen=True)
class Scaling:
    """A fitted `scale`. A divisor of 0 marks a constant feature, which becomes 0."""

    scale: Scale = "none"
    offsets: FloatArray | None = None
    divisors: FloatArray | None = None
    is_exempt: BoolArray | None = None
    """Under `log`, the mask of the 0/1 features, which are unchanged."""
    wraps: dict[int, LongitudeWrap] = field(default_factory=dict)
    """Under `auto`, the interval of each feature that is a longitude."""
    transforms: list[Transform] | None = None
    """Under `auto`, what is done to each column."""

    @staticmethod
    def from_preprocessing(preprocessing: Preprocessing) -> Scaling:
        """Return the scaling that a model stores."""
        offsets, divisors = (
            None if vector is None else np.array(vector, np.float64)
            for vector in (preprocessing.offsets, preprocessing.divisors)
        )
        columns = preprocessing.columns or []
        is_exempt, wraps = np.zeros(preprocessing.n_features, np.bool_), {}
        for column, block in zip(columns, get_feature_slices(columns), strict=True):
            if column.is_indicator:
                is_exempt[block] = True
            if column.longitude:
                wraps[block.start] = column.longitude
        is_auto = preprocessing.scale == "auto"
        transforms = [column.transform or "none" for column in columns] if is_auto else None
        return Scaling(preprocessing.scale, offsets, divisors, is_exempt, wraps, transforms)

    def annotate_columns(self, columns: list[ModelColumn]) -> list[ModelColumn]:
        """Return `columns` with the state of `auto` that a model stores in them."""
        if not self.transforms:
            return columns
        return [
            column.model_copy(
                update={"transform": transform, "longitude": self.wraps.get(block.start)}
            )
            for column, transform, block in zip(
                columns, self.transforms, get_feature_slices(columns), strict=True
            )
        ]

    def describe_columns(self, columns: Sequence[ModelColumn]) -> list[dict[str, Any]]:
        """Return the response field `scaling`: each column's transform and its parameters."""
        entries: list[dict[str, Any]] = []
        # A table with no header is matched to a model by position, so its columns may differ.
        transforms = self.transforms if len(self.transforms or ()) == len(columns) else None
        for index, block in enumerate(get_feature_slices(columns)):
            column = columns[index]
            is_unchanged = column.is_indicator and self.scale != "row_sum"
            fallback = "none" if is_unchanged else "shared" if self.scale == "auto" else self.scale
            transform = transforms[index] if transforms else fallback
            entry: dict[str, Any] = {"name": column.name, "transform": transform}
            if self.offsets is not None and self.divisors is not None and transform != "none":
                if column.is_number:
                    entry["offset"] = float(self.offsets[block.start])
                if column.is_number or transform == "shared":
                    entry["divisor"] = float(self.divisors[block.start])
            entries.append(entry)
        return entries

    def apply(self, rows: Rows) -> Rows:
        if self.scale == "none":
            return rows
        if self.scale == "row_sum":
            return _normalize_row_sums(rows)
        assert isinstance(rows, np.ndarray)
        if self.scale == "log":
            if (is_negative := rows < 0).any():
                detail = "is negative, so it has no scale=log. Use scale=robust."
                raise build_cell_error(rows, is_negative, "outside_domain", detail)
            return self._restore_exempt(np.log1p(rows), rows)
        assert self.offsets is not None
        assert self.divisors is not None
        offsets, divisors = self.offsets, np.where(self.divisors == 0, np.inf, self.divisors)
        unwrapped, scaled = unwrap_longitudes(rows, self.wraps), np.empty(rows.shape)

        @np.errstate(all="ignore")  # Validation rejects the values that overflow.
        def scale_block(start: int, stop: int) -> None:
            np.subtract(unwrapped[start:stop], offsets, out=scaled[start:stop])
            scaled[start:stop] /= divisors

        map_blocks(scale_block, len(rows), 4 * rows.shape[1])
        return scaled

    def invert(self, points: FloatArray) -> FloatArray:
        """Apply the inverse of any scaling but `none` and `row_sum`."""
        if self.scale == "log":
            return self._restore_exempt(np.expm1(points), points)
        assert self.offsets is not None
        assert self.divisors is not None
        restored = points * self.divisors + self.offsets
        for feature, wrap in self.wraps.items():
            restored[:, feature] = wrap_longitudes(restored[:, feature], wrap.input_start)
        return restored

    def _restore_exempt(self, transformed: FloatArray, original: FloatArray) -> FloatArray:
        if self.is_exempt is not None:
            transformed[:, self.is_exempt] = original[:, self.is_exempt]
        return transformed


def unwrap_longitudes(rows: FloatArray, wraps: dict[int, LongitudeWrap]) -> FloatArray:
    """Return `rows` with each longitude in the interval that `wraps` gives it."""
    unwrapped = rows.copy() if wraps else rows
    for feature, wrap in wraps.items():
        unwrapped[:, feature] = wrap_longitudes(rows[:, feature], wrap.start)
    return unwrapped


def build_scaling(
    scale: Scale, moments: ColumnMoments, is_exempt: BoolArray, distance: str
) -> Scaling:
    """Build an affine scaling: by the extremes for `range`, else by the mean and deviation."""
    offsets, divisors = moments.minimum, moments.compute_range()
    is_constant = moments.find_constant_features()
    if scale != "range":
        offsets, divisors = moments.compute_mean(), moments.standard_deviation
    if distance in TRANSLATION_INVARIANT_DISTANCES:
        # An offset dominated by an outlier would round all other rows to one value.
        offsets = np.where(np.abs(offsets) / _MAX_OFFSET_RATIO > moments.min_magnitude, 0, offsets)
    offsets = np.where(is_exempt | (moments.total_weight == 0), 0, offsets)
    return Scaling(scale, offsets, np.where(is_exempt, 1, np.where(is_constant, 0, divisors)))


@np.errstate(all="ignore")
def _normalize_row_sums(rows: Rows) -> Rows:
    sums: FloatArray = np.asarray(rows.sum(axis=1))
    if not (is_valid := (sums > 0) & (sums < np.inf)).all():
        row = int(is_valid.argmin())
        detail = f"scale=row_sum needs a positive, finite sum, but the row's is {sums[row]:g}."
        raise InputError("zero_row", detail, row)
    if isinstance(rows, np.ndarray):
        return rows / sums[:, None]
    scaled = rows.copy()
    scaled.data /= np.repeat(sums, np.diff(rows.indptr))
    return scaled


def build_dominance_notices(rows: NDArray[Any]) -> Iterator[Notice]:
    """Yield a notice if one feature has nearly all the variance in a sample of a bare matrix."""
    if len(rows) < 8 or rows.shape[1] < 2:
        return
    sample = rows[:: min(rows.size // _SAMPLE_ELEMENTS, len(rows) // 50) | 1]
    with np.errstate(all="ignore"):
        deviations = np.subtract(sample, sample[0], dtype=np.float64)
        squares = np.einsum("ij,ij->j", deviations, deviations)
        variances = squares - np.einsum("ij->j", deviations) ** 2 / len(sample)
        feature = int(variances.argmax())
        fraction = variances[feature] / variances.sum()
    if fraction >= _DOMINANT_FRACTION:
        yield Notice(
            "dominant_column",
            f"Column {feature} holds {min(fraction, 1):.1%} of the variance, so it all but decides "
            "the clusters. If the columns have different units, set scale=standard.",
        )
