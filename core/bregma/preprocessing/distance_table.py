"""Recognition of a square table that holds the distances between its rows."""

from collections.abc import Sequence

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.data.formats import Condensed
from bregma.errors import Notice
from bregma.options.common import DistanceOptions, ScoringOptions
from bregma.options.methods import METHODS
from bregma.preprocessing.features import FeatureOrigin, Features
from bregma.tables.table import Column, Table

_MIN_ROW_COUNT = 4
# Distances that were computed in float32, or rounded one at a time, are not exactly symmetric.
_RELATIVE_TOLERANCE = 1e-3
# These options treat the columns as features.
_FEATURE_OPTIONS = frozenset(
    {"columns", "ignore_columns", "categorical", "distance", "initial_centers", "transpose"}
    | {"weight_column", "label_column", "reference_column", "model"}
)


def read_distance_table(table: Table, options: DistanceOptions) -> Features | None:
    """Return the condensed distances in `table`, or None if it is a table of features.

    A distance table has one column per row, after an optional column of ids. It is symmetric or
    triangular, with a zero diagonal.
    """
    id_column_count = len(table.columns) - table.row_count
    if id_column_count not in (0, 1) or table.row_count < _MIN_ROW_COUNT:
        return None
    distance_columns = table.columns[id_column_count:]
    if not _accepts_distances(options) or not all(map(_may_hold_distances, distance_columns)):
        return None
    if (distances := _condense_columns(distance_columns)) is None:
        return None
    ids = table.columns[0].expand_rows(table.row_count).to_text() if id_column_count else None
    id_name = table.columns[0].name if id_column_count else None
    origin = FeatureOrigin(
        columns=[],
        positions=[],
        ignored={id_name: "It identifies the rows, and is returned in ids."} if id_name else {},
        id_column=id_name,
        ids=None if ids is None else ids.to_pylist,
        describe_line=lambda row: "",
        id_byte_count=0 if ids is None else ids.nbytes,
    )
    message = (
        "The table is square and symmetric with a zero diagonal, so it was read as the distances "
        "between its rows. Set distance to use its columns as features instead."
    )
    # The matrix decides where the data starts, so notices about a guessed header do not apply.
    notices = [Notice("distance_matrix", message)]
    return Features(Condensed(distances), table.row_count, 0, origin=origin, notices=notices)


def _accepts_distances(options: DistanceOptions) -> bool:
    method = getattr(options, "method", None)
    return (
        isinstance(options, ScoringOptions)
        and _FEATURE_OPTIONS.isdisjoint(options.get_set_names())
        and options.scale in ("auto", "none")
        and "model" not in (getattr(options, "include", None) or ())
        and (method is None or "distances" in METHODS[method].spec.input_formats)
    )


def _may_hold_distances(column: Column) -> bool:
    is_parsed = column.is_unparsable is None and column.ambiguous_cell is None
    return is_parsed and column.row_indices is None and not column.is_vector


def _condense_columns(columns: Sequence[Column]) -> FloatArray | None:
    """Return the upper triangle of the (n, n) matrix of `columns`, or None if not distances."""
    row_count = len(columns)
    for index, column in enumerate(columns[:_MIN_ROW_COUNT]):
        # Most tables fail this check, before the matrix is built.
        if column.numbers is not None and abs(column.numbers[index].as_py() or 0) > 1e-2:
            return None
    matrix = np.full((row_count, row_count), np.nan)
    for index, column in enumerate(columns):
        if column.numbers is not None:
            matrix[index] = column.to_floats()
    is_upper = ~np.tri(row_count, dtype=np.bool_)
    upper, lower = matrix[is_upper], matrix.T[is_upper]
    if not np.nan_to_num(upper).any():
        upper = lower
    elif not np.nan_to_num(lower).any():
        lower = upper
    if not (np.isfinite(upper).all() and upper.min() >= 0):
        return None
    tolerance = _RELATIVE_TOLERANCE * upper.max()
    is_symmetric = (np.abs(upper - lower) <= tolerance).all()
    has_zero_diagonal = not (np.abs(matrix.diagonal()) > tolerance).any()
    # An adjacency matrix is also symmetric, but it is binary or mostly zero.
    is_adjacency = 2 * np.count_nonzero(upper) <= len(upper) or np.isin(upper, (0, 1)).all()
    return (upper + lower) / 2 if is_symmetric and has_zero_diagonal and not is_adjacency else None
