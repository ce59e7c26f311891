"""The state of a divisive tree while it grows: its leaves, and the splits that made them."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, IndexArray, LabelArray, Rows
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.distances.pairwise_chunks import map_with_progress
from bregma.metrics.center_scores import compute_cluster_means
from bregma.metrics.k_selection import KScore, score_k
from bregma.runtime.progress import suppress_progress, track_stage

type Splitter = Callable[[Rows, FloatArray, int], LabelArray]


@dataclass(frozen=True, order=True)
class Cluster:
    """Ordered by which is split next; ties go to the lowest row index."""

    priority: float
    first_row: int
    distortion: float = field(compare=False)
    members: IndexArray = field(compare=False)


class SplitRecord(NamedTuple):
    """The parent's distortion, and the first row of each child."""

    height: float
    first_rows: list[int]


class GrowingTree:
    """Only leaves hold row indices, so memory is linear in the row count at any depth."""

    def __init__(
        self,
        rows: Rows,
        weights: FloatArray,
        space: Space,
        splitter: Splitter,
        branches: int,
        by_size: bool,
    ) -> None:
        self._rows, self._weights, self._space = rows, weights, space
        self._splitter, self._branches, self._by_size = splitter, branches, by_size
        members = np.flatnonzero(weights)
        labels = np.zeros(len(members), np.int32)
        (self._root,) = self._build_clusters(members, self._take_rows(members), labels)
        self._queue = [self._root]
        self._prefetched_children: dict[int, list[Cluster]] = {}
        self.leaves = {self._root.first_row: self._root}
        self.splits: list[SplitRecord] = []

    def grow_to(self, k: int, height: float, check_k: Callable[[int], object] | None) -> None:
        """Split until there are `k` leaves, or none has a distortion above `height`."""
        while self._split_next_leaf(k, height):
            if check_k:
                check_k(len(self.leaves))

    def grow_and_score(self, last_k: int) -> tuple[KScore, ...]:
        """Grow to `last_k` leaves, or as many as the rows allow, and score each k from 1 up."""
        gains: list[float] = []  # gains[k - 1] is the distortion at k less that at k + 1.
        while split := self._split_next_leaf(last_k, 0.0):
            parent, children = split
            # A k that this split skips is reached by a split with fewer branches.
            alternatives = (self._split_cluster(parent, count) for count in range(2, len(children)))
            levels = [parent.distortion, *map(_sum_distortions, alternatives)]
            gains += [a - b for a, b in pairwise([*levels, _sum_distortions(children)])]
        # Summed from the largest k down, since subtracting gains from the total would cancel.
        final_distortion = _sum_distortions(list(self.leaves.values()))
        distortions = np.cumsum([final_distortion, *reversed(gains)])[::-1].tolist()
        row_count = max(float(self._weights.sum()), float(len(self._root.members)))
        return tuple(
            score_k(k, distortions[k - 1], self._root.distortion, row_count)
            for k in range(1, len(self.leaves) + 1)
        )

    def get_labels(self) -> LabelArray:
        """Return each row's index in `leaves`, with shape (row_count,); 0 for a weight of 0."""
        labels = np.zeros(len(self._weights), np.int32)
        for label, leaf in enumerate(self.leaves.values()):
            labels[leaf.members] = label
        return labels

    def prune_to(self, k: int) -> None:
        """Restore the leaves and splits that growing to `k` gives. The tree cannot grow again."""
        while len(self.leaves) > k:
            height, first_rows = self.splits.pop()
            members = np.concatenate([self.leaves.pop(row).members for row in first_rows])
            members.sort(kind="stable")  # Merges the sorted runs.
            parent = Cluster(0.0, min(first_rows), height, members)
            self.leaves[parent.first_row] = parent
            if len(self.leaves) < k:
                self._record_split(parent, self._split_cluster(parent, k - len(self.leaves) + 1))

    def _split_next_leaf(self, k: int, height: float) -> tuple[Cluster, list[Cluster]] | None:
        """The leaf that was split and its children, or `None` if growth is complete."""
        leaf_count = len(self.leaves)
        while self._queue and leaf_count < k:
            parent = heapq.heappop(self._queue)
            if parent.distortion <= height:
                continue
            with track_stage(*(np.log([leaf_count, leaf_count + 1]) / np.log(k))):
                children = self._get_children(parent, k - leaf_count, height)
            if len(children) > 1:
                self._record_split(parent, children)
                return parent, children
        return None

    def _get_children(self, parent: Cluster, max_new_leaves: int, height: float) -> list[Cluster]:
        prefetched = self._prefetched_children
        branches = min(self._branches, max_new_leaves + 1)
        if parent.first_row not in prefetched or branches < self._branches:
            # The next clusters in the queue are very likely to be split too: do so in parallel.
            candidates = sorted(self._queue[: min(15, max_new_leaves // (2 * branches))])
            batch = [parent]
            batch += [
                c for c in candidates if c.distortion > height and c.first_row not in prefetched
            ]
            results = map_with_progress(
                lambda cluster: self._split_cluster(cluster, branches), batch
            )
            prefetched.update(zip((cluster.first_row for cluster in batch), results, strict=True))
        return prefetched.pop(parent.first_row)

    def _record_split(self, parent: Cluster, children: list[Cluster]) -> None:
        self.splits.append(SplitRecord(parent.distortion, [child.first_row for child in children]))
        for child in children:  # One has the parent's first row, and so replaces it.
            self.leaves[child.first_row] = child
            heapq.heappush(self._queue, child)

    def _split_cluster(self, cluster: Cluster, branches: int) -> list[Cluster]:
        rows = self._take_rows(cluster.members)
        with suppress_progress():
            labels = self._splitter(rows, self._weights[cluster.members], branches)
        return self._build_clusters(cluster.members, rows, labels)

    def _take_rows(self, members: IndexArray) -> Rows:
        rows = self._rows
        if len(members) == rows.shape[0]:
            return rows
        return rows.take(members, axis=0) if isinstance(rows, np.ndarray) else rows[members]

    def _build_clusters(self, members: IndexArray, rows: Rows, labels: LabelArray) -> list[Cluster]:
        objective = Objective(self._space.divergence, self._space.is_spherical)
        labeled_rows = LabeledRows(rows, self._weights[members], labels, int(labels.max()) + 1)
        means, total_weights = compute_cluster_means(labeled_rows, objective)
        losses = (
            objective.compute_losses(labeled_rows, objective.project(means))
            * self._space.loss_factor
        )
        parts = [members.compress(labels == label) for label in range(labeled_rows.k)]
        # The loss of a single row is rounding error, which must not make it a candidate to split.
        losses[[len(part) == 1 for part in parts]] = 0
        return [
            Cluster(-float(weight if self._by_size else loss), int(part[0]), float(loss), part)
            for part, weight, loss in zip(parts, total_weights, losses, strict=True)
        ]


def _sum_distortions(clusters: list[Cluster]) -> float:
    return sum(cluster.distortion for cluster in clusters)
