"""Copies a whole database, of either kind, into an empty one of either kind."""

import itertools

import sqlalchemy as sql

from cputally.cluster.store import migrations, rows, tables
from cputally.cluster.store.database import Database
from cputally.cluster.store.rebuild import Progress
from cputally.util.errors import CputallyError

BATCH = 2000


def copy(source: Database, target: Database, progress: Progress) -> int:
    """Copy the source as it is at one moment, and return how many rows it has."""
    with source.reading() as old, target.writing() as new:
        version = migrations.version_of(old, source.name)
        if not version:
            raise CputallyError(f"{source.name} is empty, so there is nothing to copy")
        if sql.inspect(new).get_table_names():
            raise CputallyError(f"{target.name} is not empty; a copy never overwrites anything")
        migrations.convert(new, version)
        done = 0
        for name in sql.inspect(new).get_table_names():
            if name == migrations.VERSION_TABLE:
                continue
            table = tables.metadata.tables.get(name) if version == migrations.LATEST else None
            table = sql.Table(name, sql.MetaData(), autoload_with=old) if table is None else table
            every = rows.read(old, table.select().execution_options(yield_per=100))
            while batch := list(itertools.islice(every, 100 if name == "profiles" else BATCH)):
                rows.insert(new, table, batch)
                progress(done := done + len(batch), 0)
        return done
