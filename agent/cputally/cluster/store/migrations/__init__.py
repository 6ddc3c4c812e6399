"""Alembic's migrations. A change adds a file to `versions`, and never edits an earlier one.

A migration converts only what cannot be derived. The derived tables are then made anew.
"""

import json
import logging
from pathlib import Path

import sqlalchemy as sql

from cputally.cluster.store import rows
from cputally.cluster.store.billing import Books
from cputally.cluster.store.rebuild import Progress, rebuild
from cputally.cluster.store.tables import jobs, settings, slices, totals
from cputally.util.errors import CputallyError

HERE = Path(__file__).parent
LATEST = max(path.name[:4] for path in HERE.glob("versions/[0-9]*.py"))
VERSION_TABLE = "cputally_version"


def version_of(connection: sql.Connection, name: str) -> str | None:
    """Return its format, or None if it is empty. Raises CputallyError if it cannot be read."""
    present = sql.inspect(connection).get_table_names()
    version: str | None = None
    if VERSION_TABLE in present:
        version = connection.scalar(sql.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    elif {"runs", "jobs", "nodes", "settings"} & set(present):
        raise CputallyError(f"{name} holds other tables; give the cluster a database of its own")
    if version and version > LATEST:
        raise CputallyError(
            f"{name} has format {version}, from a newer cputally; this one knows {LATEST} and "
            "leaves it untouched"
        )
    return version


def is_current(connection: sql.Connection, name: str, may_upgrade: bool) -> bool:
    """Tell whether the database has today's format. Raises CputallyError if it cannot get it."""
    if (version := version_of(connection, name)) != LATEST and not may_upgrade:
        state = f"has the older format {version}" if version else "is empty"
        raise CputallyError(
            f"{name} {state}; `cputally collect`, `import` or `database rebuild` brings it up "
            "to date"
        )
    return version == LATEST


def convert(connection: sql.Connection, version: str = LATEST) -> None:
    """Give the tables a format's shape. If they have rows, `derive_again` must follow."""
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # Alembic takes long to import, and is seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(HERE).replace("%", "%%"))
    command.upgrade(config, version)
    if version != LATEST:
        return
    # The totals of days whose jobs were dropped cannot be derived. Their new columns are empty.
    first_kept_day = int(rows.setting(connection, "first_kept_day") or 0)
    old = sql.Table(totals.name, sql.MetaData(), autoload_with=connection)
    blank = {column.name: column.type.python_type() for column in totals.c}
    kept = list(rows.read(connection, old.select().where(old.c.day < first_kept_day)))
    for table in jobs, slices, totals:
        table.drop(connection, checkfirst=True)
        table.create(connection)
    rows.insert(connection, totals, [blank | row for row in kept])


def derive_again(connection: sql.Connection, progress: Progress) -> int:
    """Rebuild, and keep a change of rules from making adjustments. Return the records' number."""
    records = rebuild(connection, progress)
    months = json.loads(rows.setting(connection, "months_without_baseline") or "[]")
    Books(connection, rows.calendar_of(connection)).add_baselines(months)
    connection.execute(settings.delete().where(settings.c.name == "months_without_baseline"))
    return records
