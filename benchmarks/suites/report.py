"""Reports: a request answered as HTML, beside the same request answered as JSON"""

import io
from functools import partial
from typing import Any

import numpy as np

from benchmarks.bench import Harness
from benchmarks.caller import encode_json
from benchmarks.data import generate_mixture, generate_topic_counts
from benchmarks.table import format_duration
from benchmarks.timing import measure_median_time


def run_suite(harness: Harness) -> None:
    for row_count, column_count, k in (
        (1000, 4, 4),
        (1_000_000, 16, 8),
        (50_000, 384, 20),
        (50_000, 8, 2000),
    ):
        if harness.is_selected(case_name := f"Report, {row_count:,} × {column_count}, k={k}"):
            np.save(
                file := io.BytesIO(), generate_mixture(row_count, column_count, k, separation=3)
            )
            _compare_html_with_json(
                harness, case_name, file.getvalue(), "application/x-npy", k=k, effort="fast"
            )
    if harness.is_selected(case_name := "Report, sparse 30,000 × 20,000, k=50"):
        counts = generate_topic_counts(30_000, 20_000, 50, 100)
        csr_arrays = {"indptr": counts.indptr, "indices": counts.indices, "values": counts.data}
        body = encode_json({"sparse": csr_arrays | {"n_columns": 20_000}})
        _compare_html_with_json(
            harness, case_name, body, "application/json", k=50, distance="cosine", effort="fast"
        )


def _compare_html_with_json(
    harness: Harness, case_name: str, body: bytes, content_type: str, **options: Any
) -> None:
    client = harness.server.client

    def send_request(accept: str) -> bytes:
        headers = {"Content-Type": content_type, "Accept": accept}
        response = client.post("/cluster", content=body, params=options, headers=headers)
        return response.raise_for_status().content

    json_seconds, _ = measure_median_time(partial(send_request, "application/json"))
    seconds, report = measure_median_time(partial(send_request, "text/html"))
    harness.table.add_row(
        f"{case_name} ({len(report) / 1000:.0f} kB)",
        format_duration(seconds),
        f"{format_duration(json_seconds)} as JSON",
        json_seconds / seconds,
    )
