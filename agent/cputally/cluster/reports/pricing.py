"""Prices a month: one line for each account, user and queue."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Literal, NamedTuple

import sqlalchemy as sql
from pydantic import BaseModel

from cputally.cluster.accounting import rollup
from cputally.cluster.accounting.amounts import Amounts, by_day
from cputally.cluster.accounting.calendar import month_after
from cputally.cluster.accounting.rollup import View
from cputally.cluster.accounting.run import Run
from cputally.cluster.reports.context import Context, Owned
from cputally.cluster.reports.gaps import expiry
from cputally.cluster.reports.rates import Rates
from cputally.cluster.reports.sums import RUNS_AND_JOBS, overlaps
from cputally.cluster.store.tables import RUN_COLUMNS, jobs, runs, totals
from cputally.util.errors import CputallyError

NotCharged = Literal["no_account", "unmeasured", "no_rate"]
OWNER = ("account", "user", "queue")
Piece = tuple[tuple[str | None, ...], bool, int, Amounts]  # its owner, whether measured, its day


class Charge(NamedTuple):
    """Amounts in the units of `Amounts`. A closed month stores these by position."""

    allocated: int = 0
    cput: int = 0
    idle: int = 0
    memory_held: int = 0
    gpus_held: int = 0
    gpus_measured: int = 0
    gpus_idle: int = 0
    energy: int = 0
    io_read: int = 0
    io_written: int = 0
    cost: Decimal = Decimal(0)
    idle_cost: Decimal = Decimal(0)

    def plus(self, other: "Charge", sign: int = 1) -> "Charge":
        return Charge._make(map(operator.add if sign > 0 else operator.sub, self, other))


_charged_amounts = operator.attrgetter(*Charge._fields[:-2])


class Line(BaseModel):
    """A closed month stores these fields by name."""

    of_month: int
    account: str | None
    user: str | None
    queue: str | None
    measured: bool
    not_charged: NotCharged | None
    charge: Charge
    days: dict[int, Charge] = {}  # they add up to `charge`. An adjustment has none
    lacking: dict[str, int] = {}  # how many of its jobs, by the gap's reason

    @property
    def key(self) -> tuple[str, str, str, bool]:
        return self.account or "", self.user or "", self.queue or "", self.measured


def _pieces_from_totals(context: Context, month: int, wanted: Owned) -> Iterator[Piece]:
    keys = [totals.c[name] for name in (*OWNER, "measured", "bucket")]
    query = sql.select(*keys, *(sql.func.sum(totals.c[name]) for name in Amounts._fields)).where(
        totals.c.view == int(View.OWNER_BY_DAY),
        totals.c.bucket.between(month, month_after(month) - 1),
        totals.c.jobs != 0,
        context.chosen(totals, wanted),
    )
    for row in context.connection.execute(query.group_by(*keys)):
        owner = tuple(name or None for name in row[:3])
        yield owner, row[3], row[4], Amounts._make(map(int, row[5:]))


def _pieces_from_jobs(context: Context, month: int, wanted: Owned) -> Iterator[Piece]:
    """One for each job and day, as the largest term is chosen over a whole job."""
    period, days = context.calendar.month(month), range(month, month_after(month))
    if expiry(context, period):
        raise CputallyError('that month\'s jobs are no longer kept, so only combine = "sum" works')
    owner = (jobs.c[name].label(f"job_{name}") for name in OWNER)
    query = sql.select(*owner, *RUN_COLUMNS).select_from(RUNS_AND_JOBS)
    query = query.where(overlaps(period), context.chosen(jobs, wanted)).order_by(runs.c.job_id)
    rows = context.connection.execute(query.execution_options(yield_per=2000))
    for _, group in itertools.groupby(rows, lambda row: row.job_id):
        held: dict[tuple[bool, int], rollup.Numbers] = {}
        for row in group:
            for day, amounts in by_day(run := Run._make(row[3:]), context.calendar):
                if day in days:
                    held[run.measured, day] = rollup.add(held.get((run.measured, day)), amounts)
        for (measured, day), numbers in held.items():
            yield row[:3], measured, day, Amounts._make(numbers)


def price(context: Context, month: int, rates: Rates, wanted: Owned) -> list[Line]:
    rate_of = cache(rates.rate)
    pieces = _pieces_from_totals if rates.are_sums else _pieces_from_jobs
    sums: dict[tuple[object, ...], dict[int, rollup.Numbers]] = defaultdict(dict)
    for (account, user, queue), measured, day, held in pieces(context, month, wanted):
        rate, why = rate_of(queue, day), None
        if not account:
            why = "no_account"
        elif not (measured or rates.charge_unmeasured):
            why = "unmeasured"
        elif not rate:
            why = "no_rate"
        numbers = _charged_amounts(held)
        days = sums[account, user, queue, measured, why]
        days[day] = rollup.add(days.get(day), (*numbers, *(rate.cost(held) if rate else (0, 0))))
    lines = [
        Line.model_validate(
            dict(zip((*OWNER, "measured", "not_charged"), key, strict=True))
            | {"of_month": month, **_rounded(rates, days)}
        )
        for key, days in sums.items()
    ]
    return sorted(lines, key=lambda line: (line.key, line.not_charged or ""))


def _rounded(rates: Rates, days: dict[int, rollup.Numbers]) -> dict[str, object]:
    """A line is rounded once. Each day gets what it added to the rounded sum so far."""
    exact, so_far, by_date = None, Charge(), {}
    for day in sorted(days):
        exact = rollup.add(exact, days[day])
        reached = Charge._make((*exact[:-2], *map(rates.rounded, exact[-2:])))
        by_date[day], so_far = reached.plus(so_far, -1), reached
    return {"charge": so_far, "days": by_date}
