"""The silhouette, the pairwise distortions and agreement, against scikit-learn and definitions."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import metrics

import bregma
from bregma.metrics import silhouette as silhouettes
from tree_oracles import compute_distance_matrix, compute_pairwise_distortions

DISTANCES = "euclidean squared_euclidean mahalanobis cosine kl itakura_saito norm_like"
DISTANCES += " manhattan chebyshev minkowski tanimoto"


def generate_labeled_rows(rows=700, k=5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.geometric(2 / k, rows)
    return 0.1 + rng.random((rows, 5)) + 0.2 * (labels[:, None] % 3), labels


def get_score_values(scores):
    return scores.silhouette, scores.pairwise_distortion, scores.closest_pair_distortion


@pytest.mark.parametrize("distance", DISTANCES.split())
@pytest.mark.parametrize("k", [3, 300])
def test_scores_follow_their_definitions(distance, k):
    rows, labels = generate_labeled_rows(k=k)
    distances = np.abs(compute_distance_matrix(rows, distance, p=3))
    np.fill_diagonal(distances, 0)
    silhouette = metrics.silhouette_score(distances, labels, metric="precomputed")
    scores = bregma.pair_scores(rows, labels, distance=distance, p=3)
    assert get_score_values(scores) == pytest.approx(
        (silhouette, *compute_pairwise_distortions(distances, labels)), 1e-9
    )


@pytest.mark.parametrize(
    "sizes", [[1999, 1], [1, 1999], [3, 1200, 1, 1, 795], [2] * 1000, [1, 7, 92] * 20]
)
def test_silhouette_is_independent_of_thread_partitioning(sizes):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    rows = rng.random((2000, 3)) + labels[:, None] % 3
    actual = set()
    for threads in (1, 3):
        with bregma.limit_threads(threads):
            actual.add(bregma.pair_scores(rows, labels, pairwise=False).silhouette)
    assert list(actual) == pytest.approx([metrics.silhouette_score(rows, labels)], rel=1e-9)


def test_evaluate_equals_scikit_learn():
    rows, labels = generate_labeled_rows()
    reference = generate_labeled_rows(seed=1)[1] // 2 + labels // 3
    options = {"reference_labels": reference.astype(str), "silhouette": True, "pairwise": True}
    actual = bregma.evaluate(rows, labels, distance="squared_euclidean", **options)
    assert actual.pair_scores.pairwise_distortion == pytest.approx(
        actual.partition.distortion.within
    )
    precomputed = bregma.evaluate(bregma.Condensed(pdist(rows)), labels, **options)
    for actual_value, reference_value in [
        (precomputed.pair_scores.silhouette, metrics.silhouette_score(rows, labels)),
        (actual.partition.separation.davies_bouldin, metrics.davies_bouldin_score(rows, labels)),
        (actual.agreement.adjusted_rand, metrics.adjusted_rand_score(reference, labels)),
        (
            actual.agreement.normalized_mutual_information,
            metrics.normalized_mutual_info_score(reference, labels),
        ),
    ]:
        assert actual_value == pytest.approx(reference_value, rel=1e-9)


@pytest.mark.parametrize("actual_value", [[0, 0, 0, 0], [0, 1, 2, 3], [0, 0, 1, 1], [0, 1, 0, 1]])
@pytest.mark.parametrize("reference_value", [[5, 5, 5, 5], [3, 2, 1, 0], [1, 1, 0, 0]])
def test_agreement_of_degenerate_partitions(actual_value, reference_value):
    actual = bregma.evaluate([1, 2, 3, 4], actual_value, reference_labels=reference_value).agreement
    assert actual.adjusted_rand == pytest.approx(
        metrics.adjusted_rand_score(reference_value, actual_value)
    )
    information = metrics.normalized_mutual_info_score(reference_value, actual_value)
    assert actual.normalized_mutual_information == pytest.approx(information, abs=1e-12)


def test_weights_equal_repeated_rows_and_label_minus_one_excludes_row():
    rows, labels = generate_labeled_rows(300)
    reference, weights = labels // 2, np.arange(300) % 4
    copies = np.arange(300).repeat(weights)
    options = {"silhouette": True, "pairwise": True}
    copied = bregma.evaluate(
        rows[copies], labels[copies], reference_labels=reference[copies], **options
    )
    for input_labels, input_weights in (
        (labels, weights),
        (np.where(weights, labels, -1), weights + 9 * (weights == 0)),
    ):
        actual = bregma.evaluate(
            rows, input_labels, weights=input_weights, reference_labels=reference, **options
        )
        assert get_score_values(actual.pair_scores) == pytest.approx(
            get_score_values(copied.pair_scores)
        )
        assert vars(actual.agreement) == pytest.approx(vars(copied.agreement))
        assert actual.partition.distortion.within == pytest.approx(
            copied.partition.distortion.within
        )


def test_uniform_fractional_weights_equal_no_weights():
    rows, labels = generate_labeled_rows(100)
    weighted = bregma.pair_scores(rows, labels, weights=np.full(100, 0.01))
    assert weighted.silhouette == pytest.approx(metrics.silhouette_score(rows, labels))


def test_singletons_score_zero_and_undefined_silhouette_has_notice():
    assert bregma.pair_scores([0, 2, 10], [0, 0, 1]).silhouette == pytest.approx(0.516666666667)
    assert bregma.pair_scores([1, 1, 1, 1], [0, 0, 1, 1]).silhouette == 0
    for labels in ([0, 0, 0], [0, 1, 2]):
        scores = bregma.pair_scores([0, 2, 10], labels)
        assert (scores.silhouette, scores.notices[0].code) == (None, "undefined_score")


def test_silhouette_sample_is_stratified_and_reported(monkeypatch):
    rows = np.append(np.random.default_rng(0).normal(size=5000), [9, 9.5])
    labels = np.repeat([0, 1], [5000, 2])
    exact = bregma.pair_scores(rows, labels, pairwise=False)
    assert (exact.silhouette_sample, exact.notices) == (None, ())
    monkeypatch.setattr(silhouettes, "MAX_EXACT_ROWS", 2000)
    for seed in range(3):
        sampled = bregma.pair_scores(rows, labels, pairwise=False, seed=seed)
        assert (sampled.silhouette_sample, sampled.notices[0].code) == (1001, "sampled_score")
        assert sampled.silhouette == pytest.approx(exact.silhouette, abs=0.01)


@pytest.mark.parametrize("labels", [[0, 1], [0, 0.5, 1], [0, np.nan, 1], [-1] * 3, [0, None, "a"]])
def test_invalid_labels_are_rejected(labels):
    with pytest.raises(bregma.InputError, match="labels"):
        bregma.evaluate([1, 2, 3], labels)
