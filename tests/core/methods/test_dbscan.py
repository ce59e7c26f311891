"""DBSCAN against its definition and scikit-learn, and its model."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import rel_entr
from sklearn import cluster
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import bregma
from bregma.estimators import DBSCAN
from bregma.neighbors import kdtree_radius, radius_search
from bregma.options.option_values import ALL_DISTANCES
from response_helpers import (
    get_warning_codes,
    group_row_indices,
    parse_problem,
    parse_result,
    post_json,
    request_clustering,
)


def run_dbscan(data, **options):
    return bregma.cluster(data, method="dbscan", **options)


def generate_rows(seed, row_count=400, column_count=3):
    """Return positive rows: four groups of different spreads, and a uniform background."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(5, size=row_count)
    rows = rng.uniform(3, 20, (5, column_count))[groups]
    rows += rng.uniform(-0.5, 0.5, rows.shape) * (1 + groups[:, None])
    return np.where(groups[:, None] == 4, rng.uniform(1, 22, rows.shape), rows)


def compute_reference_labels(distances, weights, radius, min_samples):
    """Expand clusters from core rows one at a time. Return the labels and the core rows."""
    neighbors = [np.flatnonzero(row <= radius) for row in distances]
    core_rows = [
        row
        for row, indices in enumerate(neighbors)
        if weights[row] and weights[indices].sum() >= min_samples
    ]
    labels, unvisited = np.full(len(distances), -1), set(core_rows)
    while unvisited:
        stack = [label := unvisited.pop()]
        while stack:
            labels[row := stack.pop()] = label
            stack += unvisited.intersection(neighbors[row])
            unvisited.difference_update(neighbors[row])
    for row in set(range(len(labels))) - set(core_rows):
        if candidates := sorted(set(core_rows).intersection(neighbors[row])):
            labels[row] = labels[min(candidates, key=lambda core: distances[row, core])]
    return labels, core_rows


def build_case(name, rows):
    """Return the input, its options, and its (row_count, row_count) distances."""
    x, y = rows[:, None], rows[None]
    match name:
        case "precomputed":
            return bregma.Condensed(pdist(rows)), {}, cdist(rows, rows)
        case "fingerprints":
            bits = (rows[:, :, None] > np.linspace(1, 22, 40)).reshape(len(rows), -1)
            return bregma.Fingerprints(np.packbits(bits, axis=1)), {}, cdist(bits, bits, "jaccard")
        case "sparse":
            return sparse.csr_array(rows), {}, cdist(rows, rows)
        case "kl":
            distances = (rel_entr(x, (x + y) / 2) + rel_entr(y, (x + y) / 2)).sum(axis=2)
        case "tanimoto":
            distances = 1 - (x * y).sum(axis=2) / (x * x + y * y - x * y).sum(axis=2)
        case "minkowski":
            return rows, {"distance": name, "p": 3}, cdist(rows, rows, name, p=3)
        case _:
            distances = cdist(rows, rows, name.replace("manhattan", "cityblock"))
    return rows, {"distance": name}, distances


@pytest.mark.parametrize(
    "name",
    [
        *("euclidean", "cosine", "manhattan", "chebyshev", "minkowski", "kl", "tanimoto"),
        *("precomputed", "fingerprints", "sparse"),
    ],
)
def test_labels_follow_the_definition(name):
    for seed in range(3):
        data, options, distances = build_case(name, generate_rows(seed))
        weights = np.random.default_rng(seed).integers(seed == 0, 2 + seed, len(distances))
        radius = np.quantile(distances, 0.02) * 1.0001
        expected, core_rows = compute_reference_labels(distances, weights, radius, 7)
        options |= {"radius": radius, "min_samples": 7, "weights": weights}
        result = run_dbscan(data, **options, include=["core_rows"])
        assert result.core_rows.tolist() == core_rows
        assert group_row_indices(result.labels) == group_row_indices(expected)
        assert result.metrics["noise_count"] == np.count_nonzero(expected < 0)

        assigned = run_dbscan(data, **options, noise="assign").labels
        nearest = np.array(core_rows)[distances[:, core_rows].argmin(axis=1)]
        assert group_row_indices(assigned) == group_row_indices(expected[nearest])


