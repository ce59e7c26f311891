"""`method=hdbscan` against its definition and scikit-learn, and on known failure cases."""

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bregma
from bregma.estimators import HDBSCAN
from hdbscan_oracle import fit_by_definition
from response_helpers import parse_problem, parse_result, post_json
from tree_oracles import compute_distance_matrix

SCORES = ["probabilities", "outlier_scores"]


def cluster(data, **options):
    return bregma.cluster(data, method="hdbscan", scale="none", **options)


def assert_same_clusters(actual, expected):
    np.testing.assert_array_equal(actual < 0, expected < 0)
    assert adjusted_rand_score(expected, actual) == 1


def generate_rows(seed, row_count=70, column_count=2):
    rows, _ = make_blobs(row_count, column_count, centers=4, cluster_std=1.5, random_state=seed)
    return rows + 30


@pytest.mark.parametrize(
    ("seed", "distance"),
    list(
        enumerate(
            ["euclidean", "squared_euclidean", "manhattan", "chebyshev", "kl", "itakura_saito"]
        )
    ),
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_result_agrees_with_the_definition(seed, distance, is_weighted):
    generator, rows = np.random.default_rng(seed), generate_rows(seed)
    weights = generator.uniform(0.1, 2, len(rows)) if is_weighted else np.ones(len(rows))
    sizes = {"min_cluster_size": 3 + seed, "min_samples": int(generator.integers(2, 7))}
    result = cluster(rows, distance=distance, weights=weights, include=SCORES, **sizes)
    labels, *scores = fit_by_definition(compute_distance_matrix(rows, distance), weights, **sizes)
    assert_same_clusters(result.labels, labels)
    np.testing.assert_allclose([result.probabilities, result.outlier_scores], scores, atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_tied_and_duplicate_rows_agree_with_the_definition(seed):
    generator = np.random.default_rng(seed)
    rows = np.round(generate_rows(seed, 200 if seed % 2 else 60) / (1 + seed % 3))
    sizes = {"min_cluster_size": int(generator.integers(2, 9)), "min_samples": 1 + seed % 5}
    expected = fit_by_definition(cdist(rows, rows), np.ones(len(rows)), **sizes)[0]
    assert_same_clusters(cluster(rows, **sizes).labels, expected)
    assert_same_clusters(cluster(bregma.Condensed(pdist(rows)), **sizes).labels, expected)


@pytest.mark.parametrize(("row_count", "column_count"), [(1500, 2), (300, 40)])
@pytest.mark.parametrize("min_samples", [1, 2])  # From 3, reachability distances tie.
def test_estimator_agrees_with_scikit_learn(row_count, column_count, min_samples):
    rows = generate_rows(0, row_count, column_count)
    actual = HDBSCAN(12, min_samples).fit(rows)
    expected = sklearn.cluster.HDBSCAN(12, min_samples, copy=True).fit(rows)
    assert_same_clusters(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.probabilities_, expected.probabilities_)


def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(HDBSCAN(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [result for result in results if result["status"] == "failed"] == []


def test_estimator_accepts_a_read_only_distance_matrix():
    values = np.array([0.0, 1, 3, 20, 21, 23])
    matrix = np.abs(values[:, None] - values)
    matrix.flags.writeable = False
    labels = HDBSCAN(metric="precomputed", min_cluster_size=3).fit_predict(matrix)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("options", [{}, {"min_cluster_size": 8, "min_samples": 4}, {"k": 3}])
def test_weights_act_as_copies(options):
    rows, weights = generate_rows(1, 150), np.random.default_rng(0).integers(0, 4, 150)
    weighted = cluster(rows, weights=weights, include=SCORES, **options)
    repeated = cluster(rows.repeat(weights, axis=0), include=SCORES, **options)
    assert_same_clusters(weighted.labels.repeat(weights), repeated.labels)
    for name in SCORES:
        np.testing.assert_allclose(getattr(weighted, name).repeat(weights), getattr(repeated, name))


def test_rows_of_weight_zero_join_a_cluster_only_if_near_it():
    rows, weights = [0, 1, 2, 20, 21, 22, 1.5, 100], [1] * 6 + [0, 0]
    result = cluster(rows, weights=weights, min_cluster_size=3, include=SCORES)
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, 0, -1]
    assert result.outlier_scores.argmax() == 7


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_default_sizes_follow_the_scale_of_the_weights(factor):
    rows = generate_rows(2, 400)
    assert_same_clusters(cluster(rows, weights=np.full(400, factor)).labels, cluster(rows).labels)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_tied_edges_give_the_same_clusters_in_any_row_order(unit):
    rows, generator = np.array([0, 1, 2, 5, 8, 11, 14, 17, 18, 19]) * unit, np.random.default_rng(0)
    for order in (generator.permutation(10) for _ in range(100)):
        labels = cluster(rows[order], min_cluster_size=3, min_samples=2).labels
        assert_same_clusters(labels, np.array([0, 0, 0, -1, -1, -1, -1, 1, 1, 1])[order])


def test_assigned_noise_has_the_label_of_the_nearest_clustered_row():
    rows = generate_rows(3, 300)
    kept, assigned = (cluster(rows, min_cluster_size=6, noise=name) for name in ("keep", "assign"))
    is_clustered = kept.labels >= 0
    assert not is_clustered.all()
    nearest = cdist(rows, rows[is_clustered]).argmin(axis=1)
    assert_same_clusters(assigned.labels, kept.labels[is_clustered][nearest])


@pytest.mark.parametrize("rows", [[7.0], [7.0] * 9, np.arange(30.0)])
def test_rows_without_separate_dense_regions_are_noise_or_one_cluster(rows):
    for noise, label, code in (("keep", -1, "all_noise"), ("assign", 0, "single_cluster")):
        result = cluster(rows, noise=noise, include=SCORES)
        assert (result.k, set(result.labels)) == (label + 1, {label})
        assert code in [warning["code"] for warning in result.warnings]
        assert np.isfinite([result.probabilities, result.outlier_scores]).all()
        assert "<html" in result.report()


def test_tree_has_the_condensed_nodes_and_the_merges_of_the_clusters():
    rows = [0, 1, 2, 3, 10, 11, 12, 50, 51, 52, 53, 54, 200]
    tree = cluster(rows, min_cluster_size=3, min_samples=2).to_dict()["tree"]
    assert tree["linkage"] == [[1, 2, 7, 2], [0, 3, 38, 3]]
    nodes = tree["condensed"]
    described = {(nodes[int(parent)][2], *fields) for parent, *fields in nodes[1:]}
    assert nodes[0] == [-1, 38, 13, -1]
    assert described == {(13, 1, 5, 0), (13, 7, 7, -1), (7, 1, 4, 1), (7, 1, 3, 2)}


def test_progress_increases_to_one():
    fractions = []
    with bregma.watch_progress(fractions.append), bregma.limit_threads(1):
        cluster(generate_rows(0, 3000), k=4)
    assert len(fractions) > 10
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_server_gives_finite_scores_for_duplicate_rows(client):
    rows = [0] * 6 + [10] * 5 + [0.5, 10.5, 40]
    options = {"min_cluster_size": 4, "min_samples": 3, "scale": "none", "include": SCORES}
    result = parse_result(post_json(client, "/cluster", data=rows, method="hdbscan", **options))
    assert result["labels"] == [0] * 6 + [1] * 5 + [0, 1, -1]
    assert result["probabilities"] == [1] * 13 + [0]
    assert result["outlier_scores"] == [0] * 13 + [pytest.approx(1 - 0.5 / 30)]
    assert parse_result(post_json(client, "/cut", tree=result["tree"], k=1))["labels"] == [0, 0]


def test_server_writes_scores_as_csv_columns_and_leaves_skipped_rows_blank(client):
    table = "x,y\n0,0\n1,0\n,0\n20,0\n21,0\n23,0\n"
    query = {"method": "hdbscan", "min_cluster_size": 2, "scale": "none", "missing": "skip"}
    headers = {"Content-Type": "text/csv", "Accept": "text/csv"}
    for include, first_columns in ((SCORES, "row,label"), ([*SCORES, "input"], "x,y,cluster")):
        params = query | {"include": include}
        lines = client.post("/cluster", content=table, params=params, headers=headers).text.split()
        assert lines[0] == f"{first_columns},probability,outlier_score"
        assert lines[3].endswith(",-1,,")
        assert lines[6].endswith(",0,0.5,0.5")


def test_server_assigns_rows_as_the_fit_did(client):
    rows = [[19, 6], [20, 6], [19, 7], [20, 7], *([x, 0] for x in range(20))]
    options = {"min_cluster_size": 4, "min_samples": 2, "scale": "none", "include": ["model"]}
    result = parse_result(post_json(client, "/cluster", data=rows, method="hdbscan", **options))

    def assign_rows(data):
        return parse_result(post_json(client, "/assign", model=result["model"], data=data))[
            "labels"
        ]

    assert result["labels"] == assign_rows(rows) == [1] * 4 + [0] * 20
    assert [assign_rows([row])[0] for row in rows] == result["labels"]
    assert assign_rows([[18.5, 0], [100, 100]]) == [0, -1]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"min_cluster_size": 1}, "bad_option"),
        ({"min_samples": 5}, "too_few_rows"),
        ({"k": 5}, "too_few_rows"),
        ({"linkage": "single"}, "inapplicable_option"),
        ({"k_max": 3}, "inapplicable_option"),
    ],
)
def test_server_rejects_invalid_options(client, options, code):
    response = post_json(client, "/cluster", data=[0, 1, 5, 6], method="hdbscan", **options)
    parse_problem(response, 422, code)
