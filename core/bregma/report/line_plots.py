"""Line plots: the scores by k, and the sizes of many clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bregma.report.axes import AxisSpec, Frame, build_frame
from bregma.report.report_data import MAX_DISPLAYED_CLUSTERS, ReportData

_MAX_POINTS = 400


@dataclass(frozen=True)
class Curve:
    frame: Frame
    points: list[tuple[float, float]]
    marked_x: float | None
    """The x coordinate of the selected k."""


def build_k_curves(report: ReportData) -> list[Curve]:
    scores = report.result.get("k_scores") or ()
    k_values = [score["k"] for score in scores]
    titles = {"score": "Score (higher is better)", "distortion": "Distortion"}
    curves = (
        _build_curve(
            520, 260, "k", k_values, title, [score[name] for score in scores], report.result["k"]
        )
        for name, title in titles.items()
    )
    return [curve for curve in curves if curve]


def build_size_curve(report: ReportData) -> Curve | None:
    """Return the plot of sorted cluster sizes, or None if every cluster has its own bar."""
    if len(report.sizes) <= MAX_DISPLAYED_CLUSTERS:
        return None
    ranks, sizes = np.arange(len(report.sizes)) + 1, np.sort(report.sizes)[::-1]
    return _build_curve(1060, 220, "Clusters, from the largest down", ranks, "Rows", sizes)


def _build_curve(
    width: int,
    height: int,
    x_title: str,
    xs: ArrayLike,
    y_title: str,
    ys: ArrayLike,
    marked_x: int | None = None,
) -> Curve | None:
    x_values, y_values = np.asarray(xs), np.array(ys, np.float64)
    finite_indices = np.flatnonzero(np.isfinite(y_values))
    if not len(finite_indices):
        return None
    drawn_indices = finite_indices[
        np.linspace(0, len(finite_indices) - 1, min(len(finite_indices), _MAX_POINTS)).astype(int)
    ]
    drawn_indices = np.union1d(drawn_indices, finite_indices[x_values[finite_indices] == marked_x])
    y_spec = AxisSpec(y_title, [0, y_values[finite_indices].max()], is_integer=marked_x is None)
    frame = build_frame(width, height, AxisSpec(x_title, x_values, is_integer=True), y_spec)
    points = list(
        zip(
            frame.x.map_to_pixels(x_values[drawn_indices]),
            frame.y.map_to_pixels(y_values[drawn_indices]),
            strict=True,
        )
    )
    return Curve(frame, points, None if marked_x is None else frame.x.map_to_pixels(marked_x))
