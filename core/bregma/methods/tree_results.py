"""The response fields and extras of a method that builds a tree."""

from typing import Any

import numpy as np

from bregma.methods.interface import FitRequest, FitResult
from bregma.results.hierarchy import Hierarchy


def describe_hierarchy(hierarchy: Hierarchy, request: FitRequest) -> FitResult:
    """Return the result for `hierarchy`, with rows numbered as in the input."""
    data, tree = request.data, hierarchy.tree
    has_row_leaves = tree.leaves == "rows"
    document: dict[str, Any] = {"leaves": tree.leaves, "linkage": tree.linkage}
    if has_row_leaves and data.retained_indices is not None:
        document["skipped_rows"] = np.delete(
            np.arange(data.features.row_count), data.retained_indices
        )
    extras: dict[str, Any] = {}
    if request.includes("spanning_tree"):
        edges = tree.spanning_tree()
        endpoints = data.get_input_indices(edges[:, :2].astype(int))
        extras["spanning_tree"] = np.column_stack([endpoints, edges[:, 2]])
    if request.includes("leaf_order"):
        order = tree.leaf_order()
        extras["leaf_order"] = data.get_input_indices(order) if has_row_leaves else order
    if request.includes("newick"):
        row_indices = data.get_input_indices(np.arange(data.row_count)).tolist()
        ids = data.get_ids().get("ids")
        names = [ids[index] for index in row_indices] if ids else row_indices
        extras["newick"] = tree.newick(names if has_row_leaves else None)
    fields: dict[str, Any] = {"linkage": hierarchy.linkage} if hierarchy.linkage else {}
    return FitResult(
        hierarchy.labels,
        hierarchy.sizes,
        hierarchy.partition,
        fields | {"tree": document},
        extras,
        hierarchy.k_scores,
        hierarchy.notices,
        tree,
        cluster_tendency=hierarchy.cluster_tendency,
    )
