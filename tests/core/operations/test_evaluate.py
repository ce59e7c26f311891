"""Scores through /evaluate, and the same scores on /cluster."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import metrics

from response_helpers import (
    generate_blobs,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

DATA = generate_blobs()
CLASSES = np.arange(90) % 4
EXTRAS = ["silhouette", "pairwise", "scatter_matrices", "csm_matrix"]


def request_evaluation(client, **fields):
    return parse_result(post_json(client, "/evaluate", **fields))


def test_scores_match_scikit_learn(client):
    labels = np.digitize(DATA[:, 0], [10, 19]) * 10 - 5
    result = request_evaluation(
        client, data=DATA, labels=labels, reference_labels=CLASSES, include=EXTRAS
    )
    expected = {
        "silhouette": metrics.silhouette_score(DATA, labels),
        "calinski_harabasz": metrics.calinski_harabasz_score(DATA, labels),
        "davies_bouldin": metrics.davies_bouldin_score(DATA, labels),
        "adjusted_rand": metrics.adjusted_rand_score(labels, CLASSES),
        "normalized_mutual_information": metrics.normalized_mutual_info_score(labels, CLASSES),
    }
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected)
    assert result["clusters"] == [str(label) for label in np.unique(labels)]
    assert result["sizes"] == np.unique(labels, return_counts=True)[1].tolist()


@pytest.mark.parametrize("method", ["kmeans", "agglomerative", "divisive"])
def test_cluster_gives_same_scores(client, method):
    data = [[None] * 3, *DATA[1:].tolist()]
    shared = {"data": data, "scale": "range", "include": EXTRAS, "reference_labels": CLASSES}
    clustered = request_clustering(client, k=3, method=method, **shared)
    evaluated = request_evaluation(client, labels=clustered["labels"], **shared)
    np.testing.assert_allclose(evaluated["centers"], clustered["centers"])
    assert evaluated["metrics"].keys() == clustered["metrics"].keys()
    for name in clustered["metrics"].keys() - {"scatter"}:
        assert evaluated["metrics"][name] == pytest.approx(clustered["metrics"][name])


def test_labels_are_read_from_column(client):
    text = "kind,x,truth\nb,0,1\nb,2,1\n,99,1\na,10,2"
    query = {"label_column": "kind", "reference_column": "truth", "include": "silhouette"}
    result = parse_result(post_body(client, text, path="/evaluate", **query))
    assert (result["clusters"], result["centers"]) == (["a", "b"], [[10], [1]])
    assert result["metrics"]["silhouette"] == pytest.approx(0.516666666667)
    assert result["metrics"]["adjusted_rand"] == 1


def test_precomputed_distances_give_pairwise_scores(client):
    distances = pdist([[0], [2], [50], [10]])
    result = request_evaluation(
        client, distances=distances, labels=[0, 0, -1, 1], include=["silhouette"]
    )
    assert result["metrics"]["silhouette"] == pytest.approx(0.516666666667)
    assert (result["sizes"], result["metrics"]["distortion"]) == ([2, 1], None)


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2]])
def test_undefined_silhouette_is_null_with_reason(client, labels):
    result = request_evaluation(client, data=[0, 2, 10], labels=labels, include=["silhouette"])
    assert result["metrics"]["silhouette"] is None
    assert any("silhouette" in warning["message"] for warning in result["warnings"])


@pytest.mark.parametrize("labels", [None, [0, 1], [0, 1, 0.5], [-1, -1, -1], [0, 1, 2**64 - 1]])
def test_invalid_labels_are_rejected(client, labels):
    parse_problem(post_json(client, "/evaluate", data=[0, 2, 10], labels=labels), 422)
