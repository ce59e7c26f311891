"""SIMD kernels that compute blocks of the pairwise distance matrix.

A distance accumulates one type of term (`TERM_*`) over the columns, then applies a final transform
(`TRANSFORM_*`). Terms are computed from differences, in float64 and in column order, so there is no
catastrophic cancellation and d(x, y) equals d(y, x) exactly.
"""

import numpy as np

from bregma.data.arrays import FloatArray, IndexArray
from bregma.distances.divergences import Formula, compute_merge_cost
from bregma.runtime.jit import inlined, kernel
from bregma.runtime.simd.float32x16 import allocate_aligned
from bregma.runtime.simd.float64x8 import (
    Float64x8,
    add_hamming_distance,
    add_square,
    broadcast_scalar,
    compute_abs,
    compute_sqrt,
    convert_counts_to_float,
    load_broadcast,
    load_vector,
    store_vector,
)
from bregma.runtime.simd.intrinsics import VECTOR_WIDTH, select_max, select_min
from bregma.runtime.simd.powers import compute_power

TERM_SQUARE, TERM_ABSOLUTE, TERM_MAX_ABSOLUTE, TERM_XOR_POPCOUNT, TERM_POWER, TERM_DIVERGENCE = (
    range(6)
)
TRANSFORM_IDENTITY, TRANSFORM_SQRT, TRANSFORM_COSINE, TRANSFORM_TANIMOTO = range(4)
# These two are computed outside this module.
TERM_GOWER, TRANSFORM_GREAT_CIRCLE = 6, 4

# Panel elements per block: they stay in the L2 cache while all queries are processed.
_L2_BLOCK_ELEMENTS = 16_384

FourVectors = tuple[Float64x8, Float64x8, Float64x8, Float64x8]
FourIndices = tuple[int, int, int, int]


def pack_panels(rows: FloatArray) -> FloatArray:
    """Pack `rows` into shape (panel_count, column_count, 8), zero-padding the last panel.

    One SIMD load then reads one column of eight rows.
    """
    full_panel_count, remainder = divmod(len(rows), VECTOR_WIDTH)
    shape = full_panel_count + bool(remainder), rows.shape[1], 2 * VECTOR_WIDTH
    panels: FloatArray = allocate_aligned(*shape).view(np.float64)
    panels[full_panel_count:] = 0
    row_major_view = panels.transpose(0, 2, 1)
    row_major_view[:full_panel_count] = rows[: full_panel_count * VECTOR_WIDTH].reshape(
        full_panel_count, VECTOR_WIDTH, rows.shape[1]
    )
    row_major_view[full_panel_count:, :remainder] = rows[full_panel_count * VECTOR_WIDTH :]
    return panels


@inlined
def _add_term(term: int, total: Float64x8, x: Float64x8, y: Float64x8) -> Float64x8:
    if term == TERM_SQUARE:
        return add_square(total, x - y)
    if term == TERM_ABSOLUTE:
        return total + compute_abs(x - y)
    if term == TERM_MAX_ABSOLUTE:
        return select_max(total, compute_abs(x - y))
    return add_hamming_distance(total, x, y)


@inlined
def _add_four_terms(
    term: int, totals: FourVectors, x_values: FourVectors, y: Float64x8
) -> FourVectors:
    a, b = _add_term(term, totals[0], x_values[0], y), _add_term(term, totals[1], x_values[1], y)
    return (
        a,
        b,
        _add_term(term, totals[2], x_values[2], y),
        _add_term(term, totals[3], x_values[3], y),
    )


@inlined
def _compute_two_tile_sums(
    term: int,
    rows: FloatArray,
    row_indices: FourIndices,
    panels: FloatArray,
    panel: int,
    second_panel: int,
) -> tuple[FourVectors, FourVectors]:
    """Return `compute_tile_sums` for `panel` and `second_panel`, loading each row value once."""
    column_count, (a, b, c, d), zero = rows.shape[1], row_indices, broadcast_scalar(0.0)
    sums = second_sums = zero, zero, zero, zero
    for column in range(column_count):
        x_values = (
            load_broadcast(rows, a * column_count + column),
            load_broadcast(rows, b * column_count + column),
            load_broadcast(rows, c * column_count + column),
            load_broadcast(rows, d * column_count + column),
        )
        sums = _add_four_terms(
            term,
            sums,
            x_values,
            load_vector(panels, (panel * column_count + column) * VECTOR_WIDTH),
        )
        second_sums = _add_four_terms(
            term,
            second_sums,
            x_values,
            load_vector(panels, (second_panel * column_count + column) * VECTOR_WIDTH),
        )
    return sums, second_sums


