"""Embeddings on the unit sphere, where `haversine` and `correlation` increase with the chord."""

import numpy as np
import scipy

from bregma.data.arrays import FloatArray, build_cell_error
from bregma.errors import InputError

# The IUGG's mean radius.
EARTH_RADIUS_KM = 6371.0088


def embed_coordinates(rows: FloatArray) -> FloatArray:
    """Convert (row_count, 2) latitudes and longitudes in degrees to (row_count, 3) unit vectors."""
    if (column_count := rows.shape[1]) != 2:
        raise InputError(
            "column_mismatch",
            f"haversine takes 2 columns, latitude then longitude in degrees, not {column_count}. "
            "For a table, name them in columns.",
        )
    if (is_outside := (rows < (-90, -180)) | (rows > (90, 360))).any():
        reason = (
            "is out of range: haversine takes a latitude from -90 to 90, then a longitude from "
            "-180 to 360. If it marks a missing cell, add it to missing_values."
        )
        raise build_cell_error(rows, is_outside, "outside_domain", reason)
    # These are exact at multiples of 90°, so a pole is one point, and so are longitudes ±180°.
    (cos_lat, cos_lon), (sin_lat, sin_lon) = (
        scipy.special.cosdg(rows.T),
        scipy.special.sindg(rows.T),
    )
    vectors: FloatArray = np.column_stack([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])
    return vectors + 0.0  # Replaces -0.0, so that equal points have equal bits.


def convert_to_coordinates(vectors: FloatArray) -> FloatArray:
    """Return the (count, 2) latitudes and longitudes of the directions of (count, 3) `vectors`."""
    x, y, z = vectors.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


def convert_chords_to_km(chords: FloatArray) -> FloatArray:
    """Convert `chords` of the unit sphere to great-circle distances on the Earth."""
    return np.asarray(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1.0)))


def standardize_rows(rows: FloatArray) -> FloatArray:
    """Give each row mean 0 and length 1, so that dot products are Pearson correlations."""
    # Unlike the mean, the minimum is exact, so a constant row becomes exactly zero.
    standardized: FloatArray = np.subtract(rows, rows.min(axis=1, keepdims=True), order="C")
    ranges = standardized.max(axis=1, keepdims=True)
    if not ranges.all():
        detail = (
            "The row's values are all equal, so it has no correlation with another row. "
            "Remove it, or use another distance."
        )
        raise InputError("outside_domain", detail, int(ranges.argmin()))
    standardized /= ranges
    standardized -= standardized.mean(axis=1, keepdims=True)
    standardized /= np.linalg.norm(standardized, axis=1, keepdims=True)
    return standardized
