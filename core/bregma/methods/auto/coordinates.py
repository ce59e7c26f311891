"""The coordinates in which partitions are proposed and compared."""

import numpy as np

from bregma.data.arrays import FloatArray

MAX_COLUMN_COUNT = 20
"""Wider rows are projected on principal components: each pair test factorizes a covariance."""


_MAX_SCALE_RATIO = 3
_OUTLIER_RADIUS = 10


def _measure_rounding_steps(sorted_columns: FloatArray) -> FloatArray:
    """Compute the median gap between the values of each column that has many ties; else 0."""
    gaps = np.diff(sorted_columns, axis=1)
    steps = np.zeros(len(gaps))
    for column in np.flatnonzero(np.count_nonzero(gaps, axis=1) < sorted_columns.shape[1] / 2):
        positive_gaps = np.sort(gaps[column][gaps[column] > 0])
        steps[column] = positive_gaps[(len(positive_gaps) - 1) // 2]
    return steps


def compute_coordinates(
    rows: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Center, dither and reduce `rows`, which are not all equal, to unit total variance.

    Return the coordinates, of shape (row_count, column_count), and their transpose for the
    candidates that have centers. That is standardized if the columns' units appear to differ.
    """
    row_count, columns = len(rows), rows.T.copy()
    sorted_columns = np.sort(columns)
    is_varying = sorted_columns[:, 0] < sorted_columns[:, -1]
    columns, sorted_columns = columns[is_varying], sorted_columns[is_varying]
    tail_count = row_count // 100
    extents = sorted_columns[:, -1] - sorted_columns[:, 0]
    core_extents = sorted_columns[:, -1 - tail_count] - sorted_columns[:, tail_count]
    unit = core_extents.max() or extents.max()
    # The space between the points of a lattice would be a density valley, so rounding is undone.
    steps = _measure_rounding_steps(sorted_columns) + 1e-7 * np.where(
        core_extents > 0, core_extents, extents
    )
    columns -= sorted_columns[:, row_count // 2, None]
    columns += steps[:, None] * (rng.random(columns.shape) - 0.5)
    columns /= unit
    if extents.max() > _OUTLIER_RADIUS * unit:  # Distant outliers would exhaust the precision.
        columns = _OUTLIER_RADIUS * np.arcsinh(columns / _OUTLIER_RADIUS)
    columns -= columns.mean(axis=1, keepdims=True)
    is_wide = len(columns) > MAX_COLUMN_COUNT
    if is_wide:
        axes = np.linalg.eigh(columns @ columns.T).eigenvectors
        columns = axes[:, -min(MAX_COLUMN_COUNT, row_count - 1) :].T @ columns
    deviations = columns.std(axis=1) + 1e-100
    normalized = columns / np.linalg.norm(deviations)
    has_mixed_units = not is_wide and deviations.max() > _MAX_SCALE_RATIO * deviations.min()
    return normalized.T.copy(), columns / deviations[:, None] if has_mixed_units else normalized
