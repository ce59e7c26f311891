"""Selection of k from a range, at little more than the cost of fitting the largest."""

import numpy as np

from bregma.assignment.assignment_state import AssignmentSource
from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray
from bregma.methods.kmeans.coreset import build_coreset
from bregma.methods.kmeans.effort import SearchOptions
from bregma.methods.kmeans.lloyd import LloydResult, StoppingRule, TooFewRowsError, run_lloyd
from bregma.methods.kmeans.search import find_centers
from bregma.methods.kmeans.swaps import merge_centers
from bregma.metrics.k_selection import (
    ClusterTendency,
    KScore,
    is_selection_final,
    plan_k_search,
    score_k,
    select_k,
)
from bregma.metrics.valley_test import Evidence, ValleyTest
from bregma.runtime.progress import report_progress, suppress_progress, track_stage

_STOPPING_RULE = StoppingRule(20, 1e-3)
_MIN_CORESET_ROWS, _ROWS_PER_CENTER = 16384, 128
# Merging this fraction of the clusters between Lloyd runs makes the run count logarithmic in k.
_MAX_MERGED_FRACTION = 1 / 16
# Optimal clusters have similar losses. One far above the mean spans groups, and needs more search.
_MAX_LOSS_RATIO = 10


def find_k_and_centers(
    source: AssignmentSource,
    objective: Objective,
    k_min: int,
    k_max: int | None,
    options: SearchOptions,
) -> tuple[LloydResult, list[KScore], ClusterTendency]:
    """Select k by sweeps over growing ranges, and fit it at the effort of `options`.

    The selection is independent of the effort. On large inputs it is made on a coreset.
    """
    candidates, stages = plan_k_search(k_min, k_max, source.shape[0], source.shape[0] - 1)
    for index, last_k in enumerate(stages):
        with track_stage(index / len(stages) / 2, (index + 1) / len(stages) / 2):
            sweep = _Sweep(source, objective, last_k, options.seed)
            k, tendency = select_k(sweep.scores, candidates, sweep.compute_evidence)
        if sweep.scores[-1].k < last_k or is_selection_final(k, tendency, sweep.scores):
            break
    centers: FloatArray | None = sweep.get_centers(k)
    # With under k_min distinct rows the fit raises, except that equal rows give one cluster.
    if k < k_min and not (k_min == 2 and sweep.coreset is source):
        k, centers = k_min, None
    with track_stage(0.5, 1):
        result = find_centers(source, objective, k, options, centers)
    scores = {score.k: score for score in sweep.scores[k_min - 1 : candidates[-1]]}
    if sweep.coreset is source or not scores:
        scores[k] = sweep.score_loss(k, result.loss)
    return result, list(scores.values()), tendency


class _Sweep:
    """Fits `last_k` clusters on a coreset, and scores each smaller k by merging clusters."""

    def __init__(
        self, source: AssignmentSource, objective: Objective, last_k: int, seed: int | None
    ) -> None:
        coreset_size = max(_MIN_CORESET_ROWS, _ROWS_PER_CENTER * last_k)
        rng, options = np.random.default_rng(seed), SearchOptions("fast", seed)
        self.coreset = coreset = build_coreset(source, objective, None, coreset_size, rng)
        self._objective = objective
        self._row_count = max(float(coreset.weights.sum()), source.shape[0])
        self._valley_test = ValleyTest(coreset.rows, coreset.weights)
        self._runs: dict[int, tuple[LloydResult, FloatArray]] = {}
        self.scores: list[KScore] = []
        with track_stage(0, 0.1):
            self._total_loss = find_centers(coreset, objective, 1, options).loss
        with track_stage(0.1, 0.4):
            try:
                result = find_centers(coreset, objective, last_k, options)
            except TooFewRowsError as error:
                result = find_centers(coreset, objective, error.distinct_count, options)
        if result.losses.max() > _MAX_LOSS_RATIO * result.losses.mean():
            with suppress_progress():
                balanced_options = SearchOptions("balanced", seed)
                k = len(result.centers)
                result = find_centers(coreset, objective, k, balanced_options, result.centers)
        with track_stage(0.4, 1):
            self._merge_down(result)
        self.scores.reverse()

    def _merge_down(self, result: LloydResult) -> None:
        objective, last_k = self._objective, len(result.centers)
        while (center_count := len(result.centers)) > 1:
            report_progress(1 - center_count / last_k)
            # At other orders than 1 a merge's cost is only an estimate, so every k needs its run.
            step = max(int(center_count * _MAX_MERGED_FRACTION), 1) if objective.order == 1 else 1
            weights = self.coreset.compute_totals()[1]
            merged, increases = merge_centers(objective, result, weights, center_count - step)
            # A batch is not merged in order of cost, but a shorter one takes the cheapest merges.
            for index, loss in enumerate(np.cumsum([result.loss, *sorted(increases)[:-1]])):
                self._record_run(center_count - index, float(loss), result, weights)
            with suppress_progress():
                result = run_lloyd(self.coreset, objective, merged, _STOPPING_RULE)
        self._record_run(1, result.loss, result, self.coreset.compute_totals()[1])

    def _record_run(self, k: int, loss: float, result: LloydResult, weights: FloatArray) -> None:
        """Score `k`, and retain the run from which merging reaches it."""
        self.scores.append(self.score_loss(k, loss))
        self._runs[k] = result, weights

    def score_loss(self, k: int, loss: float) -> KScore:
        return score_k(k, loss, self._total_loss, self._row_count)

    def get_centers(self, k: int) -> FloatArray:
        return merge_centers(self._objective, *self._runs[k], k)[0]

    def compute_evidence(self, k: int) -> Evidence:
        self.coreset.assign(self.get_centers(k))
        return self._valley_test.compute_evidence(self.coreset.labeled_rows.labels)
