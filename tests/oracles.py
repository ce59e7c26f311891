"""Slow reference implementations, written from the definitions without importing bregma."""

import numpy as np
from scipy.special import kl_div


def compute_divergences(rows, centers, distance="euclidean", alpha=3.0, precision=None):
    """D(row, center) for every pair, as a (rows, centers) matrix."""
    x = np.asarray(rows, float)
    columns = []
    for c in np.asarray(centers, float):
        if distance in ("euclidean", "squared_euclidean"):
            column = ((x - c) ** 2).sum(axis=1)
        elif distance == "mahalanobis":
            column = ((x - c) @ precision * (x - c)).sum(axis=1)
        elif distance == "cosine":
            column = 1 - x @ c / np.linalg.norm(x, axis=1) / np.linalg.norm(c)
        elif distance == "kl":
            column = kl_div(x, c).sum(axis=1)
        elif distance == "itakura_saito":
            column = (x / c - np.log(x / c) - 1).sum(axis=1)
        else:
            column = (x**alpha + (alpha - 1) * c**alpha - alpha * x * c ** (alpha - 1)).sum(axis=1)
        columns.append(column)
    return np.column_stack(columns)


def find_nearest_centers(rows, centers, distance="euclidean", **parameters):
    divergences = compute_divergences(rows, centers, distance, **parameters)
    labels = divergences.argmin(axis=1)
    for row in np.flatnonzero(np.isinf(divergences.min(axis=1))):
        x = rows[row]
        ranks = [(x[c == 0].sum(), kl_div(x, c)[c > 0].sum()) for c in centers]
        labels[row] = ranks.index(min(ranks))
    return labels


def compute_means(rows, labels, weights, distance="euclidean"):
    if distance == "cosine":
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    centers = np.array(
        [np.average(rows[labels == j], 0, weights[labels == j]) for j in range(labels.max() + 1)]
    )
    if distance == "cosine":
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    return centers


def run_lloyd(rows, centers, iteration_count, weights, distance="euclidean", **parameters):
    """Labels and centers after `iteration_count` updates. No cluster may become empty."""
    labels = find_nearest_centers(rows, centers, distance, **parameters)
    for _ in range(iteration_count):
        centers = compute_means(rows, labels, weights, distance)
        labels = find_nearest_centers(rows, centers, distance, **parameters)
    return labels, centers


def compute_scatter_matrices(rows, labels, weights):
    """S_W, S_B and S_T."""
    centers, global_mean = compute_means(rows, labels, weights), np.average(rows, 0, weights)

    def compute_scatter(deviations):
        return (deviations * weights[:, None]).T @ deviations

    return (
        compute_scatter(rows - centers[labels]),
        compute_scatter(centers[labels] - global_mean),
        compute_scatter(rows - global_mean),
    )


def group_row_indices(labels):
    """Return each cluster's row indices as sorted lists, independent of label numbering."""
    labels = np.asarray(labels)
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
