"""SQLite and PostgreSQL connections, and schema migration.

All dialect-specific code is in this module.
"""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, InvalidRequestError

from bregma_service.schemas.settings import Settings, SettingsError

CONNECTION_POOL_SIZE = 4

_MIN_SQLITE_VERSION = (3, 35)  # The first with UPDATE ... RETURNING.
_MIGRATION_LOCK_ID = int.from_bytes(b"bregma")
_POSTGRESQL_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "5000"}


def create_database_engine(settings: Settings) -> Engine:
    """Validate `database_url` and load its driver, without connecting."""
    try:
        engine = create_engine(
            _build_url(settings),
            pool_size=CONNECTION_POOL_SIZE,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ArgumentError, ValueError:
        raise SettingsError(
            "BREGMA_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME "
            "or sqlite:///PATH."
        ) from None
    except ImportError:
        raise SettingsError(
            "PostgreSQL needs the extra `postgres`: run scripts/setup postgres, or "
            "pip install 'psycopg[binary]'."
        ) from None
    if engine.dialect.name == "sqlite":
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            raise SettingsError(
                f"Jobs require SQLite {'.'.join(map(str, _MIN_SQLITE_VERSION))} or later, but this "
                f"Python uses {sqlite3.sqlite_version}. Upgrade SQLite, or set "
                "BREGMA_DATABASE_URL to a PostgreSQL database."
            )
        event.listen(engine, "connect", _enable_durable_writes)
    return engine


def _build_url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_dir.absolute() / "jobs.sqlite"))
    url = make_url(settings.database_url.get_secret_value())
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise ValueError(url.drivername)
    return url


def _enable_durable_writes(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def migrate_schema(engine: Engine) -> None:
    """Upgrade to the latest schema, in one transaction under an exclusive lock."""
    # Slow to import, and this function runs concurrently with server startup.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    is_sqlite = engine.dialect.name == "sqlite"
    if is_sqlite and not (path := Path(str(engine.url.database))).exists():
        path.touch(mode=0o600)
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE"
            if is_sqlite
            else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})"
        )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "bregma_service.jobs:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InvalidRequestError(f"The database is of a later release. {error}") from None