@inlined
def compute_tile_sums(
    term: int, rows: FloatArray, row_indices: FourIndices, panels: FloatArray, panel: int
) -> FourVectors:
    """Accumulate `term` over the columns for a 4 × 8 tile: `row_indices` by the rows of `panel`."""
    # LLVM eliminates the unused second tile.
    return _compute_two_tile_sums(term, rows, row_indices, panels, panel, panel)[0]


@inlined
def _apply_transform(
    transform: int, total: Float64x8, squared_norms: FloatArray, row: int, panel: int
) -> Float64x8:
    """Convert `total`, the accumulated terms between `row` and `panel`, to eight distances."""
    if transform == TRANSFORM_SQRT:
        return compute_sqrt(total)
    if transform == TRANSFORM_COSINE:
        return select_min(total * broadcast_scalar(0.5), broadcast_scalar(2.0))
    if transform == TRANSFORM_TANIMOTO:
        # 1 − x·y/(x·x + y·y − x·y), in terms of ‖x − y‖². Clamping the denominator gives two all-
        # zero rows distance 0.
        norm_sum = load_broadcast(squared_norms, row) + load_vector(
            squared_norms, panel * VECTOR_WIDTH
        )
        return select_min(
            (total + total) / select_max(total + norm_sum, broadcast_scalar(1e-307)),
            broadcast_scalar(1.0),
        )
    return total


