"""Lists of jobs for people to look through: filtered, searched, sorted and paged.

Each job has what it held and used in the period, so a list adds up to `usage` of the same days.
"""

import math
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting.calendar import Period, month_of, seconds
from cputally.cluster.accounting.measures import MEASURES, OF_AN_ATTEMPT, column_of, figures_of
from cputally.cluster.reports import bill, reconcile
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.jobs import named
from cputally.cluster.reports.question import Filtered, InPeriod, Text, report
from cputally.cluster.store.billing import LINE_BY, total_of
from cputally.cluster.store.rows import among
from cputally.cluster.store.tables import HAS_VERDICTS, IS_MIXED, jobs, slices
from cputally.model.job_id import owners_id
from cputally.model.outcome import Outcome
from cputally.model.table import Column, Json, Table
from cputally.model.units import DATE, MONEY, SECONDS
from cputally.util.errors import CputallyError

PAGE = 50
MOST_PRICED = 2000  # tasks of the arrays on one page
_WENT_WRONG = jobs.c.outcome.is_not(None) & jobs.c.outcome.not_in(["completed", "cancelled"])
_STATES = {
    "running": jobs.c.state.in_(["running", "suspended"]),
    "queued": jobs.c.state == "queued",
    "went_wrong": _WENT_WRONG,
}
_COUNTS = {"listed": sql.true(), "jobs": jobs.c.has_run, "completed": jobs.c.outcome == "completed"}
_COUNTS |= _STATES
# What each sorts by, over what, and whether the smallest come first.
SORTS = {
    "end": ("end", None, False),
    "name": ("name", None, True),
    "wait": ("wait", None, False),
    "efficiency": ("judged_cput", "judged_cpu_seconds", True),
    "memory_efficiency": ("peak_gib_seconds", "judged_gib_seconds", True),
    "gpu_efficiency": ("busy_gpu_seconds", "measured_gpu_seconds", True),
    **{name: (name, None, False) for name in MEASURES},
}
_SHOWN = "allocated_cpu_seconds idle_cpu_seconds efficiency memory_efficiency idle_gpu_seconds"
COLUMNS = (
    Column("name", "Job"),
    Column("outcome", "Outcome"),
    Column("account", "Account"),
    Column("end", "Ended", DATE),
    Column("wait", "Waited", SECONDS),
    *map(column_of, _SHOWN.split()),
    Column("cost", "Cost", MONEY, is_optional=True),
)


class BrowseQuestion(InPeriod, Filtered):
    search: Text | None = None  # an id, or a part of a name
    outcome: Outcome | Literal["running", "queued", "went_wrong", ""] | None = None
    measured: bool | None = None
    array: Text | None = None  # lists this array's tasks; other lists have one row for an array
    verdict: Text | None = None  # as `cpuburst:kill`, or `any`
    problem: Literal["differ", "no_record", "not_in_scheduler", "agree"] | None = None
    sort: Literal[*SORTS] = "end"  # type: ignore[valid-type]
    reverse: bool = False
    page: int = Field(default=1, ge=1, le=1_000_000)

    def filters(self) -> dict[str, str]:
        given = super().filters().items()
        return {name: value for name, value in given if name != "outcome" or value not in _STATES}


def _period_and_conditions(context: Context, asked: BrowseQuestion) -> tuple[Period, list[Any]]:
    """Return the whole days that are asked for, and what else a job must be."""
    calendar, (since, until) = context.calendar, context.period(asked)
    days = calendar.day_of(since), calendar.day_of(until - 1) + 1
    period = Period(*map(calendar.start_of, days))
    found: list[Any] = []
    if asked.search:
        is_it = named(asked.search) & context.viewer.sees(jobs)
        if context.connection.scalar(sql.select(jobs.c.id).where(is_it).limit(1)):
            period = calendar.all_time  # an id finds its job however old that is
            found.append(is_it)
        else:
            found.append(jobs.c.name.icontains(asked.search, autoescape=True))
    if asked.outcome in _STATES:
        found.append(_STATES[asked.outcome])
    if asked.array:
        found.append(jobs.c.array_number == asked.array)
    if asked.verdict:
        words = "" if asked.verdict == "any" else asked.verdict
        found.append(HAS_VERDICTS & jobs.c.verdicts.contains(words, autoescape=True))
    if asked.problem:
        found.append(reconcile.ended_in(period) & reconcile.KINDS[asked.problem])
    return period, found


