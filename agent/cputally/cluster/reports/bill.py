"""A month's statements. A closed month is read back as it was stored, and never priced again."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import sqlalchemy as sql
from pydantic import Field

from cputally.cluster.accounting import rates as rates_file
from cputally.cluster.accounting.calendar import Period, month_name, parse_month
from cputally.cluster.accounting.measures import DIMENSIONS, MEASURES, column_of
from cputally.cluster.accounting.rates import Rates
from cputally.cluster.reports import gaps
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.question import Owned, Question, Text, report
from cputally.cluster.store import rows
from cputally.cluster.store.billing import (
    BILLED,
    LINE_BY,
    Books,
    Charge,
    Line,
    key_by,
    rates_of,
    total_of,
)
from cputally.cluster.store.tables import bill_lines, closed_months, grants, members, slices, totals
from cputally.model.table import Column, Json, Table
from cputally.model.units import MONEY
from cputally.output.gaps import gap_lines
from cputally.util.errors import CputallyError, UsageError
from cputally.util.files import read_text

# Programs read CSV by position, so released columns keep their places, and new measures go last.
_RELEASED_COLUMNS = """
    bill kind month account user queue measured not_charged allocated_cpu_seconds cput
    idle_cpu_seconds memory_gib_seconds gpu_seconds cost idle_cost currency status complete
    idle_gpu_seconds energy_joules io_read_bytes io_write_bytes
"""
_TITLED = {name: column_of(name) for name in (*LINE_BY[:-1], *BILLED)} | {
    "cost": Column("cost", "Cost", MONEY),
    "idle_cost": Column("idle_cost", "Idle cost", MONEY),
}
# By these, a site that has no rates that work still gets each account's hours.
HOURS_ONLY = 'currency = "-"\n[[rates]]'
_OF_AN_ENTRY = ("job", "by", "at", "reason")
COLUMNS = [
    _TITLED.get(name, Column(name))
    for name in dict.fromkeys(
        [*_RELEASED_COLUMNS.split(), *LINE_BY, "rates", *_OF_AN_ENTRY, "department", *BILLED]
    )
]


class NoRates(UsageError):
    def __init__(self) -> None:
        super().__init__("there are no rates; give --rates FILE, or set cluster.rates")


class BadRates(UsageError):
    """The service's own rates cannot be read. Only admins are told where they are."""


class WithRates(Question):
    rates: str | None = Field(default=None, max_length=rates_file.MAX_BYTES)  # the file's text
    rates_name: Text = "the rates"


class BillQuestion(WithRates, Owned):
    month: Text


class CloseQuestion(BillQuestion):
    force: bool = False


def rates_text(context: Context, asked: WithRates) -> tuple[str, str]:
    """Return the text of the rates that were given, or else of the service's, and their name."""
    if asked.rates is not None:
        return asked.rates, asked.rates_name
    if not (path := context.config.cluster.rates):
        raise NoRates
    try:
        Rates.parse(text := read_text(path, rates_file.MAX_BYTES), str(path))
    except UsageError as error:
        told = "the cluster's rates have a fault, so open months have no costs; tell its admins"
        raise BadRates(str(error) if context.viewer.is_admin else told) from error
    return text, str(path)


def current_rates(context: Context, books: Books, month: int) -> Rates:
    """Return the rates by which a job of that month is priced today."""
    closed = books.closed(month)
    return rates_of(closed, True) if closed else Rates.parse(*rates_text(context, WithRates()))


def costs_of_jobs(
    context: Context, books: Books, ids: Collection[int], within: Period
) -> tuple[dict[int, Charge], str | None]:
    """Return what each job cost in the period, and in which currency. Without rates, nothing."""
    theirs = rows.among(context.connection, slices.c.job_id, ids)
    theirs &= (slices.c.end > within.since) & (slices.c.start < within.until)
    exact: dict[int, Counter[str]] = defaultdict(Counter)
    every = []
    try:
        for month in list(
            context.connection.scalars(sql.select(slices.c.month).where(theirs).distinct())
        ):
            every.append(rates := current_rates(context, books, month))
            for job_id, costs in books.of_jobs(ids).price_each_job(month, rates, within).items():
                exact[job_id].update(costs)
    except UsageError:  # the bill says what is wrong with the rates
        return {}, None
    if len({each.currency for each in every}) != 1:
        return {}, None
    return {
        job_id: Charge(cost=rates.rounded(own["cost"]), idle_cost=rates.rounded(own["idle_cost"]))
        for job_id, own in exact.items()
    }, rates.currency


def is_known_account(context: Context, name: str) -> bool:
    """Return whether the viewer may know of the account. Somebody else's looks like none."""
    asked, viewer = Owned(account=name[:700].replace("\0", "")), context.viewer
    used = sql.select(totals.c.day).where(
        totals.c.rollup == "by owner", context.chosen(totals, asked)
    )
    if name in viewer.accounts or context.connection.scalar(used.limit(1)):
        return True
    listed = sql.select(members.c.user).where(context.chosen(members, asked))
    granted = sql.select(grants.c.account).where(
        grants.c.account == asked.account, sql.literal(viewer.is_admin)
    )
    return bool(context.connection.scalar(sql.union_all(listed, granted).limit(1)))


