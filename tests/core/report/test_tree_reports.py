"""Reports of trees, precomputed distances and fingerprints."""

import re

import httpx
import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy.cluster.hierarchy import dendrogram, fcluster
from scipy.spatial.distance import pdist

from report_helpers import (
    HTML,
    get_cluster_points,
    get_feature_means,
    get_row_points,
    parse_number,
    parse_report,
    request_report,
    select_texts,
)


def request_report_and_result(client: httpx.Client, **fields: object) -> tuple[BeautifulSoup, dict]:
    fields = {"method": "agglomerative", **fields}
    result = client.post("/cluster", json=fields).raise_for_status().json()
    return request_report(client, **fields), result


def get_leaves(report: BeautifulSoup) -> list[tuple[str, int | None]]:
    """From left to right: each leaf's caption, and its cluster if it has just one."""
    leaf_entries = []
    for leaf in report.select("#dendrogram .leaf"):
        x = float(re.search(r"[\d.]+", leaf["transform"])[0])
        leaf_entries.append(
            (x, leaf.find("text").text, leaf.title and int(leaf.title.text.split()[1]))
        )
    return [leaf[1:] for leaf in sorted(leaf_entries)]


def test_small_dendrogram_matches_scipy(client: httpx.Client) -> None:
    rows = np.random.default_rng(0).normal(size=(25, 3))
    report, result = request_report_and_result(client, data=rows.tolist(), k=4)
    linkage = np.array(result["tree"]["linkage"])

    order = dendrogram(linkage, no_plot=True)["leaves"]
    assert get_leaves(report) == [(str(row), result["labels"][row]) for row in order]

    ticks = [tick for tick in report.select("#dendrogram text[x][y]") if tick.text]
    scale = np.polyfit([float(t["y"]) for t in ticks], [parse_number(t.text) for t in ticks], 1)

    def get_heights(selector: str) -> np.ndarray:
        paths = (re.fullmatch(r"M\S+ (\S+)H\S+", path["d"]) for path in report.select(selector))
        return np.sort(np.polyval(scale, [float(path[1]) for path in paths if path]))

    np.testing.assert_allclose(get_heights(".branch"), linkage[:, 2].repeat(2), atol=0.01)
    assert fcluster(linkage, *get_heights("#dendrogram .mark"), "distance").max() == 4


@pytest.mark.parametrize("k", [1, 5, 200])
def test_large_dendrogram_is_truncated(client: httpx.Client, k: int) -> None:
    rows = np.random.default_rng(1).normal(size=(2000, 2))
    report, result = request_report_and_result(client, data=rows.tolist(), k=k)

    top = dendrogram(np.array(result["tree"]["linkage"]), 60, "lastp", no_plot=True)["ivl"]
    assert [caption for caption, _ in get_leaves(report)] == top
    counts = dict.fromkeys(range(k), 0)
    for caption, label in get_leaves(report):
        if label is not None:
            counts[label] += int(caption[1:-1]) if "(" in caption else 1
    assert all(count in (0, result["sizes"][label]) for label, count in counts.items())
    assert all(counts.values()) == (k <= 60)


def test_deep_tree_is_rendered(client: httpx.Client) -> None:
    rows = np.arange(20_000.0)[:, None] ** 2
    report = request_report(client, rows, method="agglomerative", linkage="single", k=3)
    assert ("(19,941)", 0) in get_leaves(report)


def test_leaf_ids_account_for_skipped_rows(client: httpx.Client) -> None:
    table = "id,x\nfirst,NA\n<b>,1\nc,2\nd,NA\ne,9\n"
    report = request_report(client, table, method="agglomerative", k=2)
    assert sorted(get_leaves(report)) == [("<b>", 0), ("c", 0), ("e", 1)]


def test_divisive_tree_has_clusters_as_leaves(client: httpx.Client) -> None:
    rows = np.random.default_rng(2).normal(size=(300, 4))
    report, result = request_report_and_result(client, data=rows.tolist(), method="divisive", k=7)
    order = dendrogram(np.array(result["tree"]["linkage"]), no_plot=True)["leaves"]
    assert get_leaves(report) == [(str(label), label) for label in order]


@pytest.mark.parametrize("count", [40, 1200])
def test_precomputed_distances_are_embedded_in_plane(client: httpx.Client, count: int) -> None:
    rows = np.random.default_rng(3).normal(size=(count, 2)) * [3, 1]
    rows[count // 4 :, 0] += 40
    report, result = request_report_and_result(client, distances=pdist(rows).tolist(), k=2)

    assert not report.select("#means")
    for label, card in enumerate(report.select("#profiles article")):
        assert [result["labels"][int(row)] for row in select_texts(card, "bdi")] == [label] * 3
    first, second = (points[:, 0] for points in get_cluster_points(report).values())
    assert first.max() < second.min() or second.max() < first.min()
    if count <= 1000:
        coordinates, axes = (
            get_row_points(report, result["labels"]),
            np.linalg.svd(rows - rows.mean(0))[0],
        )
        assert all(
            abs(np.corrcoef(coordinates[:, index], axes[:, index])[0, 1]) > 0.999
            for index in range(2)
        )


def test_fingerprints_are_described_by_their_bits(client: httpx.Client) -> None:
    report, result = request_report_and_result(
        client, fingerprints=["c000", "c000", "c001", "8000", "0030"], k=2
    )
    assert get_feature_means(report)["bit 1"] == ["75%", "0%", "60%"]
    assert get_feature_means(report)["bit 10"] == ["0%", "100%", "20%"]
    displayed = [
        parse_number(get_feature_means(report)[f"bit {index}"][0].rstrip("%")) / 100
        for index in range(16)
    ]
    assert displayed == result["centers"][0]


@pytest.mark.parametrize(
    "fields",
    [
        {"data": [[3]], "k": 1},
        {"data": [[1, 1, 1]] * 4, "k": 3},
        {"data": [[1], [2], [9]], "method": "divisive", "k": 1},
        {"data": [[1], [2], [9], [50]], "weights": [1, 1, 1, 0], "linkage": "single", "k": 2},
        {"data": [[0, 0], [2, 0], [1, 1.8], [9, 9]], "linkage": "centroid", "height": 1.9},
        {"data": [[0, 1, 2], [1, 0, 3], [5, 5, 0], [5, 6, 0]], "distance": "manhattan"},
        {"distances": [0, 0, 0], "k": 2},
        {"distances": [1, 1, 50], "k": 2, "include": ["silhouette", "pairwise"]},
        {"fingerprints": ["00", "00", "ff"], "k": 2},
    ],
    ids=str,
)
def test_degenerate_trees_render_from_requests_and_stored_jobs(
    client: httpx.Client, fields: dict
) -> None:
    report, result = request_report_and_result(client, **fields)
    assert [len(points) for points in get_cluster_points(report).values()] == result["sizes"]

    job = client.post("/jobs", json={"method": "agglomerative", **fields}).headers["location"]
    assert client.get(job, params={"wait": 60}).json()["status"] == "succeeded"
    assert get_leaves(parse_report(client.get(f"{job}/result", headers=HTML))) == get_leaves(report)
