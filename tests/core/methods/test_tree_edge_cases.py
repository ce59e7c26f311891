"""Edge cases of distances, tree construction, cuts and tree validation."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

import bregma
from tree_oracles import group_row_indices

LINKAGES = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]


def compute_heights(data, **options):
    return bregma.merge_tree(data, 1, **options).tree.linkage[:, 2]


def capture_input_error(function, *arguments, **options):
    with pytest.raises(bregma.InputError) as exception_info:
        function(*arguments, **options)
    return exception_info.value


@pytest.mark.parametrize("scale", [1, 1e-4])
@pytest.mark.parametrize("p", [400, 400.5, 1e300])
def test_minkowski_does_not_overflow(scale, p):
    rows = np.array([[0, 0], [30, 40]]) * scale
    assert compute_heights(rows, distance="minkowski", p=p) == pytest.approx([40 * scale], rel=1e-9)


def test_singular_covariance_uses_pseudo_inverse_with_notice():
    rows = [[0, 0], [1, 2], [3, 6], [8, 16]]
    result = bregma.merge_tree(rows, 2, distance="mahalanobis", linkage="single")
    assert result.tree.linkage[:, 2] == pytest.approx(np.array([1, 2, 5]) / (38 / 3) ** 0.5)
    assert [notice.code for notice in result.notices] == ["singular_covariance"]


def test_mahalanobis_uses_signed_differences():
    rows, options = [[0, 0], [1, -1]], {"distance": "mahalanobis", "linkage": "single"}
    assert compute_heights(rows, precision=[[2, 1], [1, 2]], **options) == pytest.approx([2**0.5])
    assert (
        capture_input_error(compute_heights, rows, precision=[[1, 2], [2, 1]], **options).code
        == "bad_precision"
    )


@pytest.mark.parametrize("linkage", ["average", "complete", "single"])
def test_cosine_distance_is_between_zero_and_two(linkage):
    options = {"distance": "cosine", "linkage": linkage}
    assert compute_heights([[1, 1, 1], [1, 1, 1], [-1, -1, -1]], **options).tolist() == [0, 2]
    assert capture_input_error(compute_heights, [[1, 1], [0, 0]], **options).row == 1


def test_tanimoto_counts_last_word_and_empty_rows():
    bits = np.zeros((4, 70), bool)
    bits[2, [0, 64, 69]] = bits[3, [0, 68, 69]] = True
    texts = [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
    for data in (bits, 3 * bits, bregma.Fingerprints.from_hex(texts)):
        assert compute_heights(data, distance="tanimoto", linkage="single").tolist() == [0, 0.5, 1]


def test_inversions_do_not_break_cut():
    result = bregma.merge_tree([[0, 0], [10, 0], [5, 9], [100, 0]], 3, linkage="centroid")
    assert result.tree.linkage[:, 2] == pytest.approx([10, 9, 95.047356617636], rel=1e-9)
    assert result.labels.tolist() == [0, 0, 1, 2]
    assert result.tree.cut(height=9.5).tolist() == [0, 1, 2, 3]
    assert result.tree.cut(height=10).tolist() == [0, 0, 0, 1]


def test_tied_heights_still_give_k_nested_clusters():
    cuts = [bregma.merge_tree([0, 2, 4, 6, 8], k, linkage="single").labels for k in range(1, 6)]
    for k, (coarse, fine) in enumerate(zip([cuts[0], *cuts], cuts, strict=False), 1):
        assert len(set(fine)) == len(set(zip(coarse, fine, strict=True))) == k


@pytest.mark.parametrize("linkage", LINKAGES)
def test_one_row_and_equal_rows(linkage):
    for data in ([[3, 4]], bregma.Condensed([])):
        for k in (1, None):
            result = bregma.merge_tree(data, k, linkage=linkage)
            assert (result.tree.linkage.shape, result.labels.tolist()) == ((0, 4), [0])
            assert result.tree.newick() == "0;"
    result = bregma.merge_tree(np.full((5000, 3), 0.1), 3, linkage=linkage)
    assert result.sizes.tolist() == [4998, 1, 1]
    assert not result.tree.linkage[:, 2].any()


@pytest.mark.parametrize("linkage", LINKAGES)
def test_chains_equal_scipy(linkage):
    rows = np.outer(1.07 ** np.arange(1200), [1, 2])
    assert compute_heights(rows, linkage=linkage) == pytest.approx(
        hierarchy.linkage(rows, linkage)[:, 2]
    )


def test_deep_trees_need_no_recursion():
    tree = bregma.merge_tree(np.arange(20_000.0) ** 2, 2, linkage="single").tree
    assert tree.newick().count(")") == len(tree.spanning_tree()) == 19_999
    assert sorted(tree.leaf_order()) == list(range(20_000))
    assert np.bincount(bregma.Tree.from_linkage(tree.linkage).cut(3)).tolist() == [19_998, 1, 1]


def test_tree_over_memory_limit_is_rejected_with_alternatives():
    error = capture_input_error(
        bregma.merge_tree, np.arange(70_000), 2, linkage="complete", memory_limit=2**31
    )
    assert error.code == "memory_limit"
    assert "needs about 19,6" in error.detail
    assert "ward, single, centroid, median would fit" in error.detail


def test_cuts_and_leaf_order_equal_scipy():
    matrix = hierarchy.linkage(np.random.default_rng(0).random((300, 3)), "centroid")
    tree = bregma.Tree.from_linkage(matrix.tolist())
    np.testing.assert_array_equal(tree.leaf_order(), hierarchy.leaves_list(matrix))
    for height in matrix[::7, 2]:
        labels = tree.cut(height=height)
        assert group_row_indices(labels) == group_row_indices(
            hierarchy.fcluster(matrix, height, "distance")
        )
        assert (np.diff(np.bincount(labels)) <= 0).all()


def test_newick_quotes_names():
    tree = bregma.Tree.from_linkage([[0, 1, 0.5, 2], [2, 3, 2, 3]])
    assert tree.newick() == "(2:2.0,(0:0.5,1:0.5):1.5);"
    assert tree.newick(["a_b", "it's\n);", 7]) == "(7:2.0,('a_b':0.5,'it''s );':0.5):1.5);"


@pytest.mark.parametrize(
    "second_merge",
    [
        [2, 4, 1, 3],
        [2, -1, 1, 3],
        [0, 3, 1, 3],
        [3, 3, 1, 4],
        [2.5, 3, 1, 3],
        [2, 3, -1, 3],
        [2, 3, np.nan, 3],
        [2, 3, 1, 2],
        [2, 1e300, 1, 3],
        [2, 3, 1, 1e18],
    ],
)
def test_invalid_trees_are_rejected(second_merge):
    assert (
        capture_input_error(bregma.Tree.from_linkage, [[0, 1, 1, 2], second_merge]).code
        == "bad_tree"
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"linkage": "ward", "distance": "manhattan"}, "linkage single, complete, average"),
        ({"linkage": "centroid", "distance": "kl"}, "takes euclidean, squared_euclidean"),
        ({"linkage": "nearest"}, "no linkage"),
        ({"distance": "hamming"}, "no distance"),
        ({"distance": "minkowski", "p": 0.5}, "p must"),
        ({"distance": "tanimoto"}, "negative"),
        ({"k": 4}, "number of rows is 3"),
        ({"k": 3, "weights": [1, 0, 1]}, "positive weight is 2"),
        ({"k": 0}, "positive integer"),
        ({"k": 2, "height": 1}, "not both"),
        ({"height": np.nan}, "0 or more"),
        ({"k_min": 5, "k_max": 4}, "k_min"),
    ],
)
def test_invalid_options_are_rejected(options, expected_message):
    assert expected_message in capture_input_error(bregma.merge_tree, [-1, 2, 4], **options).detail


def test_invalid_inputs_are_rejected():
    assert capture_input_error(bregma.Fingerprints.from_hex, ["ff0", "0a0", "0a"]).row == 2
    assert capture_input_error(bregma.Fingerprints.from_hex, ["ff00", "f  f"]).row == 1
    assert "n(n − 1)/2" in capture_input_error(bregma.Condensed, [1, 2]).detail
    assert "position 1" in capture_input_error(bregma.Condensed, [1, np.nan, 2]).detail
    assert capture_input_error(compute_heights, [0, np.inf], distance="manhattan").row == 1
    assert capture_input_error(compute_heights, [-1e200, 0, 2e200]).code == "magnitude"
