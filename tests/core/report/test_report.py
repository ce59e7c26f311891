"""Report contents against the JSON result and NumPy."""

import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from scipy import sparse

from live_server import BREGMA, get_problem_code
from report_helpers import (
    HTML,
    get_cluster_points,
    get_feature_means,
    get_points,
    get_row_points,
    parse_number,
    parse_report,
    request_report,
    select_texts,
)
from source_helpers import generate_blob_table, write_parts

CUSTOMERS = Path(__file__).parents[3] / "examples" / "customers.csv"


def request_result(client: httpx.Client, **fields: object) -> dict:
    return client.post("/cluster", json=fields).raise_for_status().json()


def test_report_matches_json_result(client: httpx.Client) -> None:
    table = CUSTOMERS.read_text()
    report = request_report(client, table, scale="standard")
    result = client.post("/cluster?scale=standard", files={"file": table}).json()

    assert select_texts(report, "h1") == ["120 rows in 4 clusters"]
    assert [int(row.split()[1]) for row in select_texts(report, "#sizes tr.size")] == result[
        "sizes"
    ]
    assert [len(points) for points in get_cluster_points(report).values()] == result["sizes"]
    assert list(get_feature_means(report)) == result["columns"]
    displayed = np.vectorize(parse_number)(list(get_feature_means(report).values()))
    np.testing.assert_allclose(displayed[:, :-1].T, result["centers"], rtol=0.005)
    names = ("distortion", "total_distortion", "calinski_harabasz", "davies_bouldin", "csm")
    scores = [parse_number(text) for text in select_texts(report, "#metrics td")]
    assert scores == pytest.approx([result["metrics"][name] for name in names], rel=1e-3)
    assert select_texts(report, "#ignored th") == ["customer_id", "region"]
    for plot, name in zip(report.select("#k-scores svg"), ("score", "distortion"), strict=True):
        values = [score[name] for score in result["k_scores"]]
        assert np.corrcoef(get_points(plot)[:, 1], values)[0, 1] < -0.9999
        chosen_index = ["chosen" in dot["class"] for dot in plot.select("circle")].index(True)
        assert result["k_scores"][chosen_index]["k"] == 4
    for label, card in enumerate(report.select("#profiles article")):
        typical = select_texts(card, ".typical bdi")
        assert [result["labels"][result["ids"].index(row_id)] for row_id in typical] == [label] * 3


@pytest.mark.parametrize(
    ("distance", "transform"),
    [
        ("euclidean", lambda rows: rows),
        ("cosine", lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True)),
        ("kl", np.sqrt),
        ("itakura_saito", np.log),
    ],
)
def test_scatter_plot_shows_principal_components(
    client: httpx.Client, distance: str, transform
) -> None:
    rows = np.random.default_rng(1).gamma(2, size=(80, 30)) * 0.8 ** np.arange(30)
    rows **= 0.85 ** np.arange(30)
    fields = {"data": rows.tolist(), "k": 3, "distance": distance}
    report = request_report(client, **fields)

    coordinates = get_row_points(report, request_result(client, **fields)["labels"])
    axes, singular_values, _ = np.linalg.svd(transform(rows) - transform(rows).mean(axis=0))
    for index in range(2):
        assert abs(np.corrcoef(coordinates[:, index], axes[:, index])[0, 1]) > 0.999
        percentage = (
            f"{100 * singular_values[index] ** 2 / (singular_values**2).sum():.1f}".removesuffix(
                ".0"
            )
        )
        assert f"component {index + 1} ({percentage}% of" in report.select_one("#map").text


def test_two_column_plot_uses_input_coordinates(client: httpx.Client) -> None:
    report = request_report(client, "x,y\n0,-2000\n0,-2000\n10,4000\n", k=2, scale="standard")
    ticks = {tick.text: tick for tick in report.select("#map text[x]")}
    assert get_cluster_points(report)[1].tolist() == [
        [float(ticks["10"]["x"]), float(ticks["4,000"]["y"])]
    ]
    assert get_cluster_points(report)[0][0, 1] == float(ticks["−2,000"]["y"])


def test_features_are_ranked_by_standardized_difference(client: httpx.Client) -> None:
    rng = np.random.default_rng(2)
    rows = rng.normal(size=(600, 40)) * 10.0 ** rng.integers(-3, 4, 40) + 1e6
    rows[:100, [5, 6, 7]] += rows[:, [5, 6, 7]].std(axis=0) * [4, -30, 8]
    report = request_report(client, rows, k=2, scale="standard")

    card = report.select("#profiles article")[1]
    assert select_texts(card, ".name")[:3] == ["column 6", "column 7", "column 5"]
    assert [bar["class"] for bar in card.select(".swing div")[:3]] == [["low"], ["high"], ["high"]]
    assert {"column 5", "column 6", "column 7"} < get_feature_means(report).keys()


