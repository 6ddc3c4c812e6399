"""A month's statements. A closed month is read back as it was stored, and never priced again."""

import json
from collections import Counter, defaultdict
from decimal import Decimal

from pydantic import Field

from cputally.cluster.accounting import rates as rates_file
from cputally.cluster.accounting.calendar import month_name
from cputally.cluster.accounting.measures import DIMENSIONS, MEASURES, column_of
from cputally.cluster.accounting.rates import Rates
from cputally.cluster.reports import gaps
from cputally.cluster.reports.context import Context, month_in
from cputally.cluster.reports.question import Owned, Text, report
from cputally.cluster.store import rows
from cputally.cluster.store.billing import BILLED, LINE_BY, Books, Charge, Line, rates_of, total_of
from cputally.cluster.store.tables import bill_lines, closed_months
from cputally.model.table import Column, Json, Table
from cputally.model.units import MONEY
from cputally.util.errors import CputallyError, UsageError
from cputally.util.files import read_text

# Programs read CSV by position, so released columns keep their places, and new measures go last.
_RELEASED_COLUMNS = """
    bill kind month account user queue measured not_charged allocated_cpu_seconds cput
    idle_cpu_seconds memory_gib_seconds gpu_seconds cost idle_cost currency status complete
    idle_gpu_seconds energy_joules io_read_bytes io_write_bytes
"""
_TITLED = {name: column_of(name) for name in ("account", "user", "queue", *BILLED)} | {
    "cost": Column("cost", "Cost", MONEY),
    "idle_cost": Column("idle_cost", "Idle cost", MONEY),
}
COLUMNS = [
    _TITLED.get(name, Column(name)) for name in dict.fromkeys([*_RELEASED_COLUMNS.split(), *BILLED])
]


class NoRates(UsageError):
    pass


class BillQuestion(Owned):
    month: Text
    rates: str | None = Field(default=None, max_length=rates_file.MAX_BYTES)  # the file's text
    rates_name: Text = "the rates"


def _rates_text(context: Context, asked: BillQuestion) -> tuple[str, str]:
    if asked.rates is not None:
        return asked.rates, asked.rates_name
    if not (path := context.config.cluster.rates):
        raise NoRates("there are no rates; give --rates FILE, or set cluster.rates")
    return read_text(path, rates_file.MAX_BYTES), str(path)


def _priced(
    context: Context, books: Books, month: int, rates: Rates
) -> tuple[list[Line], list[Json]]:
    """Return the lines, and the hosts' gaps. What jobs lack is in their own lines."""
    lines, sums = books.price(month, rates), books.sums(month)
    by_key: dict[object, Line] = {line.key: line for line in lines}
    for key, counted in sums.counts(LINE_BY):
        if line := by_key.get(key):
            line.lacking = dict(Counter(line.lacking) + Counter(gaps.lacking_in(counted)))
    for closed in () if books.closed(month) else books.changed_before(month):
        due, currency = books.adjustments(closed), rates_of(closed).currency
        if due and currency != rates.currency:
            raise CputallyError(
                f"{month_name(closed.month)} has adjustments in {currency}, which cannot join a "
                f"bill in {rates.currency}"
            )
        lines += due
    return lines, gaps.limited(context, gaps.of_hosts(context, sums.period))


def _gaps(context: Context, lines: list[Line], of_hosts: list[Json]) -> list[Json]:
    unrated = [
        gaps.gap(context, "no_rate", f"no rate covers the queue {name!r} on every day", queue=name)
        for name in sorted({line.queue or "" for line in lines if line.not_charged == "no_rate"})
    ]
    lacking: Counter[str] = Counter()
    for line in lines:
        lacking.update(line.lacking)
    return gaps.limited(context, [*unrated, *gaps.of_jobs(context, lacking), *of_hosts])


