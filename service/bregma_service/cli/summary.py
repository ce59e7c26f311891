"""Plain-text summary of a result, for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bregma.metrics.k_selection import describe_absent_clusters

_MAX_CLUSTERS = 20
_MAX_COLUMNS = 8
_MAX_NAME_LENGTH = 20
_METRIC_NAMES = ("distortion", "calinski_harabasz", "davies_bouldin", "silhouette", "adjusted_rand")


def summarize_result(result: Mapping[str, Any]) -> str:
    """Format a `/cluster` or `/assign` result as a heading, a table of clusters and metrics."""
    labels = np.asarray(result.get("labels", ()), np.int64)
    sizes = result["sizes"] if "sizes" in result else np.bincount(labels[labels >= 0])
    metrics, unlabeled_count = result.get("metrics", {}), int((labels < 0).sum())
    if "method" in result and metrics:
        noise_count = metrics.get("noise_count", 0)
    else:
        noise_count = unlabeled_count - len(result.get("skipped_rows", ()))
    counts = {"are noise": noise_count, "skipped": unlabeled_count - noise_count}
    others = ", ".join(f"{count:,} more {state}" for state, count in counts.items() if count > 0)
    row_summary = f"{sum(sizes):,} rows" + (f" ({others})" if others else "")
    if "method" in result:
        configuration = ", ".join(
            result[key] for key in ("method", "linkage", "distance") if key in result
        )
        configuration += f", radius {result['radius']:.6g}" if "radius" in result else ""
        k_note = ", k chosen from the data" if "k_scores" in result else ""
        lines = [f"{row_summary} in {result['k']:,} clusters ({configuration}{k_note})"]
    else:
        lines = [f"{row_summary} assigned"]
    if message := describe_absent_clusters(result):
        lines.insert(0, message)
    lines += ["", *_format_cluster_table(sizes, result), ""]
    lines += [
        f"{name}: {metrics[name]:.6g}" for name in _METRIC_NAMES if metrics.get(name) is not None
    ]
    if (shifts := result.get("center_shifts")) is not None:
        suffix = " ..." if len(shifts) > _MAX_CLUSTERS else ""
        lines.append(
            f"center_shifts: {' '.join(map(_format_number, shifts[:_MAX_CLUSTERS]))}{suffix}"
        )
    ignored_columns = result.get("ignored_columns", [])
    lines += [
        f"Not used: {column['name']}. {column['reason']}"
        for column in ignored_columns[:_MAX_COLUMNS]
    ]
    if len(ignored_columns) > _MAX_COLUMNS:
        lines.append(f"Not used: {len(ignored_columns) - _MAX_COLUMNS:,} more columns.")
    return "\n".join(map(escape_control_characters, lines)).rstrip()


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that input text cannot inject terminal sequences."""
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def _format_cluster_table(sizes: Sequence[int] | Any, result: Mapping[str, Any]) -> Iterator[str]:
    centers = result.get("centers")
    column_count = 0 if centers is None else centers.shape[1]
    # The first few coordinates of an unnamed vector are uninformative.
    is_informative = "columns" in result or column_count <= _MAX_COLUMNS
    shown_count = min(column_count, _MAX_COLUMNS) if is_informative else 0
    names = result.get("columns") or [str(index) for index in range(shown_count)]
    table = [["cluster", "rows", *(name[:_MAX_NAME_LENGTH] for name in names[:shown_count])]]
    for label, size in enumerate(sizes[:_MAX_CLUSTERS]):
        center = () if centers is None else centers[label, :shown_count]
        table.append([str(label), f"{size:,}", *map(_format_number, center)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table if len(sizes) else ():
        cells = (cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        yield "  ".join(cells) + ("  ..." if 0 < shown_count < column_count else "")
    if len(sizes) > _MAX_CLUSTERS:
        yield f"... and {len(sizes) - _MAX_CLUSTERS:,} more clusters"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
