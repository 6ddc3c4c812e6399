"""What a period's figures lack."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import MINUTE, SECOND, Period
from cputally.cluster.accounting.coverage import Node
from cputally.cluster.reports.context import Context, Json, Owned, seconds
from cputally.cluster.reports.sums import Sum, add_up
from cputally.cluster.store import database as db
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.tables import gaps, nodes
from cputally.util.units import count, format_span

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


def gap(context: Context, reason: str, text: str, node: Node | None = None, **more: object) -> Json:
    known: Json = {"host": node and node.host, "reason": reason, "text": text}
    known |= {"node": node and node.url, "since": None, "until": None} | more
    return known | {name: context.calendar.show(known[name]) for name in ("since", "until")}


def completeness(context: Context, period: Period, sums: Sequence[Sum], *more: Json) -> Json:
    """`sums` are the period's, with each job in one of them."""
    found = of_jobs(context, count_lacking(sums)), of_hosts(context, period)
    return summed_up(context, itertools.chain(more, *found))


def summed_up(context: Context, found: Iterable[Json]) -> Json:
    listed = list(itertools.islice(found, MAX_GAPS + 1))
    if len(listed) > MAX_GAPS:
        listed[-1] = gap(context, "more", f"only the first {MAX_GAPS} gaps are listed")
    return {"complete": not listed, "gaps": listed}


def expiry(context: Context, period: Period) -> list[Json]:
    """For an answer that is made from the runs, and not from the totals."""
    kept_since = db.setting(context.connection, "kept_since")
    if kept_since is None or period.since >= int(kept_since):
        return []
    text = "older jobs were dropped for cluster.keep_runs; only whole days' totals are left"
    return [gap(context, "expired", text, until=int(kept_since))]


def count_lacking(sums: Sequence[Sum]) -> dict[str, int]:
    """How many jobs lack something, by the reason."""
    counts = {
        reason: sum(getattr(each, reason) for each in sums if each.measured)
        for reason in ("lower_bounds", "unregistered", "lacking_hosts")
    }
    counts["no_record"] = sum(each.jobs for each in sums if not each.measured)
    return {reason: number for reason, number in counts.items() if number}


def of_jobs(context: Context, counts: Mapping[str, int]) -> Iterator[Json]:
    for reason, words in _OF_JOBS.items():
        if number := counts.get(reason):
            yield gap(context, reason, words.format(count(number, "job")), jobs=number)


def of_hosts(context: Context, period: Period) -> Iterator[Json]:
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


def _stored(context: Context, period: Period) -> Iterator[Json]:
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


def cput_by_host(context: Context, period: Period) -> dict[str | None, int]:
    """Of the whole days that the period touches, as unattributed time is kept by the day."""
    calendar = context.calendar
    days = calendar.day_of(period.since), calendar.day_of(period.until - 1) + 1
    sums = add_up(context.unfiltered(), Period(*map(calendar.start_of, days)), ["host"], Owned())
    return {each.names[0]: each.amounts.cput for each in sums if each.measured}
