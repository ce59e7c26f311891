"""Compare the planner's predicted error with that of k-means, on edge-case and public datasets."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bregma
from tests.edge_case_distributions import DISTRIBUTIONS

_ROW_COUNT = 20_000
_K_VALUES = (5, 24, 100, 500)
_PUBLIC_DATASET_OPTIONS = {
    "mssc/d15112": {},
    "mssc/skin": {},
    "mssc/pendigits": {},
    "itakura_saito/fsdd_power_spectra": {"distance": "itakura_saito"},
}


def _iterate_datasets(data_directory: Path | None) -> Iterator[tuple[str, np.ndarray, dict]]:
    """Yield the name, the rows and the clustering options of each dataset."""
    for name, (generate_rows, options) in DISTRIBUTIONS.items():
        yield name, generate_rows(np.random.default_rng(11), _ROW_COUNT), options
    for name, options in _PUBLIC_DATASET_OPTIONS.items() if data_directory else ():
        yield name, np.load(data_directory / f"{name}.npz")["X"], options


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.planner_accuracy", description=__doc__
    )
    parser.add_argument("--data", type=Path, help="the directory of public datasets")
    parser.add_argument(
        "--only", default="", help="run only the datasets whose name contains this text"
    )
    arguments = parser.parse_args()

    print("Each cell is the basis, then the prediction and its range over the achieved error.\n")
    print(f"| Data | Dimension found | {' | '.join(f'k = {k}' for k in _K_VALUES)} |")
    print("|---" * (2 + len(_K_VALUES)) + "|")
    results_by_basis = defaultdict(list)
    for name, rows, options in _iterate_datasets(arguments.data):
        if arguments.only not in name:
            continue
        cells = []
        for k in _K_VALUES:
            plan = bregma.plan_codebook(rows, k, **options)
            error = bregma.k_means(rows, k, **options).distortion.within / len(rows)
            ratio, low, high = np.divide([plan.predicted_error, *plan.error_range], error)
            results_by_basis[plan.basis].append((ratio, low <= 1 <= high))
            miss_marker = "" if low <= 1 <= high else " **missed**"
            cells.append(f"{plan.basis[0].upper()} {ratio:.2f} ({low:.2f}–{high:.2f}){miss_marker}")
        print(f"| {name} | {plan.dimension} | {' | '.join(cells)} |", flush=True)
    for basis, results in results_by_basis.items():
        ratios, is_in_range = zip(*results, strict=True)
        ratio_range = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(
            f"\n{basis}: {ratio_range}; the range held {sum(is_in_range)} times in {len(results)}."
        )


if __name__ == "__main__":
    main()
