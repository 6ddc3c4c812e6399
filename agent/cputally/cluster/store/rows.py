"""Reads and writes rows by name, and holds what PostgreSQL and SQLite do differently in that."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from cputally.cluster.accounting.calendar import Calendar
from cputally.cluster.store.tables import settings

Row = Mapping[str, Any]


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def among(
    connection: Connection, column: ColumnElement[Any], values: Collection[Any]
) -> ColumnElement[bool]:
    """Return IN, with the whole list as one parameter."""
    elements = sql.func.json_each if is_sqlite(connection) else sql.func.json_array_elements_text
    listed: Any = sql.literal(json.dumps(list(values)), sql.Text)
    each = elements(listed if is_sqlite(connection) else listed.cast(sql.JSON)).table_valued(
        "value"
    )
    return column.in_(sql.select(each.c.value.cast(column.type)))


def read(connection: Connection, query: sql.Select[Any]) -> Iterator[dict[str, Any]]:
    with connection.execute(query) as result:
        names = list(result.keys())
        for row in result:
            yield dict(zip(names, row, strict=True))


def insert(connection: Connection, table: Table, rows: Iterable[Row]) -> None:
    """Add rows in bulk. Each has every column. What yields them must not use the connection."""
    if not rows:
        return
    names = ", ".join(f'"{column.name}"' for column in table.c)
    values = map(itemgetter(*table.c.keys()), rows)
    if is_sqlite(connection):
        marks = ", ".join("?" * len(table.c))
        statement = f"INSERT INTO {table.name} ({names}) VALUES ({marks})"
        if listed := list(values):
            connection.exec_driver_sql(statement, listed)
        return
    driver: Any = connection.connection.driver_connection
    with driver.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([each.type.compile(connection.dialect).lower() for each in table.c])
        for row in values:
            copy.write_row(row)


def delete(connection: Connection, column: sql.Column[Any], values: Collection[Any]) -> None:
    if values:
        connection.execute(column.table.delete().where(among(connection, column, values)))


def insert_into(connection: Connection, table: Table) -> Any:
    """Return an INSERT that can say what to do on a conflict."""
    return (sqlite if is_sqlite(connection) else postgresql).insert(table)


def upsert(
    connection: Connection,
    table: Table,
    rows: Sequence[Row],
    changes: Callable[[Any], dict[str, Any]] | None = None,
) -> None:
    """Add rows, or replace those with the same key. `changes` merges the two instead."""
    if not rows:
        return
    statement = insert_into(connection, table)
    new = statement.excluded
    replaced = {each.name: new[each.name] for each in table.c if not each.primary_key}
    statement = statement.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=changes(new) if changes else replaced
    )
    connection.execute(statement, list(rows))


def setting(connection: Connection, name: str) -> str | None:
    query = sql.select(settings.c.value).where(settings.c.name == name)
    value: str | None = connection.scalar(query)
    return value


def set_setting(connection: Connection, name: str, value: object) -> None:
    upsert(connection, settings, [{"name": name, "value": str(value)}])


def calendar_of(connection: Connection) -> Calendar:
    """Return the database's calendar. A rebuild may change it while others have it open."""
    known = {row.name: row.value for row in connection.execute(settings.select())}
    return _calendar(known["time_zone"], known.get("first_kept_day"), known.get("kept_since"))


@lru_cache
def _calendar(zone: str, first_kept_day: str | None, kept_since: str | None) -> Calendar:
    kept = (int(first_kept_day), int(kept_since)) if first_kept_day and kept_since else None
    return Calendar(zone, kept)
