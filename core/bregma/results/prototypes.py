"""Labeled points that reproduce a clustering by the nearest-neighbor rule.

Rows are selected by a batched form of Hart's condensed nearest neighbor rule (1968).
"""

from dataclasses import dataclass

import numpy as np

from bregma.assignment.assignment_state import AssignmentState
from bregma.data.arrays import FloatArray, LabelArray, Rows, convert_to_dense, make_read_only
from bregma.distances.divergences import Divergence


@dataclass(frozen=True)
class Prototypes:
    """A row gets `labels[j]` of the nearest `points[j]`; a tie goes to the lowest j."""

    points: FloatArray
    labels: LabelArray


def find_nearest(
    rows: Rows, points: FloatArray, divergence: Divergence
) -> tuple[LabelArray, FloatArray]:
    """Return the index of each row's nearest point, and the divergence from the row to it."""
    points = np.array(points, np.float64, order="C")
    shard = AssignmentState(rows, np.ones(rows.shape[0]), divergence, is_reused=False)
    shard.assign(points)
    return shard.labeled_rows.labels, shard.compute_divergences(points)


def select_prototypes(
    rows: Rows, labels: LabelArray, centers: FloatArray, divergence: Divergence
) -> Prototypes | None:
    """Add rows to `centers`, which are in label order, until every row is assigned its label.

    Return `None` if `centers` suffice. Equal rows with different labels get one of those labels.
    """
    k = len(centers)
    points, point_labels = centers, np.arange(k, dtype=np.int32)
    is_selected = np.zeros(len(labels), np.bool_)
    nearest, distances = find_nearest(rows, points, divergence)
    is_exact = True
    while True:
        # `points` holds the selected rows before the centers, so that a row wins a tie with one.
        row_count = len(points) - k
        is_fixed = is_selected | ((distances == 0) & (nearest < row_count))
        mislabeled = np.flatnonzero((point_labels[nearest] != labels) & ~is_fixed)
        if not len(mislabeled):
            if is_exact:
                return (
                    Prototypes(make_read_only(points), make_read_only(point_labels))
                    if row_count
                    else None
                )
            # The incremental updates below may resolve near ties differently from `assign`.
            (nearest, distances), is_exact = find_nearest(rows, points, divergence), True
            continue
        # One row for each pair of a point and a label, since it often corrects the pair's others.
        mislabeled = mislabeled[np.argsort(-distances[mislabeled], kind="stable")]
        pairs = nearest[mislabeled].astype(np.int64) * k + labels[mislabeled]
        added = mislabeled[np.unique(pairs, return_index=True)[1]]
        is_selected[added], added_points = True, convert_to_dense(rows[added])
        points = np.vstack([points[:row_count], added_points, centers])
        point_labels = np.insert(point_labels, row_count, labels[added])
        added_nearest, added_distances = find_nearest(rows, added_points, divergence)
        is_center = nearest >= row_count
        is_nearer = np.where(is_center, added_distances <= distances, added_distances < distances)
        nearest[is_center] += len(added)
        nearest[is_nearer] = row_count + added_nearest[is_nearer]
        distances, is_exact = np.minimum(distances, added_distances), False
