"""An account's month, and its statement."""

import io
from datetime import date
from decimal import Decimal

from starlette.responses import RedirectResponse, Response

from cputally.cluster.accounting.calendar import month_after, parse_month
from cputally.cluster.accounting.measures import column_of
from cputally.cluster.reports.bill import NoRates
from cputally.cluster.web.pages.visit import Visit, link
from cputally.model.table import Column, Json, Table, shown_column
from cputally.model.units import CPU_SECONDS, MONEY
from cputally.output import bill as bill_report
from cputally.output.render import write_csv
from cputally.util.errors import UsageError

# With these, a site that sets no rates still gets each account's hours by user and by day.
FREE = 'currency = "-"\n[[rates]]'


def _bill(visit: Visit, month: str | None, account: str | None) -> Json:
    try:
        return visit.ask("bill", month=month, account=account) | {"has_rates": True}
    except NoRates:
        return visit.ask("bill", month=month, account=account, rates=FREE) | {"has_rates": False}


def _table(bill: Json, first: str, rows: list[Json], *more: Column, cost: str = "cost") -> Table:
    """Return what each account, user or day held, with its cost if there are rates."""
    columns = [
        *map(column_of, (first, "allocated_cpu_seconds")),
        *more,
        column_of("idle_cpu_seconds"),
    ]
    if bill["has_rates"]:
        title = f"{cost.capitalize()}, {bill['currency']}"
        columns += [Column("idle_cost", "Idle cost", MONEY), Column(cost, title, MONEY)]
    return Table(columns, rows)


def _name(visit: Visit) -> str:
    if "name" not in visit.query:
        raise UsageError("the address names no account")
    return visit.query["name"]


def _own(bill: Json) -> Json | None:
    return next(iter(bill["accounts"]), None)


def every_account(visit: Visit) -> Response:
    bill = _bill(visit, visit.months["this"], None)
    if len(bill["accounts"]) == 1 and not visit.query and not visit.reports.viewer.is_admin:
        return RedirectResponse(link("account", name=bill["accounts"][0]["account"]), 303)
    table = _table(bill, "account", bill["accounts"], cost="total")
    return visit.render("accounts", bill=bill, table=table, reasons=bill_report.WHY_NOT_CHARGED)


def _two_months(visit: Visit) -> list[Json]:
    return [_bill(visit, visit.months[which], _name(visit)) for which in ("this", "before")]


def _change(now: Json | None, before: Json | None, figure: str) -> str | None:
    if not (now and before and Decimal(before[figure]) > 0):
        return None
    return f"{Decimal(now[figure]) / Decimal(before[figure]) - 1:+.0%}"


def one_account(visit: Visit) -> Response:
    bill, earlier = _two_months(visit)
    own, before = _own(bill), _own(earlier)
    held_before = (
        {each["user"]: each["allocated_cpu_seconds"] for each in before["users"]} if before else {}
    )
    month_before = shown_column(
        "Month before", lambda row: held_before.get(row["user"]), CPU_SECONDS
    )
    users = sorted(own["users"] if own else [], key=lambda user: -user["allocated_cpu_seconds"])
    return visit.render(
        "account",
        name=_name(visit),
        bill=bill,
        own=own,
        before=before,
        by_day=_table(bill, "day", own["days"] if own else []),
        by_user=_table(bill, "user", users, month_before),
        is_comparable=bill["currency"] == earlier["currency"],
        change=_change,
        standing=bill_report.status_in_words(bill),
    )


def statement(visit: Visit) -> Response:
    bill = _bill(visit, visit.months["this"], _name(visit))
    return visit.render(
        "statement",
        name=_name(visit),
        bill=bill,
        own=_own(bill),
        standing=bill_report.status_in_words(bill),
        lines_table=bill_report.lines_table,
        not_charged=[row for row in bill["rows"] if row["not_charged"]],
    )


def statement_csv(visit: Visit) -> Response:
    month, file = visit.months["this"], io.StringIO()
    write_csv(visit.table("bill", month=month, account=visit.query.get("name")), file)
    headers = {"content-disposition": f'attachment; filename="statement-{month}.csv"'}
    return Response(file.getvalue(), headers=headers, media_type="text/csv")


def _hours_by_day(bill: Json, figure: str) -> list[float]:
    first, own = parse_month(bill["month"]), _own(bill)
    hours = {each["day"]: each[figure] / 3600 for each in own["days"]} if own else {}
    return [
        hours.get(date.fromordinal(day).isoformat(), 0) for day in range(first, month_after(first))
    ]


def chart(visit: Visit) -> Response:
    from cputally.cluster.web.pages.canvas import Canvas

    bill, earlier = _two_months(visit)
    held, idle = (
        _hours_by_day(bill, name) for name in ("allocated_cpu_seconds", "idle_cpu_seconds")
    )
    used = [whole - part for whole, part in zip(held, idle, strict=True)]
    before = _hours_by_day(earlier, "allocated_cpu_seconds")
    days = range(1, len(held) + 1)
    with Canvas(visit.query, 1) as canvas:
        (panel,), colours = canvas.panels(), canvas.colours
        panel.bar(days, used, color=colours.used, label="used")
        panel.bar(days, idle, bottom=used, color=colours.lesser, label="idle")
        if any(before):
            edges = [day + 0.5 for day in range(len(before) + 1)]
            panel.stairs(before, edges, baseline=None, color=colours.text, label="the month before")
        panel.set(xlim=(0.4, 31.6), xticks=[1, 5, 10, 15, 20, 25, 30])
        panel.set(xlabel="Day of the month", ylabel="CPU hours")
        return canvas.response()
