"""Opens the database, and holds the few things that PostgreSQL and SQLite do differently.

Writers take one lock for the whole database. That keeps ids and totals right, however many
collectors and imports run at once. Readers see one moment, and never wait.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfoNotFoundError

import psycopg
import sqlalchemy as sql
import tzlocal
from sqlalchemy import ColumnElement, Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.store import migrations, tables
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import without_password

WRITE_LOCK = int.from_bytes(b"cputally")
LOCK_TIMEOUT = 600  # seconds
CONNECTIONS = 12


class DatabaseDown(CputallyError):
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


class Database:
    calendar: Calendar

    def __init__(self, url: str, time_zone: str | None = None, create: bool = False) -> None:
        """`create` also migrates. Without it, nothing is made or changed."""
        self.name = without_password(url)
        parsed = _parse_url(url)
        self.is_sqlite = parsed.drivername == "sqlite"
        if self.is_sqlite:
            self._find_file(Path(parsed.database or ""), create)
        arguments: dict[str, object] = {"timeout": LOCK_TIMEOUT}
        if not self.is_sqlite:
            arguments = {"connect_timeout": 10, "keepalives_idle": 30, "client_encoding": "utf8"}
        self._engine = sql.create_engine(
            parsed,
            connect_args=arguments,
            pool_pre_ping=not self.is_sqlite,
            pool_size=CONNECTIONS,
            hide_parameters=True,
        )
        if self.is_sqlite:
            sql.event.listen(self._engine, "connect", _prepare_sqlite)
        try:
            with self.writing() if create else self.reading() as connection:
                migrations.check_or_upgrade(connection, self.name, create)
                self.calendar = self._calendar(connection, time_zone, create)
        except BaseException:
            self.close()
            raise

    def _find_file(self, path: Path, create: bool) -> None:
        try:
            if create:
                path.parent.mkdir(parents=True, exist_ok=True)
            # It holds everybody's jobs, so only its owner may read it.
            os.close(os.open(path, os.O_RDWR | os.O_CREAT * create, 0o600))
        except OSError as error:
            cure = ". `cputally collect` makes it" * isinstance(error, FileNotFoundError)
            raise CputallyError(
                f"cannot open the database {path}: {error.strerror}{cure}"
            ) from None

    def _calendar(self, connection: Connection, wanted: str | None, create: bool) -> Calendar:
        stored = setting(connection, "time_zone")
        try:
            calendar = Calendar(zone := wanted or stored or tzlocal.get_localzone_name() or "UTC")
        except (ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise UsageError(
                f'set cluster.time_zone to a known zone, as in "Europe/Oslo": {error}'
            ) from error
        if zone != stored:
            if not create or connection.scalar(sql.select(tables.runs.c.key).limit(1)):
                raise UsageError(
                    f"{self.name} keeps its days and months in {stored}, and cluster.time_zone is "
                    f"{zone}. The zone cannot change once it holds jobs"
                )
            set_setting(connection, "time_zone", zone)
        return calendar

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
            kind = DatabaseDown if isinstance(cause, is_passing) else CputallyError
            reason = str(cause).strip().partition("\n")[0]
            raise kind(f"the database {self.name}: {reason}") from error

    @contextmanager
    def reading(self, limit: float = 0) -> Iterator[Connection]:
        """A query that takes more than `limit` seconds raises TookTooLong. 0 is no limit."""
        if not self.is_sqlite:
            first = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
            # Compiling a query takes PostgreSQL longer than most of these take to run.
            first += f"; SET LOCAL jit = off; SET LOCAL statement_timeout = {round(limit * 1000)}"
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
        """Only a write that touches no job, total or bill may do without the lock."""
        # A writer that hangs, or whose host has gone, must not keep the lock for ever.
        lock = (
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT}s'; "
            f"SET LOCAL jit = off; SELECT pg_advisory_xact_lock({WRITE_LOCK})"
        )
        first = ["BEGIN IMMEDIATE"] if self.is_sqlite else [lock] * locks
        with self._transaction(*first) as connection:
            yield connection


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def among(
    connection: Connection, column: ColumnElement[Any], values: Collection[Any]
) -> ColumnElement[bool]:
    """IN, with the whole list as one parameter."""
    if _is_sqlite(connection):
        each = sql.func.json_each(json.dumps(list(values))).table_valued("value")
        return column.in_(sql.select(each.c.value))
    return column == sql.any_(sql.literal(list(values), postgresql.ARRAY(column.type)))


def insert_rows(connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Each row has every column, in order."""
    if not rows:
        return
    driver: Any = connection.connection.driver_connection
    if _is_sqlite(connection):
        marks = ", ".join("?" * len(table.c))
        connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({marks})", list(rows))
        return
    names = ", ".join(f'"{name}"' for name in table.c.keys())  # noqa: SIM118
    with driver.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([each.type.compile(connection.dialect).lower() for each in table.c])
        for row in rows:
            copy.write_row(row)


def upsert_rows(
    connection: Connection,
    table: Table,
    rows: Sequence[Sequence[Any]],
    changes: Callable[[Any], dict[str, Any]] | None = None,
) -> None:
    """`changes` is given the new row's columns. Without it, the new row replaces the old."""
    if not rows:
        return
    statement: Any = (sqlite if _is_sqlite(connection) else postgresql).insert(table)
    parameters = None
    if _is_sqlite(connection):
        parameters = [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
    else:  # one statement with an array for each column is several times faster
        arrays = (
            sql.literal(list(values), postgresql.ARRAY(column.type))
            for column, values in zip(table.c, zip(*rows, strict=True), strict=True)
        )
        source = sql.func.unnest(*arrays).table_valued(*table.c.keys()).render_derived()
        statement = statement.from_select(table.c.keys(), sql.select(source))
    new = statement.excluded
    replaced = {each.name: new[each.name] for each in table.c if not each.primary_key}
    statement = statement.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=changes(new) if changes else replaced
    )
    connection.execute(statement, parameters)


def update_rows(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """Each row has its primary key, and the same other columns."""
    if rows:
        (key,) = table.primary_key
        statement = table.update().where(key == sql.bindparam("_key"))
        connection.execute(statement, [row | {"_key": row[key.name]} for row in rows])


def setting(connection: Connection, name: str) -> str | None:
    table = tables.settings
    value: str | None = connection.scalar(sql.select(table.c.value).where(table.c.name == name))
    return value


def set_setting(connection: Connection, name: str, value: object) -> None:
    upsert_rows(connection, tables.settings, [(name, str(value))])
