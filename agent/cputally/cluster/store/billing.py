"""Prices a month, and keeps the lines of closed ones. Lines are only ever added."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, reduce
from typing import Any, Literal

import sqlalchemy as sql
from pydantic import BaseModel
from sqlalchemy import Connection

from cputally.cluster.accounting.calendar import (
    SECOND,
    Calendar,
    Period,
    month_after,
    month_before,
    month_name,
)
from cputally.cluster.accounting.measures import FIGURES, MEASURES
from cputally.cluster.accounting.rates import Rates
from cputally.cluster.store import rows
from cputally.cluster.store.tables import bill_lines, closed_months
from cputally.cluster.store.totals import Filter, Sums
from cputally.util.errors import CputallyError

NotCharged = Literal["no_account", "unmeasured", "no_rate"]
LINE_BY = ("account", "user", "queue", "measured")
BILLED = tuple(name for name in MEASURES if name in FIGURES)


class Charge(BaseModel):
    amounts: dict[str, int] = {}  # by measure, as the totals store them
    cost: Decimal = Decimal(0)
    idle_cost: Decimal = Decimal(0)

    def plus(self, other: "Charge", sign: int = 1) -> "Charge":
        amounts = Counter(self.amounts)
        amounts.update({name: sign * amount for name, amount in other.amounts.items()})
        return Charge(
            amounts={name: amount for name, amount in amounts.items() if amount},
            cost=self.cost + sign * other.cost,
            idle_cost=self.idle_cost + sign * other.idle_cost,
        )


def total_of(charges: Iterable[Charge]) -> Charge:
    return reduce(Charge.plus, charges, Charge())


class Line(BaseModel):
    # A baseline is on no bill. It cancels what new rules would change in a closed month.
    kind: Literal["charge", "adjustment", "baseline"] = "charge"
    of_month: int
    account: str | None
    user: str | None
    queue: str | None
    measured: bool
    not_charged: NotCharged | None = None
    charge: Charge
    days: dict[int, Charge] = {}  # they add up to `charge`. An adjustment has none
    lacking: dict[str, int] = {}  # how many of its jobs, by the gap's reason

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.account or "", self.user or "", self.queue or "", self.measured


@dataclass(frozen=True)
class Books:
    """The bills, as far as they pass a filter."""

    connection: Connection
    calendar: Calendar
    chosen: Filter = lambda table: sql.true()

    def closed(self, month: int) -> sql.Row[Any] | None:
        query = closed_months.select().where(closed_months.c.month == month)
        return self.connection.execute(query).first()

    def period(self, month: int) -> Period:
        """Return what a month's bill covers. A closed month keeps its time zone."""
        if closed := self.closed(month):
            return Period(closed.since, closed.until)
        since, until = self.calendar.month(month)
        before, after = self.closed(month_before(month)), self.closed(month_after(month))
        return Period(before.until if before else since, after.since if after else until)

    def sums(self, month: int) -> Sums:
        return Sums(self.connection, self.calendar, self.period(month), self.chosen, LINE_BY)

    def stored_lines(self, which: sql.ColumnElement[bool]) -> list[Line]:
        query = sql.select(bill_lines.c.line).where(which, self.chosen(bill_lines))
        query = query.order_by(bill_lines.c.month, bill_lines.c.position)
        return list(map(Line.model_validate_json, self.connection.scalars(query)))

    def add_lines(self, month: int, lines: Sequence[Line]) -> None:
        last = sql.select(sql.func.max(bill_lines.c.position)).where(bill_lines.c.month == month)
        first = self.connection.scalar(last)
        stored = [
            {"month": month, "position": position, "of_month": line.of_month}
            | {
                "account": line.account or "",
                "user": line.user or "",
                "line": line.model_dump_json(),
            }
            for position, line in enumerate(lines, 0 if first is None else first + 1)
        ]
        rows.insert(self.connection, bill_lines, stored)

    def can_price(self, month: int, rates: Rates) -> bool:
        return not self.sums(month).is_cut_short(_pieces_for(rates))

    def price(self, month: int, rates: Rates) -> list[Line]:
        """Return what the month comes to today: a line for each account, user and queue."""
        if not self.can_price(month, rates):
            raise CputallyError(
                'that month\'s jobs are no longer kept, so only combine = "sum" works'
            )
        rate_of, by = cache(rates.rate), _pieces_for(rates)
        exact: dict[Any, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for group, held in self.sums(month).amounts(by):
            piece = dict(zip(by, group, strict=True))
            # After a change of time zone, a bill can have a few hours of the day beside it.
            day = min(max(piece["day"], month), month_after(month) - 1)
            rate, why = rate_of(piece["queue"] or None, day), None
            if not piece["account"]:
                why = "no_account"
            elif not (piece["measured"] or rates.charge_unmeasured):
                why = "unmeasured"
            elif not rate:
                why = "no_rate"
            sums = exact[*group[: len(LINE_BY)], why][day]
            sums.update(held)
            sums.update(rate.cost(held) if rate else {})
        lines = [
            Line(
                of_month=month,
                account=account or None,
                user=user or None,
                queue=queue or None,
                measured=measured,
                not_charged=why,
                **_rounded(rates, days),
            )
            for (account, user, queue, measured, why), days in exact.items()
        ]
        return sorted(lines, key=lambda line: (line.key, line.not_charged or ""))

    def changed_before(self, month: int) -> Iterator[sql.Row[Any]]:
        """Yield the closed months that have changed, and for which this is the next open one."""
        while closed := self.closed(month := month_before(month)):
            if closed.changed:
                yield closed

    def adjustments(self, closed: sql.Row[Any]) -> list[Line]:
        """Return what a closed month comes to today by its own rates, less all that was billed."""
        rates = rates_of(closed)
        if not self.can_price(closed.month, rates):
            return []
        owed: dict[object, Line] = {}
        billed = self.stored_lines(bill_lines.c.of_month == closed.month)
        for sign, lines in (1, self.price(closed.month, rates)), (-1, billed):
            for line in lines:
                if not line.not_charged:
                    before = owed[line.key].charge if line.key in owed else Charge()
                    change = {"kind": "adjustment", "charge": before.plus(line.charge, sign)}
                    owed[line.key] = line.model_copy(update=change | {"days": {}, "lacking": {}})
        due = (
            line
            for line in owed.values()
            if line.charge.cost
            or abs(line.charge.amounts.get("allocated_cpu_seconds", 0)) >= SECOND
        )
        return sorted(due, key=lambda line: line.key)

    def add_baselines(self, months: Iterable[int]) -> None:
        """Count what these closed months come to by today's rules as billed.

        The migration that asks for this has taken away what they came to by the old rules.
        """
        for closed in filter(None, map(self.closed, months)):
            if self.can_price(closed.month, rates := rates_of(closed)):
                lines = self.price(closed.month, rates)
                hidden = {"kind": "baseline", "days": {}}
                self.add_lines(closed.month, [line.model_copy(update=hidden) for line in lines])


def rates_of(closed: sql.Row[Any], text: str | None = None, name: str = "") -> Rates:
    """Return a closed month's rates, or others, under the defaults of its day."""
    if text is None:
        text, name = closed.rates, f"the rates of {month_name(closed.month)}"
    return Rates.parse(text, name, json.loads(closed.defaults))


def _pieces_for(rates: Rates) -> tuple[str, ...]:
    """Return what is priced in one piece. The largest term is chosen for each attempt by itself."""
    return (*LINE_BY, "day") if rates.are_sums else (*LINE_BY, "day", "job_id", "attempt")


def _rounded(rates: Rates, days: dict[int, Counter[str]]) -> dict[str, Any]:
    """Round a line once. Each day gets what it added to the rounded sum so far."""
    exact: Counter[str] = Counter()
    so_far, by_date = Charge(), {}
    for day in sorted(days):
        exact.update(days[day])
        cost, idle_cost = rates.rounded(exact["cost"]), rates.rounded(exact["idle_cost"])
        by_date[day] = Charge(
            amounts={name: amount for name in BILLED if (amount := days[day].get(name))},
            cost=cost - so_far.cost,
            idle_cost=idle_cost - so_far.idle_cost,
        )
        so_far = Charge(cost=cost, idle_cost=idle_cost)
    so_far.amounts = {name: exact[name] for name in BILLED if exact[name]}
    return {"charge": so_far, "days": by_date}