def _priced(
    context: Context, books: Books, month: int, rates: Rates
) -> tuple[list[Line], list[Json]]:
    """Return the month's own lines, and those gaps of its sources that could change money.

    What jobs lack is in their own lines, so that each viewer is told only of theirs.
    """
    lines, sums = books.price(month, rates), books.sums(month)
    by_key: dict[object, Line] = {line.key: line for line in lines}
    counts = list(sums.counts(LINE_BY))
    proof = gaps.Proof.of(context, sums.period, any("rests_on_nodes" in each for _, each in counts))
    for group, counted in counts:
        if line := by_key.get(key_by(rates, dict(zip(LINE_BY, group, strict=True)))):
            line.lacking = dict(Counter(line.lacking) + Counter(proof.of_held(counted)))
    return lines, gaps.limited(context, (gap for gap in proof.gaps() if "held" in gap["affects"]))


def _late(books: Books, month: int, rates: Rates) -> list[Line]:
    """Return the adjustments that this open month carries for the closed ones before it."""
    lines = []
    for closed in books.changed_before(month):
        lines += (due := books.adjustments(closed))
        if due:
            check_currency(rates_of(closed).currency, rates, month_name(closed.month))
    return lines


def _entries(books: Books, month: int, rates: Rates) -> list[Line]:
    lines = books.stored_lines(bill_lines.c.month == month)
    for line in lines:
        check_currency(
            line.entry.currency if line.entry else None, rates, month_name(line.of_month)
        )
    return lines


def check_currency(currency: str | None, rates: Rates, month: str) -> None:
    if currency not in (None, rates.currency):
        raise CputallyError(
            f"{month} has amounts in {currency}, which cannot join those in {rates.currency}"
        )


def _gaps(context: Context, lines: list[Line], of_sources: list[Json]) -> list[Json]:
    unrated = {
        (line.queue or "", None if line.not_charged else line.gpu_type)
        for line in lines
        if line.not_charged == "no_rate" or "no_rate" in line.lacking
    }
    found = [
        gaps.gap(context, "no_rate", f"no rate names the gpu_type {share!r}", queue=queue)
        if share
        else gaps.gap(
            context, "no_rate", f"no rate covers the queue {queue!r} on every day", queue=queue
        )
        for queue, share in sorted(unrated, key=str)
    ]
    lacking: Counter[str] = Counter()
    for line in lines:
        lacking.update(line.lacking)
    return gaps.limited(context, [*found, *gaps.of_jobs(context, lacking, lacking), *of_sources])


@report("bill")
def bill(context: Context, asked: BillQuestion) -> Table:
    month, books = parse_month(asked.month), context.books(asked)
    closed = books.closed(month)
    about: Json = {"status": "open", "closed_at": None, "closed_by": None, "forced": False}
    if closed and _has_the_rates(closed, asked):
        rates, stored = rates_of(closed), books.stored_lines(bill_lines.c.month == month)
        lines, of_sources = (
            [line for line in stored if line.kind != "baseline"],
            json.loads(closed.gaps),
        )
        about = {"status": "closed", "closed_at": context.calendar.show(closed.closed_at)}
        about |= {"closed_by": closed.closed_by, "forced": closed.was_forced}
    else:
        rates = Rates.parse(*rates_text(context, asked))
        lines, of_sources = _priced(context, books, month, rates)
        if closed:
            about["status"] = "trial"
        elif asked.rates != HOURS_ONLY:
            lines += [*_late(books, month, rates), *_entries(books, month, rates)]
    about |= {
        "month": asked.month,
        **context.described(books.period(month)),
        "currency": rates.currency,
        "free_outcomes": sorted(rates.free_outcomes),
        **_statements(context, month, lines, rates),
    }
    viewer, names = context.viewer, {line.account for line in lines if line.account}
    about["own_shares"] = [] if viewer.is_admin else sorted(names - set(viewer.accounts))
    # In a file of its own, a part of an account must not pass for all of it.
    listed = [
        row | {"complete": False} if row["account"] in about["own_shares"] else row
        for row in _every_line(about)
    ]
    return Table(COLUMNS, listed, gaps=_gaps(context, lines, of_sources), about=about)


def _has_the_rates(closed: sql.Row[Any], asked: BillQuestion) -> bool:
    if asked.rates is None:
        return True
    given = Rates.parse(asked.rates, asked.rates_name, json.loads(closed.defaults))
    return given.model_dump() == rates_of(closed).model_dump()


