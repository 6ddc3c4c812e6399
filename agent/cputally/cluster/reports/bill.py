"""A month's statements. A closed month is read back as it was stored, and never priced again."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Any

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting.calendar import SECOND, month_before, month_name
from cputally.cluster.reports import gaps
from cputally.cluster.reports import rates as rates_file
from cputally.cluster.reports.context import Context, Json, Owned, Text, month_in, seconds
from cputally.cluster.reports.pricing import OWNER, Charge, Line, price
from cputally.cluster.reports.rates import Rates
from cputally.cluster.reports.sums import add_up
from cputally.cluster.reports.usage import MIB_IN_GIB, device_figures
from cputally.cluster.store import database as db
from cputally.cluster.store.tables import bill_lines, closed_months
from cputally.util.errors import CputallyError, UsageError
from cputally.util.files import read_text


class NoRates(UsageError):
    pass


class BillQuestion(Owned):
    month: Text
    rates: str | None = Field(default=None, max_length=rates_file.MAX_BYTES)  # the file's text
    rates_name: Text = "the rates"


def _closed(context: Context, month: int) -> sql.Row[Any] | None:
    query = closed_months.select().where(closed_months.c.month == month)
    return context.connection.execute(query).first()


def _rates_text(context: Context, asked: BillQuestion) -> tuple[str, str]:
    if asked.rates is not None:
        return asked.rates, asked.rates_name
    if not (path := context.config.cluster.rates):
        raise NoRates("there are no rates; give --rates FILE, or set cluster.rates")
    return read_text(path, rates_file.MAX_BYTES), str(path)


def _stored_lines(context: Context, chosen: sql.ColumnElement[bool], wanted: Owned) -> list[Line]:
    query = sql.select(bill_lines.c.line).where(chosen, context.chosen(bill_lines, wanted))
    query = query.order_by(bill_lines.c.month, bill_lines.c.position)
    return list(map(Line.model_validate_json, context.connection.scalars(query)))


def _changed_months(context: Context, month: int) -> Iterator[sql.Row[Any]]:
    """The closed months for which this one is the next that is open, and that have changed."""
    while closed := _closed(context, month := month_before(month)):
        if closed.changed:
            yield closed


def _adjustments(context: Context, closed: sql.Row[Any], now: Rates, wanted: Owned) -> list[Line]:
    """What the month comes to today by its own rates, less all that was billed for it."""
    rates = Rates.parse(closed.rates, f"the rates of {month_name(closed.month)}")
    if not rates.are_sums and gaps.expiry(context, context.calendar.month(closed.month)):
        return []
    owed: dict[object, Line] = {}
    billed = _stored_lines(context, bill_lines.c.of_month == closed.month, wanted)
    for sign, lines in (1, price(context, closed.month, rates, wanted)), (-1, billed):
        for line in lines:
            if not line.not_charged:
                before = owed[line.key].charge if line.key in owed else Charge()
                change = {"charge": before.plus(line.charge, sign), "days": {}, "lacking": {}}
                owed[line.key] = line.model_copy(update=change)
    due = [n for n in owed.values() if n.charge.cost or abs(n.charge.allocated) >= SECOND]
    if due and rates.currency != now.currency:
        raise CputallyError(
            f"{month_name(closed.month)} has adjustments in {rates.currency}, which cannot join a "
            f"bill in {now.currency}"
        )
    return sorted(due, key=lambda line: line.key)


def _priced(
    context: Context, month: int, rates: Rates, wanted: Owned, with_adjustments: bool
) -> tuple[list[Line], list[Json]]:
    """The lines, and the hosts' gaps. What jobs lack is in their lines, which are filtered."""
    lines, period = price(context, month, rates, wanted), context.calendar.month(month)
    by_owner: dict[object, Line] = {
        (line.account, line.user, line.queue, line.measured): line for line in lines
    }
    for each in add_up(context, period, OWNER, wanted):
        by_owner[*each.names, each.measured].lacking = gaps.count_lacking([each])
    for closed in _changed_months(context, month) if with_adjustments else ():
        lines += _adjustments(context, closed, rates, wanted)
    return lines, gaps.summed_up(context, gaps.of_hosts(context, period))["gaps"]


def _completeness(context: Context, lines: list[Line], of_hosts: list[Json]) -> Json:
    unrated = [
        gaps.gap(context, "no_rate", f"no rate covers the queue {name!r} on every day", queue=name)
        for name in sorted({line.queue or "" for line in lines if line.not_charged == "no_rate"})
    ]
    lacking: Counter[str] = Counter()
    for line in lines:
        lacking.update(line.lacking)
    return gaps.summed_up(context, [*unrated, *gaps.of_jobs(context, lacking), *of_hosts])


