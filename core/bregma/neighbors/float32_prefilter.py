"""A float32 dot-product prefilter that rejects most pairs where a kd-tree would prune none.

With h the half inverse weight, the `center_cost` of x and y can be below a threshold t only if

    bound(y) − t·h(y) − 2·x·y  <  t·h(x) − bound(x),

where bound is the squared norm plus the variance, minus the maximum rounding error. The few pairs
that pass are evaluated in float64, so the result equals that of an exhaustive search.
"""

from typing import NamedTuple

import numpy as np

from bregma.data.arrays import Float32Array, FloatArray
from bregma.distances.divergences import compute_squared_distance
from bregma.runtime.jit import inlined, kernel, subroutine
from bregma.runtime.simd.float32x16 import (
    TILE_WIDTH,
    Float32x16,
    allocate_aligned,
    get_less_bitmask,
    load_broadcast,
    load_vector,
)
from bregma.runtime.simd.gemm_microkernel import (
    REGISTER_BLOCK_SIZE,
    BlockOffsets,
    accumulate_dot_products,
    broadcast_block,
    compute_float32_error_factor,
    make_block_offsets,
)
from bregma.runtime.simd.intrinsics import multiply_add, round_up_to_multiple

_UNDERFLOW_BOUND = 2.0**-60  # Bounds the error from float32 underflow.
SCAN_BLOCK_SIZE = 4 * TILE_WIDTH


class Prefilter(NamedTuple):
    """Points translated by `origin`, multiplied by `scale` and rounded to float32."""

    origin: FloatArray  # (1, column_count)
    scale: float
    half_inverse_weight_scale: float
    tiles: Float32Array  # (tile_count, column_count, 16)
    norm_lower_bounds: Float32Array  # infinite for an inactive point
    half_inverse_weights: Float32Array


class QueryBatch(NamedTuple):
    """Query points in groups of six, with the terms that depend on each one's cost threshold."""

    values: Float32Array  # (group_count, column_count, 6), multiplied by −2
    slopes: Float32Array  # −t, the coefficient of a point's half inverse weight
    limits: Float32Array  # the right-hand side of the inequality


