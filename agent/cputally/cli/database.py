"""Look after the cluster's database. Each action is safe to interrupt, and then changes nothing."""

import argparse

from cputally.cli import options
from cputally.cli.cluster_database import database_url, need_extra
from cputally.cli.sources import load_config
from cputally.output.render import note
from cputally.util.progress import progress_teller
from cputally.util.units import count

EXAMPLES = """  cputally database rebuild --database postgresql:///cputally"""


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "make the jobs and totals again from the stored records, in cluster.time_zone"
    action = options.add_action(actions, "rebuild", summary, EXAMPLES)
    action.add_argument("--database", metavar="URL", help="default: as for `cputally collect`")
    options.add_config(action)


def execute(arguments: argparse.Namespace) -> int:
    need_extra("`cputally database`")
    from cputally.cluster.store.database import Database

    config = load_config(arguments)
    with Database(database_url(arguments, config)) as database:
        records = database.rebuild(config.cluster.time_zone, progress_teller(note, "records"))
    print(f"Rebuilt from {count(records, 'record')}. Days are in {database.calendar.zone.key}.")
    return 0
