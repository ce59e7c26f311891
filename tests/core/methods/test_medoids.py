"""k-medoids against exhaustive search and the definition of a local optimum, and its model."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_estimator

import bregma
from bregma.estimators import KMedoids
from bregma.methods.medoids import fit
from response_helpers import get_warning_codes, request_clustering


def run_medoids(data, k, **options):
    return bregma.cluster(data, method="medoids", k=k, **options)


def compute_loss(distances, weights, medoids):
    return weights @ distances[:, list(medoids)].min(axis=1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("distance", "metric"),
    [("euclidean",) * 2, ("manhattan", "cityblock"), ("cosine",) * 2, (None, "canberra")],
)
def test_small_inputs_reach_the_optimum(distance, metric, seed):
    rng, k = np.random.default_rng(seed), seed + 1
    rows, weights = rng.normal(size=(18, 3)), rng.integers(0, 5, 18)
    distances = squareform(pdist(rows, metric))
    data = rows if distance else bregma.Condensed(pdist(rows, metric))
    result = run_medoids(data, k, distance=distance, weights=weights, include=["row_distances"])
    subsets = combinations(np.flatnonzero(weights), k)
    expected = min(compute_loss(distances, weights, subset) for subset in subsets)
    assert result.metrics["distortion"] == pytest.approx(expected)
    assert weights[result.medoids].all()
    np.testing.assert_array_equal(result.labels, distances[:, result.medoids].argmin(axis=1))
    np.testing.assert_allclose(
        result.row_distances, distances[:, result.medoids].min(axis=1), atol=1e-12
    )


@pytest.mark.parametrize("max_matrix_rows", [4, 60, 1000])
@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("is_precomputed", [False, True])
def test_no_swap_lowers_the_loss(monkeypatch, max_matrix_rows, k, is_precomputed):
    monkeypatch.setitem(fit.EFFORT_LEVELS, "fast", fit.EffortLevel(max_matrix_rows, 0, 0, 1000))
    rng = np.random.default_rng(k)
    rows, weights = rng.normal(size=(301, 4)), rng.random(301)
    data = bregma.Condensed(pdist(rows)) if is_precomputed else rows
    result, distances = run_medoids(data, k, weights=weights, effort="fast"), cdist(rows, rows)
    loss = compute_loss(distances, weights, result.medoids)
    assert result.metrics["distortion"] == pytest.approx(loss)
    for kept in combinations(result.medoids, k - 1):
        losses = [compute_loss(distances, weights, [*kept, row]) for row in range(len(rows))]
        assert min(losses) >= loss * (1 - 1e-9)


def test_restricted_candidates_come_close_to_all_candidates(monkeypatch):
    rows = np.vstack([make_blobs(4000, 3, centers=8, random_state=0)[0], [[1e5, 0, 0]]])
    expected = run_medoids(rows, 9).metrics["distortion"]
    monkeypatch.setitem(fit.EFFORT_LEVELS, "balanced", fit.EffortLevel(500, 8, 30, 1000))
    results = []
    for thread_count in (1, 3):
        with bregma.limit_threads(thread_count):
            results.append(run_medoids(rows, 9))
    assert results[0].to_dict() == results[1].to_dict()
    assert results[0].metrics["distortion"] < 1.005 * expected
    assert 4000 in results[0].medoids


def test_annealing_improves_on_a_local_optimum():
    rows = np.random.default_rng(0).random((300, 2))
    fast, balanced = (run_medoids(rows, 40, effort=effort) for effort in ("fast", "balanced"))
    assert balanced.metrics["distortion"] < fast.metrics["distortion"]


def test_duplicate_rows_leave_no_cluster_empty(client):
    request = {"data": [4, 4, 4, 4, 4, 4, 4, 5, 5, 9], "method": "medoids", "scale": "none"}
    for seed in range(20):
        result = request_clustering(client, **request, k=3, seed=seed)
        assert (result["sizes"], result["metrics"]["distortion"]) == ([7, 2, 1], 0)
        assert [result["labels"][row] for row in result["medoids"]] == [0, 1, 2]
    response = client.post("/cluster", json=request | {"k": 4})
    assert (response.status_code, response.json()["code"]) == (422, "too_few_distinct_rows")
    response = client.post("/cluster", json=request)
    assert response.status_code == 422
    assert "needs k" in response.json()["detail"]


def test_results_refer_to_input_rows_and_units():
    table = pd.DataFrame({"x": [np.nan, 1.5, 2.5, 4.5, 50.5, 51.5, 53.5, 51.5]})
    result = run_medoids(
        table, 2, distance="manhattan", missing="skip", scale="standard", include=["exemplars"]
    )
    assert result.labels.tolist() == [-1, 1, 1, 1, 0, 0, 0, 0]
    assert result.centers.tolist() == table.to_numpy()[result.medoids].tolist() == [[51.5], [2.5]]
    assert result.exemplars.tolist() == result.medoids.tolist()
    assert "undefined_score" not in get_warning_codes(result.to_dict())
    assert "k-medoids" in result.report()
    assert run_medoids(table, 2, exclude=["centers"]).centers is None


def test_model_breaks_ties_as_the_fit_does(tmp_path):
    rows = np.random.default_rng(0).integers(0, 5, (200, 3))
    result = run_medoids(rows, 6, distance="manhattan", include=["model", "row_distances"])
    result.model.save(tmp_path / "model.json")
    assigned = bregma.Model.load(tmp_path / "model.json").assign(rows)
    np.testing.assert_array_equal(assigned.labels, result.labels)


def test_progress_never_decreases():
    fractions = []
    with bregma.watch_progress(fractions.append):
        run_medoids(np.random.default_rng(0).random((2500, 2)), 5)
    assert fractions == sorted(fractions)
    assert 0.5 < fractions[-1] <= 1


def test_estimator_passes_scikit_learn_checks():
    reason = "Clusters are numbered by row count, and the initial medoids are drawn from the rows."
    expected_failures = {
        f"check_sample_weight_equivalence_on_{name}_data": reason for name in ("dense", "sparse")
    }
    estimator = KMedoids(3, effort="fast")
    check_estimator(estimator, expected_failed_checks=expected_failures, on_skip=None)


def test_estimator_predicts_from_precomputed_distances():
    rows = make_blobs(60, 2, centers=3, random_state=1)[0]
    expected = KMedoids(3, random_state=0).fit(rows)
    actual = KMedoids(3, metric="precomputed", random_state=0).fit(cdist(rows, rows))
    np.testing.assert_array_equal(rows[actual.medoid_indices_], expected.cluster_centers_)
    np.testing.assert_array_equal(actual.predict(cdist(rows + 1, rows)), expected.predict(rows + 1))
