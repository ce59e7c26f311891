"""A tree with one cut of it, as `merge_tree` and `split_tree` return them."""

from dataclasses import dataclass, replace

import numpy as np

from bregma.data.arrays import IndexArray, LabelArray, make_read_only
from bregma.errors import Notice
from bregma.metrics.k_selection import ClusterTendency, KScore
from bregma.results.partition import Partition
from bregma.results.tree import Tree


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A dendrogram and one cut of it.

    Attributes
    ----------
    tree : Tree
        The dendrogram.
    labels : ndarray of shape (row_count,)
        Each row's cluster in the cut, from 0 to k - 1.
    partition : Partition or None
        The cut's centers and metrics. None for precomputed distances.
    distance : str
        The name of the distance.
    linkage : str or None
        The linkage criterion. None for a divisive tree.
    k_scores : tuple of KScore
        The score of each candidate, if k was selected automatically.
    cluster_tendency : ClusterTendency or None
        The evidence for more than one cluster, if k was selected automatically.
    notices : tuple of Notice
        Warnings about the input or the result.
    """

    tree: Tree
    labels: LabelArray
    partition: Partition | None
    distance: str
    linkage: str | None = None
    k_scores: tuple[KScore, ...] = ()
    notices: tuple[Notice, ...] = ()
    cluster_tendency: ClusterTendency | None = None

    def __post_init__(self) -> None:
        if self.partition:
            method = "agglomerative" if self.linkage else "divisive"
            partition = replace(
                self.partition,
                method=method,
                k_scores=self.k_scores,
                notices=self.notices,
                cluster_tendency=self.cluster_tendency,
            )
            object.__setattr__(self, "partition", partition)

    @property
    def sizes(self) -> IndexArray:
        """The number of rows in each cluster, whatever their weights."""
        return make_read_only(np.bincount(self.labels))

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1
