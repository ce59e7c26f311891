"""Fast paths that work directly on the buffers of Arrow string arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bregma.runtime.threads import map_items

_MIN_FAST_PATH_CELLS = 10_000
_MASKS = np.array([2 ** (8 * length) - 1 for length in range(9)], np.uint64)
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def get_data_bytes(chunk: pa.Array) -> NDArray[np.uint8]:
    """Return the data buffer of `chunk`, which includes the bytes of cells outside its slice."""
    return np.frombuffer(chunk.buffers()[2] or b"", np.uint8)


def _get_offsets(chunk: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)


def trim_whitespace(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove leading and trailing whitespace from each cell."""

    def trim_chunk(chunk: pa.Array) -> pa.Array:
        # As signed bytes, non-ASCII bytes are also less than the space.
        data_bytes = get_data_bytes(chunk).view(np.int8)
        if data_bytes.min(initial=127) > ord(" "):
            return chunk
        offsets = _get_offsets(chunk)
        min_edge_byte = min(
            data_bytes.take(indices, mode="clip").min() for indices in (offsets, offsets - 1)
        )
        return chunk if min_edge_byte > ord(" ") else pc.utf8_trim_whitespace(chunk)

    if len(text) < _MIN_FAST_PATH_CELLS:
        return pc.utf8_trim_whitespace(text)
    return pa.chunked_array(map_items(trim_chunk, text.chunks), pa.string())


def are_distinct(cells: pa.ChunkedArray) -> bool:
    """Whether all cells are distinct. Sorting hashes is 10 times faster than a large hash table."""
    if cells.type == pa.string() and len(cells) > _MIN_FAST_PATH_CELLS and not cells.null_count:
        hashes = np.concatenate(
            map_items(_hash_cells, [chunk for chunk in cells.chunks if len(chunk)])
        )
        sorted_hashes = np.sort(hashes)
        repeated = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
        if not len(repeated):
            return True
        if not _are_distinct_by_count(cells.filter(pa.array(hashes == repeated[0]))):
            return False
    return _are_distinct_by_count(cells)


def _are_distinct_by_count(cells: pa.ChunkedArray) -> bool:
    return bool(pc.count_distinct(cells, mode="all").as_py() == len(cells))


def _hash_cells(chunk: pa.Array) -> NDArray[np.uint64]:
    """Hash the first and last eight bytes of each cell."""
    offsets = _get_offsets(chunk)
    starts, stops = offsets[:-1] - offsets[0], offsets[1:] - offsets[0]
    padded = np.concatenate(
        [get_data_bytes(chunk)[offsets[0] : offsets[-1]], np.zeros(8, np.uint8)]
    )
    words = np.ndarray(len(padded) - 7, np.uint64, padded, strides=(1,))
    masks = _MASKS.take(stops - starts, mode="clip")
    first_words, last_words = words[starts] & masks, words[np.maximum(stops - 8, starts)] & masks
    hashes: NDArray[np.uint64] = first_words.byteswap() * _ODD_MULTIPLIER + last_words
    return hashes
