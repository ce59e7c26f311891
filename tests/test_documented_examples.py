"""Runs the examples of README.md and of every page in docs/.

A page's `sh` and `python` blocks run in order, in a directory that holds a copy of examples/, with
`localhost:8000` pointing to a live server. A `json` block right after one is part of what it must
print. Blocks in any other language, such as `console`, are not run.
"""

import contextlib
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bregma_service.schemas.operations import OPERATIONS
from live_server import BREGMA

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\s*^```json\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
_PRELUDE = f"""
bregma() {{ {shlex.join(BREGMA)} "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
curl() {{ command curl --fail-with-body --noproxy 127.0.0.1 "$@"; }}
"""


def extract_examples(page):
    return [block for block in _BLOCK.findall(page.read_text()) if block[0] in ("sh", "python")]


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if extract_examples(page)
]


def assert_json_subset(documented, printed):
    if isinstance(documented, dict):
        for name, value in documented.items():
            assert_json_subset(value, printed[name])
    elif isinstance(documented, list):
        for item, other in zip(documented, printed, strict=True):
            assert_json_subset(item, other)
    else:
        assert documented == (
            pytest.approx(printed, rel=5e-3) if isinstance(documented, float) else printed
        )


def run_shell(code):
    command = ["bash", "-e", "-o", "pipefail", "-c", _PRELUDE + code]
    process = subprocess.run(
        command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL
    )
    assert not process.returncode, f"{code}\n{process.stdout[:2000]}\n{process.stderr}"
    return process.stdout


def run_python(code, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_examples_run(page, server, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    names = {}
    for language, code, documented in extract_examples(page):
        code = re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", code)
        printed = run_shell(code) if language == "sh" else run_python(code, names)
        if documented:
            assert_json_subset(json.loads(documented), json.loads(printed))


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    options = {name for item in OPERATIONS.values() for name in item.request.model_fields}
    assert {name for name in options if f"`{name}`" not in text} == set()


def test_links_between_pages_resolve():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, f"{page.name} links to {name}#{anchor}"
