"""Create the jobs table."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "bregma_jobs",
        Column("id", String(32), primary_key=True),
        Column("owner", String(64), nullable=False),
        Column("idempotency_key", String(255)),
        Column("fingerprint", String(64)),
        Column("status", String(16), nullable=False),
        Column("progress", Double, nullable=False),
        Column("attempt", Integer, nullable=False),
        Column("losses", Integer, nullable=False),
        Column("content_type", Text, nullable=False),
        Column("content_encoding", Text, nullable=False),
        Column("query", Text, nullable=False),
        Column("accept", Text, nullable=False),
        Column("result_type", Text),
        Column("error", Text),
        Column("tidied", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("started_at", Double),
        Column("ended_at", Double),
        Column("leased_until", Double),
        Column("expires_at", Double),
    )
    op.create_index("bregma_jobs_by_key", "bregma_jobs", ["owner", "idempotency_key"], unique=True)
    op.create_index("bregma_jobs_by_status", "bregma_jobs", ["status", "created_at"])
    op.create_index("bregma_jobs_by_expiry", "bregma_jobs", ["expires_at"])
    op.create_index("bregma_jobs_by_tidiness", "bregma_jobs", ["tidied"])
