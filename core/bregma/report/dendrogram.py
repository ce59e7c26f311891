"""A truncated dendrogram: the last merges of a tree, with earlier subtrees collapsed to leaves."""

from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.report.axes import AxisSpec, Frame, build_frame
from bregma.report.report_data import ReportData
from bregma.report.templating import shorten_text

_WIDTH, _HEIGHT = 1060, 320
_MAX_LEAVES = 60


@dataclass(frozen=True)
class Branch:
    """A node, with the line up to its parent's height and across to it."""

    x: float
    y: float
    parent_x: float
    parent_y: float
    label: int | None
    """The cluster that holds all of the node, if one does."""
    is_inside_cluster: bool
    """Whether that cluster holds the parent too."""
    caption: str | None
    """Only leaves have one."""


@dataclass(frozen=True)
class Dendrogram:
    frame: Frame
    branches: list[Branch]
    cut: float | None
    leaf_count: int
    is_complete: bool
    has_row_leaves: bool
    rotates_captions: bool
    """Whether the captions must be rotated to fit."""


def build_dendrogram(report: ReportData) -> Dendrogram | None:
    tree = report.result.get("tree")
    if tree is None or not len(tree["linkage"]):
        return None
    merges = np.asarray(tree["linkage"], np.float64)
    total_leaf_count, has_row_leaves = len(merges) + 1, tree["leaves"] == "rows"
    root, first_drawn_node = (
        2 * total_leaf_count - 2,
        max(2 * total_leaf_count - _MAX_LEAVES, total_leaf_count),
    )
    labels = (
        report.labels[report.retained_indices] if has_row_leaves else np.arange(total_leaf_count)
    )
    leaf_counts = np.bincount(labels)
    heights = dict(
        enumerate(
            _clamp_infinite_heights(merges[first_drawn_node - total_leaf_count :, 2]).tolist(),
            first_drawn_node,
        )
    )

    x_positions: dict[int, float] = {}
    parents: dict[int, int] = {}
    node_labels: dict[int, int | None] = {}
    leaves: list[int] = []

    def visit_node(node: int) -> None:
        if node < first_drawn_node:
            x_positions[node] = len(leaves)
            leaves.append(node)
            # Clusters are subtrees, so the smaller of node and cluster lies inside the other.
            label = int(labels[_find_descendant_leaf(node, merges)])
            node_labels[node] = label if _count_leaves(node, merges) <= leaf_counts[label] else None
            return
        left, right = map(int, merges[node - total_leaf_count, :2])
        for child in (left, right):
            parents[child] = node
            visit_node(child)
        x_positions[node] = (x_positions[left] + x_positions[right]) / 2
        node_labels[node] = node_labels[left] if node_labels[left] == node_labels[right] else None

    def format_caption(leaf: int) -> str:
        if leaf >= total_leaf_count:
            return f"({_count_leaves(leaf, merges):,})"
        return shorten_text(report.get_row_name(leaf), 18) if has_row_leaves else str(leaf)

    visit_node(root)
    captions = {leaf: format_caption(leaf) for leaf in leaves}
    caption_width = 8 * max(map(len, captions.values()))
    rotates_captions = (caption_width + 8) * (len(leaves) + 1) > 0.85 * _WIDTH
    bottom_margin = 14 + caption_width if rotates_captions else 30
    x_spec = AxisSpec("", [-0.3, len(leaves) - 0.7], {})
    frame = build_frame(
        _WIDTH,
        _HEIGHT + bottom_margin,
        x_spec,
        AxisSpec("Height", [0, *heights.values()]),
        bottom_margin,
    )
    branches = [
        Branch(
            *(
                frame.x.map_to_pixels(x_positions[node]),
                frame.y.map_to_pixels(heights.get(node, 0)),
            ),
            *(frame.x.map_to_pixels(x_positions[parent]), frame.y.map_to_pixels(heights[parent])),
            node_labels[node],
            node_labels[parent] is not None,
            captions.get(node),
        )
        for node, parent in parents.items()
    ]
    heights_below_cut = [
        height for node, height in heights.items() if node_labels[node] is not None
    ]
    heights_above_cut = [height for node, height in heights.items() if node_labels[node] is None]
    has_cut_line = bool(heights_below_cut and heights_above_cut) and max(heights_below_cut) < min(
        heights_above_cut
    )
    cut = (
        frame.y.map_to_pixels(max(heights_below_cut) / 2 + min(heights_above_cut) / 2)
        if has_cut_line
        else None
    )
    return Dendrogram(
        frame,
        branches,
        cut,
        len(leaves),
        len(leaves) == total_leaf_count,
        has_row_leaves,
        rotates_captions,
    )


def _clamp_infinite_heights(heights: FloatArray) -> FloatArray:
    """Replace each infinite height by the maximum finite one."""
    is_finite = np.isfinite(heights)
    return np.where(is_finite, heights, heights[is_finite].max(initial=0))


def _count_leaves(node: int, merges: FloatArray) -> int:
    return 1 if node <= len(merges) else int(merges[node - len(merges) - 1, 3])


def _find_descendant_leaf(node: int, merges: FloatArray) -> int:
    """Return a leaf under `node`. Descending to the smaller child takes at most log₂ n steps."""
    total_leaf_count = len(merges) + 1
    while node >= total_leaf_count:
        node = min(
            map(int, merges[node - total_leaf_count, :2]),
            key=lambda child: _count_leaves(child, merges),
        )
    return node
