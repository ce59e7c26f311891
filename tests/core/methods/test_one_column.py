"""k-means on one column, against a quadratic dynamic program written from the definition."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import kl_div

import bregma
from bregma.methods.kmeans.memory import estimate_k_means_memory
from bregma.methods.kmeans.one_column import estimate_one_column_memory

DIVERGENCES = {
    "euclidean": lambda x, c: (x - c) ** 2,
    "kl": kl_div,
    "itakura_saito": lambda x, c: x / c - np.log(x / c) - 1,
    "norm_like": lambda x, c: x**3 + 2 * c**3 - 3 * x * c**2,
}


def compute_optimal_distortions(values, weights, distance="euclidean"):
    """Return the least distortion for each k from 1."""
    order, size = np.argsort(values), len(values) + 1
    costs = np.full((size, size), np.inf)
    for start, stop in zip(*np.triu_indices(size, 1), strict=True):
        x, w = values[order[start:stop]], weights[order[start:stop]]
        costs[start, stop] = w @ DIVERGENCES[distance](x, w @ x / w.sum())
    totals = [costs[0]]
    for _ in values[1:]:
        totals.append((totals[-1][:, None] + costs).min(axis=0))
    return [total[-1] for total in totals]


@pytest.mark.parametrize("distance", DIVERGENCES)
@pytest.mark.parametrize("seed", range(3))
def test_every_k_is_optimal(distance, seed):
    rng = np.random.default_rng(seed)
    # Equally spaced values tie, so that no penalty gives some of the k.
    values = [rng.lognormal(size=130), np.arange(1.0, 71), rng.integers(1, 60, 90) / 4][seed]
    weights = np.ones(len(values)) if seed else rng.lognormal(size=len(values))
    expected = compute_optimal_distortions(values, weights, distance)
    for k in range(1, len(np.unique(values)) + 1):
        result = bregma.k_means(values, k, distance=distance, weights=weights, effort="fast")
        assert result.distortion.within == pytest.approx(expected[k - 1], rel=1e-6, abs=1e-12)


def test_binned_first_penalty_leads_to_the_optimum():
    values = np.sort(np.random.default_rng(0).standard_cauchy(1500))
    sums, squares = (np.append(0, np.cumsum(values**power)) for power in (1, 2))
    start, stop = np.triu_indices(len(sums), 1)
    costs = np.full((len(sums), len(sums)), np.inf)
    costs[start, stop] = (
        squares[stop] - squares[start] - (sums[stop] - sums[start]) ** 2 / (stop - start)
    )
    totals = costs[0]
    for k in range(2, 7):
        totals = (totals[:, None] + costs).min(axis=0)
        assert bregma.k_means(values, k).distortion.within == pytest.approx(totals[-1], rel=1e-9)


@pytest.mark.parametrize("distance", DIVERGENCES)
def test_offset_does_not_change_the_clusters(distance):
    values = np.random.default_rng(0).random(400).round(3) * 1000
    expected = bregma.k_means(values, 9).distortion.within
    labels = bregma.k_means(values + 1.7e12, 9, distance=distance, effort="fast").labels
    distortion = sum(values[labels == c].var() * np.sum(labels == c) for c in range(9))
    assert distortion == pytest.approx(expected, rel=1e-9)


def test_outliers_do_not_change_the_other_clusters():
    values = np.random.default_rng(0).normal(size=5000)
    result = bregma.k_means(np.r_[-1e36, values, 1e20, 1e36], 13, effort="fast")
    assert result.distortion.within == pytest.approx(
        bregma.k_means(values, 10).distortion.within, rel=1e-9
    )


def test_sparse_rows_and_all_efforts_and_seeds_agree():
    rows = np.maximum(np.random.default_rng(0).normal(-1, size=(3000, 1)), 0)
    expected = bregma.k_means(rows, 12, distance="kl").labels
    for seed, effort in enumerate(("fast", "thorough"), 1):
        result = bregma.k_means(sparse.csr_array(rows), 12, distance="kl", effort=effort, seed=seed)
        np.testing.assert_array_equal(result.labels, expected)


def test_memory_estimate_covers_the_peak():
    values, weights = np.random.default_rng(0).random((2, 50_000))
    bregma.k_means(values, 8, weights=weights)
    tracemalloc.start()
    bregma.k_means(values, 8, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= estimate_k_means_memory(len(values), 1, 8) + estimate_one_column_memory(
        len(values)
    )


def test_timestamps_are_clustered_exactly():
    values = np.array([0, 1, 2, 5, 6, 7, 11, 12, 20]) + 1.7e12
    document = bregma.cluster(values, k=4, effort="fast", scale="none").to_dict()
    assert document["labels"] == [0, 0, 0, 1, 1, 1, 2, 2, 3]
    assert document["metrics"]["distortion"] == 4.5
