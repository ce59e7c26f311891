"""`cluster_tendency`, `k_at_bound` and `include=stability` in results, reports and summaries."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import bregma
from bregma.api import plan_operation
from bregma.inputs.python_objects import build_request
from bregma.operations.stability import compute_best_jaccard
from bregma.options.operations import ClusterOptions
from bregma_service.cli.summary import summarize_result
from report_helpers import request_report, select_texts
from response_helpers import get_warning_codes, request_clustering

NOISE = np.random.default_rng(0).normal(size=(200, 2))
GROUPS = NOISE + 20 * np.arange(4).repeat(50)[:, None]


def test_k_at_bound_is_a_warning(client):
    result = request_clustering(client, data=GROUPS.tolist(), method="kmeans")
    assert (result["k"], result["cluster_tendency"]["level"]) == (4, "strong")
    assert not result["warnings"]
    result = request_clustering(client, data=GROUPS.tolist(), method="kmeans", k_max=2)
    assert list(get_warning_codes(result)) == ["k_at_bound"]
    assert "cluster_tendency" not in request_clustering(client, data=GROUPS.tolist(), k=4)


def test_absence_of_clusters_is_stated_first(client):
    report = request_report(client, NOISE, method="kmeans")
    assert report.main.find().get("id") == "no-clusters"
    assert "k_min=2" in select_texts(report, "#no-clusters")[0]
    assert not request_report(client, GROUPS, method="kmeans").select("#no-clusters")
    for options, expected in (({}, "set k, or k_min=2."), ({"k_min": 2}, "as k_min requires.")):
        summary = summarize_result(bregma.cluster(NOISE, method="kmeans", **options).document)
        assert summary.startswith("No clusters were found.")
        assert summary.splitlines()[0].endswith(expected)


def test_default_k_max_shrinks_to_fit_the_memory_limit():
    classes = np.arange(10_000) % 2
    rows = sparse.csr_array((np.full(10_000, 3.5), (np.arange(10_000), classes)), (10_000, 3000))
    request = build_request(ClusterOptions, rows, {"method": "kmeans"}, copy=False)
    limit = plan_operation("cluster", request).memory // 2
    limits = request.limits.model_copy(update={"max_job_memory_bytes": limit})
    plan = plan_operation("cluster", replace(request, limits=limits))
    assert plan.memory <= limit
    assert plan.run().sizes.tolist() == [5000, 5000]


@pytest.mark.parametrize("method", ["kmeans", "agglomerative", "divisive"])
def test_tendency_is_independent_of_the_range_of_k(method):
    for k_min, k_max in ((1, 2), (12, 14)):
        result = bregma.cluster(GROUPS, method=method, k_min=k_min, k_max=k_max).to_dict()
        assert result["cluster_tendency"]["level"] == "strong"
        assert [score["k"] for score in result["k_scores"]] == list(range(k_min, k_max + 1))
        assert max(k_min, 2) <= result["k"] <= k_max


@pytest.mark.parametrize("seed", range(5))
def test_best_jaccard_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    labels, other_labels = rng.integers(-1, 4, (2, 40))
    weights = rng.random(40)
    expected = [
        max(
            weights[(labels == a) & (other_labels == b)].sum()
            / weights[(labels == a) | (other_labels == b)].sum()
            for b in range(4)
        )
        for a in range(4)
    ]
    actual = compute_best_jaccard(labels, other_labels, weights, 5)
    np.testing.assert_allclose(actual, [*expected, np.nan])


def test_stability_separates_groups_from_arbitrary_segments(client):
    rows = np.random.default_rng(0).normal(size=(300, 10))
    rows[:40] += 30
    options = {"data": rows.tolist(), "k": 4, "include": ["stability"]}
    result = request_clustering(client, **options)
    stability = np.array(result["stability"])
    assert stability[result["labels"][0]] == 1
    assert np.delete(stability, result["labels"][0]).max() < 0.7
    assert request_clustering(client, **options)["stability"] == result["stability"]
    assert request_clustering(client, **options, seed=1)["stability"] != result["stability"]
    assert result["labels"] == request_clustering(client, data=rows.tolist(), k=4)["labels"]
    report = request_report(client, rows, k=4, include=["stability"])
    assert "stability 1.00" in select_texts(report, "#sizes td")


def test_stability_is_null_if_no_sample_can_be_fitted(client):
    result = request_clustering(client, data=list(range(10)), k=10, include=["stability"])
    assert result["stability"] == [None] * 10
    assert any("stability" in warning["message"] for warning in result["warnings"])


def test_stability_reports_increasing_progress():
    fractions = []
    with bregma.watch_progress(fractions.append):
        bregma.cluster(GROUPS, k=4, include=["stability"])
    assert fractions == sorted(fractions)
    assert fractions[0] < 0.05 < 0.95 < fractions[-1]