@report("bill")
def bill(context: Context, asked: BillQuestion) -> Table:
    month, books = month_in(asked.month), context.books(asked)
    status, closed_at = "open", None
    if closed := books.closed(month):
        rates = rates_of(closed, asked.rates, asked.rates_name)
        status = "closed" if rates == rates_of(closed) else "trial"
    else:
        rates = Rates.parse(*_rates_text(context, asked))
    if closed and status == "closed":
        stored = books.stored_lines(bill_lines.c.month == month)
        lines = [line for line in stored if line.kind != "baseline"]
        of_hosts, closed_at = json.loads(closed.gaps), context.calendar.show(closed.closed_at)
    else:
        lines, of_hosts = _priced(context, books, month, rates)
    about = {
        "month": asked.month,
        **context.described(books.period(month)),
        "status": status,
        "closed_at": closed_at,
        "currency": rates.currency,
        **_statements(lines, rates),
    }
    return Table(COLUMNS, _every_line(about), gaps=_gaps(context, lines, of_hosts), about=about)


@report("close", writes="close a month")
def close(context: Context, asked: BillQuestion) -> Table:
    """Fix a month for every account. Closing it again by the same rates changes nothing."""
    month, books = month_in(asked.month), context.books(Owned())
    if (period := books.period(month)).until > context.now:
        raise UsageError(f"{asked.month} has not ended, so it cannot be closed")
    if books.closed(month):
        if (answer := bill(context, asked)).about["status"] != "closed":
            raise CputallyError(f"{asked.month} is closed with other rates, and never changes")
        return answer
    text, name = _rates_text(context, asked)
    lines, of_hosts = _priced(context, books, month, Rates.parse(text, name))
    carried = [closed.month for closed in books.changed_before(month)]
    settled = closed_months.update().where(closed_months.c.month.in_(carried))
    context.connection.execute(settled.values(changed=False))
    row = {"month": month, **period._asdict(), "changed": False, "gaps": json.dumps(of_hosts)}
    row |= {"closed_at": context.now, "closed_by": context.viewer.name}
    rows.insert(context.connection, closed_months, [row | {"rates": text, "defaults": "{}"}])
    books.add_lines(month, lines)
    return bill(context, asked)


def _every_line(bill: Json) -> list[Json]:
    """Return the rows. One that is not charged has no cost, so that they add up to the bill."""
    charged = (line for each in bill["accounts"] for line in (*each["lines"], *each["adjustments"]))
    free = (line | {"cost": None, "idle_cost": None} for line in bill["not_charged"])
    return [line | {"bill": bill["month"]} for line in (*charged, *free)]


def _statements(lines: list[Line], rates: Rates) -> Json:
    zero = rates.rounded(0)

    def money(amount: Decimal) -> str:
        return f"{amount + zero:f}"  # the addition gives a bare 0 its decimals

    def figures(charge: Charge) -> Json:
        amounts = {name: MEASURES[name].value(charge.amounts) for name in BILLED}
        return amounts | {"cost": money(charge.cost), "idle_cost": money(charge.idle_cost)}

    def shown(line: Line) -> Json:
        names = {name: getattr(line, name) for name in (*LINE_BY, "not_charged")}
        kind = "not_charged" if line.not_charged else line.kind
        return {"kind": kind, "month": month_name(line.of_month), **names, **figures(line.charge)}

    def statement(account: str | None, every_line: list[Line]) -> Json:
        own = [line for line in every_line if line.kind == "charge"]
        late = [line for line in every_line if line.kind != "charge"]
        by_user, by_day = defaultdict(list), defaultdict(list)
        for line in own:
            by_user[line.user].append(line.charge)
            for day, charge in line.days.items():
                by_day[day].append(charge)
        return {
            "account": account,
            **figures(total_of(line.charge for line in own)),
            "adjusted_by": money(total_of(line.charge for line in late).cost),
            "total": money(total_of(line.charge for line in every_line).cost),
            "lines": list(map(shown, own)),
            "adjustments": list(map(shown, late)),
            "users": [{"user": user, **figures(total_of(each))} for user, each in by_user.items()],
            "days": [
                {"day": DIMENSIONS["day"].show(day), **figures(total_of(by_day[day]))}
                for day in sorted(by_day)
            ],
        }

    charged = [line for line in lines if not line.not_charged]
    by_account = defaultdict(list)
    for line in charged:
        by_account[line.account].append(line)
    return {
        "accounts": [statement(name, by_account[name]) for name in sorted(by_account, key=str)],
        "total": money(total_of(line.charge for line in charged).cost),
        "not_charged": [shown(line) for line in lines if line.not_charged],
    }
