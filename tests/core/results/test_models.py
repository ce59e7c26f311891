"""A model reproduces the labels of its training rows."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import bregma
from bregma.options.option_values import BREGMAN_DISTANCES


def assert_reproduces_labels(partition, rows):
    model = partition.model
    assignment = model.assign(rows)
    np.testing.assert_array_equal(model.predictor.labels, np.arange(partition.k))
    np.testing.assert_array_equal(assignment.labels, partition.labels)
    np.testing.assert_allclose(assignment.row_distances, partition.row_distances(), atol=1e-12)


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
def test_tree_models_reproduce_labels(distance):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        rows = rng.gamma(2.0, size=(200, 3)) if seed % 2 else rng.integers(1, 7, (200, 3))
        for hierarchy in (
            bregma.merge_tree(rows, 6, distance=distance),
            bregma.merge_tree(rows, 6, distance=distance, linkage="single"),
            bregma.split_tree(rows, 6, distance=distance),
        ):
            assert_reproduces_labels(hierarchy.partition, rows)


def test_concentric_rings_need_few_prototypes_and_generalize():
    def make_rings(angles):
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return np.vstack([circle, 3 * circle])

    rows = make_rings(np.linspace(0, 2 * np.pi, 1000, endpoint=False))
    partition = bregma.merge_tree(rows, 2, linkage="single").partition
    assert_reproduces_labels(partition, rows)
    prototypes = partition.model.predictor.prototypes
    assert len(prototypes.points) < 40
    new_rows = make_rings(np.random.default_rng(0).uniform(0, 2 * np.pi, 1000))
    labels = partition.model.assign(new_rows).labels
    nearest = cdist(new_rows, prototypes.points).argmin(axis=1)
    np.testing.assert_array_equal(labels, prototypes.labels[nearest])
    assert np.mean(labels == partition.labels) > 0.99


def test_separated_clusters_need_no_prototypes():
    for fit in bregma.merge_tree, bregma.split_tree:
        assert fit([1, 2, 9, 10, 11], 2).partition.model.predictor.prototypes is None


def test_row_on_center_of_another_cluster_keeps_its_label():
    rows = [-1, 1, 0, 0, 0, 8]
    assert_reproduces_labels(bregma.evaluate(rows, [0, 0, 1, 1, 1, 1]).partition, rows)


def test_equal_rows_with_different_labels_add_one_prototype_per_label():
    model = bregma.evaluate(np.ones(300), np.arange(300) % 3).partition.model
    assert len(model.predictor.prototypes.points) <= 6
    assert len(set(model.assign(np.ones(300)).labels)) == 1


def test_k_means_ties_survive_label_order():
    has_prototypes = set()
    for seed in range(30):
        rows = np.append(np.arange(9), np.random.default_rng(seed).integers(0, 9, 20))
        # The centers are 0, 4 and 8, so the rows 2 and 6 are ties.
        partition = bregma.k_means(rows, 3, weights=rows % 4 == 0, seed=seed)
        assert_reproduces_labels(partition, rows)
        np.testing.assert_array_equal(partition.model.predictor.centers, partition.centers)
        has_prototypes.add(partition.model.predictor.prototypes is not None)
    assert has_prototypes == {False, True}


@pytest.mark.parametrize(
    "options", [{"distance": "mahalanobis"}, {"distance": "norm_like"}, {"smoothing": 1}]
)
def test_every_model_assigns_sparse_rows(options, monkeypatch):
    monkeypatch.setattr("bregma.results.predictor._MAX_BLOCK_ELEMENTS", 4)
    rows = csr_array([[1.0, 0], [0, 2], [9, 0], [0, 0], [8, 1]])
    partition = bregma.merge_tree(rows, 2, **options).partition
    assert_reproduces_labels(partition, rows)
    rows[4, 1] = np.inf
    with pytest.raises(bregma.InputError, match="row 4, column 1"):
        partition.model.assign(rows)


def test_remedies_apply_to_argument_in_error():
    model = bregma.k_means([1, 2, 9], 2, distance="itakura_saito").model
    with pytest.raises(bregma.InputError, match="fit a new model with smoothing"):
        model.assign([0])
    with pytest.raises(bregma.InputError, match="fit a new model on rescaled data"):
        model.assign([1e200])
    with pytest.raises(bregma.InputError, match=r"replace it with a positive value\.$"):
        bregma.k_means([1, 2, 9], distance="itakura_saito", initial_centers=[0, 1])