def build_prefilter(
    points: FloatArray, half_inverse_weights: FloatArray, variances: FloatArray
) -> Prefilter:
    """Build the prefilter of `points`, of shape (point_count, column_count), which may be empty.

    Its scale also fits any weighted mean of `points` that is stored later.
    """
    point_count, column_count = points.shape
    origin, scale, median_half_inverse = np.zeros((1, column_count)), 1.0, 1.0
    if point_count:
        # The error bound grows with the distance from the origin, so use a median, which is robust
        # to outliers.
        sample = slice(0, point_count, point_count // 31 + 1)
        origin[0], median_half_inverse = (
            np.median(points[sample], axis=0),
            float(np.median(half_inverse_weights[sample])),
        )
        scale = 2.0 ** min(40 - int(np.frexp(_compute_radius(points, origin))[1]), 450)
    capacity = round_up_to_multiple(point_count, SCAN_BLOCK_SIZE)
    tiles, norm_lower_bounds = (
        allocate_aligned(capacity // TILE_WIDTH, column_count, TILE_WIDTH),
        np.full(capacity, np.inf, np.float32),
    )
    tiles[point_count // TILE_WIDTH :] = 0
    prefilter = Prefilter(
        origin, scale, median_half_inverse, tiles, norm_lower_bounds, np.ones(capacity, np.float32)
    )
    store_points(prefilter, points, half_inverse_weights, variances, 0, point_count)
    return prefilter


@kernel
def _compute_radius(points: FloatArray, origin: FloatArray) -> float:
    """Return the maximum Euclidean distance from `origin` to a row of `points`."""
    max_squared_distance = 0.0
    for point in range(len(points)):
        max_squared_distance = max(
            max_squared_distance, compute_squared_distance(points, point, origin, 0)
        )
    return float(np.sqrt(max_squared_distance))


@kernel
def store_points(
    prefilter: Prefilter,
    points: FloatArray,
    half_inverse_weights: FloatArray,
    variances: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Round `points[start:stop]` into `prefilter`, overwriting their previous values."""
    origin, scale = prefilter.origin, prefilter.scale
    lower_bound_factor = max(1 - compute_float32_error_factor(points.shape[1]), 0.0)
    for point in range(start, stop):
        coordinates = prefilter.tiles[point // TILE_WIDTH, :, point % TILE_WIDTH]
        for column in range(points.shape[1]):
            coordinates[column] = (points[point, column] - origin[0, column]) * scale
        scaled_norm = (
            (compute_squared_distance(points, point, origin, 0) + variances[point]) * scale * scale
        )
        prefilter.norm_lower_bounds[point] = scaled_norm * lower_bound_factor - _UNDERFLOW_BOUND
        prefilter.half_inverse_weights[point] = max(
            half_inverse_weights[point] / prefilter.half_inverse_weight_scale, _UNDERFLOW_BOUND
        )


def allocate_query_batch(query_count: int, column_count: int) -> QueryBatch:
    """Allocate a batch for `query_count` queries. An unused entry matches no point."""
    capacity = round_up_to_multiple(query_count, REGISTER_BLOCK_SIZE)
    values = np.zeros(
        (capacity // REGISTER_BLOCK_SIZE, column_count, REGISTER_BLOCK_SIZE), np.float32
    )
    return QueryBatch(
        values, np.zeros(capacity, np.float32), np.full(capacity, -np.inf, np.float32)
    )


@subroutine
def store_query(
    prefilter: Prefilter, query_batch: QueryBatch, query_index: int, point: int
) -> None:
    """Copy `point` from `prefilter` to `query_batch` at `query_index`, multiplied by −2."""
    for column in range(prefilter.tiles.shape[1]):
        value = prefilter.tiles[point // TILE_WIDTH, column, point % TILE_WIDTH]
        query_batch.values[
            query_index // REGISTER_BLOCK_SIZE, column, query_index % REGISTER_BLOCK_SIZE
        ] = np.float32(-2) * value


@inlined
def set_query_threshold(
    prefilter: Prefilter, query_batch: QueryBatch, query_index: int, point: int, cost: float
) -> None:
    """Make the query at `query_index` match the points that may be within `cost` of `point`."""
    threshold = cost * prefilter.scale * prefilter.scale * prefilter.half_inverse_weight_scale
    threshold = max(
        threshold * (1 + compute_float32_error_factor(prefilter.tiles.shape[1])), _UNDERFLOW_BOUND
    )
    query_batch.slopes[query_index] = -threshold
    query_batch.limits[query_index] = (
        threshold * prefilter.half_inverse_weights[point] - prefilter.norm_lower_bounds[point]
    )


@inlined
def match_six_queries(
    prefilter: Prefilter, tile: int, query_batch: QueryBatch, start_query: int
) -> BlockOffsets:
    """Return a bit mask over the 16 points of `tile` for each of six queries from `start_query`.

    A set bit marks a point whose cost may be below the query's threshold.
    """
    norm_lower_bounds, half_inverse_weights = (
        load_vector(prefilter.norm_lower_bounds, tile * TILE_WIDTH),
        load_vector(prefilter.half_inverse_weights, tile * TILE_WIDTH),
    )
    slopes, limits = (
        broadcast_block(query_batch.slopes, start_query),
        broadcast_block(query_batch.limits, start_query),
    )
    sums = (
        multiply_add(slopes[0], half_inverse_weights, norm_lower_bounds),
        multiply_add(slopes[1], half_inverse_weights, norm_lower_bounds),
        multiply_add(slopes[2], half_inverse_weights, norm_lower_bounds),
        multiply_add(slopes[3], half_inverse_weights, norm_lower_bounds),
        multiply_add(slopes[4], half_inverse_weights, norm_lower_bounds),
        multiply_add(slopes[5], half_inverse_weights, norm_lower_bounds),
    )
    query_offsets = make_block_offsets(start_query * prefilter.tiles.shape[1], 1)
    sums = accumulate_dot_products(
        prefilter.tiles, tile, query_batch.values, query_offsets, REGISTER_BLOCK_SIZE, 0.0, sums
    )
    return (
        get_less_bitmask(sums[0], limits[0]),
        get_less_bitmask(sums[1], limits[1]),
        get_less_bitmask(sums[2], limits[2]),
        get_less_bitmask(sums[3], limits[3]),
        get_less_bitmask(sums[4], limits[4]),
        get_less_bitmask(sums[5], limits[5]),
    )


@inlined
def _initialize_sums(prefilter: Prefilter, tile: int, query_batch: QueryBatch) -> Float32x16:
    """Return bound(y) − t·h(y) for the points y of `tile` and the threshold t of query 0."""
    slope, half_inverse_weights = (
        load_broadcast(query_batch.slopes, 0),
        load_vector(prefilter.half_inverse_weights, tile * TILE_WIDTH),
    )
    return multiply_add(
        slope, half_inverse_weights, load_vector(prefilter.norm_lower_bounds, tile * TILE_WIDTH)
    )


@inlined
def match_first_query(prefilter: Prefilter, start_point: int, query_batch: QueryBatch) -> int:
    """Return query 0's match mask over the `SCAN_BLOCK_SIZE` points from `start_point`."""
    tiles, tile, tile_size = (
        prefilter.tiles,
        start_point // TILE_WIDTH,
        prefilter.tiles.shape[1] * TILE_WIDTH,
    )
    a, b = (
        _initialize_sums(prefilter, tile, query_batch),
        _initialize_sums(prefilter, tile + 1, query_batch),
    )
    c, d = (
        _initialize_sums(prefilter, tile + 2, query_batch),
        _initialize_sums(prefilter, tile + 3, query_batch),
    )
    for column in range(tiles.shape[1]):
        value, offset = (
            load_broadcast(query_batch.values, column * REGISTER_BLOCK_SIZE),
            tile * tile_size + column * TILE_WIDTH,
        )
        a, b = (
            multiply_add(value, load_vector(tiles, offset), a),
            multiply_add(value, load_vector(tiles, offset + tile_size), b),
        )
        c = multiply_add(value, load_vector(tiles, offset + 2 * tile_size), c)
        d = multiply_add(value, load_vector(tiles, offset + 3 * tile_size), d)
    limit = load_broadcast(query_batch.limits, 0)
    low_bits, high_bits = (
        get_less_bitmask(a, limit) | get_less_bitmask(b, limit) << TILE_WIDTH,
        get_less_bitmask(c, limit) | get_less_bitmask(d, limit) << TILE_WIDTH,
    )
    return int(low_bits | high_bits << 2 * TILE_WIDTH)
