"""Density basins of a graph layout."""

import numpy as np
import scipy
from numpy.typing import NDArray

# A layout's unit is its kernel's width, so one bandwidth suits every input.
_BANDWIDTH = 1 / 3
_CELLS_PER_BANDWIDTH = 2
_MAX_SADDLE_RATIO = 0.5


def find_layout_basins(positions: NDArray[np.float64]) -> NDArray[np.int64]:
    """Label `positions`, of shape (row_count, 2), by the modes of a binned Gaussian density.

    A mode is merged into a higher one if their saddle has over half of its density (persistence
    clustering, Chazal et al. 2013). Labels are consecutive from 0.
    """
    cell_size = _BANDWIDTH / _CELLS_PER_BANDWIDTH
    coordinates = ((positions - positions.min(axis=0)) / cell_size).astype(np.int64)
    height, width = coordinates.max(axis=0) + 1
    row_cells = coordinates[:, 0] * width + coordinates[:, 1]
    counts = np.bincount(row_cells, minlength=height * width).reshape(height, width)
    density = scipy.ndimage.gaussian_filter(
        counts.astype(np.float64), _CELLS_PER_BANDWIDTH, mode="constant"
    ).ravel()

    cells = np.arange(height * width)
    padded = np.pad(cells.reshape(height, width), 1, mode="edge")
    adjacent = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)
    modes = adjacent[cells, density[adjacent].argmax(axis=1)]
    while (modes[modes] != modes).any():
        modes = modes[modes]

    saddles = np.minimum(density[:, None], density[adjacent])
    is_boundary = (modes[:, None] < modes[adjacent]) & (saddles > 0)
    mode_pairs = modes[np.column_stack([is_boundary.nonzero()[0], adjacent[is_boundary]])]
    saddles = saddles[is_boundary]
    order = np.argsort(-saddles, kind="stable")
    occupied_modes, row_modes = np.unique(modes[row_cells], return_inverse=True)
    basins = scipy.cluster.hierarchy.DisjointSet(np.union1d(mode_pairs, occupied_modes).tolist())
    for (first, second), saddle in zip(mode_pairs[order].tolist(), saddles[order], strict=True):
        peaks = density[basins[first]], density[basins[second]]
        if saddle > _MAX_SADDLE_RATIO * min(peaks):
            basins.merge(first, second)
            density[basins[first]] = max(peaks)
    roots = np.array([basins[mode] for mode in occupied_modes.tolist()])
    return np.unique(roots, return_inverse=True)[1][row_modes]
