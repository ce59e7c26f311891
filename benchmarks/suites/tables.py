"""Reading tables, and the command line."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
from pyarrow import csv

from benchmarks.bench import Harness
from benchmarks.caller import encode_json
from benchmarks.data import generate_mixture
from bregma.limits import Limits
from bregma.options.media_types import XLSX
from bregma_service.schemas.messages import Task
from bregma_service.worker import dispatch

_EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "customers.csv"
# Reading may take up to 1.5 times as long as the format's parser alone.
_READ_TARGET_SPEEDUP = 0.67


def run_suite(harness: Harness) -> None:
    table_generators: dict[str, Callable[[], pa.Table]] = {
        "330,000 × 16 doubles": lambda: _convert_to_table(generate_mixture(330_000, 16, 8)),
        "1,500,000 × 6, with ids and text": _generate_customer_table,
        "50,000 × 784 integers": lambda: _convert_to_table(
            (np.abs(generate_mixture(50_000, 784, 8)) * 20).astype(int)
        ),
    }
    for shape, generate_table in table_generators.items():
        if harness.is_selected(case_name := f"100 MB of CSV into a matrix, {shape}"):
            path = harness.temporary_directory / "table.csv"
            csv.write_csv(generate_table(), path, csv.WriteOptions(quoting_style="none"))
            peers = {"pyarrow.csv, to columns only": partial(csv.read_csv, path)}
            harness.compare_with_peers(
                case_name, partial(_read_request, path, "text/csv"), peers, _READ_TARGET_SPEEDUP
            )
    if harness.is_selected(case_name := "JSON into a matrix, 200,000 × 16"):
        path = harness.temporary_directory / "rows.json"
        path.write_bytes(encode_json({"data": generate_mixture(200_000, 16, 8)}))
        harness.time_case(case_name, partial(_read_request, path, "application/json"))
    if harness.is_selected(case_name := "CSV with a footnote into a matrix, 100,000 × 16 doubles"):
        path = harness.temporary_directory / "uneven.csv"
        csv.write_csv(_convert_to_table(generate_mixture(100_000, 16, 8)), path)
        path.write_bytes(path.read_bytes() + b"Source: a seeded mixture\n")
        harness.time_case(case_name, partial(_read_request, path, "text/csv"))
    if harness.is_selected(case_name := "xlsx into a matrix, 10,000 × 19"):
        path, workbook = harness.temporary_directory / "rows.xlsx", openpyxl.Workbook()
        for row in generate_mixture(10_000, 19, 8).round(4).tolist():
            workbook.worksheets[0].append(row)
        workbook.save(path)
        peers = {"openpyxl, to values only": partial(_read_sheet_values, path)}
        harness.compare_with_peers(
            case_name, partial(_read_request, path, XLSX), peers, _READ_TARGET_SPEEDUP
        )
    run_command = partial(
        harness.run_cli, "cluster", _EXAMPLE_PATH, "--k", 4, "--scale", "standard"
    )
    if harness.is_selected(case_name := "`bregma cluster` on the example file"):
        run_command()  # Compiles the kernels if they are not cached.
        harness.time_case(case_name, run_command, 2)


def _read_request(path: Path, media_type: str) -> None:
    """Parse and validate a request body, as a worker does before clustering."""
    response = dispatch.validate_task(
        Task("cluster", path, media_type, query="k=8"), Limits(), lambda memory: None
    )
    if response.status >= 400:
        raise RuntimeError(response.body)


def _read_sheet_values(path: Path) -> list[tuple[object, ...]]:
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        return list(workbook.worksheets[0].values)


def _convert_to_table(matrix: np.ndarray) -> pa.Table:
    return pa.table({f"x{column_index}": column for column_index, column in enumerate(matrix.T)})


def _generate_customer_table() -> pa.Table:
    generator, row_count = np.random.default_rng(0), 1_500_000
    ids = pa.array([f"C{number:08}" for number in generator.permutation(row_count)])
    cities = pa.array(["São Paulo", "New York", "Oslo"]).take(generator.integers(3, size=row_count))
    table = _convert_to_table(generate_mixture(row_count, 6, 8).round(4))
    return table.add_column(0, "city", cities).add_column(0, "customer_id", ids)
