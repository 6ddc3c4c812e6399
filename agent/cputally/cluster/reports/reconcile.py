"""Our records against the scheduler's, and each host's records against its kernel."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import Period, seconds
from cputally.cluster.accounting.job_row import SIDES
from cputally.cluster.accounting.measures import DIMENSIONS
from cputally.cluster.reports import gaps as gap_report
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.question import InPeriod, report
from cputally.cluster.store import rows
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.tables import gaps, jobs
from cputally.cluster.store.totals import Sums
from cputally.model.job_id import owners_id
from cputally.model.join import HOST_LOCAL
from cputally.model.table import Json

MOST_LISTED = 1000  # of each kind
_BOTH = jobs.c.measured & jobs.c.in_scheduler
KINDS = {
    "agree": _BOTH & jobs.c.differs_in.is_(None),
    "differ": _BOTH & jobs.c.differs_in.is_not(None),
    "no_record": ~jobs.c.measured,
    "not_in_scheduler": ~jobs.c.in_scheduler,
}


@report("reconcile")
def reconcile(context: Context, asked: InPeriod) -> Json:
    context.viewer.must_be_admin("reconcile")
    period = context.period(asked)
    sums = context.sums(period, asked)
    found = context.gaps(sums, ["job_id"], sums.with_total([])[1])
    return {
        **context.described(period),
        **_against_scheduler(context, period),
        "hosts": _against_kernels(context, period, found),
        "missing": list(_missing_hosts(sums)),
        "complete": not found,
        "gaps": found,
    }


def ended_in(period: Period) -> sql.ColumnElement[bool]:
    """Return the jobs that are compared: a scheduler's, which ran, and ended in the period."""
    ended = (jobs.c.end >= period.since) & (jobs.c.end < period.until) & jobs.c.has_run
    return ended & (jobs.c.state == "finished") & jobs.c.scheduler.not_in(sorted(HOST_LOCAL))


def _against_scheduler(context: Context, period: Period) -> Json:
    ended = ended_in(period)
    numbers = (sql.func.count().filter(kind).label(name) for name, kind in KINDS.items())
    sums = (sql.func.sum(jobs.c[name]).label(name) for name in SIDES)
    query = sql.select(jobs.c.account, *sums, *numbers).where(ended).group_by(jobs.c.account)
    accounts = sorted(rows.read(context.connection, query), key=lambda row: row["account"] or "")
    counts = {name: sum(row[name] for row in accounts) for name in KINDS}
    is_imported = sum(counts.values()) > counts["not_in_scheduler"]
    listed = [
        {
            "id": job.id,
            "jobid": owners_id(job.scheduler, job.jobid, job.array_id),
            "cluster": job.cluster or None,
            "user": job.user,
            "account": job.account,
            "end": seconds(job.end),
            "problem": name,
            "differs_in": list(figures := json.loads(job.differs_in or "{}")),
            "figures": figures,
            "cput": job.ours_cput,
            "scheduler_cput": job.scheduler_cput,
        }
        for name, kind in KINDS.items()
        if name != "agree" and counts[name] and is_imported
        for job in context.connection.execute(
            jobs.select().where(ended, kind).order_by(jobs.c.end, jobs.c.id).limit(MOST_LISTED)
        )
    ]
    return {"imported": is_imported, "counts": counts, "accounts": accounts, "jobs": listed}


def _against_kernels(context: Context, period: Period, found: list[Json]) -> list[Json]:
    """Return each host's recorded CPU time, beside what its agent found in no record."""
    cput = gap_report.cput_by_host(context, period)
    query = sql.select(gaps.c.node_id, sql.func.sum(gaps.c.amount)).group_by(gaps.c.node_id)
    query = query.where(gaps.c.reason == "unattributed", gap_report.stored_in(period))
    unattributed = {node_id: int(amount) for node_id, amount in context.connection.execute(query)}
    reasons = defaultdict(list)
    for gap in found:
        reasons[gap["node"]].append(gap["reason"])
    hosts = []
    for node in sorted(load_nodes(context.connection), key=lambda node: (node.is_retired, node.id)):
        own, rest = cput.pop(node.host, 0), unattributed.get(node.id, 0)
        if not node.is_retired or own or rest:
            hosts.append(
                {
                    "host": node.host,
                    "node": node.url,
                    "version": node.version,
                    "retired": node.is_retired,
                    "has_agent": not node.has_no_agent,
                    "last_contact": context.calendar.show(node.contacted),
                    **_books(own, rest),
                    "gaps": reasons[node.url],
                }
            )
    # Names that a node had before it was renamed.
    earlier: Json = {
        "node": None,
        "version": None,
        "retired": True,
        "has_agent": True,
        "last_contact": None,
    }
    hosts += ({"host": host, **earlier, **_books(own, 0), "gaps": []} for host, own in cput.items())
    return sorted(hosts, key=lambda row: row["host"] or "")


def _missing_hosts(sums: Sums) -> Iterator[Json]:
    """Yield each unbroken run of days on which a host held jobs that it sent no record of."""
    lacking = replace(sums, chosen=lambda table: table.c.unmeasured_cpu_seconds > 0)
    unmeasured: Counter[tuple[str, int]] = Counter()
    for (host, day), amounts in lacking.amounts(["host", "day"]):
        unmeasured[host, day] += amounts["unmeasured_cpu_seconds"]
    numbered = enumerate(sorted(unmeasured))
    for (host, _), same in itertools.groupby(numbered, lambda n: (n[1][0], n[1][1] - n[0])):
        days = [day for _, (_, day) in same]
        first, last = (DIMENSIONS["day"].show(day) for day in (days[0], days[-1]))
        held = seconds(sum(unmeasured[host, day] for day in days))
        yield {
            "host": host or None,
            "first_day": first,
            "last_day": last,
            "unmeasured_cpu_seconds": held,
        }


def _books(cput: int, unattributed: int) -> Json:
    return {
        "cput": seconds(cput),
        "unattributed_cput": seconds(unattributed),
        "kernel_cput": seconds(cput + unattributed),
    }
