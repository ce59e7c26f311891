"""The scatter plot of the clusters in two dimensions."""

import math
from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray, convert_to_dense
from bregma.report.axes import AxisSpec, Frame, build_frame
from bregma.report.report_data import Points, ReportData
from bregma.report.sample import Sample
from bregma.report.templating import format_percent, shorten_text

_WIDTH, _HEIGHT = 680, 470
_BADGE_WIDTH = 22


@dataclass(frozen=True)
class Series:
    """One cluster's pixel coordinates, and the position of its label badge if it has one."""

    label: int
    coordinates: list[tuple[float, float]]
    badge: tuple[float, float] | None


@dataclass(frozen=True)
class ScatterPlot:
    frame: Frame
    series: list[Series]
    noise_coordinates: list[tuple[float, float]]
    point_count: int
    radius: float
    is_projected: bool


def build_scatter_plot(report: ReportData, points: Points, sample: Sample) -> ScatterPlot:
    is_projected = points.are_distances or points.feature_count > 2
    x_spec, y_spec = (
        _build_projected_axes(points, sample)
        if is_projected
        else _build_feature_axes(report, points, sample)
    )
    frame = build_frame(_WIDTH, _HEIGHT, x_spec, y_spec)
    all_coordinates = np.column_stack(
        (frame.x.map_to_pixels(x_spec.values), frame.y.map_to_pixels(y_spec.values))
    )
    series: list[Series] = []
    badges: list[tuple[float, float]] = []
    is_noise = sample.labels == len(report.sizes)
    # Small clusters are drawn last, on top.
    for label in sorted(np.unique(sample.labels[~is_noise]).tolist(), key=report.ranks.__getitem__):
        coordinates = all_coordinates[sample.labels == label]
        badge = (
            _find_badge_position(coordinates, badges) if label in report.displayed_labels else None
        )
        badges += [badge] if badge else []
        series.append(Series(label, coordinates.tolist(), badge))
    radius = round(min(max(24 / len(all_coordinates) ** 0.3, 1.9), 5), 1)
    return ScatterPlot(
        frame,
        series,
        all_coordinates[is_noise].tolist(),
        len(all_coordinates),
        radius,
        is_projected,
    )


def _find_badge_position(
    coordinates: FloatArray, other_badges: list[tuple[float, float]]
) -> tuple[float, float] | None:
    """Return the median or, if another badge overlaps it, the nearest point that is free."""
    median = np.median(coordinates, axis=0).round(1)
    for x, y in (
        median,
        *coordinates[np.argsort(np.hypot(*(coordinates - median).T), kind="stable")],
    ):
        if all(math.dist((x, y), other) >= _BADGE_WIDTH for other in other_badges):
            return float(x), float(y)
    return None


def _build_projected_axes(points: Points, sample: Sample) -> tuple[AxisSpec, AxisSpec]:
    all_coordinates, fractions = sample.compute_principal_plane()
    kind = "coordinate" if points.are_distances else "component"
    titles = [f"Principal {kind} {index + 1}" for index in range(2)]
    if not points.are_distances:  # Variance is undefined for non-Euclidean distances.
        titles = [
            f"{titles[index]} ({format_percent(fractions[index])} of the variance)"
            for index in range(2)
        ]
    return AxisSpec(titles[0], all_coordinates[:, 0], {}), AxisSpec(
        titles[1], all_coordinates[:, 1], {}
    )


def _build_feature_axes(
    report: ReportData, points: Points, sample: Sample
) -> tuple[AxisSpec, AxisSpec]:
    """Return one axis per feature. With a single feature, y is the label plus jitter."""
    columns = convert_to_dense(points.copy_rows(sample.rows, scaled=False)).T
    specs = [
        AxisSpec(shorten_text(report.get_feature_name(index), 60), column)
        for index, column in enumerate(columns)
    ]
    if report.result["distance"] == "haversine":
        return specs[1], specs[0]
    if len(specs) == 2:
        return specs[0], specs[1]
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(sample.rows))
    labels = np.where(sample.labels == len(report.sizes), -1, sample.labels)
    return specs[0], AxisSpec("Cluster", labels + jitter, is_integer=True)
