"""`scale=auto`, `log` and `robust`, in the fit and in the model."""

import json

import numpy as np
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import robust_scale

import bregma
from response_helpers import parse_problem, parse_result, post_body, request_clustering
from table_helpers import (
    GROUPS,
    MEASUREMENTS,
    ROW_COUNT,
    cluster_columns,
    format_csv,
    generate_column,
    has_expected_groups,
)

RNG = np.random.default_rng(0)
MIXED = MEASUREMENTS | {
    "visits": generate_column([20, 24, 28], seed=2),
    "price": RNG.integers(100_000, 400_000, ROW_COUNT),
}


def get_transforms(result):
    return [column["transform"] for column in result["scaling"]]


def assign_columns(client, columns, result):
    model = json.dumps(result["model"])
    return parse_result(post_body(client, format_csv(columns), path="/assign", model=model))


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_auto_matches_better_of_none_and_standard(name, has_names):
    frame, classes = getattr(datasets, f"load_{name}")(as_frame=True, return_X_y=True)
    if not has_names:
        frame.columns = [f"f{index}" for index in range(frame.shape[1])]
    options = {"k": classes.nunique(), "effort": "fast"}
    auto, *others = (
        adjusted_rand_score(classes, bregma.cluster(frame, scale=scale, **options).labels)
        for scale in ("auto", "none", "standard")
    )
    assert auto >= max(others) - 0.05


def test_labels_are_independent_of_units_and_column_order():
    frame = datasets.load_wine(as_frame=True).data
    expected = bregma.cluster(frame, k=3).labels
    for seed in range(10):
        rng = np.random.default_rng(seed)
        changed = frame * 10.0 ** rng.integers(-3, 4, 13) + rng.integers(0, 40, 13)
        labels = bregma.cluster(changed[rng.permutation(frame.columns)], k=3).labels
        assert adjusted_rand_score(expected, labels) == 1


def test_mixed_units_are_standardized_and_reported(client):
    result = cluster_columns(client, MIXED)
    assert has_expected_groups(result)
    assert result["warnings"] == []
    assert result["scaling"][3] == {
        "name": "price",
        "transform": "standard",
        "offset": pytest.approx(MIXED["price"].mean()),
        "divisor": pytest.approx(MIXED["price"].std()),
    }
    assert result["model"]["format_version"] == 2
    assigned = assign_columns(client, dict(reversed(MIXED.items())), result)
    assert (assigned["labels"], assigned["scaling"]) == (result["labels"], result["scaling"])


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        (["x", "y"], RNG.normal([0, 500], [1, 6], (40, 2))),
        (["head_mm", "tail_mm"], RNG.normal(50, [1, 2], (40, 2))),
        ([f"{400 + 5 * i} nm" for i in range(6)], RNG.random((40, 6)) * 10.0 ** np.arange(6)),
        ([f"f{i}" for i in range(30)], RNG.random((40, 30)) * 1.5 ** np.arange(30)),
        (
            [f"w{chr(97 + i)}" for i in range(20)],
            RNG.geometric(np.geomspace(0.1, 0.7, 20), (99, 20)) - 1,
        ),
        (["sand", "silt", "clay"], 100 * RNG.dirichlet([1, 30, 200], 40)),
    ],
    ids=["axes", "named unit", "wavelengths", "smooth series", "counts", "composition"],
)
def test_columns_with_one_unit_are_unchanged(client, names, rows):
    result = cluster_columns(client, dict(zip(names, rows.T, strict=True)), header_row=1)
    assert set(get_transforms(result)) == {"none"}
    assert result["labels"] == request_clustering(client, data=rows, k=3)["labels"]


def test_side_column_does_not_dominate_vector(client):
    vectors = np.eye(12)[GROUPS] + RNG.normal(0, 0.05, (ROW_COUNT, 12))
    series = {f"emb_{index}": values for index, values in enumerate(vectors.T)}
    for block in ({"embedding": map(str, vectors.tolist())}, series):
        result = cluster_columns(client, block | {"tokens": MIXED["price"]})
        assert has_expected_groups(result)
        assert get_transforms(result) == ["shared"] * len(block) + ["standard"]
        assert result["scaling"][0]["divisor"] == pytest.approx(vectors.var(axis=0).mean() ** 0.5)


@pytest.mark.parametrize("distance", ["kl", "itakura_saito", "norm_like", "cosine", "mahalanobis"])
def test_auto_stays_in_the_domain(client, distance):
    result = cluster_columns(client, MIXED | {"batch": [2] * ROW_COUNT}, distance=distance)
    is_invariant = distance in ("itakura_saito", "mahalanobis")
    assert set(get_transforms(result)) == {"none" if is_invariant else "unit_variance"}
    is_first = np.array(result["labels"]) == 0
    assert result["centers"][0][3] == pytest.approx(MIXED["price"][is_first].mean())


@pytest.mark.parametrize(("means", "start"), [([180, 120, -120], -180), ([0, 60, 300], 0)])
def test_longitudes_are_continuous_across_their_interval(client, means, start):
    longitudes = (generate_column(means, 1) - start) % 360 + start
    columns = {"Lat": generate_column([-17] * 3, 1, seed=1), "lng": longitudes}
    result = cluster_columns(client, columns)
    assert has_expected_groups(result)
    centers = np.array(result["centers"])[:, 1]
    assert ((start <= centers) & (centers < start + 360)).all()
    errors = (centers[result["labels"]] - np.take(means, GROUPS) + 180) % 360 - 180
    assert np.abs(errors).max() < 1
    assert assign_columns(client, columns, result)["labels"] == result["labels"]


def test_matrix_is_unchanged_and_old_options_give_version_1(client):
    rows = np.column_stack(list(MIXED.values()))
    matrix_model = request_clustering(client, data=rows, k=3, include=["model"])["model"]
    table_model = cluster_columns(client, MIXED, scale="none", missing="skip")["model"]
    assert matrix_model["centers"] == table_model["centers"]
    assert matrix_model["format_version"] == table_model["format_version"] == 1
    assert table_model["preprocessing"]["columns"] == [{"name": name} for name in MIXED]


@pytest.mark.parametrize(("scale", "transform"), [("log", np.log1p), ("robust", robust_scale)])
def test_scale_matches_its_definition(client, scale, transform):
    weights = RNG.integers(0, 4, ROW_COUNT)
    columns = MIXED | {"w": weights}
    result = cluster_columns(client, columns, scale=scale, weight_column="w")
    scaled = transform(np.repeat(np.column_stack(list(MIXED.values())), weights, axis=0))
    labels = np.repeat(result["labels"], weights)
    expected = [scaled[labels == label].mean(axis=0) for label in range(3)]
    np.testing.assert_allclose(result["model"]["centers"], expected, atol=1e-9)
    assert assign_columns(client, columns, result)["labels"] == result["labels"]


def test_log_inverts_centers_and_rejects_negative_values(client):
    result = parse_result(post_body(client, "x,paid\n0,no\n3,yes", k=1, scale="log"))
    assert result["centers"] == [pytest.approx([1, 0.5])]
    problem = parse_problem(post_body(client, "x,y\n1,2\n3,-4", k=1, scale="log"), 422)
    assert (problem.code, problem.row, problem.column_name) == ("outside_domain", 1, "y")
