"""What is left of each account's grants, and when it will run out."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from decimal import Decimal

import sqlalchemy as sql

from cputally.cluster.accounting.calendar import month_after, month_name, month_of
from cputally.cluster.accounting.grants import ZERO, Balance, Grant
from cputally.cluster.accounting.rates import Rates
from cputally.cluster.accounting.record import label
from cputally.cluster.reports import bill
from cputally.cluster.reports.context import Context
from cputally.cluster.reports.corrections import Amount
from cputally.cluster.reports.gaps import Proof, limited
from cputally.cluster.reports.question import Question, Text, report
from cputally.cluster.store import rows
from cputally.cluster.store.billing import Books, costs_by_day, rates_of
from cputally.cluster.store.tables import billed_days, closed_months, grants, members, totals
from cputally.model.table import Column, Json, Row, Table, data_columns
from cputally.model.units import MONEY
from cputally.util.errors import UsageError

PRESENT = 30  # days, whose mean cost is the present rate
WARN_WITHIN = 30  # days before a grant runs out
COLUMNS = [
    Column("account", "Account"),
    *(Column(name, name.capitalize(), MONEY) for name in ("granted", "spent", "remaining")),
    Column("runs_out", "Runs out"),
    Column("daily_cost", "Cost of a day", MONEY),
    Column("last_day", "Last day"),
    *(Column(name, name.capitalize(), MONEY) for name in ("expired", "overdraft", "upcoming")),
    *data_columns(["is_spent", "currency", "complete"]),
]
Costs = Mapping[str, Mapping[int, Decimal]]  # by account, and then by day


class BalanceQuestion(bill.WithRates):
    account: Text | None = None


class GrantQuestion(Question):
    account: Text
    amount: Amount
    since: date
    until: date
    reason: Text = ""


def is_running_out(row: Row, today: int) -> bool:
    return bool(row["runs_out"]) and row["runs_out"] <= _day(today + WARN_WITHIN)


def _day(day: int | None) -> str | None:
    return date.fromordinal(day).isoformat() if day else None


def _grants(context: Context) -> dict[str, list[Grant]]:
    """Return each account's. Entries with the same dates are one, so one can correct another."""
    amounts: dict[tuple[str, int, int], Decimal] = defaultdict(Decimal)
    for row in context.connection.execute(grants.select()):
        amounts[row.account, row.until, row.since] += Decimal(row.amount)
    found = defaultdict(list)
    for (account, until, since), amount in sorted(amounts.items()):
        if amount:
            found[account].append(Grant(until, since, amount))
    return dict(found)


@report("grant", writes="give a grant")
def grant(context: Context, asked: GrantQuestion) -> Table:
    account, since, until = label(asked.account), asked.since.toordinal(), asked.until.toordinal()
    if not (account and asked.amount):
        raise UsageError("give an --account, and an --amount that is not 0")
    if not context.calendar.day_of(0) <= since < until <= date(2199, 1, 1).toordinal():
        raise UsageError("--until must be later than --since, and both from 1970 to 2199")
    row = {"account": account, "amount": f"{asked.amount:f}", "since": since, "until": until}
    entry = {"by": context.viewer.name, "at": context.now, "reason": asked.reason}
    rows.insert(context.connection, grants, [row | entry])
    own = _grants(context).get(account, [])
    if any(each.amount < 0 for each in own):
        raise UsageError(f"{account} has no grant with these dates that is large enough to reduce")
    has_jobs = sql.select(totals.c.day).where(totals.c.account == account).limit(1)
    tree = context.trees.today
    is_known = account in (*tree.parents, *tree.departments) or context.connection.scalar(has_jobs)
    return Table(
        [Column("amount", "Amount", MONEY), Column("since", "First day"), COLUMNS[6]],
        [
            {"amount": f"{each.amount:f}", "since": _day(each.since)}
            | {"last_day": _day(each.until - 1)}
            for each in own
        ],
        title=f"The grants of {account}",
        notes=[] if is_known else ["No job has run under that name yet, so check its spelling."],
    )


def _own_accounts(context: Context) -> set[str]:
    """Return those that the viewer manages, may submit to, or has used within a year."""
    name, today = context.viewer.name, context.calendar.day_of(context.now)
    used = sql.select(totals.c.account).where(
        totals.c.rollup == "by owner", totals.c.day > today - 365, totals.c.user == name
    )
    listed = sql.select(members.c.account).where(members.c.user == name)
    return {*context.viewer.accounts, *context.connection.scalars(sql.union(used, listed))}


