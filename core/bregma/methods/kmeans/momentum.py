"""One Lloyd iteration with momentum, which accelerates slow convergence.

Each center is extrapolated beyond its mean. Progress is computed from the cluster sums: at order 1,
the total distortion is the within-cluster loss plus the part that the means explain.
"""

from typing import NamedTuple

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray
from bregma.distances.center_constraints import (
    CenterConstraints,
    compute_norm,
    fill_means,
    normalize_centers,
    project_into_domain,
)
from bregma.distances.divergences import Formula, compute_divergence
from bregma.runtime.jit import kernel, subroutine

_MAX_MOMENTUM = 0.9
STEP_COUNT, _STEPS_SINCE_RESTART, _RECENT_GAIN = range(3)


class MomentumState(NamedTuple):
    """The state of accelerated Lloyd iterations, which `advance_centers` updates in place."""

    formula: Formula
    domain: CenterConstraints
    min_gain: float
    centers: FloatArray  # to assign next
    last: FloatArray  # the latest centers whose assignment decreased the loss
    best: FloatArray  # their means
    means: FloatArray  # workspace
    reference: FloatArray
    explained: FloatArray  # by each of `best`, and by each of `means`
    counters: FloatArray


def create_momentum_state(
    objective: Objective, centers: FloatArray, min_gain: float
) -> MomentumState:
    return MomentumState(
        objective.formula,
        objective.constraints,
        float(min_gain),
        centers=centers.copy(),
        last=centers.copy(),
        best=centers.copy(),
        means=np.empty(centers.shape),
        reference=np.zeros((1, centers.shape[1])),
        explained=np.zeros((2, len(centers))),
        counters=np.zeros(3),
    )


@kernel
def advance_centers(
    state: MomentumState, sums: FloatArray, total_weights: FloatArray, moved_count: int
) -> bool:
    """Update `state` from the cluster totals under `state.centers`; return whether to continue."""
    formula, domain, min_gain, centers, last, best, means, reference, explained, counters = state
    for cluster in range(len(total_weights)):
        if not total_weights[cluster]:
            return False
    fill_means(domain, sums, total_weights, means)
    if not counters[STEP_COUNT]:
        _select_reference(domain, means, total_weights, reference)
    gain = 0.0
    for cluster in range(len(total_weights)):
        # On the sphere, only weighing by the length of each sum keeps the identity above.
        weight = total_weights[cluster] * (
            compute_norm(means[cluster]) if domain.is_spherical else 1.0
        )
        if domain.is_spherical:
            normalize_centers(means[cluster : cluster + 1])
        explained[1, cluster] = weight * compute_divergence(formula, means, cluster, reference, 0)
        if counters[STEP_COUNT]:
            # Per cluster, so that the terms of a distant, unchanged one cancel exactly.
            gain += explained[1, cluster] - explained[0, cluster]
        else:
            gain += weight * compute_divergence(formula, means, cluster, centers, cluster)
    if counters[STEP_COUNT] and moved_count and not gain > 0:
        # The loss did not decrease: restart without momentum.
        had_momentum, counters[_STEPS_SINCE_RESTART] = counters[_STEPS_SINCE_RESTART] > 0, 0
        _copy_matrix(best, centers)
        return bool(had_momentum)
    _copy_matrix(centers, last)
    momentum = min(
        counters[_STEPS_SINCE_RESTART] / (counters[_STEPS_SINCE_RESTART] + 2), _MAX_MOMENTUM
    )
    for cluster in range(len(total_weights)):
        for column in range(means.shape[1]):
            mean = means[cluster, column]
            centers[cluster, column] = mean + momentum * (mean - best[cluster, column])
    _copy_matrix(means, best)
    _copy_matrix(explained[1:], explained[:1])
    project_into_domain(domain, best, centers)
    # A single step's gain is noisy, so use a moving average.
    counters[_RECENT_GAIN] = (
        gain if counters[STEP_COUNT] < 2 else (counters[_RECENT_GAIN] + gain) / 2
    )
    counters[STEP_COUNT] += 1
    counters[_STEPS_SINCE_RESTART] += 1
    return bool(counters[_RECENT_GAIN] > min_gain and (moved_count or counters[STEP_COUNT] == 1))


@subroutine
def _select_reference(
    domain: CenterConstraints, means: FloatArray, total_weights: FloatArray, reference: FloatArray
) -> None:
    """Fill `reference`. Any point gives the same gains; the heaviest mean cancels least."""
    heaviest = 0
    for cluster in range(len(total_weights)):
        heaviest = cluster if total_weights[cluster] > total_weights[heaviest] else heaviest
    for column in range(means.shape[1]):
        reference[0, column] = means[heaviest, column]
        if domain.is_unsigned and not reference[0, column]:  # A zero is infinitely far under KL.
            for cluster in range(len(total_weights)):
                reference[0, column] = max(reference[0, column], means[cluster, column])
    if domain.is_spherical:
        normalize_centers(reference)


@subroutine
def _copy_matrix(source: FloatArray, target: FloatArray) -> None:
    for row in range(len(source)):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]
