"""`method=hdbscan` with `k`: exactly k clusters, which outliers do not capture."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import bregma
from bregma.methods.hdbscan.tree_cut import cut_spanning_tree
from bregma.neighbors.k_nearest import build_euclidean_pairs
from bregma.neighbors.mutual_reachability import compute_reachability_tree


def cluster(data, k, **options):
    return bregma.cluster(data, method="hdbscan", scale="none", k=k, **options)


def cut_by_definition(edges, neighbors, weights, k, min_size):
    row_count, is_retained = len(weights), np.ones(len(edges.a), bool)

    def label_parts(mask):
        graph = sparse.coo_array(
            (np.ones(mask.sum()), (edges.a[mask], edges.b[mask])), (row_count, row_count)
        )
        return connected_components(graph, directed=False)[1]

    def score_edge(edge, bound):
        parts = label_parts(is_retained & (np.arange(row_count - 1) != edge))
        a, b = edges.a[edge], edges.b[edge]
        in_a, in_b = parts == parts[a], parts == parts[b]
        size_a, size_b = weights[in_a].sum(), weights[in_b].sum()
        is_crossing = in_a[:, None] & in_b[neighbors] | in_b[:, None] & in_a[neighbors]
        crossing_weight = weights @ is_crossing.sum(axis=1) + weights[a] + weights[b]
        score = edges.costs[edge] * size_a * size_b / (size_a + size_b) / crossing_weight
        return score if min(size_a, size_b) >= bound else -1

    bound = max(min_size, weights.sum() / (16 * k))
    while is_retained.sum() > row_count - k:
        scores = {edge: score_edge(edge, bound) for edge in np.flatnonzero(is_retained)}
        if max(scores.values()) < 0:
            bound /= 2
        else:
            is_retained[max(scores, key=scores.get)] = False
    return label_parts(is_retained)


@pytest.mark.parametrize("seed", range(8))
def test_cut_agrees_with_its_definition(seed):
    generator = np.random.default_rng(seed)
    rows, weights = generator.standard_t(3, (50, 2)), generator.uniform(0.2, 2, 50)
    tree = compute_reachability_tree(build_euclidean_pairs(rows), weights, 3, 6)
    arguments = tree.edges, tree.neighbors, weights, 2 + seed, generator.uniform(0, 15)
    assert adjusted_rand_score(cut_by_definition(*arguments), cut_spanning_tree(*arguments)) == 1


@pytest.mark.parametrize("k", [2, 3, 4])
def test_equal_gaps_give_exactly_k_clusters(k):
    rows = (np.arange(4)[:, None] * 20 + np.arange(4)).ravel()
    result = cluster(rows, k, min_cluster_size=3, min_samples=2)
    groups = result.labels.reshape(4, 4)
    assert (groups == groups[:, :1]).all()
    assert set(result.labels) == set(range(k))


@pytest.mark.parametrize("noise", ["keep", "assign"])
def test_every_k_up_to_the_distinct_rows_is_met(noise):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(24, 3))[np.arange(40) % 24]
    for k in range(1, 25):
        result = cluster(rows, k, noise=noise, include=["probabilities"])
        assert set(result.labels) - {-1} == set(range(k))
        assert noise == "keep" or result.labels.min() == 0
        assert result.tree.linkage.shape == (k - 1, 4)
        assert 0 <= result.probabilities.min() <= result.probabilities.max() == 1
        np.testing.assert_array_equal(result.model.assign(rows).labels, result.labels)
    with pytest.raises(bregma.InputError, match="distinct rows") as raised:
        cluster(rows, 25)
    assert raised.value.code == "too_few_rows"


def test_outliers_are_noise_and_do_not_capture_a_cluster():
    rows, classes = make_moons(600, noise=0.05, random_state=0)
    generator = np.random.default_rng(0)
    outliers = np.r_[generator.uniform(5, 50, (10, 2)), generator.normal(1e6, 0.01, (8, 2))]
    kept, assigned = (
        cluster(np.r_[rows, outliers], 2, noise=noise) for noise in ("keep", "assign")
    )
    assert adjusted_rand_score(classes, assigned.labels[:600]) == 1
    assert assigned.labels.min() == 0
    assert (kept.labels[600:] == -1).all()
    assert (kept.labels[:600] == assigned.labels[:600]).mean() > 0.99


def test_small_separate_clusters_beside_large_ones_are_found():
    centers = [[0, 0], [12, 0], [0, 14], [14, 14]]
    rows, classes = make_blobs([1000, 1000, 50, 50], centers=centers, random_state=0)
    assert adjusted_rand_score(classes, cluster(rows, 4, noise="assign").labels) == 1


def test_k_overrides_min_cluster_size_with_a_warning():
    result = cluster(np.arange(20.0) ** 2, 3, min_cluster_size=10, min_samples=2)
    assert result.k == 3
    assert [warning["code"] for warning in result.warnings] == ["small_cluster"]
