"""Who asks, about when, and the one filter that decides what they see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import Calendar, Period
from cputally.cluster.accounting.measures import Amounts
from cputally.cluster.accounting.record import label
from cputally.cluster.reports import gaps
from cputally.cluster.reports.question import InPeriod, Question
from cputally.cluster.store.billing import Books
from cputally.cluster.store.totals import Sums
from cputally.config.schema import Config
from cputally.model.table import Json
from cputally.util.errors import CputallyError


class Forbidden(CputallyError):
    pass


@dataclass(frozen=True)
class Viewer:
    name: str
    is_admin: bool = False
    accounts: tuple[str, ...] = ()  # that they manage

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

    def chosen(self, table: sql.FromClause, asked: Question) -> sql.ColumnElement[bool]:
        """Return the rows that the viewer may see, and that pass the question's filters."""
        wanted = (table.c[name] == label(value) for name, value in asked.filters().items())
        return sql.and_(self.viewer.sees(table), *wanted)

    def sums(self, period: Period, asked: Question) -> Sums:
        names = [*asked.filters(), *([] if self.viewer.is_admin else ["user", "account"])]
        return Sums(
            self.connection, self.calendar, period, partial(self.chosen, asked=asked), names
        )

    def books(self, asked: Question) -> Books:
        return Books(self.connection, self.calendar, partial(self.chosen, asked=asked))

    def gaps(self, sums: Sums, by: Sequence[str], total: Amounts) -> list[Json]:
        """Return what these sums lack, given what they were grouped by and their total."""
        return gaps.of_sums(self, sums, by, total)

    def period(self, asked: InPeriod) -> Period:
        return self.calendar.period(asked.month, asked.since, asked.until, self.now)

    def described(self, period: Period) -> Json:
        since, until = map(self.calendar.show, period)
        return {"since": since, "until": until, "time_zone": self.calendar.zone.key}
