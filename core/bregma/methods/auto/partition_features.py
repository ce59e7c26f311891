"""Statistics by which candidate partitions are ranked, each in the context of the others."""

import math
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.candidates import Origin, Proposal
from bregma.methods.auto.cluster_state import (
    FIRST,
    GAP,
    MAX_SAMPLE_SIZE,
    SECOND,
    ClusterState,
    build_state,
    compute_covariance,
)
from bregma.methods.auto.gaussians import compute_prior_weight, compute_within_variances
from bregma.methods.auto.graph import GROWTH, RADIUS, SQUARED_RADIUS, NeighborGraph
from bregma.methods.auto.linear_algebra import compute_dot_product, factorize_cholesky, solve_lower
from bregma.methods.auto.merging import score_pairs
from bregma.methods.auto.network import Network
from bregma.methods.auto.pair_features import SEPARATION, VALLEY_DEPTH, VALLEY_SIGNIFICANCE
from bregma.runtime.jit import kernel

# Columns of the table of clusters. The first five are minima over the adjacent clusters. A SPLIT is
# a pair of another candidate that lies within the cluster.
(
    _LOGIT, _SEPARATION, _VALLEY_DEPTH, _VALLEY_SIGNIFICANCE, _GAP,
    _SPLIT_LOGIT, _BALANCED_SPLIT_LOGIT, _SPLIT_SEPARATION, _SPLIT_GAP,
    _PROBABILITY, _SPLIT_PROBABILITY, _CONDUCTANCE, _LOG_SIZE, _KURTOSIS, _SKEWNESS, _NEGENTROPY,
    _RADIUS_DEVIATION, _GROWTH, _RECURRENCE, _LOG_VOLUME,
) = range(20)  # fmt: skip
_CLUSTER_FEATURE_COUNT = 20
_MIN_LOGIT = -6.0


class _Tables(NamedTuple):
    """The clusters and adjacent pairs of all candidates, numbered consecutively."""

    labels: IndexArray  # (candidate_count, row_count), numbered within the candidate
    cluster_offsets: IndexArray  # (candidate_count + 1,)
    pair_offsets: IndexArray  # (candidate_count + 1,)
    sizes: IndexArray  # (cluster_count,)
    clusters: FloatArray  # (cluster_count, _CLUSTER_FEATURE_COUNT)
    pairs: IndexArray  # (pair_count, 4)
    pair_values: FloatArray  # (pair_count, 5), in the order of the first five cluster columns


@kernel
def _describe_clusters(
    rows: FloatArray,
    state: ClusterState,
    pair_values: FloatArray,
    matrix: FloatArray,
    vectors: FloatArray,
    clusters: FloatArray,
) -> None:
    """Write the features of each cluster that depend on its own partition alone."""
    column_count, k = rows.shape[1], len(clusters)
    prior, whitened, third_moment = vectors[0], vectors[1], vectors[2]
    prior_weight = compute_prior_weight(column_count)
    for column in range(column_count):
        prior[column] = 1e-14
        for cluster in range(k):
            prior[column] += (
                compute_covariance(state, cluster, column, column)
                * state.sizes[cluster]
                / len(rows)
            )
    for cluster in range(k):
        size, features, sums = (
            state.sizes[cluster],
            clusters[cluster],
            state.statistic_sums[cluster],
        )
        for row in range(column_count):
            third_moment[row] = 0.0
            for column in range(row + 1):
                scatter = size * compute_covariance(state, cluster, row, column)
                scatter += prior_weight * prior[row] * (row == column)
                matrix[row, column] = scatter / (size + prior_weight)
        log_volume = factorize_cholesky(matrix)
        sample_size, second_moment, fourth_moment = min(size, MAX_SAMPLE_SIZE), 1e-9, 1e-9
        for index in range(sample_size):
            for column in range(column_count):
                whitened[column] = (
                    rows[state.samples[cluster, index], column] - state.sums[cluster, column] / size
                )
            solve_lower(matrix, whitened)
            square = compute_dot_product(whitened, whitened)
            second_moment += square / sample_size
            fourth_moment += square**2 / sample_size
            for column in range(column_count):
                third_moment[column] += whitened[column] * square / sample_size
        radius, growth = sums[RADIUS] / size, sums[GROWTH] / size
        features[_LOG_SIZE] = math.log(size)
        features[_LOG_VOLUME] = log_volume
        features[_KURTOSIS] = math.log(fourth_moment / second_moment**2 / (1 + 2 / column_count))
        features[_SKEWNESS] = math.sqrt(
            compute_dot_product(third_moment, third_moment) / second_moment**3
        )
        features[_NEGENTROPY] = (log_volume - math.log(size)) / column_count - radius
        features[_RADIUS_DEVIATION] = math.sqrt(
            max(sums[SQUARED_RADIUS] / size - radius**2, 0.0)
        ) / (growth + 0.02)
        features[_GROWTH] = growth
        features[_CONDUCTANCE] = math.sqrt(state.external_edge_counts[cluster] / size)
        features[_SPLIT_LOGIT] = features[_BALANCED_SPLIT_LOGIT] = _MIN_LOGIT
        features[_SPLIT_GAP] = radius - 1
        for column in range(_GAP + 1):
            features[column] = np.inf if k > 1 else radius * (column == _GAP)
    for pair in range(len(pair_values)):
        for side in range(2):
            features = clusters[state.pairs[pair, side]]
            for column in range(_GAP + 1):
                features[column] = min(features[column], pair_values[pair, column])