def _costs(context: Context, accounts: set[str], first_day: int, rates: Rates) -> Costs:
    """Return what the accounts' bills have, and will have, for each day from the first."""
    connection, today = context.connection, context.calendar.day_of(context.now)

    def chosen(table: sql.FromClause) -> sql.ColumnElement[bool]:
        return rows.among(connection, table.c.account, accounts)

    costs: dict[str, dict[int, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    billed = billed_days.select().where(chosen(billed_days), billed_days.c.day >= first_day)
    for account, day, cost in connection.execute(billed):
        costs[account][min(day, today)] += Decimal(cost)
    books, month = Books(connection, context.calendar, chosen), month_of(first_day)
    closed = {each.month: each for each in connection.execute(closed_months.select())}
    while month <= today:
        if month in closed:
            bill.check_currency(rates_of(closed[month]).currency, rates, month_name(month))
            lines = books.adjustments(closed[month]) if closed[month].changed else []
        else:
            lines = books.price(month, rates)
        for (account, day), cost in costs_by_day(lines, context.calendar).items():
            costs[account][min(day, today)] += cost
        month = month_after(month)
    return costs


@report("balance")
def balance(context: Context, asked: BalanceQuestion) -> Table:
    """Return a row for each account that has grants, and for each department above one."""
    granted, trees, viewer = _grants(context), context.trees, context.viewer
    wanted = None if viewer.is_admin else _own_accounts(context)
    if asked.account is not None:
        account = label(asked.account)
        is_theirs = wanted is None or any(account in trees.today.path_of(each) for each in wanted)
        wanted = {account} if is_theirs else set()
    if wanted is not None:
        shown = {above for account in wanted for above in trees.today.path_of(account)}
        granted = {name: own for name, own in granted.items() if name in shown}
    if not granted:
        note = "No account that you may see has a grant. Admins give one with `cputally grant`."
        about: Json = {"spent_accounts": []}
        return Table(COLUMNS, [], gaps=[], title="Balances", notes=[note], about=about)
    rates, today = (
        Rates.parse(*bill.rates_text(context, asked)),
        context.calendar.day_of(context.now),
    )
    since = min(each.since for own in granted.values() for each in own)
    first_day = min(max(since, context.first_day or today), today - PRESENT)
    costs = _costs(context, trees.ever_beneath(granted), first_day, rates)
    paid_by: dict[str, dict[int, Decimal]] = {name: defaultdict(Decimal) for name in granted}
    for account, days in costs.items():
        paths = {
            month: trees.of_month(month).path_of(account) for month in set(map(month_of, days))
        }
        for day, cost in days.items():
            for name in filter(paid_by.__contains__, paths[month_of(day)]):
                paid_by[name][day] += cost
    period = context.calendar.all_time._replace(since=context.calendar.start_of(first_day))
    found = (gap for gap in Proof.of(context, period, False).gaps() if "held" in gap["affects"])
    listed = [_row(name, granted[name], paid_by[name], today, rates) for name in granted]
    spent = trees.today.with_those_beneath(row["account"] for row in listed if row["is_spent"])
    about = {"spent_accounts": [name for name in spent if wanted is None or name in wanted]}
    return Table(
        COLUMNS,
        listed,
        gaps=limited(context, found),
        title=f"Balances on {_day(today)}, in {rates.currency}",
        notes=[f"The cost of a day is the mean of the last {PRESENT}. Running jobs count so far."],
        about=about
        | {"currency": rates.currency, "departments": sorted(trees.today.departments & {*granted})},
    )


def _row(
    name: str, own: list[Grant], costs: Mapping[int, Decimal], today: int, rates: Rates
) -> Json:
    state, zero = Balance(own), rates.rounded(0)
    first = state.upcoming[0].since
    for day in sorted({*(day for day in costs if day >= first), today}):
        state.spend(day, costs.get(day, ZERO) if day >= first else ZERO)
    # A credit says nothing of what the days to come will cost.
    recent = {day: cost for day, cost in costs.items() if day > today - PRESENT and cost > 0}
    days = min(today - min(costs, default=today) + 1, PRESENT)
    daily_cost = sum(recent.values(), ZERO) / days
    money = {
        **{key: getattr(state, key) for key in ("granted", "spent", "remaining")},
        **{key: getattr(state, key) for key in ("expired", "overdraft")},
        "upcoming": sum(each.amount for each in state.upcoming),
        "daily_cost": daily_cost.quantize(zero),
    }
    return {
        "account": name,
        **{key: f"{amount + zero:f}" for key, amount in money.items()},
        "runs_out": _day(state.runs_out(today, daily_cost)),
        "last_day": _day(max(each.until for each in own) - 1),
        "is_spent": state.ran_out_on is not None,
    }
