"""Butina clustering, against a sequential implementation of its definition."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import bregma
from bregma.runtime.progress import watch_progress


def find_expected_medoids(distances, radius, weights):
    """Return each row's medoid."""
    is_neighbor = squareform(distances) <= radius
    keys = zip(weights > 0, is_neighbor @ weights, range(len(weights)), strict=True)
    medoids = np.full(len(weights), -1)
    for *_, row in sorted(keys, reverse=True):
        if medoids[row] < 0:
            medoids[is_neighbor[row] & (medoids < 0)] = row
    return medoids


def check_result(data, distances, radius, weights=None, **options):
    result = bregma.cluster(data, method="butina", radius=radius, weights=weights, **options)
    weights = np.ones(len(result.labels)) if weights is None else weights
    expected = find_expected_medoids(distances, radius, weights)
    np.testing.assert_array_equal(result.medoids[result.labels], expected)
    assert (np.diff(result.sizes) <= 0).all()
    return result


@pytest.mark.parametrize("radius", [0, 1, 2, 5, 200])
@pytest.mark.parametrize("column_count", [2, 12])
@pytest.mark.parametrize(
    ("distance", "metric"),
    [("euclidean", "euclidean"), ("manhattan", "cityblock"), (None, "euclidean")],
)
def test_clusters_match_the_definition_with_ties(distance, metric, column_count, radius):
    rng = np.random.default_rng(radius)
    rows = rng.integers(0, 70 if column_count == 2 else 3, (2000, column_count)).astype(float)
    distances = pdist(rows, metric)
    data = rows if distance else bregma.Condensed(distances)
    check_result(data, distances, radius, distance=distance)


@pytest.mark.parametrize("min_weight", [0, 1])
def test_weights_count_as_neighbors(min_weight):
    rng = np.random.default_rng(0)
    rows, weights = rng.random((1500, 2)), rng.integers(min_weight, 4, 1500).astype(float)
    check_result(rows, pdist(rows), 0.02, weights)


def test_fingerprints_match_the_definition_and_have_centers_only_for_extras():
    rng = np.random.default_rng(0)
    bits = (rng.random((300, 128)) < 0.2)[rng.integers(0, 300, 1500)]
    bits ^= rng.random(bits.shape) < 0.05
    fingerprints = bregma.Fingerprints(np.packbits(bits, axis=1))
    result = check_result(fingerprints, pdist(bits, "jaccard"), 0.35)
    assert result.centers is None
    assert "<svg" in result.report()
    default = bregma.cluster(fingerprints, method="butina", include=["exemplars"])
    assert default.radius == 0.35
    np.testing.assert_array_equal(default.labels[default.exemplars], np.arange(result.k))


@pytest.mark.parametrize("radius", [0, 0.25, 0.5, 1, 3])
def test_bit_count_bound_loses_no_neighbor(radius):
    rng = np.random.default_rng(0)
    bits, weights = rng.random((2501, 16)) < rng.random((2501, 1)), rng.integers(1, 4, 2501)
    check_result(bits, pdist(bits, "jaccard"), radius, weights, distance="tanimoto")


def test_medoids_are_input_rows_and_radius_is_selected():
    rows = [np.nan, 0, 1, 2, 100]
    result = bregma.cluster(rows, method="butina", missing="skip")
    assert (result.radius, result.medoids.tolist()) == (35, [3, 4])
    assert result.model.assign([30, 60, 70]).labels.tolist() == [0, -1, 1]


@pytest.mark.parametrize("row_count", [1, 500])
def test_equal_rows_form_one_cluster(row_count):
    result = bregma.cluster(np.ones((row_count, 2)), method="butina")
    assert result.medoids.tolist() == [row_count - 1]


def test_progress_never_decreases():
    fractions = []
    with watch_progress(fractions.append):
        bregma.cluster(np.random.default_rng(0).random((3000, 2)), method="butina", radius=0.02)
    assert len(fractions) > 3
    assert np.diff(fractions).min() > -1e-12


def test_cluster_limit_applies_only_to_results_with_centers(monkeypatch):
    monkeypatch.setenv("BREGMA_MAX_K", "20")
    bits = np.eye(64, dtype=np.uint8)
    assert bregma.cluster(bregma.Fingerprints(np.packbits(bits, axis=1)), method="butina").k == 64
    with pytest.raises(bregma.InputError, match="greater radius"):
        bregma.cluster(bits, method="butina", distance="tanimoto")
