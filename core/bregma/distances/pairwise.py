"""The pairwise distances, on numeric rows, fingerprints and condensed matrices."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import (
    FloatArray,
    IndexArray,
    build_cell_error,
    convert_to_dense,
    convert_to_rows,
)
from bregma.data.formats import Condensed, Fingerprints, Items
from bregma.distances.bregman_transform import Space, fit_space
from bregma.distances.divergences import SQUARED_EUCLIDEAN, get_divergence
from bregma.distances.gower import MixedRows, encode_matrix, fill_gower_distances
from bregma.distances.pairwise_kernels import (
    TERM_ABSOLUTE,
    TERM_DIVERGENCE,
    TERM_GOWER,
    TERM_MAX_ABSOLUTE,
    TERM_POWER,
    TERM_SQUARE,
    TERM_XOR_POPCOUNT,
    TRANSFORM_COSINE,
    TRANSFORM_GREAT_CIRCLE,
    TRANSFORM_IDENTITY,
    TRANSFORM_SQRT,
    TRANSFORM_TANIMOTO,
    fill_distance_tiles,
    fill_divergences,
    fill_minkowski_distances,
    fill_precomputed_distances,
    pack_panels,
)
from bregma.distances.spherical import convert_chords_to_km, embed_coordinates, standardize_rows
from bregma.errors import InputError
from bregma.options.option_values import BREGMAN_DISTANCES, NORMALIZED_DISTANCES, PRECOMPUTED
from bregma.runtime.simd.intrinsics import has_wide_registers, round_up_to_multiple


@dataclass(frozen=True)
class Distance:
    """The term that is accumulated over the columns of embedded rows, and the final transform."""

    term: int
    transform: int = TRANSFORM_IDENTITY

    @property
    def is_euclidean(self) -> bool:
        """Whether it is monotonic in the Euclidean distance, so that means and kd-trees apply."""
        return self.term == TERM_SQUARE and self.transform != TRANSFORM_TANIMOTO

    @property
    def is_quadratic(self) -> bool:
        """Whether its average between two clusters follows from their means and variances."""
        return self.is_euclidean and self.transform in (TRANSFORM_IDENTITY, TRANSFORM_COSINE)

    def convert_squared_lengths(self, squared_distances: FloatArray) -> FloatArray:
        """Convert squared Euclidean distances to this distance. Requires `is_euclidean`."""
        if self.transform == TRANSFORM_COSINE:
            return np.minimum(squared_distances / 2, 2.0)
        if self.transform == TRANSFORM_GREAT_CIRCLE:
            return convert_chords_to_km(np.sqrt(squared_distances))
        return np.sqrt(squared_distances) if self.transform == TRANSFORM_SQRT else squared_distances


DISTANCES: dict[str, Distance] = {
    "euclidean": Distance(TERM_SQUARE, TRANSFORM_SQRT),
    "squared_euclidean": Distance(TERM_SQUARE),
    "mahalanobis": Distance(TERM_SQUARE, TRANSFORM_SQRT),
    "cosine": Distance(TERM_SQUARE, TRANSFORM_COSINE),
    **{
        name: Distance(TERM_DIVERGENCE)
        for name in BREGMAN_DISTANCES
        if not get_divergence(name).is_quadratic
    },
    "manhattan": Distance(TERM_ABSOLUTE),
    "chebyshev": Distance(TERM_MAX_ABSOLUTE),
    "minkowski": Distance(TERM_POWER),
    "tanimoto": Distance(TERM_SQUARE, TRANSFORM_TANIMOTO),
    "haversine": Distance(TERM_SQUARE, TRANSFORM_GREAT_CIRCLE),
    "correlation": Distance(TERM_SQUARE, TRANSFORM_COSINE),
    "gower": Distance(TERM_GOWER),
}
SPHERICAL_EMBEDDINGS = {"haversine": embed_coordinates, "correlation": standardize_rows}
_MINKOWSKI_SPECIAL_CASES = {1.0: "manhattan", 2.0: "euclidean", math.inf: "chebyshev"}
_TANIMOTO_ON_BITS = Distance(TERM_XOR_POPCOUNT, TRANSFORM_TANIMOTO)


@dataclass(frozen=True)
class RowPairs:
    """The distances between embedded rows, computed on demand."""

    distance: Distance
    rows: FloatArray
    space: Space | None = None
    p: float = 2.0

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, row_indices: IndexArray) -> RowPairs:
        return replace(self, rows=self.rows.take(row_indices, axis=0))

    @cached_property
    def _panels(self) -> FloatArray:
        return pack_panels(self.rows)

    @cached_property
    def _squared_norms(self) -> FloatArray:
        squared_norms = np.zeros(round_up_to_multiple(len(self)))
        if self.distance.term == TERM_XOR_POPCOUNT:
            squared_norms[: len(self)] = np.bitwise_count(self.rows.view(np.uint64)).sum(axis=1)
        elif self.distance.transform == TRANSFORM_TANIMOTO:
            squared_norms[: len(self)] = np.einsum("ij,ij->i", self.rows, self.rows)
        return squared_norms

    def fill_distances(self, queries: IndexArray, start_column: int, out: FloatArray) -> None:
        """Set out[i, j] = d(queries[i], start_column + j).

        `start_column` is a multiple of 8, and `out` extends to the row count rounded up to one.
        """
        term, transform = self.distance.term, self.distance.transform
        if term == TERM_DIVERGENCE and self.space:
            midpoint = np.empty((1, self.rows.shape[1]))
            fill_divergences(
                self.space.divergence.formula, self.rows, queries, start_column, out, midpoint
            )
        elif term == TERM_POWER:
            fill_minkowski_distances(self.p, self.rows, self._panels, queries, start_column, out)
        elif term == TERM_GOWER:
            fill_gower_distances(self.rows, self._panels, queries, start_column, out)
        else:
            is_great_circle = transform == TRANSFORM_GREAT_CIRCLE
            fill_distance_tiles(
                term,
                TRANSFORM_SQRT if is_great_circle else transform,
                has_wide_registers(),
                self.rows,
                self._panels,
                self._squared_norms,
                queries,
                start_column,
                out,
            )
            if is_great_circle:
                out[:] = convert_chords_to_km(out)


@dataclass(frozen=True)
class PrecomputedPairs:
    """The distances between some rows of a condensed matrix."""

    condensed: Condensed
    rows: IndexArray
    space = None

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, row_indices: IndexArray) -> PrecomputedPairs:
        return replace(self, rows=self.rows[row_indices])

    def fill_distances(self, queries: IndexArray, start_column: int, out: FloatArray) -> None:
        """Fill `out` like `RowPairs.fill_distances`."""
        fill_precomputed_distances(
            self.condensed.values, self.condensed.n_rows, self.rows, queries, start_column, out
        )


type Pairs = RowPairs | PrecomputedPairs


def resolve_distance(data: Items, distance: str | None) -> str:
    """Return the requested `distance` if `data` supports it, or the default for None."""
    if isinstance(data, Condensed):
        if distance not in (None, PRECOMPUTED):
            raise InputError("bad_pairing", "Precomputed distances take no distance; leave it out.")
        return PRECOMPUTED
    if isinstance(data, Fingerprints):
        if distance not in (None, "tanimoto"):
            raise InputError("bad_pairing", f"Fingerprints take only tanimoto, not {distance}.")
        return "tanimoto"
    if distance is not None and distance not in DISTANCES:
        raise InputError(
            "bad_distance", f"There is no distance {distance!r}. Use one of {', '.join(DISTANCES)}."
        )
    return distance or "euclidean"


def prepare_pairs(
    data: Items,
    weights: FloatArray,
    distance: str | None = None,
    p: float = 2.0,
    alpha: float = 3.0,
    precision: ArrayLike | None = None,
    smoothing: float = 0.0,
) -> Pairs:
    """Validate `data` and the options of `distance`, and embed the rows."""
    name = resolve_distance(data, distance)
    if isinstance(data, Fingerprints | Condensed):
        if smoothing or precision is not None:
            raise InputError("bad_option", "smoothing and precision apply only to rows of numbers.")
        if isinstance(data, Condensed):
            return PrecomputedPairs(data, np.arange(data.n_rows))
        return RowPairs(_TANIMOTO_ON_BITS, data.pack_words())
    if smoothing and name in NORMALIZED_DISTANCES:
        raise InputError("inapplicable_option", f"smoothing does not apply to {name}; omit it.")
    rows = convert_to_dense(convert_to_rows(data))
    if name in BREGMAN_DISTANCES:
        space = fit_space(rows, weights, name, alpha, precision, smoothing)
        return RowPairs(DISTANCES[name], convert_to_dense(space.embed(space.smooth(rows))), space)
    rows = convert_to_dense(
        fit_space(rows, weights, precision=precision, smoothing=smoothing).smooth(rows)
    )
    SQUARED_EUCLIDEAN.check_domain(rows, name)
    if name in SPHERICAL_EMBEDDINGS:
        rows = SPHERICAL_EMBEDDINGS[name](rows)
    if name == "gower":
        rows = data.encoded if isinstance(data, MixedRows) else encode_matrix(rows, weights)
    if name == "minkowski":
        if not p >= 1:
            raise InputError("bad_option", f"p must be 1 or more, not {p:g}.")
        return RowPairs(DISTANCES[_MINKOWSKI_SPECIAL_CASES.get(p, name)], rows, p=float(p))
    if name == "tanimoto":
        if rows.min() < 0:
            reason = "is negative, and tanimoto is defined for bits and counts."
            raise build_cell_error(rows, rows.reshape(-1) < 0, "outside_domain", reason)
        if np.array_equal(rows, bits := rows > 0):
            return RowPairs(_TANIMOTO_ON_BITS, Fingerprints(np.packbits(bits, axis=1)).pack_words())
    return RowPairs(DISTANCES[name], rows)
