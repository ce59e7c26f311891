"""Trees through `/cluster` and `/cut`, with every supported input."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from bregma.distances.pairwise import DISTANCES
from bregma.methods.agglomerative.linkages import LINKAGES
from response_helpers import (
    generate_blobs,
    group_row_indices,
    parse_problem,
    parse_result,
    post_body,
    post_json,
    request_clustering,
)

DATA = generate_blobs(40)


def request_merge_tree(client, **fields):
    return request_clustering(client, method="agglomerative", **fields)


def request_cut(client, **fields):
    return parse_result(post_json(client, "/cut", **fields))


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average", "centroid"])
def test_rows_and_distances_match_scipy(client, linkage):
    expected = hierarchy.linkage(DATA, linkage)
    from_rows = request_merge_tree(client, data=DATA, linkage=linkage, k=3)
    from_pairs = request_merge_tree(client, distances=pdist(DATA), linkage=linkage, k=3)
    for result in (from_rows, from_pairs):
        np.testing.assert_allclose(result["tree"]["linkage"], expected, rtol=1e-9)
        assert group_row_indices(result["labels"]) == group_row_indices(
            hierarchy.fcluster(expected, 3, "maxclust")
        )
    assert (from_pairs["distance"], from_pairs.get("centers")) == ("precomputed", None)


def test_fingerprints_work_with_trees_and_k_means(client):
    bits = np.zeros((4, 72), np.uint8)
    bits[2, [0, 64, 69]] = bits[3, [0, 68, 69]] = 1
    fingerprints = [row.tobytes().hex() for row in np.packbits(bits, axis=1)]
    result = request_merge_tree(
        client, fingerprints=fingerprints, distance="tanimoto", linkage="single", k=2
    )
    assert [row[2] for row in result["tree"]["linkage"]] == [0, 0.5, 1]
    assert result["metrics"]["distortion"] is None
    assert result["warnings"]
    as_rows = request_clustering(
        client, fingerprints=fingerprints, method="kmeans", k=2, include=["model"]
    )
    assert as_rows["centers"] == request_clustering(client, data=bits, k=2)["centers"]
    assigned = parse_result(
        post_json(client, "/assign", fingerprints=fingerprints, model=as_rows["model"])
    )
    assert assigned["labels"] == as_rows["labels"]
    response = post_json(client, "/cluster", fingerprints=["ff", "fg"], k=1)
    assert parse_problem(response, 422, "bad_fingerprints").row == 1


def test_tree_outputs_use_input_row_indices(client):
    text = "id,x\na,\nb,0\nc,10\nd,\ne,1"
    extras = ["spanning_tree", "leaf_order", "newick", "exemplars"]
    query = {"method": "agglomerative", "linkage": "single", "height": 5, "include": extras}
    result = parse_result(post_body(client, text, **query))
    assert result["labels"] == [-1, 0, 1, -1, 0]
    assert result["spanning_tree"] == [[1, 4, 1], [2, 4, 9]]
    assert result["leaf_order"] == [2, 1, 4]
    assert result["newick"] == "(c:9.0,(b:1.0,e:1.0):8.0);"
    assert result["exemplars"] == [1, 2]
    assert request_cut(client, tree=result["tree"], k=2)["labels"] == result["labels"]


@pytest.mark.parametrize("cut_options", [{"k": 1}, {"k": 7}, {"k": 40}, {"height": 1.5}])
def test_cut_equals_reclustering(client, cut_options):
    result = request_cut(
        client, tree=request_merge_tree(client, data=DATA, k=2)["tree"], **cut_options
    )
    expected = request_merge_tree(client, data=DATA, **cut_options)
    assert result == {name: expected[name] for name in ("k", "labels", "sizes")}


def test_single_row_gives_empty_linkage(client):
    tree = request_merge_tree(client, data=[[1, 2]], k=1)["tree"]
    assert tree["linkage"] == []
    assert request_cut(client, tree=tree, k=1)["labels"] == [0]


@pytest.mark.parametrize(
    "fields",
    [
        {"tree": {"linkage": [[0, 0, 1, 2]]}, "k": 1},
        {"tree": {"linkage": [[0, 5, 1, 2]]}, "k": 1},
        {"tree": {"linkage": [[0, 1, None, 2]]}, "k": 1},
        {"tree": {"linkage": [[0, 1, 1]]}, "k": 1},
        {"tree": {"linkage": [[0, 1, 1, 2]], "skipped_rows": [7]}, "k": 1},
        {"tree": {"linkage": [[0, 1, 1, 2]], "leaves": []}, "k": 1},
        {"tree": [[0, 1, 1, 2]], "k": 1},
        {"tree": {"linkage": [[0, 1, 1, 2]]}, "k": 3},
        {"tree": {"linkage": [[0, 1, 1, 2]]}, "k": 1, "height": 1},
        {"tree": {"linkage": [[0, 1, 1, 2]]}},
        {"k": 1},
    ],
)
def test_invalid_cut_is_rejected(client, fields):
    parse_problem(post_json(client, "/cut", **fields), 422)


@pytest.mark.parametrize("split", ["kmeans", "scatter"])
def test_divisive_tree_leaves_are_clusters(client, split):
    data = [7, 7, 7, 7, 7, 7, 20, 21, 40]
    result = request_clustering(
        client, data=data, method="divisive", split=split, k=4, include=["newick"]
    )
    assert group_row_indices(result["labels"]) == [[0, 1, 2, 3, 4, 5], [6], [7], [8]]
    assert result["tree"]["leaves"] == "clusters"
    coarser = np.take(request_cut(client, tree=result["tree"], k=3)["labels"], result["labels"])
    assert group_row_indices(coarser) == [[0, 1, 2, 3, 4, 5], [6, 7], [8]]


@pytest.mark.parametrize("method", ["agglomerative", "divisive"])
def test_tree_chooses_k_and_assigns_to_nearest_center(client, method):
    result = request_clustering(client, data=DATA, method=method, k_min=2, include=["model"])
    assert result["k"] == max(result["k_scores"], key=lambda score: score["score"])["k"]
    rows = generate_blobs(200, seed=1)
    nearest = ((rows[:, None] - result["centers"]) ** 2).sum(axis=2).argmin(axis=1)
    assigned = parse_result(post_json(client, "/assign", data=rows, model=result["model"]))
    assert assigned["labels"] == nearest.tolist()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"distance": "manhattan", "k": 2}, "agglomerative"),
        ({"method": "agglomerative", "linkage": "ward", "distance": "tanimoto"}, "average"),
        ({"method": "agglomerative", "include": ["spanning_tree"]}, "single"),
        ({"method": "agglomerative", "distance": "manhattan", "include": ["model"]}, "cosine"),
        ({"data": None, "distances": [1], "method": "kmeans"}, "agglomerative"),
        ({"data": None, "distances": [1, 2], "method": "agglomerative"}, "n(n"),
        ({"data": None, "distances": [1], "method": "agglomerative", "scale": "range"}, "scale"),
    ],
)
def test_incompatible_options_are_rejected(client, fields, expected_message):
    assert (
        expected_message
        in parse_problem(post_json(client, "/cluster", **{"data": DATA} | fields), 422).detail
    )


def test_tree_over_memory_limit_is_rejected_with_alternatives(client):
    data = np.random.default_rng(0).random((120_000, 1)).round(6)
    response = post_json(
        client, "/cluster", data=data, method="agglomerative", linkage="complete", k=2
    )
    problem = parse_problem(response, 413, "memory_limit")
    assert problem.estimate > problem.limit
    assert "ward" in problem.detail


def test_info_lists_distances_of_each_method_and_linkage(client):
    info = client.get("/info").json()
    assert set(info["methods"]["agglomerative"]) == set(DISTANCES)
    assert "kl" in info["methods"]["kmeans"]
    assert "manhattan" not in info["methods"]["kmeans"]
    assert set(info["linkages"]) == set(LINKAGES)
    euclidean = {name for name, distance in DISTANCES.items() if distance.is_euclidean}
    assert set(info["linkages"]["centroid"]) == euclidean - {"haversine", "correlation"}
