"""The selection of k, and the cluster tendency."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import bregma
from bregma.metrics.k_selection import get_default_k_max
from bregma.metrics.valley_test import ValleyTest

NOISE_GENERATORS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) @ rng.normal(size=(shape[1],) * 2),
    "gamma": lambda rng, shape: rng.gamma(2, size=shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "ratings": lambda rng, shape: rng.integers(1, 6, shape),
    "scaled counts": lambda rng, shape: rng.poisson(2, shape) * 7.3,
}
for_each_function = pytest.mark.parametrize(
    "fit", [bregma.k_means, bregma.merge_tree, bregma.split_tree]
)


def generate_grid_groups(side, size):
    classes = np.arange(side * side).repeat(size)
    centers = 12.0 * np.column_stack(np.divmod(classes, side))
    return centers + np.random.default_rng(0).normal(size=centers.shape), classes


@for_each_function
@pytest.mark.parametrize("name", NOISE_GENERATORS)
def test_noise_has_one_cluster(fit, name):
    for shape in ((150, 2), (150, 40), (1000, 1), (600, 5)):
        result = fit(NOISE_GENERATORS[name](np.random.default_rng(0), shape))
        assert (result.k, result.cluster_tendency.level) == (1, "none"), shape


@pytest.mark.parametrize("name", ["uniform", "ratings"])
def test_large_noise_has_one_cluster(name):
    assert bregma.k_means(NOISE_GENERATORS[name](np.random.default_rng(0), (100_000, 2))).k == 1


@pytest.mark.parametrize("name", ["normal", "gamma", "ratings"])
def test_distances_of_noise_have_one_cluster_19_times_in_20(name):
    k_values = []
    for seed in range(10):
        rows = NOISE_GENERATORS[name](np.random.default_rng(seed), (500, 2))
        k_values.append(bregma.merge_tree(bregma.Condensed(pdist(rows)), linkage="complete").k)
        k_values.append(bregma.merge_tree(rows, distance="manhattan", linkage="average").k)
    assert k_values.count(1) >= 19


@for_each_function
def test_k_exceeds_the_first_stage(fit):
    rows, classes = generate_grid_groups(4, 80)
    rows, classes = np.vstack([rows, rows + 100]), np.concatenate([classes, classes + 16])
    result = fit(rows)
    assert (result.k, result.cluster_tendency.level) == (32, "strong")
    assert adjusted_rand_score(classes, result.labels) > 0.99


@for_each_function
def test_default_range_stops_early_but_explicit_range_does_not(fit):
    rows, _ = generate_grid_groups(2, 500)
    assert [score.k for score in fit(rows, k_max=40).k_scores] == list(range(1, 41))
    result = fit(rows)
    assert result.k == 4
    assert len(result.k_scores) == (44 if fit is bregma.merge_tree else 16)


def test_clusters_are_found_in_many_columns_and_beside_outliers():
    rows, classes = make_blobs(800, 300, centers=8, cluster_std=18, random_state=0)
    for variant in (rows, sparse.csr_array(rows)):
        assert adjusted_rand_score(classes, bregma.k_means(variant).labels) > 0.99
    rows, classes = generate_grid_groups(2, 100)
    labels = bregma.k_means(np.vstack([rows, [[1e4, 0], [0, -1e3]]])).labels
    assert adjusted_rand_score(classes, labels[:-2]) == 1


def test_gap_score_matches_its_definition_in_one_column():
    values = np.random.default_rng(0).normal(size=300) + np.repeat([0, 6, 14], 100)
    labels = np.arange(3, dtype=np.int32).repeat(100)
    within = np.mean([values[labels == label].var() for label in range(3)])
    gap = np.log(values.var() / 3**2 / within) - 2 * 3 / 300
    evidence = ValleyTest(values[:, None], np.ones(300)).compute_evidence(labels)
    assert evidence.gap_score == pytest.approx(gap * np.sqrt(300 / 2))


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_evidence_is_invariant_to_rotation_shift_and_scale(scale):
    rows, classes = generate_grid_groups(2, 50)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(2, 2)))[0]
    expected, actual = (
        ValleyTest(variant, np.ones(200)).compute_evidence(classes.astype(np.int32))
        for variant in (rows, (rows @ rotation + 1e7) * scale)
    )
    np.testing.assert_allclose(actual.valley_scores, expected.valley_scores, rtol=1e-5)
    assert actual.gap_score == pytest.approx(expected.gap_score)


def test_large_fractional_weights_add_no_evidence():
    rng = np.random.default_rng(0)
    assert bregma.k_means(rng.random((200, 2)), weights=rng.uniform(500, 1500, 200)).k == 1


def test_default_k_max_grows_with_the_row_count():
    assert [get_default_k_max(count) for count in (5, 2500, 10**6)] == [10, 50, 128]
    assert get_default_k_max(100, k_min=30) == 60


def test_many_small_groups_are_all_found():
    rows = 10 * np.arange(301).repeat(4) + np.random.default_rng(0).normal(scale=0.01, size=1204)
    assert bregma.k_means(rows, k_max=400, effort="fast").k == 301
