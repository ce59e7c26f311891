"""Split trees against the definitions of their splits and heights."""

import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import is_valid_linkage

import bregma
from tree_oracles import compute_divergence, compute_min_split_scatter, group_row_indices

RULES = [
    {"split": split, "split_next": by}
    for split in ("kmeans", "scatter")
    for by in ("distortion", "size")
]


def generate_blobs(rows=300, column_count=3):
    rng = np.random.default_rng(0)
    centers = 1 + 20 * rng.random((6, column_count))
    return centers[rng.integers(6, size=rows)] + rng.random((rows, column_count))


@pytest.mark.parametrize("rule", [*RULES, {"branches": 3}, {"branches": 9}])
def test_equal_rows_are_never_split(rule):
    rows = [7, 7, 7, 7, 7, 7, 20, 21, 40]
    result = bregma.split_tree(rows, 4, **rule)
    assert result.labels.tolist() == [0] * 6 + [1, 2, 3]
    assert result.partition.distortion.within == 0
    assert bregma.split_tree(rows, k_min=2, **rule).k == 4
    with pytest.raises(bregma.InputError, match="4 distinct rows"):
        bregma.split_tree(np.multiply(rows, 0.1), 5, **rule)


@pytest.mark.parametrize("rule", [*RULES, {"branches": 4}])
@pytest.mark.parametrize("distance", ["euclidean", "kl", "itakura_saito"])
def test_heights_are_distortions(rule, distance):
    rows = generate_blobs()
    result = bregma.split_tree(rows, 9, distance=distance, effort="fast", **rule)
    matrix = result.tree.linkage
    assert is_valid_linkage(matrix.copy())
    assert (result.tree.leaves, result.tree.n_leaves, result.k) == ("clusters", 9, 9)
    node_masks = [result.labels == leaf for leaf in range(9)]
    for merge, (a, b, height, _) in enumerate(matrix):
        node_masks.append(node_masks[int(a)] | node_masks[int(b)])
        if height not in matrix[merge + 1 :, 2]:  # The last row of an m-way split is the node.
            part = rows[node_masks[-1]]
            assert height == pytest.approx(compute_divergence(part, part.mean(0), distance).sum())
    assert len(set(matrix[:, 2])) == (3 if "branches" in rule else 8)


@pytest.mark.parametrize("rule", RULES)
def test_cut_equals_smaller_tree_at_any_scale_and_thread_count(rule):
    rows = generate_blobs(3000)
    result = bregma.split_tree(rows, 8, effort="fast", **rule)
    with bregma.limit_threads(1):
        smaller = bregma.split_tree(rows / 1024, 5, effort="fast", **rule)
    assert group_row_indices(result.tree.cut(5)[result.labels]) == group_row_indices(smaller.labels)


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("offset", [0, 1e12])
def test_large_split_assigns_rows_to_nearest_mean(effort, offset):
    rows = np.random.default_rng(0).normal(size=(20_000, 6)) * [2, 1, 1, 1, 1, 1] + offset
    result = bregma.split_tree(rows, 2, effort=effort, weights=1 + (rows[:, 1] > offset))
    nearest = compute_divergence(rows[:, None], result.partition.centers, "euclidean").argmin(
        axis=1
    )
    assert (nearest != result.labels).mean() < 1e-3
    assert np.ptp(result.partition.centers[:, 0]) == pytest.approx(4 * (2 / np.pi) ** 0.5, 0.03)


@pytest.mark.parametrize("scale", [1e-90, 1, 1e90])
@pytest.mark.parametrize("column_count", [1, 6, 47])
def test_large_split_finds_optimal_boundary(column_count, scale):
    rng = np.random.default_rng(column_count)
    classes = rng.integers(3, size=1501)
    rows = np.array([0, 10, 23])[classes, None] + rng.normal(size=(1501, column_count))
    labels = bregma.split_tree(rows * scale, 2).labels
    np.testing.assert_array_equal(labels, classes == 2)


def test_single_distinct_row_is_split_from_duplicates():
    rows = np.full(5000, 0.1)
    rows[4321] = 0.2
    assert bregma.split_tree(rows, 2).sizes.tolist() == [4999, 1]


def test_split_next_selects_by_distortion_or_size():
    rows = [0, 0.1, 0.2, 1, 1.1, 100, 110]
    assert bregma.split_tree(rows, 3).sizes.tolist() == [5, 1, 1]
    assert bregma.split_tree(rows, 3, split_next="size").sizes.tolist() == [3, 2, 2]
    assert bregma.split_tree(rows, height=50).sizes.tolist() == [5, 2]
    assert bregma.split_tree(rows, height=1e9).tree.linkage.shape == (0, 4)


@pytest.mark.parametrize("column_count", [1, 5, 200])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_scatter_split_is_optimal_along_principal_axis(column_count, convert):
    rows = np.maximum(np.random.default_rng(1).normal(size=(90, column_count)), 0)
    result = bregma.split_tree(convert(rows), 2, split="scatter")
    assert result.partition.distortion.within == pytest.approx(compute_min_split_scatter(rows))


@pytest.mark.parametrize("rule", RULES)
def test_weights_equal_repeated_rows(rule):
    rows, weights = generate_blobs(), np.arange(300) % 4
    weighted = bregma.split_tree(rows, 3, weights=weights, **rule)
    copied = bregma.split_tree(rows.repeat(weights, axis=0), 3, **rule)
    assert group_row_indices(weighted.labels.repeat(weights)) == group_row_indices(copied.labels)
    zero_weight_rows = rows[weights == 0]
    nearest = compute_divergence(
        zero_weight_rows[:, None], weighted.partition.centers, "euclidean"
    ).argmin(axis=1)
    np.testing.assert_array_equal(weighted.labels[weights == 0], nearest)


@pytest.mark.parametrize("options", [{}, {"branches": 3}, {"distance": "cosine"}])
def test_k_scores_match_trees_with_explicit_k(options):
    rows = generate_blobs()
    result = bregma.split_tree(rows, effort="fast", k_min=2, k_max=10, **options)
    assert result.k == max(result.k_scores, key=lambda score: score.score).k
    assert [score.k for score in result.k_scores] == list(range(2, 11))
    for score in result.k_scores[::3]:
        explicit = bregma.split_tree(rows, score.k, effort="fast", **options)
        assert score.distortion == pytest.approx(explicit.partition.distortion.within)


@pytest.mark.parametrize(
    "options",
    [
        {"distance": "manhattan"},
        {"branches": 1},
        {"split": "scatter", "branches": 3},
        {"split": ""},
    ],
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(bregma.InputError, match=r"manhattan|branches|split is"):
        bregma.split_tree([1, 2, 3], 2, **options)
