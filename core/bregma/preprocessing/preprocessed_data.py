"""Preprocessed rows, with the mapping back to the input's rows, columns and units."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from bregma.data.arrays import (
    FloatArray,
    IndexArray,
    LabelArray,
    Rows,
    convert_to_dense,
    convert_to_matrix,
    is_sparse,
)
from bregma.data.formats import Condensed, Fingerprints
from bregma.distances.gower import MixedRows
from bregma.errors import InputError, Notice
from bregma.preprocessing.features import Features, Values
from bregma.preprocessing.scaling import Scaling


@dataclass(frozen=True)
class PreprocessedData:
    """The retained rows of an input, after imputation and scaling."""

    features: Features
    unscaled: Values
    """In the input's units, after imputation."""
    values: Values
    """After scaling: the values that are clustered."""
    weights: FloatArray | None
    retained_indices: IndexArray | None
    """Each row's index in the input; None if no row was skipped."""
    scaling: Scaling
    means: FloatArray | None
    notices: Sequence[Notice]
    encoded: FloatArray | None = None
    """Under `gower`: the rows with their categories and missing cells, from `encode_rows`."""

    @property
    def mixed_rows(self) -> MixedRows | None:
        return None if self.encoded is None else MixedRows(np.asarray(self.values), self.encoded)

    @property
    def items(self) -> Values | MixedRows:
        """The input of `prepare_pairs`: `values`, or `mixed_rows` under `gower`."""
        return self.mixed_rows or self.values

    @property
    def row_count(self) -> int:
        return (
            self.features.row_count if self.retained_indices is None else len(self.retained_indices)
        )

    @property
    def rows(self) -> Rows:
        """`values`, which must be dense or sparse rows."""
        assert isinstance(self.values, np.ndarray) or is_sparse(self.values)
        return self.values

    @property
    def unscaled_rows(self) -> Rows:
        assert isinstance(self.unscaled, np.ndarray) or is_sparse(self.unscaled)
        return self.unscaled

    def exclude_noise(self, labels: NDArray[Any]) -> PreprocessedData:
        """Return the data without the rows labeled -1, which must never reach a kernel.

        Condensed distances are left whole, since nothing reads them by row.
        """
        if labels.min(initial=0) >= 0:
            return self
        indices = np.flatnonzero(labels >= 0)

        def select_rows(values: Any) -> Any:
            if isinstance(values, Fingerprints):
                return Fingerprints(values.packed[indices]) if len(indices) else values
            return values if values is None or isinstance(values, Condensed) else values[indices]

        values = select_rows(self.values)
        return replace(
            self,
            unscaled=values if self.unscaled is self.values else select_rows(self.unscaled),
            values=values,
            encoded=select_rows(self.encoded),
            weights=select_rows(self.weights),
            retained_indices=self.get_input_indices(indices),
        )

    def select_retained(self, per_input_row: NDArray[Any]) -> NDArray[Any]:
        """Return the elements of `per_input_row` that belong to retained rows."""
        return (
            per_input_row if self.retained_indices is None else per_input_row[self.retained_indices]
        )

    def expand_to_input_rows(self, per_row: NDArray[Any], fill_value: float) -> NDArray[Any]:
        return expand_to_input_rows(
            per_row, self.retained_indices, self.features.row_count, fill_value
        )

    def get_input_indices(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows if self.retained_indices is None else self.retained_indices[rows]

    def scale_points(self, input_points: list[list[float]], option: str) -> FloatArray:
        """Scale the points of `option`, which are in the input's units."""
        points = convert_to_matrix(input_points, option)
        if points.shape[1] != self.features.feature_count:
            return points  # The consumer rejects the shape.
        try:
            return convert_to_dense(self.scaling.apply(points))
        except InputError as error:
            raise self.features.build_error(f"bad_{option}", f"In {option}, {error}") from None

    def unscale_centers(
        self, centers: FloatArray, labels: LabelArray, smoothing: float, are_directions: bool
    ) -> FloatArray:
        """Invert the scaling; if it has no inverse, return each cluster's mean of unscaled rows."""
        if self.scaling.scale == "none":
            return centers
        if self.scaling.scale != "row_sum" and not are_directions:
            return self.scaling.invert(centers - smoothing)
        return self.compute_cluster_means(self.unscaled_rows, labels)

    def compute_cluster_means(self, rows: Rows, labels: LabelArray) -> FloatArray:
        """Return the weighted mean of `rows` in each cluster, of shape (k, column_count)."""
        weights = np.ones(len(labels)) if self.weights is None else self.weights
        weights = np.where(np.bincount(labels, weights)[labels] > 0, weights, 1)
        fractions = weights / np.bincount(labels, weights)[labels]
        membership: Any = scipy.sparse.csr_array((fractions, (labels, np.arange(len(labels)))))
        return convert_to_dense(membership @ rows)

    def describe_columns(self) -> dict[str, Any]:
        """Return the response fields that describe a table's columns."""
        origin = self.features.origin
        if origin is None:
            return {}
        ignored = [{"name": name, "reason": reason} for name, reason in origin.ignored.items()]
        id_field = {"id_column": origin.id_column} if origin.id_column else {}
        return {
            "columns": origin.get_feature_names(),
            "ignored_columns": ignored,
            "scaling": self.scaling.describe_columns(origin.columns),
            **id_field,
        }

    def get_ids(self) -> dict[str, list[str]]:
        origin = self.features.origin
        return {"ids": origin.ids()} if origin and origin.ids else {}

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_errors(self.features, self.retained_indices, self.scaling.scale)


def expand_to_input_rows(
    per_row: NDArray[Any], retained_indices: IndexArray | None, row_count: int, fill_value: float
) -> NDArray[Any]:
    """Return one value per input row, with `fill_value` for the skipped rows."""
    if retained_indices is None:
        return per_row
    values = np.full((row_count, *per_row.shape[1:]), fill_value, per_row.dtype)
    values[retained_indices] = per_row
    return values


@contextmanager
def translate_errors(
    features: Features, retained_indices: IndexArray | None, scale: str = "none"
) -> Iterator[None]:
    """Map an error's row and feature indices to the input's rows and columns.

    Subclasses of `InputError`, and errors that already refer to the input, propagate unchanged.
    """
    try:
        yield
    except InputError as error:
        if type(error) is not InputError or error.is_translated or error.column_name is not None:
            raise
        if error.row is None and error.column is None:
            if retained_indices is not None:
                skipped_count = features.row_count - len(retained_indices)
                error.detail += f" {skipped_count:,} of {features.row_count:,} rows were skipped."
                error.is_translated = True
            raise
        row = (
            error.row
            if retained_indices is None or error.row is None
            else int(retained_indices[error.row])
        )
        if scale != "none" and error.column is not None:
            error.detail += f" That is the value after scale={scale}."
        elif error.code == "not_finite" and "nan" in error.detail:
            error.detail += " If NaN marks a missing cell, set missing=skip."
        raise features.build_error(error.code, error.detail, row, error.column) from None
