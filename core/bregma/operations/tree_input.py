"""Parsing of the tree in a `/cut` request."""

from dataclasses import dataclass

import numpy as np

from bregma.data.arrays import BoolArray
from bregma.errors import InputError, LimitError
from bregma.inputs.dense import read_dense, read_vector
from bregma.limits import Limits
from bregma.options.stored_formats import TreeDocument
from bregma.results.tree import Tree


@dataclass(frozen=True)
class TreeInput:
    tree: Tree
    is_leaf: BoolArray
    """For each row of the original input, whether it is in the tree."""


def read_tree(fields: object, limits: Limits) -> TreeInput:
    """Validate `fields` as a `TreeDocument`, and return its tree."""
    if not isinstance(fields, dict) or fields.keys() - TreeDocument.model_fields.keys():
        raise _build_error(f"tree is an object with {', '.join(TreeDocument.model_fields)}.")
    leaves = fields.get("leaves", "rows")
    if leaves not in ("rows", "clusters"):
        raise _build_error("tree.leaves is rows or clusters.")
    try:
        linkage = read_dense(fields.get("linkage"), limits).values
    except LimitError:
        raise
    except InputError as error:
        raise _build_error("tree.linkage must be rows of 4 numbers.", error.row) from None
    tree = Tree.from_linkage(linkage if len(linkage) else [], leaves)
    skipped_rows = read_vector(fields.get("skipped_rows") or [], "tree.skipped_rows")
    is_leaf = ~np.isin(np.arange(tree.n_leaves + len(skipped_rows)), skipped_rows)
    if is_leaf.sum() != tree.n_leaves:
        raise _build_error(
            f"tree.skipped_rows must be distinct rows from 0 to {len(is_leaf) - 1:,}."
        )
    return TreeInput(tree, is_leaf)


def _build_error(detail: str, row: int | None = None) -> InputError:
    return InputError("bad_tree", detail, row)
