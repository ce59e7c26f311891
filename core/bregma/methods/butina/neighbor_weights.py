"""The total weight within a radius of each row, with a pruned search for fingerprints."""

import numpy as np

from bregma.data.arrays import FloatArray
from bregma.distances.pairwise import Pairs, RowPairs
from bregma.distances.pairwise_chunks import map_with_progress, partition_triangle_rows
from bregma.distances.pairwise_kernels import TERM_XOR_POPCOUNT
from bregma.neighbors.radius_search import RadiusSearch
from bregma.runtime.jit import kernel
from bregma.runtime.simd.intrinsics import round_up_to_multiple

# A tile's distances stay in the L2 cache.
_TILE_ROWS, _TILE_COLUMNS = 64, 1024


def sum_neighbor_weights(pairs: Pairs, weights: FloatArray, radius: float) -> FloatArray:
    """Sum the `weights` within `radius` of each row, its own included; shape (row_count,).

    Fingerprints with a ≤ b set bits have a Tanimoto similarity of at most a/b (Swamidass and Baldi
    2007). In order of bit count, each is therefore compared only with a band of earlier ones.
    """
    if not (isinstance(pairs, RowPairs) and pairs.distance.term == TERM_XOR_POPCOUNT):
        return RadiusSearch(pairs).sum_weights(radius, weights)
    bit_counts = np.bitwise_count(pairs.rows.view(np.uint64)).sum(axis=1, dtype=np.int64)
    order = np.argsort(bit_counts, kind="stable")
    bit_counts, sorted_weights = bit_counts[order], weights[order]
    pairs = pairs.select_rows(order)

    def sum_range(targets: range) -> FloatArray:
        sums, buffer = np.zeros(len(order)), np.empty(_TILE_ROWS * _TILE_COLUMNS)
        for start in targets[::_TILE_COLUMNS]:
            stop = min(start + _TILE_COLUMNS, targets.stop)
            # The added half bit covers rounding.
            band_stop = np.count_nonzero(bit_counts * (1 - radius) <= bit_counts[stop - 1] + 0.5)
            band_size = int(band_stop) - start
            # `fill_distances` starts at an aligned column and continues to the last row.
            column = round_up_to_multiple(band_size)
            band = np.resize(np.arange(start, band_stop), column)
            selection = pairs.select_rows(np.append(band, np.arange(start, stop)))
            width = round_up_to_multiple(stop - start)
            for offset in range(0, band_size, _TILE_ROWS):
                queries = np.arange(offset, min(offset + _TILE_ROWS, band_size))
                tile = buffer[: len(queries) * width].reshape(-1, width)
                selection.fill_distances(queries, column, tile)
                _add_tile(tile, start + offset, start, stop, float(radius), sorted_weights, sums)
        return sums

    weight_sums = weights.copy()
    for sums in map_with_progress(sum_range, partition_triangle_rows(len(order), max_ranges=16)):
        weight_sums[order] += sums
    return weight_sums


@kernel
def _add_tile(
    tile: FloatArray,
    first_row: int,
    start: int,
    stop: int,
    radius: float,
    weights: FloatArray,
    sums: FloatArray,
) -> None:
    """Add each neighboring pair below the diagonal to both `sums`.

    tile[i, j] is the distance between rows `first_row` + i and `start` + j, up to `stop`.
    """
    for row in range(first_row, first_row + len(tile)):
        distances, column_count = tile[row - first_row], min(stop, row) - start
        has_neighbor = False
        for column in range(column_count):  # This loop vectorizes, and most rows end with it.
            has_neighbor |= distances[column] <= radius
        for column in range(column_count if has_neighbor else 0):
            if distances[column] <= radius:
                sums[row] += weights[start + column]
                sums[start + column] += weights[row]
