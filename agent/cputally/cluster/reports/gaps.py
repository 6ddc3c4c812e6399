"""What a period's figures lack, and whether that could change what was held."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import HOUR, MINUTE, SECOND, Period, microseconds, seconds
from cputally.cluster.accounting.coverage import SCHEDULER_ROUNDS, Node
from cputally.cluster.accounting.measures import Amounts
from cputally.cluster.store import imports, rows
from cputally.cluster.store.nodes import load_nodes
from cputally.cluster.store.tables import IS_UNFINISHED, gaps, jobs, nodes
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
    "bad_import": "some of the scheduler's records could not be read; the service's log names them",
}
_OF_JOBS = {
    "lower_bounds": "the last counters of {} were never read, so they are lower bounds",
    "unregistered": "neither root nor the scheduler gave the request and account of {}",
    "lacking_hosts": "by the scheduler's word, {} had more hosts than sent a record",
    "no_record": "the scheduler has {} of which no node has a record",
}


def overdue_after(interval: Any) -> Any:
    """Return the age at which a node's data is late. The interval is a number, or a column."""
    return 3 * interval + 2 * MINUTE


def gap(
    context: "Context",
    reason: str,
    text: str,
    node: Node | None = None,
    of_held: bool = True,
    **more: object,
) -> Json:
    known: Json = {"host": node and node.host, "reason": reason, "text": text}
    known |= {"node": node and node.url, "since": None, "until": None} | more
    known["affects"] = ["held", "used"] if of_held else ["used"]
    return known | {name: context.calendar.show(known[name]) for name in ("since", "until")}


@dataclass(frozen=True)
class Proof:
    """How far the sources have been read for a period."""

    context: "Context"
    period: Period
    reach: int  # until when the scheduler must have been read
    first_job: int | None  # the start of the first day with any
    unread: dict[str, list[Period]]  # for each cluster whose scheduler is a source
    rests_on_nodes: bool  # some of what was held is known to them alone

    @classmethod
    def of(cls, context: "Context", period: Period, rests_on_nodes: bool) -> "Proof":
        connection, calendar, now = context.connection, context.calendar, context.now
        first_job = context.first_day and calendar.start_of(context.first_day)
        since, until = period
        if since == calendar.all_time.since:
            since = first_job or now
        # A period with no end is as complete as it can be while every source is being read.
        slack = SCHEDULER_ROUNDS * overdue_after(microseconds(context.config.cluster.interval))
        wanted = Period(since, until if until <= now else now - slack)
        read = imports.covered(connection)
        unread = {cluster: imports.missing(read[cluster], wanted) for cluster in read}
        for cluster, parts in unread.items():
            if not parts and read[cluster] == [imports.NOTHING]:
                parts.append(Period(min(since, now), wanted.until))
        return cls(context, period, wanted.until, first_job, unread, rests_on_nodes)

    def knows_what_was_held(self, cluster: str) -> bool:
        return self.unread.get(cluster) == [] and not self.rests_on_nodes

    @property
    def is_covered(self) -> bool:
        """Whether every scheduler that is a source has been read for it, and there is one."""
        return bool(self.unread) and not any(self.unread.values())

    def of_held(self, counted: Amounts) -> dict[str, int]:
        """Return how many jobs lack something that could change what they held, by the reason."""
        counts = {
            "lower_bounds": counted.get("cut_short"),
            "unregistered": counted.get("unregistered"),
        }
        return {} if self.is_covered else {reason: n for reason, n in counts.items() if n}

    def gaps(self) -> Iterator[Json]:
        context, (since, until) = self.context, self.period
        all_time = context.calendar.all_time
        if context.now < until < all_time.until or since > context.now:
            yield gap(context, "not_ended", "the period has not ended")
        if since > context.now:
            return
        recorded_since = int(rows.setting(context.connection, "recorded_since") or all_time.since)
        if until <= (self.first_job or min(until, context.now)) and (
            self.unread or until <= recorded_since
        ):
            yield gap(context, "before_records", "the period lies before the first job on record")
        elif not self.unread and all_time.since < since < recorded_since:
            text = "the nodes' records do not reach back to the period's start"
            yield gap(context, "before_records", text, since=since, until=recorded_since)
        yield from self._of_the_scheduler()
        yield from of_hosts(context, self.period, self.knows_what_was_held)
        if not (self.unread or context.connection.scalar(sql.select(nodes.c.id).limit(1))):
            yield gap(context, "not_read", "nothing has been read; run `cputally collect`")

    def _of_the_scheduler(self) -> Iterator[Json]:
        context, (since, until) = self.context, self.period
        for cluster, parts in sorted(self.unread.items()):
            whose = (
                f"the records of {cluster}'s scheduler" if cluster else "the scheduler's records"
            )
            text = (
                f"{whose} are not known to be whole; see `collect --scheduler` or `import --month`"
            )
            for part in parts:
                end = None if part.until == self.reach and until > context.now else part.until
                yield gap(context, "not_imported", text, since=part.since, until=end)
        reach = min(until, context.now - HOUR)
        is_behind = IS_UNFINISHED & (jobs.c.state == "running") & (jobs.c.end < reach)
        is_behind &= jobs.c.in_scheduler & (jobs.c.start < until) & context.viewer.sees(jobs)
        # Slurm names every running job each time, and one that was suspended only seems behind.
        is_behind &= (jobs.c.scheduler != "slurm") | sql.literal(not self.is_covered)
        query = sql.select(sql.func.count(), sql.func.min(jobs.c.end)).where(is_behind)
        number, last_seen = context.connection.execute(query).one()
        if number:
            text = f"the scheduler has not told how {count(number, 'running job')} went on"
            yield gap(context, "still_running", text, since=max(last_seen, since), jobs=number)


