"""The messages between the server and a worker: unparsed requests and encoded responses."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

OperationName = Literal["cluster", "evaluate", "assign", "cut", "quantization"]


@dataclass(frozen=True)
class Task:
    """An unparsed request. A large body is a file, which the worker maps and never changes."""

    operation: OperationName
    body: bytes | Path
    content_type: str = "application/json"
    content_encoding: str = ""
    query: str = ""
    accept: str = ""
    client: str = ""
    """The authenticated client, as the jobs table names it in `owner`."""
    job_id: str = ""
    """Set if the task is a stored job."""


@dataclass(frozen=True)
class TaskResult:
    """A finished response."""

    status: int
    media_type: str
    body: bytes
    retained_objects: object = field(default=None, repr=False, compare=False)
    """Intermediate objects. Freeing them takes milliseconds, so is deferred until after sending."""


NO_CONTENT = TaskResult(204, "", b"")
