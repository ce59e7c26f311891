"""Coresets: small weighted samples on which the search evaluates centers cheaply."""

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource, AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray

_SPARSE_SIZE_FACTOR = 8
_MAX_ELEMENTS = 2**21


def get_max_coreset_size(row_count: int, column_count: int) -> int:
    """Return a row count whose search is cheap relative to a full pass, in time and memory."""
    return min(row_count // 100, _MAX_ELEMENTS // max(column_count, 8))


def build_coreset(
    source: AssignmentSource,
    objective: Objective,
    centers: FloatArray | None,
    size: int,
    rng: np.random.Generator,
) -> AssignmentState:
    """Sample about `size` weighted rows that approximate `source`.

    Half are sampled by loss and half uniformly from each cluster, so that neither outliers nor
    small clusters are missed (the sensitivity sampling of Bachem et al., 2018).
    """
    if isinstance(source, AssignmentState):
        if not isinstance(source.rows, np.ndarray):  # Each sparse row says little about a center.
            size *= _SPARSE_SIZE_FACTOR
        if source.shape[0] <= 2 * size:
            return source
    if centers is None:
        source.assign(np.ones((1, source.shape[1])))
        centers = objective.compute_means(*source.compute_totals())
    source.assign(centers)
    total_weights = np.maximum(source.compute_totals()[1], 1e-300)
    loss, root_loss_sum = source.compute_moments(objective.formula, centers, (1.0, 0.5)).sum(axis=1)
    rate_per_loss = 1e-300
    if 1e-200 < loss < np.inf:
        # A few huge losses would exhaust the sample. As min(p, 1) ≤ √p, the second rate is safe.
        rate_per_loss = max(
            size / 2 / loss, (size / 2 / root_loss_sum) ** 2 * total_weights.sum() / source.shape[0]
        )
    rate_per_weight = size / 2 / len(total_weights) / total_weights
    if source.shape[0] <= 2 * size:
        rate_per_weight[:] = np.inf
    rows, weights = source.sample(centers, rate_per_loss, rate_per_weight, int(rng.integers(2**63)))
    if isinstance(source, AssignmentState):
        return source.create_like(rows, weights)
    return AssignmentState(rows, weights, objective.divergence)
