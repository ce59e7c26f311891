"""Weights as copies, termination, and the cost of the search for k."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import bregma
from bregma.methods.kmeans import k_search


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "cosine", "kl"])
def test_weights_and_copies_have_same_objective_and_fixed_points(distance):
    rng = np.random.default_rng(0)
    rows, weights = rng.gamma(2.0, size=(150, 3)), rng.integers(1, 4, 150)
    weighted = {"data": rows, "weights": weights, "distance": distance}
    repeated = {"data": rows.repeat(weights, axis=0), "distance": distance}
    pairs = [[bregma.k_means(**form, initial_centers=rows[:7]) for form in (weighted, repeated)]]
    searched = bregma.k_means(**weighted, k=7)
    pairs.append([searched, bregma.k_means(**repeated, initial_centers=searched.centers)])
    searched = bregma.k_means(**repeated, k=7)
    pairs.append([bregma.k_means(**weighted, initial_centers=searched.centers), searched])
    for with_weights, with_copies in pairs:
        np.testing.assert_array_equal(with_weights.labels.repeat(weights), with_copies.labels)
        np.testing.assert_allclose(with_weights.centers, with_copies.centers)
        assert with_weights.distortion.within == pytest.approx(with_copies.distortion.within)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl", "norm_like"])
def test_single_row_moves_terminate_when_gains_are_rounding_errors(distance):
    rng = np.random.default_rng(0)
    rows = rng.random((2, 130))[np.arange(41) % 2] * (1 + 2.0**-50 * rng.integers(0, 4, (41, 130)))
    result = bregma.k_means(rows, 4, distance=distance, effort="thorough")
    assert result.sizes.all()
    assert result.distortion.within < 1e-20


def test_seeding_accepts_candidate_with_no_assigned_sparse_row():
    rows, weights = [[0.7, 0.2], [0.7, 0.2], [0.6, 0.3]], [3, 6, 6]
    assert bregma.split_tree(csr_array(rows), weights=weights).labels.tolist() == [0, 0, 1]


def test_lloyd_run_count_is_logarithmic_in_k_max(monkeypatch):
    runs, run_lloyd = [], k_search.run_lloyd
    monkeypatch.setattr(k_search, "run_lloyd", lambda *args: runs.append(None) or run_lloyd(*args))
    rng = np.random.default_rng(0)
    rows = 10 * np.arange(301).repeat(6) + rng.normal(scale=0.01, size=1806)
    result = bregma.k_means(rows, k_max=400, effort="fast")
    assert len(runs) < 150
    assert [score.k for score in result.k_scores] == list(range(1, 401))
    assert result.k == 301
    distortions = {score.k: score.distortion for score in result.k_scores}
    assert distortions[301] == pytest.approx(6 * rows.reshape(-1, 6).var(axis=1).sum())
