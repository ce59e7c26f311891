"""Validation and encoding of input labels, which may be any integers or strings."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregma.data.arrays import LabelArray
from bregma.errors import InputError

EXCLUDED_LABEL = -1


def validate_labels(values: ArrayLike, row_count: int, name: str = "labels") -> LabelArray:
    """Encode `values` as integers from 0, in sorted order. −1 is preserved, and excludes a row."""
    try:
        labels = np.asarray(values)
        if labels.shape != (row_count,):
            raise InputError(
                "bad_labels", f"{name} must have shape ({row_count},); got {labels.shape}."
            )
        if labels.dtype.kind == "f" and (is_fractional := labels != np.floor(labels)).any():
            reason = f"{name} must be integers or text."
            raise InputError("bad_labels", reason, int(np.argmax(is_fractional)))
        distinct_labels, encoded_labels = encode_labels(labels)
    except InputError:
        raise
    except TypeError, ValueError:
        raise InputError("bad_labels", f"{name} must be all integers or all text.") from None
    if not len(distinct_labels):
        raise InputError("bad_labels", f"All {name} are −1, which leaves no row to score.")
    return encoded_labels


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], LabelArray]:
    """Return the sorted distinct labels except −1, and each label's index among them, or −1."""
    if labels.dtype.kind == "i" and labels.min() >= EXCLUDED_LABEL and labels.max() < len(labels):
        is_used = np.zeros(int(labels.max()) + 2, np.bool_)  # A lookup table avoids sorting.
        is_used[labels], is_used[EXCLUDED_LABEL] = True, False
        label_indices = np.where(is_used, np.cumsum(is_used) - 1, EXCLUDED_LABEL).astype(np.int32)
        return np.flatnonzero(is_used), label_indices[labels]
    is_included, encoded_labels = (
        labels != EXCLUDED_LABEL,
        np.full(len(labels), EXCLUDED_LABEL, np.int32),
    )
    distinct_labels, encoded_labels[is_included] = np.unique(
        labels[is_included], return_inverse=True
    )
    return distinct_labels, encoded_labels
