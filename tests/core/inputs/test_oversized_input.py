"""Oversized input is rejected early, by workers whose memory is capped with RLIMIT_DATA."""

import gzip
import io
import socket
import sys
import zipfile

import numpy as np
import psutil
import pytest

import workloads
from live_server import LiveServer, get_problem_code, read_response, start_request, wait_until

MB = 2**20
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"max_body_bytes": 16 * MB, "max_decompressed_bytes": 64 * MB, "max_stall_seconds": 1}
    limits |= {"max_rows": 200_000, "max_columns": 1000, "max_k": 500}
    with LiveServer(tmp_path_factory.mktemp("limits"), workers=1, **limits) as live_server:
        wait_until(lambda: live_server.get_metric("bregma_workers", state="idle") == 3)
        if sys.platform == "linux":  # Only Linux has prlimit.
            for worker in live_server.get_workers():
                cap = worker.memory_info().data + 512 * MB
                worker.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield live_server


def build_truncated_npy(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return {
        "content": file.getvalue() + bytes(64),
        "headers": {"Content-Type": "application/x-npy"},
    }


def build_gzip_bomb():
    """8 GB in 8 MB."""
    body = gzip.compress(b" " * (8 * MB)) * 1024
    return {"content": body, "headers": JSON | {"Content-Encoding": "gzip"}}


def build_workbook_bomb():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
        archive.writestr("xl/worksheets/sheet1.xml", bytes(100 * MB))
    return {"files": {"file": ("book.xlsx", file.getvalue())}}


def build_parquet_bomb():
    import pyarrow as pa
    import pyarrow.parquet as pq

    file, column = io.BytesIO(), np.zeros(190_000)
    pq.write_table(pa.table({f"x{n}": column for n in range(400)}), file)
    return {"files": {"file": ("zeros.parquet", file.getvalue())}}


CASES = {
    "body": (lambda: {"content": bytes(17 * MB), "headers": JSON}, 413),
    "chunked body": (lambda: {"content": iter([bytes(MB)] * 17), "headers": JSON}, 413),
    "gzip": (build_gzip_bomb, 413),
    "workbook": (build_workbook_bomb, 413),
    "parquet": (build_parquet_bomb, 413),
    "nesting": (
        lambda: {"content": b'{"data":' + b"[" * MB + b"]" * MB + b"}", "headers": JSON},
        413,
    ),
    "rows": (lambda: workloads.build_npy_request(np.zeros((200_001, 1)), k=1), 413),
    "columns": (lambda: workloads.build_npy_request(np.zeros((2, 1001)), k=1), 413),
    "k": (lambda: workloads.build_npy_request(np.arange(600.0)[:, None], k=501), 413),
    "npy of 1.6 GB": (lambda: build_truncated_npy((200_000, 1000)), 400),
    "npy past 64 bits": (lambda: build_truncated_npy((2**62, 2**62)), 400),
}


@pytest.mark.parametrize("path", ["/cluster", "/jobs"])
@pytest.mark.parametrize("case", CASES)
def test_oversized_input_is_rejected_within_one_cpu_second(server, case, path):
    def get_cpu_seconds():
        processes = [psutil.Process(server.process.pid), *server.get_workers()]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    build_request, status = CASES[case]
    request, before = build_request(), get_cpu_seconds()
    assert get_problem_code(server.client.post(path, **request), status)
    assert get_cpu_seconds() - before < 1
    assert server.get_metric("bregma_worker_replacements_total") == 0


def test_oversized_content_length_is_rejected_before_body(server):
    response = read_response(
        start_request(server.client, "/cluster", headers={"Content-Length": str(10**12)})
    )
    assert get_problem_code(response, 413) == "body_too_large"
    assert (response.json()["estimate"], response.json()["limit"]) == (10**12, 16 * MB)


def test_stalled_or_aborted_upload_releases_buffer(server):
    partial_request = {"headers": {"Content-Length": str(8 * MB)}, "content": b"{"}
    with start_request(server.client, "/cluster", **partial_request) as connection:
        connection.shutdown(socket.SHUT_RDWR)
    assert get_problem_code(
        read_response(start_request(server.client, "/cluster", **partial_request)), 408
    )
    assert server.get_metric("bregma_buffered_body_bytes") == 0


def test_pickle_in_npy_file_is_never_loaded(server, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    response = server.client.post(
        "/cluster", **workloads.build_npy_request(np.array([[FileCreator()]]), k=1)
    )
    assert response.status_code in (400, 422)
    assert not (tmp_path / "touched").exists()