def of_sums(context: "Context", sums: Sums, by: Sequence[str], total: Amounts) -> list[Json]:
    proof, expired = Proof.of(context, sums.period, bool(total.get("rests_on_nodes"))), []
    if sums.is_cut_short(by):
        text = "older jobs were dropped for cluster.keep_runs; only whole days' totals are left"
        kept_since = context.calendar.start_of(context.calendar.first_kept_day)
        expired.append(gap(context, "expired", text, until=kept_since))
    counts = dict(total)
    any_agent = sql.select(nodes.c.id).where(nodes.c.contacted.is_not(None)).limit(1)
    if proof.is_covered and not context.connection.scalar(any_agent):
        counts.pop("no_record", None)  # with no agent anywhere, that is a plain fact
    found = expired, of_jobs(context, counts, proof.of_held(total)), proof.gaps()
    return limited(context, itertools.chain(*found))


def limited(context: "Context", found: Iterable[Json]) -> list[Json]:
    listed = list(itertools.islice(found, MAX_GAPS + 1))
    if len(listed) > MAX_GAPS:
        listed[-1] = gap(context, "more", f"only the first {MAX_GAPS} gaps are listed")
    return listed


def of_jobs(context: "Context", counts: Amounts, of_held: Container[str]) -> Iterator[Json]:
    for reason, words in _OF_JOBS.items():
        if number := counts.get(reason):
            text = words.format(count(number, "job"))
            yield gap(context, reason, text, of_held=reason in of_held, jobs=number)


def of_hosts(
    context: "Context", period: Period, is_known: Callable[[str], bool] = lambda cluster: False
) -> Iterator[Json]:
    """Yield the nodes' gaps. `is_known` tells of a cluster whether its scheduler stands in."""
    is_unread = nodes.c.read_until.is_(None) | (nodes.c.read_until < period.until)
    is_late = nodes.c.problem.is_not(None) | nodes.c.read_until.is_(None)
    is_late |= nodes.c.read_until < context.now - overdue_after(nodes.c.interval)
    is_late |= sql.literal(period.until <= context.now)
    is_missed = (~nodes.c.is_retired & is_late) | (nodes.c.retired_at > period.since)
    for node in load_nodes(context.connection, is_unread, is_missed):
        reason, text = "not_read", "it has not been read"
        if node.retired_at:
            reason, text = "retired", "it was retired before it was read to its end"
        elif node.problem:
            reason, text = "unreachable", f"it cannot be read: {node.problem}"
        if not node.has_no_agent:
            dates = {"since": node.read_until, "until": node.retired_at}
            yield gap(context, reason, text, node, not is_known(node.cluster), **dates)
    yield from _stored(context, period, is_known)


def stored_in(period: Period) -> sql.ColumnElement[bool]:
    return (gaps.c.until > period.since) & (gaps.c.since.is_(None) | (gaps.c.since < period.until))


def _episodes(context: "Context", period: Period) -> list[list[Any]]:
    """Return the stored gaps. Those of one node and reason are one only if they adjoin."""
    since = sql.func.min(sql.func.coalesce(gaps.c.since, context.calendar.all_time.since))
    is_counted = gaps.c.reason.in_(["unattributed", "bad_record"])  # and not listed one by one
    apart = sql.case((is_counted, 0), else_=gaps.c.bucket).label("apart")
    sums = sql.func.max(gaps.c.until), sql.func.sum(gaps.c.amount), sql.func.max(gaps.c.detail)
    query = sql.select(gaps.c.node_id, gaps.c.reason, since, *sums, sql.func.count(), apart)
    query = query.where(stored_in(period)).group_by(gaps.c.node_id, gaps.c.reason, apart)
    found: list[list[Any]] = []
    for *row, _ in context.connection.execute(query.order_by(gaps.c.node_id, gaps.c.reason, since)):
        _, reason, first, last, amount, _, times = row
        if found and found[-1][:2] == row[:2] and first <= found[-1][3]:
            earlier = found[-1]
            earlier[3:] = max(earlier[3], last), earlier[4] + amount, earlier[5], earlier[6] + times
        elif reason != "unattributed" or amount >= LEAST_UNATTRIBUTED:
            found.append(row)
    return found


def _stored(context: "Context", period: Period, is_known: Callable[[str], bool]) -> Iterator[Json]:
    found = _episodes(context, period)
    if not found:
        return
    by_id = {node.id: node for node in load_nodes(context.connection)}
    cput = cput_by_host(context, period) if any(row[1] == "unattributed" for row in found) else {}
    for node_id, reason, first, last, amount, detail, times in found:
        node, amount, more = by_id.get(node_id), int(amount), {}
        if node and reason == "unattributed":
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
        of_held = not node or not (reason == "unattributed" or is_known(node.cluster))
        yield gap(context, reason, text, node, of_held, since=first, until=last, **more)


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
