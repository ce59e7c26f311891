"""A mixture's parameters, and the result of an expectation step."""

from typing import NamedTuple

from bregma.data.arrays import FloatArray, LabelArray

# Bounds the log density of a row whose distance overflows, so that the softmax is never 0/0.
MIN_LOG_DENSITY = -1e200


class Mixture(NamedTuple):
    """The parameters of k components.

    `proportions` has shape (k,) and `centers` (k, d). The shape of `covariances` is (k, d, d) for
    `full`, (1, d, d) for `tied`, (k, d) for `diagonal` and (k, 1) for `spherical`. Under a
    divergence it is (1, 1): one variance, shared by all components and dimensions.
    """

    proportions: FloatArray
    centers: FloatArray
    covariances: FloatArray

    def select_components(self, indices: LabelArray) -> Mixture:
        """Return the mixture with its components in the order of `indices`."""
        is_shared = len(self.covariances) == 1
        covariances = self.covariances if is_shared else self.covariances[indices]
        return Mixture(self.proportions[indices], self.centers[indices], covariances)


class Posterior(NamedTuple):
    """Each row's most probable component (the first, in a tie) and its log density: shape (n,)."""

    labels: LabelArray
    log_densities: FloatArray
    probabilities: FloatArray
    """Shape (n, k) if requested, otherwise (0, k)."""


class Moments(NamedTuple):
    """Sums over rows, weighted by row weight times posterior probability."""

    masses: FloatArray
    """Shape (k,)."""
    first: FloatArray
    """Shape (k, d): of deviations from the center for Gaussians, of rows under a divergence."""
    second: FloatArray
    """Of the deviations' products (lower triangles) or squares; or of the divergences."""
