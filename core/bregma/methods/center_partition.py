"""The partition for labels and centers that a method has already determined."""

from bregma.assignment.objective import Objective
from bregma.data.arrays import FloatArray, LabelArray, Rows, make_read_only
from bregma.distances.bregman_transform import Space
from bregma.distances.cluster_sums import LabeledRows
from bregma.methods.kmeans.fit import restore_centers
from bregma.results.partition import Fit, Partition


def build_center_partition(
    space: Space,
    objective: Objective,
    smoothed: Rows,
    clusters: LabeledRows,
    centers: FloatArray,
    precedence: LabelArray | None = None,
) -> Partition:
    """Return the partition of `clusters` about `centers`, of shape (k, d), both in `space`.

    `smoothed` holds the same rows before embedding. The centers need not be the clusters' means.
    With a `precedence` for ties, the model assigns to the nearest center, and has no prototypes.
    """
    labeled_input = LabeledRows(smoothed, clusters.weights, clusters.labels, clusters.k)
    losses = objective.compute_losses(clusters, centers)
    fit = Fit(space, objective, clusters, centers, losses, precedence)
    restored = make_read_only(restore_centers(fit, labeled_input))
    return Partition(make_read_only(clusters.labels), restored, labeled_input, fit)
