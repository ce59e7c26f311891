"""Slow reference implementations of distances, linkages and pairwise scores."""

import itertools

import numpy as np
from scipy.special import xlogy

NON_QUADRATIC = ("kl", "itakura_saito", "norm_like")


def compute_divergence(x, c, name, alpha=3.0):
    """From each x to each c, summed over the last axis."""
    if name == "kl":
        return (xlogy(x, x) - xlogy(x, c) - x + c).sum(axis=-1)
    if name == "itakura_saito":
        return (x / c - np.log(x / c) - 1).sum(axis=-1)
    if name == "norm_like":
        return (x**alpha + (alpha - 1) * c**alpha - alpha * x * c ** (alpha - 1)).sum(axis=-1)
    return ((x - c) ** 2).sum(axis=-1)


def compute_distance_matrix(rows, name, p=2.0, alpha=3.0):
    x, y = rows[:, None], rows[None]
    products = rows @ rows.T
    norms = np.diag(products)
    if name in NON_QUADRATIC:
        midpoint = (x + y) / 2
        return compute_divergence(x, midpoint, name, alpha) + compute_divergence(
            y, midpoint, name, alpha
        )
    if name == "cosine":
        return 1 - products / np.sqrt(np.outer(norms, norms))
    if name == "correlation":
        return 1 - np.corrcoef(rows)
    if name == "gower":
        return (np.abs(x - y) / np.ptp(rows, axis=0)).mean(axis=-1)
    if name == "haversine":
        sines, cosines = np.sin(np.radians(x - y) / 2) ** 2, np.cos(np.radians(rows[:, 0]))
        terms = sines[..., 0] + np.outer(cosines, cosines) * sines[..., 1]
        return 2 * 6371.0088 * np.arcsin(np.sqrt(terms))
    if name == "tanimoto":
        unions = norms[:, None] + norms - products
        return 1 - np.divide(products, unions, out=np.ones_like(unions), where=unions > 0)
    if name == "mahalanobis":
        precision = np.linalg.inv(np.atleast_2d(np.cov(rows.T)))
        return np.sqrt(np.einsum("ijk,kl,ijl->ij", x - y, precision, x - y))
    if name == "squared_euclidean":
        return ((x - y) ** 2).sum(axis=-1)
    order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": p}[name]
    return np.linalg.norm(x - y, order, axis=-1)


def assert_merges_are_closest(matrix, rows, linkage, name="euclidean", weights=None, alpha=3.0):
    """Replay the merges: each must join a closest pair, at that pair's cost."""
    n = len(rows)
    weights = np.ones(n) if weights is None else np.asarray(weights, float)
    distances = compute_distance_matrix(rows, name, alpha=alpha)
    if name == "cosine":
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    # A cluster is a vector of membership fractions, one per row.
    memberships, total_weights = dict(enumerate(np.eye(n))), dict(enumerate(weights))

    def compute_costs(node, others):
        membership, other_memberships = (
            memberships[node],
            np.array([memberships[other] for other in others]),
        )
        if linkage in ("single", "complete"):
            reduce, neutral = (np.min, np.inf) if linkage == "single" else (np.max, 0)
            return reduce(
                np.where(other_memberships > 0, reduce(distances[membership > 0], axis=0), neutral),
                axis=1,
            )
        if linkage in ("average", "weighted"):
            return other_memberships @ (distances @ membership)
        a, b = membership @ rows, other_memberships @ rows
        if linkage != "ward":
            return np.linalg.norm(a - b, axis=1)
        weight_a, weight_b = (
            total_weights[node],
            np.array([total_weights[other] for other in others]),
        )
        union = (weight_a * a + weight_b[:, None] * b) / (weight_a + weight_b)[:, None]
        cost_increase = weight_a * compute_divergence(a, union, name, alpha)
        cost_increase += weight_b * compute_divergence(b, union, name, alpha)
        return cost_increase if name in NON_QUADRATIC else np.sqrt(2 * cost_increase)

    costs = np.full((2 * n, 2 * n), np.inf)
    for row in range(1, n):
        costs[row, :row] = compute_costs(row, range(row))
    # Mathematically equal rows can differ by rounding, which a square root amplifies.
    rounding_error = 1e-12 * np.abs(costs[np.isfinite(costs)]).max(initial=1)
    for node, (a, b, height, count) in enumerate(matrix, n):
        a, b = int(a), int(b)
        assert a < b
        np.testing.assert_allclose(
            [costs[b, a], costs.min()], height, rtol=1e-9, atol=rounding_error
        )
        total_weights[node] = total_weights[a] + total_weights[b]
        part = 0.5 if linkage in ("weighted", "median") else total_weights[a] / total_weights[node]
        memberships[node] = part * memberships.pop(a) + (1 - part) * memberships.pop(b)
        assert count == np.count_nonzero(memberships[node])
        costs[[a, b]] = costs[:, [a, b]] = np.inf
        if others := list(memberships)[:-1]:
            costs[node, others] = compute_costs(node, others)
    assert len(memberships) == 1


def compute_pairwise_distortions(distances, labels):
    """The sum and the minimum of each cluster's distances, each divided by its size."""
    total = closest = 0.0
    for label in set(labels):
        members = np.flatnonzero(labels == label)
        member_distances = [distances[pair] for pair in itertools.combinations(members, 2)]
        total += sum(member_distances) / len(members)
        closest += min(member_distances, default=0) / len(members)
    return total, closest


def compute_min_split_scatter(rows):
    """Return the minimum within-cluster scatter over all splits along the principal axis."""
    axis = np.linalg.svd(rows - rows.mean(axis=0))[2][0]
    ordered = rows[np.argsort(rows @ axis)]
    return min(
        sum(((part - part.mean(axis=0)) ** 2).sum() for part in np.split(ordered, [cut]))
        for cut in range(1, len(rows))
    )


def group_row_indices(labels):
    """Return the partition as a set of sets of row indices."""
    labels = np.asarray(labels)
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels.tolist())}
