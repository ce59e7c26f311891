"""Results are self-contained values: they pickle, and share no memory with the input."""

import pickle

import numpy as np
import pytest

import bregma
from bregma.options.option_values import BREGMAN_DISTANCES

FIT_FUNCTIONS = {
    "k_means": lambda rows, **options: bregma.k_means(rows, 3, **options),
    "merge_tree": lambda rows, **options: bregma.merge_tree(rows, 3, **options).partition,
    "split_tree": lambda rows, **options: bregma.split_tree(rows, 3, **options).partition,
    "evaluate": lambda rows, **options: (
        bregma.evaluate(rows, np.arange(len(rows)) % 3, **options).partition
    ),
}


def make_rows(row_count=40):
    return np.random.default_rng(0).gamma(2.0, size=(row_count, 3))


def assert_partitions_equal(actual, expected):
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_array_equal(actual.row_distances(), expected.row_distances())
    np.testing.assert_array_equal(
        actual.scatter_matrices().within, expected.scatter_matrices().within
    )
    assert actual.distortion.total == expected.distortion.total
    np.testing.assert_array_equal(actual.model.assign(make_rows()).labels, expected.labels)


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_partition_and_model_pickle(name, distance):
    partition = FIT_FUNCTIONS[name](make_rows(), distance=distance)
    assert_partitions_equal(pickle.loads(pickle.dumps(partition)), partition)
    model = pickle.loads(pickle.dumps(partition.model))
    np.testing.assert_array_equal(model.assign(make_rows()).labels, partition.labels)


def test_hierarchy_evaluation_and_plan_pickle():
    rows = make_rows(400)
    for fit in bregma.merge_tree, bregma.split_tree:
        hierarchy = fit(rows, 4)
        restored = pickle.loads(pickle.dumps(hierarchy))
        np.testing.assert_array_equal(restored.tree.cut(2), hierarchy.tree.cut(2))
    evaluation = bregma.evaluate(rows, hierarchy.labels, silhouette=True)
    restored = pickle.loads(pickle.dumps(evaluation))
    assert restored.pair_scores.silhouette == evaluation.pair_scores.silhouette
    plan = bregma.plan_codebook(rows, k=8, distance="kl")
    assert repr(pickle.loads(pickle.dumps(plan))) == repr(plan)


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "mahalanobis"])
@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_result_is_independent_of_later_writes_to_input(name, distance):
    rows, weights = make_rows(), np.arange(1.0, 41)
    expected = FIT_FUNCTIONS[name](rows.copy(), weights=weights.copy(), distance=distance)
    actual = FIT_FUNCTIONS[name](rows[:], weights=weights, distance=distance)
    rows[0], weights[1] = 100, 1000
    assert_partitions_equal(actual, expected)


@pytest.mark.parametrize("name", FIT_FUNCTIONS)
def test_copy_false_shares_input(name):
    rows = make_rows()
    assert np.shares_memory(FIT_FUNCTIONS[name](rows, copy=False)._data.rows, rows)


@pytest.mark.parametrize("name", ["k_means", "split_tree", "evaluate"])
def test_seed_may_be_none_but_not_invalid(name):
    assert FIT_FUNCTIONS[name](make_rows(), seed=None).k == 3
    for seed in -1, 1.5, "1":
        with pytest.raises(bregma.InputError, match="seed must be an integer"):
            FIT_FUNCTIONS[name](make_rows(), seed=seed)
