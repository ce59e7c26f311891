"""The k-means search: effort levels, selection of k, and invariants on random inputs."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import bregma
import oracles
from bregma.options.option_values import BREGMAN_DISTANCES
from kmeans_contract import run_checked_k_means

EFFORTS = ("fast", "balanced", "thorough")


def generate_blob_grid(side, rows_per_cluster, seed=0):
    true_centers = 10.0 + 6 * np.array(list(itertools.product(range(side), repeat=2)))
    noise = np.random.default_rng(seed).normal(size=(len(true_centers) * rows_per_cluster, 2))
    return np.repeat(true_centers, rows_per_cluster, axis=0) + noise, true_centers


@pytest.mark.parametrize("seed", range(42))
def test_random_inputs_satisfy_invariants(seed):
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.choice([9, 80, 700, 5000]), rng.choice([2, 3, 7, 30])
    distance = BREGMAN_DISTANCES[seed % len(BREGMAN_DISTANCES)]
    if distance == "mahalanobis":
        row_count = max(row_count, 3 * column_count)
    rows = rng.gamma(2.0, size=(row_count, column_count))
    if distance != "cosine" and seed % 2:
        rows = np.floor(rows)
    weights = rng.integers(0, 4, row_count)
    weights[:6] = 1
    run_checked_k_means(
        rows,
        k=int(rng.integers(1, 4 if row_count == 9 else 12)),
        distance=distance,
        smoothing=0.5 if distance == "itakura_saito" else 0,
        weights=weights,
        effort=rng.choice(EFFORTS[:2]),
        tolerance=0,
        seed=seed,
    )


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl", "itakura_saito", "norm_like"])
@pytest.mark.parametrize("seed", range(3))
def test_default_effort_matches_exhaustive_search(distance, seed):
    rng = np.random.default_rng(seed)
    rows, weights = rng.gamma(2.0, size=(7, 3)), rng.integers(1, 5, 7).astype(float)
    min_loss = np.inf
    for other_labels in itertools.product(range(3), repeat=6):
        labels = np.array([0, *other_labels])
        if len(set(labels)) == 3:
            divergences = oracles.compute_divergences(
                rows, oracles.compute_means(rows, labels, weights, distance), distance
            )
            min_loss = min(min_loss, weights @ divergences[np.arange(7), labels])
    result = bregma.k_means(rows, 3, distance=distance, weights=weights)
    assert result.distortion.within == pytest.approx(min_loss, rel=1e-9)


@pytest.mark.parametrize(("k", "optimum"), [(3, 78.85144), (6, 39.03999), (9, 27.78609)])
def test_default_effort_reaches_iris_optima(k, optimum):
    for seed in range(3):
        result = bregma.k_means(load_iris().data, k, seed=seed)
        assert result.distortion.within == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("distance", ["euclidean", "kl"])
@pytest.mark.parametrize("rows_per_cluster", [40, 1000])
def test_default_effort_finds_every_cluster(distance, rows_per_cluster):
    rows, true_centers = generate_blob_grid(7, rows_per_cluster)
    rows, true_centers = rows + 200, true_centers + 200
    for seed in range(3):
        centers = bregma.k_means(rows, 49, distance=distance, seed=seed).centers
        assert cdist(true_centers, centers).min(axis=1).max() < 1


def test_outliers_get_separate_center():
    rows = np.random.default_rng(0).normal(size=(100_000, 6))
    rows[[5, 70_000]] += 1e4
    assert bregma.k_means(rows, 3, effort="fast").sizes[-1] == 2


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "kl"])
def test_topics_are_found_in_sparse_rows(distance):
    rng = np.random.default_rng(0)
    topics = rng.integers(6, size=900)
    topic_words = topics[:, None] * 100 + rng.integers(100, size=(900, 30))
    words = np.where(
        rng.random(topic_words.shape) < 0.4, topic_words, rng.integers(3000, size=topic_words.shape)
    )
    counts = sparse.coo_array((np.ones(words.size), (np.arange(words.size) // 30, words.ravel())))
    result = bregma.k_means(counts, 6, distance=distance)
    assert adjusted_rand_score(topics, result.labels) > 0.95
    np.testing.assert_array_equal(
        bregma.k_means(counts.toarray(), 6, distance=distance).labels, result.labels
    )


@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (100, {}),
        (1500, {"distance": "kl"}),
        (25_000, {}),
        (800, {"order": 0.5}),
        (1500, {"max_iterations": 1}),
    ],
)
def test_distortion_is_monotonic_in_effort(row_count, options):
    rows = np.random.default_rng(row_count).random((row_count, 3))
    losses = [bregma.k_means(rows, 7, effort=e, **options).distortion.within for e in EFFORTS]
    assert losses == sorted(losses, reverse=True)


def test_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    rows, weights = rng.random((200, 3)), rng.integers(1, 4, 200)
    options = {"initial_centers": rows[:5], "distance": "mahalanobis"}
    weighted = bregma.k_means(rows, weights=weights, **options)
    copied = bregma.k_means(np.repeat(rows, weights, axis=0), **options)
    np.testing.assert_allclose(weighted.centers, copied.centers, rtol=1e-9)
    assert weighted.distortion.within == pytest.approx(copied.distortion.within, rel=1e-9)
    assert weighted.separation.calinski_harabasz == pytest.approx(
        copied.separation.calinski_harabasz, rel=1e-9
    )


@pytest.mark.parametrize(
    ("rows_per_cluster", "distance"), [(30, "euclidean"), (30, "kl"), (3000, "euclidean")]
)
def test_k_is_chosen(rows_per_cluster, distance):
    rows = generate_blob_grid(4, rows_per_cluster)[0] + 200
    result = bregma.k_means(rows, distance=distance, k_max=30)
    assert result.k == 16
    assert [score.k for score in result.k_scores] == list(range(1, 31))
    assert result.k_scores[15].distortion == pytest.approx(result.distortion.within, rel=0.05)


def test_selected_k_is_bounded_by_distinct_row_count():
    assert bregma.k_means([1, 1, 1, 4, 4, 9, 9, 9]).k == 3
    assert bregma.k_means([2, 2, 2]).k == 1
    with pytest.raises(bregma.InputError, match="3 distinct rows"):
        bregma.k_means([1, 1, 1, 4, 4, 9, 9, 9], k_min=4)


def test_k_may_equal_row_count():
    rows = np.random.default_rng(0).random((150, 20))
    for options in ({}, {"distance": "cosine", "order": 0.5}):
        assert bregma.k_means(rows, 150, **options).sizes.tolist() == [1] * 150


def test_clusters_are_numbered_by_size_then_by_first_row():
    assert bregma.k_means([50, 0, 90, 1, 51, 91, 92], 3).labels.tolist() == [1, 2, 0, 2, 1, 0, 0]


def test_history_decreases_to_final_distortion():
    rows = np.random.default_rng(0).random((500, 3))
    result = bregma.k_means(rows, initial_centers=rows[:6], distance="cosine", history=True)
    assert len(result.history) == result.iterations + 1
    assert (np.diff(result.history) <= 0).all()
    assert result.history[-1] == pytest.approx(result.distortion.within, rel=1e-12)


@pytest.mark.parametrize("k", [None, 5])
def test_progress_is_monotonic(k):
    progress_values = []
    with bregma.watch_progress(progress_values.append):
        bregma.k_means(np.random.default_rng(0).random((6000, 5)), k)
    assert progress_values[-1] == 1
    assert len(progress_values) > 5
    assert (np.diff(progress_values) >= -1e-12).all()