@report("close", writes="close a month")
def close(context: Context, asked: CloseQuestion) -> Table:
    """Fix a month for every account. Closing it again by the same rates changes nothing."""
    month, books = parse_month(asked.month), context.books(Owned())
    if (period := books.period(month)).until > context.now:
        raise UsageError(f"{asked.month} has not ended, so it cannot be closed")
    if closed := books.closed(month):
        if not _has_the_rates(closed, asked):
            raise CputallyError(
                f"{asked.month} is closed with other rates, and never changes; see --rerate"
            )
        return bill(context, asked)
    text, name = rates_text(context, asked)
    rates = Rates.parse(text, name)
    lines, of_sources = _priced(context, books, month, rates)
    if (found := _gaps(context, lines, of_sources)) and not asked.force:
        why = "\n  - ".join(
            [f"{asked.month} stays open, as these could change it:", *gap_lines(found)]
        )
        raise CputallyError(
            f"{why}\n--force closes it all the same. What arrives later is then an adjustment"
        )
    _entries(books, month, rates)
    lines += _late(books, month, rates)
    carried = [closed.month for closed in books.changed_before(month)]
    settled = closed_months.update().where(closed_months.c.month.in_(carried))
    context.connection.execute(settled.values(changed=False))
    row = {"month": month, **period._asdict(), "changed": False, "gaps": json.dumps(of_sources)}
    row |= {"closed_at": context.now, "closed_by": context.viewer.name, "was_forced": bool(found)}
    row |= {"rates": text, "defaults": "{}", "later_rates": None, "account_parents": None}
    rows.insert(context.connection, closed_months, [row])
    context.trees.fix_for_closed_months()
    books.add_lines(month, lines)
    return bill(context, asked)


def table_of_entries(context: Context, month: int, lines: list[Line], rates: Rates | None) -> Table:
    """Return the lines that were just entered on a month's bill."""
    entered = next((line.entry.currency for line in lines if line.entry), None)
    about = {"month": month_name(month), "currency": rates.currency if rates else entered}
    about |= _statements(context, month, lines, rates)
    return Table(COLUMNS, _every_line(about), gaps=[], about=about)


def _every_line(bill: Json) -> list[Json]:
    """Return the rows. One that is not charged has no cost, so that they add up to the bill."""
    charged = (line for each in bill["accounts"] for line in (*each["lines"], *each["adjustments"]))
    free = (line | {"cost": None, "idle_cost": None} for line in bill["not_charged"])
    return [line | {"bill": bill["month"]} for line in (*charged, *free)]


def _statements(context: Context, month: int, lines: list[Line], rates: Rates | None) -> Json:
    tree = context.trees.of_month(month)
    zero = rates.rounded(0) if rates else Decimal(0)

    def money(amount: Decimal) -> str:
        return f"{amount + zero:f}"  # the addition gives a bare 0 its decimals

    def figures(charge: Charge) -> Json:
        amounts = {name: MEASURES[name].value(charge.amounts) for name in BILLED}
        return amounts | {"cost": money(charge.cost), "idle_cost": money(charge.idle_cost)}

    def shown(line: Line) -> Json:
        names = {name: getattr(line, name) for name in (*LINE_BY, "not_charged", "rates")}
        names["department"] = tree.department_of(line.account or "") or None
        if entry := line.entry:
            names |= entry.model_dump(include=set(_OF_AN_ENTRY))
            names["at"] = context.calendar.show(entry.at)
        kind = "not_charged" if line.not_charged else line.kind
        return {"kind": kind, "month": month_name(line.of_month), **names, **figures(line.charge)}

    def statement(account: str | None, every_line: list[Line]) -> Json:
        own = [line for line in every_line if line.kind == "charge"]
        late = [line for line in every_line if line.kind != "charge"]
        late.sort(key=lambda line: line.entry.at if line.entry else 0)
        by_user, by_day = defaultdict(list), defaultdict(list)
        for line in own:
            by_user[line.user].append(line.charge)
            for day, charge in line.days.items():
                by_day[day].append(charge)
        return {
            "account": account,
            **figures(total_of(line.charge for line in own)),
            "total_idle_cost": money(total_of(line.charge for line in every_line).idle_cost),
            "adjusted_by": money(total_of(line.charge for line in late).cost),
            "total": money(total_of(line.charge for line in every_line).cost),
            "rates": sorted({rate for line in own for rate in line.rates}),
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
    by_department = defaultdict(list)
    for line in charged:
        by_account[line.account].append(line)
        for department in tree.departments.intersection(tree.path_of(line.account or "")):
            by_department[tuple(reversed(tree.path_of(department)))].append(line)
    return {
        "departments": [
            {
                "department": path[-1],
                "within": path[-2] if path[1:] else None,
                "accounts": sorted({line.account for line in own}),
                "total": money(total_of(line.charge for line in own).cost),
            }
            for path, own in sorted(by_department.items())
        ],
        "accounts": [statement(name, by_account[name]) for name in sorted(by_account, key=str)],
        "total": money(total_of(line.charge for line in charged).cost),
        "not_charged": [shown(line) for line in lines if line.not_charged],
    }
