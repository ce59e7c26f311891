"""Principal components, graph layout and the clusters found on it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from bregma.methods.auto.basin_validation import compute_valley_score, merge_unseparated_basins
from bregma.methods.auto.embedding import cluster_embedded_rows, should_embed_rows
from bregma.methods.auto.layout_basins import find_layout_basins
from bregma.methods.auto.principal_components import compute_principal_axes
from bregma.neighbors.graph_layout import compute_graph_layout
from bregma.runtime.threads import limit_threads

NOISE_GENERATORS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "normal": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) / np.arange(1, shape[1] + 1),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "binary": lambda rng, shape: np.unique(rng.random(shape) < 0.1, axis=0).astype(float),
}


def generate_topics(row_count, column_count=128):
    rng = np.random.default_rng(0)
    labels = rng.integers(8, size=row_count)
    rows = 0.7 * rng.normal(size=(8, column_count))[labels]
    rows += rng.normal(size=rows.shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), labels


def find_reference_neighbors(rows, metric="euclidean"):
    return cdist(rows, rows, metric).argsort(axis=1)[:, 1:16]


def test_principal_axes_match_singular_vectors():
    rows = np.random.default_rng(0).normal(size=(300, 80)) / np.arange(1, 81)
    rows -= rows.mean(axis=0)
    axes = compute_principal_axes(rows.astype(np.float32), 5)
    np.testing.assert_allclose(np.abs(np.linalg.svd(rows).Vh[:5] @ axes), np.eye(5), atol=1e-2)


def test_layout_separates_fingerprints_without_initial_positions():
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 5
    fingerprints = (rng.random((5, 256)) < 0.1)[labels] ^ (rng.random((400, 256)) < 0.05)
    positions = compute_graph_layout(find_reference_neighbors(fingerprints, "jaccard"), seed=0)
    assert adjusted_rand_score(labels, find_layout_basins(positions)) == 1


def test_layout_is_independent_of_thread_count():
    rows, _ = generate_topics(4000, 8)
    with limit_threads(1):
        expected = cluster_embedded_rows(rows)
    with limit_threads(3):
        np.testing.assert_array_equal(cluster_embedded_rows(rows).positions, expected.positions)


def test_valley_score_does_not_overfit_random_groups():
    rows = np.random.default_rng(0).normal(size=(60, 50)).astype(np.float32)
    assert compute_valley_score(rows[:30], rows[30:]) < 1
    assert compute_valley_score(rows[:30], rows[30:] + 3) > 4


def test_halves_of_a_cluster_are_merged():
    rows = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    labels = np.arange(600) % 2
    rows[:, 0] += 6 * labels
    basins = 2 * labels + (rows[:, 1] > 0)
    merged = merge_unseparated_basins(rows, find_reference_neighbors(rows), basins)
    np.testing.assert_array_equal(merged, labels)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-60, 0), (1e60, 0), (1, 1e8)])
def test_topics_are_recovered_in_any_units(scale, offset):
    rows, labels = generate_topics(400)
    assert adjusted_rand_score(labels, cluster_embedded_rows(rows * scale + offset).labels) == 1


def test_extreme_row_does_not_hide_topics():
    rows, labels = generate_topics(400)
    rows[0] *= 1e30
    assert adjusted_rand_score(labels[1:], cluster_embedded_rows(rows).labels[1:]) == 1


@pytest.mark.parametrize("shape", [(100, 300), (1000, 40)])
@pytest.mark.parametrize("distribution", NOISE_GENERATORS)
def test_noise_has_one_cluster(distribution, shape):
    rows = NOISE_GENERATORS[distribution](np.random.default_rng(0), shape)
    assert not cluster_embedded_rows(rows).labels.any()


def test_plane_in_many_columns_is_not_embedded():
    rng = np.random.default_rng(0)
    assert not should_embed_rows(rng.random((500, 2)) @ rng.normal(size=(2, 40)))
