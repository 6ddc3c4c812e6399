"""Lists of jobs for people to look through: searched, sorted and paged, or those with verdicts."""

from collections import Counter
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.reports.context import Context, InPeriod, Json, Owned, Text, seconds
from cputally.cluster.store.tables import HAS_VERDICTS, jobs
from cputally.model.job_id import number_of, owners_id
from cputally.model.outcome import Outcome

PAGE = 50
MOST_WITH_VERDICTS = 200
_WENT_WRONG = jobs.c.outcome.is_not(None) & jobs.c.outcome.not_in(["completed", "cancelled"])
_IS_LIVE = jobs.c.state != "finished"


class BrowseQuestion(InPeriod, Owned):
    search: Text | None = None  # an id, or a part of a name
    outcome: Outcome | Literal["running", "went_wrong"] | None = None
    queue: Text | None = None
    array: Text | None = None  # lists this array's tasks; other lists have one row for an array
    sort: Literal["end", "name", "allocated", "idle", "efficiency"] = "end"
    reverse: bool = False
    page: int = Field(default=1, ge=1, le=1_000_000)


def _conditions(context: Context, asked: BrowseQuestion) -> list[sql.ColumnElement[bool]]:
    period = context.period(asked)
    found = [context.chosen(jobs, asked), jobs.c.start < period.until]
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
    for column, value in (jobs.c.queue, asked.queue), (jobs.c.array_number, asked.array):
        found += [column == value] if value else []
    return found


def browse(context: Context, asked: BrowseQuestion) -> Json:
    """The jobs that were active in the period, each with all of its use."""
    count, total = sql.func.count, sql.func.sum
    sums = {
        "jobs": count(),
        "running": count().filter(_IS_LIVE),
        "went_wrong": count().filter(_WENT_WRONG),
        "completed": count().filter(jobs.c.outcome == "completed"),
        **{
            n: total(jobs.c[n]).filter(jobs.c.measured)
            for n in ("cput", "allocated", "used", "idle")
        },
    }
    end = sql.func.max(jobs.c.end)
    keys: list[Any] = [jobs.c.id]
    if not asked.array:
        alone = sql.case((jobs.c.array_number.is_(None), jobs.c.id))
        keys = [alone, jobs.c.array_number, jobs.c.cluster, jobs.c.user]
    # The worst come first: the largest amounts, and the lowest efficiencies.
    efficiency = sql.cast(sums["used"], sql.Double) / sql.func.nullif(sums["allocated"], 0)
    by = sums | {"end": end, "name": sql.func.min(jobs.c.name), "efficiency": efficiency}
    is_ascending = (asked.sort in ("name", "efficiency")) != asked.reverse
    order = by[asked.sort].asc() if is_ascending else by[asked.sort].desc()
    query = (
        sql.select(
            sql.func.min(jobs.c.id).label("id"),
            end.label("end"),
            count().over().label("rows"),
            *(each.label(name) for name, each in sums.items()),
            *(total(each).over().label(f"all_{name}") for name, each in sums.items()),
        )
        .where(*_conditions(context, asked))
        .group_by(*keys)
        .order_by(order.nulls_last(), sql.func.min(jobs.c.id))
    )
    groups = context.connection.execute(query.limit(PAGE).offset((asked.page - 1) * PAGE)).all()
    firsts = jobs.select().where(jobs.c.id.in_(group.id for group in groups))
    described = {job.id: job for job in context.connection.execute(firsts)}
    rows = []
    for group in groups:
        job = described[group.id]
        row = _described(job) | _figures({name: getattr(group, name) for name in sums})
        array = job.array_number if group.jobs > 1 else None
        rows.append(row | {"array": array, "end": seconds(group.end)})
    return {
        "rows": rows,
        "total": _figures({name: groups and getattr(groups[0], f"all_{name}") for name in sums}),
        "page": asked.page,
        "pages": -(-groups[0].rows // PAGE) if groups else 0,
    }


def _described(job: Any) -> Json:
    names = "id", "name", "user", "account", "queue", "state", "outcome", "measured"
    verdicts = job.verdicts.split(",") if job.verdicts else []
    jobid = owners_id(job.scheduler, job.jobid, job.array_id)
    known = {"jobid": jobid, "verdicts": verdicts, "end": seconds(job.end)}
    return {name: getattr(job, name) for name in names} | known


def _figures(sums: dict[str, Any]) -> Json:
    whole = {name: int(value or 0) for name, value in sums.items()}
    used, allocated = whole.pop("used"), whole.pop("allocated")
    return {
        "cput": seconds(whole.pop("cput")),
        "allocated_cpu_seconds": seconds(allocated),
        "idle_cpu_seconds": seconds(whole.pop("idle")),
        "efficiency": used / allocated if allocated else None,
        **whole,
    }


def verdicts(context: Context, asked: InPeriod) -> Json:
    """Of the jobs that ended in the period, or were last seen in it."""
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
