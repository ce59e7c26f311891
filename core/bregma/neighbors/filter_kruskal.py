"""The minimum spanning tree under any distance, by sampling and filtering, in linear memory.

Each distance is computed once. By the cycle property, an edge is needed only if it is light:
shorter than the longest edge on the current tree's path between its endpoints. So Kruskal's tree
over the edges of a few rows filters the edges of several times as many, and so on. The rows are
sampled at random, since any fixed pattern could correlate with the data.
"""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.data.leaf_order import compute_leaf_order
from bregma.distances.pairwise import Pairs, PrecomputedPairs
from bregma.distances.pairwise_chunks import map_distance_chunks
from bregma.neighbors.edge_list import (
    EdgeList,
    allocate_edges,
    build_linkage_matrix,
    concatenate_edges,
)
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.progress import track_stage
from bregma.runtime.simd.float64x8 import is_any_less, load_broadcast, load_vector
from bregma.runtime.simd.intrinsics import (
    VECTOR_WIDTH,
    extract_lane,
    round_up_to_multiple,
    select_max,
)

_SAMPLE_GROWTH_FACTOR = 4


class _PathMaxima(NamedTuple):
    """A lookup structure for the longest edge on the path between two rows of a spanning tree.

    In the dendrogram's leaf order, that is a range maximum query over the merge heights.
    """

    positions: IndexArray
    sparse_table: FloatArray  # [level, i]: the maximum height between positions i and i + 2**level
    pivot_heights: FloatArray  # the path maximum from each row to a central row, padded to panels


def compute_filter_kruskal_tree(pairs: Pairs, core_distances: FloatArray) -> EdgeList:
    """Compute the `len(pairs) - 1` edges of a minimum spanning tree, sorted by length.

    An edge is at least as long as the `core_distances` of its rows; zeros give single linkage.
    """
    permutation = np.random.default_rng(0).permutation(len(pairs))
    if isinstance(pairs, PrecomputedPairs):  # Permuted lookups would each miss the cache.
        return _compute_spanning_tree(pairs, core_distances, permutation[permutation > 0])
    # A row is compared only with later rows, so it filters best if it has a low index.
    return _compute_spanning_tree(
        pairs.select_rows(permutation), core_distances[permutation], np.arange(1, len(pairs))
    ).map_vertices(permutation)


def _compute_spanning_tree(
    pairs: Pairs, core_distances: FloatArray, sample_order: IndexArray
) -> EdgeList:
    """Start from the star of row 0, and add the light edges of the rows in `sample_order`."""
    row_count = len(pairs)
    first_row_distances = np.empty((1, round_up_to_multiple(row_count)))
    pairs.fill_distances(np.zeros(1, np.int64), 0, first_row_distances)
    edge_lists = [
        EdgeList(
            np.zeros(row_count - 1, np.int64),
            np.arange(1, row_count),
            np.maximum(first_row_distances[0, 1:row_count], core_distances[1:]).clip(
                core_distances[0]
            ),
        )
    ]
    padded_core_distances = np.pad(core_distances, (0, -row_count % VECTOR_WIDTH))
    boundaries = [row_count - 1]
    while boundaries[0]:
        boundaries.insert(
            0,
            boundaries[0] // _SAMPLE_GROWTH_FACTOR
            if boundaries[0] >= _SAMPLE_GROWTH_FACTOR**2
            else 0,
        )
    for start, stop in itertools.pairwise(boundaries):
        linkage, edges = build_linkage_matrix(
            concatenate_edges(edge_lists).sort_by_cost(), row_count
        )
        filter_chunk = partial(
            _find_light_edges, _build_path_maxima(linkage), padded_core_distances
        )
        with track_stage(start / row_count, stop / row_count):
            edge_lists = [
                edges,
                *map_distance_chunks(
                    pairs, np.sort(sample_order[start:stop]), filter_chunk, upper_triangle=True
                ),
            ]
    return build_linkage_matrix(concatenate_edges(edge_lists).sort_by_cost(), row_count)[1]