def test_report_handles_weights_categories_and_skipped_rows(client: httpx.Client) -> None:
    table = "x,kind,w\nNA,a,1\n1,a,3\n5,b,1\n3,a,0\n100,b,1\n102,b,1\n"
    report = request_report(
        client, table, k=2, weight_column="w", categorical="kind", missing="skip"
    )

    assert select_texts(report, "h1") == ["5 rows in 2 clusters"]
    assert "1 more skipped" in select_texts(report, "#headlines")[0]
    assert get_feature_means(report)["x"] == ["2.0", "101.0", "35.0"]
    assert get_feature_means(report)["kind=a"] == ["75%", "0%", "50%"]
    assert select_texts(report, ".typical")[0].startswith("Typical rows: 3 ,")
    assert any("skip" in warning for warning in select_texts(report, "#warnings li"))


def test_means_at_large_offset_show_significant_digits(client: httpx.Client) -> None:
    report = request_report(client, "latitude\n51.5011\n51.5013\n51.5041\n51.5043\n", k=2)
    assert get_feature_means(report)["latitude"] == ["51.50120", "51.50420", "51.50270"]


def test_sample_includes_small_clusters(client: httpx.Client) -> None:
    rows = np.random.default_rng(3).standard_normal((1_000_000, 3), np.float32)
    rows[[7, 500_000, 999_999]] += 1e4
    report = request_report(client, rows, k=2, effort="fast")

    assert [len(points) for points in get_cluster_points(report).values()] == [5000, 3]
    assert "A sample of 5,003 rows" in report.select_one("#map").text
    displayed = [parse_number(text) for text in get_feature_means(report)["column 0"]]
    column = rows[:, 0].astype(float)
    expected = [column[column < 100].mean(), column[column > 100].mean(), column.mean()]
    assert displayed == pytest.approx(expected, abs=0.05)


def test_report_truncates_thousands_of_clusters(client: httpx.Client) -> None:
    report = request_report(
        client, np.random.default_rng(4).random((6000, 3)), k=3000, effort="fast"
    )
    assert len(report.select("#sizes tr.size")) == len(report.select("#profiles article")) == 20
    assert select_texts(report, "#all-sizes h2") == ["Sizes of all 3,000 clusters"]


def test_report_handles_wide_sparse_rows(client: httpx.Client) -> None:
    rows = sparse.random_array((300, 20_000), density=0.001, rng=5, format="lil")
    rows[:200, 17], rows[200:, 19_999] = 5, 5
    rows = rows.tocsr()
    parts = {"indptr": rows.indptr, "indices": rows.indices, "values": rows.data}
    body = {name: part.tolist() for name, part in parts.items()} | {"n_columns": 20_000}
    report = request_report(client, sparse=body, k=2, distance="cosine")

    assert select_texts(report.select("#profiles article")[1], ".name")[:2] in (
        ["column 17", "column 19999"],
        ["column 19999", "column 17"],
    )
    assert [
        parse_number(text) for text in get_feature_means(report)["column 19999"]
    ] == pytest.approx([0, 5, 5 / 3], abs=0.01)
    first, second = (points[:, 0] for points in get_cluster_points(report).values())
    assert abs(first.mean() - second.mean()) > 10 * (first.std() + second.std())


@pytest.mark.parametrize(
    "fields",
    [
        {"data": [[3]], "k": 1},
        {"data": [[0, 0, 0]] * 5, "k": 1},
        {"data": [[1], [2], [9]], "k": 3},
        {"data": [[1, 7], [1, 7], [2, 7], [2, 7]]},
        {"data": [[1e15, 1], [1e15 + 0.125, 2], [1e15, 9]], "k": 2},
        {"data": [[1e300, 1e-300], [-1e300, 2e-300], [0, 9e-300]], "k": 2, "scale": "standard"},
        {"data": [[5e-324, 0], [0, 0], [0, 1]], "k": 2},
        {"data": [[0, 1, 2], [0, 1, 3], [5, 0, 0]], "k": 2, "distance": "kl"},
        {"data": [[0, 1, 2], [5, 0, 0]], "k": 2, "distance": "itakura_saito", "smoothing": 1},
        {"data": [[1, 2, 3], [2, 4, 3], [9, 18, 3]], "k": 2, "distance": "mahalanobis"},
        {"data": [[1], [2], [8], [9], [9]], "initial_centers": [[0], [10]], "order": 0.5},
        {"sparse": {"indptr": [0, 0, 0], "indices": [], "values": [], "n_columns": 4}, "k": 1},
        {"sparse": {"indptr": [0, 1, 1], "indices": [1], "values": [2], "n_columns": 2}, "k": 2},
    ],
    ids=str,
)
def test_degenerate_inputs_are_rendered(client: httpx.Client, fields: dict) -> None:
    cluster_points = get_cluster_points(request_report(client, **fields))
    assert [len(cluster_points[label]) for label in sorted(cluster_points)] == request_result(
        client, **fields
    )["sizes"]


