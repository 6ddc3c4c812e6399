"""A user's kinds of job, those that wasted most first, each with its advice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sql

from cputally.cluster.reports.context import Context
from cputally.cluster.reports.jobs import JobRow, load_jobs
from cputally.cluster.store.tables import jobs
from cputally.model.attempt import Attempt
from cputally.policy.advice.by_kind import KindAdvice, Kinds
from cputally.policy.advice.history import MOST_JOBS, MOST_SEARCHED
from cputally.policy.advice.kinds import kind_of


def kind_name(row: JobRow) -> str:
    """Return the name of a job's kind, as far as its row tells it."""
    kind = kind_of(Attempt(row.array_id or row.jobid, scheduler=row.scheduler, name=row.name))
    return kind.name if kind else row.name or "(no name)"


def by_kind(rows: Sequence[JobRow]) -> dict[str, list[JobRow]]:
    found = defaultdict(list)
    for row in rows:
        found[kind_name(row)].append(row)
    return found


def latest_by_kind(context: Context, user: str) -> dict[str, list[JobRow]]:
    """Return the user's latest finished jobs, as far as the viewer may see them."""
    theirs: Any = (jobs.c.user == user) & (jobs.c.state == "finished") & jobs.c.has_run
    query = sql.select(jobs).where(theirs, context.viewer.sees(jobs)).order_by(jobs.c.end.desc())
    return by_kind(context.connection.execute(query.limit(MOST_SEARCHED)).all())


def advice_from(context: Context, rows: Sequence[JobRow]) -> Iterator[KindAdvice]:
    """Yield what `advise` says of these jobs. One row's kind can be several, as Snakemake's."""
    yield from Kinds(load_jobs(context, rows[:MOST_JOBS]), context.config.advice).advice()
