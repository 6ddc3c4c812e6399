"""Alembic's migrations. A change adds a file to `versions`, and never edits an earlier one."""

import logging
from pathlib import Path

import sqlalchemy as sql

from cputally.util.errors import CputallyError

LATEST = "0001"
VERSION_TABLE = "cputally_version"


def check_or_upgrade(connection: sql.Connection, name: str, may_upgrade: bool) -> None:
    present = sql.inspect(connection).get_table_names()
    version = None
    if VERSION_TABLE in present:
        version = connection.scalar(sql.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    elif {"runs", "jobs", "nodes", "settings"} & set(present):
        raise CputallyError(f"{name} holds other tables; give the cluster a database of its own")
    if version == LATEST:
        return
    if version and version > LATEST:
        raise CputallyError(
            f"{name} has format {version}, from a newer cputally; this one knows {LATEST} and "
            "leaves it untouched"
        )
    if not may_upgrade:
        state = f"has the older format {version}" if version else "is empty"
        raise CputallyError(f"{name} {state}; `cputally collect` or `import` brings it up to date")
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # Alembic takes long to import, and is seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, LATEST)
