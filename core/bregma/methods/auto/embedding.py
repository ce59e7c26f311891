"""Clustering of high-dimensional rows on a layout of their neighbor graph."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bregma.methods.auto.basin_validation import merge_unseparated_basins
from bregma.methods.auto.layout_basins import find_layout_basins
from bregma.methods.auto.principal_components import fit_projection
from bregma.neighbors.graph_layout import compute_graph_layout
from bregma.neighbors.k_nearest import build_euclidean_pairs, find_k_nearest

_MIN_ROW_COUNT = 60
_MIN_COLUMN_COUNT = 8
_MIN_INTRINSIC_DIMENSION = 5
_MAX_NEIGHBOR_COUNT = 15


@dataclass(frozen=True)
class EmbeddedClusters:
    """Clusters of rows, and the layout on which they were found."""

    labels: NDArray[np.int64]
    """Shape (row_count,), consecutive from 0; all 0 if no clusters are separated."""
    positions: NDArray[np.float64]
    """The layout, of shape (row_count, 2)."""


def should_embed_rows(rows: NDArray[np.floating], seed: int = 0) -> bool:
    """Decide whether distinct `rows`, of shape (row_count, column_count), need a layout.

    They do at a high intrinsic dimension (Levina and Bickel 2004, median over a sample), where
    neighbor distances vary too little to show density. At a low one, a layout cuts curves.
    """
    if len(rows) < _MIN_ROW_COUNT or rows.shape[1] < _MIN_COLUMN_COUNT:
        return False
    indices = np.random.default_rng(seed).choice(len(rows), min(len(rows), 1000), replace=False)
    sample = rows[indices]
    # The nearest row is the query itself, and the next 10 give the estimate.
    distances = np.sort([np.linalg.norm(sample - row, axis=1) for row in sample[:64]])[:, 1:11]
    log_distances = np.log(np.maximum(distances, np.finfo(np.float64).tiny))
    inverse_dimensions = log_distances[:, -1] - log_distances[:, :-1].mean(axis=1)
    return bool(np.median(inverse_dimensions) * _MIN_INTRINSIC_DIMENSION < 1)


def cluster_embedded_rows(rows: NDArray[np.floating], seed: int = 0) -> EmbeddedClusters:
    """Cluster distinct `rows`, of shape (row_count, column_count), both at least 2.

    The density basins of a neighbor-graph layout propose clusters, and those that the principal
    components do not separate are merged. The neighbor search is quadratic in row_count.
    """
    components = fit_projection(rows, seed).project_rows(rows, np.arange(len(rows)))
    # A cluster needs more rows than each row has neighbors, so small inputs use fewer.
    neighbor_count = min(_MAX_NEIGHBOR_COUNT, math.isqrt(len(rows)))
    neighbors = find_k_nearest(
        build_euclidean_pairs(components.astype(np.float64)), neighbor_count + 1
    ).indices[:, 1:]
    positions = compute_graph_layout(neighbors, seed, components[:, :2])
    labels = merge_unseparated_basins(components, neighbors, find_layout_basins(positions))
    return EmbeddedClusters(labels, positions)