def _chosen(context: Context, asked: BrowseQuestion, table: Any) -> sql.ColumnElement[bool]:
    is_measured = sql.true() if asked.measured is None else table.c.measured == asked.measured
    return context.chosen(table, asked) & is_measured


def _jobs_in(context: Context, asked: BrowseQuestion, period: Period, conditions: list[Any]) -> Any:
    """Return each job with its amounts. Most lie wholly in the period, and are read as stored."""
    first, last = (context.calendar.day_of(each) for each in (period.since, period.until - 1))
    described = [
        *jobs.c["id", "end", "name", "wait", "verdicts", "array_number", "cluster", "user"],
        *(sql.case((kind, 1), else_=0).label(name) for name, kind in _COUNTS.items()),
    ]
    sums = (sql.func.sum(slices.c[name]).cast(sql.BigInteger).label(name) for name in MEASURES)
    parts = sql.select(*described, *sums).join_from(slices, jobs, jobs.c.id == slices.c.job_id)
    parts = parts.where(slices.c.day.between(first, last), _chosen(context, asked, slices))
    parts = parts.where(*conditions).group_by(jobs.c.id)
    if not asked.filters().keys() <= OF_AN_ATTEMPT.keys():  # a job can have several hosts
        return parts.subquery()
    is_whole = ~IS_MIXED & (jobs.c.start >= period.since)
    is_whole &= jobs.c.end.between(period.since, period.until)
    whole = sql.select(*described, *jobs.c[tuple(MEASURES)])
    whole = whole.where(is_whole, _chosen(context, asked, jobs), *conditions)
    others = sql.union(
        sql.select(slices.c.job_id).where(slices.c.day.in_([first, last])).correlate(None),
        sql.select(jobs.c.id).where(IS_MIXED, jobs.c.end > period.since).correlate(None),
    )
    return sql.union_all(whole, parts.where(jobs.c.id.in_(others), ~is_whole)).subquery()


def _in_order(query: sql.Select[Any], asked: BrowseQuestion) -> sql.Select[Any]:
    """Put the worst first: the largest amounts, and the lowest efficiencies."""
    (part, whole, is_ascending), columns = SORTS[asked.sort], query.selected_columns
    by: Any = columns[part]
    if whole:
        by = sql.cast(by, sql.Double) / sql.func.nullif(columns[whole], 0)
    by = by.asc() if is_ascending != asked.reverse else by.desc()
    return query.order_by(by.nulls_last(), columns.id)


@report("browse")
def browse(context: Context, asked: BrowseQuestion) -> Table:
    """Return a page. An array is one row, and only arrays are grouped, since grouping is slow."""
    period, conditions = _period_and_conditions(context, asked)
    listed, connection = _jobs_in(context, asked, period, conditions), context.connection
    is_alone = sql.true() if asked.array else listed.c.array_number.is_(None)
    summed = *_COUNTS, *MEASURES
    alone = sql.select(*listed.c[("id", "end", "name", "wait", *summed)]).where(is_alone)
    sums = [sql.func.sum(listed.c[name]).cast(sql.BigInteger).label(name) for name in summed]
    of_tasks: dict[str, Any] = {
        "id": sql.func.min,
        "end": sql.func.max,
        "name": sql.func.min,
        "wait": sql.func.max,
    }
    arrays = sql.select(
        *(pick(listed.c[name]).label(name) for name, pick in of_tasks.items()), *sums
    )
    arrays = arrays.where(~is_alone).group_by(*listed.c["array_number", "cluster", "user"])
    firsts = _in_order(alone, asked).limit(asked.page * PAGE).subquery().select()
    both = _in_order(sql.union_all(firsts, arrays).subquery().select(), asked)
    page = connection.execute(both.limit(PAGE).offset((asked.page - 1) * PAGE)).all()
    totals = (sql.func.sum(listed.c[name]).label(name) for name in summed)
    whole = connection.execute(sql.select(sql.func.count().filter(is_alone), *totals)).one()
    array_count = connection.scalar(sql.select(sql.func.count()).select_from(arrays.subquery()))
    found = connection.execute(jobs.select().where(jobs.c.id.in_(group.id for group in page)))
    by_id = {job.id: job for job in found}
    rows = [_row(by_id[group.id], group) for group in page]
    total = _figures(whole) | _add_costs(context, asked, period, listed, rows, not conditions)
    about = context.described(period) | {"page": asked.page, "currency": total.pop("currency")}
    about |= {"pages": math.ceil((whole[0] + array_count) / PAGE)}
    return Table(COLUMNS, rows, total, about=about)


