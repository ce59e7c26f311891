"""Seeded synthetic datasets, and a distortion computed independently of the library under test."""

import numpy as np
from scipy import sparse


def generate_mixture(
    row_count: int,
    column_count: int,
    component_count: int,
    *,
    separation: float = 1.0,
    seed: int = 0,
) -> np.ndarray:
    """Sample a (row_count, column_count) mixture of unit-variance Gaussians.

    `separation` is the standard deviation of the centers in each column. At 1, components overlap.
    """
    generator = np.random.default_rng(seed)
    centers = generator.normal(scale=separation, size=(component_count, column_count))
    data = generator.normal(size=(row_count, column_count))
    data += centers[generator.integers(component_count, size=row_count)]
    return data


def generate_positive_mixture(
    row_count: int, column_count: int, component_count: int, *, seed: int = 0
) -> np.ndarray:
    """Sample a log-normal mixture, for the divergences that require positive values."""
    return np.exp(0.5 * generate_mixture(row_count, column_count, component_count, seed=seed))


def generate_topic_counts(
    row_count: int, column_count: int, topic_count: int, words_per_row: int
) -> sparse.csr_array:
    """Sample sparse word counts: 30% of a row's words are from its topic, the rest uniform."""
    generator = np.random.default_rng(0)
    vocabularies = generator.integers(column_count, size=(topic_count, 400))
    row_topics = generator.integers(topic_count, size=(row_count, 1))
    topic_words = vocabularies[row_topics, generator.integers(400, size=(row_count, words_per_row))]
    uniform_words = generator.integers(column_count, size=topic_words.shape)
    sampled_words = np.where(
        generator.random(topic_words.shape) < 0.3, topic_words, uniform_words
    ).astype(np.int32)
    coordinates = (
        np.repeat(np.arange(row_count, dtype=np.int32), words_per_row),
        sampled_words.ravel(),
    )
    return sparse.csr_array(
        (np.ones(sampled_words.size), coordinates), shape=(row_count, column_count)
    )


def sample_initial_centers(data: np.ndarray, k: int, *, seed: int = 0) -> np.ndarray:
    """Sample `k` distinct rows of `data`, as initial centers shared by all implementations."""
    sample_indices = np.random.default_rng(seed).permutation(len(data))[: 20 * k]
    _, first_indices = np.unique(data[sample_indices], axis=0, return_index=True)
    return data[sample_indices[np.sort(first_indices)[:k]]].astype(np.float64)


def compute_distortion(data: np.ndarray, labels: np.ndarray | list[int]) -> float:
    """Compute the sum of squared distances from each row of `data` to its cluster's mean."""
    labels = np.asarray(labels)
    order = np.argsort(labels, kind="stable")
    total = 0.0
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        rows = data[members].astype(np.float64)
        total += float(np.square(rows - rows.mean(axis=0)).sum())
    return total
