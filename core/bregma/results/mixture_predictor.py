"""Labeling new rows by the posterior probabilities of a mixture."""

from dataclasses import dataclass

import numpy as np

from bregma.assignment.bregman_posterior import run_bregman_pass
from bregma.assignment.gaussian_posterior import run_gaussian_pass
from bregma.assignment.posterior import MIN_LOG_DENSITY, Mixture, Posterior
from bregma.data.arrays import FloatArray, Rows, convert_to_dense, make_read_only
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.errors import InputError
from bregma.results.predictor import Assignment, CenterPredictor
from bregma.results.prototypes import find_nearest
from bregma.runtime.threads import limit_blas_threads

_MAX_CELLS_PER_CHUNK = 2**20


def compute_posterior(
    rows: Rows, mixture: Mixture, space: Space, needs_probabilities: bool = False
) -> Posterior:
    """Compute the posterior of `rows`, of shape (n, d) and embedded in `space`.

    Components are Gaussian under `euclidean`. A row whose density is 0 under every component, as
    can happen under `kl`, belongs to its nearest center.
    """
    is_gaussian, k = space.distance == "euclidean", len(mixture.centers)

    def process_chunk(chunk: Rows) -> Posterior:
        if is_gaussian:
            dense = convert_to_dense(chunk)
            return run_gaussian_pass(dense, mixture, needs_probabilities=needs_probabilities)[0]
        return run_bregman_pass(chunk, mixture, space, needs_probabilities=needs_probabilities)[0]

    # Chunks bound the memory of dense copies, and of the divergences from all centers.
    size = max(_MAX_CELLS_PER_CHUNK // (k + is_gaussian * rows.shape[1]), 1)
    with limit_blas_threads():
        chunks = [process_chunk(rows[at : at + size]) for at in range(0, rows.shape[0], size)]
        posterior = Posterior._make(np.concatenate(parts) for parts in zip(*chunks, strict=True))
        if len(distant := np.flatnonzero(posterior.log_densities <= MIN_LOG_DENSITY)):
            nearest, _ = find_nearest(rows[distant], mixture.centers.copy(), space.divergence)
            posterior.labels[distant], posterior.log_densities[distant] = nearest, -np.inf
            if needs_probabilities:
                posterior.probabilities[distant] = nearest[:, None] == np.arange(k)
    return posterior


@dataclass(frozen=True, kw_only=True)
class MixturePredictor(CenterPredictor):
    """Gives a row the label of its most probable component. Shapes are those of `Mixture`."""

    proportions: FloatArray
    covariances: FloatArray

    def __post_init__(self) -> None:
        super().__post_init__()
        k, d = self.centers.shape
        is_gaussian = self.space.distance == "euclidean"
        shapes = [(k, d, d), (1, d, d), (k, d), (k, 1)] if is_gaussian else [(1, 1)]
        if self.prototypes or not np.array_equal(self.labels, np.arange(k)):
            raise InputError("bad_model", "A mixture needs labels in order, and no prototypes.")
        if self.proportions.shape != (k,) or not (self.proportions > 0).all():
            raise InputError("bad_model", f"mixture.proportions must be {k} positive numbers.")
        if self.covariances.shape not in shapes or not self._has_positive_covariances():
            expected = " or ".join(map(str, shapes))
            detail = f"The mixture's covariances must be positive definite, of shape {expected}."
            raise InputError("bad_model", detail)

    def _has_positive_covariances(self) -> bool:
        if self.covariances.ndim == 2:
            return bool((self.covariances > 0).all())
        try:
            return bool(np.isfinite(np.linalg.cholesky(self.covariances)).all())
        except np.linalg.LinAlgError:
            return False

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.proportions, self.centers, self.covariances)

    def estimate_memory(self, row_count: int) -> int:
        """Estimate the peak bytes that the posterior adds to a nearest-center assignment."""
        chunk_cells = min(row_count * sum(self.centers.shape), _MAX_CELLS_PER_CHUNK)
        return 32 * (chunk_cells + self.covariances.size + row_count)

    def assign_embedded(self, rows: Rows) -> Assignment:
        labels = compute_posterior(rows, self.mixture, self.space).labels
        clusters = LabeledRows(rows, np.ones(len(labels)), labels, len(self.centers))
        distances = clusters.compute_divergences(self.space.divergence.formula, self.centers.copy())
        return Assignment(
            make_read_only(labels), make_read_only(distances * self.space.loss_factor)
        )
