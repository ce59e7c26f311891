"""The page at `/`, in headless Chromium."""

import csv
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from bregma.options.operations import ClusterOptions
from live_server import LiveServer

CUSTOMERS = Path(__file__).parents[2] / "examples" / "customers.csv"
TAG = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A tab in which no script may fail, open a dialog, violate the CSP or call another host."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors, console_messages, urls = context.new_page(), [], [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: console_messages.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert not errors
    assert not [text for text in console_messages if "Content Security Policy" in text]
    assert all(url.startswith("http://127.0.0.1:") for url in urls)


def submit_form(page: Page, file: Path, **options: str) -> None:
    page.set_input_files("#file", file)
    for name, value in options.items():
        control = page.locator(f"#option-{name}")
        if not control.is_visible():
            page.locator("details", has=control).locator("summary").click()
        if control.get_attribute("data-kind") == "choice":
            control.select_option(label=value)
        else:
            control.fill(value)
    page.click("#run")


def download_file(page: Page, button: str) -> bytes:
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    return started.value.path().read_bytes()


def run_copied_command(page: Page, directory: Path, **environment: str) -> bytes:
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    environment |= {"PATH": os.environ["PATH"]}
    subprocess.run(["sh", "-c", command], cwd=directory, env=environment, check=True, timeout=60)
    return (directory / "report.html").read_bytes()


@pytest.mark.parametrize("method", ["kmeans", "agglomerative", "divisive"])
def test_uploaded_file_renders_plots(page: Page, server: LiveServer, method: str) -> None:
    page.goto(server.url)
    submit_form(page, CUSTOMERS, method=method, scale="standard")

    report = page.frame_locator("#report")
    expect(report.locator("h1")).to_have_text(re.compile(r"120 rows in \d+ clusters"))
    expect(report.locator("#map circle")).to_have_count(120)
    expect(report.locator("#map circle").first).to_be_visible()
    expect(report.locator("#k-scores svg")).to_have_count(2)
    expect(report.locator("#dendrogram svg")).to_have_count(int(method != "kmeans"))
    assert page.get_attribute("#report", "sandbox") == ""


def test_hovering_over_size_highlights_cluster(page: Page, server: LiveServer) -> None:
    page.goto(server.url)
    submit_form(page, CUSTOMERS, k="3")
    report = page.frame_locator("#report")
    report.locator("#sizes [data-cluster='1']").hover()
    expect(report.locator(".cloud[data-cluster='0']")).to_have_css("opacity", "0.08")
    expect(report.locator(".cloud[data-cluster='1']")).to_have_css("opacity", "1")


def test_html_in_names_is_escaped(page: Page, server: LiveServer, tmp_path: Path) -> None:
    file = tmp_path / "<img src=y>.csv"
    file.write_text(f"{TAG},height\n1,2\n1,3\n9,9\n9,8\n")
    page.goto(server.url)
    submit_form(page, file, k="2")

    report = page.frame_locator("#report")
    expect(report.locator("#map svg")).to_contain_text(TAG)
    expect(report.locator("#means")).to_contain_text(TAG)
    expect(report.locator("img")).to_have_count(0)
    expect(page.locator("#status")).to_have_text(f"Report of {file.name}")

    submit_form(page, file, columns="<img src=z>")
    expect(page.get_by_role("alert")).to_contain_text("<img src=z>")
    expect(page.locator("img")).to_have_count(0)


def test_downloaded_labels_match_displayed_report(page: Page, server: LiveServer) -> None:
    page.goto(server.url)
    submit_form(page, CUSTOMERS, k="4", scale="standard")
    expect(page.locator("#report")).to_be_visible()
    page.fill("#option-k", "2")

    rows = list(csv.DictReader(download_file(page, "Download labels").decode().splitlines()))
    files = {"file": CUSTOMERS.read_bytes()}
    result = server.client.post("/cluster?k=4&scale=standard", files=files).json()
    assert [row["id"] for row in rows] == result["ids"]
    assert [int(row["label"]) for row in rows] == result["labels"]


