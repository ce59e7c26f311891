"""`method=auto`: the clusters that it finds, and the cases in which it finds none."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bregma
from bregma.estimators import AutoClustering
from response_helpers import parse_problem, post_json, request_clustering

NOISE_GENERATORS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) @ rng.normal(size=(shape[1],) * 2),
    "gamma": lambda rng, shape: rng.gamma(2, size=shape),
    "student": lambda rng, shape: rng.standard_t(4, shape),
    "ratings": lambda rng, shape: rng.integers(1, 6, shape),
    "counts": lambda rng, shape: rng.poisson(4, shape),
}


def generate_blobs(sizes, column_count=2, distance=12):
    """Return unit Gaussians at the points of a grid with spacing `distance`, and their labels."""
    labels = np.arange(len(sizes)).repeat(sizes)
    rows = np.random.default_rng(0).normal(size=(len(labels), column_count))
    rows[:, :2] += distance * np.column_stack([labels % 5, labels // 5])
    return rows, labels


def generate_stripes():
    rows, labels = generate_blobs([200] * 3, distance=8)
    return rows * [1, 15], labels


def generate_topics(topic_count, row_count, column_count):
    rng = np.random.default_rng(0)
    labels = np.arange(row_count) % topic_count
    centers = rng.normal(size=(topic_count, column_count))
    return 0.7 * centers[labels] + rng.normal(size=(row_count, column_count)), labels


SHAPES = {
    "round": lambda: generate_blobs([60] * 20, distance=7),
    "touching": lambda: generate_blobs([400] * 3, distance=4.8),
    "unbalanced": lambda: generate_blobs([2000, 100, 25]),
    "elongated": generate_stripes,
    "curved": lambda: datasets.make_moons(600, noise=0.06, random_state=0),
    "nested": lambda: datasets.make_circles(800, noise=0.04, factor=0.5, random_state=0),
    "embeddings": lambda: generate_topics(8, 800, 128),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_are_found_after_rotation_scaling_and_shuffling(shape):
    rows, labels = SHAPES[shape]()
    rng, k = np.random.default_rng(1), labels.max() + 1
    rotation = np.linalg.qr(rng.normal(size=(rows.shape[1],) * 2)).Q
    order = rng.permutation(len(rows))
    for variant, expected in (rows, labels), (1e-9 * rows[order] @ rotation + 1e-3, labels[order]):
        for options in {}, {"method": "auto", "k": k}:
            result = bregma.cluster(variant, **options)
            assert result.k == k
            assert adjusted_rand_score(expected, result.labels) > 0.93
            np.testing.assert_array_equal(result.model.assign(variant).labels, result.labels)


def test_noise_has_one_cluster():
    rng = np.random.default_rng(0)
    shapes = (150, 2), (600, 3), (400, 10), (500, 40)
    results = [
        bregma.cluster(generate(rng, shape))
        for generate in NOISE_GENERATORS.values()
        for shape in shapes
    ]
    assert sum(result.k > 1 for result in results) <= 1
    assert all(
        (result.cluster_tendency["level"] == "none") == (result.k == 1) for result in results
    )


@pytest.mark.parametrize(
    ("rows", "sizes"),
    [
        ([1, 2, 3, 1001, 1002, 1003, 1003], [4, 3]),
        ([*range(20), *range(1000, 1020)], [20, 20]),
        ([[1, 2], [1, 3], [9, 9], [9, 8]], [2, 2]),
        ([[0, 0], [5, 5], [10, 0]] * 40, [40, 40, 40]),
        ([5] * 6, [6]),
        ([[1, 2]], [1]),
        ([1, 2], [2]),
    ],
)
def test_small_inputs(rows, sizes):
    assert bregma.cluster(rows).sizes.tolist() == sizes


def test_copies_and_weights_are_not_clusters():
    rows, labels = generate_blobs([100, 80, 60])
    copies = bregma.cluster(rows.repeat(7, axis=0))
    assert adjusted_rand_score(labels.repeat(7), copies.labels) == 1
    weights = np.random.default_rng(0).integers(0, 6, len(rows))
    assert adjusted_rand_score(labels, bregma.cluster(rows, weights=weights).labels) == 1


def test_one_extreme_weight_does_not_exclude_the_other_rows():
    rows, labels = generate_blobs([100, 80, 60])
    result = bregma.cluster(rows, weights=[1e9] + [1] * 239, method="auto", k=3)
    assert adjusted_rand_score(labels, result.labels) == 1


def test_repeated_distant_row_is_a_cluster():
    rows = np.vstack([generate_blobs([300])[0], np.full((100, 2), 30)])
    assert bregma.cluster(rows).sizes.tolist() == [300, 100]


def test_outliers_do_not_hide_clusters():
    rows, labels = generate_blobs([200] * 3)
    outliers = np.vstack([np.random.default_rng(1).uniform(-15, 40, (25, 2)), [[1e12, -1e12]]])
    result = bregma.cluster(np.vstack([rows, outliers]))
    assert adjusted_rand_score(labels, result.labels[:600]) > 0.98


@pytest.mark.parametrize("column_count", [2, 16])
def test_small_cluster_of_a_large_input_is_found(column_count):
    rows, labels = generate_blobs([60_000, 39_500, 500], column_count)
    result = bregma.cluster(rows)
    assert np.mean(result.labels == labels) > 0.9999


def test_model_labels_new_rows_of_curved_clusters():
    rows, labels = datasets.make_moons(3000, noise=0.06, random_state=0)
    model = bregma.cluster(rows[:1000]).model
    assert adjusted_rand_score(labels[1000:], model.assign(rows[1000:]).labels) > 0.97


def test_fingerprints_word_counts_and_distances():
    rng, labels = np.random.default_rng(0), np.arange(400) % 5
    bits = (rng.random((5, 512)) < 0.08)[labels] ^ (rng.random((400, 512)) < 0.02)
    counts = sparse.csr_array(rng.poisson(rng.gamma(0.1, 0.5, (5, 2000))[labels]))
    fingerprints = bregma.Fingerprints(np.packbits(bits, axis=1))
    for data in fingerprints, counts, bregma.Condensed(pdist(bits, "jaccard")):
        assert adjusted_rand_score(labels, bregma.cluster(data).labels) == 1


def test_public_data_sets():
    wine = datasets.load_wine(as_frame=True)
    assert adjusted_rand_score(wine.target, bregma.cluster(wine.data).labels) > 0.8
    rows, labels = datasets.load_digits(return_X_y=True)
    assert adjusted_rand_score(labels, bregma.cluster(rows).labels) > 0.85


def test_k_stays_within_its_bounds():
    segments = bregma.cluster(np.random.default_rng(0).random((400, 2)), k_min=2)
    assert segments.k >= 2
    assert segments.cluster_tendency["level"] == "none"
    rows, _ = generate_blobs([100] * 5)
    assert bregma.cluster(rows, k_max=3).k in {2, 3}
    for k in 1, 7, 250, 500:
        assert bregma.cluster(rows, method="auto", k=k).k == k


def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(AutoClustering(), on_fail=None, on_skip=None)
    assert [result for result in results if result["status"] == "failed"] == []


def test_default_request_lists_its_candidates(client):
    rows, labels = generate_blobs([50, 40, 30])
    result = request_clustering(client, data=rows.tolist())
    assert result["labels"] == labels.tolist()
    assert result["cluster_tendency"]["level"] == "strong"
    scores = [candidate["score"] for candidate in result["candidates"]]
    assert scores == sorted(scores, reverse=True)
    assert result["candidates"][0] == {"method": result["method"], "k": 3, "score": scores[0]}
    for score in result["k_scores"]:
        if score["k"] == 1:
            assert score["distortion"] == pytest.approx(((rows - rows.mean(axis=0)) ** 2).sum())
    assert max(result["k_scores"], key=lambda score: score["score"])["k"] == 3


@pytest.mark.parametrize("options", [{"k": 2}, {"effort": "fast"}, {"distance": "kl"}])
def test_options_of_k_means_select_it(client, options):
    result = request_clustering(client, data=[[1, 2], [1, 3], [9, 9], [9, 8]], **options)
    assert result["method"] == "kmeans"
    assert "candidates" not in result


def test_k_above_the_distinct_rows_is_rejected(client):
    response = post_json(client, "/cluster", data=[1, 1, 2, 2, 3], method="auto", k=4)
    parse_problem(response, 422)
