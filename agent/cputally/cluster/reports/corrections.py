"""Puts a bill right by entries in an open month: credits, refunds, and new rates."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated

import sqlalchemy as sql
from pydantic import Field, StringConstraints

from cputally.cluster.accounting.calendar import month_after, month_of, parse_month
from cputally.cluster.accounting.rates import FEW_DIGITS, Rates
from cputally.cluster.accounting.record import label
from cputally.cluster.reports import bill, jobs
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.question import Owned, Text, report
from cputally.cluster.store.billing import Books, Charge, Entry, Line, differences, rates_of
from cputally.cluster.store.records import load_records
from cputally.cluster.store.tables import bill_lines, closed_months, totals
from cputally.model.job_id import owners_id
from cputally.model.table import Table
from cputally.util.errors import CputallyError, NotFound, UsageError

Amount = Annotated[Decimal, Field(gt=-(10**12), lt=10**12, decimal_places=6), FEW_DIGITS]
Reason = Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1)]


class RerateQuestion(bill.WithRates):
    month: Text
    reason: Reason


class CreditQuestion(bill.WithRates):
    reason: Reason
    month: Text | None = None
    account: Text | None = None
    amount: Amount | None = None
    job: Text | None = None
    cluster: Text | None = None
    before: Text | None = None


def _open_month(context: Context, books: Books, named: str | None, else_at: int) -> int:
    """Return the month that is named, or the first after the last closed, or that of a moment."""
    if named:
        if books.closed(month := parse_month(named)):
            raise CputallyError(f"{named} is closed, and never changes; name an open month")
        return month
    last = context.connection.scalar(sql.select(sql.func.max(closed_months.c.month)))
    return month_after(last) if last else month_of(context.calendar.day_of(else_at))


def _entry(context: Context, reason: str, rates: Rates | None) -> Entry:
    currency = rates.currency if rates else None
    return Entry(by=context.viewer.name, at=context.now, reason=reason, currency=currency)


@report("rerate", writes="give a closed month new rates")
def rerate(context: Context, asked: RerateQuestion) -> Table:
    """Enter what new rates change in a closed month. What arrives later is priced by them too."""
    month, books = parse_month(asked.month), context.books(Owned())
    if not (closed := books.closed(month)):
        raise UsageError(f"{asked.month} is open, so its bill simply follows the rates")
    text, name = bill.rates_text(context, asked)
    old, new = rates_of(closed, current=True), Rates.parse(text, name)
    if new.currency != old.currency:
        raise UsageError(
            f"{asked.month} was billed in {old.currency}, and {name} is in {new.currency}"
        )
    if new.model_dump() == old.model_dump():
        raise CputallyError(f"{asked.month} already has these rates")
    # Whatever was still due for the month is settled with it.
    due = differences(books.price(month, new), books.billed_for(month))
    entry = _entry(context, asked.reason, new)
    lines = [line.model_copy(update={"kind": "rerate", "entry": entry}) for line in due]
    target = _open_month(context, books, None, context.now)
    books.add_lines(target, lines)
    rerated = closed_months.update().where(closed_months.c.month == month)
    context.connection.execute(rerated.values(later_rates=text, changed=False))
    return bill.table_of_entries(context, target, lines, new)


@report("credit", writes="give a credit")
def credit(context: Context, asked: CreditQuestion) -> Table:
    books = context.books(Owned())
    if (asked.job is None) == (asked.account is None) or (asked.job is None) != bool(asked.amount):
        raise UsageError("give either --job, or --account with an --amount that is not 0")
    try:
        rates: Rates | None = Rates.parse(*bill.rates_text(context, asked))
    except bill.NoRates:
        rates = None
    if asked.job is None:
        month = _open_month(context, books, asked.month, context.now)
        lines = [_amount(context, asked, month, rates)]
    else:
        found = _finished_jobs(context, asked)
        month = _open_month(context, books, asked.month, max(job.end for job in found) - 1)
        lines = list(_refunds(context, books, asked, found, rates))
    books.add_lines(month, lines)
    return bill.table_of_entries(context, month, lines, rates)


def _amount(context: Context, asked: CreditQuestion, month: int, rates: Rates | None) -> Line:
    assert asked.amount
    account, amount = label(asked.account), asked.amount
    if not account or not context.connection.scalar(
        sql.select(totals.c.day).where(totals.c.account == account).limit(1)
    ):
        raise NotFound(f"no job has run under an account called {asked.account!r}")
    if rates and amount != (amount := round(amount, rates.decimals)):
        raise UsageError(f"--amount: {rates.currency} is billed with {rates.decimals} decimals")
    entry, charge = _entry(context, asked.reason, rates), Charge(cost=-amount)
    return Line(kind="credit", of_month=month, account=account, charge=charge, entry=entry)


def _finished_jobs(context: Context, asked: CreditQuestion) -> list[jobs.JobRow]:
    question = jobs.JobQuestion(jobid=asked.job or "", cluster=asked.cluster, before=asked.before)
    if not (found := jobs.find_rows(context, question)[0]):
        raise NotFound(f"the cluster has no job {asked.job}")
    if any(job.state != "finished" for job in found):
        raise CputallyError(f"job {asked.job} has not ended, so its cost is not known yet")
    return found


def _refunds(
    context: Context,
    books: Books,
    asked: CreditQuestion,
    found: list[jobs.JobRow],
    rates: Rates | None,
) -> Iterator[Line]:
    """Yield what each job cost, by the rates of each month in which it ran."""
    credits = books.stored_lines(bill_lines.c.kind == "credit")
    refunded = {key for line in credits if line.entry for key in line.entry.records}
    records = load_records(context.connection, "job_key", {job.job_key for job in found}).values()
    keys = {job.id: [each.key for each in records if each.job_id == job.id] for job in found}
    if not (found := [job for job in found if refunded.isdisjoint(keys[job.id])]):
        raise CputallyError(f"job {asked.job} has been refunded already")
    has_cost = False
    for job in found:
        own = books.of_jobs([job.id])
        first, last = (month_of(context.calendar.day_of(at)) for at in (job.start, job.end))
        months = {month_of(day) for day in range(first - 1, month_after(last) + 1)}
        for month in sorted(month for month in months if any(own.sums(month).amounts([]))):
            closed = books.closed(month)
            if not (then := rates_of(closed, current=True) if closed else rates):
                raise bill.NoRates
            entry = _entry(context, asked.reason, then)
            entry.job, entry.records = (
                owners_id(job.scheduler, job.jobid, job.array_id),
                keys[job.id],
            )
            for line in own.price(month, then):
                if line.charge.cost and not line.not_charged:
                    days = {day: Charge(cost=-each.cost) for day, each in line.days.items()}
                    has_cost, back = True, {"charge": Charge(cost=-line.charge.cost), "days": days}
                    yield line.model_copy(update=back | {"kind": "credit", "entry": entry})
    if not has_cost:
        raise CputallyError(f"job {asked.job} cost nothing, so there is nothing to refund")
