"""Selection of k, for every method, from the distortion curve and a test for density valleys."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bregma.errors import InputError
from bregma.metrics.center_scores import compute_variance_ratio
from bregma.metrics.valley_test import Evidence

MIN_DEFAULT_K_MAX, MAX_DEFAULT_K_MAX = 10, 128
_FIRST_STAGE_K = 16
_ELBOW_COUNT, _ALWAYS_TESTED_COUNT = 4, 6
# A boundary counts for k above the first standard score, and at most as much as the second.
_NEUTRAL_VALLEY_SCORE, _MAX_VALLEY_SCORE = 0.5, 4.0
_WEAK_STATISTIC, _STRONG_STATISTIC = 2.5, 5.0


@dataclass(frozen=True)
class KScore:
    """The Calinski-Harabasz ratio of the job's distortion at `k`. It may be NaN or infinite."""

    k: int
    distortion: float
    score: float


@dataclass(frozen=True)
class ClusterTendency:
    """The evidence that the rows form more than one cluster.

    Attributes
    ----------
    level : {"none", "weak", "strong"}
        The strength of the evidence. With "none", k is the smallest that `k_min` allows.
    statistic : float
        The test statistic from which `level` is derived. Higher is more evidence.
    """

    level: Literal["none", "weak", "strong"]
    statistic: float


def get_default_k_max(row_count: int, k_min: int | None = None) -> int:
    """Return √`row_count`, clipped to [10, 128], or twice `k_min` if that is larger."""
    bound = min(max(math.isqrt(row_count), MIN_DEFAULT_K_MAX), MAX_DEFAULT_K_MAX)
    return max(bound, 2 * (k_min or 1))


def get_k_candidates(k_min: int | None, k_max: int | None, max_cluster_count: int) -> range:
    """Return the values of k to try, given that the data allows `max_cluster_count` clusters.

    `k_min` defaults to 1, and `k_max` to `get_default_k_max`.
    """
    k_min = 1 if k_min is None else k_min
    k_max = get_default_k_max(max_cluster_count, k_min) if k_max is None else k_max
    if not 1 <= k_min <= k_max:
        raise InputError("bad_option", f"1 ≤ k_min ≤ k_max is required; got {k_min} and {k_max}.")
    return range(k_min, min(k_max, max(max_cluster_count, k_min)) + 1)


def score_k(k: int, distortion: float, total_distortion: float, row_count: float) -> KScore:
    """Score `k`. `total_distortion` is that at k = 1; `row_count` counts weights as copies."""
    return KScore(
        k,
        distortion,
        compute_variance_ratio(distortion, max(total_distortion - distortion, 0), k, row_count),
    )


def select_best_k(scores: Sequence[KScore]) -> int:
    """Return the k with the highest score, and the smallest k in a tie. NaN ranks last."""
    return max(scores, key=lambda s: (-np.inf if np.isnan(s.score) else s.score, -s.k)).k


