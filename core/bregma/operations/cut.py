"""`/cut`: cut a tree that `/cluster` returned, at another k or height."""

import numpy as np

from bregma.inputs.request import Request
from bregma.limits import check_memory_limit
from bregma.operations.execution_plan import ExecutionPlan, OperationResult
from bregma.operations.tree_input import read_tree
from bregma.options.operations import CutOptions

_BYTES_PER_ROW = 200


def plan_cut(request: Request[CutOptions]) -> ExecutionPlan:
    """Read the tree, and return the plan for cutting it."""
    options, tree_input = request.options, read_tree(request.read_input(), request.limits)

    def cut_tree() -> OperationResult:
        leaf_labels = tree_input.tree.cut(options.k, height=options.height)
        labels, sizes = np.full(len(tree_input.is_leaf), -1, np.int32), np.bincount(leaf_labels)
        labels[tree_input.is_leaf] = leaf_labels
        return OperationResult({"k": len(sizes), "labels": labels, "sizes": sizes})

    return ExecutionPlan(
        check_memory_limit(_BYTES_PER_ROW * len(tree_input.is_leaf), request.limits), cut_tree
    )
