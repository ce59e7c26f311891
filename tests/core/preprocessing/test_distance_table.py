"""Square tables that are read as precomputed distances."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from response_helpers import generate_blobs, parse_result, post_body, request_clustering

DISTANCES = pdist(generate_blobs(12)).round(3)
MATRIX = squareform(DISTANCES)
NAMES = [f"site{index}" for index in range(12)]
IS_LOWER = np.tri(12, dtype=bool)


def encode_labeled(matrix, **options):
    return pd.DataFrame(matrix, NAMES, NAMES).to_csv(**options)


TABLES = {
    "labeled": encode_labeled(MATRIX),
    "named_corner": encode_labeled(MATRIX, index_label="site"),
    "decimal_comma": encode_labeled(MATRIX, sep=";", decimal=","),
    "header_only": encode_labeled(MATRIX, index=False),
    "ids_only": encode_labeled(MATRIX, header=False),
    "bare": encode_labeled(MATRIX, index=False, header=False),
    "numbered": pd.DataFrame(MATRIX).to_csv(),
    "lower": encode_labeled(np.where(IS_LOWER, MATRIX, np.nan)),
    "upper": encode_labeled(np.where(IS_LOWER.T, MATRIX, np.nan)),
    "zero_filled": encode_labeled(np.triu(MATRIX)),
    "blank_diagonal": encode_labeled(np.where(np.eye(12), np.nan, MATRIX)),
}


@pytest.mark.parametrize("name", TABLES)
def test_distance_table_gives_the_tree_of_its_distances(client, name):
    options = {"k": 3, "method": "agglomerative", "linkage": "average"}
    result = parse_result(post_body(client, TABLES[name], **options))
    assert result["tree"] == request_clustering(client, distances=DISTANCES, **options)["tree"]


def test_distance_table_needs_only_k(client):
    result = parse_result(post_body(client, TABLES["labeled"], k=3))
    assert (result["distance"], result["ids"]) == ("precomputed", NAMES)
    assert result["labels"] == request_clustering(client, distances=DISTANCES, k=3)["labels"]
    report = client.post(
        "/cluster?k=3", files={"file": TABLES["labeled"]}, headers={"Accept": "text/html"}
    )
    assert report.status_code == 200


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (MATRIX + np.eye(12), {}),
        (MATRIX * (1 + IS_LOWER), {}),
        ((MATRIX > 3).astype(int), {}),
        (MATRIX, {"distance": "euclidean"}),
        (MATRIX, {"method": "kmeans"}),
        (MATRIX, {"include": "model"}),
    ],
    ids=["diagonal", "asymmetric", "adjacency", "distance", "method", "model"],
)
def test_other_square_tables_are_features(client, matrix, options):
    result = parse_result(post_body(client, encode_labeled(matrix), k=2, **options))
    assert result["columns"] == NAMES
