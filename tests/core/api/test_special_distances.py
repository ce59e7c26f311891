"""`haversine`, `correlation` and `gower`, against their definitions and through the service."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import pdist

import bregma
from bregma.estimators import DBSCAN

DISTANCES = ("haversine", "correlation", "gower")
SINGLE_LINKAGE = {"method": "agglomerative", "linkage": "single", "k": 2}
RECORDS = [
    {"mass": 1.5, "color": "red", "depth": None},
    {"mass": 3.5, "color": "red", "depth": 2.5},
    {"mass": 9.5, "color": "blue", "depth": 6.5},
    {"mass": 9.5, "color": None, "depth": 4.5},
]
CITIES = [
    {"lng": 179.9, "population": 10, "lat": -17.0},
    {"lng": -179.9, "population": 900, "lat": -17.0},
    {"lng": 20.0, "population": 12, "lat": 50.0},
    {"lng": 20.2, "population": 870, "lat": 50.0},
    {"lng": 20.1, "population": 55, "lat": 50.1},
    {"lng": None, "population": 40, "lat": 50.0},
]


def compute_haversine(first, second):
    (lat_a, lon_a), (lat_b, lon_b) = np.radians([first, second])
    term = math.cos(lat_a) * math.cos(lat_b) * math.sin((lon_a - lon_b) / 2) ** 2
    return 2 * 6371.0088 * math.asin(math.sqrt(math.sin((lat_a - lat_b) / 2) ** 2 + term))


def compute_gower(first, second, ranges):
    terms = [
        float(first[name] != second[name])
        if isinstance(first[name], str | bool)
        else abs(first[name] - second[name]) / ranges[name]
        for name in first
        if not pd.isna(first[name]) and not pd.isna(second[name])
    ]
    return sum(terms) / len(terms) if terms else 1.0


def generate_case(distance, row_count=150):
    """Return an input and its condensed distances, computed from the definition."""
    rng = np.random.default_rng(0)
    if distance == "haversine":
        rows = rng.uniform((-90, -180), (90, 180), (row_count, 2))
        return rows, np.array([compute_haversine(*pair) for pair in combinations(rows, 2)])
    if distance == "correlation":
        rows = rng.normal(size=(row_count, 4)) * rng.uniform(1, 9, (row_count, 1)) + 100
        return rows, pdist(rows, "correlation")
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)) * [1, 50, 900], columns=list("uvw"))
    frame["color"] = rng.choice(["red", "green", "blue", "gray"], row_count)
    frame["is_member"] = rng.random(row_count) < 0.5
    for name, fraction in (("v", 0.2), ("w", 0.7), ("color", 0.2)):
        frame.loc[rng.random(row_count) < fraction, name] = None
    ranges = {name: frame[name].max() - frame[name].min() for name in "uvw"}
    pairs = combinations(frame.to_dict("records"), 2)
    return frame, np.array([compute_gower(*pair, ranges) for pair in pairs])


@pytest.mark.parametrize("distance", DISTANCES)
def test_methods_agree_with_precomputed_distances(distance):
    data, condensed = generate_case(distance)
    linkages = ("single", "complete", "average", "weighted")
    for options in (
        *({"method": "agglomerative", "linkage": name, "k": 4} for name in linkages),
        {"method": "dbscan", "radius": float(np.quantile(condensed, 0.02)), "min_samples": 4},
        {"method": "hdbscan", "min_cluster_size": 4},
    ):
        actual = bregma.cluster(data, distance=distance, include=["silhouette"], **options)
        expected = bregma.cluster(bregma.Condensed(condensed), include=["silhouette"], **options)
        assert actual.labels.tolist() == expected.labels.tolist()
        assert actual.metrics["silhouette"] == pytest.approx(expected.metrics["silhouette"])
        if "linkage" in options:
            heights = [np.array(r.to_dict()["tree"]["linkage"])[:, 2] for r in (actual, expected)]
            np.testing.assert_allclose(*heights, rtol=1e-7)


@pytest.mark.parametrize("method", ["dbscan", "hdbscan", "medoids"])
@pytest.mark.parametrize("distance", DISTANCES)
def test_stored_model_reproduces_labels_in_any_batch(distance, method):
    data = generate_case(distance)[0]
    options = {"k": 5} if method == "medoids" else {"min_samples": 3}
    result = bregma.cluster(data, distance=distance, method=method, **options)
    model = bregma.Model.from_dict(result.model.to_dict())
    assert model.assign(data).labels.tolist() == result.labels.tolist()
    for row in range(8):
        assert model.assign(data[row : row + 1]).labels[0] == result.labels[row]
    assert "<svg" in result.report()


def test_gower_averages_over_shared_columns(client):
    options = {"distance": "gower", **SINGLE_LINKAGE}
    result = client.post("/cluster", json={"records": RECORDS, **options}).json()
    assert [merge[2] for merge in result["tree"]["linkage"]] == pytest.approx([0.125, 0.25, 0.625])
    assert result["labels"] == [0, 0, 1, 1]
    assert "cells_filled" not in [warning["code"] for warning in result["warnings"]]


def test_gower_assigns_incomplete_and_out_of_range_rows(client):
    options = {"method": "dbscan", "radius": 0.3, "min_samples": 2, "include": ["model"]}
    model = client.post("/cluster", json={"records": RECORDS, "distance": "gower", **options})
    records = [
        {"mass": None, "color": "blue", "depth": 6.5},
        {"mass": -1000, "color": "red", "depth": 2.5},
        {"mass": None, "color": None, "depth": None},
    ]
    result = client.post("/assign", json={"records": records, "model": model.json()["model"]})
    assert result.json()["labels"] == [1, -1, -1]
    assert result.json()["row_distances"] == [0, pytest.approx(1 / 3), None]


def test_gower_handles_disjoint_rows_and_constant_columns():
    options = {"distance": "gower", "missing": "auto", **SINGLE_LINKAGE}
    for rows, expected in (([[1, np.nan], [np.nan, 2]], 1), ([[1, 7], [3, 7]], 0.5)):
        assert (
            bregma.cluster(np.array(rows), **options).to_dict()["tree"]["linkage"][0][2] == expected
        )


def test_gower_of_a_matrix_divides_by_the_ranges():
    rows = np.random.default_rng(0).normal(size=(30, 3)) * [1, 10, 100]
    condensed = bregma.Condensed(pdist(rows / np.ptp(rows, axis=0), "cityblock") / 3)
    actual = bregma.merge_tree(rows, 3, distance="gower")
    assert (
        actual.labels.tolist() == bregma.merge_tree(condensed, 3, linkage="average").labels.tolist()
    )


@pytest.mark.parametrize("linkage", ["single", "complete"])
def test_haversine_is_finite_at_antipodes(client, linkage):
    body = {"data": [[2.5, 30], [-2.5, -150], [2.5, 30]], "distance": "haversine"}
    result = client.post("/cluster", json=body | SINGLE_LINKAGE | {"linkage": linkage}).json()
    assert [merge[2] for merge in result["tree"]["linkage"]] == [0, pytest.approx(20015, abs=1)]
    assert result["labels"] == [0, 1, 0]


@pytest.mark.parametrize("columns", [None, ["lng", "lat"]])
def test_haversine_finds_columns_skips_blanks_and_crosses_the_antimeridian(columns):
    options = {"method": "dbscan", "radius": 25, "min_samples": 2, "columns": columns}
    result = bregma.cluster(CITIES, distance="haversine", **options)
    assert result.columns == ["lat", "lng"]
    assert result.labels.tolist() == [1, 1, 0, 0, 0, -1]
    assert result.to_dict()["skipped_rows"] == [5]
    assert np.abs(result.centers[1]) == pytest.approx([17, 180], abs=1e-3)
    assert result.model.assign([{"lat": -17, "lng": 180}]).labels.tolist() == [1]
    # The x axis is drawn first.
    plot = result.report().partition('id="map"')[2]
    assert plot.index(">lng<") < plot.index(">lat<")


@pytest.mark.parametrize("constant", [0.1, 1])
def test_correlation_rejects_a_constant_row(client, constant):
    body = {"data": [[1, 2, 4], [2, 4, 8], [constant] * 3, [4, 2, 1]], "distance": "correlation"}
    response = client.post("/cluster", json=body | SINGLE_LINKAGE | {"linkage": "average"})
    assert (response.status_code, response.json()["row"]) == (422, 2)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[1, 2, 3], [4, 5, 6]], {"distance": "haversine"}, "2 columns"),
        (csr_array([[1, 2], [3, 4]]), {"distance": "gower"}, "not sparse"),
        ([[120, 30], [10, 20]], {"distance": "haversine"}, "latitude from -90 to 90"),
        ([[1, 2], [3, 4]], {"distance": "haversine", "scale": "standard"}, "omit scale"),
        ([[1, 2], [3, 4]], {"distance": "gower", "scale": "log"}, "omit scale"),
        ([[1, 2], [3, 4]], {"distance": "haversine", "smoothing": 1}, "smoothing"),
    ],
)
def test_invalid_requests_name_their_cause(rows, options, message):
    with pytest.raises(bregma.InputError, match=message):
        bregma.cluster(rows, **options, **SINGLE_LINKAGE)


def test_estimators_reject_haversine_in_radians():
    with pytest.raises(ValueError, match="radians"):
        DBSCAN(metric="haversine").fit([[0.1, 0.2], [0.3, 0.4]])
