"""Who asks, about when, and the one filter that decides what they see."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import sqlalchemy as sql
from pydantic import BaseModel, ConfigDict, Field

from cputally.cluster.accounting.calendar import SECOND, Calendar, Period, parse_month
from cputally.config.schema import Config
from cputally.util.errors import CputallyError, UsageError

Json = dict[str, Any]
Text = Annotated[str, Field(max_length=700, pattern=r"^[^\x00]*$")]


class Forbidden(CputallyError):
    pass


@dataclass(frozen=True)
class Viewer:
    name: str
    is_admin: bool = False
    accounts: tuple[str, ...] = ()  # that they manage

    def sees(self, table: sql.Table) -> sql.ColumnElement[bool]:
        """Every query of jobs, totals or bills has this among its conditions."""
        if self.is_admin:
            return sql.true()
        own = table.c.user == self.name
        return own | table.c.account.in_(self.accounts) if self.accounts else own

    def must_be_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"only the cluster's admins may {action}")


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Owned(Question):
    user: Text | None = None
    account: Text | None = None


class InPeriod(Question):
    month: Text | None = None
    since: Text | None = None
    until: Text | None = None


@dataclass(frozen=True)
class Context:
    connection: sql.Connection
    calendar: Calendar
    config: Config
    viewer: Viewer
    now: int

    def chosen(self, table: sql.Table, wanted: Owned) -> sql.ColumnElement[bool]:
        given = wanted.model_dump(include={"user", "account"}, exclude_none=True)
        return sql.and_(self.viewer.sees(table), *(table.c[n] == v for n, v in given.items()))

    def unfiltered(self) -> "Context":
        """For figures of whole hosts, which tell of nobody's job."""
        return replace(self, viewer=Viewer(self.viewer.name, is_admin=True))

    def period(self, asked: InPeriod) -> Period:
        if asked.month is not None and (asked.since or asked.until):
            raise UsageError("give either --month, or --since and --until")
        if asked.month is not None:
            return self.calendar.month(month_in(asked.month))
        try:
            since, until = (
                self.calendar.parse(text, self.now) if text else default
                for text, default in zip(
                    (asked.since, asked.until), self.calendar.all_time, strict=True
                )
            )
        except (ValueError, OverflowError) as error:
            raise UsageError(str(error)) from error
        if since > until:
            raise UsageError("--since is later than --until")
        return Period(since, until)

    def described(self, period: Period) -> Json:
        since, until = map(self.calendar.show, period)
        return {"since": since, "until": until, "time_zone": self.calendar.zone.key}


def month_in(text: str) -> int:
    try:
        return parse_month(text)
    except ValueError as error:
        raise UsageError(str(error)) from error


def seconds(microseconds: int) -> float:
    return microseconds / SECOND