@pytest.mark.parametrize(("column_count", "eps"), [(2, 0.2), (8, 2.4), (48, 7.8)])
def test_estimator_agrees_with_scikit_learn(column_count, eps):
    rows = generate_rows(0, 4000, column_count)
    actual, expected = DBSCAN(eps).fit(rows), cluster.DBSCAN(eps).fit(rows)
    core_rows = expected.core_sample_indices_
    assert 1000 < len(core_rows) < 3500
    np.testing.assert_array_equal(actual.core_sample_indices_, core_rows)
    np.testing.assert_array_equal(actual.components_, expected.components_)
    np.testing.assert_array_equal(actual.labels_ < 0, expected.labels_ < 0)
    assert adjusted_rand_score(actual.labels_[core_rows], expected.labels_[core_rows]) == 1


def test_estimator_passes_scikit_learn_checks():
    results = check_estimator(DBSCAN(), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert [result for result in results if result["status"] == "failed"] == []


def test_estimator_leaves_a_distance_matrix_unchanged():
    distances = squareform(pdist([[0], [1], [3], [20], [21], [23]]))
    distances.flags.writeable = False
    estimator = DBSCAN(None, min_samples=3, metric="precomputed").fit(distances)
    assert (estimator.labels_.tolist(), estimator.eps_) == ([0, 0, 0, 1, 1, 1], 3)


@pytest.mark.parametrize("step", [1, -1])
def test_border_row_does_not_merge_clusters(client, step):
    data = [19, 0, 3, 6, 9, 29, 32, 35, 38, 60][::step]
    result = request_clustering(
        client, data=data, method="dbscan", radius=10, min_samples=4, include=["core_rows"]
    )
    labels = result["labels"][::step]
    assert result["core_rows"] == list(range(1, 9))
    assert group_row_indices(labels[1:]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert (labels[0], labels[9], result["radius"]) == (0, -1, 10)


@pytest.mark.parametrize("spread", [1, 0])
def test_dense_neighborhoods_take_linear_work(monkeypatch, spread):
    """Neighbor lists would hold 2e10 indices."""
    visit_counts = []
    monkeypatch.setattr(
        radius_search,
        "search_kdtree",
        lambda *arguments: visit_counts.append(kdtree_radius.search_kdtree(*arguments)),
    )
    rows = spread * np.random.default_rng(0).random((200_000, 2))
    rows[100_000:, 0] += 5
    assert run_dbscan(rows, radius=1.5, min_samples=10).sizes.tolist() == [100_000, 100_000]
    assert 0 < sum(visit_counts) < 100 * len(rows)


def test_selected_radius_is_reported_and_scales_with_the_rows():
    rows, classes = make_moons(1000, noise=0.04, random_state=0)
    rows = np.vstack([rows, [[4, 4], [-3, 2]]])
    result = run_dbscan(rows)
    assert (result.k, result.min_samples, result.labels[-2:].tolist()) == (2, 5, [-1, -1])
    assert adjusted_rand_score(classes, result.labels[:-2]) > 0.98
    np.testing.assert_array_equal(run_dbscan(rows, radius=result.radius).labels, result.labels)
    assert run_dbscan(rows[::-1] * 2**-30).radius == result.radius * 2**-30


def test_weights_act_as_copies():
    rows, weights = generate_rows(0), np.random.default_rng(0).integers(4, size=400)
    weighted, repeated = run_dbscan(rows, weights=weights), run_dbscan(rows.repeat(weights, axis=0))
    assert weighted.radius == repeated.radius
    assert group_row_indices(weighted.labels.repeat(weights)) == group_row_indices(repeated.labels)
    assert run_dbscan(np.zeros((10, 1)), weights=[0.1] * 10, min_samples=1, radius=0).k == 1


@pytest.mark.parametrize("distance", ALL_DISTANCES)
@pytest.mark.parametrize("noise", ["keep", "assign"])
def test_model_reproduces_the_training_labels(distance, noise):
    rows = generate_rows(1, 600)[:, : 2 if distance == "haversine" else 3]
    result = run_dbscan(rows, distance=distance, noise=noise, min_samples=8)
    model = bregma.Model.from_dict(result.model.to_dict())
    assert (result.labels.min() < 0) == (noise == "keep")
    np.testing.assert_array_equal(model.assign(rows).labels, result.labels)
    for row in np.argsort(model.assign(rows).row_distances)[::-1][:100:2]:
        assert model.assign(rows[[row]]).labels.tolist() == [result.labels[row]]


def test_fingerprint_model_labels_bits_and_counts(client):
    fingerprints = ["f00", "f10", "f30", "00f", "01f", "03f", "555"]
    options = {"method": "dbscan", "radius": 0.25, "min_samples": 3, "include": ["model"]}
    result = request_clustering(client, fingerprints=fingerprints, **options)
    model = result["model"]
    assert model["labeled_rows"] == {
        "fingerprints": ["f100", "01f0"],
        "labels": [0, 1],
        "radius": 0.25,
    }
    assigned = parse_result(post_json(client, "/assign", fingerprints=fingerprints, model=model))
    assert assigned["labels"] == result["labels"] == [0, 0, 0, 1, 1, 1, -1]
    counts = [[2, 1, 1, 1, 0, 0, 0, 1] + [0] * 8]
    assigned = parse_result(post_json(client, "/assign", data=counts, model=model))
    assert (assigned["labels"], assigned["row_distances"]) == ([0], [pytest.approx(1 / 7)])


def build_model(labeled_rows=None, **fields):
    stored = {"points": [[0], [10], [20]], "labels": [0, 1, -1], "radii": [1, 3, 100]}
    return {
        "format_version": 2,
        "method": "dbscan",
        "distance": "manhattan",
        "smoothing": 0,
        "labeled_rows": stored | (labeled_rows or {}),
        "preprocessing": {"n_features": 1, "missing": "skip", "scale": "none"},
        **fields,
    }


def test_stored_model_applies_the_radius_of_the_nearest_row(client):
    data = [[1], [2], [7], [13], [14], [19], [None]]
    result = parse_result(post_json(client, "/assign", data=data, model=build_model()))
    assert result["labels"] == [0, -1, 1, 1, -1, -1, -1]
    assert (result["row_distances"], result["skipped_rows"]) == ([1, 2, 3, 3, 4, 1, None], [6])


@pytest.mark.parametrize(
    "model",
    [
        build_model(format_version=1),
        build_model(distance="minkowski"),
        build_model(distance="mahalanobis"),
        build_model(distance="itakura_saito"),
        build_model(centers=[[0]]),
        build_model({"points": None}),
        build_model({"points": [[0], [1], [2, 3]]}),
        build_model({"points": [[0], [1], [-2]]}, distance="tanimoto"),
        build_model({"points": None, "fingerprints": ["00", "80", "zz"]}, distance="tanimoto"),
        build_model({"labels": [0, 1]}),
        build_model({"labels": [0, 1, 2**40]}),
        build_model({"radii": [1, 1, -1]}),
        build_model({"radius": 1}),
    ],
)
def test_inconsistent_model_is_rejected(client, model):
    parse_problem(post_json(client, "/assign", data=[[1]], model=model), 422, "bad_model")


def test_every_row_can_be_noise(client):
    extras = ["model", "core_rows", "silhouette", "exemplars", "row_distances"]
    result = request_clustering(client, data=[0, 5, 9], method="dbscan", radius=1, include=extras)
    assert (result["k"], result["labels"], result["core_rows"]) == (0, [-1] * 3, [])
    assert "all_noise" in get_warning_codes(result)
    assigned = parse_result(post_json(client, "/assign", data=[0], model=result["model"]))
    assert (assigned["labels"], assigned["row_distances"]) == ([-1], [None])
    assert run_dbscan([[3.0]]).labels.tolist() == [-1]


@pytest.mark.parametrize(
    ("fields", "expected_detail"),
    [
        ({"data": [1, 2], "k": 2}, "radius"),
        ({"data": [1, 2], "radius": -1}, "radius"),
        ({"distances": [1, 2, 3], "include": ["model"]}, "rows or fingerprints"),
    ],
)
def test_invalid_options_are_rejected(client, fields, expected_detail):
    problem = parse_problem(post_json(client, "/cluster", method="dbscan", **fields), 422)
    assert expected_detail in problem.detail


def test_cluster_count_is_limited(client):
    response = post_json(
        client, "/cluster", data=np.arange(100_001), method="dbscan", radius=0.5, min_samples=1
    )
    assert "greater min_samples" in parse_problem(response, 413).detail
