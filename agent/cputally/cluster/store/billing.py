"""Prices a month, and keeps the lines of closed ones. Lines are only ever added."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
from cputally.cluster.accounting.rates import Rate, Rates
from cputally.cluster.store import rows
from cputally.cluster.store.tables import bill_lines, billed_days, closed_months
from cputally.cluster.store.totals import Filter, Sums
from cputally.util.errors import CputallyError, UsageError

NotCharged = Literal["no_account", "unmeasured", "no_rate", "free"]
LINE_BY = ("account", "user", "queue", "qos", "reservation", "gpu_type", "measured")
_PRICED_BY = (*LINE_BY, "outcome", "day")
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


class Entry(BaseModel):
    """Who put a line on a bill by hand, when and why."""

    by: str
    at: int
    reason: str
    currency: str | None
    job: str | None = None  # that it refunds, as its owner knows it
    records: list[str] = []  # that job's keys


class Line(BaseModel):
    # A baseline is on no bill. It cancels what new rules would change in a closed month.
    kind: Literal["charge", "adjustment", "rerate", "credit", "baseline"] = "charge"
    of_month: int
    account: str | None
    user: str | None = None
    queue: str | None = None
    qos: str | None = None  # this and the reservation only if the rates go by them
    reservation: str | None = None
    gpu_type: str | None = None
    measured: bool = True
    rates: list[str] = []  # that priced it, in words
    entry: Entry | None = None
    not_charged: NotCharged | None = None
    charge: Charge
    days: dict[int, Charge] = {}  # of a charge, they add up to it. Of others, only its cost is kept
    lacking: dict[str, int] = {}  # how many of its jobs, by the gap's reason

    @property
    def key(self) -> tuple[Any, ...]:
        return (*(getattr(self, name) or "" for name in LINE_BY[:-1]), self.measured)


def key_by(rates: Rates, labels: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the key of the line that these labels are billed on."""
    unused = [name for name in ("qos", "reservation") if name not in rates.selectors]
    return tuple("" if name in unused else labels[name] for name in LINE_BY)


def differences(priced: Iterable[Line], billed: Iterable[Line]) -> list[Line]:
    """Return, for each key, what it comes to less all that was billed for it, if anything."""
    owed: dict[object, Line] = {}
    for sign, lines in (1, priced), (-1, billed):
        for line in lines:
            if not line.not_charged:
                first = owed.get(line.key) or line.model_copy(
                    update={"charge": Charge(), "days": {}}
                )
                change = {"kind": "adjustment", "charge": first.charge.plus(line.charge, sign)}
                days = dict(first.days)
                for day, charge in line.days.items():
                    days[day] = days.get(day, Charge()).plus(Charge(cost=charge.cost), sign)
                owed[line.key] = first.model_copy(update=change | _NO_DETAIL | {"days": days})
    due = (
        line
        for line in owed.values()
        if line.charge.cost or abs(line.charge.amounts.get("allocated_cpu_seconds", 0)) >= SECOND
    )
    return sorted(due, key=lambda line: line.key)


_NO_DETAIL: dict[str, Any] = {"days": {}, "lacking": {}, "entry": None}


def costs_by_day(lines: Iterable[Line], calendar: Calendar) -> dict[tuple[str, int], Decimal]:
    """Return what each account pays for each day. A plain credit is of its own day."""
    costs: dict[tuple[str, int], Decimal] = defaultdict(Decimal)
    for line in lines:
        if line.account and not line.not_charged and line.kind != "baseline":
            rest, otherwise = line.charge.cost, month_after(line.of_month) - 1
            for day, charge in line.days.items():
                costs[line.account, day] += charge.cost
                rest -= charge.cost
            if line.kind == "credit" and line.entry and not line.entry.job:
                otherwise = calendar.day_of(line.entry.at)
            if rest:
                costs[line.account, otherwise] += rest
    return costs


