"""The memory estimate of rendering a report."""

from scipy.sparse import csr_array

from bregma.data.formats import Condensed
from bregma.preprocessing.preprocessed_data import PreprocessedData
from bregma.report.report_data import MAX_DISPLAYED_CLUSTERS
from bregma.report.sample import MAX_DISTANCE_SAMPLE_ROWS, get_max_sample_size

_FIXED_BYTES = 16 << 20


def estimate_report_memory(data: PreprocessedData, k: int) -> int:
    """Estimate the bytes of the per-row arrays, the cluster profiles and the sample's copies."""
    values, row_count, feature_count = data.values, data.row_count, data.features.feature_count
    if isinstance(values, Condensed):
        sample_elements = 2 * min(row_count, MAX_DISTANCE_SAMPLE_ROWS) ** 2
    else:
        values_per_row = (
            values.nnz // row_count + 1 if isinstance(values, csr_array) else feature_count
        )
        sample_elements = values_per_row * min(row_count, get_max_sample_size(values_per_row))
    profile_elements = (min(k, MAX_DISPLAYED_CLUSTERS) + 3) * feature_count
    return _FIXED_BYTES + 8 * (
        8 * data.features.row_count + 6 * profile_elements + 4 * sample_elements
    )
