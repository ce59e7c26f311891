"""The public representation of a job."""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, Literal

from sqlalchemy import Row

from bregma.options.base import Double, Int64, Schema
from bregma_service.schemas.problems import Problem

JobRow = Row[*tuple[Any, ...]]


class Job(Schema):
    """A clustering that runs in the background."""

    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Double
    """From 0 to 1. It starts again if the job has to."""
    error: Problem | None = None
    """Why the job failed."""
    attempts: Int64
    """How many times the job has been started."""
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    expires_at: datetime | None = None
    """When an ended job and its result will be removed."""


def read_job_error(row: JobRow) -> Problem:
    """Parse a failed job's error. It is final, so a 503, which clients retry, becomes a 500."""
    problem = Problem.model_validate_json(row.error)
    if problem.status != HTTPStatus.SERVICE_UNAVAILABLE:
        return problem
    status = HTTPStatus.INTERNAL_SERVER_ERROR
    return problem.model_copy(update={"status": status.value, "title": status.phrase})


def describe_job(row: JobRow) -> Job:
    timestamps = {
        name: datetime.fromtimestamp(seconds, UTC)
        for name in ("created_at", "started_at", "ended_at", "expires_at")
        if (seconds := getattr(row, name)) is not None
    }
    return Job(
        id=row.id,
        status=row.status,
        progress=float(row.progress),
        error=row.error and read_job_error(row),
        attempts=row.attempt,
        **timestamps,
    )