def _build_path_maxima(linkage: FloatArray) -> _PathMaxima:
    """Build the sparse table and the pivot heights of a (row_count - 1, 4) `linkage` matrix."""
    leaf_order, row_count = compute_leaf_order(linkage), len(linkage) + 1
    positions, pivot_heights = (
        np.empty(row_count, np.int64),
        np.zeros(round_up_to_multiple(row_count)),
    )
    positions[leaf_order.leaves] = np.arange(row_count)
    sparse_table = np.zeros((len(linkage).bit_length(), len(linkage)))
    sparse_table[0, leaf_order.boundaries - 1] = linkage[:, 2]
    for level in range(1, len(sparse_table)):
        half_span = 1 << (level - 1)
        np.maximum(
            sparse_table[level - 1, :-half_span],
            sparse_table[level - 1, half_span:],
            out=sparse_table[level, :-half_span],
        )
    # The middle leaf is in every cluster that has a majority of the rows, and the first merge is in
    # a dense region.
    pivots = (row_count // 2, int(leaf_order.boundaries[0]))
    pivot_heights[leaf_order.leaves] = min(
        (_compute_cophenetic_distances(pivot, sparse_table[0]) for pivot in pivots), key=np.sum
    )
    return _PathMaxima(positions, sparse_table, pivot_heights)


def _compute_cophenetic_distances(position: int, adjacent_heights: FloatArray) -> FloatArray:
    """Return the height at which each leaf, in leaf order, joins the leaf at `position`."""
    left_heights = np.maximum.accumulate(adjacent_heights[:position][::-1])[::-1]
    return np.concatenate([left_heights, [0.0], np.maximum.accumulate(adjacent_heights[position:])])


def _find_light_edges(
    path_maxima: _PathMaxima,
    core_distances: FloatArray,
    rows: IndexArray,
    start_column: int,
    chunk: FloatArray,
) -> EdgeList:
    """Return the light edges in a `chunk` of distances, retrying if the buffer is too small."""
    capacity, candidates = 32 * len(rows), np.empty(len(core_distances) + 1, np.int64)
    while True:
        light_edges = allocate_edges(capacity)
        edge_count = _collect_light_edges(
            path_maxima, core_distances, rows, start_column, chunk, candidates, light_edges
        )
        if edge_count <= capacity:
            return light_edges.select_edges(np.arange(edge_count))  # Copy, to free unused capacity.
        capacity = edge_count


@kernel
def _collect_light_edges(
    path_maxima: _PathMaxima,
    core_distances: FloatArray,
    rows: IndexArray,
    start_column: int,
    chunk: FloatArray,
    candidates: IndexArray,
    light_edges: EdgeList,
) -> int:
    """Count the light edges from `rows` to later rows; store those that fit in `light_edges`."""
    row_count, edge_count = len(path_maxima.positions), 0
    for chunk_row in range(len(rows)):
        row, lengths, candidate_count = rows[chunk_row], chunk[chunk_row], 0
        # The path through the pivot bounds the path maximum, and rejects most edges eight at a
        # time.
        for start in range((row + 1) // VECTOR_WIDTH * VECTOR_WIDTH, row_count, VECTOR_WIDTH):
            edge_lengths = select_max(
                load_vector(lengths, start - start_column),
                select_max(load_broadcast(core_distances, row), load_vector(core_distances, start)),
            )
            upper_bounds = select_max(
                load_broadcast(path_maxima.pivot_heights, row),
                load_vector(path_maxima.pivot_heights, start),
            )
            if is_any_less(edge_lengths, upper_bounds):
                for lane_index in range(VECTOR_WIDTH):
                    candidates[np.uint64(candidate_count)] = start + lane_index
                    candidate_count += extract_lane(edge_lengths, lane_index) < extract_lane(
                        upper_bounds, lane_index
                    )
        for candidate_index in range(candidate_count):
            other_row = candidates[candidate_index]
            length = max(
                lengths[np.uint64(other_row - start_column)],
                core_distances[row],
                core_distances[np.uint64(other_row)],
            )
            if row < other_row < row_count and length < _get_path_maximum(
                path_maxima, row, other_row
            ):
                if edge_count < len(light_edges.a):
                    (
                        light_edges.a[edge_count],
                        light_edges.b[edge_count],
                        light_edges.costs[edge_count],
                    ) = row, other_row, length
                edge_count += 1
    return edge_count


@inlined
def _get_path_maximum(path_maxima: _PathMaxima, a: int, b: int) -> float:
    """Return the length of the longest edge on the tree path between rows `a` and `b`, in O(1)."""
    position_a, position_b = (
        path_maxima.positions[np.uint64(a)],
        path_maxima.positions[np.uint64(b)],
    )
    low, high = min(position_a, position_b), max(position_a, position_b)
    level = (np.float64(high - low).view(np.int64) >> 52) - 1023  # ⌊log₂⌋, from the exponent
    level_maxima = path_maxima.sparse_table[np.uint64(level)]
    return float(max(level_maxima[np.uint64(low)], level_maxima[np.uint64(high - (1 << level))]))
