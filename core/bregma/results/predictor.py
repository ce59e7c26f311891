"""Assignment of new rows to the clusters of a fitted model."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bregma.data.arrays import (
    FloatArray,
    LabelArray,
    MatrixLike,
    Rows,
    convert_to_dense,
    convert_to_rows,
    make_read_only,
)
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.divergences import ErrorHints
from bregma.errors import InputError
from bregma.results.prototypes import Prototypes, find_nearest
from bregma.runtime.threads import limit_blas_threads

_MAX_BLOCK_ELEMENTS = 2**20
ROW_ERROR_HINTS = ErrorHints(
    "replace it with a positive value, or fit a new model with smoothing",
    "correct the value, or fit a new model on rescaled data",
)
POINT_ERROR_HINTS = ErrorHints("use the model unchanged", "use the model unchanged")


class Assignment(NamedTuple):
    """Each row's label, and its distance to the cluster's center or to the nearest stored row.

    Both have shape (row_count,). Under `kl`, a distance may be infinite.
    """

    labels: LabelArray
    row_distances: FloatArray


class Predictor(Protocol):
    """The part of a model that labels rows of shape (row_count, `n_columns`), as -1 to k − 1."""

    @property
    def distance(self) -> str: ...

    @property
    def k(self) -> int: ...

    @property
    def n_columns(self) -> int: ...

    def assign(self, data: MatrixLike) -> Assignment: ...


def check_column_count(predictor: Predictor, rows: Rows) -> None:
    """Reject `rows` unless they have the column count of `predictor`."""
    if rows.shape[1] != predictor.n_columns:
        raise InputError(
            "column_mismatch",
            f"The model takes rows of {predictor.n_columns} columns, not {rows.shape[1]}.",
        )


@dataclass(frozen=True)
class CenterPredictor:
    """Centers in their space, where `centers[j]` has the label `labels[j]`.

    A row gets the label of its nearest center, or of its nearest prototype if there are
    `prototypes`. A tie goes to the first listed. A fit returns its centers in label order.
    """

    space: Space
    centers: FloatArray
    labels: LabelArray
    prototypes: Prototypes | None = None

    def __post_init__(self) -> None:
        whitening = self.space.whitening
        if self.centers.ndim != 2 or not self.centers.size:
            raise InputError(
                "bad_model", f"centers must be a non-empty matrix; got shape {self.centers.shape}."
            )
        if not np.array_equal(np.sort(self.labels), np.arange(len(self.centers))):
            raise InputError("bad_model", "labels must contain each of 0 to k − 1 once.")
        if (whitening is not None) != (self.space.distance == "mahalanobis") or (
            whitening and whitening.forward.shape != (len(whitening.origin), self.centers.shape[1])
        ):
            raise InputError(
                "bad_model",
                "whitening is required for distance=mahalanobis and invalid otherwise, and "
                "whitening.forward must have shape (len(whitening.origin), len(centers[0])).",
            )
        self._check_points(self.centers, "centers")
        if self.prototypes:
            labels, points = self.prototypes.labels, self.prototypes.points
            shape = (len(labels), self.centers.shape[1])
            if points.shape != shape:
                detail = f"prototypes.points must have shape {shape}; got {points.shape}."
                raise InputError("bad_model", detail)
            if not np.array_equal(np.unique(labels), np.arange(len(self.centers))):
                detail = "prototypes.labels must contain each label from 0 to k − 1, and no other."
                raise InputError("bad_model", detail)
            self._check_points(points, "prototypes")

    def _check_points(self, points: FloatArray, name: str) -> None:
        try:
            self.space.divergence.check_domain(points, self.space.distance, 1, POINT_ERROR_HINTS)
        except InputError as error:
            raise InputError("bad_model", f"In the model's {name}, {error}") from None

    @property
    def distance(self) -> str:
        return self.space.distance

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def n_columns(self) -> int:
        whitening = self.space.whitening
        return len(whitening.origin) if whitening else int(self.centers.shape[1])

    def assign(self, data: MatrixLike) -> Assignment:
        """Label each row with its exact nearest center or prototype."""
        rows = convert_to_rows(data)
        check_column_count(self, rows)
        with limit_blas_threads():
            if isinstance(rows, np.ndarray) or self.space.supports_sparse_rows:
                return self._assign_rows(rows)
            # Converting a block at a time to dense rows keeps memory proportional to the input.
            block_size = max(_MAX_BLOCK_ELEMENTS // rows.shape[1], 1)
            blocks = []
            for start in range(0, rows.shape[0], block_size):
                try:
                    blocks.append(
                        self._assign_rows(convert_to_dense(rows[start : start + block_size]))
                    )
                except InputError as error:
                    row = None if error.row is None else start + error.row
                    raise InputError(error.code, error.detail, row, error.column) from None
        return Assignment(
            *(make_read_only(np.concatenate(parts)) for parts in zip(*blocks, strict=True))
        )

    def _assign_rows(self, rows: Rows) -> Assignment:
        return self.assign_embedded(
            self.space.embed(self.space.smooth_and_convert(rows), 1, ROW_ERROR_HINTS)
        )

    def assign_embedded(self, rows: Rows) -> Assignment:
        """Like `assign`, for rows that are already embedded in `space`."""
        predictor = self.prototypes or Prototypes(self.centers, self.labels)
        nearest, distances = find_nearest(rows, predictor.points, self.space.divergence)
        labels = predictor.labels[nearest]
        if self.prototypes:
            clusters = LabeledRows(rows, np.ones(len(labels)), labels, len(self.centers))
            centers = self.centers[np.argsort(self.labels)]
            distances = clusters.compute_divergences(self.space.divergence.formula, centers)
        return Assignment(
            make_read_only(labels), make_read_only(distances * self.space.loss_factor)
        )
