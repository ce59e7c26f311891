"""A dendrogram in SciPy's linkage format: validation, cuts and export."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bregma.data.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    LabelArray,
    convert_to_floats,
    make_read_only,
)
from bregma.data.leaf_order import LeafOrder, compute_leaf_order
from bregma.errors import InputError
from bregma.results.partition import number_clusters_by_size

type Leaves = Literal["rows", "clusters"]

# Unquoted, an underscore would be read as a space.
_UNQUOTED_NAME = re.compile(r"[A-Za-z0-9.+-]+")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


@dataclass(frozen=True, eq=False)
class Tree:
    """A binary tree over n leaves. No method recurses, so it may have any depth.

    Attributes
    ----------
    leaves : {"rows", "clusters"}
        What each leaf represents.
    """

    _linkage: FloatArray
    leaves: Leaves = "rows"
    _edges: tuple[IndexArray, IndexArray, FloatArray] | None = field(default=None, repr=False)

    @classmethod
    def from_linkage(cls, linkage: ArrayLike, leaves: Leaves = "rows") -> Tree:
        """Build a tree from a linkage matrix, after validating it.

        Parameters
        ----------
        linkage : array-like of shape (n - 1, 4)
            A linkage matrix in SciPy's format. An empty one gives a single leaf.
        leaves : {"rows", "clusters"}, default "rows"
            What each leaf represents.
        """
        matrix = convert_to_floats(linkage, "linkage").copy()
        if matrix.shape == (0,):
            matrix = matrix.reshape(0, 4)
        _check_linkage(matrix)
        return cls(matrix, leaves)

    @property
    def linkage(self) -> FloatArray:
        """The linkage matrix. Row i creates node n + i: [left, right, height, leaf count]."""
        return make_read_only(self._linkage)

    @property
    def n_leaves(self) -> int:
        return len(self._linkage) + 1

    @cached_property
    def _leaf_order(self) -> LeafOrder:
        return compute_leaf_order(self._linkage)

    def cut(self, k: int | None = None, *, height: float | None = None) -> LabelArray:
        """Cut the tree into flat clusters, by exactly one of `k` and `height`.

        Parameters
        ----------
        k : int, optional
            Undo the last k - 1 merges. This gives exactly k clusters, even if heights tie or
            decrease.
        height : float, optional
            Make a cluster of each maximal subtree whose merges are all at or below this height.

        Returns
        -------
        ndarray of shape (n,)
            Each leaf's label. Clusters are numbered by descending size, then by earliest leaf.
        """
        check_cut(k, height, self.n_leaves)
        if k is not None:
            boundaries = self._leaf_order.boundaries[self.n_leaves - k :]
        elif height is not None:
            boundaries = self._leaf_order.boundaries[self._leaf_order.max_heights > height]
        else:
            raise InputError("bad_option", "A cut needs k or height.")
        run_lengths: IndexArray = np.diff(
            np.concatenate([[0], np.sort(boundaries), [self.n_leaves]])
        )
        labels = np.empty(self.n_leaves, np.int32)
        labels[self._leaf_order.leaves] = np.arange(len(run_lengths), dtype=np.int32).repeat(
            run_lengths
        )
        return number_clusters_by_size(labels, len(run_lengths)).take(labels)

    def leaf_order(self) -> IndexArray:
        """Return the leaf indices from left to right in the dendrogram, with shape (n,)."""
        return make_read_only(self._leaf_order.leaves)

    def spanning_tree(self) -> FloatArray:
        """Return the edge [row, row, length] of each single-linkage merge, in shape (n - 1, 3)."""
        if self._edges is None:
            raise InputError("bad_option", "Only single linkage has a spanning_tree.")
        a, b, lengths = self._edges
        return np.column_stack([np.minimum(a, b), np.maximum(a, b), lengths])

    def newick(self, names: Sequence[object] | None = None) -> str:
        """Format the tree as Newick text. A branch's length is the difference of its end heights.

        Parameters
        ----------
        names : sequence of length n, optional
            The leaf names. By default, their indices.
        """
        leaf_count = self.n_leaves
        if names is not None and len(names) != leaf_count:
            raise InputError(
                "bad_option", f"names must have length {leaf_count}; got {len(names)}."
            )
        children = self._linkage[:, :2].astype(np.int64)
        heights = np.concatenate([np.zeros(leaf_count), self._linkage[:, 2]])
        branch_lengths = (self._linkage[:, 2:3] - heights[children]).tolist()
        lefts, rights = children.T.tolist()
        parts: list[str] = []
        pending: list[int | str] = [";", 2 * leaf_count - 2]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                parts.append(item)
            elif item < leaf_count:
                parts.append(str(item) if names is None else _quote_name(str(names[item])))
            else:
                merge = item - leaf_count
                left_length, right_length = branch_lengths[merge]
                pending += (
                    f":{right_length!r})",
                    rights[merge],
                    f":{left_length!r},",
                    lefts[merge],
                    "(",
                )
        return "".join(parts)


def check_cut(k: int | None, height: float | None, max_k: int, item_name: str = "leaves") -> None:
    """Raise if `k` or `height` is invalid, or both are set. Both may be None."""
    if k is not None and height is not None:
        raise InputError("bad_option", "Give k or height, not both.")
    if height is not None and not height >= 0:
        raise InputError("bad_option", f"height must be 0 or more, not {height:g}.")
    if k is not None and (not isinstance(k, int | np.integer) or k < 1):
        raise InputError("bad_option", f"k must be a positive integer, not {k}.")
    if k is not None and k > max_k:
        raise InputError("too_few_rows", f"k is {k}, but the number of {item_name} is {max_k}.")


def _quote_name(name: str) -> str:
    if _UNQUOTED_NAME.fullmatch(name):
        return name
    return "'" + _UNPRINTABLE.sub(" ", name).replace("'", "''") + "'"


def _check_linkage(matrix: FloatArray) -> None:
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise InputError("bad_tree", f"linkage must be rows of 4 numbers, not {matrix.shape}.")

    def check_rule(is_valid: BoolArray, rule: str) -> None:
        if not is_valid.all():
            row = np.argmin(is_valid.reshape(-1, len(matrix)).all(axis=0))
            raise InputError("bad_tree", f"In row {row} of the linkage, {rule}.")

    leaf_count, columns = len(matrix) + 1, matrix.T.copy()  # NumPy is slow on narrow rows.
    child_nodes, heights, counts = columns[:2], columns[2], columns[3]
    check_rule(np.isfinite(columns), "every number must be finite")
    check_rule(heights >= 0, "the height must be 0 or more")
    parent_nodes = np.arange(leaf_count, leaf_count + len(matrix), dtype=np.float64)
    is_defined = (
        (child_nodes == np.floor(child_nodes)) & (child_nodes >= 0) & (child_nodes < parent_nodes)
    )
    check_rule(is_defined, "both nodes must be leaves or come from earlier rows")
    children = child_nodes.astype(np.int64)
    is_used_once = np.bincount(children.ravel()) == 1
    check_rule(is_used_once[children], "a node is joined that is also joined elsewhere")
    sizes = np.concatenate([np.ones(leaf_count), counts])[children]
    with np.errstate(over="ignore"):
        check_rule(counts == sizes[0] + sizes[1], "the count must be that of its leaves")
