"""Keeps the stored totals in step with the slices, and adds up any period from the two.

Whole days come from the totals. Only the days at a period's edges come from their slices.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import ColumnElement, Connection

from cputally.cluster.accounting.calendar import Calendar, Period
from cputally.cluster.accounting.measures import (
    DIMENSIONS,
    MEASURES,
    ROLLUPS,
    STORED_DIMENSIONS,
    Amounts,
)
from cputally.cluster.accounting.slices import part_of
from cputally.cluster.store import rows
from cputally.cluster.store.tables import TOTALS_KEY, profiles, slices, totals
from cputally.model.profile import Trace

Group = tuple[Any, ...]  # the stored value of each dimension that was asked for
Filter = Callable[[Any], ColumnElement[bool]]  # is given the slices, or the totals
DETAILED = "by all"


def add_slices(
    connection: Connection, calendar: Calendar, chosen: ColumnElement[bool], sign: int = 1
) -> None:
    """Add slices to the totals, or take them away. They are all of some days of some jobs."""
    for rollup, dimensions in ROLLUPS.items():
        previous = slices.c["previous_day_on_host" if "host" in dimensions else "previous_day"]
        keys = {name: slices.c[name] for name in (*dimensions, "listed_job")}
        keys["previous_day"] = previous
        sums = {name: sql.func.sum(slices.c[name] * sign) for name in MEASURES}
        sums["jobs"] = sql.func.count(slices.c.job_id.distinct()) * sign  # type: ignore[assignment]
        blank = {name: sql.literal("") for name in STORED_DIMENSIONS if name not in dimensions}
        values = {"rollup": sql.literal(rollup), **blank, **keys, **sums}
        query = sql.select(*values.values()).group_by(*keys.values())
        query = query.where(chosen, slices.c.day >= calendar.first_kept_day)
        statement = rows.insert_into(connection, totals).from_select(list(values), query)
        added = {name: totals.c[name] + statement.excluded[name] for name in sums}
        connection.execute(statement.on_conflict_do_update(index_elements=TOTALS_KEY, set_=added))


def _stored_names(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        yield from (name in DIMENSIONS and DIMENSIONS[name].follows_from) or [name]


@dataclass(frozen=True)
class Sums:
    """Adds up the slices of a period that pass a filter."""

    connection: Connection
    calendar: Calendar
    period: Period
    chosen: Filter = lambda table: sql.true()
    filtered_by: Sequence[str] = ()  # the dimensions that the filter looks at
    column: Callable[[Any, str], Any] = lambda table, name: table.c[name]  # of a dimension

    def with_total(self, names: Sequence[str]) -> tuple[dict[Group, Counter[str]], Counter[str]]:
        """Return each group's measures and counts of jobs, and then those of all groups."""
        groups: dict[Group, Counter[str]] = defaultdict(Counter)
        for group, amounts in self.amounts(names):
            groups[group].update(amounts)
        total = Counter(
            {name: sum(each.get(name, 0) for each in groups.values()) for name in MEASURES}
        )
        for group, counted in self.counts(names):
            groups[group].update(counted)
        for _, counted in self.counts([]):  # a job can be in several groups
            total.update(counted)
        return dict(groups), total

    def rollup_for(self, names: Sequence[str]) -> str | None:
        """Return the smallest set of totals that can answer."""
        wanted = set(_stored_names([*names, *self.filtered_by]))
        return next(
            (
                rollup
                for rollup, dimensions in ROLLUPS.items()
                # A job on several hosts is in the totals of each.
                if wanted <= set(dimensions) and ("host" in dimensions) == ("host" in wanted)
            ),
            None,
        )

    def is_cut_short(self, names: Sequence[str]) -> bool:
        """Tell whether the answer needs jobs that cluster.keep_runs has dropped."""
        kept_since = self.calendar.start_of(self.calendar.first_kept_day)
        if self.rollup_for(names) in (None, DETAILED):
            return self.period.since < kept_since
        return any(day < self.calendar.first_kept_day for day in self._edge_days)

    @property
    def _whole_days(self) -> range:
        since, until = self.period
        return range(self.calendar.day_of(since - 1) + 1, self.calendar.day_of(until))

    @property
    def _edge_days(self) -> set[int]:
        days = {
            self.calendar.day_of(self.period.since),
            self.calendar.day_of(self.period.until - 1),
        }
        return {day for day in days if day not in self._whole_days}

    def _in_totals(self, names: Sequence[str]) -> ColumnElement[bool]:
        days = self._whole_days
        return sql.and_(
            totals.c.rollup == self.rollup_for(names),
            totals.c.day.between(days.start, days.stop - 1),
            totals.c.jobs != 0,
            self.chosen(totals),
        )

    def _in_slices(self, names: Sequence[str]) -> ColumnElement[bool] | None:
        """Return which slices are needed besides the totals, if any are."""
        since, until = self.period
        if since >= until:
            return None
        if not self.rollup_for(names):
            days = slices.c.day.between(
                self.calendar.day_of(since), self.calendar.day_of(until - 1)
            )
        elif self._edge_days:
            days = slices.c.day.in_(self._edge_days)
        else:
            return None
        return days & (slices.c.end > since) & (slices.c.start < until) & self.chosen(slices)

    def _keys(self, table: sql.Table, names: Sequence[str]) -> list[Any]:
        return [self.column(table, name) for name in names]

    def _grouped(
        self, keys: Sequence[Any], sums: dict[str, Any], chosen: ColumnElement[bool]
    ) -> Iterator[tuple[Group, Amounts]]:
        query = sql.select(*keys, *sums.values()).where(chosen).group_by(*keys)
        if any(key.name == "job_id" for key in keys):  # these can be millions of rows
            query = query.execution_options(yield_per=2000)
        for row in self.connection.execute(query):
            if row[-1] is not None:  # with no keys, SQL gives a row even for nothing
                yield row[: len(keys)], dict(zip(sums, map(int, row[len(keys) :]), strict=True))

    def amounts(self, names: Sequence[str]) -> Iterator[tuple[Group, Amounts]]:
        """Yield the measures in parts, of which a group can have several."""

        def sums(table: sql.Table, chosen: ColumnElement[bool]) -> Iterator[tuple[Group, Amounts]]:
            measures = {name: sql.func.sum(table.c[name]) for name in MEASURES}
            return self._grouped(self._keys(table, names), measures, chosen)

        if self.rollup_for(names):
            yield from sums(totals, self._in_totals(names))
        if (chosen := self._in_slices(names)) is None:
            return
        is_inside = (slices.c.start >= self.period.since) & (slices.c.end <= self.period.until)
        yield from sums(slices, chosen & is_inside)
        needed = dict.fromkeys([*names, "start", "end", "run_start", "cput_before", *MEASURES])
        query = (
            sql.select(*self._keys(slices, list(needed)), profiles.c.started, profiles.c.points)
            .select_from(slices.outerjoin(profiles, profiles.c.key == slices.c.run_key))
            .where(chosen, ~is_inside)
        )
        for row in rows.read(self.connection, query.execution_options(yield_per=500)):
            trace = row["points"] and Trace(started=row["started"], tick=0, points=row["points"])
            yield tuple(row[name] for name in names), part_of(row, self.period, trace or None)

    def counts(self, names: Sequence[str]) -> Iterator[tuple[Group, Amounts]]:
        """Yield the number of jobs in parts. See slices._mark_for_counting."""
        for (*group, lacks), counted in self._counts([*names, "lacks"]):
            kinds = ["jobs", *lacks.split(",")] if lacks else ["jobs"]
            yield tuple(group), dict.fromkeys(kinds, counted["jobs"])

    def _counts(self, names: Sequence[str]) -> Iterator[tuple[Group, Amounts]]:
        days, keys = self._whole_days, self._keys(totals, names)
        is_first = totals.c.previous_day < days.start
        for name in {"day", "month"}.intersection(names):
            is_first |= totals.c.previous_day < totals.c[name]
        chosen, is_listed = self._in_totals(names), totals.c.listed_job != 0
        summed, listed = sql.func.sum(totals.c.jobs), sql.func.count(totals.c.listed_job.distinct())
        yield from self._grouped(keys, {"jobs": summed}, chosen & is_first & ~is_listed)
        yield from self._grouped(keys, {"jobs": listed}, chosen & is_listed)
        if (at_edges := self._in_slices(names)) is None:
            return
        other = slices.alias()
        is_counted = sql.exists().where(
            other.c.job_id == slices.c.job_id,
            (other.c.day + 0).between(days.start, days.stop - 1),  # so the job's index is used
            self.chosen(other),
            *(self.column(other, name) == self.column(slices, name) for name in names),
        )
        is_new = sql.case((slices.c.spans_days, ~is_counted), else_=sql.true())
        jobs = {"jobs": sql.func.count(slices.c.job_id.distinct())}
        yield from self._grouped(self._keys(slices, names), jobs, at_edges & is_new)