def test_user_text_is_escaped(client: httpx.Client) -> None:
    names = ["</text><script>a()</script>", '" onclick="b() $x^2$ {{ 1 }} &amp; 年齢']
    records = [
        {
            names[0]: 1000 * index if index != 5 else None,
            names[1]: index / 2,
            "<img id>": f"<u>{index}</u>",
            "<u>": "<u>",
            "<s>": "<s>",
        }
        for index in range(10)
    ]
    report = request_report(client, records=records, k=2, id_column="<img id>")

    assert set(names) <= set(select_texts(report, "#map text"))
    assert list(get_feature_means(report)) == names
    assert select_texts(report, "#ignored th") == ["<img id>", "<u>", "<s>"]
    assert "<u>2</u>" in select_texts(report, ".typical bdi")
    assert names[0] in select_texts(report, "#warnings")[0]
    assert not report.select("u, s, [onclick]")


def test_long_names_and_lists_are_truncated(client: httpx.Client) -> None:
    notes = {f"note {index}": "text" for index in range(500)}
    records = [{"start" + "x" * 900 + "end": index, **notes} for index in range(4)]
    report = request_report(client, records=records, k=2)

    (name,) = get_feature_means(report)
    assert (len(name), name[:5], name[-3:]) == (80, "start", "end")
    assert select_texts(report, "#ignored tr")[-1] == "And 470 more."


def test_every_interface_gives_identical_report(client: httpx.Client, tmp_path: Path) -> None:
    rows = np.random.default_rng(6).normal(size=(20_000, 12))
    np.save(file := tmp_path / "rows.npy", rows)
    request = {"params": {"k": 3}, "files": {"file": file.read_bytes()}, "headers": HTML}
    parse_report(direct := client.post("/cluster", **request))

    job = client.post("/jobs", **request).headers["location"]
    assert client.get(job, params={"wait": 60}).json()["status"] == "succeeded"
    assert client.get(f"{job}/result").content == direct.content

    command = [*BREGMA, "cluster", file, "--k", "3", "--report", tmp_path / "report.html"]
    subprocess.run(command, check=True, capture_output=True)
    assert (tmp_path / "report.html").read_bytes() == direct.content


def test_stored_json_result_is_rendered_from_centers(client: httpx.Client) -> None:
    table = CUSTOMERS.read_text()
    job = client.post("/jobs?scale=standard", files={"file": table}).headers["location"]
    assert client.get(job, params={"wait": 60}).json()["status"] == "succeeded"
    stored = parse_report(client.get(f"{job}/result", headers=HTML))

    direct = request_report(client, table, scale="standard")
    assert [len(points) for points in get_cluster_points(stored).values()] == [1] * 4
    assert "One dot for each center" in stored.select_one("#map").text
    for part in ("h1", ".size", "#k-scores", "#metrics", "#ignored"):
        assert select_texts(stored, part) == select_texts(direct, part)
    assert get_feature_means(stored)["annual_spend"] == get_feature_means(direct)["annual_spend"]


def test_source_result_is_rendered_from_centers(start_server, tmp_path: Path) -> None:
    write_parts(generate_blob_table(600), tmp_path / "root" / "rows")
    report = request_report(start_server(source_root=tmp_path / "root").client, source="rows", k=3)

    assert select_texts(report, "h1") == ["600 rows in 3 clusters"]
    assert [len(points) for points in get_cluster_points(report).values()] == [1] * 3
    settings = dict(
        zip(select_texts(report, "#settings th"), select_texts(report, "#settings td"), strict=True)
    )
    assert (tmp_path / "root" / settings["labels_path"]).exists()


def test_errors_are_problem_documents(client: httpx.Client) -> None:
    response = client.post("/cluster", json={"data": [[1]], "k": 0}, headers=HTML)
    assert get_problem_code(response, 422) == "bad_option"


def test_only_reports_load_templates() -> None:
    modules = "bregma_service.server.app, bregma_service.cli.main, bregma_service.cli.execution"
    script = f"import sys, {modules}; print([m for m in sys.modules if 'bregma.report' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_page_loads_no_external_resources(client: httpx.Client) -> None:
    response = client.get("/")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert response.headers["content-security-policy"].startswith("default-src 'none';")
    assert "://" not in response.text
