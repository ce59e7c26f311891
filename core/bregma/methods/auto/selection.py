"""The choice of a partition of the sample: propose candidates, score them, and keep the best."""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.candidates import Origin, propose_partitions
from bregma.methods.auto.coordinates import MAX_COLUMN_COUNT, compute_coordinates
from bregma.methods.auto.embedding import cluster_embedded_rows, should_embed_rows
from bregma.methods.auto.graph import build_graph
from bregma.methods.auto.merging import renumber_labels
from bregma.methods.auto.network import compute_logits, load_network
from bregma.methods.auto.partition_features import compute_partition_features
from bregma.methods.auto.sampling import Sample
from bregma.methods.kmeans.fit import k_means
from bregma.metrics.k_selection import ClusterTendency

MAX_SAMPLE_SIZE = 20_000
MAX_RANKED_K = 200
"""Above this k only k-means is fitted."""

MAX_RANKED_ROW_COUNT = 10_000  # The largest simulated data sets.
_MIN_RANKED_ROW_COUNT = 4
_MIN_LAYOUT_ROW_COUNT = 300
# The ranker cannot judge a layout's clusters, which pass a test of their own. They get this score,
# and are computed only if no other candidate reaches it. It is higher for wide rows, of which the
# other candidates see only the leading components.
_LAYOUT_SCORE, _WIDE_LAYOUT_SCORE = 0.8, 0.98
_METHOD_NAMES = {
    Origin.REFINED_DENSITY: "mixture",
    Origin.MIXTURE: "mixture",
    Origin.MERGED_MIXTURE: "mixture",
    Origin.KMEANS: "kmeans",
}


class Candidate(NamedTuple):
    """A partition of the first `len(labels)` rows of the sample.

    `score`, from 0 to 1, estimates its agreement with the true clusters.
    """

    method: str
    labels: IndexArray
    score: float

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1


def _rank_partitions(
    vectors: FloatArray, first_copies: IndexArray, k_min: int, k_max: int, seed: int
) -> list[Candidate]:
    """Score the proposals for the first rows of `vectors`, best first."""
    vectors, first_copies = vectors[:MAX_RANKED_ROW_COUNT], first_copies[:MAX_RANKED_ROW_COUNT]
    rows, columns = compute_coordinates(vectors, np.random.default_rng(seed))
    graph, pair_network = build_graph(rows), load_network("pair")
    proposals = propose_partitions(graph, columns, pair_network, k_min, k_max)
    if not proposals:
        return []
    features = compute_partition_features(graph, columns, proposals, pair_network)
    scores = 1 / (1 + np.exp(-compute_logits(load_network("ranking"), features).clip(-30, 30)))
    candidates = []
    for (origin, labels), score in zip(proposals, scores.tolist(), strict=True):
        method = _METHOD_NAMES.get(origin, "density") if labels.any() else "kmeans"
        labels = renumber_labels(labels[first_copies], len(labels))  # Dithering parts equal rows.
        candidates.append(Candidate(method, labels, score))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _find_layout_candidates(
    sample: Sample, k_min: int, k_max: int, score: float, seed: int
) -> list[Candidate]:
    """Cluster a neighbor-graph layout, if the rows' intrinsic dimension hides their density."""
    distinct, positions = np.unique(sample.first_copies, return_inverse=True)
    vectors = sample.vectors[distinct]
    if len(vectors) < _MIN_LAYOUT_ROW_COUNT or not should_embed_rows(vectors, seed):
        return []
    embedded = cluster_embedded_rows(vectors, seed)
    candidate = Candidate("density", embedded.labels[positions], score)
    if candidate.k == 1:
        return []
    if k_min <= candidate.k <= k_max:
        return [candidate]
    k = min(max(candidate.k, k_min), k_max)
    ranked = _rank_partitions(embedded.positions[positions], sample.first_copies, k, k, seed)
    return [candidate._replace(labels=other.labels) for other in ranked if other.k == k][:1]


def _only_detaches_fragments(layout: Candidate, best: Candidate) -> bool:
    """Decide whether `layout` is a well-scored `best`, with minor parts of its clusters split off.

    On discrete rows, a layout shows the rows that share a rare value as an island.
    """
    if best.k == 1 or best.score < _LAYOUT_SCORE:
        return False
    counts = np.zeros((best.k, layout.k))
    np.add.at(counts, (best.labels, layout.labels[: len(best.labels)]), 1)
    is_nested = counts.max(axis=0).sum() > 0.99 * len(best.labels)
    return bool(is_nested and (2 * counts.max(axis=1) > counts.sum(axis=1)).all())


def _measure_tendency(candidates: list[Candidate]) -> ClusterTendency:
    """Compute the log odds ratio of the best score with several clusters to that with one."""
    several, single = (
        max(
            (candidate.score for candidate in candidates if (candidate.k == 1) == is_single),
            default=0.0,
        )
        for is_single in (False, True)
    )
    several_odds, single_odds = ((score + 1e-6) / (1 - score + 1e-6) for score in (several, single))
    statistic = math.log(several_odds / single_odds)
    if statistic <= 0:
        return ClusterTendency("none", statistic)
    return ClusterTendency("strong" if several > 0.75 and single < 0.25 else "weak", statistic)


def select_partition(
    sample: Sample, k_min: int, k_max: int, seed: int
) -> tuple[list[Candidate], ClusterTendency | None]:
    """Return the candidates of `k_min` to `k_max` clusters, best first, and the cluster tendency.

    There is no tendency if `k_min == k_max > 1`. Too few distinct rows are an `InputError`.
    """
    vectors, first_copies = sample.vectors, sample.first_copies
    candidates = []
    if sample.has_only_repeats:
        candidates = [Candidate("density", renumber_labels(first_copies.copy(), len(vectors)), 1.0)]
    is_rankable = (
        len(vectors) >= max(_MIN_RANKED_ROW_COUNT, k_min + 1)
        and first_copies[:MAX_RANKED_ROW_COUNT].any()
    )
    is_solved = any(k_min <= candidate.k <= k_max for candidate in candidates)
    if is_rankable and not is_solved and k_min <= MAX_RANKED_K and k_max > 1:
        candidates += _rank_partitions(vectors, first_copies, k_min, k_max, seed)
        layout_score = _WIDE_LAYOUT_SCORE if vectors.shape[1] > MAX_COLUMN_COUNT else _LAYOUT_SCORE
        if candidates and candidates[0].score < layout_score:
            layouts = _find_layout_candidates(sample, k_min, k_max, layout_score, seed)
            if layouts and not _only_detaches_fragments(layouts[0], candidates[0]):
                candidates = layouts + candidates
    tendency = _measure_tendency(candidates) if k_min < k_max or k_max == 1 else None
    if allowed := [candidate for candidate in candidates if k_min <= candidate.k <= k_max]:
        return allowed, tendency
    labels = k_means(vectors, k_min, seed=seed, copy=False).labels
    return [Candidate("kmeans", labels.astype(np.int64), math.nan)], tendency
