"""The transform of rows to a space where a distance is a Bregman divergence, and its inverse.

Mahalanobis is Euclidean after whitening. On unit rows, 1 − cos is half the squared distance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregma.data.arrays import (
    FloatArray,
    IndexArray,
    Rows,
    convert_to_dense,
    convert_to_matrix,
    get_stored_values,
)
from bregma.data.csr import convert_to_fastest_format, get_csr_arrays
from bregma.distances.center_constraints import compute_norm
from bregma.distances.divergences import (
    DATA_ERROR_HINTS,
    SQUARED_EUCLIDEAN,
    Divergence,
    ErrorHints,
    get_divergence,
)
from bregma.distances.whitening import Whitening, factor_precision, fit_whitening
from bregma.errors import InputError, Notice
from bregma.options.option_values import BREGMAN_DISTANCES, BregmanDistance
from bregma.runtime.jit import kernel
from bregma.runtime.threads import map_blocks

SPARSE_DISTANCES = ("euclidean", "squared_euclidean", "cosine", "kl")


@dataclass(frozen=True)
class Space:
    """A Bregman distance with its parameters and its fitted whitening."""

    distance: BregmanDistance = "euclidean"
    alpha: float = 3.0
    smoothing: float = 0.0
    whitening: Whitening | None = None

    @cached_property
    def divergence(self) -> Divergence:
        return get_divergence(self.distance, self.alpha)

    @property
    def is_spherical(self) -> bool:
        return self.distance == "cosine"

    @property
    def loss_factor(self) -> float:
        """The factor that converts a divergence between embedded points to the reported loss."""
        return 0.5 if self.is_spherical else 1.0

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.whitening.notices if self.whitening else ()

    @property
    def supports_sparse_rows(self) -> bool:
        return self.distance in SPARSE_DISTANCES and not self.smoothing

    def smooth(self, data: Rows) -> Rows:
        """Return `data` with `smoothing` added to every element."""
        if isinstance(data, np.ndarray):
            return data + self.smoothing if self.smoothing else data
        if self.distance not in SPARSE_DISTANCES:
            raise InputError(
                "sparse_unsupported",
                f"Sparse input supports {', '.join(SPARSE_DISTANCES)}, not {self.distance}.",
            )
        if self.smoothing:
            raise InputError(
                "sparse_unsupported", "smoothing requires dense rows; send those, or set it to 0."
            )
        return data

    def smooth_and_convert(self, data: Rows) -> Rows:
        """Return the smoothed `data` in the format, dense or CSR, in which k-means is fastest."""
        smoothed = self.smooth(data)
        return (
            convert_to_fastest_format(smoothed) if self.distance in SPARSE_DISTANCES else smoothed
        )

    def embed(
        self, points: Rows, order: float = 1.0, remedies: ErrorHints = DATA_ERROR_HINTS
    ) -> Rows:
        """Validate smoothed rows or centers, then whiten or normalize them if required."""
        self.divergence.check_domain(points, self.distance, order, remedies)
        if self.whitening:
            points = self.whitening.apply(convert_to_dense(points))
            self.divergence.check_domain(points, "mahalanobis after whitening", order, remedies)
        return normalize_rows(points) if self.is_spherical else points

    def restore_centers(self, centers: FloatArray) -> FloatArray:
        """Map embedded `centers` back to the units of the smoothed data."""
        return self.whitening.invert(centers) if self.whitening else centers


def fit_space(
    data: Rows,
    weights: FloatArray,
    distance: str = "euclidean",
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
) -> Space:
    """Validate the options of `distance`, and fit its whitening to the unsmoothed `data`."""
    if distance not in BREGMAN_DISTANCES:
        raise InputError(
            "bad_distance",
            f"The mean is not the best center under {distance}. "
            f"Use one of {', '.join(BREGMAN_DISTANCES)}.",
        )
    if not 0 <= smoothing < np.inf:
        raise InputError("bad_option", f"smoothing must be 0 or more, not {smoothing:g}.")
    space = Space(distance, alpha, smoothing)
    if distance != "mahalanobis":
        if precision is not None:
            raise InputError("bad_option", "precision applies only to the mahalanobis distance.")
        return space
    smoothed = convert_to_dense(space.smooth(data))
    SQUARED_EUCLIDEAN.check_domain(smoothed, distance)
    if precision is None:
        whitening = fit_whitening(smoothed, weights)
    else:
        whitening = factor_precision(smoothed, convert_to_matrix(precision, "precision"))
    return Space(distance, alpha, smoothing, whitening)


def normalize_rows(rows: Rows) -> Rows:
    """Scale each row to norm 1. Exactly parallel rows give bitwise equal results."""
    values, (row_count, column_count) = get_stored_values(rows), rows.shape
    row_offsets = (
        np.arange(row_count + 1) * column_count
        if isinstance(rows, np.ndarray)
        else get_csr_arrays(rows).indptr
    )
    unit_values, norms = np.empty(len(values)), np.empty(row_count)
    map_blocks(
        lambda start, stop: _fill_unit_rows(
            values, row_offsets[start : stop + 1], unit_values, norms[start:stop]
        ),
        row_count,
        2 * len(values) / max(row_count, 1),
        4,
    )
    if (is_zero := norms < 1e-150).any():
        raise InputError(
            "zero_row",
            "The row is zero (or shorter than 1e-150), so it has no direction for cosine.",
            int(np.argmax(is_zero)),
        )
    if isinstance(rows, np.ndarray):
        return unit_values.reshape(rows.shape)
    return scipy.sparse.csr_array((unit_values, rows.indices, rows.indptr), shape=rows.shape)


@kernel
def _fill_unit_rows(
    values: FloatArray, row_offsets: IndexArray, unit_values: FloatArray, norms: FloatArray
) -> None:
    for row in range(len(norms)):
        row_values, scaled = (
            values[row_offsets[row] : row_offsets[row + 1]],
            unit_values[row_offsets[row] : row_offsets[row + 1]],
        )
        max_magnitude = 0.0
        for value in row_values:
            max_magnitude = abs(value) if abs(value) > max_magnitude else max_magnitude
        # Unlike `normalize_centers`, divide by the maximum first: in parallel rows these ratios
        # round identically, and ratios to the norm do not.
        for index in range(len(row_values)):
            scaled[index] = row_values[index] / max_magnitude
        scaled_norm = compute_norm(scaled)
        for index in range(len(row_values)):
            scaled[index] *= 1 / scaled_norm
        norms[row] = max_magnitude * scaled_norm if max_magnitude else 0.0
