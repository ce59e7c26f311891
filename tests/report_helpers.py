"""Helpers that request an HTML report and extract its values."""

import io
import re
from typing import Any

import httpx
import numpy as np
from bs4 import BeautifulSoup, Tag

HTML = {"Accept": "text/html"}


def parse_report(response: httpx.Response) -> BeautifulSoup:
    """Parse a report; assert bounded size, no scripts or links, and finite coordinates."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert len(response.content) < 1_000_000
    report = BeautifulSoup(response.text, "html.parser")
    assert not report.select("script, link, img, iframe, [src], [href]")
    assert not re.search(r"url\(|@import", report.style.string)
    svg_attributes = " ".join(str(tag.attrs) for tag in report.select("svg *, [style]"))
    assert not re.search(r"nan|inf|None", svg_attributes)
    for plot in report.select("svg"):
        size = np.array(plot["viewbox"].split()[2:], float)
        coordinates = get_points(plot)
        assert ((coordinates >= 0) & (coordinates <= size)).all()
    return report


def request_report(client: httpx.Client, rows: Any = None, **fields: Any) -> BeautifulSoup:
    """`rows` is an array or a file's text. Without it, `fields` is a JSON body."""
    if rows is None:
        return parse_report(client.post("/cluster", json=fields, headers=HTML))
    if isinstance(rows, np.ndarray):
        np.save(file := io.BytesIO(), rows)
        rows = file.getvalue()
    return parse_report(client.post("/cluster", params=fields, files={"file": rows}, headers=HTML))


def select_texts(report: Tag, selector: str) -> list[str]:
    return [" ".join(tag.get_text(" ").split()) for tag in report.select(selector)]


def parse_number(text: str) -> float:
    return float(text.replace(",", "").replace("−", "-"))


def get_points(plot: Tag) -> np.ndarray:
    coordinates = [(circle["cx"], circle["cy"]) for circle in plot.find_all("circle", cx=True)]
    return np.array(coordinates, float).reshape(-1, 2)


def get_cluster_points(report: Tag) -> dict[int, np.ndarray]:
    """Return the scatter plot's coordinates by cluster label, in row order."""
    return {
        int(cluster_group["data-cluster"]): get_points(cluster_group)
        for cluster_group in report.select("#map .cloud")
    }


def get_row_points(report: Tag, labels: Any) -> np.ndarray:
    coordinates = np.full((len(labels), 2), np.nan)
    for label, cluster_group in get_cluster_points(report).items():
        coordinates[np.equal(labels, label)] = cluster_group
    return coordinates


def get_feature_means(report: Tag) -> dict[str, list[str]]:
    """For each feature, its mean in each cluster and then in all rows."""
    return {
        select_texts(row, "th")[0]: select_texts(row, "td")
        for row in report.select("#means tr")[1:]
    }
