"""`model` on `/cluster`."""

import json

import numpy as np
import pytest

import bregma
from bregma import InputError
from bregma.options.operations import ClusterOptions
from response_helpers import (
    CUSTOMERS,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

MEANS = np.array([[10, 10], [30, 10], [10, 30], [30, 30], [70, 50], [50, 90]], float)
VERSION_1_MODEL = {
    "format_version": 1,
    "method": "kmeans",
    "distance": "euclidean",
    "smoothing": 0,
    "centers": [[0, 0], [5, 5]],
    "labels": [1, 0],
    "preprocessing": {
        "n_features": 2,
        "columns": [{"name": "x"}, {"name": "y"}],
        "missing": "skip",
        "scale": "standard",
        "offsets": [0, 0],
        "divisors": [2, 20],
    },
}
RECORDS = [{"y": y, "z": 7 * x, "x": x} for x, y in [(0, 0), (4, 0), (10, 100), (10, 140)]]


def generate_groups(sizes, seed=0):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    return MEANS[classes] + np.random.default_rng(seed).normal(size=(len(classes), 2)), classes


def run_reference_lloyd(rows, centers, weights):
    while True:
        labels = ((rows[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
        means = np.array(
            [np.average(rows[labels == j], 0, weights[labels == j]) for j in range(len(centers))]
        )
        if np.array_equal(means, centers):
            return labels, centers
        centers = means


@pytest.mark.parametrize("seed", range(5))
def test_retraining_equals_lloyd_in_the_scale_of_the_model(seed):
    random = np.random.default_rng(seed)
    old_rows, rows = random.normal(size=(2, 200, 3)) * [1, 10, 100]
    rows, weights = rows * 1.2 + 0.3, random.uniform(0.5, 2, 200)
    old = bregma.cluster(old_rows, k=4, scale="standard")
    result = bregma.cluster(rows, model=old.model, weights=weights)
    deviations = old_rows.std(axis=0)
    labels, centers = run_reference_lloyd(rows / deviations, old.centers / deviations, weights)
    assert result.labels.tolist() == labels.tolist()
    assert result.centers == pytest.approx(centers * deviations)
    shifts = np.linalg.norm(centers - old.centers / deviations, axis=1)
    assert result.center_shifts == pytest.approx(shifts)
    assert result.model.to_dict()["preprocessing"] == old.model.to_dict()["preprocessing"]
    assert result.model.assign(rows).labels.tolist() == labels.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"distance": "cosine"},
        {"distance": "mahalanobis", "smoothing": 2},
        {"distance": "kl", "smoothing": 1, "scale": "range"},
        {"distance": "norm_like", "alpha": 4},
        {"distance": "itakura_saito", "scale": "row_sum"},
        {"method": "agglomerative"},
    ],
)
def test_retraining_on_the_training_rows_changes_nothing(options):
    rows, _ = generate_groups([40, 30, 20])
    rows = np.column_stack([rows, rows.sum(axis=1) + 5])  # The covariance is singular.
    old = bregma.cluster(rows, k=3, **options)
    result = bregma.cluster(rows, model=old.model)
    assert (result.method, result.distance) == ("kmeans", old.distance)
    assert result.labels.tolist() == old.labels.tolist()
    assert result.centers == pytest.approx(old.centers)
    assert result.center_shifts == pytest.approx([0, 0, 0], abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_added_clusters_take_the_new_groups_and_follow_the_old_ones(seed):
    model = bregma.cluster(generate_groups([50, 40, 30, 20])[0], k=4).model
    rows, classes = generate_groups(np.random.default_rng(seed).integers(5, 300, 6), seed)
    result = bregma.cluster(rows + 2, model=model, k=6, seed=seed)
    new_labels = result.labels[classes == 4][0], result.labels[classes == 5][0]
    assert sorted(new_labels) == [4, 5]
    assert result.labels.tolist() == np.array([0, 1, 2, 3, *new_labels])[classes].tolist()
    assert len(result.center_shifts) == 4
    assert result.warnings == []


def test_cluster_without_rows_is_relocated_with_a_warning():
    model = bregma.cluster(generate_groups([50, 40, 30])[0], k=3).model
    [warning] = bregma.cluster(generate_groups([50, 0, 30])[0], model=model).warnings
    assert warning["code"] == "relocated_clusters"
    assert "clusters: 1." in warning["message"]


def test_input_without_enough_rows_is_rejected():
    for rows, code in ([[1, None]], "empty_data"), ([[1, 2]], "too_few_distinct_rows"):
        with pytest.raises(InputError) as error:
            bregma.cluster(rows, model=VERSION_1_MODEL)
        assert error.value.code == code


def test_model_without_centers_is_rejected():
    rows, _ = generate_groups([30, 30])
    model = bregma.cluster(rows, method="dbscan", radius=3).model
    with pytest.raises(InputError, match="this dbscan model"):
        bregma.cluster(rows, model=model)


@pytest.mark.parametrize(
    "fields", [{"model": VERSION_1_MODEL}, {"transpose": True}, {"include": ["input"]}]
)
def test_options_that_need_rows_in_memory_are_rejected_for_a_source(fields):
    with pytest.raises(InputError, match="do not apply to source"):
        ClusterOptions.model_validate(fields).resolve_method("source")


def test_version_1_model_retains_its_columns_scale_and_labels(client):
    result = request_clustering(client, records=RECORDS, model=VERSION_1_MODEL)
    assert result["labels"] == [1, 1, 0, 0]
    assert result["columns"] == ["x", "y"]
    assert result["centers"] == [[10, 120], [2, 0]]
    assert result["center_shifts"] == [1, 1]
    weighted = request_clustering(client, records=RECORDS, model=VERSION_1_MODEL, weight_column="z")
    assert weighted["centers"] == [[10, 120], [4, 0]]


def test_query_and_form_take_a_model_with_the_original_options(client):
    body, options = CUSTOMERS.read_bytes(), {"k": 4, "scale": "standard", "categorical": "region"}
    old = parse_result(post_body(client, body, include="model", **options))
    model = json.dumps(old["model"])
    assert parse_result(post_body(client, body, model=model, **options))["labels"] == old["labels"]
    form = client.post("/cluster", files={"file": body, "model": model.encode()})
    assert parse_result(form)["labels"] == old["labels"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("k", 1),
        ("k_max", 5),
        ("method", "divisive"),
        ("distance", "cosine"),
        ("scale", "none"),
        ("smoothing", 1),
        ("columns", ["x"]),
        ("ignore_columns", ["y"]),
        ("categorical", ["z"]),
        ("initial_centers", [[0, 0], [1, 1]]),
        ("transpose", True),
    ],
)
def test_conflicting_option_is_named(client, name, value):
    response = post_json(
        client, "/cluster", records=RECORDS, model=VERSION_1_MODEL, **{name: value}
    )
    detail = parse_problem(response, 422).detail
    assert name in detail
    assert "model" in detail