def test_copied_command_gives_same_report(page: Page, server: LiveServer, tmp_path: Path) -> None:
    column = "it's $(touch ran) `touch ran` \\ @é"
    file = tmp_path / 'Ann\'s "Q1"; a,b \\ $(touch ran).csv'
    file.write_text(f"x,y,{column}\n1,2,5\n1,3,6\n9,9,5\n9,8,7\n")
    page.goto(server.url)
    submit_form(page, file, k="2", columns=f"x\n{column}\n", seed=str(2**63 - 1))

    settings = page.frame_locator("#report").locator("#settings")
    expect(settings).to_contain_text(column)
    expect(settings).to_contain_text(str(2**63 - 1))
    assert run_copied_command(page, tmp_path) == download_file(page, "Download report")
    assert not (tmp_path / "ran").exists()


def test_dropped_file_is_accepted(page: Page, server: LiveServer) -> None:
    page.goto(server.url)
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "dropped.csv"));
            return transfer;
        }""",
        "x\n1\n2\n8\n9\n",
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    page.click("#run")
    expect(page.frame_locator("#report").locator("h1")).to_contain_text("4 rows")


def test_every_option_is_offered_where_it_applies(page: Page, server: LiveServer) -> None:
    page.goto(server.url)
    names = page.locator("[data-kind]").evaluate_all("all => all.map(one => one.name)")
    assert sorted(names) == sorted(ClusterOptions.model_fields)

    expect(page.locator("#option-linkage")).to_be_hidden()
    page.select_option("#option-method", "agglomerative")
    page.select_option("#option-linkage", "single")
    page.get_by_text("Fine tuning").click()
    page.get_by_label("spanning_tree").check()
    expect(page.locator("#curl")).to_contain_text('"single", "include": ["spanning_tree"]')
    page.select_option("#option-method", "divisive")
    expect(page.locator("#curl")).to_contain_text('options={"method": "divisive"}')


def test_errors_name_their_cause_and_clear_report(page: Page, server: LiveServer) -> None:
    page.goto(server.url)
    alert = page.get_by_role("alert")
    page.click("#run")
    expect(alert).to_have_text("Choose a file first.")

    submit_form(page, CUSTOMERS, k="3")
    expect(page.locator("#report")).to_be_visible()
    expect(alert).to_be_hidden()

    submit_form(page, CUSTOMERS, k="three")
    expect(alert).to_contain_text(re.compile("k: .*integer.*three"))
    expect(page.locator("#report")).to_be_hidden()
    expect(page.locator("#save-labels")).to_be_disabled()

    page.context.set_offline(True)
    submit_form(page, CUSTOMERS, k="3")
    expect(alert).to_contain_text("The server did not answer")


def test_page_supports_path_prefix_api_key_and_size_limit(
    page: Page, start_server, tmp_path: Path
) -> None:
    key = "a-key-for-this-test-only"
    server = start_server(path_prefix="/tools/bregma", api_keys=key, max_body_bytes=10_000)
    page.goto(f"http://127.0.0.1:{server.port}/tools/bregma")
    alert = page.get_by_role("alert")
    expect(page.get_by_label("API key")).to_be_visible()
    submit_form(page, CUSTOMERS, k="3")
    expect(alert).to_have_text("This server needs an API key.")

    page.fill("#key", "another")
    page.click("#run")
    expect(alert).to_have_text("The server did not accept this API key.")

    page.fill("#key", key)
    with page.expect_request(re.compile("/tools/bregma/cluster$")):
        page.click("#run")
    report = download_file(page, "Download report")
    assert key not in page.inner_text("#curl")
    shutil.copy(CUSTOMERS, tmp_path)
    assert run_copied_command(page, tmp_path, BREGMA_API_KEY=key) == report

    (large := tmp_path / "large.csv").write_text("1\n" * 6000)
    submit_form(page, large)
    expect(alert).to_contain_text("at most 10,000")
