"""Adds up a period: from the totals if it is whole days, and otherwise from the runs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql

from cputally.cluster.accounting import rollup
from cputally.cluster.accounting.amounts import Amounts, amounts_of, within
from cputally.cluster.accounting.calendar import DAY, Period, month_of
from cputally.cluster.accounting.rollup import COUNTS, View
from cputally.cluster.accounting.run import Run, counters_of
from cputally.cluster.reports.context import Context, Owned
from cputally.cluster.store.tables import IS_LONG, RUN_COLUMNS, jobs, profiles, runs, totals
from cputally.model.profile import Trace
from cputally.util.errors import UsageError

MAX_ROWS = 100_000
RUNS_AND_JOBS = runs.join(jobs, jobs.c.id == runs.c.job_id)


class Sum(NamedTuple):
    names: tuple[str | None, ...]  # its value of each thing that it is grouped by
    measured: bool
    jobs: int
    lower_bounds: int
    unregistered: int
    lacking_hosts: int
    amounts: Amounts


def overlaps(period: Period) -> sql.ColumnElement[bool]:
    """Counted runs with some of their time in the period, in a form that the indexes serve."""
    reach = period.until + DAY
    ends = ((runs.c.end > period.since) & (runs.c.end < reach)) | (IS_LONG & (runs.c.end >= reach))
    return ends & (runs.c.start < period.until) & runs.c.is_counted


def view_for(context: Context, period: Period, by: Sequence[str], wanted: Owned) -> View | None:
    """None if the totals cannot answer."""
    calendar = context.calendar
    days = [calendar.day_of(moment) for moment in period]
    if tuple(map(calendar.start_of, days)) != period:
        return None
    is_months = all(day == month_of(day) for day in days)
    if "host" not in by:
        return View.OWNER_BY_MONTH if is_months else View.OWNER_BY_DAY
    if len(by) == 1 and context.viewer.is_admin and wanted.user is wanted.account is None:
        return View.HOST_BY_MONTH if is_months else View.HOST_BY_DAY
    return None


def add_up(context: Context, period: Period, by: Sequence[str], wanted: Owned) -> list[Sum]:
    if period.since == period.until:
        return []
    view = view_for(context, period, by, wanted)
    if view is None:
        found = from_runs(context, period, by, wanted)
    else:
        found = _from_totals(context, period, by, wanted, view)
    return [
        Sum(
            names=tuple(name or None for name in key[:-1]),
            measured=bool(key[-1]),
            amounts=Amounts._make(numbers[len(COUNTS) :]),
            **dict(zip(COUNTS, numbers, strict=False)),
        )
        for key, numbers in found.items()
    ]


Found = dict[tuple[Any, ...], rollup.Numbers]


def _grouped(context: Context, query: sql.Select[Any], keys: Sequence[Any]) -> Found:
    rows = context.connection.execute(query.group_by(*keys).limit(MAX_ROWS + 1)).all()
    if len(rows) > MAX_ROWS:
        raise UsageError(
            f"that makes more than {MAX_ROWS} rows; group by less, or choose --account"
        )
    return {row[: len(keys)]: tuple(int(n or 0) for n in row[len(keys) :]) for row in rows}


def _from_totals(
    context: Context, period: Period, by: Sequence[str], wanted: Owned, view: View
) -> Found:
    first, last = map(context.calendar.day_of, period)
    keys = [totals.c[name] for name in (*by, "measured")]
    counts = (sql.func.sum(totals.c[name]).filter(totals.c.previous < first) for name in COUNTS)
    query = sql.select(*keys, *counts, *(sql.func.sum(totals.c[n]) for n in Amounts._fields)).where(
        totals.c.view == int(view),
        totals.c.bucket.between(first, last - 1),
        totals.c.jobs != 0,
        context.chosen(totals, wanted),
    )
    return _grouped(context, query, keys)


def _case(condition: Any, one: Any, other: Any) -> Any:
    return sql.case((condition, one), else_=other)


def from_runs(context: Context, period: Period, by: Sequence[str], wanted: Owned) -> Found:
    """SQL adds up the runs that lie within the period. Those that cross its ends are split here."""
    keys = [(runs if name == "host" else jobs).c[name] for name in by] + [runs.c.measured]
    chosen = overlaps(period) & context.chosen(jobs, wanted)
    is_inside = (runs.c.start >= period.since) & (runs.c.end <= period.until)
    flags = sql.true(), jobs.c.is_lower_bound, jobs.c.is_unregistered, jobs.c.lacks_hosts
    counts = (sql.func.count(jobs.c.id.distinct()).filter(flag) for flag in flags)
    amounts = amounts_of(runs.c, runs.c.walltime, runs.c.cput, counters_of(runs.c), _case)
    query = sql.select(*keys, *counts, *(sql.func.sum(a).filter(is_inside) for a in amounts))
    found = _grouped(context, query.select_from(RUNS_AND_JOBS).where(chosen), keys)
    for key, run, trace in _with_profiles(context, keys, chosen & ~is_inside):
        found[key] = rollup.add(found[key], (0,) * len(COUNTS) + within(run, period, trace))
    return found


def _with_profiles(
    context: Context, keys: Sequence[Any], chosen: sql.ColumnElement[bool]
) -> Iterator[tuple[tuple[Any, ...], Run, Trace | None]]:
    labelled = (key.label(f"by_{key.name}") for key in keys)
    query = (
        sql.select(*labelled, *RUN_COLUMNS, profiles.c.started, profiles.c.tick, profiles.c.points)
        .select_from(RUNS_AND_JOBS.outerjoin(profiles, profiles.c.key == runs.c.key))
        .where(chosen)
    )
    for row in context.connection.execute(query.execution_options(yield_per=100)):
        *_, started, tick, points = row
        trace = Trace(started=started, tick=tick, points=points) if points else None
        yield row[: len(keys)], Run._make(row[len(keys) : -3]), trace
