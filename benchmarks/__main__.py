"""Time Bregma against peer libraries, and print the results as Markdown tables."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
from pathlib import Path

from benchmarks import suites
from benchmarks.bench import Harness

SUITE_NAMES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(SUITE_NAMES)}; all by default")
    parser.add_argument("--data", type=Path, help="the directory of public datasets")
    parser.add_argument(
        "--only", default="", help="run only the cases whose name contains this text"
    )
    parser.add_argument(
        "--peer-cache", type=Path, help="a JSON file that caches the peers' timings"
    )
    arguments = parser.parse_args()
    if unknown_suites := set(arguments.suite) - set(SUITE_NAMES):
        parser.error(f"unknown suite: {', '.join(unknown_suites)}; choose from {SUITE_NAMES}")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data must be a directory; got {arguments.data}")

    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if arguments.peer_cache:
        print("The peers' timings may be cached from an earlier run.")
    with Harness(arguments.data, arguments.only, arguments.peer_cache) as harness:
        for name in arguments.suite or SUITE_NAMES:
            suite = importlib.import_module(f"{suites.__name__}.{name}")
            harness.table.start_section((suite.__doc__ or name).splitlines()[0].rstrip("."))
            suite.run_suite(harness)
            harness.table.end_section()
    print(f"\n{harness.table.met_count} targets met, {harness.table.missed_count} missed")
    sys.exit(harness.table.missed_count > 0)


main()
