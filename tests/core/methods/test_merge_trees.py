"""Merge trees against SciPy, and against a replay of their merges."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import Delaunay
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import calinski_harabasz_score

import bregma
from bregma.distances.divergences import get_divergence
from bregma.distances.isometric_coordinates import compute_curvature
from bregma.methods.agglomerative.memory import estimate_merge_tree_memory
from bregma.options.option_values import BREGMAN_DISTANCES
from tree_oracles import (
    NON_QUADRATIC,
    assert_merges_are_closest,
    compute_distance_matrix,
    group_row_indices,
)

PAIRWISE_LINKAGES = ["single", "complete", "average", "weighted"]
CENTROID_LINKAGES = ["ward", "centroid", "median"]
LINKAGES = PAIRWISE_LINKAGES + CENTROID_LINKAGES
SCIPY_NAMES = {"manhattan": "cityblock", "squared_euclidean": "sqeuclidean"}


def generate_uniform(rows, column_count, seed=0):
    return np.random.default_rng(seed).random((rows, column_count))


def compute_linkage_matrix(data, **options):
    return bregma.merge_tree(data, 1, **options).tree.linkage


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("shape", [(2, 1), (9, 3), (1501, 2), (803, 19), (150, 300)])
def test_linkage_matches_scipy(linkage, shape):
    rows = generate_uniform(*shape)
    expected = hierarchy.linkage(rows, linkage)
    np.testing.assert_allclose(compute_linkage_matrix(rows, linkage=linkage), expected, rtol=1e-9)
    condensed = bregma.Condensed(pdist(rows))
    np.testing.assert_allclose(
        compute_linkage_matrix(condensed, linkage=linkage), expected, rtol=1e-9
    )
    np.testing.assert_array_equal(condensed.values, pdist(rows))


@pytest.mark.parametrize("linkage", CENTROID_LINKAGES + PAIRWISE_LINKAGES[:1])
@pytest.mark.parametrize("kind", ["flat", "tight", "heavy"])
def test_linkage_matches_scipy_on_kdtree_and_prefilter_edge_cases(linkage, kind):
    rng = np.random.default_rng(0)
    rows = {
        "flat": generate_uniform(2100, 2) @ generate_uniform(2, 12),
        "tight": 1e-5 * generate_uniform(2100, 40) + generate_uniform(3, 40).repeat(700, axis=0),
        "heavy": rng.standard_cauchy((2100, 33)) ** 3,
    }[kind]
    expected = hierarchy.linkage(rows, linkage)
    np.testing.assert_allclose(compute_linkage_matrix(rows, linkage=linkage), expected, rtol=1e-9)


@pytest.mark.parametrize("linkage", PAIRWISE_LINKAGES)
@pytest.mark.parametrize("column_count", [3, 11])
@pytest.mark.parametrize(
    ("distance", "options"),
    [(name, {}) for name in [*SCIPY_NAMES, "chebyshev", "cosine", "mahalanobis"]]
    + [("minkowski", {"p": p}) for p in (1, 1.5, 2, 3, 6, np.inf)],
)
def test_equals_scipy_under_its_distances(linkage, column_count, distance, options):
    rows = generate_uniform(201, column_count) - 0.3
    expected = hierarchy.linkage(
        pdist(rows, SCIPY_NAMES.get(distance, distance), **options), linkage
    )
    actual = compute_linkage_matrix(rows, linkage=linkage, distance=distance, **options)
    if "chebyshev" in distance or options.get("p") == np.inf:  # Its extreme pairs often tie.
        assert_merges_are_closest(actual, rows, linkage, "chebyshev")
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("distance", [*NON_QUADRATIC, "tanimoto"])
@pytest.mark.parametrize("linkage", PAIRWISE_LINKAGES)
def test_other_distances_follow_their_definitions(distance, linkage):
    rows = generate_uniform(120, 5) + 0.01
    distances = squareform(compute_distance_matrix(rows, distance, alpha=2.5), checks=False)
    actual = compute_linkage_matrix(rows, linkage=linkage, distance=distance, alpha=2.5)
    np.testing.assert_allclose(actual, hierarchy.linkage(distances, linkage), rtol=1e-9)


def generate_tied_rows(seed, column_count):
    rng = np.random.default_rng(seed)
    side = {1: 400, 2: 18, 7: 2}[column_count]
    rows = rng.integers(1, side + 1, (int(rng.integers(200, 260)), column_count)) * 1.0
    return rows, rng.integers(1, 4, len(rows)) if seed % 2 else None


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize(("seed", "column_count"), [(0, 1), (0, 2), (1, 2), (0, 7), (1, 7)])
def test_each_merge_of_tied_rows_is_closest_pair(linkage, column_count, seed):
    rows, weights = generate_tied_rows(seed, column_count)
    for data in (rows, bregma.Condensed(pdist(rows))):
        actual = compute_linkage_matrix(data, linkage=linkage, weights=weights)
        assert hierarchy.is_valid_linkage(actual.copy())
        assert_merges_are_closest(actual, rows, linkage, weights=weights)


@pytest.mark.parametrize(
    ("linkage", "distance"),
    [("ward", name) for name in (*NON_QUADRATIC, "cosine")]
    + [(linkage, "squared_euclidean") for linkage in ("average", "weighted")]
    + [("average", "cosine"), ("median", "cosine"), ("single", "manhattan"), ("complete", "kl")],
)
@pytest.mark.parametrize(("seed", "column_count"), [(2, 7), (3, 2)])
def test_each_merge_is_closest_pair_under_other_distances(linkage, distance, seed, column_count):
    rows, weights = generate_tied_rows(seed, column_count)
    actual = compute_linkage_matrix(rows, linkage=linkage, distance=distance, weights=weights)
    assert_merges_are_closest(actual, rows, linkage, distance, weights)


@pytest.mark.parametrize(
    ("distance", "alpha"),
    [("kl", 3), ("itakura_saito", 3), *(("norm_like", alpha) for alpha in (2, 2.4, 3, 4.5))],
)
@pytest.mark.parametrize("column_count", [2, 12])
def test_bregman_ward_merges_closest_pairs_of_skewed_rows(distance, alpha, column_count):
    rows = generate_uniform(200, column_count) ** 4 * np.linspace(1, 5, column_count) + 1e-3
    weights = 30 ** generate_uniform(200, 1, seed=1)[:, 0]
    if distance != "itakura_saito":
        rows[rows < 0.002] = 0
    actual = compute_linkage_matrix(rows, distance=distance, alpha=alpha, weights=weights)
    assert_merges_are_closest(actual, rows, "ward", distance, weights, alpha)


@pytest.mark.parametrize("distance", BREGMAN_DISTANCES)
def test_hessian_is_power_function(distance):
    divergence, z = get_divergence(distance, 3.5), np.geomspace(0.01, 100, 9)
    expected = compute_curvature(divergence) * z ** (divergence.formula.degree - 2)
    np.testing.assert_allclose(divergence.compute_hessian(z), expected, rtol=1e-12)


@pytest.mark.parametrize("p", [1.001, 1.5, 3, 7.25, 40.5])
def test_minkowski_is_accurate(p):
    rows = 10 ** (8 * generate_uniform(90, 4) - 4) * (generate_uniform(90, 4, seed=1) < 0.7)
    edges = bregma.merge_tree(rows, 1, linkage="single", distance="minkowski", p=p).tree
    a, b, lengths = edges.spanning_tree().T
    differences = np.abs(rows[a.astype(int)] - rows[b.astype(int)]).astype(np.longdouble)
    expected = (differences**p).sum(axis=1) ** (1 / np.longdouble(p))
    np.testing.assert_allclose(lengths, expected.astype(float), rtol=2e-15)


def test_single_linkage_with_parallel_kdtree_matches_delaunay():
    rows = np.random.default_rng(0).laplace(size=(25_000, 2))
    starts, neighbors = Delaunay(rows).vertex_neighbor_vertices
    lengths = np.linalg.norm(rows.repeat(np.diff(starts), axis=0) - rows[neighbors], axis=1)
    expected = sparse.csgraph.minimum_spanning_tree(sparse.csr_array((lengths, neighbors, starts)))
    np.testing.assert_allclose(
        compute_linkage_matrix(rows, linkage="single")[:, 2], np.sort(expected.data)
    )


def test_bregman_ward_heights_sum_to_distortion_with_zeros():
    counts = np.random.default_rng(0).poisson(0.7, (90, 6)) * 1.0
    result = bregma.merge_tree(counts, 5, distance="kl")
    assert_merges_are_closest(result.tree.linkage, counts, "ward", "kl")
    assert result.tree.linkage[:-4, 2].sum() == pytest.approx(result.partition.distortion.within)


@pytest.mark.parametrize("linkage", PAIRWISE_LINKAGES)
def test_fingerprints_match_unpacked_bits(linkage):
    bits = generate_uniform(130, 203) < 0.1
    result = bregma.merge_tree(bregma.Fingerprints(np.packbits(bits, axis=1)), 4, linkage=linkage)
    assert_merges_are_closest(result.tree.linkage, bits * 1.0, linkage, "tanimoto")
    from_bits = bregma.merge_tree(bits, 4, linkage=linkage, distance="tanimoto")
    np.testing.assert_array_equal(result.tree.linkage, from_bits.tree.linkage)
    np.testing.assert_allclose(result.partition.centers[:, :203], from_bits.partition.centers)
    assert result.partition.distortion is None


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("column_count", [2, 9])
def test_weights_equal_repeated_rows_and_zero_weight_excludes_row(linkage, column_count):
    rows, weights = (
        generate_uniform(400, column_count),
        np.random.default_rng(1).integers(0, 4, 400),
    )
    result = bregma.merge_tree(rows, 7, linkage=linkage, weights=weights)
    copies = hierarchy.linkage(rows.repeat(weights, axis=0), linkage)
    top = slice(1 - np.count_nonzero(weights), None)
    np.testing.assert_allclose(result.tree.linkage[top, 2], copies[top, 2], rtol=1e-9)
    expected = bregma.Tree.from_linkage(copies).cut(7)
    assert group_row_indices(result.labels.repeat(weights)) == group_row_indices(expected)
    nearest = squareform(pdist(rows))[:, weights > 0].argmin(axis=1)
    np.testing.assert_array_equal(result.labels, result.labels[weights > 0][nearest])


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("shape", [(3000, 2), (1200, 9)])
def test_tree_is_invariant_to_thread_count_and_scale(linkage, shape):
    rows = np.random.default_rng(0).integers(0, 3 ** (9 // shape[1]), shape) * 0.1
    with bregma.limit_threads(1):
        single_threaded = compute_linkage_matrix(rows, linkage=linkage)
    with bregma.limit_threads(3):
        scaled = compute_linkage_matrix(rows * 2.0**-40, linkage=linkage)
    np.testing.assert_array_equal(scaled * [1, 1, 2.0**40, 1], single_threaded)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("column_count", [2, 40])
def test_large_offsets_preserve_precision(linkage, column_count):
    rows = generate_uniform(200, column_count)
    rows[:, 0] += np.repeat([-1e9, 1e9], 100)
    rows[:, 1] += 1e12
    expected = hierarchy.linkage(rows, linkage)[:, 2]
    np.testing.assert_allclose(
        compute_linkage_matrix(rows, linkage=linkage)[:, 2], expected, rtol=1e-9
    )


@pytest.mark.parametrize(("shape", "distance"), [((600, 2), "euclidean"), ((600, 5), "manhattan")])
def test_spanning_tree_edges_match_merges(shape, distance):
    rows = np.round(generate_uniform(*shape) * 30)
    tree = bregma.merge_tree(rows, 2, linkage="single", distance=distance).tree
    a, b, lengths = tree.spanning_tree().T
    a, b = a.astype(int), b.astype(int)
    np.testing.assert_allclose(lengths, compute_distance_matrix(rows, distance)[a, b])
    np.testing.assert_array_equal(lengths, tree.linkage[:, 2])
    graph = sparse.coo_array((np.ones(599), (a, b)), shape=(600, 600))
    assert sparse.csgraph.connected_components(graph)[0] == 1


def test_selected_k_is_equal_for_rows_and_distances():
    rows = generate_uniform(200, 3) + 4 * np.eye(4, 3).repeat(50, axis=0)
    for data in (rows, sparse.csr_array(rows), bregma.Condensed(pdist(rows))):
        result = bregma.merge_tree(data, k_min=2, k_max=10)
        assert result.k == 4
        expected = [calinski_harabasz_score(rows, result.tree.cut(k)) for k in range(2, 11)]
        assert [score.score for score in result.k_scores] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("distance", ["cosine", "kl", "mahalanobis"])
def test_k_scores_hold_distortion_of_each_cut(distance):
    rows, options = generate_uniform(80, 3), {"distance": distance, "weights": np.arange(80) % 3}
    for score in bregma.merge_tree(rows, k_max=5, **options).k_scores:
        cut = bregma.merge_tree(rows, score.k, **options).partition
        assert score.distortion == pytest.approx(cut.distortion.within, rel=1e-9)


def test_brute_force_search_stays_within_memory_estimate():
    rows, options = generate_uniform(25_000, 2), {"linkage": "single", "distance": "manhattan"}
    compute_linkage_matrix(rows[:300], **options)
    tracemalloc.start()
    compute_linkage_matrix(rows, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < estimate_merge_tree_memory(rows, **options)


@pytest.mark.parametrize("linkage", ["single", "ward", "median", "complete"])
@pytest.mark.parametrize("shape", [(4000, 2), (1000, 200)])
def test_memory_is_within_estimate_and_progress_is_monotonic(linkage, shape):
    rows, progress_values = generate_uniform(*shape), []
    compute_linkage_matrix(rows[:300], linkage=linkage)
    tracemalloc.start()
    with bregma.watch_progress(progress_values.append):
        compute_linkage_matrix(rows, linkage=linkage)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < estimate_merge_tree_memory(rows, linkage)
    assert (np.diff(progress_values) > -1e-12).all()
    assert 0 <= progress_values[0] < progress_values[-1] == 1
