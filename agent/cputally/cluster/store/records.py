"""Reads and writes the two tables of records: `runs` and `attempts`."""

from collections.abc import Collection, Container, Sequence
from typing import Any

from sqlalchemy import Connection

from cputally.cluster.accounting.record import Record
from cputally.cluster.store import rows
from cputally.cluster.store.tables import attempts, runs
from cputally.model.attempt import Attempt
from cputally.model.run import Run


def load_records(connection: Connection, column: str, values: Collection[Any]) -> dict[str, Record]:
    """Return, by their keys, the runs and the scheduler's records with one of these values."""
    return {
        row["key"]: Record.from_row(row)
        for table in ((runs, attempts) if values else ())
        for row in rows.read(
            connection, table.select().where(rows.among(connection, table.c[column], values))
        )
    }


def save_records(connection: Connection, records: Sequence[Record], stored: Container[str]) -> None:
    """Write the records, in place of those whose keys are `stored`."""
    for table, kind in (runs, Run), (attempts, Attempt):
        theirs = [each for each in records if isinstance(each.content, kind)]
        rows.delete(connection, table.c.key, [each.key for each in theirs if each.key in stored])
        rows.insert(connection, table, [each.row() for each in theirs])
