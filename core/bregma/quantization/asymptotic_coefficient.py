"""Theorems 1 and 2 for a sample: both depend on I = E[P(X)^(−s)], with s = 2r/(d + 2r).

In isometric coordinates Q = Q₂ᵣ([0,1]^d) · I^(1/(1 − s)), and centers have the density P^(1 − s)/I.
The expected row count in the ball out to a row's j-th neighbor is Gamma(j) distributed, which gives
an unbiased estimate of P^(−s) wherever P is uniform in that ball.
"""

import math
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.errors import InputError
from bregma.neighbors.k_nearest import build_euclidean_pairs, find_k_nearest
from bregma.quantization.cell_moments import compute_cell_moment_bounds, compute_log_ball_volume
from bregma.quantization.empirical_distribution import EmpiricalDistribution
from bregma.quantization.intrinsic_dimension import (
    MAX_RANK,
    compute_affine_rank,
    compute_principal_axes,
    estimate_local_dimension,
)

STRATUM_COUNT = 128
MAX_DIMENSION = 16
MIN_ROWS = 50

_ROWS_PER_STRATUM = 64
# Above this dimension, neighbor search takes quadratic time, so the sample is smaller.
_MAX_KDTREE_DIMENSION = 6
_NEIGHBOR_RANKS = np.arange(2, 9)
_TAIL_ROW_COUNT = 10
# Callers often make their data from the same small seed; equal streams would bias the sample.
_SEED_STREAM = 0x51A7


@dataclass(frozen=True)
class AsymptoticLaw:
    """The error of k centers tends to Q·k^(−2r/d), with Q within `coefficients`."""

    coefficients: tuple[float, float]
    sample: IndexArray
    """Row indices into the distribution."""
    center_fractions: FloatArray
    """The fraction of all centers that is attributed to each sampled row."""
    tail_fraction: float
    """That fraction for the ten sparsest rows. It stays large if the integral diverges."""

    @property
    def has_heavy_tails(self) -> bool:
        return self.tail_fraction > 0.05 + 3 * _TAIL_ROW_COUNT / len(self.sample)


def estimate_law(
    distribution: EmpiricalDistribution, strata: IndexArray, order: float, seed: int | None
) -> tuple[int, AsymptoticLaw | None]:
    """Return the intrinsic dimension, and the law, or None for too many dimensions or few rows.

    The sample is equally large in each stratum, so it retains the tails, which have little of the
    probability but much of the integral.
    """
    generator = np.random.default_rng(None if seed is None else [_SEED_STREAM, seed])
    uniforms, sizes = generator.random(len(strata)), np.bincount(strata)
    probabilities = np.minimum(1, _ROWS_PER_STRATUM / sizes)[strata]
    dimension = max(
        1,
        compute_affine_rank(distribution.rows[uniforms < probabilities])
        - distribution.space.is_spherical,
    )
    if dimension > _MAX_KDTREE_DIMENSION:
        probabilities = np.minimum(1, _ROWS_PER_STRATUM / 4 / sizes)[strata]
    sample = np.flatnonzero(uniforms < probabilities)
    weight_fractions = distribution.weight_fractions[sample] / probabilities[sample]
    weight_fractions /= weight_fractions.sum()
    if len(sample) < MIN_ROWS:
        return dimension, None
    isometric_rows = distribution.isometric_rows[sample]
    if isometric_rows.shape[1] > MAX_DIMENSION:
        isometric_rows = (isometric_rows - isometric_rows[0]) @ compute_principal_axes(
            isometric_rows
        )
        if isometric_rows.shape[1] > MAX_RANK:
            return dimension, None
    neighbors, radii = find_k_nearest(
        build_euclidean_pairs(isometric_rows), int(_NEIGHBOR_RANKS[-1]) + 1
    )
    log_radii = np.log(np.maximum(radii, 1e-150))
    dimension = estimate_local_dimension(log_radii[:, 1:], dimension)
    if dimension > MAX_DIMENSION:
        return dimension, None
    s = 2 * order / (dimension + 2 * order)
    log_volumes = compute_log_ball_volume(dimension) + dimension * log_radii[:, _NEIGHBOR_RANKS]
    mean_fractions = np.cumsum(weight_fractions[neighbors], axis=1)[:, _NEIGHBOR_RANKS] / (
        _NEIGHBOR_RANKS + 1
    )
    bias_corrections = [math.lgamma(j) - math.lgamma(j + s) for j in _NEIGHBOR_RANKS]
    log_values = s * (log_volumes - np.log(mean_fractions)) + bias_corrections
    terms = weight_fractions * np.exp(log_values - log_values.max()).mean(axis=1)
    log_norm = (log_values.max() + math.log(terms.sum())) / (1 - s) + 2 * order * math.log(
        distribution.unit
    )
    log_bounds = log_norm + np.log(compute_cell_moment_bounds(dimension, order))
    if not np.abs(log_bounds).max() < 690:
        raise InputError("magnitude", "The coefficient is out of range; rescale the data.")
    low, high = np.exp(log_bounds)
    terms /= terms.sum()
    tail_fraction = float(np.sort(terms)[-_TAIL_ROW_COUNT:].sum())
    return dimension, AsymptoticLaw((float(low), float(high)), sample, terms, tail_fraction)