@kernel
def fill_distance_tiles(
    term: int,
    transform: int,
    use_panel_pairs: bool,
    rows: FloatArray,
    panels: FloatArray,
    squared_norms: FloatArray,
    queries: IndexArray,
    start_column: int,
    out: FloatArray,
) -> None:
    """Set out[i, j] = d(queries[i], start_column + j), in 4 × 8 tiles with cache blocking.

    `panels` is `pack_panels(rows)`. `start_column` and `out.shape[1]` are multiples of 8.
    `use_panel_pairs` computes two tiles at once, which saturates wide SIMD registers but would
    spill narrow ones.
    """
    last_query, stop_panel = len(queries) - 1, (start_column + out.shape[1]) // VECTOR_WIDTH
    panels_per_block = 2 * (_L2_BLOCK_ELEMENTS // (2 * VECTOR_WIDTH * rows.shape[1]) + 1)
    for block_start in range(start_column // VECTOR_WIDTH, stop_panel, panels_per_block):
        for i in range(0, len(queries), 4):
            output_rows = i, min(i + 1, last_query), min(i + 2, last_query), min(i + 3, last_query)
            row_indices = (
                queries[i],
                queries[output_rows[1]],
                queries[output_rows[2]],
                queries[output_rows[3]],
            )
            panel, block_stop = block_start, min(block_start + panels_per_block, stop_panel)
            while panel < block_stop:
                # These branches let LLVM specialize the loop for each value of `term`.
                if term == TERM_SQUARE and use_panel_pairs and panel + 1 < block_stop:
                    first_sums, sums = _compute_two_tile_sums(
                        term, rows, row_indices, panels, panel, panel + 1
                    )
                    _store_tile(
                        transform,
                        first_sums,
                        squared_norms,
                        row_indices,
                        panel,
                        output_rows,
                        start_column,
                        out,
                    )
                    panel += 1
                elif term == TERM_SQUARE:
                    sums = compute_tile_sums(term, rows, row_indices, panels, panel)
                elif term == TERM_XOR_POPCOUNT:
                    sums = compute_tile_sums(term, rows, row_indices, panels, panel)
                    sums = (
                        convert_counts_to_float(sums[0]),
                        convert_counts_to_float(sums[1]),
                        convert_counts_to_float(sums[2]),
                        convert_counts_to_float(sums[3]),
                    )
                else:
                    sums = compute_tile_sums(term, rows, row_indices, panels, panel)
                _store_tile(
                    transform,
                    sums,
                    squared_norms,
                    row_indices,
                    panel,
                    output_rows,
                    start_column,
                    out,
                )
                panel += 1


@inlined
def _store_tile(
    transform: int,
    sums: FourVectors,
    squared_norms: FloatArray,
    row_indices: FourIndices,
    panel: int,
    output_rows: FourIndices,
    start_column: int,
    out: FloatArray,
) -> None:
    """Apply `transform` to the `sums` of a 4 × 8 tile, and store the distances in `out`."""
    stride, offset = out.shape[1], panel * VECTOR_WIDTH - start_column
    store_vector(
        out,
        output_rows[0] * stride + offset,
        _apply_transform(transform, sums[0], squared_norms, row_indices[0], panel),
    )
    store_vector(
        out,
        output_rows[1] * stride + offset,
        _apply_transform(transform, sums[1], squared_norms, row_indices[1], panel),
    )
    store_vector(
        out,
        output_rows[2] * stride + offset,
        _apply_transform(transform, sums[2], squared_norms, row_indices[2], panel),
    )
    store_vector(
        out,
        output_rows[3] * stride + offset,
        _apply_transform(transform, sums[3], squared_norms, row_indices[3], panel),
    )


@kernel
def fill_minkowski_distances(
    p: float,
    rows: FloatArray,
    panels: FloatArray,
    queries: IndexArray,
    start_column: int,
    out: FloatArray,
) -> None:
    """Fill `out` like `fill_distance_tiles`, with Minkowski distances of order `p`.

    Differences are divided by their maximum, so that no power overflows.
    """
    column_count = rows.shape[1]
    for panel in range(start_column // VECTOR_WIDTH, (start_column + out.shape[1]) // VECTOR_WIDTH):
        for i in range(len(queries)):
            row_offset, panel_offset = (
                queries[i] * column_count,
                panel * column_count * VECTOR_WIDTH,
            )
            max_difference = total = broadcast_scalar(0.0)
            for column in range(column_count):
                difference = load_broadcast(rows, row_offset + column) - load_vector(
                    panels, panel_offset + column * VECTOR_WIDTH
                )
                max_difference = select_max(max_difference, compute_abs(difference))
            scale = select_max(max_difference, broadcast_scalar(5e-324))
            for column in range(column_count):
                difference = load_broadcast(rows, row_offset + column) - load_vector(
                    panels, panel_offset + column * VECTOR_WIDTH
                )
                total = total + compute_power(compute_abs(difference) / scale, p)
            store_vector(
                out,
                i * out.shape[1] + panel * VECTOR_WIDTH - start_column,
                max_difference * compute_power(total, 1 / p),
            )


@kernel
def fill_divergences(
    formula: Formula,
    rows: FloatArray,
    queries: IndexArray,
    start_column: int,
    out: FloatArray,
    midpoint: FloatArray,
) -> None:
    """Fill `out` like `fill_distance_tiles`, with D(x, m) + D(y, m) for the midpoint m of x, y."""
    for other_row in range(start_column, len(rows)):
        for i in range(len(queries)):
            cost = compute_merge_cost(
                formula, rows, queries[i], 1.0, rows, other_row, 1.0, midpoint
            )
            out[i, other_row - start_column] = cost


@kernel
def fill_precomputed_distances(
    condensed: FloatArray,
    row_count: int,
    rows: IndexArray,
    queries: IndexArray,
    start_column: int,
    out: FloatArray,
) -> None:
    """Fill `out` like `fill_distance_tiles`, from the `condensed` distances of `row_count` rows.

    `rows` maps the queries and the columns of `out` to row indices of `condensed`.
    """
    is_identity = len(rows) == row_count
    for row in range(row_count if is_identity else 0):
        is_identity &= rows[row] == row
    stop = len(rows)
    if is_identity:  # Past the last query, each query's distances are contiguous.
        stop = start_column
        for query in queries:
            stop = max(stop, query + 1)
        for i in range(len(queries)):
            destination = out[i, stop - start_column : row_count - start_column]
            source = condensed[_get_condensed_index(row_count, queries[i], stop) :]
            for j in range(len(destination)):
                destination[j] = source[j]
    for block_start in range(start_column, stop, 256):
        for i in range(len(queries)):
            query = rows[queries[i]]
            for other_row in range(block_start, min(block_start + 256, stop)):
                low, high = min(query, rows[other_row]), max(query, rows[other_row])
                condensed_index = _get_condensed_index(row_count, low, high)
                out[i, other_row - start_column] = (
                    condensed[condensed_index] if low != high else 0.0
                )


@inlined
def _get_condensed_index(row_count: int, low: int, high: int) -> int:
    """Return the index of the pair `low` < `high` in SciPy's condensed distance vector."""
    return low * (2 * row_count - low - 3) // 2 + high - 1
