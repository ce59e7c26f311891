"""Packed bit rows and condensed distance matrices, the input formats besides numeric rows."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregma.data.arrays import (
    FloatArray,
    MatrixLike,
    Rows,
    SparseRows,
    compute_value_range,
    convert_to_dense,
    convert_to_floats,
    convert_to_rows,
)
from bregma.errors import InputError


class Fingerprints:
    """Binary rows, packed eight bits to a byte, for the Tanimoto distance.

    Parameters
    ----------
    packed : array-like of uint8, shape (row_count, byte_count)
        The bits, as `numpy.packbits` packs them.
    """

    def __init__(self, packed: ArrayLike) -> None:
        self.packed = np.asarray(packed)
        if self.packed.dtype != np.uint8 or self.packed.ndim != 2 or not self.packed.size:
            raise InputError("bad_fingerprints", "Fingerprints must be a non-empty uint8 matrix.")

    @classmethod
    def from_hex(cls, texts: Sequence[str]) -> Fingerprints:
        """Parse fingerprints from hexadecimal strings.

        Parameters
        ----------
        texts : sequence of str
            One string per row, all of equal length.
        """
        rows = []
        for row, text in enumerate(texts):
            digit_count = len(texts[0])
            try:
                rows.append(bytes.fromhex(text + "0" * (digit_count % 2)))
                if (
                    not digit_count
                    or len(text) != digit_count
                    or len(rows[-1]) != (digit_count + 1) // 2
                ):
                    raise ValueError
            except ValueError:
                expected = (
                    f"{digit_count} hexadecimal digits, like the first" if row else "hexadecimal"
                )
                raise InputError(
                    "bad_fingerprints", f"A fingerprint must be {expected}.", row
                ) from None
        if not rows:
            raise InputError("empty_data", "fingerprints needs at least one row.")
        return cls(np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), -1))

    @property
    def shape(self) -> tuple[int, int]:
        """The row count, and the number of 64-bit words per row."""
        return len(self.packed), -(-self.packed.shape[1] // 8)

    def pack_words(self) -> FloatArray:
        """Return the 64-bit words viewed as float64, to share the code of numeric rows."""
        rows = np.zeros((len(self.packed), 8 * self.shape[1]), np.uint8)
        rows[:, : self.packed.shape[1]] = self.packed
        return rows.view(np.float64)


class Condensed:
    """Precomputed distances between all pairs of rows.

    Parameters
    ----------
    values : array-like of shape (row_count * (row_count - 1) / 2,)
        The distances in SciPy's condensed order: (0, 1), (0, 2), ..., (1, 2), ...
    """

    def __init__(self, values: ArrayLike) -> None:
        self.values = convert_to_floats(values, "distances")
        self.n_rows = (1 + math.isqrt(1 + 8 * self.values.size)) // 2
        if self.values.ndim != 1 or math.comb(self.n_rows, 2) != self.values.size:
            raise InputError(
                "bad_distances",
                "distances must be a flat list of n(n − 1)/2 numbers for n rows, the upper "
                f"triangle row by row, not shape {self.values.shape}.",
            )
        min_value, max_value = compute_value_range(self.values) if self.values.size else (0, 0)
        if not (min_value >= 0 and max_value <= 1e100):
            index = int(np.argmin((self.values >= 0) & (self.values <= 1e100)))
            raise InputError(
                "bad_distances",
                f"A distance must be from 0 to 1e100, not {self.values[index]:g} "
                f"(at position {index}).",
            )
        if 0 < max_value < 1e-100:
            raise InputError("magnitude", "All distances are below 1e-100; rescale them.")

    @property
    def shape(self) -> tuple[int, int]:
        """The row count, and a column count of 0."""
        return self.n_rows, 0


type Items = MatrixLike | Fingerprints | Condensed


def convert_to_items(data: Items) -> FloatArray | SparseRows | Fingerprints | Condensed:
    """Convert `data` to a validated type that has a `shape`."""
    return data if isinstance(data, Fingerprints | Condensed) else convert_to_rows(data)


def convert_to_numeric_rows(items: FloatArray | SparseRows | Fingerprints) -> Rows:
    """Convert `items` to numeric rows: CSR for fingerprints, and dense otherwise."""
    if not isinstance(items, Fingerprints):
        return convert_to_dense(items)
    bits = np.unpackbits(items.packed, axis=1).view(np.bool_)
    row_stops = np.cumsum(np.bitwise_count(items.packed).sum(axis=1, dtype=np.int64))
    columns = np.flatnonzero(bits) % bits.shape[1]
    return scipy.sparse.csr_array(
        (np.ones(len(columns)), columns, np.append(0, row_stops)), shape=bits.shape
    )
