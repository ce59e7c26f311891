"""The kernels of `method=auto`, against their definitions."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from bregma.methods.auto.cluster_state import EDGE_COUNT, GAP, build_state
from bregma.methods.auto.gaussians import agglomerate_cells, refine_mixture
from bregma.methods.auto.graph import build_graph, find_basins, get_spanning_tree
from bregma.methods.auto.merging import allocate_tests, cut_sequence, merge_clusters, score_pairs
from bregma.methods.auto.network import compute_logits, load_network


@pytest.fixture(scope="module", params=[1, 2, 6])
def graph(request):
    return build_graph(np.random.default_rng(0).normal(size=(700, request.param)))


def test_graph_contains_the_spanning_tree(graph):
    expected = minimum_spanning_tree(cdist(graph.rows, graph.rows)).sum()
    assert get_spanning_tree(graph).costs.sum() == pytest.approx(expected)


def test_boundaries_match_the_crossing_edges(graph):
    labels = np.arange(700) % 3
    state = build_state(graph, labels)
    for (first, second, *_), boundary in zip(state.pairs, state.boundaries, strict=True):
        lengths = [
            np.linalg.norm(graph.rows[row] - graph.rows[neighbor])
            for row, neighbors in enumerate(graph.neighbors)
            for neighbor in neighbors
            if {labels[row], labels[neighbor]} == {first, second}
        ]
        assert boundary[EDGE_COUNT] == len(lengths)
        assert np.exp(boundary[GAP]) == pytest.approx(min(lengths), rel=1e-4)


def test_merged_statistics_match_those_of_the_merged_partition(graph):
    network, tests = load_network("pair"), allocate_tests(100_000)
    sequence = merge_clusters(graph, find_basins(graph), network, tests)
    logits, features = score_pairs(graph, build_state(graph, cut_sequence(sequence, 2)), network)
    last_test = tests.subjects[:, 0].argmax()
    np.testing.assert_allclose(tests.features[last_test], features[0], atol=1e-6)
    np.testing.assert_allclose(logits, sequence.logits[-1], atol=1e-5)
    if np.bincount(cut_sequence(sequence, 2)).min() >= 5:
        np.testing.assert_allclose(logits, compute_logits(network, features))


def test_spherical_agglomeration_matches_ward_linkage():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    sequence = agglomerate_cells(rows.T.copy(), np.arange(40), is_spherical=True)
    expected = linkage(rows, "ward")
    np.testing.assert_allclose(sequence.logits, expected[:, 2] ** 2 / 2)
    assert adjusted_rand_score(fcluster(expected, 5, "maxclust"), cut_sequence(sequence, 5)) == 1


def test_em_matches_scikit_learn():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(900, 2)) * [3, 0.4], rng.normal([0, 3], size=(600, 2))])
    rows = rng.permutation(rows)
    labels = refine_mixture(rows.T.copy(), (rows[:, 1] > 2.5).astype(np.int64), 50)
    expected = GaussianMixture(2, tol=1e-6, n_init=3, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(expected, labels) > 0.98
