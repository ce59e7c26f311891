"""Job state transitions. Each is one conditional statement, so replicas cannot race.

A file is written before its row refers to it, and removed after the row stops referring to it.
`sweep` finds the files that a crash leaves in between through their rows.
"""

import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from mmap import mmap
from typing import Any

from sqlalchemy import ColumnElement, Executable, and_, case, func, select
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from bregma.options.media_types import JSON
from bregma_service.jobs import database
from bregma_service.jobs.files import (
    JobFiles,
    get_checksum_path,
    read_verified_result,
    verify_request,
)
from bregma_service.jobs.fingerprint import compute_fingerprint
from bregma_service.jobs.job_schema import JobRow
from bregma_service.jobs.table import JOBS, TERMINAL_STATUSES, VISIBLE_STATUSES
from bregma_service.schemas.messages import Task, TaskResult
from bregma_service.schemas.problems import ProblemError
from bregma_service.schemas.settings import Settings

MIN_BYTES_PER_SECOND = 5e6
_SWEEP_BATCH_SIZE = 200
_LABEL_REMOVAL_RETRY_SECONDS = 60

job = JOBS.c


class JobStore:
    """Its methods block, and raise OSError or SQLAlchemyError when storage fails."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.engine = database.create_database_engine(settings)
        self.files = JobFiles(settings.data_dir)
        self._is_initialized = False
        self._initialization_lock = threading.Lock()
        self._last_served_at: dict[str, float] = {}

    def submit_job(
        self, owner: str, idempotency_key: str | None, task: Task, body: bytes | mmap
    ) -> tuple[JobRow, bool]:
        """Store a job durably, or find the one with this key. Also return whether it is new."""
        digest = compute_fingerprint(task, body) if idempotency_key else None
        if existing_row := self._find_by_idempotency_key(owner, idempotency_key, digest):
            return existing_row, False
        self._check_queue_capacity(owner)
        job_id = self._insert_receiving_job(owner, task, len(body))
        is_receiving = (job.id == job_id) & (job.status == "receiving")
        try:
            self.files.save_request(job_id, body)
            accepted_row = self._update_job(
                is_receiving,
                status="queued",
                idempotency_key=idempotency_key,
                fingerprint=digest,
                expires_at=None,
            )
        except IntegrityError:  # A concurrent request has the same key.
            accepted_row = None
        except OSError:
            with suppress(SQLAlchemyError):
                self._remove_jobs(is_receiving)
            raise
        if accepted_row:
            return accepted_row, True
        self._remove_jobs(is_receiving)
        self.files.remove_directory(job_id)
        if existing_row := self._find_by_idempotency_key(owner, idempotency_key, digest):
            return existing_row, False
        raise TimeoutError("Storing the request exceeded its lease")

    def _check_queue_capacity(self, owner: str) -> None:
        """A full queue rejects only the clients that hold at least an equal fraction of it."""
        is_waiting = job.status.in_(["receiving", "queued"])
        rows = self._execute(select(job.owner, func.count()).where(is_waiting).group_by(job.owner))
        job_counts = {owner: 0} | {row[0]: row[1] for row in rows}
        limit = self._settings.max_queued_jobs
        if sum(job_counts.values()) >= limit and job_counts[owner] >= limit / len(job_counts):
            detail = (
                f"The job queue is full (BREGMA_MAX_QUEUED_JOBS={limit}), and {job_counts[owner]} "
                "of its jobs are this client's. Send the request again after Retry-After."
            )
            raise ProblemError(503, "overloaded", detail)

    def _find_by_idempotency_key(
        self, owner: str, idempotency_key: str | None, digest: str | None
    ) -> JobRow | None:
        if not idempotency_key:
            return None
        rows = self._execute(
            JOBS.select().where(job.owner == owner, job.idempotency_key == idempotency_key)
        )
        if rows and rows[0].fingerprint != digest:
            detail = "This Idempotency-Key came with a different request before. Use a new key."
            raise ProblemError(422, "idempotency_key_reused", detail)
        return rows[0] if rows else None

    def _insert_receiving_job(self, owner: str, task: Task, byte_count: int) -> str:
        job_id, now = secrets.token_hex(16), time.time()
        self._execute(
            JOBS.insert().values(
                id=job_id,
                owner=owner,
                status="receiving",
                progress=0,
                attempt=0,
                losses=0,
                content_type=task.content_type,
                content_encoding=task.content_encoding,
                query=task.query,
                accept=task.accept,
                tidied=False,
                created_at=now,
                expires_at=self._compute_lease_expiry(byte_count),
            )
        )
        return job_id

    def find_job(self, owner: str, job_id: str) -> JobRow:
        is_visible = (job.id == job_id) & (job.owner == owner) & job.status.in_(VISIBLE_STATUSES)
        if rows := self._execute(JOBS.select().where(is_visible)):
            return rows[0]
        raise build_job_not_found_error()

    def read_result(self, row: JobRow, prefer_json: bool = False) -> TaskResult:
        """Read the result in the job's format, or as JSON if `prefer_json` and it is stored."""
        path, media_type = self.files.get_result_path(row.id, row.attempt), row.result_type
        json_path = self.files.get_json_result_path(row.id, row.attempt)
        if prefer_json and (json_path.exists() or get_checksum_path(json_path).exists()):
            path, media_type = json_path, JSON
        try:
            return TaskResult(200, media_type, read_verified_result(path, media_type))
        except FileNotFoundError, ProblemError:
            self.find_job(row.owner, row.id)  # Raises a 404 if the job was removed concurrently.
            raise

    def cancel_or_remove(self, owner: str, job_id: str) -> tuple[JobRow, bool]:
        """Return the job's last state, and whether it was removed."""
        row = self.find_job(owner, job_id)
        if row.status in TERMINAL_STATUSES:
            self._remove_jobs(job.id == job_id)
            return row, True
        is_active = (job.id == job_id) & job.status.in_(["queued", "running"])
        # If it ended meanwhile, the caller sees that and keeps the result.
        return self._end_job(is_active, status="cancelled") or self.find_job(owner, job_id), False

    def claim_job(self) -> JobRow | None:
        """Claim the next client's oldest queued job, with a lease and a new attempt number."""
        while (owner := self._select_next_owner()) is not None:
            is_candidate = (job.status == "queued") & (job.owner == owner)
            select_oldest = select(job.id).where(is_candidate).order_by(job.created_at).limit(1)
            if claimed_row := self._update_job(
                is_candidate & (job.id == select_oldest.correlate(None).scalar_subquery()),
                status="running",
                attempt=job.attempt + 1,
                started_at=time.time(),
                leased_until=self._compute_lease_expiry(),
            ):
                self._last_served_at[owner] = time.time()
                return claimed_row
        return None

    def _select_next_owner(self) -> str | None:
        """Select the waiting client with the fewest running jobs, then the longest wait."""
        clients = self._execute(
            select(
                job.owner,
                func.count().filter(job.status == "running").label("running_count"),
                func.min(job.created_at).filter(job.status == "queued").label("queued_at"),
            )
            .where(job.status.in_(["queued", "running"]))
            .group_by(job.owner)
        )
        # Rebuilt from the active clients, so that it does not grow with every client ever seen.
        served_at = {row.owner: self._last_served_at.get(row.owner, 0.0) for row in clients}
        self._last_served_at = served_at
        priorities = [
            (row.running_count, max(row.queued_at, served_at[row.owner]), str(row.owner))
            for row in clients
            if row.queued_at is not None
        ]
        return min(priorities)[-1] if priorities else None

    def load_task(self, row: JobRow) -> Task:
        """Return the claimed job's request, after verifying its checksum."""
        path = self.files.get_request_path(row.id)
        with suppress(FileNotFoundError):  # Reported by `verify_request`.
            if (byte_count := path.stat().st_size) > MIN_BYTES_PER_SECOND:
                self._update_job(
                    _build_lease_condition(row), leased_until=self._compute_lease_expiry(byte_count)
                )
        verify_request(path)
        headers = row.content_type, row.content_encoding, row.query, row.accept
        return Task("cluster", path, *headers, client=row.owner, job_id=row.id)

    def renew_lease(self, row: JobRow, progress: float) -> bool:
        """Extend the lease. Return False if the job was cancelled or taken over."""
        return (
            self._update_job(
                _build_lease_condition(row),
                leased_until=self._compute_lease_expiry(),
                progress=progress,
            )
            is not None
        )

    def release_lease(self, row: JobRow, lost: bool) -> None:
        self._update_job(
            _build_lease_condition(row), status="queued", progress=0, losses=job.losses + int(lost)
        )

    def finish_job(self, row: JobRow, result: TaskResult, json_body: bytes = b"") -> JobRow | None:
        """Store `result` if this attempt still holds the lease. Idempotent."""
        self._last_served_at[row.owner] = time.time()
        if result.status >= 400:
            return self._end_job(
                _build_lease_condition(row), status="failed", error=result.body.decode()
            )
        lease_end = self._compute_lease_expiry(len(result.body) + len(json_body))
        if not self._update_job(_build_lease_condition(row), leased_until=lease_end, progress=1):
            return None
        self.files.save_result(row.id, row.attempt, result.body, json_body)
        ended_row = self._end_job(
            _build_lease_condition(row), status="succeeded", result_type=result.media_type
        )
        if ended_row is None:  # Make the sweep delete the file just written.
            self._update_job(job.id == row.id, tidied=False)
        return ended_row

    def requeue_abandoned(self) -> int:
        """Requeue the running jobs whose leases have expired, and return their count."""
        is_expired = (job.status == "running") & (job.leased_until < time.time())
        requeue = JOBS.update().where(is_expired).returning(job.id)
        return len(
            self._execute(requeue.values(status="queued", progress=0, losses=job.losses + 1))
        )

    def sweep(self) -> None:
        """Remove expired jobs, and the files that a crash left behind."""
        is_due = job.expires_at < time.time()
        if self._settings.source_root:  # Those are left to `claim_label_removals`.
            is_due &= job.status != "removed"
        if expired_ids := self._select_batch_ids(is_due):
            self._remove_jobs(job.id.in_(expired_ids) & is_due)
        select_uncleaned = (
            JOBS.select()
            .where(~job.tidied, job.status.in_(TERMINAL_STATUSES))
            .limit(_SWEEP_BATCH_SIZE)
        )
        for row in self._execute(select_uncleaned):
            self._clean_up_files(row)

    def claim_label_removals(self) -> Sequence[JobRow]:
        """Return removed jobs that may have labels. Each is due again later, until `purge_job`."""
        is_due = (job.status == "removed") & (job.expires_at < time.time())
        if not (job_ids := self._select_batch_ids(is_due)):
            return []
        postpone = JOBS.update().where(job.id.in_(job_ids) & is_due).returning(JOBS)
        return self._execute(postpone.values(expires_at=time.time() + _LABEL_REMOVAL_RETRY_SECONDS))

    def purge_job(self, job_id: str) -> None:
        """Delete a removed job's files and row."""
        self.files.remove_directory(job_id)
        self._execute(JOBS.delete().where(job.id == job_id))

    def _select_batch_ids(self, condition: ColumnElement[bool]) -> list[str]:
        return [
            row.id
            for row in self._execute(select(job.id).where(condition).limit(_SWEEP_BATCH_SIZE))
        ]

    def _end_job(self, condition: ColumnElement[bool], **values: Any) -> JobRow | None:
        now = time.time()
        expiry = now + self._settings.job_retention_seconds
        if row := self._update_job(condition, ended_at=now, expires_at=expiry, query="", **values):
            with suppress(OSError, SQLAlchemyError):  # Left to the sweep.
                self._clean_up_files(row)
        return row

    def _clean_up_files(self, row: JobRow) -> None:
        if row.status == "succeeded":
            self.files.remove_all_but_result(row.id, row.attempt)
        else:
            self.files.remove_directory(row.id)
        self._update_job(job.id == row.id, tidied=True)

    def _remove_jobs(self, condition: ColumnElement[bool]) -> None:
        # The worker of a cancelled job can still write labels until its lease ends.
        purge_at = case((job.status == "cancelled", func.coalesce(job.leased_until, 0)), else_=0)
        mark_removed = JOBS.update().where(condition).returning(job.id, job.attempt)
        for row in self._execute(
            mark_removed.values(status="removed", idempotency_key=None, expires_at=purge_at)
        ):
            if self._settings.source_root and row.attempt:
                self.files.remove_directory(row.id)
            else:
                self.purge_job(row.id)

    def _compute_lease_expiry(self, byte_count: int = 0) -> float:
        """Return the expiry time of a lease that also allows transferring `byte_count` bytes."""
        return time.time() + self._settings.job_lease_seconds + byte_count / MIN_BYTES_PER_SECOND

    def _update_job(self, condition: ColumnElement[bool], **values: Any) -> JobRow | None:
        rows = self._execute(JOBS.update().where(condition).values(values).returning(JOBS))
        return rows[0] if rows else None

    def _execute(self, statement: Executable) -> Sequence[JobRow]:
        with self._initialization_lock:
            if not self._is_initialized:
                self.files.create_root_directory()
                database.migrate_schema(self.engine)
                self._is_initialized = True
        with self.engine.begin() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else []


def build_job_not_found_error() -> ProblemError:
    return ProblemError(404, "job_not_found", "There is no such job. It may have expired.")


def _build_lease_condition(row: JobRow) -> ColumnElement[bool]:
    return and_(job.id == row.id, job.attempt == row.attempt, job.status == "running")
