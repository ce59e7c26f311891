"""The expectation step of Bregman soft clustering (Banerjee, Merugu, Dhillon and Ghosh 2005).

A component's density is (2πv)^(−m/2)·exp(−D(x, center)/2v), with a shared variance v and m
dimensions: the saddlepoint approximation of the divergence's exponential family, without the factor
that depends on x alone. It is exact for the squared Euclidean distance.
"""

import math

import numpy as np

from bregma.assignment.posterior import MIN_LOG_DENSITY, Mixture, Moments, Posterior
from bregma.data.arrays import FloatArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.runtime.threads import map_blocks

MAX_BLOCKS = 16


def count_dimensions(space: Space, column_count: int) -> int:
    """Return the dimension of the rows' domain, which is a sphere under `cosine`."""
    return max(column_count - space.is_spherical, 1)


def run_bregman_pass(
    rows: Rows,
    mixture: Mixture,
    space: Space,
    *,
    weights: FloatArray | None = None,
    needs_probabilities: bool = False,
) -> tuple[Posterior, Moments]:
    """Compute the posterior of embedded `rows`, of shape (n, d), and with `weights` their moments.

    A row that is infinitely far from every center gets equal probabilities.
    """
    (row_count, column_count), k = rows.shape, len(mixture.centers)
    centers, variance = mixture.centers.copy(), float(mixture.covariances[0, 0])
    offsets = np.log(mixture.proportions)[:, None]
    offsets -= count_dimensions(space, column_count) / 2 * math.log(2 * math.pi * variance)
    posterior = Posterior(
        np.empty(row_count, np.int32),
        np.empty(row_count),
        np.empty((row_count if needs_probabilities else 0, k)),
    )

    def process_block(start: int, stop: int) -> Moments:
        block, size = rows[start:stop], stop - start
        cluster = LabeledRows(block, np.ones(size), np.zeros(size, np.int32), 1)
        divergences = np.empty((k, size))
        for index in range(k):
            center = centers[index : index + 1]
            divergences[index] = cluster.compute_divergences(space.divergence.formula, center)
        np.minimum(divergences, -2 * MIN_LOG_DENSITY * variance, out=divergences)
        np.minimum(divergences, np.finfo(np.float64).max, out=divergences)
        values = divergences / (-2 * variance)
        values += offsets
        posterior.labels[start:stop] = values.argmax(axis=0)
        values -= (maxima := values.max(axis=0))
        np.exp(values, out=values)
        values /= (totals := values.sum(axis=0))
        posterior.log_densities[start:stop] = maxima + np.log(totals)
        if needs_probabilities:
            posterior.probabilities[start:stop] = values.T
        if weights is None:
            return Moments(np.empty(0), np.empty(0), np.empty(0))
        values *= weights[start:stop]
        losses = np.einsum("ij,ij->i", values, divergences)
        return Moments(values.sum(axis=1), np.asarray(values @ block), losses)

    work = min(column_count, rows.size / row_count) + 8
    blocks = map_blocks(process_block, row_count, work * min(k, 4) / 4, MAX_BLOCKS)
    return posterior, Moments(*(sum(parts[1:], parts[0]) for parts in zip(*blocks, strict=True)))
