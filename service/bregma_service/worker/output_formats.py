"""The response encoder for each media type."""

import io
from collections.abc import Callable

import numpy as np

from bregma.data.json_encoding import encode_json
from bregma.operations.clustering import Clustering
from bregma.operations.execution_plan import OperationResult
from bregma.options import media_types
from bregma_service.worker.csv_writer import write_csv


def _write_npy(result: OperationResult) -> bytes:
    """Encode the labels and row distances as a `.npy` structured array."""
    columns = result.document["labels"], result.document["row_distances"]
    file = io.BytesIO()
    np.save(file, np.rec.fromarrays(columns, [("label", "<i4"), ("row_distance", "<f8")]))
    return file.getvalue()


def _write_report(result: OperationResult) -> bytes:
    assert isinstance(result, Clustering)
    return result.report().encode(errors="replace")


WRITERS: dict[str, Callable[[OperationResult], bytes]] = {
    media_types.JSON: lambda result: encode_json(result.document),
    media_types.CSV: lambda result: write_csv(result.document),
    media_types.NPY: _write_npy,
    media_types.HTML: _write_report,
}
