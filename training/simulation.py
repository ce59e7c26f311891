"""Random labeled data sets. What is a cluster here is what the networks learn to call one."""

import numpy as np
from numpy.random import Generator

from bregma.data.arrays import FloatArray, IndexArray
from training.distributions import (
    sample_blobs,
    sample_log_uniform,
    sample_overlapping,
    sample_rotation,
    sample_unclustered,
)
from training.shapes import sample_interleaved, sample_shapes, sample_tiles

NOISE_LABEL = -1


def _sample_table(rng: Generator, row_count: int, column_count: int) -> list[FloatArray]:
    """Sample blobs with skewed columns, some of them binary, in standard or arbitrary units."""
    clusters = sample_blobs(rng, row_count, column_count, max_separation=5)
    rows = np.vstack(clusters)
    if rng.random() < 0.3:  # A hidden binary factor shifts all clusters alike, with no valley.
        signs = rng.choice([-1, 1], (len(rows), 1))
        deviations = clusters[0] - clusters[0].mean(axis=0)
        rows += signs * deviations[0] * rng.uniform(0.6, 1.2) / np.sqrt(column_count)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    rows = np.exp(rows.clip(-4, 4) * rng.uniform(0.01, rng.choice([0.1, 0.4, 0.7]), column_count))
    if rng.random() < 0.3:  # Heavy tails in all columns at once.
        for part in np.split(rows, np.cumsum([len(cluster) for cluster in clusters])[:-1]):
            part += (part - part.mean(axis=0)) * (rng.lognormal(-0.1, 0.35, (len(part), 1)) - 1)
    if rng.random() < 0.2:
        is_binary = rng.random(column_count) < 0.3
        rows[:, is_binary] = (rows > np.median(rows, axis=0))[:, is_binary]
    rows *= rng.lognormal(0, rng.choice([0, 0, 1.5]), column_count) / rows.std(axis=0)
    return np.split(rows, np.cumsum([len(cluster) for cluster in clusters])[:-1])


def _sample_clusters(rng: Generator) -> list[FloatArray]:
    row_count = int(
        sample_log_uniform(rng, *((3000, 10000) if rng.random() < 0.08 else (90, 2500)))
    )
    low_count, high_count = (
        rng.choice([1, 2, 3], p=[0.08, 0.74, 0.18]),
        int(sample_log_uniform(rng, 4, 45)),
    )
    high_row_count = (
        row_count if rng.random() < 0.3 else min(row_count, int(sample_log_uniform(rng, 60, 900)))
    )
    kind = rng.random()
    if kind < 0.07:
        sample = sample_unclustered if kind < 0.03 else sample_blobs
        return sample(rng, int(sample_log_uniform(rng, 5, 90)), int(sample_log_uniform(rng, 1, 10)))
    if kind < 0.15:
        return sample_unclustered(rng, row_count, low_count)
    if kind < 0.23:
        return sample_unclustered(rng, high_row_count, high_count)
    if kind < 0.43:
        return sample_blobs(rng, row_count, low_count)
    if kind < 0.48:
        return sample_blobs(rng, high_row_count, high_count)
    if kind < 0.60:
        return _sample_table(rng, high_row_count, int(sample_log_uniform(rng, 3, 36)))
    if kind < 0.65:
        return sample_overlapping(rng, row_count, rng.choice([2, 2, 2, 3, 5]))
    sample = sample_shapes if kind < 0.82 else sample_tiles if kind < 0.88 else sample_interleaved
    clusters = sample(rng, max(row_count, 200))
    if rng.random() < 0.15:  # The same shapes on a curved surface in more columns.
        scale, column_count = np.vstack(clusters).std(axis=0).max(), rng.choice([3, 3, high_count])
        frequencies = rng.normal(0, 0.3 / scale, (clusters[0].shape[1], column_count))
        phases, deviation = rng.uniform(0, 7, column_count), sample_log_uniform(rng, 0.0005, 0.006)
        return [
            np.sin(rows @ frequencies + phases)
            + rng.normal(0, deviation, (len(rows), column_count))
            for rows in clusters
        ]
    rotation = sample_rotation(rng, clusters[0].shape[1])
    return [rows @ rotation for rows in clusters]


def simulate_dataset(rng: Generator) -> tuple[FloatArray, IndexArray]:
    """Sample rows in random order, and their labels. Outliers have `NOISE_LABEL`."""
    clusters = _sample_clusters(rng)
    rows = np.vstack(clusters)
    labels = np.arange(len(clusters)).repeat([len(cluster) for cluster in clusters])
    row_count, column_count = rows.shape
    if len(clusters) > 1 and row_count > 100 and rng.random() < 0.22:
        noise_count = int(row_count * sample_log_uniform(rng, 0.005, 0.15)) + 1
        noise = rows.min(axis=0) + np.ptp(rows, axis=0) * rng.uniform(
            -0.1, 1.1, (noise_count, column_count)
        )
        if rng.random() < 0.25:  # A thin bridge between two clusters.
            start, stop = (
                clusters[index].mean(axis=0) for index in rng.permutation(len(clusters))[:2]
            )
            bridge = start + rng.random((row_count // (12 * len(clusters)), 1)) * (stop - start)
            noise = np.vstack(
                [noise, bridge + rng.normal(0, 0.01 * np.linalg.norm(stop - start), bridge.shape)]
            )
        rows, labels = np.vstack([rows, noise]), np.append(labels, np.full(len(noise), NOISE_LABEL))
    if rng.random() < 0.1:
        deviations = np.median([cluster.std(axis=0) for cluster in clusters], axis=0) + 1e-9
        max_step = 1.0 if len(clusters) == 1 else 0.4 if column_count > 3 else 0.08
        steps = deviations * max_step * rng.uniform(0.2, 1)
        rows = np.round(rows / steps) * steps
    order = rng.permutation(len(rows))
    return rows[order], labels[order]
