"""The search for the most likely mixture: several starts for one k, and BIC across values of k.

Budgets are counted in operations, never in seconds, so results are reproducible.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.data.arrays import LabelArray
from bregma.distances.cluster_sums import LabeledRows
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.fit import require_distinct_rows
from bregma.methods.kmeans.lloyd import StoppingRule, TooFewRowsError, run_lloyd
from bregma.methods.kmeans.search import find_centers
from bregma.methods.kmeans.seeding import seed_centers
from bregma.methods.mixture.em import Family, MixtureFit, run_em
from bregma.methods.mixture.gaussian import GaussianFamily
from bregma.metrics.k_selection import ClusterTendency, KScore
from bregma.options.option_values import Effort
from bregma.runtime.progress import suppress_progress, track_stage

_MAX_ITERATIONS = 1000
_COARSE_TOLERANCE, _FINE_TOLERANCE = 5e-4, 1e-7
_ITERATIONS_PER_START, _MIN_FINE_ITERATIONS = 20, 2
_STARTS_BY_EFFORT = {"fast": 1, "balanced": 6, "thorough": 40}
# The operations for additional starts, and again for iterations beyond the coarse tolerance.
_BUDGET_BY_EFFORT = {"fast": 2e7, "balanced": 2e8, "thorough": 1e11}
_SELECTION_BUDGET_FRACTION = 0.25
_MIN_LOOKAHEAD = 3
_STRONG_BIC_GAIN = 10  # A Bayes factor of about 150.


class MixtureSelection(NamedTuple):
    """A fit and, if its k was selected, the evidence for that k."""

    fit: MixtureFit
    k_scores: Sequence[KScore] = ()
    cluster_tendency: ClusterTendency | None = None


def find_mixture(
    family: Family,
    k: int,
    search: SearchOptions,
    initial_labels: LabelArray | None = None,
    budget_fraction: float = 1.0,
) -> MixtureFit:
    """Run EM from each start to a coarse tolerance, and refine the most likely result."""
    pass_work = len(family.weights) * k * family.component_work
    spare_iterations = int(budget_fraction * _BUDGET_BY_EFFORT[search.effort] / pass_work)
    max_iterations = search.max_iterations or _MAX_ITERATIONS
    tolerance = _COARSE_TOLERANCE if search.tolerance is None else search.tolerance
    start_count = min(
        _STARTS_BY_EFFORT[search.effort], 1 + spare_iterations // _ITERATIONS_PER_START
    )
    # Where the budget allows several starts, it also allows a better first one.
    starts = _generate_starts(family, k, "balanced" if start_count > 1 else "fast", search.seed)
    if initial_labels is not None:
        starts, start_count = iter([initial_labels]), 1
    best, start_count = None, start_count if k > 1 else 1
    coarse_tolerance = tolerance if start_count == 1 else max(tolerance, _COARSE_TOLERANCE)
    for index, labels in enumerate(islice(starts, start_count)):
        with track_stage(0.9 * index / start_count, 0.9 * (index + 1) / start_count):
            mixture = family.initialize_mixture(labels, k)
            fit = run_em(family, mixture, labels, max_iterations, coarse_tolerance)
        best = min(best or fit, fit, key=_rank_fit)
    assert best
    remaining = max_iterations - best.iterations
    if search.tolerance is None:
        remaining = min(remaining, max(spare_iterations, _MIN_FINE_ITERATIONS))
        tolerance = _FINE_TOLERANCE
    if remaining < 1 or tolerance == coarse_tolerance:
        return best
    with track_stage(0.9, 1):
        fit = run_em(family, best.mixture, best.labels, remaining, tolerance)
    converged = fit.converged or (search.tolerance is None and best.converged)
    return replace(fit, iterations=best.iterations + fit.iterations, converged=converged)


def select_mixture(
    family: Family, k_min: int, k_max: int, search: SearchOptions
) -> MixtureSelection:
    """Return the fit with the least BIC, and each k tried with −BIC as its score.

    k increases geometrically until it exceeds the best by half, and by at least 3. Bisection then
    closes the gaps next to the best. A degenerate fit scores NaN.
    """
    objective = Objective(family.space.divergence, family.space.is_spherical)
    scores_by_k: dict[int, KScore] = {}
    best, best_k = None, k_min
    k: int | None = k_min
    while k:
        count = len(scores_by_k)
        try:
            with track_stage(count / (count + 8), (count + 1) / (count + 9)):
                fit = find_mixture(family, k, search, budget_fraction=_SELECTION_BUDGET_FRACTION)
        except TooFewRowsError as error:
            if best is None:
                raise
            k_max = min(error.distinct_count, k - 1)
        else:
            clusters = LabeledRows(family.rows, family.weights, fit.labels, k)
            loss = objective.compute_losses(clusters, fit.mixture.centers).sum()
            score = np.nan if fit.is_degenerate else -fit.bic
            scores_by_k[k] = KScore(k, float(loss) * family.space.loss_factor, score)
            if best is None or _rank_fit(fit) < min(_rank_fit(best), (True, -np.inf)):
                best, best_k = fit, k
        k = _select_next_k(sorted(scores_by_k), best_k, k_max)
    assert best
    scores = [scores_by_k[k] for k in sorted(scores_by_k)]
    with track_stage(1, 1):
        single_bic = -scores[0].score if k_min == 1 else find_mixture(family, 1, search).bic
    gains = [single_bic + each.score for each in scores if each.k > 1 and np.isfinite(each.score)]
    gain = max(gains, default=0.0)
    tendency = ClusterTendency(
        "none" if gain <= 0 else "weak" if gain < _STRONG_BIC_GAIN else "strong", gain
    )
    return MixtureSelection(best, scores, tendency)


def _select_next_k(tried: list[int], best_k: int, k_max: int) -> int | None:
    """Return the next k after the sorted values `tried`, or None if the search is complete."""
    last_k = min(k_max, best_k + max(_MIN_LOOKAHEAD, best_k // 2))
    if tried[-1] < last_k:
        return min(tried[-1] + max(tried[-1] // 4, 1), last_k)
    index = tried.index(best_k)
    for neighbor in tried[max(index - 1, 0) : index + 2]:
        if abs(neighbor - best_k) > 1:
            return (neighbor + best_k) // 2
    return None


def _rank_fit(fit: MixtureFit) -> tuple[bool, float]:
    """Return a sort key. A degenerate fit is last, since only the variance floor bounds its BIC."""
    return fit.is_degenerate, fit.bic


def _generate_starts(
    family: Family, k: int, effort: Effort, seed: int | None
) -> Iterator[LabelArray]:
    """Yield the labels of k-means, then those of short Lloyd runs from random seeds."""
    space, rng = family.space, np.random.default_rng(seed)
    objective = Objective(space.divergence, space.is_spherical)

    def run_search(state: AssignmentState, effort: Effort) -> LabelArray:
        with track_stage(0, 0):
            find_centers(state, objective, k, SearchOptions(effort, seed))
        return state.labeled_rows.labels.copy()

    require_distinct_rows(family.rows, k)
    yield run_search(AssignmentState(family.rows, family.weights, space.divergence), effort)
    rows = family.rows
    if isinstance(family, GaussianFamily):
        rows = family.standardize_rows()  # Unlike k-means, the likelihood ignores the units.
    state = AssignmentState(rows, family.weights, space.divergence)
    try:
        yield run_search(state, "fast")
        while True:
            with suppress_progress():
                centers = seed_centers(state, objective, k, rng, 0)
                run_lloyd(state, objective, centers, StoppingRule(1, 0))
            yield state.labeled_rows.labels.copy()
    except TooFewRowsError:  # Standardization rounded distinct rows to one value.
        return
