"""The current schema of the jobs table. Any change needs a new file in migrations/versions."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text

TERMINAL_STATUSES = ("succeeded", "failed", "cancelled")
VISIBLE_STATUSES = ("queued", "running", *TERMINAL_STATUSES)

JOBS = Table(
    "bregma_jobs",
    MetaData(),
    Column("id", String(32), primary_key=True),
    Column("owner", String(64), nullable=False),
    Column("idempotency_key", String(255)),
    Column("fingerprint", String(64)),
    # Also "receiving" and "removed", so that every file belongs to a row at every moment.
    Column("status", String(16), nullable=False),
    Column("progress", Double, nullable=False),
    # Fencing token: incremented by each claim, and only the latest attempt may write.
    Column("attempt", Integer, nullable=False),
    # Attempts that ended in a crash, rather than in a graceful shutdown.
    Column("losses", Integer, nullable=False),
    Column("content_type", Text, nullable=False),
    Column("content_encoding", Text, nullable=False),
    Column("query", Text, nullable=False),
    Column("accept", Text, nullable=False),
    Column("result_type", Text),
    Column("error", Text),
    # Whether the job has ended and its directory contains only a result.
    Column("tidied", Boolean, nullable=False),
    # Times are Unix timestamps in seconds.
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("ended_at", Double),
    Column("leased_until", Double),
    Column("expires_at", Double),
    Index("bregma_jobs_by_key", "owner", "idempotency_key", unique=True),
    Index("bregma_jobs_by_status", "status", "created_at"),
    Index("bregma_jobs_by_expiry", "expires_at"),
    Index("bregma_jobs_by_tidiness", "tidied"),
)
