"""Small tasks that together import and exercise every reader, operation and writer."""

import gzip
import io
from collections.abc import Iterator

import numpy as np
import openpyxl
import orjson
import pyarrow as pa
import pyarrow.parquet  # Only imported: reading Parquet starts threads, which makes a fork unsafe.

from bregma.limits import Limits
from bregma.options import media_types
from bregma_service.schemas.messages import Task
from bregma_service.schemas.operations import OPERATIONS
from bregma_service.worker.dispatch import run_task

_COLUMNS = {"id": ["a", "b", "c", "é"], "x": [1.5, 2.0, 8.0, 9.0], "y": ["1", "2", "$8", "9"]}


def run_warmup_tasks() -> None:
    """Load every module and kernel that a request can need."""
    for task in generate_warmup_tasks():
        result = run_task(task, Limits(), lambda byte_count: None)
        if result.status != 200:
            raise RuntimeError(f"Warming up {task.operation} failed: {result.body!r}")


def generate_warmup_tasks() -> Iterator[Task]:
    for operation in OPERATIONS.values():
        for accept in operation.produces:
            yield Task(operation.name, orjson.dumps(operation.example), accept=accept)
    for media_type, body in _generate_files():
        yield Task("cluster", body, media_type, query="k=2&scale=standard&include=model")
    form = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nx\n1\n2\n9\r\n--b--\r\n'
    yield Task("cluster", gzip.compress(form), f"{media_types.MULTIPART}; boundary=b", "gzip")


def _generate_files() -> Iterator[tuple[str, bytes]]:
    rows = [tuple(_COLUMNS), *zip(*_COLUMNS.values(), strict=True)]
    yield media_types.CSV, "\n".join(",".join(map(str, row)) for row in rows).encode()
    table, workbook = pa.table(_COLUMNS), openpyxl.Workbook()
    files = {
        media_type: io.BytesIO()
        for media_type in (media_types.NPY, media_types.ARROW, media_types.XLSX)
    }
    np.save(files[media_types.NPY], np.eye(4))
    with pa.ipc.new_stream(files[media_types.ARROW], table.schema) as stream:
        stream.write_table(table)
    for row in rows:
        workbook.worksheets[0].append(row)
    workbook.save(files[media_types.XLSX])
    yield from ((media_type, file.getvalue()) for media_type, file in files.items())
