"""The report's headline figures, metrics and settings, formatted as text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bregma.options.methods import METHODS
from bregma.report.report_data import ReportData
from bregma.report.templating import format_count, format_number, format_percent, shorten_text

_METRICS = {
    "distortion": ("Distortion", "The rows' summed divergence from their centers."),
    "total_distortion": ("Total distortion", "The same for a single cluster."),
    "calinski_harabasz": ("Calinski-Harabasz", "Spread between over within. Higher is better."),
    "davies_bouldin": ("Davies-Bouldin", "Overlap with the nearest cluster. Lower is better."),
    "csm": ("Separation (CSM)", "Gap over spread for the closest pair. Higher is better."),
    "silhouette": ("Silhouette", "From −1 to 1. Higher is better."),
    "pairwise_distortion": ("Pairwise distortion", "From all distances within clusters."),
    "closest_pair_distortion": ("Closest-pair distortion", "From the closest pair in each."),
    "adjusted_rand": ("Adjusted Rand", "Agreement with the reference: 0 by chance, 1 at best."),
    "normalized_mutual_information": ("Mutual information", "Normalized, from 0 to 1."),
}
_MAX_LISTED_NAMES = 12


@dataclass(frozen=True)
class SummaryField:
    name: str
    value: str
    note: str = ""


def format_method(report: ReportData) -> str:
    result = report.result
    method = result["method"]
    title = METHODS[method].spec.title if method in METHODS else method.capitalize()
    parts = [f"{title}, chosen automatically" if "candidates" in result else title]
    parts += [f"{result['linkage']} linkage"] if result.get("linkage") else []
    parts += [f"{result['distance']} distance"]
    scale = report.options.scale if report.options else "none"
    is_scaled = any(column["transform"] != "none" for column in result.get("scaling", ()))
    if scale != "none" and (scale != "auto" or is_scaled):
        parts += [f"{scale} scaling"]
    return " · ".join(parts)


def iter_headline_fields(report: ReportData) -> Iterator[SummaryField]:
    result, points = report.result, report.points
    skipped_count = len(report.labels) - len(report.retained_indices)
    yield SummaryField(
        "Rows",
        f"{report.sizes.sum() + report.noise_count:,}",
        f"{skipped_count:,} more skipped" if skipped_count else "",
    )
    if report.noise_count:
        fraction = format_percent(result["metrics"]["noise_fraction"])
        yield SummaryField("Noise", f"{report.noise_count:,}", f"{fraction} of the rows")
    if points and not points.are_distances:
        ignored_count = len(result.get("ignored_columns") or ())
        note = f"{format_count(ignored_count, 'column')} not used" if ignored_count else ""
        yield SummaryField(
            "Bits" if points.are_bits else "Features", f"{points.feature_count:,}", note
        )
    k_values = [score["k"] for score in result.get("k_scores") or ()]
    note = f"the best of {min(k_values):,} to {max(k_values):,}" if k_values else ""
    if (tendency := result.get("cluster_tendency")) and tendency["level"] != "none":
        note = ", ".join(filter(None, (note, f"{tendency['level']} evidence")))
    yield SummaryField("Clusters", f"{result['k']:,}", note)
    within, total = (result["metrics"].get(name) for name in ("distortion", "total_distortion"))
    if within is not None and total and math.isfinite(within + total):
        yield SummaryField(
            "Explained", format_percent(max(1 - within / total, 0)), "of the total distortion"
        )


def iter_metric_fields(report: ReportData) -> Iterator[SummaryField]:
    """Yield the metrics that are not null; the warnings explain the others."""
    metrics = report.result["metrics"]
    for key, (name, note) in _METRICS.items():
        if metrics.get(key) is not None:
            if key == "silhouette" and (sample_size := metrics.get("silhouette_sample")):
                note += f" From {sample_size:,} rows."
            yield SummaryField(name, format_number(metrics[key]), note)


def iter_setting_fields(report: ReportData) -> Iterator[SummaryField]:
    result, options = report.result, report.options
    names: tuple[str, ...] = ("method", "linkage", "distance", "k", "radius", "min_samples", "seed")
    names += ("id_column", "labels_path")
    settings = {name: result[name] for name in names if result.get(name) is not None}
    if options:
        settings |= {name: getattr(options, name) for name in options.get_set_names()}
    for name, value in settings.items():
        if not isinstance(value, list):
            yield SummaryField(name, shorten_text(str(value), 400))
        elif all(isinstance(item, str) for item in value):
            suffix = (
                f" and {len(value) - _MAX_LISTED_NAMES:,} more"
                if len(value) > _MAX_LISTED_NAMES
                else ""
            )
            yield SummaryField(
                name, ", ".join(map(shorten_text, value[:_MAX_LISTED_NAMES])) + suffix
            )
        else:
            yield SummaryField(name, f"{len(value):,} given")
    if result.get("iterations") is not None:
        status = "converged" if result["converged"] else "not converged"
        yield SummaryField("iterations", f"{result['iterations']:,}, {status}")
