"""Clustering under Bregman divergences: arrays and tables in, labels and models out.

Names load on first use, so that importing `bregma.options` does not import NumPy or numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bregma.api import cluster
    from bregma.data.formats import Condensed, Fingerprints
    from bregma.errors import InputError, Notice
    from bregma.evaluation import Evaluation, evaluate, pair_scores
    from bregma.methods.agglomerative.fit import merge_tree
    from bregma.methods.divisive.fit import split_tree
    from bregma.methods.kmeans.fit import k_means
    from bregma.metrics.agreement import Agreement
    from bregma.metrics.pairwise import PairScores
    from bregma.operations.clustering import Clustering
    from bregma.quantization.plan import CodebookPlan, plan_codebook
    from bregma.results.hierarchy import Hierarchy
    from bregma.results.model import Model
    from bregma.results.partition import Partition
    from bregma.results.predictor import Assignment
    from bregma.results.tree import Tree
    from bregma.runtime.progress import watch_progress
    from bregma.runtime.threads import limit_threads

__version__ = "0.1.0"

__all__ = [
    "Agreement",
    "Assignment",
    "Clustering",
    "CodebookPlan",
    "Condensed",
    "Evaluation",
    "Fingerprints",
    "Hierarchy",
    "InputError",
    "Model",
    "Notice",
    "PairScores",
    "Partition",
    "Tree",
    "cluster",
    "evaluate",
    "k_means",
    "limit_threads",
    "merge_tree",
    "pair_scores",
    "plan_codebook",
    "split_tree",
    "watch_progress",
]

_EXPORTS = {
    "bregma.api": ["cluster"],
    "bregma.data.formats": ["Condensed", "Fingerprints"],
    "bregma.errors": ["InputError", "Notice"],
    "bregma.evaluation": ["Evaluation", "evaluate", "pair_scores"],
    "bregma.methods.agglomerative.fit": ["merge_tree"],
    "bregma.methods.divisive.fit": ["split_tree"],
    "bregma.methods.kmeans.fit": ["k_means"],
    "bregma.metrics.agreement": ["Agreement"],
    "bregma.metrics.pairwise": ["PairScores"],
    "bregma.operations.clustering": ["Clustering"],
    "bregma.quantization.plan": ["CodebookPlan", "plan_codebook"],
    "bregma.results.hierarchy": ["Hierarchy"],
    "bregma.results.model": ["Model"],
    "bregma.results.partition": ["Partition"],
    "bregma.results.predictor": ["Assignment"],
    "bregma.results.tree": ["Tree"],
    "bregma.runtime.progress": ["watch_progress"],
    "bregma.runtime.threads": ["limit_threads"],
}


def __getattr__(name: str) -> object:
    for module_name, names in _EXPORTS.items():
        if name in names:
            globals()[name] = value = getattr(import_module(module_name), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
