"""JSON request bodies: an operation's options beside exactly one input.

These describe the bodies. The inputs themselves are parsed by `bregma.inputs`, which is faster.
"""

from typing import Annotated, Any

from pydantic import WithJsonSchema

from bregma.options.base import ClosedSchema, Double, Int64, Integers, Names, Vector
from bregma.options.operations import AssignOptions, ClusterOptions, CutOptions, EvaluateOptions
from bregma.options.stored_formats import TreeDocument

# As a list of types, since Go generators turn the equivalent anyOf into wrapper structs.
_ROW_SCHEMA = {
    "type": ["array", "number", "null"],
    "items": {"type": ["number", "null"], "format": "double"},
}
NumberOrRow = Annotated[list[Double | None] | Double | None, WithJsonSchema(_ROW_SCHEMA)]


class SparseMatrix(ClosedSchema):
    """Compressed sparse rows, as SciPy stores them."""

    indptr: Integers
    """Row i holds the entries from `indptr[i]` up to `indptr[i + 1]`."""
    indices: Integers
    """Each entry's column."""
    values: Vector
    n_columns: Int64


class RowInputs(ClosedSchema):
    """The inputs that hold rows."""

    data: list[NumberOrRow] | None = None
    """Rows of numbers, or a flat list as one column. null is a missing cell."""
    records: list[dict[str, Any]] | None = None
    """Rows as objects with named cells."""
    sparse: SparseMatrix | None = None
    fingerprints: Names | None = None
    """One hexadecimal string of packed bits per row."""


class Inputs(RowInputs):
    """Rows, or only the distances between them."""

    distances: Vector | None = None
    """The distance between each pair of rows, in SciPy's condensed order."""


class ClusterInputs(Inputs):
    """The inputs of `/cluster`."""

    source: str | None = None
    """Parquet files under the operator's source root: a relative path, directory or glob."""


class ClusterRequest(ClusterOptions, ClusterInputs):
    """Exactly one input, and any options."""


class EvaluateRequest(EvaluateOptions, Inputs):
    """Exactly one input, its labels, and any options."""


class AssignRequest(AssignOptions, RowInputs):
    """A model, and exactly one input."""


class CutRequest(CutOptions):
    """A tree, and exactly one of `k` and `height`."""

    tree: TreeDocument
    """What `/cluster` returned in `tree`."""
