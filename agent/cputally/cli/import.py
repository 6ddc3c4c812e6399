"""Add sacct's output or PBS's accounting logs to the cluster's records.

The scheduler's record adds a job's outcome, submit time and request, and never changes a measured
counter. A job that only the scheduler knows is kept, and marked so. Importing twice changes
nothing.

The exit status is 1 if some lines or jobs could not be read, and 2 if none could."""

import argparse
import itertools
from contextlib import closing

from cputally.cli import options
from cputally.cli.cluster_database import database_url, make_file_for_service, need_extra
from cputally.cli.sources import load_config
from cputally.formats.saved.reader import MOST_COMPLAINTS, SavedText
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.output.render import note
from cputally.util.progress import progress_teller

EXAMPLES = f"""  FIELDS={IMPORT_FIELDS}
  SLURM_TIME_FORMAT=%s sacct -aDP -S now-2days -o $FIELDS | cputally import -
  cputally import /var/spool/pbs/server_priv/accounting/202611*"""

COUNTS = {
    "new": "new",
    "changed": "changed",
    "known": "already known",
    "undated": "with no date",
    "expired": "older than cluster.keep_runs",
    "refused": "refused",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="- is standard input")
    parser.add_argument("--database", metavar="URL", help="default: as for `cputally collect`")
    parser.add_argument("--cluster", metavar="NAME", help="default: sacct's, or the only one")
    options.add_config(parser)


def execute(arguments: argparse.Namespace) -> int:
    need_extra("`cputally import`")
    from cputally.cluster.importer import Importer
    from cputally.cluster.store.database import Database

    config = load_config(arguments)
    with closing(SavedText(note)) as text:
        jobs = text.stream(arguments.files)
        first = list(itertools.islice(jobs, 1))  # so that bad input makes no database
        url = database_url(arguments, config)
        make_file_for_service(url)
        with Database.open(url, config.cluster.time_zone, create=True) as database:
            progress = progress_teller(note, "runs so far")
            importer = Importer(database, arguments.cluster, text.note, progress)
            importer.store(itertools.chain(first, jobs))
    if text.problems > MOST_COMPLAINTS:
        note(f"{text.problems - MOST_COMPLAINTS} more lines or jobs could not be read")
    told = (f"{n} {words}" for kind, words in COUNTS.items() if (n := importer.counts[kind]))
    print(f"Runs: {', '.join(told) or 'none'}.")
    return 2 if set(+importer.counts) - {"undated"} == {"refused"} else int(bool(text.problems))
