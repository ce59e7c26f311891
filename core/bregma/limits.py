"""The size and memory limits of a request, and their enforcement."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from bregma.errors import InputError, LimitError
from bregma.options.base import Int64
from bregma.runtime.system_resources import get_memory_capacity

_GIB = 2**30
_MIN_RESERVED_BYTES = 2**25

MEMORY_RESERVER: ContextVar[Callable[[int], None] | None] = ContextVar("reserve", default=None)
"""The callback through which the running task reserves a number of bytes."""

LimitName = Literal[
    "max_body_bytes",
    "max_decompressed_bytes",
    "max_nesting",
    "max_rows",
    "max_columns",
    "max_k",
    "max_job_memory_bytes",
]


class Limits(BaseModel):
    """The limits in force."""

    max_body_bytes: Int64 = Field(default=_GIB, gt=0, description="A request's body, as sent.")
    max_decompressed_bytes: Int64 = Field(
        default=2 * _GIB,
        gt=0,
        description="A gzip body, workbook, Parquet or Arrow file, once unpacked.",
    )
    max_nesting: Int64 = Field(
        default=32, gt=0, le=200, description="Levels of JSON arrays and objects."
    )
    max_rows: Int64 = Field(default=50_000_000, gt=0, description="Rows in one request.")
    max_columns: Int64 = Field(default=2**20, gt=0, description="Columns in one request.")
    max_k: Int64 = Field(default=100_000, gt=0, description="Clusters in one result.")
    max_job_memory_bytes: Int64 = Field(
        default=4 * _GIB, gt=0, description="The memory of one request or job."
    )

    def enforce(self, name: LimitName, amount: int, subject: str, advice: str = "") -> None:
        """Raise `LimitError` if `amount` exceeds the limit `name`. `subject` names the amount."""
        limit: int = getattr(self, name)
        if amount <= limit:
            return
        unit = " bytes" if name.endswith("_bytes") else ""
        raise LimitError(
            _ERROR_CODES[name],
            f"{subject} is {amount:,}{unit}, over the limit of {limit:,}{unit} "
            f"(BREGMA_{name.upper()}). {advice}".rstrip(),
            estimate=min(amount, 2**63 - 1),
            limit=limit,
        )

    def reserve(self, name: LimitName, byte_count: int, subject: str) -> None:
        """Check `byte_count` against the limit `name` and the job's memory, then reserve it."""
        self.enforce(name, byte_count, subject)
        self.enforce("max_job_memory_bytes", byte_count, subject)
        if byte_count > _MIN_RESERVED_BYTES and (reserve := MEMORY_RESERVER.get()):
            reserve(byte_count)

    def enforce_shape(self, row_count: int, column_count: int) -> None:
        """Check the row and column limits, and reserve the memory of a float64 matrix."""
        self.enforce("max_rows", row_count, "The number of rows")
        self.enforce("max_columns", column_count, "The number of columns")
        subject = f"The memory for {row_count:,} × {column_count:,} cells"
        self.reserve("max_job_memory_bytes", 8 * row_count * column_count, subject)


_ERROR_CODES: dict[LimitName, str] = {
    "max_body_bytes": "body_too_large",
    "max_decompressed_bytes": "decompressed_too_large",
    "max_nesting": "nested_too_deeply",
    "max_rows": "too_many_rows",
    "max_columns": "too_many_columns",
    "max_k": "too_many_clusters",
    "max_job_memory_bytes": "memory_limit",
}


def check_memory_limit(memory: int, limits: Limits, advice: str = "") -> int:
    """Return `memory`, in bytes, after checking it against `max_job_memory_bytes`."""
    limits.enforce("max_job_memory_bytes", memory, "The job's estimated memory", advice)
    return memory


def get_local_limits() -> Limits:
    """Return the limits of the library and the command line, which may use all of the memory."""
    capacity = get_memory_capacity()
    values: dict[str, Any] = {"max_job_memory_bytes": capacity, "max_decompressed_bytes": capacity}
    for name in Limits.model_fields:
        if value := os.environ.get(f"BREGMA_{name.upper()}"):
            values[name] = value
    try:
        return Limits(**values)
    except ValidationError as error:
        first_error = error.errors()[0]
        detail = f"BREGMA_{str(first_error['loc'][0]).upper()}: {first_error['msg']}."
        raise InputError("bad_setting", detail) from None
