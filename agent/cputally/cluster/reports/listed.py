"""Selects the jobs of a list, with what each held and used in the list's days."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting.calendar import Period
from cputally.cluster.accounting.measures import (
    MEASURES,
    OF_AN_ATTEMPT,
)
from cputally.cluster.reports import reconcile
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.jobs import named
from cputally.cluster.reports.question import Filtered, InPeriod, Text
from cputally.cluster.store.tables import HAS_VERDICTS, IS_MIXED, jobs, slices
from cputally.model.outcome import Outcome

_WENT_WRONG = jobs.c.outcome.is_not(None) & jobs.c.outcome.not_in(["completed", "cancelled"])
_STATES = {
    "running": jobs.c.state.in_(["running", "suspended"]),
    "queued": jobs.c.state == "queued",
    "went_wrong": _WENT_WRONG,
}
_KINDS = {"listed": sql.true(), "jobs": jobs.c.has_run, "completed": jobs.c.outcome == "completed"}
COUNTS = {name: sql.case((kind, 1), else_=0) for name, kind in (_KINDS | _STATES).items()}
_OF_AN_ARRAY = "array_number", "cluster", "user"
# How an array's row is made of its tasks'. All else is added up.
_OF_TASKS: dict[str, Any] = {
    "id": sql.func.min,
    "end": sql.func.max,
    "name": sql.func.min,
    "wait": sql.func.max,
}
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


@dataclass(frozen=True)
class Listed:
    """The jobs of a list. A month can have a million, so each query asks only for what it needs."""

    context: Context
    asked: BrowseQuestion
    period: Period  # whole days
    conditions: tuple[Any, ...]  # what a job must be, besides passing the filters

    @classmethod
    def of(cls, context: Context, asked: BrowseQuestion) -> "Listed":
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
        return cls(context, asked, period, tuple(found))

    @property
    def days(self) -> tuple[int, int]:
        """Return the first and the last."""
        day_of = self.context.calendar.day_of
        return day_of(self.period.since), day_of(self.period.until - 1)

    def chosen(self, table: Any) -> sql.ColumnElement[bool]:
        measured = self.asked.measured
        is_measured = sql.true() if measured is None else table.c.measured == measured
        return self.context.chosen(table, self.asked) & is_measured

    def sources(self, names: Iterable[str], *conditions: Any) -> list[sql.Select[Any]]:
        """Return queries that together give each job once, with these columns.

        Most jobs lie wholly in the period, and are read as stored. The rest are added up from
        their slices.
        """
        names, (since, until) = list(dict.fromkeys(names)), self.period
        of_job = [
            (COUNTS[name].label(name) if name in COUNTS else jobs.c[name])
            for name in names
            if name not in MEASURES
        ]
        measures = [name for name in names if name in MEASURES]
        parts = (
            sql.select(*of_job, *(sum_of(slices, name) for name in measures))
            .join_from(slices, jobs, jobs.c.id == slices.c.job_id)
            .where(slices.c.day.between(*self.days), self.chosen(slices))
            .where(*self.conditions, *conditions)
            .group_by(jobs.c.id)
        )
        if not self.asked.filters().keys() <= OF_AN_ATTEMPT.keys():  # a job can have several hosts
            return [parts]
        is_whole = ~IS_MIXED & (jobs.c.start >= since) & jobs.c.end.between(since, until)
        whole = sql.select(*of_job, *(jobs.c[name] for name in measures))
        whole = whole.where(is_whole, self.chosen(jobs), *self.conditions, *conditions)
        first, last = self.days
        across = slices.c.day.in_([first, last + 1]) & (slices.c.previous_day != 0)
        mixed = IS_MIXED & (jobs.c.end > since) & (jobs.c.start < until)
        others = sql.union(
            sql.select(slices.c.job_id).where(across).correlate(None),
            sql.select(jobs.c.id).where(mixed).correlate(None),
        )
        return [whole, parts.where(jobs.c.id.in_(others), ~is_whole)]

    def table(self, names: Iterable[str], *conditions: Any) -> sql.Subquery:
        return sql.union_all(*self.sources(names, *conditions)).subquery()

    def arrays(self, names: Sequence[str], *conditions: Any) -> sql.Select[Any]:
        """Return a row for each array, made of its listed tasks."""
        tasks = self.table([*names, *_OF_AN_ARRAY], ~self.is_alone, *conditions)
        joined = (
            _OF_TASKS[name](tasks.c[name]).label(name) if name in _OF_TASKS else sum_of(tasks, name)
            for name in dict.fromkeys(names)
        )
        return sql.select(*joined).group_by(*tasks.c[_OF_AN_ARRAY])

    @property
    def is_alone(self) -> sql.ColumnElement[bool]:
        """Return the jobs that have a row of their own."""
        return sql.true() if self.asked.array else jobs.c.array_number.is_(None)


def sum_of(table: Any, name: str) -> Any:
    return sql.func.sum(table.c[name]).cast(sql.BigInteger).label(name)
