"""Run by Alembic, inside the transaction that `database.migrate_schema` has opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"], version_table="bregma_schema_version"
)
context.run_migrations()
