"""Lists of jobs for people to look through: filtered, searched, sorted and paged.

Each job has what it held and used in the period, so a list adds up to `usage` of the same days.
"""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import month_of, seconds
from cputally.cluster.accounting.measures import (
    MEASURES,
    OF_AN_ATTEMPT,
    Amounts,
    column_of,
    figures_of,
)
from cputally.cluster.reports import bill
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.listed import COUNTS, SORTS, BrowseQuestion, Listed, sum_of
from cputally.cluster.reports.question import InPeriod, report
from cputally.cluster.store.billing import LINE_BY, total_of
from cputally.cluster.store.rows import read
from cputally.cluster.store.tables import jobs
from cputally.model.job_id import owners_id
from cputally.model.table import Column, Json, Table
from cputally.model.units import DATE, MONEY, SECONDS
from cputally.util.errors import CputallyError

PAGE = 50
MOST_PRICED = 2000  # tasks of the arrays on one page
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


def _in_order(query: sql.Select[Any], asked: BrowseQuestion) -> sql.Select[Any]:
    """Put the worst first: the largest amounts, and the lowest efficiencies."""
    (part, whole, is_ascending), columns = SORTS[asked.sort], query.selected_columns
    by: Any = columns[part]
    if whole:
        by = sql.cast(by, sql.Double) / sql.func.nullif(columns[whole], 0)
    by = by.asc() if is_ascending != asked.reverse else by.desc()
    # Every job has an end, and saying where nulls go would keep its index from being used.
    return query.order_by(by if part == "end" else by.nulls_last(), columns.id)


@report("browse")
def browse(context: Context, asked: BrowseQuestion) -> Table:
    """Return a page. An array is one row, and only arrays are grouped, since grouping is slow."""
    listed = Listed.of(context, asked)
    rows, (amounts, row_count) = _page(listed), _totals(listed)
    total = _figures(amounts) | _add_costs(listed, rows)
    about = context.described(listed.period) | {"page": asked.page}
    about |= {"currency": total.pop("currency"), "pages": math.ceil(row_count / PAGE)}
    return Table(COLUMNS, rows, total, about=about)


def _page(listed: Listed) -> list[Json]:
    """Find which rows are on the page, and only then what they show."""
    asked, connection = listed.asked, listed.context.connection
    keys = sorted({"id", *filter(None, SORTS[asked.sort][:2])}, key=MEASURES.__contains__)
    firsts = (
        _in_order(source, asked).limit(asked.page * PAGE).subquery().select()
        for source in (*listed.sources(keys, listed.is_alone), listed.arrays(keys))
    )
    ordered = _in_order(sql.union_all(*firsts).subquery().select(), asked)
    ids = [
        row.id for row in connection.execute(ordered.limit(PAGE).offset((asked.page - 1) * PAGE))
    ]
    found = {job.id: job for job in connection.execute(jobs.select().where(jobs.c.id.in_(ids)))}
    shown = "id", "end", "wait", *COUNTS, *MEASURES
    queries = listed.sources(shown, listed.is_alone, jobs.c.id.in_(ids))
    if numbers := {job.array_number for job in found.values()} - {None}:
        queries.append(listed.arrays(shown, jobs.c.array_number.in_(numbers)))
    groups = {row["id"]: row for query in queries for row in read(connection, query)}
    return [_row(found[each], groups[each]) for each in ids]


def _totals(listed: Listed) -> tuple[Counter[str], int]:
    """Return the amounts and counts of the whole list, and its number of rows."""
    context, total = listed.context, Counter[str]()
    summed = [*COUNTS, *MEASURES]
    # The stored totals know nothing of conditions, and still have the jobs that were dropped.
    kept_day = context.calendar.first_kept_day
    if not listed.conditions and listed.days[0] >= kept_day:
        sums = replace(context.sums(listed.period, listed.asked), chosen=listed.chosen)
        for _, amounts in sums.amounts([]):
            total.update(amounts)
        summed = list(COUNTS)
    for source in listed.sources(summed):
        table = source.subquery()
        (row,) = read(context.connection, sql.select(*(sum_of(table, name) for name in summed)))
        total.update({name: number or 0 for name, number in row.items()})
    arrays = listed.arrays(["listed"]).subquery()
    saved = context.connection.scalar(sql.select(sql.func.sum(arrays.c.listed - 1)))
    return total, total["listed"] - int(saved or 0)


def _row(job: Any, group: Json) -> Json:
    return {
        **{
            name: getattr(job, name) for name in ("id", "name", "state", "measured", *OF_AN_ATTEMPT)
        },
        "jobid": owners_id(job.scheduler, job.jobid, job.array_id),
        "array": job.array_number if group["listed"] > 1 else None,
        "verdicts": job.verdicts.split(",") if job.verdicts else [],
        "end": seconds(group["end"]),
        "wait": group["wait"],
        **_figures(group),
    }


def _figures(sums: Amounts) -> Json:
    whole = {name: sums[name] for name in (*COUNTS, *MEASURES)}
    return figures_of(whole) | {name: whole[name] for name in COUNTS}


def _add_costs(listed: Listed, rows: list[Json]) -> Json:
    """Give each row its cost. Return the whole list's too, if a bill has that figure."""
    context, asked, (first, last) = listed.context, listed.asked, listed.days
    tasks = {row["id"]: [row["id"]] for row in rows if not row["array"]}
    arrays = {(row["array"], row["user"]): row for row in rows if row["array"]}
    if arrays and sum(row["listed"] for row in arrays.values()) <= MOST_PRICED:
        theirs = jobs.c.array_number.in_({name for name, _ in arrays})
        query = listed.table(["id", "array_number", "user"], theirs).select()
        for task, *array in context.connection.execute(query):
            if row := arrays.get((array[0], array[1])):
                tasks.setdefault(row["id"], []).append(task)
    books = context.books(asked, listed.chosen)
    costs, currency = bill.costs_of_jobs(
        context, books, [task for own in tasks.values() for task in own], listed.period
    )
    for row in rows:
        own = [costs[task].cost for task in tasks.get(row["id"], ()) if task in costs]
        row["cost"] = f"{sum(own, Decimal()):f}" if own else None
    total: Json = {"currency": currency}
    is_on_one_bill = not listed.conditions and (month := month_of(first)) == month_of(last)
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
    listed = Listed.of(context, question).table(["verdicts"])
    counts: Counter[str] = Counter()
    kinds = sql.select(listed.c.verdicts, sql.func.count()).group_by(listed.c.verdicts)
    for given, number in context.connection.execute(kinds):
        counts.update(dict.fromkeys(given.split(","), number))
    return {"counts": dict(sorted(counts.items()))}
