"""The nearest-neighbor rule over labeled training rows, under any distance between rows."""

import math
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import (
    FloatArray,
    LabelArray,
    MatrixLike,
    Rows,
    convert_to_dense,
    convert_to_rows,
    get_stored_values,
    make_read_only,
)
from bregma.data.formats import Fingerprints
from bregma.distances.bregman_transform import Space
from bregma.distances.gower import MixedRows, encode_rows
from bregma.distances.pairwise import DISTANCES, Pairs, RowPairs, prepare_pairs
from bregma.neighbors.radius_search import RadiusSearch, estimate_search_memory
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.results.predictor import ROW_ERROR_HINTS, Assignment, check_column_count
from bregma.runtime.threads import limit_blas_threads

# Whitening rounds a row differently in batches of different sizes, by less than this fraction of
# the largest coordinate.
_WHITENING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class RowPredictor:
    """A row gets `labels[j]` of the nearest `points[j]`, or -1 if it is beyond that one's radius.

    A tie goes to the lowest j. `points`, of shape (point_count, column_count), are embedded in
    `space`, which only smooths under a distance that has no divergence; under `gower` they
    are encoded. `radius` is one value for all points or one for each. `p` is the exponent of
    `minkowski`.
    """

    distance: str
    space: Space
    n_columns: int
    points: FloatArray | Fingerprints
    labels: LabelArray
    radius: float | FloatArray = math.inf
    p: float = 2.0

    @property
    def k(self) -> int:
        return int(self.labels.max(initial=-1)) + 1

    def estimate_memory(self, rows: Rows) -> int:
        """Estimate the peak bytes of `assign(rows)`, with the rows and the model."""
        row_count, points = rows.shape[0] + len(self.labels), self.points
        if isinstance(points, Fingerprints) and _are_bits(get_stored_values(rows)):
            dense_bytes: int = 3 * 8 * rows.shape[0] * self.n_columns
            return dense_bytes + estimate_search_memory(row_count, points.shape[1])
        return estimate_search_memory(row_count, self.n_columns)

    def assign(self, data: MatrixLike) -> Assignment:
        """Label each row. `row_distances` has its distance to the nearest of `points`."""
        rows = convert_to_rows(data)
        check_column_count(self, rows)
        row_count = rows.shape[0]
        if not len(self.labels):
            return Assignment(np.full(row_count, -1, np.int32), np.full(row_count, np.inf))
        if self.distance == "gower":
            rows = data.encoded if isinstance(data, MixedRows) else encode_rows(np.asarray(rows))
        pairs = self._pair_with_points(convert_to_dense(rows))
        nearest, distances = RadiusSearch(pairs).find_nearest(np.arange(len(pairs)) >= row_count)
        nearest -= row_count
        radii = np.broadcast_to(self.radius, self.labels.shape)[nearest]
        if self.space.whitening:
            radii = radii + _WHITENING_TOLERANCE * np.abs(pairs.rows[row_count:]).max()
        labels = np.where(distances <= radii, self.labels[nearest], np.int32(-1))
        return Assignment(make_read_only(labels), make_read_only(distances))

    def _pair_with_points(self, rows: FloatArray) -> Pairs:
        """Validate and embed `rows`, and return the distances among them followed by `points`."""
        points, space = self.points, self.space
        with limit_blas_threads():
            rows = convert_to_dense(space.embed(space.smooth(rows), 1, ROW_ERROR_HINTS))
        if isinstance(points, Fingerprints):
            if _are_bits(rows):
                packed = np.vstack([np.packbits(rows > 0, axis=1), points.packed])
                return prepare_pairs(Fingerprints(packed), np.empty(0))
            points = np.unpackbits(points.packed, axis=1, count=self.n_columns).astype(np.float64)
        if self.distance in (*BREGMAN_DISTANCES, "gower"):
            return RowPairs(DISTANCES[self.distance], np.vstack([rows, points]), space)
        return prepare_pairs(np.vstack([rows, points]), np.empty(0), self.distance, self.p)


def _are_bits(values: FloatArray) -> bool:
    return np.array_equal(values, values > 0)
