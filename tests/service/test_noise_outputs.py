"""Every output tells noise from skipped rows, also when every row is noise."""

import subprocess

import pytest

from live_server import BREGMA, wait_until
from report_helpers import HTML, parse_report, request_report, select_texts
from response_helpers import generate_blobs, post_body

# Row b is skipped. At radius 1.5, rows a and i are noise; at 0.5, all others are.
TABLE = "id,x,y\na,50,0\nb,,1\nc,0,1\nd,1,1\ne,2,1\nf,1,2\ng,10,5\nh,11,5\ni,-30,9\n"
OPTIONS = {"method": "dbscan", "min_samples": 2, "scale": "none", "missing": "skip"}
for_each_radius = pytest.mark.parametrize(("radius", "noise_count"), [(1.5, 2), (0.5, 8)])


def assert_headlines(report, noise_count):
    headlines = select_texts(report, "#headlines > div")
    assert headlines[0] == "Rows 8 1 more skipped"
    assert headlines[1].startswith(f"Noise {noise_count} {100 * noise_count // 8}")
    assert select_texts(report, "h1")[0].endswith(f"{noise_count} noise rows")
    assert "radius" in select_texts(report, "#settings th")


@for_each_radius
def test_report_draws_noise(client, radius, noise_count):
    report = request_report(client, TABLE, **OPTIONS, radius=radius)
    assert_headlines(report, noise_count)
    assert len(report.select("#map .noise path")) == noise_count
    assert len(report.select("#map .cloud circle")) == 8 - noise_count


@pytest.mark.parametrize("min_samples", [2, 9])
@pytest.mark.parametrize(
    "fields",
    [{"fingerprints": ["f0", "f0", "0f", "0f", "55"]}, {"distances": [0, 7, 7, 7, 7, 7]}],
)
def test_report_draws_noise_of_other_inputs(client, fields, min_samples):
    report = request_report(client, method="dbscan", radius=0.1, min_samples=min_samples, **fields)
    assert len(report.select("#map .noise path")) == int(select_texts(report, ".figure")[1]) > 0


def test_report_states_the_selected_radius(client):
    report = request_report(client, generate_blobs(), method="dbscan")
    assert {"radius", "min_samples"} <= set(select_texts(report, "#settings th"))


@for_each_radius
def test_stored_job_reports_noise(client, radius, noise_count):
    url = post_body(client, TABLE, path="/jobs", **OPTIONS, radius=radius).headers["location"]
    wait_until(lambda: client.get(url).json()["status"] == "succeeded")
    assert_headlines(parse_report(client.get(f"{url}/result", headers=HTML)), noise_count)


@for_each_radius
def test_csv_labels_noise(client, radius, noise_count):
    response = client.post(
        "/cluster",
        content=TABLE,
        params={**OPTIONS, "radius": radius, "include": "row_distances"},
        headers={"Content-Type": "text/csv", "Accept": "text/csv"},
    )
    rows = [line.split(",") for line in response.text.splitlines()[1:]]
    expected = [-1, -1, 0, 0, 0, 0, 1, 1, -1] if noise_count == 2 else [-1] * 9
    assert [int(row[1]) for row in rows] == expected
    assert [row[2] == "" for row in rows] == [label < 0 for label in expected]


@pytest.mark.parametrize(
    ("radius", "counts", "k"),
    [(1.5, "6 rows (2 more are noise", 2), (0.5, "0 rows (8 more are noise", 0)],
)
def test_command_summary_counts_noise(tmp_path, radius, counts, k):
    (tmp_path / "rows.csv").write_text(TABLE)

    def read_heading(command, *flags):
        arguments = [*BREGMA, command, "rows.csv", "--model", "model.json", *flags]
        return subprocess.check_output(arguments, cwd=tmp_path, text=True).splitlines()[0]

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    row_summary = counts + ", 1 more skipped)"
    assert read_heading("cluster", *flags, f"--radius={radius}") == (
        f"{row_summary} in {k} clusters (dbscan, euclidean, radius {radius})"
    )
    assert read_heading("assign") == f"{row_summary} assigned"
