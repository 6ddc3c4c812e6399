"""Add sacct's output or PBS's accounting logs to the cluster's records.

`cputally collect --scheduler` does this by itself. The scheduler's record gives what each attempt
held, and never changes a measured counter. Importing twice changes nothing. Bills are complete only
for a period of which you say that the files have every job.

The exit status is 1 if some lines or jobs could not be read, and 2 if none could."""

import argparse
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial

from cputally.cli import options
from cputally.cli.cluster_database import database_url, make_file_for_service, need_extra
from cputally.cli.sources import load_config
from cputally.cluster.accounting.calendar import Calendar, Period
from cputally.formats.saved.reader import MOST_COMPLAINTS, SavedText
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.job import Job
from cputally.output.render import note
from cputally.util.errors import UsageError
from cputally.util.progress import progress_teller
from cputally.util.read_ahead import read_ahead

EXAMPLES = f"""  FIELDS={IMPORT_FIELDS}
  SLURM_TIME_FORMAT=%s sacct -aDP -S 2026-11-01 -o $FIELDS | cputally import - --month 2026-11
  cputally import /var/spool/pbs/server_priv/accounting/202611*"""

READ_AHEAD = 4000  # jobs: as many as are stored at once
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
    config, problems = load_config(arguments), _Problems()
    with read_ahead(partial(_read, arguments.files), READ_AHEAD) as items:
        from cputally.cluster.scheduler.importer import Importer
        from cputally.cluster.store.database import Database, now

        jobs = problems.jobs_among(items)
        first = list(itertools.islice(jobs, 1))  # so that bad input makes no database
        url = database_url(arguments, config)
        make_file_for_service(url)
        with Database.open(url, config.cluster.time_zone, create=True) as database:
            progress = progress_teller(note, "runs so far")
            importer = Importer(database, arguments.cluster, problems.add, progress)
            period = _vouched_for(arguments, database.calendar, now())
            importer.store(itertools.chain(first, jobs))
            if period and not problems.count:
                importer.vouch_for(period)
            elif period:
                note("the period is not taken as complete, since some lines or jobs were not read")
    if problems.count > MOST_COMPLAINTS:
        note(f"{problems.count - MOST_COMPLAINTS} more lines or jobs could not be read")
    told = (f"{n} {words}" for kind, words in COUNTS.items() if (n := importer.counts[kind]))
    print(f"Runs: {', '.join(told) or 'none'}.")
    return 2 if set(+importer.counts) - {"undated"} == {"refused"} else int(bool(problems.count))


def _read(files: Sequence[str], send: Callable[[Job | str], None]) -> None:
    """Send each job, and the complaint about each line that cannot be read."""
    with closing(SavedText(send, most_complaints=math.inf)) as text:
        for job in text.stream(files):
            send(job)


class _Problems:
    """Counts the lines and jobs that are left out, and tells of the first ones."""

    count = 0

    def add(self, problem: str) -> None:
        self.count += 1
        if self.count <= MOST_COMPLAINTS:
            note(problem)

    def jobs_among(self, items: Iterable[Job | str]) -> Iterator[Job]:
        for item in items:
            if isinstance(item, str):
                self.add(item)
            else:
                yield item


def _vouched_for(arguments: argparse.Namespace, calendar: Calendar, now: int) -> Period | None:
    if not (arguments.month or arguments.since or arguments.until):
        return None
    if not (arguments.month or arguments.since):
        raise UsageError("--until needs --since")
    since, until = calendar.period(arguments.month, arguments.since, arguments.until, now)
    return Period(min(since, now), min(until, now))
