"""Reproduce Liu and Belkin's experiments through the API, print the results and plot them."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import paper_figures
from benchmarks.bench import Harness
from benchmarks.caller import HttpClient
from tests.limit_laws import NON_UNIFORM, OTHER_ORDERS, PAPER, Case

_ROW_COUNT = 100_000
_K = 81
_K_VALUES = (27, 47, _K, 140, 243)
_MAX_KS_DISTANCE_BY_DIMENSION = {1: 0.04, 2: 0.08}
_CASE_GROUPS = {"paper": PAPER, "orders": OTHER_ORDERS, "uneven": NON_UNIFORM}


@dataclass(frozen=True)
class Trial:
    centers: np.ndarray
    error: float
    predicted_error: float


def _run_trial(client: HttpClient, case: Case, k: int, seed: int) -> Trial:
    """Cluster one sample of `case`, and request the predicted error for the same rows."""
    rows = case.rows(_ROW_COUNT, seed)
    result = client.post_npy("/cluster", rows, k=k, **case.options)
    plan = client.post_npy("/quantization", rows, k=k, **case.options)
    error = result["metrics"]["distortion"] / _ROW_COUNT
    return Trial(np.array(result["centers"]), error, plan["predicted_error"])


def _format_range(values: list[float], format_spec: str) -> str:
    endpoints = dict.fromkeys(
        format(endpoint, format_spec) for endpoint in (min(values), max(values))
    )
    return " to ".join(endpoints)


def _report_case(case: Case, repeated_trials: list[Trial], trials_by_k: dict[int, Trial]) -> bool:
    """Print the table row of `case`, and return whether it meets every target."""
    ks_distances = [case.ks_distance(trial.centers) for trial in repeated_trials]
    theory_deviations = [trial.error / case.error(_K) - 1 for trial in repeated_trials]
    prediction_deviations = [trial.predicted_error / trial.error - 1 for trial in repeated_trials]
    slope = np.polyfit(np.log(_K_VALUES), [np.log(trials_by_k[k].error) for k in _K_VALUES], 1)[0]
    is_met = (
        max(ks_distances) < _MAX_KS_DISTANCE_BY_DIMENSION[case.dimension]
        and np.abs([*theory_deviations, *prediction_deviations]).max() <= 0.1
        and abs(slope / case.rate - 1) <= 0.05
    )
    cells = (
        _format_range(ks_distances, ".3f"),
        _format_range(theory_deviations, "+.1%"),
        _format_range(prediction_deviations, "+.1%"),
    )
    status = "met" if is_met else "**missed**"
    print(f"| {case} | {' | '.join(cells)} | {slope:.3f} ({case.rate:g}) | {status} |", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument(
        "group", nargs="*", help=f"any of {', '.join(_CASE_GROUPS)}; all by default"
    )
    parser.add_argument(
        "--samples", type=int, default=5, help="samples per distribution, at k = 81"
    )
    parser.add_argument("--images", type=Path, default=Path(__file__).parents[1] / "docs/images")
    arguments = parser.parse_args()
    if unknown_groups := set(arguments.group) - set(_CASE_GROUPS):
        parser.error(
            f"unknown group: {', '.join(unknown_groups)}; choose from {list(_CASE_GROUPS)}"
        )

    print("| Case | KS distance | Error over Theorem 1 | Plan over error | Slope | Targets |")
    print("|---|---|---|---|---|---|")
    trials, targets_met = {}, []
    with Harness(None, "", None) as harness:
        for case in (
            case for name in arguments.group or _CASE_GROUPS for case in _CASE_GROUPS[name]
        ):
            trials[case] = {k: _run_trial(harness.client, case, k, 0) for k in _K_VALUES}
            extra_trials = [
                _run_trial(harness.client, case, _K, seed) for seed in range(1, arguments.samples)
            ]
            targets_met.append(_report_case(case, [trials[case][_K], *extra_trials], trials[case]))
    if set(PAPER) <= trials.keys():
        centers = {case: trials[case][_K].centers for case in PAPER}
        errors = {case: {k: trial.error for k, trial in trials[case].items()} for case in PAPER}
        paper_figures.save_figures(centers, errors, arguments.images)
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
