"""Look after the cluster's database, also while the service runs.

Each action is one transaction, so one that is interrupted changes nothing."""

import argparse
import os
import tempfile
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_database import SQLITE, database_url, make_file_for_service, need_extra
from cputally.cli.sources import load_config
from cputally.output.render import note
from cputally.util.errors import CputallyError
from cputally.util.progress import progress_teller
from cputally.util.text import decode, printable
from cputally.util.units import count

EXAMPLES = """  cputally database backup tally-2026-11-30.sqlite
  cputally database copy postgresql:///cputally --database sqlite:///tally-2026-11-30.sqlite
  cputally database rebuild --database postgresql:///cputally
  cputally database forget alice"""


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        action = options.add_action(actions, name, summary, EXAMPLES)
        action.add_argument("--database", metavar="URL", help="default: as for `cputally collect`")
        options.add_config(action)
        return action

    backup = add("backup", "copy it into a new SQLite file, which only you can read")
    backup.add_argument("file", type=Path, metavar="FILE")
    copy = add("copy", "copy it into an empty database of either kind; this also restores a backup")
    copy.add_argument("url", metavar="URL")
    add("rebuild", "make the jobs and totals again from the stored records, in cluster.time_zone")
    forget = add("forget", "remove a user's name and their jobs' names for good; the amounts stay")
    forget.add_argument("user", type=decode, metavar="USER")


def execute(arguments: argparse.Namespace) -> int:
    need_extra("`cputally database`")
    from cputally.cluster.store import database as db
    from cputally.cluster.store.forgetting import forget

    config = load_config(arguments)
    url = database_url(arguments, config)
    if arguments.action == "backup":
        _back_up(url, arguments.file)
    elif arguments.action == "copy":
        make_file_for_service(arguments.url)
        print(f"Copied {_copy(url, arguments.url):,} rows.")
    elif arguments.action == "rebuild":
        with db.Database(url) as database:
            records = database.rebuild(config.cluster.time_zone, progress_teller(note, "records"))
        print(f"Rebuilt from {count(records, 'record')}. Days are in {database.calendar.zone.key}.")
    else:
        with db.Database.open(url, config.cluster.time_zone) as database:
            with database.writing() as connection:
                jobs, alias = forget(connection, arguments.user, db.now())
            database.erase_what_was_deleted()
        print(
            printable(f"{arguments.user} is now {alias}, in {count(jobs, 'job')} and every bill.")
        )
        print("Backups, the nodes' ledgers and the scheduler still have the name.")
    return 0


def _copy(source: str, target: str) -> int:
    from cputally.cluster.store.copying import copy
    from cputally.cluster.store.database import Database

    with Database(source) as old, Database(target, create=True) as new:
        if old.name == new.name:
            raise CputallyError(f"{new.name} is the database itself")
        return copy(old, new, progress_teller(note, "rows"))


def _back_up(url: str, path: Path) -> None:
    if os.path.lexists(path):
        raise CputallyError(f"{path} exists; a backup never overwrites anything")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".cputally-") as folder:
            rows = _copy(url, f"{SQLITE}{folder}/backup")
            os.rename(f"{folder}/backup", path)
    except OSError as error:
        raise CputallyError(f"cannot write {path}: {error.strerror}") from error
    print(printable(f"Copied {rows:,} rows into {decode(str(path))}."))
