"""Train the pair classifier and the partition ranker of `method=auto` on simulated data."""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.methods.auto.candidates import propose_partitions
from bregma.methods.auto.coordinates import compute_coordinates
from bregma.methods.auto.gaussians import (
    agglomerate_cells,
    find_cells,
    refine_centers,
    refine_mixture,
)
from bregma.methods.auto.graph import NeighborGraph, build_graph, find_basins
from bregma.methods.auto.merging import allocate_tests, cut_sequence, merge_clusters
from bregma.methods.auto.network import Network
from bregma.methods.auto.pair_features import PAIR_FEATURE_COUNT
from bregma.methods.auto.partition_features import compute_partition_features
from training.optimizer import fit_network
from training.simulation import simulate_dataset

_MAX_CANDIDATE_COUNT = 16


class Dataset(NamedTuple):
    graph: NeighborGraph
    columns: FloatArray
    labels: IndexArray


def build_dataset(seed: int) -> Dataset:
    """Simulate the data set of `seed`, and build its neighbor graph."""
    rng = np.random.default_rng(seed)
    rows, labels = simulate_dataset(rng)
    coordinates, columns = compute_coordinates(rows, rng)
    return Dataset(build_graph(coordinates), columns, labels)


def count_classes(labels: IndexArray, classes: IndexArray) -> IndexArray:
    """Compute the contingency table of `labels` and `classes`. Column 0 counts the outliers."""
    shape = labels.max() + 1, classes.max() + 2
    return np.bincount(labels * shape[1] + classes + 1, minlength=shape[0] * shape[1]).reshape(
        shape
    )


def collect_pair_examples(
    dataset: Dataset, labels: IndexArray, network: Network, rng: np.random.Generator
) -> FloatArray:
    """Merge the clusters of `labels`, and return a row (target, weight, *features) for each test.

    The target is the cosine distance between the two clusters' class counts. Tests of large parts
    of classes decide the result, so they are sampled more often.
    """
    tests = allocate_tests(30 * int(labels.max() + 1))
    merges = merge_clusters(dataset.graph, labels, network, tests).merges
    is_used = tests.subjects[:, 0] >= 0
    subjects, features = tests.subjects[is_used], tests.features[is_used]
    counts = count_classes(labels, dataset.labels).astype(float)
    class_sizes = counts[:, 1:].sum(axis=0)
    sides = np.empty((len(subjects), 2, counts.shape[1]))
    order = subjects[:, 0].argsort(kind="stable")
    starts = np.searchsorted(subjects[order, 0], np.arange(len(merges) + 1))
    for step, (first, second) in enumerate(merges.tolist()):
        if starts[step] < starts[step + 1]:
            indices = order[starts[step] : starts[step + 1]]
            sides[indices] = counts[subjects[indices, 1:]]
        counts[first] += counts[second]
    is_noise = (sides[:, :, 0] > 0.6 * sides.sum(axis=2)).any(axis=1)
    sides = sides[:, :, 1:] + 1e-9
    directions = sides / np.linalg.norm(sides, axis=2, keepdims=True)
    targets = np.where(is_noise, 0, np.clip(1.2 - 1.3 * directions.prod(axis=1).sum(axis=1), 0, 1))
    coverages = (sides / class_sizes).max(axis=2).min(axis=1)
    purities = (sides.max(axis=2) / sides.sum(axis=2)).min(axis=1)
    importances = np.where(is_noise, 0.05, (0.02 + coverages) * purities**2)
    importances /= np.sqrt(1 + importances.sum() / 5)
    probabilities = np.minimum(8 * importances, 1)
    examples = np.column_stack([targets, importances / probabilities, features])
    return examples[rng.random(len(examples)) < probabilities].astype(np.float32)


def collect_pair_round(datasets: list[Dataset], network: Network, seed: int) -> FloatArray:
    """Collect the tests that `network` makes on basins, and on center-based partitions."""
    rng, examples = np.random.default_rng(seed), []
    for dataset in datasets:
        starts = [find_basins(dataset.graph)]
        if rng.random() < 0.6:
            k = int(dataset.labels.max() + 1 + rng.integers(1, 4))
            cells = find_cells(dataset.columns, min(3 * k + 10, len(dataset.labels)))
            is_spherical = rng.random() < 0.4
            labels = cut_sequence(
                agglomerate_cells(dataset.columns, cells, is_spherical=is_spherical), k
            )
            starts.append(
                (refine_centers if is_spherical else refine_mixture)(dataset.columns, labels)
            )
        examples += [
            collect_pair_examples(dataset, labels, network, rng)
            for labels in starts
            if labels.any()
        ]
    return np.vstack(examples)


