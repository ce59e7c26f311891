"""Distributions whose asymptotic error and center density follow from Liu and Belkin's theorems.

Nothing here imports bregma. The columns are i.i.d., so every integral factorizes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import integrate, stats

DISTRIBUTIONS = {
    "uniform": stats.uniform(),
    "beta": stats.beta(2, 3),
    "gamma": stats.gamma(4),
    "normal": stats.norm(),
}


@dataclass(frozen=True)
class Case:
    """Under `mahalanobis` the columns are then mixed, which that distance should undo."""

    distance: str
    dimension: int
    order: float = 1.0
    distribution: str = "uniform"
    has_hessian: bool = True
    """False omits the Hessian, as a negative control."""

    def __str__(self):
        return f"{self.distance}, {self.distribution}, d = {self.dimension}, r = {self.order:g}"

    @property
    def options(self):
        return {"distance": self.distance, "order": self.order}

    @property
    def rate(self):
        return -2 * self.order / self.dimension

    def rows(self, row_count, seed):
        rng = np.random.default_rng(seed)
        return self._column.rvs((row_count, self.dimension), random_state=rng) @ self._mixing

    @property
    def coefficient(self):
        d, r = self.dimension, self.order
        cell_moment = 1 / (4**r * (1 + 2 * r)) if d == 1 else {(2, 1): 5 / (18 * np.sqrt(3))}[d, r]
        return 2**-r * cell_moment * self._cumulative[1][-1] ** (d + 2 * r)

    def error(self, k):
        return self.coefficient * k**self.rate

    def marginal_density(self, z):
        return self._integrand(z) / self._cumulative[1][-1]

    def density(self, points):
        unmixed = points @ np.linalg.inv(self._mixing)
        return self.marginal_density(unmixed).prod(axis=1) / abs(np.linalg.det(self._mixing))

    def marginal_cdf(self, z):
        grid, integral = self._cumulative
        return np.interp(z, grid, integral / integral[-1])

    def ks_distance(self, centers):
        """The greatest Kolmogorov-Smirnov distance of any coordinate from its limit."""
        unmixed = np.asarray(centers) @ np.linalg.inv(self._mixing)
        return max(stats.kstest(column, self.marginal_cdf).statistic for column in unmixed.T)

    @property
    def _column(self):
        return DISTRIBUTIONS[self.distribution]

    @property
    def _mixing(self):
        mixing = (
            np.array([[3.0, 40.0], [0.0, 20.0]]) if self.distance == "mahalanobis" else np.eye(2)
        )
        return mixing[: self.dimension, : self.dimension]

    def _integrand(self, z):
        hessian = {
            "euclidean": lambda: 2.0,
            "mahalanobis": lambda: 2 / self._column.var(),
            "kl": lambda: 1 / z,
            "itakura_saito": lambda: 1 / z**2,
            "norm_like": lambda: 6 * z,
        }[self.distance if self.has_hessian else "euclidean"]()
        d, r = self.dimension, self.order
        return hessian ** (r / (d + 2 * r)) * self._column.pdf(z) ** (d / (d + 2 * r))

    @cached_property
    def _cumulative(self):
        low, high = np.clip(self._column.support(), -20, 200)
        # The grid is denser near the lower bound, where the Hessian may be singular.
        grid = low + (high - low) * np.linspace(1e-4, 1, 20_001) ** 4
        return grid, integrate.cumulative_trapezoid(self._integrand(grid), grid, initial=0)


PAPER = [Case(distance, d) for d in (1, 2) for distance in ("euclidean", "kl", "norm_like")]
OTHER_ORDERS = [Case(case.distance, 1, order) for order in (0.5, 2.0) for case in PAPER[:3]]
NON_UNIFORM = [
    Case(distance, d, 1.0, distribution)
    for distance, distribution in [
        ("itakura_saito", "gamma"),
        ("mahalanobis", "beta"),
        ("mahalanobis", "normal"),
    ]
    for d in (1, 2)
]
