"""Lists of jobs for people to look through: searched, sorted and paged, or those with verdicts."""

import math
from collections import Counter
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting.calendar import seconds
from cputally.cluster.accounting.job_row import LISTED
from cputally.cluster.accounting.measures import FIGURES, OF_AN_ATTEMPT, column_of
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.question import Filtered, InPeriod, Text, report
from cputally.cluster.store.tables import HAS_VERDICTS, jobs
from cputally.model.job_id import number_of, owners_id
from cputally.model.outcome import Outcome
from cputally.model.table import Column, Json, Table
from cputally.model.units import DATE

PAGE = 50
MOST_WITH_VERDICTS = 200
_WENT_WRONG = jobs.c.outcome.is_not(None) & jobs.c.outcome.not_in(["completed", "cancelled"])
_IS_LIVE = jobs.c.state.in_(["running", "suspended"])
_COUNTS = {
    "jobs": sql.true(),
    "running": _IS_LIVE,
    "went_wrong": _WENT_WRONG,
    "completed": jobs.c.outcome == "completed",
}
_SUMMED = (*_COUNTS, *LISTED)
_SHOWN = [name for name in FIGURES if name in (*LISTED, "efficiency")]
SORTS = {
    "end": "end",
    "name": "name",
    "allocated": "allocated_cpu_seconds",
    "idle": "idle_cpu_seconds",
    "efficiency": "efficiency",
}
COLUMNS = (
    Column("name", "Job"),
    Column("outcome", "Outcome"),
    Column("account", "Account"),
    Column("end", "Ended", DATE),
    *map(column_of, ("efficiency", "allocated_cpu_seconds", "idle_cpu_seconds")),
)


class BrowseQuestion(InPeriod, Filtered):
    search: Text | None = None  # an id, or a part of a name
    outcome: Outcome | Literal["running", "went_wrong"] | None = None
    host: None = None  # a job can have several of these two
    gpu_type: None = None
    array: Text | None = None  # lists this array's tasks; other lists have one row for an array
    sort: Literal["end", "name", "allocated", "idle", "efficiency"] = "end"
    reverse: bool = False
    page: int = Field(default=1, ge=1, le=1_000_000)


def _conditions(context: Context, asked: BrowseQuestion) -> list[sql.ColumnElement[bool]]:
    period = context.period(asked)
    found = [context.chosen(jobs, asked.model_copy(update={"outcome": None}))]
    found.append(jobs.c.start < period.until)
    number = number_of(asked.search or "")
    is_recent = jobs.c.end >= period.since
    if asked.search:
        is_recent &= jobs.c.name.icontains(asked.search, autoescape=True) | (
            jobs.c.jobid == asked.search
        )
    # An id finds its job however old that is.
    is_it = (jobs.c.number == number) | (jobs.c.array_number == number)
    found.append(is_recent | is_it if number else is_recent)
    if asked.outcome:
        kinds = {"running": _IS_LIVE, "went_wrong": _WENT_WRONG}
        found.append(kinds.get(asked.outcome, jobs.c.outcome == asked.outcome))
    if asked.array:
        found.append(jobs.c.array_number == asked.array)
    return found


def _in_order(query: sql.Select[Any], asked: BrowseQuestion) -> sql.Select[Any]:
    """Put the worst first: the largest amounts, and the lowest efficiencies."""
    columns = query.selected_columns
    if asked.sort == "efficiency":
        by = sql.cast(columns.judged_cput, sql.Double) / sql.func.nullif(
            columns.judged_cpu_seconds, 0
        )
    else:
        by = columns[SORTS[asked.sort]]
    is_ascending = (asked.sort in ("name", "efficiency")) != asked.reverse
    return query.order_by((by.asc() if is_ascending else by.desc()).nulls_last(), columns.id)


@report("browse")
def browse(context: Context, asked: BrowseQuestion) -> Table:
    """Return the jobs that were active in the period, each with all of its use.

    An array is one row. Only arrays are grouped, since grouping a million single jobs is slow.
    """
    chosen = _conditions(context, asked)
    is_alone = sql.true() if asked.array else jobs.c.array_number.is_(None)
    values = {name: sql.case((kind, 1), else_=0) for name, kind in _COUNTS.items()}
    values |= {name: jobs.c[name] for name in LISTED}  # type: ignore[misc]
    alone = sql.select(*jobs.c["id", "end", "name"], *(v.label(n) for n, v in values.items()))
    alone = _in_order(alone.where(is_alone, *chosen), asked).limit(asked.page * PAGE)
    sums = [sql.func.sum(value).label(name) for name, value in values.items()]
    first, last = sql.func.min(jobs.c.id).label("id"), sql.func.max(jobs.c.end).label("end")
    arrays = sql.select(first, last, sql.func.min(jobs.c.name).label("name"), *sums)
    arrays = arrays.where(~is_alone, *chosen).group_by(*jobs.c["array_number", "cluster", "user"])
    both = _in_order(sql.union_all(alone.subquery().select(), arrays).subquery().select(), asked)
    page = context.connection.execute(both.limit(PAGE).offset((asked.page - 1) * PAGE)).all()
    array_count = sql.select(sql.func.count()).select_from(arrays.subquery())
    whole = sql.select(sql.func.count().filter(is_alone).label("alone"), *sums).where(*chosen)
    summed = context.connection.execute(whole).one()
    firsts = jobs.select().where(jobs.c.id.in_(group.id for group in page))
    described = {job.id: job for job in context.connection.execute(firsts)}
    rows = []
    for group in page:
        job = described[group.id]
        row = _described(job) | _figures({name: getattr(group, name) for name in _SUMMED})
        array = job.array_number if group.jobs > 1 else None
        rows.append(row | {"array": array, "end": seconds(group.end)})
    total = _figures({name: getattr(summed, name) for name in _SUMMED})
    pages = math.ceil((summed.alone + context.connection.scalar(array_count)) / PAGE)
    return Table(COLUMNS, rows, total, about={"page": asked.page, "pages": pages})


def _described(job: Any) -> Json:
    names = "id", "name", "state", "measured", *OF_AN_ATTEMPT
    verdicts = job.verdicts.split(",") if job.verdicts else []
    jobid = owners_id(job.scheduler, job.jobid, job.array_id)
    known = {"jobid": jobid, "verdicts": verdicts, "end": seconds(job.end)}
    return {name: getattr(job, name) for name in names} | known


def _figures(sums: dict[str, Any]) -> Json:
    whole = {name: int(value or 0) for name, value in sums.items()}
    return {name: FIGURES[name].value(whole) for name in _SHOWN} | {n: whole[n] for n in _COUNTS}


@report("verdicts")
def verdicts(context: Context, asked: InPeriod) -> Json:
    """Return the verdicts on the jobs that ended in the period, or were last seen in it."""
    period = context.period(asked)
    chosen = HAS_VERDICTS & context.viewer.sees(jobs)
    chosen &= (jobs.c.end >= period.since) & (jobs.c.end < period.until)
    counts: Counter[str] = Counter()
    kinds = sql.select(jobs.c.verdicts, sql.func.count()).where(chosen).group_by(jobs.c.verdicts)
    for given, number in context.connection.execute(kinds):
        counts.update(dict.fromkeys(given.split(","), number))
    latest = jobs.select().where(chosen).order_by(jobs.c.end.desc()).limit(MOST_WITH_VERDICTS)
    return {
        "counts": dict(sorted(counts.items())),
        "jobs": list(map(_described, context.connection.execute(latest))),
    }