@kernel
def _compare_candidates(
    tables: _Tables,
    origins: IndexArray,
    counts: IndexArray,
    matches: IndexArray,
    agreements: FloatArray,
) -> None:
    """Write each cluster's features that depend on other candidates, and the pairwise agreements.

    An agreement is the Jaccard index of the sets of row pairs that two candidates put together.
    """
    offsets, row_count = tables.cluster_offsets, tables.labels.shape[1]
    for candidate in range(len(origins)):
        clusters = tables.clusters[offsets[candidate] : offsets[candidate + 1]]
        sizes = tables.sizes[offsets[candidate] : offsets[candidate + 1]]
        for other in range(len(origins)):
            if other == candidate:
                continue
            other_sizes = tables.sizes[offsets[other] : offsets[other + 1]]
            for part in range(len(other_sizes)):
                for cluster in range(len(sizes)):
                    counts[part, cluster] = 0
            for row in range(row_count):
                counts[tables.labels[other, row], tables.labels[candidate, row]] += 1
            is_independent = origins[other] != origins[candidate]
            intersection = union = 0.0
            for cluster in range(len(sizes)):
                union += sizes[cluster] ** 2
            for part in range(len(other_sizes)):
                union += other_sizes[part] ** 2
                matches[part] = -1
                for cluster in range(len(sizes)):
                    count = counts[part, cluster]
                    intersection += count**2
                    if count > 0.7 * other_sizes[part]:
                        matches[part] = cluster
                    if is_independent:
                        overlap = count / (sizes[cluster] + other_sizes[part] - count)
                        clusters[cluster, _RECURRENCE] = max(
                            clusters[cluster, _RECURRENCE], overlap
                        )
            agreements[candidate, other] = intersection / (union - intersection)
            for pair in range(tables.pair_offsets[other], tables.pair_offsets[other + 1]):
                first, second = tables.pairs[pair, FIRST], tables.pairs[pair, SECOND]
                cluster, values = matches[first], tables.pair_values[pair]
                if cluster < 0 or cluster != matches[second]:
                    continue
                features = clusters[cluster]
                features[_SPLIT_LOGIT] = max(features[_SPLIT_LOGIT], values[_LOGIT])
                if 8 * min(other_sizes[first], other_sizes[second]) >= sizes[cluster]:
                    features[_BALANCED_SPLIT_LOGIT] = max(
                        features[_BALANCED_SPLIT_LOGIT], values[_LOGIT]
                    )
                    features[_SPLIT_SEPARATION] = max(
                        features[_SPLIT_SEPARATION], values[_SEPARATION]
                    )
                    features[_SPLIT_GAP] = max(features[_SPLIT_GAP], values[_GAP])


