"""method=auto: adjusted Rand index and time with no options, beside the peers"""

import csv
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.bench import Harness
from benchmarks.data import generate_mixture
from benchmarks.table import format_duration
from benchmarks.timing import measure_median_time

NOISE_SHAPES = ((150, 2), (500, 5), (1000, 10), (2000, 40))


def run_suite(harness: Harness) -> None:
    if harness.data_directory and harness.is_selected("Battery"):
        _benchmark_battery(harness, harness.data_directory / "battery")
    _benchmark_noise(harness, "Noise", NOISE_SHAPES, None)
    _benchmark_noise(harness, "Noise, integers", NOISE_SHAPES, 2)
    _benchmark_noise(harness, "Noise, 100,000 rows", [(100_000, n) for n in (2, 3, 8, 16)], None)
    _benchmark_labeled_sets(harness)
    for row_count, column_count in (1000, 2), (1000, 16), (5000, 16), (20_000, 2), (20_000, 16):
        rows = generate_mixture(row_count, column_count, 8, separation=40 / column_count)
        harness.compare_with_peers(
            f"Time, {row_count:,} × {column_count}",
            lambda rows=rows: harness.client.post_npy("/cluster", rows),
            {"scikit-learn HDBSCAN": lambda rows=rows: HDBSCAN(copy=True).fit(rows)},
            5 if row_count >= 20_000 else 1,
        )


def _benchmark_battery(harness: Harness, directory: Path) -> None:
    """Score each set by its closest reference, without the reference's noise rows (label 0)."""
    scores = []
    for path in sorted(directory.glob("*.npz")):
        arrays = np.load(path)
        rows, references = arrays["X"].astype(float), arrays["references"]

        def compute_score(reference, rows=rows, **options):
            labels = np.array(harness.client.post_npy("/cluster", rows, **options)["labels"])
            return adjusted_rand_score(reference[reference > 0], labels[reference > 0])

        scores.append(
            (
                max(compute_score(labels) for labels in references),
                max(
                    compute_score(labels, method="auto", k=int(labels.max()))
                    for labels in references
                ),
            )
        )
    with (directory / "peers.csv").open() as file:
        records = list(csv.DictReader(file))
    cases = (
        ("no options", 0.83, ("plscan_no_k", "hdbscan_15_no_k")),
        ("with k", 0.89, ("lumbermark", "genie", "gaussian_mixture")),
    )
    for (name, target, peers), score in zip(cases, np.mean(scores, axis=0), strict=True):
        peer_scores = (
            f"{peer} {np.mean([float(record[peer]) for record in records]):.2f}" for peer in peers
        )
        harness.table.add_row(
            f"Battery of {len(scores)} sets, {name}",
            f"{score:.3f}",
            ", ".join(peer_scores),
            target=f"≥ {target}",
            is_met=bool(score >= target),
        )


def _benchmark_noise(harness: Harness, case_name: str, shapes, rounding_factor: int | None) -> None:
    if not harness.is_selected(case_name):
        return
    rng, k_values = np.random.default_rng(0), []
    for shape in shapes:
        for rows in (
            rng.uniform(0, 4, shape),
            rng.normal(size=shape),
            rng.normal(size=shape) @ rng.normal(size=(shape[1], shape[1])),
            rng.gamma(2, size=shape),
            rng.standard_t(4, shape),
        ):
            values = np.floor(rows * rounding_factor) if rounding_factor else rows
            k_values.append(harness.client.post_npy("/cluster", values)["k"])
    count = k_values.count(1)
    harness.table.add_row(
        case_name, f"k = 1 in {count} of {len(k_values)}", target="≥ 19", is_met=count >= 19
    )


def _benchmark_labeled_sets(harness: Harness) -> None:
    def add_score(name, target, classes, send_request):
        if harness.is_selected(name):
            seconds, result = measure_median_time(send_request)
            labels = np.array(result["labels"])
            score = adjusted_rand_score(np.asarray(classes)[labels >= 0], labels[labels >= 0])
            summary = f"{score:.2f} in {format_duration(seconds)}"
            harness.table.add_row(name, summary, target=f"≥ {target}", is_met=score >= target)

    def post_csv(text):
        return lambda: harness.client.post_body("/cluster", "text/csv", text.encode())

    for name, target, load in (
        ("Wine", 0.8, datasets.load_wine),
        ("Breast cancer", 0.6, datasets.load_breast_cancer),
    ):
        table = load(as_frame=True)
        add_score(name, target, table.target, post_csv(table.data.to_csv(index=False)))
    digits = datasets.load_digits()
    add_score(
        "Digits", 0.85, digits.target, lambda: harness.client.post_npy("/cluster", digits.data)
    )
    if harness.data_directory:
        text = (harness.data_directory / "csv/penguins.csv").read_text()
        species = [record["species"] for record in csv.DictReader(text.splitlines())]
        add_score("Penguins", 0.9, species, post_csv(text))
        mnist = dict(np.load(harness.data_directory / "highdim/mnist20k.npz"))
        add_score(
            "MNIST, 20,000 rows",
            0.85,
            mnist["y"],
            lambda: harness.client.post_npy("/cluster", mnist["X"]),
        )
