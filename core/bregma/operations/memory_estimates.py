"""Estimates of the peak memory of an operation and its response, in bytes."""

from collections.abc import Collection

import numpy as np

from bregma.data.arrays import is_sparse
from bregma.data.formats import Condensed
from bregma.evaluation import estimate_pair_scores_memory
from bregma.methods.kmeans.memory import estimate_k_means_memory
from bregma.options.option_values import BREGMAN_DISTANCES
from bregma.preprocessing.preprocessed_data import PreprocessedData

# A response's number is stored in its array, in the JSON, and in the server's copy of that.
_BYTES_PER_NUMBER = 56
_BYTES_PER_ID = 120
# An id's text is held by Arrow, by a string, by the response, and by the server's copy of that.
# A Newick tree holds it as often again: quoted, joined, in the response and in the server.
_COPIES_PER_ID_BYTE = 4


def estimate_assignment_memory(data: PreprocessedData, k: int) -> int:
    """Estimate the peak of k-means, or of assigning the rows to `k` centers."""
    values = data.values
    nonzero_count = values.nnz if is_sparse(values) else None
    k_means_bytes = estimate_k_means_memory(
        data.row_count, data.features.feature_count, k, nonzero_count
    )
    return k_means_bytes + estimate_preprocessing_memory(data)


def estimate_scoring_memory(data: PreprocessedData, k: int, distance: str) -> int:
    """Estimate the peak of scoring labels, which copies the rows no more than k-means does."""
    values = data.values
    distance_bytes = 2 * values.values.nbytes if isinstance(values, Condensed) else 0
    pair_bytes = 0 if distance in BREGMAN_DISTANCES else estimate_pair_scores_memory(values)
    return estimate_assignment_memory(data, k) + distance_bytes + pair_bytes


def estimate_preprocessing_memory(data: PreprocessedData) -> int:
    """Estimate the copies of the rows other than `data.values`, and the ids."""
    versions = (data.features.values, data.unscaled)
    copies = {id(version): version for version in versions if version is not data.values}.values()
    copy_bytes = sum(copy.nbytes for copy in copies if isinstance(copy, np.ndarray))
    return copy_bytes + _estimate_id_memory(data)


def _estimate_id_memory(data: PreprocessedData) -> int:
    origin = data.features.origin
    if not (origin and origin.ids):
        return 0
    return _BYTES_PER_ID * data.features.row_count + _COPIES_PER_ID_BYTE * origin.id_byte_count


def estimate_row_model_memory(data: PreprocessedData) -> int:
    """Estimate the document of a model that stores every row, with a label and a radius."""
    return _BYTES_PER_NUMBER * data.row_count * (int(data.values.shape[1]) + 2)


def estimate_extras_memory(
    data: PreprocessedData, k: int, include: Collection[str], distance: str | None
) -> int:
    """Estimate the parts of a result that can grow faster than the input."""
    feature_count = data.features.feature_count
    element_count = 2 * feature_count * feature_count if distance == "mahalanobis" else 0
    if "scatter_matrices" in include:
        element_count += (k + 3) * feature_count * feature_count
    if "csm_matrix" in include:
        element_count += k * k
    element_count += k * feature_count * (2 if "model" in include else 1)
    if "row_distances" in include:
        element_count += data.row_count
    if "newick" in include or "spanning_tree" in include:
        element_count += 8 * data.row_count
    needs_pairs = "silhouette" in include or "pairwise" in include
    pair_bytes = estimate_pair_scores_memory(data.values) if needs_pairs else 0
    name_bytes = _estimate_id_memory(data) if "newick" in include else 0
    return _BYTES_PER_NUMBER * element_count + pair_bytes + name_bytes
