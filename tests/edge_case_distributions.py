"""Edge cases of the limit theorems, each as a function `(rng, row_count)` and its options."""

import numpy as np


def _generate_helix(rng, n):
    angles = 18 * rng.random(n)
    return np.column_stack([np.cos(angles), np.sin(angles), angles / 9])


def _generate_blobs(rng, n, column_count, noise_scale):
    return rng.random((40, column_count))[rng.integers(40, size=n)] + rng.normal(
        0, noise_scale, (n, column_count)
    )


DISTRIBUTIONS = {
    "uniform, d = 2": (lambda rng, n: rng.random((n, 2)), {}),
    "uniform, d = 3": (lambda rng, n: rng.random((n, 3)), {}),
    "normal, d = 1, r = 2": (lambda rng, n: rng.normal(size=(n, 1)), {"order": 2}),
    "normal, d = 2, r = 1/2": (lambda rng, n: rng.normal(size=(n, 2)), {"order": 0.5}),
    "normal, d = 4": (lambda rng, n: rng.normal(size=(n, 4)), {}),
    "normal, d = 8": (lambda rng, n: rng.normal(size=(n, 8)), {}),
    "normal, d = 64": (lambda rng, n: rng.normal(size=(n, 64)), {}),
    "sphere, cosine": (lambda rng, n: rng.normal(size=(n, 3)), {"distance": "cosine"}),
    "simplex, kl": (lambda rng, n: rng.dirichlet([2, 2, 2], n), {"distance": "kl"}),
    "plane in 40 columns": (lambda rng, n: rng.random((n, 2)) @ rng.normal(size=(2, 40)), {}),
    "helix": (_generate_helix, {}),
    "strip, 50 by 1": (lambda rng, n: rng.random((n, 2)) * [50, 1], {}),
    "40 tight clusters, d = 2": (lambda rng, n: _generate_blobs(rng, n, 2, 0.003), {}),
    "40 tight clusters, d = 12": (lambda rng, n: _generate_blobs(rng, n, 12, 0.05), {}),
    "41 × 41 grid": (lambda rng, n: rng.integers(41, size=(n, 2)).astype(float), {}),
    "counts with zeros, kl": (
        lambda rng, n: rng.poisson(2, (n, 4)).astype(float),
        {"distance": "kl"},
    ),
    "Student, 3 degrees": (lambda rng, n: rng.standard_t(3, (n, 2)), {}),
    "Cauchy": (lambda rng, n: rng.standard_cauchy((n, 2)), {}),
    "piled at 0, itakura_saito": (
        lambda rng, n: rng.random((n, 1)) ** 4,
        {"distance": "itakura_saito"},
    ),
}
