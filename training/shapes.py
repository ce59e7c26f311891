"""Planar clusters of arbitrary shape: points scattered about a polyline, the shape's skeleton."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bregma.data.arrays import FloatArray
from training.distributions import sample_log_uniform, sample_rotation

_VERTEX_COUNT = 60


@dataclass
class Shape:
    """Rows within about `half_width` of `skeleton`, typically `spacing` apart."""

    rows: FloatArray
    skeleton: FloatArray
    half_width: float
    spacing: float


def _sample_skeleton(rng: Generator, kind: str) -> FloatArray:
    steps = np.linspace(0, 1, _VERTEX_COUNT)
    if kind == "point":
        return np.outer(steps, [1e-3, 0])
    if kind == "arc":
        headings = steps * np.pi * rng.choice([0, 0, 1, 1.3, 2, 2, 2])
    elif kind == "curve":
        headings = rng.uniform(0.4, 1.7) * np.sin(steps * rng.uniform(3, 14) + rng.uniform(0, 6))
    elif kind == "polyline":
        turns = rng.choice([-1, 1], 6) * rng.choice([np.pi / 2, rng.uniform(1, 2.6)])
        headings = turns.cumsum()[(steps * rng.uniform(1.3, 5)).astype(int)]
    else:
        headings = rng.normal(0, 0.9, _VERTEX_COUNT).cumsum()
    vertices = np.column_stack([np.cos(headings), np.sin(headings)]).cumsum(axis=0)
    return (vertices - vertices.mean(axis=0)) / np.ptp(vertices, axis=0).max()


def _sample_positions(rng: Generator, row_count: int, is_regular: bool) -> FloatArray:
    positions = np.linspace(0, 1, row_count) if is_regular else rng.random(row_count)
    return positions ** rng.choice([1, 1, 1, rng.uniform(0.55, 1)])


def _fill_region(
    rng: Generator, skeleton: FloatArray, half_width: float, row_count: int, is_regular: bool
) -> tuple[FloatArray, float]:
    """Sample the neighborhood of `skeleton` uniformly; return the rows and their spacing."""
    metric = rng.choice(["euclidean", "chebyshev"])
    low, extent = skeleton.min(axis=0) - half_width, np.ptp(skeleton, axis=0) + 2 * half_width

    def select_inside(points: FloatArray) -> FloatArray:
        return points[cdist(points, skeleton[::2], metric).min(axis=1) < half_width]

    fraction = (len(select_inside(low + extent * rng.random((200, 2)))) + 1) / 200
    spacing = float(np.sqrt(fraction * extent.prod() / row_count))
    if is_regular:
        points = np.mgrid[0 : extent[0] : spacing, 0 : extent[1] : spacing].reshape(2, -1).T
        points = points + rng.normal(0, spacing * rng.choice([0.01, 0.15, 0.3]), points.shape)
    else:
        points = extent * rng.random((int(row_count / fraction), 2))
    rows = select_inside(low + points)
    if rng.random() < 0.2:  # A density gradient.
        heights = (rows - low)[:, 0] / extent[0]
        rows = rows[rng.random(len(rows)) < 1 - 0.75 * heights]
    return rows, spacing * (0.75 if is_regular else 1.15)


def _sample_shape(rng: Generator, kind: str, row_count: int, is_regular: bool) -> Shape:
    skeleton = _sample_skeleton(rng, kind)
    if kind != "walk" and rng.random() < 0.45:
        half_width = sample_log_uniform(rng, 0.07, 0.4 if kind == "point" else 0.2)
        rows, spacing = _fill_region(rng, skeleton, half_width, row_count, is_regular)
        return Shape(rows, skeleton, 1.05 * half_width, spacing)
    positions = _sample_positions(rng, row_count, is_regular) * (_VERTEX_COUNT - 1)
    rows = np.column_stack(
        [np.interp(positions, range(_VERTEX_COUNT), axis) for axis in skeleton.T]
    )
    length = np.linalg.norm(np.diff(skeleton, axis=0), axis=1).sum()
    deviation = sample_log_uniform(rng, *((0.015, 0.2) if kind == "point" else (0.002, 0.06)))
    if kind == "walk":  # Consecutive rows are correlated, so the density has many local maxima.
        deviation = sample_log_uniform(rng, 0.01, 0.04)
        path = rng.normal(size=rows.shape).cumsum(axis=0) * sample_log_uniform(rng, 0.1, 0.5)
        rows = rows[positions.argsort()] + 1.5 * deviation * np.sin(path)
        rows += rng.normal(0, deviation * rng.uniform(0.05, 0.6), rows.shape)
    else:
        rows += rng.normal(0, deviation, rows.shape)
    area = 4 * deviation * (length + 3 * deviation)
    spacing = max(np.sqrt(area / row_count), (0.8 if is_regular else 2.2) * length / row_count)
    return Shape(rows, skeleton, 1.8 * deviation, spacing)


def _place_shape(rng: Generator, shape: Shape, placed: list[Shape], gap: float) -> None:
    """Move `shape` away from a placed one until it is `gap` spacings from all of them."""
    obstacles = np.vstack([other.skeleton for other in placed])
    margins = [
        shape.half_width + other.half_width + gap * (shape.spacing + other.spacing) / 2
        for other in placed
    ]
    vertex_margins = np.repeat(margins, _VERTEX_COUNT)
    offset = placed[rng.integers(len(placed))].skeleton.mean(axis=0)
    direction = sample_rotation(rng, 2)[0]
    while (overlap := (vertex_margins - cdist(shape.skeleton[::2] + offset, obstacles)).max()) > 0:
        offset = offset + direction * (overlap + 0.01)
    shape.rows += offset
    shape.skeleton += offset


def sample_shapes(rng: Generator, row_count: int) -> list[FloatArray]:
    """Sample 1 to 9 curves, regions and blobs that lie close together, or within each other."""
    k = min(int(sample_log_uniform(rng, 1.7, 10)), max(2, row_count // 45))
    kinds = ["point", "arc", "curve", "polyline", "walk"]
    probabilities = rng.dirichlet([0.8, 0.7, 0.35, 0.4, 0.15])
    gap, is_regular = sample_log_uniform(rng, 1.1, 9), rng.random() < 0.22
    has_equal_density, is_aligned = rng.random(2) < 0.4
    placed: list[Shape] = []
    for fraction in rng.dirichlet(np.full(k, rng.choice([2, 10]))):
        size = max(25, int(fraction * row_count))
        shape = _sample_shape(rng, rng.choice(kinds, p=probabilities), size, is_regular)
        if len(shape.rows) < 10:
            continue
        scale = rng.lognormal(0, 0.5)
        if placed and has_equal_density:
            scale = placed[0].spacing / shape.spacing * rng.lognormal(0, 0.15)
        transform = scale * (np.eye(2) if is_aligned else sample_rotation(rng, 2))
        shape = Shape(
            shape.rows @ transform,
            shape.skeleton @ transform,
            shape.half_width * scale,
            shape.spacing * scale,
        )
        if placed:
            _place_shape(rng, shape, placed, gap * rng.uniform(1, 1.5))
        placed.append(shape)
    return [shape.rows for shape in placed] or sample_shapes(rng, row_count)


def sample_tiles(rng: Generator, row_count: int) -> list[FloatArray]:
    """Sample uniform regions that fill a square but for narrow channels along their boundaries."""
    k = min(int(sample_log_uniform(rng, 2, 10)), max(2, row_count // 120))
    points = rng.random((2 * row_count, 2))
    segments = rng.random((k + 2, 1, 2)) + np.linspace(-0.3, 0.3, 8)[:, None] * rng.normal(
        0, 0.6, (k + 2, 1, 2)
    )
    distances = cdist(segments.reshape(-1, 2), points, rng.choice(["euclidean", "chebyshev"]))
    distances = distances.reshape(k + 2, 8, -1).min(axis=1)
    nearest, second_nearest = np.sort(distances, axis=0)[:2]
    densities = np.exp(-rng.uniform(0, rng.choice([0, 1.2]), k + 2))
    labels = distances.argmin(axis=0)
    gap = sample_log_uniform(rng, 2, 4.5) / np.sqrt(len(points) * densities.mean())
    is_retained = (second_nearest - nearest > gap) & (nearest < rng.uniform(0.08, 0.4))
    is_retained &= rng.random(len(points)) < densities[labels]
    clusters = []
    for index in range(k):
        rows = points[is_retained & (labels == index)]
        if len(rows) >= 30:  # Crossing segments cut a region in two; only its largest part is kept.
            pairs = KDTree(rows).query_pairs(
                max(gap, 2.2 / np.sqrt(len(points) * densities[index])), output_type="ndarray"
            )
            parts = connected_components(
                coo_array((np.ones(len(pairs)), pairs.T), (len(rows),) * 2)
            )[1]
            clusters.append(rows[parts == np.bincount(parts).argmax()])
    return [rows for rows in clusters if len(rows) >= 30] or sample_tiles(rng, row_count)


def sample_interleaved(rng: Generator, row_count: int) -> list[FloatArray]:
    """Sample concentric shells, spiral arms, interlocked arcs or parallel waves, 1 apart."""
    kind, k = (
        rng.choice(["shells", "spirals", "spirals", "arcs", "waves"]),
        rng.choice([2, 2, 2, 3, 3, 4, 5]),
    )
    size, is_regular = max(row_count // k, 50), rng.random() < 0.25
    # The curves are short enough that chance gaps along them are rarely as wide as their distance.
    length = min(size / sample_log_uniform(rng, 2.5 if is_regular else 5.5, 45), 100)
    deviation = min(sample_log_uniform(rng, 0.005, 0.4), 0.21, 0.03 * np.sqrt(size / length))
    column_count, clusters = 2 + (kind == "shells" and size > 250 and rng.random() < 0.4), []
    thinning = rng.choice([1, 2])  # With 2, spiral arms are uniform in angle.
    has_core, amplitude = rng.random() < 0.5, rng.uniform(0, 1)
    for index in range(2 if kind == "arcs" else k):
        positions = _sample_positions(rng, size, is_regular)
        if kind == "shells":
            rows = rng.normal(size=(size, column_count))
            if index == 0 and has_core:
                rows *= 0.05 + 0.1 * amplitude
            else:
                rows *= (index + (not has_core)) / np.linalg.norm(rows, axis=1, keepdims=True)
        elif kind == "spirals":
            angles = np.sqrt(4 + positions**thinning * length * 4 * np.pi / k)
            points = angles * k / (2 * np.pi) * np.exp(1j * (angles + 2 * np.pi * index / k))
            rows = np.column_stack([points.real, points.imag])
        elif kind == "arcs":
            points = (2 * np.exp(1j * np.pi * positions) - 1 - 0.5j - 0.5j * amplitude) * (
                -1
            ) ** index
            rows = np.column_stack([points.real, points.imag])
            rows = rows[: int(size * (1 - index * rng.uniform(0, 0.6)))] if not is_regular else rows
        else:
            heights = 2 * amplitude * np.sin(positions * length / 2) + index * np.hypot(
                1, amplitude
            )
            rows = np.column_stack([positions * length, heights])
        clusters.append(rows + rng.normal(0, deviation, rows.shape))
    return clusters
