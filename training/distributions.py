"""Unimodal distributions, and mixtures of them."""

import numpy as np
from numpy.random import Generator

from bregma.data.arrays import FloatArray

FAMILIES = ["normal", "cube", "ball", "student", "independent_student", "gamma", "lognormal"]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a number between `low` and `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def sample_rotation(rng: Generator, column_count: int) -> FloatArray:
    """Sample an orthogonal matrix of shape (column_count, column_count) uniformly."""
    orthogonal, triangular = np.linalg.qr(rng.normal(size=(column_count, column_count)))
    return orthogonal * np.sign(triangular.diagonal())


def sample_unimodal(rng: Generator, family: str, row_count: int, column_count: int) -> FloatArray:
    """Sample rows of one of `FAMILIES`, with mean 0 and about unit variance."""
    shape = row_count, column_count
    rows = rng.normal(size=shape)
    match family:
        case "cube":
            return rng.uniform(-1.8, 1.8, shape)
        case "ball":
            radii = rng.random(row_count) ** (1 / column_count) * np.sqrt(column_count + 2.5)
            return rows * (radii / np.linalg.norm(rows, axis=1))[:, None]
        case "student":
            degrees = rng.uniform(3, 9)
            return 0.85 * rows / np.sqrt(rng.chisquare(degrees, (row_count, 1)) / degrees)
        case "independent_student":
            return 0.8 * rng.standard_t(rng.uniform(2.5, 8), shape)
        case "gamma":
            order = sample_log_uniform(rng, 0.9, 6)
            return (rng.gamma(order, size=shape) - order) / np.sqrt(order)
        case "lognormal":
            rows = np.exp(rng.uniform(0.2, 0.9) * rows)
            return (rows - rows.mean()) / rows.std()
    return rows


def sample_unclustered(rng: Generator, row_count: int, column_count: int) -> list[FloatArray]:
    """Sample one cluster, whose columns may be correlated, or counts."""
    if rng.random() < 0.14:
        shape, level_count = (row_count, column_count), int(sample_log_uniform(rng, 2, 20))
        is_poisson = rng.random() < 0.5
        counts = (
            rng.poisson(level_count / 2, shape)
            if is_poisson
            else rng.integers(level_count + (column_count < 3), size=shape)
        )
        return [counts.astype(float)]
    rows = sample_unimodal(rng, rng.choice([*FAMILIES, "normal", "cube"]), row_count, column_count)
    if rng.random() < 0.3:
        return [rows @ rng.normal(size=(column_count, column_count))]
    if rng.random() < 0.15:
        return [rows + rng.normal(size=(row_count, 1)) * rng.normal(1, 0.5, column_count)]
    return [rows * rng.lognormal(0, rng.choice([0, 0, 0.6]), column_count)]


def sample_blobs(
    rng: Generator, row_count: int, column_count: int, max_separation: float = 6.5
) -> list[FloatArray]:
    """Sample convex clusters, each moved until its Fisher separation from all others is enough."""
    max_k = min(max(row_count / 22, 3.5), {1: 7, 2: 55, 3: 20}.get(column_count, 14))
    k = int(sample_log_uniform(rng, 2, max_k if rng.random() < 0.6 else min(max_k, 6)))
    family = rng.choice(FAMILIES, p=[0.58, 0.08, 0.08, 0.08, 0.06, 0.08, 0.04])
    separation = sample_log_uniform(rng, 3.0, max_separation) + 9 / np.sqrt(row_count / k + 1) - 0.6
    if family in {"cube", "ball"} and column_count < 4:
        separation = max(separation, 4.2)  # Overlapping uniform clusters have no valley.
    separation *= rng.choice([1, 1, 1, 1, 1, 1, sample_log_uniform(rng, 1, 8)]) * (
        1.6 if row_count < 30 else 1
    )
    anisotropy, scale_range, separation_range = rng.choice([0, 0.25, 0.6], 3, p=[0.45, 0.35, 0.2])
    # Real tables have a few strong factors that all clusters share.
    spectrum = np.arange(1, column_count + 1) ** -rng.choice([0, rng.uniform(0.2, 1.2)])
    shared = spectrum[:, None] * sample_rotation(rng, column_count)
    fractions = rng.lognormal(0, rng.choice([0, 0.3, 0.6, 1.2]), k)
    sizes = np.maximum(
        fractions / fractions.sum() * row_count, max(2, min(14, row_count / k))
    ).astype(int)
    separations = separation * np.exp(np.abs(rng.normal(0, separation_range, k)))
    if k > 2 and rng.random() < 0.3:  # A distant cluster must not hide the split of the others.
        separations[-1] *= rng.uniform(1.5, 3.5)
        if row_count > 1000 and rng.random() < 0.6:
            sizes[-1] = max(12, row_count * rng.uniform(0.003, 0.012))
    clusters, centers, covariances = (
        [],
        np.zeros((k, column_count)),
        np.zeros((k, column_count, column_count)),
    )
    for index, size in enumerate(sizes):
        scales = rng.lognormal(0, anisotropy, column_count) * rng.lognormal(0, scale_range)
        transform = scales[:, None] * sample_rotation(rng, column_count) @ shared
        covariances[index] = covariance = transform.T @ transform
        if index:
            direction, origin = rng.normal(size=column_count) @ shared, centers[rng.integers(index)]
            direction /= np.sqrt(direction @ np.linalg.solve(covariance, direction))
            trials = origin + np.geomspace(1, 3000, 130)[:, None] * direction
            differences = trials - centers[:index, None]
            axes = differences @ np.linalg.inv(covariances[:index] + covariance)
            deviations = sum(
                np.sqrt((axes @ matrix * axes).sum(axis=2))
                for matrix in (covariances[:index], covariance)
            )
            achieved = (2 * (axes * differences).sum(axis=2) / (deviations + 1e-12)).min(axis=0)
            is_enough = achieved >= separations[index]
            centers[index] = trials[is_enough.argmax() if is_enough.any() else -1]
        clusters.append(
            sample_unimodal(rng, family, size, column_count) @ transform + centers[index]
        )
    return clusters


def sample_overlapping(rng: Generator, row_count: int, column_count: int) -> list[FloatArray]:
    """Sample Gaussians that touch or cross, but differ in shape so that few rows are ambiguous."""
    k = int(sample_log_uniform(rng, 2, min(9, max(3, row_count / 70))))
    sizes = (rng.dirichlet(np.full(k, 8)) * row_count).astype(int) + 25
    while True:
        centers = rng.normal(0, sample_log_uniform(rng, 0.3, 1.5), (k, column_count))
        scales = np.repeat(np.exp(rng.uniform(-3, -0.7, (k, 1))), column_count, axis=1)
        scales[:, 0] = np.where(rng.random(k) < 0.7, rng.uniform(0.5, 1.3, k), scales[:, 0])
        transforms = scales[:, :, None] * [sample_rotation(rng, column_count) for _ in range(k)]
        clusters = [
            rng.normal(size=(size, column_count)) @ transform + center
            for size, transform, center in zip(sizes, transforms, centers, strict=True)
        ]
        whitened = (np.vstack([rows[:25] for rows in clusters]) - centers[:, None]) @ np.linalg.inv(
            transforms
        )
        scores = (np.log(sizes) - np.log(scales).sum(axis=1))[:, None] - (whitened**2).sum(
            axis=2
        ) / 2
        if (scores.argmax(axis=0) == np.arange(k).repeat(25)).mean() > 0.92:
            return clusters
