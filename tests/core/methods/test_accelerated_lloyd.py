"""Approximations in k-means: momentum, the fused kernel, candidate lists and coresets."""

import numpy as np
import pytest

import oracles
from bregma.assignment.assignment_state import AssignmentState
from bregma.assignment.objective import Objective
from bregma.distances.divergences import get_divergence
from bregma.methods.kmeans.candidate_lists import CandidateLists
from bregma.methods.kmeans.coreset import build_coreset
from bregma.methods.kmeans.fused_lloyd import run_fused_lloyd
from bregma.methods.kmeans.momentum import create_momentum_state
from kmeans_contract import run_checked_k_means


def run_reference_momentum(rows, weights, centers, distance, step_count):
    """Run Lloyd with momentum streak / (streak + 2), restarting when the loss increases."""
    best, min_loss, streak = centers, np.inf, 0
    for _ in range(step_count):
        labels = oracles.find_nearest_centers(rows, centers, distance)
        means = oracles.compute_means(rows, labels, weights, distance)
        loss = (
            weights
            @ oracles.compute_divergences(rows, means, distance)[np.arange(len(rows)), labels]
        )
        if loss >= min_loss:
            centers, streak = best, 0
            continue
        centers = means + streak / (streak + 2) * (means - best)
        if distance == "cosine":
            centers /= np.linalg.norm(centers, axis=1, keepdims=True)
        best, min_loss, streak = means, loss, streak + 1
    return best


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl", "itakura_saito", "norm_like"])
def test_fused_lloyd_matches_reference(distance):
    rng = np.random.default_rng(0)
    rows, weights = 2 + rng.random((3001, 5)), rng.integers(1, 4, 3001).astype(float)
    if distance == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    objective = Objective(get_divergence(distance), distance == "cosine")
    state = create_momentum_state(objective, rows[:13], 0)
    run_fused_lloyd(AssignmentState(rows, weights, objective.divergence), state, 14)
    expected = run_reference_momentum(rows, weights, rows[:13], distance, 14)
    np.testing.assert_allclose(state.best, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("distance", "column_count"), [("euclidean", 6), ("euclidean", 45), ("kl", 6)]
)
def test_candidate_lists_track_nearest_center(distance, column_count):
    rng = np.random.default_rng(1)
    rows, centers = 1 + rng.random((1203, column_count)), 1 + rng.random((101, column_count))
    shard = AssignmentState(rows, np.ones(len(rows)), get_divergence(distance))
    candidates, first = CandidateLists(shard), oracles.find_nearest_centers(rows, centers, distance)
    candidates.assign(centers)
    assert np.mean(shard.labeled_rows.labels == first) > 0.995
    moved = centers + 0.02 * rng.normal(size=centers.shape)
    second = oracles.find_nearest_centers(rows, moved, distance)
    candidates.assign(moved)
    assert np.mean(shard.labeled_rows.labels[first != second] == second[first != second]) > 0.75
    shard.assign(moved)
    np.testing.assert_array_equal(shard.labeled_rows.labels, second)


@pytest.mark.parametrize(("distance", "k"), [("euclidean", 400), ("cosine", 400), ("kl", 1540)])
def test_search_with_candidate_lists_satisfies_invariants(distance, k):
    rows = np.random.default_rng(2).gamma(2.0, size=(4 * k, 6))
    run_checked_k_means(rows, k=k, distance=distance, effort="fast")


@pytest.mark.parametrize("period", [2, 5, 50])
def test_coreset_approximates_periodic_rows(period):
    kinds = np.arange(100_000) % period
    angles = 2 * np.pi * kinds / period
    rows = np.column_stack([np.cos(angles), np.sin(angles), kinds == 0]).astype(float)
    objective = Objective(get_divergence("euclidean"))
    shard = AssignmentState(rows, np.ones(len(rows)), objective.divergence)
    coreset = build_coreset(shard, objective, None, 2000, np.random.default_rng(period))
    assert 1900 < len(coreset.weights) < 2400
    assert coreset.weights.sum() == pytest.approx(len(rows), rel=0.03)
    np.testing.assert_allclose(
        coreset.weights @ coreset.rows / len(rows), rows.mean(axis=0), atol=0.06
    )


def test_cluster_sums_stay_accurate_after_outlier_moves():
    rows = np.random.default_rng(3).normal(size=(1000, 2))
    rows[0] = 1e30
    shard = AssignmentState(rows, np.ones(1000), get_divergence("euclidean"))
    for second in (-1e29, 1e30):
        shard.assign(np.array([[0.0, 0], [second, second], [-3, 0]]))
        sums, _ = shard.compute_totals()
    np.testing.assert_allclose(
        sums[0], rows[shard.labeled_rows.labels == 0].sum(axis=0), rtol=1e-12
    )
