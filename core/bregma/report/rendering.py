"""A clustering as one HTML file with no script and no external resource.

Its size is bounded: it draws a sample of the rows, the largest clusters and the top of the tree.
"""

import numpy as np
import orjson

from bregma import __version__
from bregma.metrics.k_selection import describe_absent_clusters
from bregma.report import summary_fields
from bregma.report.dendrogram import build_dendrogram
from bregma.report.line_plots import build_k_curves, build_size_curve
from bregma.report.profiles import build_profiles
from bregma.report.report_data import ReportData
from bregma.report.sample import build_sample
from bregma.report.scatter_plot import build_scatter_plot
from bregma.report.templating import render_template
from bregma.runtime.threads import limit_blas_threads


def render_stored_result(result: memoryview) -> bytes:
    """Render the report of a result stored as JSON, with the centers in place of the rows."""
    return render_report(ReportData.from_result(orjson.loads(result))).encode(errors="replace")


def render_report(report: ReportData) -> str:
    scatter_plot = profiles = None
    typical_row_indices: dict[int, list[int]] = {}
    with limit_blas_threads(), np.errstate(all="ignore"):
        if points := report.points:
            sample = build_sample(report, points)
            scatter_plot = build_scatter_plot(report, points, sample)
            if not points.are_centers:
                typical_row_indices = sample.find_typical_rows(report.displayed_labels)
            if not points.are_distances and report.displayed_labels:
                profiles = build_profiles(report, points)
        return render_template(
            "report.html",
            version=__version__,
            report=report,
            result=report.result,
            sizes=report.sizes.tolist(),
            method=summary_fields.format_method(report),
            absent_clusters_message=describe_absent_clusters(report.result),
            stability=_format_stability(report),
            headlines=list(summary_fields.iter_headline_fields(report)),
            metrics=list(summary_fields.iter_metric_fields(report)),
            settings=list(summary_fields.iter_setting_fields(report)),
            scatter_plot=scatter_plot,
            typical_row_indices=typical_row_indices,
            profiles=profiles,
            dendrogram=build_dendrogram(report),
            k_curves=build_k_curves(report),
            size_curve=build_size_curve(report),
        )


def _format_stability(report: ReportData) -> list[str]:
    """Return each cluster's stability as text; an empty list if it was not requested."""
    values = np.array(report.result.get("stability", ()), float)
    return ["" if np.isnan(value) else f"stability {value:.2f}" for value in values]
