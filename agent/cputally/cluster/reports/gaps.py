"""What a period's figures lack."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import MINUTE, SECOND, Period, seconds
from cputally.cluster.accounting.coverage import Node
from cputally.cluster.accounting.measures import Amounts
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.tables import gaps, nodes
from cputally.cluster.store.totals import Sums
from cputally.model.table import Json
from cputally.util.units import count, format_span

if TYPE_CHECKING:
    from cputally.cluster.reports.context import Context

MAX_GAPS = 1000
# A scheduler's own daemons leave a little unattributed time. Below either of these it is no gap.
LEAST_UNATTRIBUTED = SECOND // 20
LEAST_UNATTRIBUTED_SHARE = 0.001

_WORDS = {
    "wiped": "its ledger was replaced, and records not read by then are lost",
    "restored": "its ledger was put back to an old state, and records not read by then are lost",
    "pruned": "{records} left its ledger unread",
    "dropped": "its agent could not store {records}",
    "agent_down": "its agent was down for some of this time, and may have missed short jobs",
    "untracked": "it had jobs that its agent could not follow",
    "wrong_date": "{detail}, so its jobs may be in the wrong period",
    "unattributed": "{time} of CPU time belongs to no recorded job",
    "bad_record": "a record is not valid, and is not counted; the collector's log names it",
    "expired": "{records} came too late for cluster.keep_runs",
}
_OF_JOBS = {
    "lower_bounds": "the last counters of {} were never read, so they are lower bounds",
    "unregistered": "neither root nor the scheduler gave the request and account of {}",
    "lacking_hosts": "by the scheduler's word, {} had more hosts than sent a record",
    "no_record": "the scheduler has {} of which no node has a record",
}


def overdue_after(interval: int | sql.ColumnElement[int]) -> int | sql.ColumnElement[int]:
    return 3 * interval + 2 * MINUTE


def gap(
    context: "Context", reason: str, text: str, node: Node | None = None, **more: object
) -> Json:
    known: Json = {"host": node and node.host, "reason": reason, "text": text}
    known |= {"node": node and node.url, "since": None, "until": None} | more
    return known | {name: context.calendar.show(known[name]) for name in ("since", "until")}


def of_sums(context: "Context", sums: Sums, by: Sequence[str], total: Amounts) -> list[Json]:
    expired = []
    if sums.is_cut_short(by):
        text = "older jobs were dropped for cluster.keep_runs; only whole days' totals are left"
        kept_since = context.calendar.start_of(context.calendar.first_kept_day)
        expired.append(gap(context, "expired", text, until=kept_since))
    found = expired, of_jobs(context, total), of_hosts(context, sums.period)
    return limited(context, itertools.chain(*found))


def limited(context: "Context", found: Iterable[Json]) -> list[Json]:
    listed = list(itertools.islice(found, MAX_GAPS + 1))
    if len(listed) > MAX_GAPS:
        listed[-1] = gap(context, "more", f"only the first {MAX_GAPS} gaps are listed")
    return listed


def lacking_in(counted: Amounts) -> dict[str, int]:
    """Return how many jobs lack something, by the reason."""
    return {reason: counted[reason] for reason in _OF_JOBS if counted.get(reason)}


def of_jobs(context: "Context", counts: Mapping[str, int]) -> Iterator[Json]:
    for reason, words in _OF_JOBS.items():
        if number := counts.get(reason):
            yield gap(context, reason, words.format(count(number, "job")), jobs=number)


def of_hosts(context: "Context", period: Period) -> Iterator[Json]:
    if period.since > context.now:
        return
    is_unread = nodes.c.read_until.is_(None) | (nodes.c.read_until < period.until)
    # A period that has not ended is as complete as it can be while every node is being read.
    is_late = nodes.c.problem.is_not(None) | nodes.c.read_until.is_(None)
    is_late |= nodes.c.read_until < context.now - overdue_after(nodes.c.interval)
    is_late |= sql.literal(period.until <= context.now)
    for node in load_nodes(context.connection, ~nodes.c.is_retired, is_unread, is_late):
        reason = "unreachable" if node.problem else "not_read"
        text = f"it cannot be read: {node.problem}" if node.problem else "it has not been read"
        yield gap(context, reason, text, node, since=node.read_until)
    if not context.connection.scalar(sql.select(nodes.c.id).limit(1)):
        yield gap(context, "not_read", "no node has been read; run `cputally collect`")
    yield from _stored(context, period)


def stored_in(period: Period) -> sql.ColumnElement[bool]:
    return (gaps.c.until > period.since) & (gaps.c.since.is_(None) | (gaps.c.since < period.until))


def _stored(context: "Context", period: Period) -> Iterator[Json]:
    since = sql.func.min(sql.func.coalesce(gaps.c.since, context.calendar.all_time.since))
    rows = context.connection.execute(
        sql.select(
            gaps.c.node_id,
            gaps.c.reason,
            since,
            sql.func.max(gaps.c.until),
            sql.func.sum(gaps.c.amount),
            sql.func.max(gaps.c.detail),
            sql.func.count(),
        )
        .where(stored_in(period))
        .group_by(gaps.c.node_id, gaps.c.reason)
        .having(
            (gaps.c.reason != "unattributed") | (sql.func.sum(gaps.c.amount) >= LEAST_UNATTRIBUTED)
        )
        .order_by(gaps.c.node_id, gaps.c.reason)
    ).all()
    if not rows:
        return
    by_id = {node.id: node for node in load_nodes(context.connection)}
    cput = cput_by_host(context, period) if any(r.reason == "unattributed" for r in rows) else {}
    for node_id, reason, first, last, amount, detail, times in rows:
        node, amount, more = by_id[node_id], int(amount), {}
        if reason == "unattributed":
            if amount < LEAST_UNATTRIBUTED_SHARE * cput.get(node.host, 0):
                continue
            more = {"cput": seconds(amount)}
        elif amount:
            more = {"records": amount}
        text = _WORDS.get(reason, reason).format(
            records=count(amount, "record"), time=format_span(seconds(amount)), detail=detail
        )
        if times > 1 and reason in ("agent_down", "wiped", "restored", "bad_record"):
            text += f" ({times} times)"
        yield gap(context, reason, text, node, since=first, until=last, **more)


def cput_by_host(context: "Context", period: Period) -> dict[str | None, int]:
    """Return what each host recorded in the period's days, whole, as unattributed time is kept."""
    calendar = context.calendar
    days = calendar.day_of(period.since), calendar.day_of(period.until - 1) + 1
    sums = Sums(context.connection, calendar, Period(*map(calendar.start_of, days)))
    return {
        host: amounts["cput"]
        for (host, is_measured), amounts in sums.amounts(["host", "measured"])
        if is_measured and amounts["cput"]
    }
