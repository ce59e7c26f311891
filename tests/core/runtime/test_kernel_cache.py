"""The kernel cache never serves stale or corrupt code, and writes only to its own directory."""

import os
import subprocess
import sys

import pytest

SOURCES = {
    "__init__.py": "",
    "constants/__init__.py": "from bregma_sample.constants.values import STEP\n",
    "constants/values.py": "STEP = 1\n",
    "kernels.py": (
        "from bregma.runtime.jit import kernel\n"
        "from bregma_sample.constants import STEP\n"
        "@kernel\n"
        "def add_step(value):\n"
        "    return value + STEP\n"
    ),
}
SCRIPT = (
    "from bregma_sample.kernels import add_step\n"
    "print(add_step(10), 'cached' if add_step.stats.cache_hits else 'compiled')"
)


@pytest.fixture
def package(tmp_path):
    for name, source in SOURCES.items():
        path = tmp_path / "bregma_sample" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    return tmp_path / "bregma_sample"


def run_kernel(package, cache_directory):
    return subprocess.run(
        [sys.executable, "-B", "-c", SCRIPT],
        cwd=package.parent,
        env=os.environ | {"BREGMA_CACHE_DIR": str(cache_directory)},
        capture_output=True,
        text=True,
    )


def test_edit_behind_reexport_recompiles(package, tmp_path):
    assert run_kernel(package, tmp_path / "cache").stdout == "11 compiled\n"
    (package / "constants/values.py").write_text("STEP = 2\n")
    assert run_kernel(package, tmp_path / "cache").stdout == "12 compiled\n"


def test_corrupt_entry_is_rebuilt(package, tmp_path):
    run_kernel(package, tmp_path / "cache")
    (entry,) = (tmp_path / "cache").iterdir()
    flipped = bytearray(entry.read_bytes())
    flipped[len(flipped) // 2] ^= 1
    for content in (flipped[:20], flipped):
        entry.write_bytes(content)
        assert run_kernel(package, tmp_path / "cache").stdout == "11 compiled\n"
    assert run_kernel(package, tmp_path / "cache").stdout == "11 cached\n"


def test_unwritable_directory_is_error_that_names_setting(package):
    # No user, not even root, can create files in /proc.
    assert "Set BREGMA_CACHE_DIR to a writable directory" in run_kernel(package, "/proc").stderr
    assert not list(package.rglob("__pycache__"))
