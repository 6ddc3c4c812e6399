"""Opens the database, PostgreSQL or SQLite, and gives its transactions.

Writers take one lock for the whole database. That keeps ids and totals right, however many
collectors and imports run at once. Readers see one moment, and never wait.
"""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfoNotFoundError

import psycopg
import sqlalchemy as sql
import tzlocal
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.store import migrations, rows, tables
from cputally.cluster.store.rebuild import Progress
from cputally.util.errors import CputallyError, UsageError
from cputally.util.progress import progress_teller
from cputally.util.text import without_password

log = logging.getLogger(__name__)

WRITE_LOCK = int.from_bytes(b"cputally")
LOCK_TIMEOUT = 600  # seconds
CONNECTIONS = 12


class DatabaseFault(CputallyError):
    """Its message names the database, and so is not for ordinary users."""


class DatabaseDown(DatabaseFault):
    """Trying again later may help."""


class TookTooLong(CputallyError):
    pass


def now() -> int:
    return time.time_ns() // 1000


def _parse_url(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
        if url.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
    except (sql.exc.ArgumentError, ValueError):
        pass
    raise UsageError(
        f"{without_password(text)[:200]!r} is not a database; write postgresql://HOST/NAME, or "
        "sqlite:///FILE (with a fourth slash for an absolute path)"
    )


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin when this module says
    connection.execute("PRAGMA journal_mode = WAL")


def _is_empty(connection: Connection) -> bool:
    firsts = (each.select().limit(1) for each in (tables.runs, tables.attempts, tables.totals))
    return not any(connection.execute(query).first() for query in firsts)


class Database:
    calendar: Calendar  # as of the latest look; a transaction takes its own from rows.calendar_of

    def __init__(self, url: str, create: bool = False) -> None:
        """Connect. `open` or `rebuild` must follow, and `create` makes a missing file."""
        self.name = without_password(url)
        parsed = _parse_url(url)
        self.is_sqlite = parsed.drivername == "sqlite"
        if self.is_sqlite:
            self._find_file(Path(parsed.database or ""), create)
        arguments: dict[str, object] = {"timeout": LOCK_TIMEOUT}
        if not self.is_sqlite:
            arguments = {"connect_timeout": 10, "keepalives_idle": 30, "client_encoding": "utf8"}
            arguments["prepare_threshold"] = None  # an older pgbouncer loses prepared statements
        self._engine = sql.create_engine(
            parsed,
            connect_args=arguments,
            pool_pre_ping=not self.is_sqlite,
            pool_size=CONNECTIONS,
            hide_parameters=True,
        )
        if self.is_sqlite:
            sql.event.listen(self._engine, "connect", _prepare_sqlite)

    @classmethod
    def open(cls, url: str, time_zone: str | None = None, create: bool = False) -> Self:
        """Return the database, ready for use. Without `create`, nothing is made or migrated."""
        database = cls(url, create)
        try:
            with database.writing() if create else database.reading() as connection:
                if is_old := not migrations.is_current(connection, database.name, create):
                    migrations.convert(connection)
                database._use_zone(connection, time_zone, create and _is_empty(connection))
                if is_old:
                    migrations.derive_again(connection, progress_teller(log.warning, "upgrading"))
        except BaseException:
            database.close()
            raise
        return database

    def rebuild(self, time_zone: str | None, progress: Progress) -> int:
        """Derive everything again, in the time zone if one is given, and count the records."""
        with self.writing() as connection:
            if not migrations.is_current(connection, self.name, may_upgrade=True):
                migrations.convert(connection)
                self._use_zone(connection, None, may_change=True)
                migrations.derive_again(connection, progress)
            self._use_zone(connection, time_zone, may_change=True)
            return migrations.derive_again(connection, progress)

    def _find_file(self, path: Path, create: bool) -> None:
        try:
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            # To close a file drops every lock that SQLite holds on it in this process.
            if not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
                # It holds everybody's jobs, so only its owner may read it.
                os.close(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600))
        except OSError as error:
            cure = ". `cputally collect` makes it" if isinstance(error, FileNotFoundError) else ""
            raise CputallyError(
                f"cannot open the database {path}: {error.strerror}{cure}"
            ) from None

    def _use_zone(self, connection: Connection, wanted: str | None, may_change: bool) -> None:
        stored = rows.setting(connection, "time_zone")
        try:
            Calendar(zone := wanted or stored or tzlocal.get_localzone_name() or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise UsageError(
                f'set cluster.time_zone to a known zone, as in "Europe/Oslo": {error}'
            ) from error
        if zone != stored:
            if not may_change:
                raise UsageError(
                    f"{self.name} keeps its days and months in {stored}, and cluster.time_zone is "
                    f"{zone}. `cputally database rebuild` changes it"
                )
            rows.set_setting(connection, "time_zone", zone)
        self.calendar = rows.calendar_of(connection)

    def erase_what_was_deleted(self) -> None:
        """Have the database give up the old rows that its files still hold."""
        with self._engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM")
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, *first: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in first:
                    connection.exec_driver_sql(statement)
                yield connection
        except (sql.exc.DBAPIError, sql.exc.TimeoutError, psycopg.Error) as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, psycopg.errors.QueryCanceled) or str(cause) == "interrupted":
                raise TookTooLong("that took too long; ask for a shorter period") from error
            is_passing = psycopg.OperationalError, sqlite3.OperationalError, sql.exc.TimeoutError
            kind = DatabaseDown if isinstance(cause, is_passing) else DatabaseFault
            reason = str(cause).strip().partition("\n")[0]
            raise kind(f"the database {self.name}: {reason}") from error

    @contextmanager
    def reading(self, limit: float = 0) -> Iterator[Connection]:
        """Begin a transaction in which a query of over `limit` seconds raises TookTooLong."""
        if not self.is_sqlite:
            first = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            # Compiling a query takes PostgreSQL longer than most of these take to run.
            first += f"; SET LOCAL jit = off; SET LOCAL statement_timeout = {round(limit * 1000)}"
            # Rows lie in the order of their dates, so reading a period by its index is cheap.
            first += "; SET LOCAL random_page_cost = 1.1"
            first += "; SET LOCAL work_mem = '16MB'"  # so that a day's slices are sorted in memory
            with self._transaction(first) as connection:
                yield connection
            return
        deadline = time.monotonic() + limit
        with self._transaction("BEGIN") as connection:
            driver: Any = connection.connection.driver_connection
            driver.set_progress_handler(lambda: bool(limit) and time.monotonic() > deadline, 10**6)
            try:
                yield connection
            finally:
                driver.set_progress_handler(None, 0)

    @contextmanager
    def writing(self, locks: bool = True) -> Iterator[Connection]:
        """Begin a transaction. One that touches no job, total or bill needs no lock."""
        # A writer that hangs, or whose host has gone, must not keep the lock for ever.
        lock = (
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT}s'; "
            # A table that grows fast has no statistics yet, and each batch would read all of it.
            "SET LOCAL enable_seqscan = off; "
            f"SET LOCAL jit = off; SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        )
        first = ["BEGIN IMMEDIATE"] if self.is_sqlite else [lock] if locks else []
        with self._transaction(*first) as connection:
            yield connection