def _row(job: Any, group: Any) -> Json:
    return {
        **{
            name: getattr(job, name) for name in ("id", "name", "state", "measured", *OF_AN_ATTEMPT)
        },
        "jobid": owners_id(job.scheduler, job.jobid, job.array_id),
        "array": job.array_number if group.listed > 1 else None,
        "verdicts": job.verdicts.split(",") if job.verdicts else [],
        "end": seconds(group.end),
        "wait": group.wait,
        **_figures(group),
    }


def _figures(sums: Any) -> Json:
    whole = {name: int(getattr(sums, name) or 0) for name in (*_COUNTS, *MEASURES)}
    return figures_of(whole) | {name: whole[name] for name in _COUNTS}


def _add_costs(
    context: Context,
    asked: BrowseQuestion,
    period: Period,
    listed: Any,
    rows: list[Json],
    has_only_filters: bool,
) -> Json:
    """Give each row its cost. Return the whole list's too, if a bill has that figure."""
    tasks = {row["id"]: [row["id"]] for row in rows if not row["array"]}
    arrays = {(row["array"], row["user"]): row for row in rows if row["array"]}
    if arrays and sum(row["listed"] for row in arrays.values()) <= MOST_PRICED:
        theirs = among(context.connection, listed.c.array_number, {name for name, _ in arrays})
        query = sql.select(*listed.c["id", "array_number", "user"]).where(theirs)
        for task, *array in context.connection.execute(query):
            if row := arrays.get((array[0], array[1])):
                tasks.setdefault(row["id"], []).append(task)
    books = context.books(asked, lambda table: _chosen(context, asked, table))
    costs, currency = bill.costs_of_jobs(
        context, books, [task for own in tasks.values() for task in own], period
    )
    for row in rows:
        own = [costs[task].cost for task in tasks.get(row["id"], ()) if task in costs]
        row["cost"] = f"{sum(own, Decimal()):f}" if own else None
    total: Json = {"currency": currency}
    first, last = (context.calendar.day_of(each) for each in (period.since, period.until - 1))
    is_on_one_bill = has_only_filters and (month := month_of(first)) == month_of(last)
    if currency and is_on_one_bill and {"account"} <= asked.filters().keys() <= set(LINE_BY):
        with suppress(CputallyError):  # that month's jobs are no longer kept
            charge = total_of(
                of_day
                for line in books.price(month, bill.current_rates(context, books, month))
                for day, of_day in line.days.items()
                if first <= day <= last and not line.not_charged
            )
            total |= {"cost": f"{charge.cost:f}", "idle_cost": f"{charge.idle_cost:f}"}
    return total


@report("verdicts")
def verdicts(context: Context, asked: InPeriod) -> Json:
    """Return how many of the jobs that were active in the period got each kind of verdict."""
    question = BrowseQuestion(verdict="any", **asked.model_dump())
    listed = _jobs_in(context, question, *_period_and_conditions(context, question))
    counts: Counter[str] = Counter()
    kinds = sql.select(listed.c.verdicts, sql.func.count()).group_by(listed.c.verdicts)
    for given, number in context.connection.execute(kinds):
        counts.update(dict.fromkeys(given.split(","), number))
    return {"counts": dict(sorted(counts.items()))}
