"""The estimators follow scikit-learn's conventions and agree with its own."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bregma.estimators import AgglomerativeClustering, GaussianMixture, KMeans

ROWS, CLASSES = make_blobs(120, 3, centers=3, random_state=1)


@pytest.mark.parametrize("estimator", [KMeans(n_clusters=3), AgglomerativeClustering()])
def test_estimator_passes_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [result for result in results if result["status"] == "failed"] == []


def test_gaussian_mixture_passes_scikit_learn_checks():
    reason = "Components are numbered by row count, and the starts are drawn from the rows."
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(GaussianMixture(3), expected_failed_checks=expected_failures, on_skip=None)


def test_k_means_agrees_with_scikit_learn_from_the_same_centers():
    actual = KMeans(3, init=ROWS[:3], tol=0).fit(ROWS)
    expected = cluster.KMeans(3, init=ROWS[:3], tol=0).fit(ROWS)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)
    np.testing.assert_allclose(actual.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_allclose(actual.transform(ROWS), expected.transform(ROWS))
    assert actual.inertia_ == pytest.approx(expected.inertia_)
    assert actual.score(ROWS + 1) == pytest.approx(expected.score(ROWS + 1))


@pytest.mark.parametrize("metric", ["cityblock", "cosine", "precomputed"])
def test_agglomerative_clustering_agrees_with_scikit_learn(metric):
    data = squareform(pdist(ROWS)) if metric == "precomputed" else ROWS
    parameters = {"metric": metric, "linkage": "average", "compute_distances": True}
    actual = AgglomerativeClustering(5, **parameters).fit(data)
    expected = cluster.AgglomerativeClustering(5, **parameters).fit(data)
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    np.testing.assert_allclose(actual.distances_, expected.distances_, atol=1e-12)
    np.testing.assert_array_equal(np.sort(actual.children_), np.sort(expected.children_))


def test_a_merge_at_the_distance_threshold_is_not_made():
    estimator = AgglomerativeClustering(None, distance_threshold=2, linkage="single")
    assert estimator.fit_predict([[0], [1], [3]]).tolist() == [0, 0, 1]


def test_estimators_work_in_a_pipeline_and_a_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), AgglomerativeClustering(3))
    assert adjusted_rand_score(CLASSES, pipeline.fit_predict(ROWS)) == 1
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    grid = {"kmeans__n_clusters": [2, 3, 6]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2, n_jobs=2)
    assert search.fit(ROWS, CLASSES).best_params_ == {"kmeans__n_clusters": 3}