def select_k(
    scores: Sequence[KScore], candidates: range, compute_evidence: Callable[[int], Evidence]
) -> tuple[int, ClusterTendency]:
    """Select, among the elbows of the distortion curve, the candidate with the most evidence.

    `scores` are those of k = 1, 2, …, and `compute_evidence(k)` tests the partition into k
    clusters. If no k is significant, the result is 1. If that or every significant k is not in
    `candidates`, it is the candidate with the highest score.
    """
    allowed = filter_scores(scores, candidates)
    best_k = select_best_k(allowed)
    supports, statistics = {}, {}
    for k in sorted({*_find_elbows(scores), *_find_elbows(allowed)}):
        valley_scores, gap_score = compute_evidence(k)
        # Stouffer's combination, for the k - 1 boundaries that k clusters need.
        statistics[k] = float(valley_scores.mean()) * math.sqrt(k - 1)
        # The gap is more sensitive, but skewed data has one too: there, boundaries cut a slope.
        if valley_scores.mean() > -_NEUTRAL_VALLEY_SCORE:
            statistics[k] = max(statistics[k], gap_score)
        # Each boundary counts for or against k. The gap decides between similar counts.
        mean_score = np.clip(valley_scores, -_MAX_VALLEY_SCORE, _MAX_VALLEY_SCORE).mean()
        supports[k] = (k - 1) * float(mean_score - _NEUTRAL_VALLEY_SCORE)
        supports[k] += _MAX_VALLEY_SCORE * math.log1p(max(gap_score, 0))
    significant = [k for k in supports if statistics[k] >= _WEAK_STATISTIC]
    if not significant:
        tendency = ClusterTendency("none", max(statistics.values(), default=0.0))
        return 1 if 1 in candidates else best_k, tendency
    k = max(significant, key=lambda k: (k in candidates, supports[k]))
    is_strong = statistics[k] >= _STRONG_STATISTIC
    tendency = ClusterTendency("strong" if is_strong else "weak", statistics[k])
    return k if k in candidates else best_k, tendency


def filter_scores(scores: Sequence[KScore], candidates: range) -> tuple[KScore, ...]:
    """Return the scores of `candidates`, or the last score if the rows allow none of them."""
    return tuple(score for score in scores if score.k in candidates) or (scores[-1],)


def _find_elbows(scores: Sequence[KScore]) -> list[int]:
    """Return the k > 1 after which the gain in distortion drops most, and the likely extremes."""
    distortions = np.array([score.distortion for score in scores])
    with np.errstate(all="ignore"):
        gains = np.maximum(-np.diff(distortions), 0)
        # Estimated gains are not monotonic, so each is compared with the largest later one.
        drops = np.nan_to_num(gains[:-1] / np.maximum.accumulate(gains[::-1])[::-1][1:])
    elbows = {scores[index + 1].k for index in np.argsort(-drops, kind="stable")[:_ELBOW_COUNT]}
    elbows |= {select_best_k(scores), *(score.k for score in scores[:_ALWAYS_TESTED_COUNT])}
    if len(scores) <= _FIRST_STAGE_K:  # The last k has no next gain to compare with.
        elbows.add(scores[-1].k)
    return sorted(elbows - {1})


def get_max_tested_k(candidates: range, max_cluster_count: int) -> int:
    """Return the largest k to test. A narrow range of `candidates` must not hide the clusters."""
    return max(candidates[-1], min(MIN_DEFAULT_K_MAX, max_cluster_count))


def plan_k_search(
    k_min: int, k_max: int | None, row_count: int, max_cluster_count: int
) -> tuple[range, list[int]]:
    """Return the candidates, and the largest k of each stage to run until `is_selection_final`.

    An explicit `k_max` asks for the score of every k up to it, so it has a single stage.
    """
    bound = get_default_k_max(row_count, k_min) if k_max is None else k_max
    candidates = get_k_candidates(k_min, bound, max_cluster_count)
    has_first_stage = k_max is None and 2 * k_min <= _FIRST_STAGE_K <= candidates[-1] // 2
    last_k = get_max_tested_k(candidates, max_cluster_count)
    return candidates, [_FIRST_STAGE_K, last_k] if has_first_stage else [last_k]


def is_selection_final(k: int, tendency: ClusterTendency, scores: Sequence[KScore]) -> bool:
    """Return whether larger candidates cannot improve on `k`: the scores have fallen since it."""
    return tendency.level == "strong" and k <= scores[-1].k * 2 // 3 and select_best_k(scores) <= k


def describe_absent_clusters(result: Mapping[str, Any]) -> str | None:
    """Return the leading message for a `/cluster` response whose tendency is "none"."""
    if (result.get("cluster_tendency") or {}).get("level") != "none":
        return None
    if result["k"] > 1:
        return "No clusters were found. These are segments of one group, as k_min requires."
    return "No clusters were found. To divide the rows into segments anyway, set k, or k_min=2."