def bill(context: Context, asked: BillQuestion) -> Json:
    month = month_in(asked.month)
    closed = _closed(context, month)
    billed_at = Rates.parse(closed.rates, f"the rates of {asked.month}") if closed else None
    rates = billed_at if billed_at and asked.rates is None else None
    rates = rates or Rates.parse(*_rates_text(context, asked))
    if closed and rates == billed_at:
        lines = _stored_lines(context, bill_lines.c.month == month, asked)
        of_hosts = json.loads(closed.gaps)
    else:
        lines, of_hosts = _priced(context, month, rates, asked, with_adjustments=not closed)
    is_closed = bool(closed) and rates == billed_at
    return {
        "month": asked.month,
        **context.described(context.calendar.month(month)),
        "status": "closed" if is_closed else "trial" if closed else "open",
        "closed_at": context.calendar.show(closed.closed_at) if closed and is_closed else None,
        "currency": rates.currency,
        **_statements(lines, month, rates),
        **_completeness(context, lines, of_hosts),
    }


def close(context: Context, asked: BillQuestion) -> Json:
    """For an admin who holds the write lock. Closing again by the same rates changes nothing."""
    month = month_in(asked.month)
    if context.calendar.month(month).until > context.now:
        raise UsageError(f"{asked.month} has not ended, so it cannot be closed")
    if _closed(context, month):
        if (answer := bill(context, asked))["status"] != "closed":
            raise CputallyError(f"{asked.month} is closed with other rates, and never changes")
        return answer
    text, name = _rates_text(context, asked)
    lines, of_hosts = _priced(context, month, Rates.parse(text, name), Owned(), True)
    carried = [closed.month for closed in _changed_months(context, month)]
    connection = context.connection
    settled = closed_months.update().where(closed_months.c.month.in_(carried))
    connection.execute(settled.values(changed=False))
    row = month, context.now, context.viewer.name, text, json.dumps(of_hosts), False
    db.insert_rows(connection, closed_months, [row])
    db.insert_rows(
        connection,
        bill_lines,
        [
            (month, position, line.of_month, *line.key[:2], line.model_dump_json())
            for position, line in enumerate(lines)
        ],
    )
    return bill(context, asked)


def _sum(charges: Iterable[Charge]) -> Charge:
    return reduce(Charge.plus, charges, Charge())


def _statements(lines: list[Line], month: int, rates: Rates) -> Json:
    def money(amount: Decimal) -> str:
        return f"{amount + rates.rounded(0):f}"  # the addition gives a bare 0 its decimals

    def figures(charge: Charge) -> Json:
        return {
            "allocated_cpu_seconds": seconds(charge.allocated),
            "cput": seconds(charge.cput),
            "idle_cpu_seconds": seconds(charge.idle),
            "memory_gib_seconds": charge.memory_held / MIB_IN_GIB,
            "gpu_seconds": seconds(charge.gpus_held),
            **device_figures(charge),
            "cost": money(charge.cost),
            "idle_cost": money(charge.idle_cost),
        }

    def shown(line: Line) -> Json:
        names = line.model_dump(include={"account", "user", "queue", "measured", "not_charged"})
        return {"month": month_name(line.of_month), **names, **figures(line.charge)}

    def statement(account: str | None, every_line: list[Line]) -> Json:
        own = [line for line in every_line if line.of_month == month]
        late = [line for line in every_line if line.of_month != month]
        by_user, by_day = defaultdict(list), defaultdict(list)
        for line in own:
            by_user[line.user].append(line.charge)
            for day, charge in line.days.items():
                by_day[day].append(charge)
        return {
            "account": account,
            **figures(_sum(line.charge for line in own)),
            "adjusted_by": money(_sum(line.charge for line in late).cost),
            "total": money(_sum(line.charge for line in every_line).cost),
            "lines": list(map(shown, own)),
            "adjustments": list(map(shown, late)),
            "users": [{"user": user, **figures(_sum(each))} for user, each in by_user.items()],
            "days": [
                {"day": date.fromordinal(day).isoformat(), **figures(_sum(by_day[day]))}
                for day in sorted(by_day)
            ],
        }

    charged = [line for line in lines if not line.not_charged]
    by_account = defaultdict(list)
    for line in charged:
        by_account[line.account].append(line)
    return {
        "accounts": [statement(name, by_account[name]) for name in sorted(by_account, key=str)],
        "total": money(_sum(line.charge for line in charged).cost),
        "not_charged": [shown(line) for line in lines if line.not_charged],
    }
