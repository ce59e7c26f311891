"""Trees and scores at sizes and shapes that need their faster or smaller algorithms."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

import bregma
from bregma.methods.agglomerative import centroid_merging
from bregma.methods.divisive import growth
from bregma.metrics.davies_bouldin import compute_max_overlaps
from bregma.neighbors import spanning_tree
from tree_oracles import group_row_indices


def generate_rows(*shape):
    return np.random.default_rng(0).normal(size=shape)


def measure_peak_bytes(function):
    function()  # Loads the kernels.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_split_tree_memory_is_independent_of_depth():
    rows = np.concatenate([np.zeros(20_000), 3.0 ** np.arange(-50, 50)])
    peak = measure_peak_bytes(lambda: bregma.split_tree(rows, height=0, split="scatter"))
    assert peak < 30 * rows.nbytes  # One index array for each level would be 100 times.


def test_choosing_k_records_each_split_once(monkeypatch):
    records, record_type = [], growth.SplitRecord
    monkeypatch.setattr(
        growth, "SplitRecord", lambda *fields: records.append(fields) or record_type(*fields)
    )
    result = bregma.split_tree(generate_rows(200, 2), k_min=2, k_max=200, split="scatter")
    assert len(result.k_scores) == len(records) == 199


@pytest.mark.parametrize("branches", [2, 3, 5])
@pytest.mark.parametrize(("k_min", "k_max"), [(1, 12), (3, 4), (6, 8)])
def test_chosen_k_gives_tree_and_scores_of_explicit_k(branches, k_min, k_max):
    rows = np.vstack([generate_rows(60, 2) + np.arange(60)[:, None] % 3 * 9, [[1e9, 0]]])
    options = {"branches": branches, "effort": "fast"}
    result = bregma.split_tree(rows, k_min=k_min, k_max=k_max, **options)
    expected = {k: bregma.split_tree(rows, k, **options) for k in range(k_min, k_max + 1)}
    assert {score.k: score.distortion for score in result.k_scores} == pytest.approx(
        {k: tree.partition.distortion.within for k, tree in expected.items()}, rel=1e-9
    )
    np.testing.assert_array_equal(result.labels, expected[result.k].labels)
    np.testing.assert_array_equal(result.tree.linkage, expected[result.k].tree.linkage)


def test_check_k_is_called_after_each_split():
    counts = []
    bregma.split_tree(np.arange(6), height=0, check_k=counts.append)
    assert counts == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("split", ["scatter", "kmeans"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_cosine_splits_stop_at_single_and_parallel_rows(split, convert):
    rows = convert(np.array([[1.0, 2], [1, 1], [9, 9]]))
    options = {"split": split, "distance": "cosine"}
    assert bregma.split_tree(rows, height=0, **options).labels.tolist() == [1, 0, 0]
    with pytest.raises(bregma.InputError, match="2 distinct rows"):
        bregma.split_tree(rows, 3, **options)
    assert bregma.split_tree(convert(generate_rows(30, 3)), height=0, **options).k == 30


def test_default_height_under_cosine_is_cosine_distance():
    result = bregma.merge_tree([[1, 0], [1, 1]], height=0.4, distance="cosine")
    assert (result.k, result.linkage) == (1, "average")
    assert result.tree.linkage[0, 2] == pytest.approx(1 - 0.5**0.5)


@pytest.mark.parametrize(("k", "column_count"), [(2, 1), (700, 1), (700, 2), (300, 40)])
@pytest.mark.parametrize("duplicate_count", [0, 2, 200])
def test_overlaps_equal_maximum_over_all_pairs(k, column_count, duplicate_count):
    rng = np.random.default_rng(k)
    means = rng.normal(size=(k, column_count))
    means[:duplicate_count] = means[0]
    spreads = rng.lognormal(0, 2, (2, k)) * (rng.random((2, k)) < 0.7)
    distances = cdist(means, means)
    sums = spreads[:, None] + spreads[:, :, None]
    ratios = np.divide(sums, distances, out=np.full(sums.shape, np.inf), where=distances > 0)
    ratios[:, range(k), range(k)] = 0
    np.testing.assert_allclose(
        compute_max_overlaps(means, *spreads), ratios.max(axis=2), rtol=1e-12
    )


def test_separation_of_half_million_clusters():
    """Comparing all 10¹¹ pairs would not finish."""
    means = np.arange(500_000.0)[:, None]
    spreads = np.full(len(means), 0.25)
    assert (compute_max_overlaps(means, spreads, spreads) == 0.5).all()


def test_sparse_scatter_matrices_equal_their_definition():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 9)) * (rng.random((400, 9)) < np.linspace(0, 1, 9))
    rows[:, -1] += 1e7
    labels, weights = np.arange(400) % 3, rng.integers(4, size=400)
    partition = bregma.evaluate(sparse.csr_array(rows), labels, weights=weights).partition
    for label, actual in enumerate(partition.scatter_matrices().clusters):
        members, counts = rows[labels == label], weights[labels == label]
        expected = np.cov(members.T, fweights=counts, bias=True) * counts.sum()
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_sparse_scatter_matrices_make_no_dense_copy():
    indices = np.arange(50_000)
    rows = sparse.csr_array((np.ones(len(indices)), (indices, indices % 200)))
    partition = bregma.k_means(rows, 2, effort="fast")
    assert measure_peak_bytes(partition.scatter_matrices) < 50_000 * 200 * 8 / 10


@pytest.mark.parametrize("linkage", ["ward", "single", "centroid"])
@pytest.mark.parametrize("redundancy", ["constant", "repeated"])
def test_redundant_columns_keep_kdtree_search(linkage, redundancy, monkeypatch):
    rows = generate_rows(20_000, 2)
    expected = bregma.merge_tree(rows, 2, linkage=linkage).tree.linkage
    if redundancy == "constant":
        rows = np.hstack([rows, np.full((len(rows), 40), 7.0)])
    else:
        rows = np.tile(rows, 25) / 5
    scanned_counts, scan_each = [0], centroid_merging.find_neighbors_brute_force

    def record_scan(clusters, queries):
        scanned_counts.append(len(queries))
        scan_each(clusters, queries)

    monkeypatch.setattr(centroid_merging, "find_neighbors_brute_force", record_scan)
    monkeypatch.delattr(spanning_tree, "compute_filter_kruskal_tree")
    actual = bregma.merge_tree(rows, 2, linkage=linkage).tree.linkage
    np.testing.assert_allclose(actual, expected, rtol=1e-7)
    assert max(scanned_counts) < len(rows) / 5


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "cosine"])
def test_constant_columns_leave_tree_equal_to_scipy(distance):
    rows = np.hstack([generate_rows(50, 2), np.tile([0, 3], (50, 1))])
    expected = hierarchy.linkage(rows, "average", distance.replace("manhattan", "cityblock"))
    actual = bregma.merge_tree(rows, 2, linkage="average", distance=distance).tree.linkage
    np.testing.assert_allclose(actual, expected, rtol=1e-7)


@pytest.mark.parametrize("k", [4, None])
def test_sampled_tree_labels_every_row(k):
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=2000)
    bits = (rng.random((4, 256)) < 0.2)[classes] ^ (rng.random((2000, 256)) < 0.02)
    result = bregma.merge_tree(bregma.Fingerprints(np.packbits(bits, axis=1)), k, sample_size=100)
    assert group_row_indices(result.labels) == group_row_indices(classes)
    assert np.count_nonzero(result.tree.linkage[:, 2]) == 99
    assert [notice.code for notice in result.notices] == ["sampled_tree"]


@pytest.mark.parametrize("build_tree", [bregma.merge_tree, bregma.split_tree])
def test_hierarchy_pickles_and_is_independent_of_later_writes(build_tree):
    rows, weights = np.array([[1.0], [2], [9]]), np.ones(3)
    result = build_tree(rows, 2, weights=weights, seed=None)
    linkage = result.tree.linkage.copy()
    rows[0], weights[0] = 100, 5
    for actual in (result, pickle.loads(pickle.dumps(result))):
        assert actual.partition.row_distances().tolist() == [0.25, 0.25, 0]
        assert actual.partition.scatter_matrices().within == 0.5
        np.testing.assert_array_equal(actual.tree.linkage, linkage)
