"""Every radius search agrees with a full distance matrix."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import bregma
from bregma.distances.pairwise import prepare_pairs
from bregma.neighbors import radius_search
from bregma.neighbors.radius_search import RadiusSearch
from response_helpers import group_row_indices

SEARCH_SETTINGS = {
    "kdtree": {"_SCAN_ADVANTAGE": 0},
    "prefilter": {"_SCAN_ADVANTAGE": np.inf, "_MAX_UNPROBED_COLUMNS": 0},
    "scan": {"_MIN_INDEXED_ROWS": np.inf},
}


@pytest.fixture(params=SEARCH_SETTINGS, autouse=True)
def select_search(request, monkeypatch):
    for name, value in SEARCH_SETTINGS[request.param].items():
        monkeypatch.setattr(radius_search, name, value)


@pytest.mark.parametrize("seed", range(24))
def test_queries_agree_with_the_distance_matrix(seed):
    """Integer rows give exact ties, duplicates, and distances equal to the radius."""
    rng = np.random.default_rng(seed)
    row_count, column_count = rng.integers(1, 900), rng.choice([1, 2, 3, 6, 33])
    rows = rng.integers(rng.choice([2, 6, 60]), size=(row_count, column_count)) + 1e9 * (seed % 2)
    rows[rng.random(row_count) < seed % 3 / 4] = rows[0]
    distance = ("euclidean", "manhattan", "euclidean", "chebyshev")[seed // 6]
    distances = cdist(rows, rows, distance.replace("manhattan", "cityblock"))
    radius = np.quantile(distances, rng.choice([0, 0.003, 0.02, 0.5]), method="lower")
    is_neighbor, weights = distances <= radius, rng.integers(4, size=row_count).astype(float)
    is_target = rng.random(row_count) < rng.choice([0.2, 0.8])
    is_target[0] = True
    search = RadiusSearch(prepare_pairs(rows, weights, distance))

    with bregma.limit_threads(3):
        expected_sums = is_neighbor @ weights
        np.testing.assert_array_equal(search.sum_weights(radius, weights), expected_sums)
        limited_sums = search.sum_weights(radius, weights, 9)
        np.testing.assert_array_equal(np.minimum(limited_sums, 9), np.minimum(expected_sums, 9))

        components = search.find_components(is_target, radius)
        expected = np.full(row_count, -1)
        expected[is_target] = connected_components(is_neighbor[is_target][:, is_target])[1]
        assert group_row_indices(components) == group_row_indices(expected)

        to_targets = np.where(is_target, distances[~is_target], np.inf)
        for max_distance in (radius, np.inf):
            nearest, nearest_distances = search.find_nearest(is_target, max_distance)
            is_found = to_targets.min(axis=1) <= max_distance
            np.testing.assert_array_equal(
                nearest, np.where(is_found, to_targets.argmin(axis=1), -1)
            )
            np.testing.assert_array_equal(
                nearest_distances, np.where(is_found, to_targets.min(axis=1), np.inf)
            )


@pytest.mark.parametrize("distance", ["euclidean", "squared_euclidean", "cosine", "manhattan"])
def test_radius_includes_exactly_the_distances_that_pairs_computes(distance):
    rows, weights = np.random.default_rng(0).normal(size=(200, 19)), np.ones(200)
    pairs, distances = prepare_pairs(rows, weights, distance), np.empty((200, 200))
    pairs.fill_distances(np.arange(200), 0, distances)
    for boundary in distances[0, 1:9]:
        for radius in (boundary, np.nextafter(boundary, 0)):
            counts = RadiusSearch(pairs).sum_weights(radius, weights)
            np.testing.assert_array_equal(counts, (distances <= radius).sum(axis=1))
