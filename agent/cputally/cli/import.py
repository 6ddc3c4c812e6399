"""Add sacct's output or PBS's accounting logs to the cluster's records.

`cputally collect --scheduler` does this by itself. The scheduler's record gives what each attempt
held, and never changes a measured counter. Importing twice changes nothing. Bills are complete only
for a period of which you say that the files have every job.

The exit status is 1 if some lines or jobs could not be read, and 2 if none could."""

import argparse
import itertools
from contextlib import closing

from cputally.cli import options
from cputally.cli.cluster_database import database_url, make_file_for_service, need_extra
from cputally.cli.sources import load_config
from cputally.cluster.accounting.calendar import Calendar, Period
from cputally.formats.saved.reader import MOST_COMPLAINTS, SavedText
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.output.render import note
from cputally.util.errors import UsageError
from cputally.util.progress import progress_teller

EXAMPLES = f"""  FIELDS={IMPORT_FIELDS}
  SLURM_TIME_FORMAT=%s sacct -aDP -S 2026-11-01 -o $FIELDS | cputally import - --month 2026-11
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
    options.add_period(parser.add_argument_group("the period of which the files have every job"))
    options.add_config(parser)


def execute(arguments: argparse.Namespace) -> int:
    need_extra("`cputally import`")
    from cputally.cluster.scheduler.importer import Importer
    from cputally.cluster.store.database import Database, now

    config = load_config(arguments)
    with closing(SavedText(note)) as text:
        jobs = text.stream(arguments.files)
        first = list(itertools.islice(jobs, 1))  # so that bad input makes no database
        url = database_url(arguments, config)
        make_file_for_service(url)
        with Database.open(url, config.cluster.time_zone, create=True) as database:
            progress = progress_teller(note, "runs so far")
            importer = Importer(database, arguments.cluster, text.note, progress)
            period = _vouched_for(arguments, database.calendar, now())
            importer.store(itertools.chain(first, jobs))
            if period and not text.problems:
                importer.vouch_for(period)
            elif period:
                note("the period is not taken as complete, since some lines or jobs were not read")
    if text.problems > MOST_COMPLAINTS:
        note(f"{text.problems - MOST_COMPLAINTS} more lines or jobs could not be read")
    told = (f"{n} {words}" for kind, words in COUNTS.items() if (n := importer.counts[kind]))
    print(f"Runs: {', '.join(told) or 'none'}.")
    return 2 if set(+importer.counts) - {"undated"} == {"refused"} else int(bool(text.problems))


def _vouched_for(arguments: argparse.Namespace, calendar: Calendar, now: int) -> Period | None:
    if not (arguments.month or arguments.since or arguments.until):
        return None
    if not (arguments.month or arguments.since):
        raise UsageError("--until needs --since")
    since, until = calendar.period(arguments.month, arguments.since, arguments.until, now)
    return Period(min(since, now), min(until, now))