def _build_tables(graph: NeighborGraph, proposals: list[Proposal], network: Network) -> _Tables:
    column_count = graph.rows.shape[1]
    matrix, vectors = np.empty((column_count, column_count)), np.empty((3, column_count))
    parts: list[tuple[IndexArray, FloatArray, IndexArray, FloatArray]] = []
    indices: dict[bytes, int] = {}
    for proposal in proposals:
        # Different routes often find the same partition.
        if (index := indices.setdefault(proposal.labels.tobytes(), len(parts))) < len(parts):
            parts.append(parts[index])
            continue
        state = build_state(graph, proposal.labels)
        logits, features = score_pairs(graph, state, network)
        values = np.empty((len(logits), _GAP + 1))
        values[:, _LOGIT], values[:, _GAP] = logits.clip(_MIN_LOGIT, 12), state.boundaries[:, GAP]
        values[:, _SEPARATION:_GAP] = features[:, [SEPARATION, VALLEY_DEPTH, VALLEY_SIGNIFICANCE]]
        clusters = np.zeros((len(state.sizes), _CLUSTER_FEATURE_COUNT))
        _describe_clusters(graph.rows, state, values, matrix, vectors, clusters)
        parts.append((state.sizes, clusters, state.pairs, values))
    return _Tables(
        np.array([proposal.labels for proposal in proposals]),
        np.cumsum([0, *(len(part[0]) for part in parts)]),
        np.cumsum([0, *(len(part[2]) for part in parts)]),
        *map(np.concatenate, zip(*parts, strict=True)),
    )


def compute_partition_features(
    graph: NeighborGraph, columns: FloatArray, proposals: list[Proposal], network: Network
) -> FloatArray:
    """Compute the features of `proposals`, of shape (len(proposals), feature_count).

    They are the means, minima and maxima of the clusters' features, and scores of the whole
    partition relative to the best among `proposals`. `network` is the pair classifier.
    """
    row_count, column_count = graph.rows.shape
    tables = _build_tables(graph, proposals, network)
    clusters, starts, ks = (
        tables.clusters,
        tables.cluster_offsets[:-1],
        np.diff(tables.cluster_offsets),
    )
    origins = np.array([proposal.origin for proposal in proposals], np.int64)
    agreements = np.zeros((len(proposals), len(proposals)))
    counts = np.empty((ks.max(), ks.max()), np.int64)
    _compare_candidates(tables, origins, counts, np.empty(ks.max(), np.int64), agreements)
    clusters[:, _GAP] = np.arcsinh(clusters[:, _GAP] - clusters[:, _SPLIT_GAP])
    clusters[:, _PROBABILITY] = 1 / (1 + np.exp(-clusters[:, _LOGIT]))
    clusters[:, _SPLIT_PROBABILITY] = 1 / (1 + np.exp(-clusters[:, _SPLIT_LOGIT]))
    clusters[:, _SPLIT_GAP] = clusters[:, _PROBABILITY] * (1 - clusters[:, _SPLIT_PROBABILITY])

    means = np.add.reduceat(clusters * (tables.sizes / row_count)[:, None], starts)
    minima = np.minimum.reduceat(clusters[:, [_LOGIT, _SEPARATION, _GAP, _LOG_SIZE]], starts)
    maxima = np.maximum.reduceat(
        clusters[:, [_LOGIT, _SPLIT_LOGIT, _CONDUCTANCE, _LOG_SIZE]], starts
    )
    entropies = math.log(row_count) - means[:, _LOG_SIZE]
    likelihoods = -means[:, _LOG_VOLUME] - entropies
    penalties = ks * (column_count + 1) * (column_count + 2) / 4 * math.log(row_count) / row_count
    variances = np.array(
        [compute_within_variances(columns, labels).sum() for labels in tables.labels]
    )
    explained = np.maximum(columns.var(axis=1).sum() / variances - 1, 0.02)
    scores = np.column_stack([
        4 * likelihoods,
        4 * (likelihoods - penalties / 2),
        np.log(explained / np.maximum(ks - 1, 1)),  # Calinski and Harabasz's index.
        entropies,
        means[:, [_LOGIT, _SEPARATION, _VALLEY_SIGNIFICANCE, _SPLIT_GAP]],
        -means[:, [_CONDUCTANCE, _NEGENTROPY, _SKEWNESS]],
    ])  # fmt: skip
    context = [math.log(row_count), math.log(column_count), ks.min() == ks.max(), ks[0] == 1]
    return np.column_stack([
        means[:, :_LOG_VOLUME],
        minima,
        maxima,
        np.arcsinh(scores - scores.max(axis=0)),
        np.arcsinh(4 * (likelihoods - likelihoods[0])) * (ks[0] == 1),
        entropies,
        np.log(ks),
        ks == 1,
        (agreements * (origins[:, None] != origins)).max(axis=1),
        agreements.sum(axis=1) / max(len(proposals) - 1, 1),
        origins[:, None] == np.arange(len(Origin)),
        np.tile(context, (len(ks), 1)),
    ])  # fmt: skip