def fit_pair_network(examples: FloatArray, step_count: int) -> Network:
    """Fit the pair classifier to rows of (target, weight, *features) by weighted cross-entropy."""
    targets, weights = examples[:, 0].copy(), examples[:, 1] / examples[:, 1].mean()

    def compute_gradient(logits: FloatArray, indices: IndexArray) -> FloatArray:
        return weights[indices] * (1 / (1 + np.exp(-logits)) - targets[indices])

    return fit_network(
        examples[:, 2:],
        compute_gradient,
        unit_count=40,
        step_count=step_count,
        batch_size=512,
        weight_decay=0.03,
    )


def build_initial_network() -> Network:
    """Build the classifier of the first round, which merges the pairs with the widest boundary."""
    weights = np.zeros((1, PAIR_FEATURE_COUNT))
    weights[0, 10] = -1
    bounds = np.outer([-99.0, 99.0], np.ones(PAIR_FEATURE_COUNT))
    return Network(bounds, weights, np.array([9.0]), np.ones(1))


def compute_rand_index(labels: IndexArray, classes: IndexArray) -> float:
    """Compute the adjusted Rand index on the rows that are not outliers."""
    counts = count_classes(labels, classes)[:, 1:].astype(float)
    joint, first, second, total = (
        (part * (part - 1)).sum()
        for part in (counts, counts.sum(axis=0), counts.sum(axis=1), counts.sum())
    )
    expected = first * second / total
    return (
        1.0
        if joint == first == second
        else float((joint - expected) / ((first + second) / 2 - expected))
    )


def compute_mean_overlap(labels: IndexArray, classes: IndexArray) -> float:
    """Compute the mean over `classes` of the Jaccard index with the best-matching cluster."""
    counts = count_classes(labels, classes)[:, 1:]
    unions = counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts
    return float((counts / np.maximum(unions, 1)).max(axis=0).mean())


def collect_rankings(dataset: Dataset, network: Network, k_min: int, k_max: int) -> FloatArray:
    """Return rows of (score, *features) for the candidates, padded with copies of score -1."""
    proposals = propose_partitions(dataset.graph, dataset.columns, network, k_min, k_max)
    features = compute_partition_features(dataset.graph, dataset.columns, proposals, network)
    scores = np.array(
        [max(compute_rand_index(proposal.labels, dataset.labels), 0) for proposal in proposals]
    )
    # Outliers are left out of the index, but clusters made of them are still errors.
    ks = np.array([proposal.labels.max() + 1 for proposal in proposals])
    scores *= 1 - 0.05 * np.minimum(np.abs(np.log(ks / (dataset.labels.max() + 1))), 1)
    # The index hardly changes when a small cluster is missed.
    scores *= [
        0.6 + 0.4 * compute_mean_overlap(proposal.labels, dataset.labels) for proposal in proposals
    ]
    examples = np.resize(
        np.column_stack([scores, features]), (_MAX_CANDIDATE_COUNT, features.shape[1] + 1)
    )
    examples[len(proposals) :, 0] = -1
    return examples.astype(np.float32)


def fit_ranking_network(rankings: FloatArray, member_count: int = 4) -> Network:
    """Fit the ranker, an average of networks, to arrays from `collect_rankings`.

    The loss is the cross-entropy of each logit with its score, less the expected score of a
    candidate drawn from the softmax of the logits.
    """
    scores = rankings[:, :, 0].copy()

    def compute_gradient(logits: FloatArray, indices: IndexArray) -> FloatArray:
        targets = scores[indices]
        odds = np.exp(logits) * (targets >= 0)
        choices = odds**2 / (odds**2).sum(axis=1, keepdims=True)
        regrets = (choices * targets).sum(axis=1, keepdims=True) - targets
        return (odds / (1 + odds) - targets) * (targets >= 0) + 16 * choices * regrets

    members = [
        fit_network(
            rankings[:, :, 1:],
            compute_gradient,
            unit_count=32,
            step_count=4000,
            batch_size=48,
            weight_decay=0.3,
            seed=seed,
        )
        for seed in range(member_count)
    ]
    weights, biases, output_weights = map(np.concatenate, list(zip(*members, strict=True))[1:])
    return Network(members[0].bounds, weights, biases, output_weights / member_count)