@dataclass(frozen=True)
class Books:
    """The bills, as far as they pass a filter."""

    connection: Connection
    calendar: Calendar
    chosen: Filter = lambda table: sql.true()
    by_job: bool = False  # the filter chooses jobs, which the totals cannot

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
        filtered_by = ["job_id"] if self.by_job else LINE_BY
        return Sums(self.connection, self.calendar, self.period(month), self.chosen, filtered_by)

    def stored_lines(self, which: sql.ColumnElement[bool]) -> list[Line]:
        query = sql.select(bill_lines.c.line).where(which, self.chosen(bill_lines))
        query = query.order_by(bill_lines.c.month, bill_lines.c.position)
        return list(map(Line.model_validate_json, self.connection.scalars(query)))

    def add_lines(self, month: int, lines: Sequence[Line]) -> None:
        last = sql.select(sql.func.max(bill_lines.c.position)).where(bill_lines.c.month == month)
        first = self.connection.scalar(last)
        stored = [
            {"month": month, "position": position, "of_month": line.of_month, "kind": line.kind}
            | {
                "account": line.account or "",
                "user": line.user or "",
                "line": line.model_dump_json(),
            }
            for position, line in enumerate(lines, 0 if first is None else first + 1)
        ]
        rows.insert(self.connection, bill_lines, stored)
        self._add_up_days(lines)

    def _add_up_days(self, lines: Iterable[Line]) -> None:
        costs = costs_by_day(lines, self.calendar).items()
        days = [{"account": name, "day": day, "cost": f"{cost:f}"} for (name, day), cost in costs]
        rows.insert(self.connection, billed_days, days)

    def add_up_days_again(self) -> None:
        self.connection.execute(billed_days.delete())
        for month in list(self.connection.scalars(sql.select(bill_lines.c.month).distinct())):
            self._add_up_days(self.stored_lines(bill_lines.c.month == month))

    def of_jobs(self, ids: Collection[int]) -> "Books":
        def chosen(table: Any) -> sql.ColumnElement[bool]:
            return self.chosen(table) & rows.among(self.connection, table.c.job_id, ids)

        return replace(self, chosen=chosen, by_job=True)

    def can_price(self, month: int, rates: Rates) -> bool:
        return not self.sums(month).is_cut_short(_pieces_for(rates))

    def price(self, month: int, rates: Rates) -> list[Line]:
        """Return what the month comes to today: a line for each account, user and queue."""
        if not self.can_price(month, rates):
            raise CputallyError(
                'that month\'s jobs are no longer kept, so only combine = "sum" works'
            )
        exact: dict[Any, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        used: dict[Any, dict[str, None]] = defaultdict(dict)
        unpriced_shares = set()
        line_and_rate = _chooser(month, rates)
        for group, held in self.sums(month).amounts(_pieces_for(rates)):
            line, day, rate = line_and_rate(*group[: len(_PRICED_BY)])
            exact[line][day].update(held)
            if rate:
                exact[line][day].update(rate.cost(held))
                used[line][rate.in_words] = None
                if held["gpu_share_seconds"] and rate.gpu_hour and not (rate.gpu_type or line[1]):
                    unpriced_shares.add(line)
        lines = [
            Line(
                of_month=month,
                **{name: value for name, value in zip(LINE_BY, key, strict=True) if value != ""}
                | {"account": key[0] or None},
                not_charged=why,
                rates=sorted(used[key, why]),
                lacking={"no_rate": 1} if why == "no_rate" or (key, why) in unpriced_shares else {},
                **_rounded(rates, days),
            )
            for (key, why), days in exact.items()
        ]
        return sorted(lines, key=lambda line: (line.key, line.not_charged or ""))

    def price_each_job(self, month: int, rates: Rates, within: Period) -> dict[int, Counter[str]]:
        """Return each job's exact costs, in rates.PARTS, for that part of the month."""
        (since, until), line_and_rate = self.period(month), _chooser(month, rates)
        part = Period(max(since, within.since), min(until, within.until))
        costs: dict[int, Counter[str]] = defaultdict(Counter)
        pieces = replace(self.sums(month), period=part).amounts([*_PRICED_BY, "job_id", "attempt"])
        for (*group, job_id, _), held in pieces if part.since < part.until else ():
            (_, why_not), _, rate = line_and_rate(*group)
            if rate and not why_not:
                costs[job_id].update(rate.cost(held))
        return costs

    def changed_before(self, month: int) -> Iterator[sql.Row[Any]]:
        """Yield the closed months that have changed, and for which this is the next open one."""
        while closed := self.closed(month := month_before(month)):
            if closed.changed:
                yield closed

    def adjustments(self, closed: sql.Row[Any]) -> list[Line]:
        """Return what a closed month comes to today by its own rates, less all that was billed."""
        rates = rates_of(closed, current=True)
        if not self.can_price(closed.month, rates):
            return []
        try:
            return differences(self.price(closed.month, rates), self.billed_for(closed.month))
        except UsageError as error:
            month = month_name(closed.month)
            raise UsageError(f"{error}, and give {month} those rates with --rerate") from error

    def billed_for(self, month: int) -> list[Line]:
        """Return all that any bill charged for the month. Credits stand apart from that."""
        return self.stored_lines((bill_lines.c.of_month == month) & (bill_lines.c.kind != "credit"))

    def add_baselines(self, months: Iterable[int]) -> None:
        """Count what these closed months come to by today's rules as billed.

        The migration that asks for this has taken away what they came to by the old rules.
        """
        for closed in filter(None, map(self.closed, months)):
            if self.can_price(closed.month, rates := rates_of(closed)):
                lines = self.price(closed.month, rates)
                hidden = _NO_DETAIL | {"kind": "baseline"}
                self.add_lines(closed.month, [line.model_copy(update=hidden) for line in lines])


def rates_of(closed: sql.Row[Any], current: bool = False) -> Rates:
    """Return the rates that a month was closed with, or those that it has after any re-rating."""
    name = f"the rates of {month_name(closed.month)}"
    if current and closed.later_rates:
        return Rates.parse(closed.later_rates, name)
    return Rates.parse(closed.rates, name, json.loads(closed.defaults))


def _chooser(month: int, rates: Rates) -> Callable[..., tuple[Any, int, Rate | None]]:
    """Return what gives a piece's line, with any reason not to charge it, its day and its rate."""

    @cache
    def line_and_rate(*group: Any) -> tuple[Any, int, Rate | None]:
        piece = dict(zip(_PRICED_BY, group, strict=True))
        # After a change of time zone, a bill can have a few hours of the day beside it.
        day = min(max(piece["day"], month), month_after(month) - 1)
        rate, why = rates.rate(piece, day), None
        if not piece["account"]:
            why = "no_account"
        elif not (piece["measured"] or rates.charge_unmeasured):
            why = "unmeasured"
        elif piece["outcome"] in rates.free_outcomes:
            why = "free"
        elif not rate:
            why = "no_rate"
        return (key_by(rates, piece), why), day, rate

    return line_and_rate


def _pieces_for(rates: Rates) -> tuple[str, ...]:
    """Return what is priced in one piece. The largest term is chosen for each attempt by itself."""
    return _PRICED_BY if rates.are_sums else (*_PRICED_BY, "job_id", "attempt")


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
