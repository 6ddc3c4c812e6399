"""Who asks, about when, and the one filter that decides what they see."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import sqlalchemy as sql

from cputally.cluster.accounting.availability import Machine
from cputally.cluster.accounting.calendar import Calendar, Period
from cputally.cluster.accounting.measures import Amounts
from cputally.cluster.accounting.record import label
from cputally.cluster.reports import gaps
from cputally.cluster.reports.question import InPeriod, Question
from cputally.cluster.store import imports, machine
from cputally.cluster.store.account_trees import AccountTrees
from cputally.cluster.store.billing import Books
from cputally.cluster.store.tables import slices, totals
from cputally.cluster.store.totals import Filter, Sums
from cputally.cluster.store.waits import waits_in
from cputally.config.cluster import Cluster
from cputally.config.schema import Config
from cputally.model.table import Json
from cputally.util.errors import CputallyError


class Forbidden(CputallyError):
    pass


class Viewer(NamedTuple):
    name: str
    is_admin: bool = False
    accounts: tuple[str, ...] = ()  # that they manage. In a Context, also those beneath them

    @classmethod
    def of(cls, user: str, config: Cluster) -> "Viewer":
        accounts = tuple(account for account, names in config.managers.items() if user in names)
        return cls(user, user in config.admins, accounts)

    def sees(self, table: sql.FromClause) -> sql.ColumnElement[bool]:
        """Return the condition that every query of jobs, slices, totals or bills has."""
        if self.is_admin:
            return sql.true()
        own = table.c.user == self.name
        return own | table.c.account.in_(self.accounts) if self.accounts else own

    def must_be_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"only the cluster's admins may {action}")


@dataclass(frozen=True)
class Context:
    connection: sql.Connection
    calendar: Calendar
    config: Config
    viewer: Viewer
    now: int

    @cached_property
    def trees(self) -> AccountTrees:
        return AccountTrees(self.connection, self.config.cluster)

    def seen_by(self, viewer: Viewer) -> "Context":
        if viewer.accounts:
            viewer = viewer._replace(accounts=self.trees.today.with_those_beneath(viewer.accounts))
        return replace(self, viewer=viewer)

    def chosen(self, table: sql.FromClause, asked: Question) -> sql.ColumnElement[bool]:
        """Return the rows that the viewer may see, and that pass the question's filters."""
        filters = {name: label(value) for name, value in asked.filters().items()}
        wanted = [self.viewer.sees(table)]
        if (top := filters.pop("department", None)) is not None:
            within = self.trees.column(
                table, lambda tree, name: top if top in tree.path_of(name) else ""
            )
            wanted.append(within != "" if top else self._column(None, table, "department") == "")
        for name, value in filters.items():
            column = table.c[name]
            wanted.append(column == value if value else (column == "") | column.is_(None))
        return sql.and_(*wanted)

    def _column(self, within: str | None, table: sql.FromClause, name: str) -> Any:
        if name != "department":
            return table.c[name]
        return self.trees.column(table, lambda t, each: t.department_of(each, within)).label(name)

    def sums(self, period: Period, asked: Question) -> Sums:
        names = [*asked.filters(), *([] if self.viewer.is_admin else ["user", "account"])]
        chosen = partial(self.chosen, asked=asked)
        column = partial(self._column, asked.filters().get("department"))
        return Sums(self.connection, self.calendar, period, chosen, names, column)

    @cached_property
    def first_day(self) -> int | None:
        """Return the first day on which any job ran."""
        query = sql.select(sql.func.min(totals.c.day)).where(totals.c.rollup == "by host")
        return cast("int | None", self.connection.scalar(query))

    @cached_property
    def first_start(self) -> int | None:
        """Return when the first job started, or else the start of its day."""
        query = sql.select(sql.func.min(slices.c.start)).where(slices.c.day == self.first_day)
        return self.first_day and (
            self.connection.scalar(query) or self.calendar.start_of(self.first_day)
        )

    def with_records(self, period: Period) -> Period:
        """Return the period up to now. An open start is that of the first day with a job."""
        since, until = period
        if since == self.calendar.all_time.since:
            since = self.calendar.start_of(self.first_day) if self.first_day else self.now
        return Period(min(since, self.now), min(until, self.now))

    def machines(self, period: Period) -> list[Machine]:
        """Return each cluster whose scheduler is a source, even if its size is unknown."""
        stretches = machine.load(self.connection, period)
        return [Machine(stretches[name]) for name in imports.covered(self.connection)]

    def waits(self, period: Period, by: Sequence[str]) -> dict[tuple[Any, ...], Counter[int]]:
        return waits_in(self.connection, self.calendar, period, by)

    def gap(self, reason: str, text: str) -> Json:
        return gaps.gap(self, reason, text, of_held=False)

    def books(self, asked: Question, chosen: Filter | None = None) -> Books:
        return Books(self.connection, self.calendar, chosen or partial(self.chosen, asked=asked))

    def gaps(self, sums: Sums, by: Sequence[str], total: Amounts) -> list[Json]:
        """Return what these sums lack, given what they were grouped by and their total."""
        return gaps.of_sums(self, sums, by, total)

    def period(self, asked: InPeriod) -> Period:
        return self.calendar.period(asked.month, asked.since, asked.until, self.now)

    def described(self, period: Period) -> Json:
        since, until = map(self.calendar.show, period)
        return {"since": since, "until": until, "time_zone": self.calendar.zone.key}
