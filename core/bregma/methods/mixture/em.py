"""The expectation-maximization (EM) loop, for any family of components."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bregma.assignment.posterior import Mixture, Moments, Posterior
from bregma.data.arrays import FloatArray, LabelArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.runtime.progress import report_progress

# Keeps the logarithm of a proportion finite if all of a component's probabilities underflow.
MIN_MASS = 1e-200


class Family(Protocol):
    """Embedded rows of shape (n, d) with positive weights, and the steps of EM on them."""

    rows: Rows
    weights: FloatArray
    space: Space
    min_component_size: int
    """The fewest rows that determine a component's parameters."""
    component_work: float
    """The approximate number of operations for one row and one component."""

    def count_parameters(self, k: int) -> int:
        """Return the number of free parameters of k components."""

    def initialize_mixture(self, labels: LabelArray, k: int) -> Mixture:
        """Return the maximum-likelihood mixture for `labels`, which use all of 0 to k − 1."""

    def run_expectation(self, mixture: Mixture, labels: LabelArray) -> tuple[Posterior, Moments]:
        """Return the posterior under `mixture`. `labels`, of an earlier step, only save time."""

    def run_maximization(self, mixture: Mixture, moments: Moments) -> Mixture:
        """Return the maximum-likelihood mixture for the `moments` computed under `mixture`."""


@dataclass(frozen=True)
class MixtureFit:
    """A mixture, with the labels and the likelihood of the rows to which it was fitted."""

    mixture: Mixture
    labels: LabelArray
    log_likelihood: float
    """The weighted mean over rows."""
    bic: float
    is_degenerate: bool
    """Whether a component has too few rows to determine its parameters."""
    iterations: int
    converged: bool


def run_em(
    family: Family, mixture: Mixture, labels: LabelArray, max_iterations: int, tolerance: float
) -> MixtureFit:
    """Iterate from `mixture` until the mean log-likelihood gains less than `tolerance`.

    The loop ends with an expectation step, so the labels are those of the returned mixture.
    """
    weights, k = family.weights, len(mixture.centers)
    total_weight, previous = float(weights.sum()), -np.inf
    for iteration in range(max_iterations + 1):
        posterior, moments = family.run_expectation(mixture, labels)
        labels = posterior.labels
        log_likelihood = float(weights @ posterior.log_densities) / total_weight
        converged = log_likelihood - previous < tolerance
        if converged or iteration == max_iterations:
            break
        mixture, previous = family.run_maximization(mixture, moments), log_likelihood
        report_progress(iteration / (iteration + 10))
    # A weight counts as that many copies, but weights that sum to less than n are only relative.
    sample_size = max(total_weight, len(weights))
    bic = family.count_parameters(k) * np.log(sample_size) - 2 * sample_size * log_likelihood
    is_degenerate = k > 1 and np.bincount(labels, minlength=k).min() < family.min_component_size
    return MixtureFit(
        mixture, labels, log_likelihood, float(bic), bool(is_degenerate), iteration, converged
    )
