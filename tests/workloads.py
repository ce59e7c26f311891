"""Request builders that return keyword arguments for httpx's `post`."""

import gzip
import io
from typing import Any

import numpy as np

Request = dict[str, Any]


def build_npy_request(matrix: np.ndarray, **options: object) -> Request:
    file = io.BytesIO()
    np.save(file, matrix)
    headers = {"Content-Type": "application/x-npy"}
    return {"content": file.getvalue(), "headers": headers, "params": options}


def build_small_request(seed: int = 0) -> Request:
    """150 rows."""
    row_count = np.random.default_rng(seed).normal(size=(150, 4)).round(3)
    return {"json": {"data": row_count.tolist(), "k": 3, "effort": "fast"}}


def build_medium_request(seed: int = 0, row_count: int = 3000) -> Request:
    """Takes tens of milliseconds."""
    return build_npy_request(
        np.random.default_rng(seed).normal(size=(row_count, 8)), k=20, effort="fast"
    )


def build_large_request() -> Request:
    """A 13 MB body with a short run time."""
    return build_npy_request(
        np.random.default_rng(0).normal(size=(100_000, 16)), k=2, effort="fast"
    )


def build_long_running_request(row_count: int = 60_000) -> Request:
    """Runs longer than any test. Below 30,000 rows, its body qualifies for the quick lane."""
    noise = np.random.default_rng(0).integers(256, size=(row_count, 32), dtype=np.uint8)
    return build_npy_request(noise, k_min=1000, k_max=1050, effort="thorough")


def build_compressed_request() -> Request:
    """A body of a few kilobytes that decompresses to 64 MB, with a short run time."""
    request = build_npy_request(
        np.eye(2).repeat(40_000, axis=0).repeat(50, axis=1), k=2, effort="fast"
    )
    request["headers"]["Content-Encoding"] = "gzip"
    return request | {"content": gzip.compress(request["content"], 1)}
