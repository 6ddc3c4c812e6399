"""The accounts' months, their statements, and their balances."""

import io
import re
from datetime import date
from decimal import Decimal

from starlette.responses import RedirectResponse, Response

from cputally.cluster.accounting.calendar import month_after, parse_month
from cputally.cluster.accounting.measures import column_of
from cputally.cluster.reports.bill import HOURS_ONLY, BadRates, NoRates, is_known_account
from cputally.cluster.web.pages.charts import Chart, Panel, Series
from cputally.cluster.web.pages.visit import Visit, link
from cputally.model.table import Column, Json, Table, shown_column
from cputally.model.units import CPU_SECONDS, MONEY
from cputally.output import bill as bill_report
from cputally.output.render import write_csv
from cputally.util.errors import NotFound, UsageError

NO_RATES = "the cluster's admins have set no rates (`cluster.rates`)"


def _bill(visit: Visit, month: str | None, account: str | None) -> Json:
    try:
        return visit.ask("bill", month=month, account=account) | {"no_costs": None}
    except (NoRates, BadRates) as error:
        why = NO_RATES if isinstance(error, NoRates) else str(error)
        return visit.ask("bill", month=month, account=account, rates=HOURS_ONLY) | {"no_costs": why}


def _table(bill: Json, first: str, rows: list[Json], *more: Column) -> Table:
    """Return what each account, user or day held, with its cost if there are rates."""
    held, idle = map(column_of, ("allocated_cpu_seconds", "idle_cpu_seconds"))
    costs = Column("idle_cost", "Idle cost", MONEY), Column("cost", "Cost", MONEY)
    return Table([column_of(first), held, idle, *(() if bill["no_costs"] else costs), *more], rows)


def _name(visit: Visit) -> str:
    if "name" not in visit.query:
        raise UsageError("the address names no account")
    with visit.reports.context() as context:
        if not is_known_account(context, visit.query["name"]):
            raise NotFound("there is no account with that name that you may see")
    return visit.query["name"]


def _own(bill: Json) -> Json | None:
    return next(iter(bill["accounts"]), None)


def every_account(visit: Visit) -> Response:
    bill = _bill(visit, visit.months["this"], None)
    if len(bill["accounts"]) == 1 and not (visit.query or visit.viewer.is_admin):
        return RedirectResponse(link("account", name=bill["accounts"][0]["account"]), 303)
    totals = Column("adjusted_by", "Adjustments", MONEY), Column("total", "Total", MONEY)
    is_adjusted = any(each["adjustments"] for each in bill["accounts"])
    return visit.render(
        "accounts",
        bill=bill,
        table=_table(bill, "account", bill["accounts"], *(totals if is_adjusted else ())),
        unbilled=_not_on_the_bill(visit, bill),
        departments=bill_report.departments_table(bill),
        reasons=bill_report.WHY_NOT_CHARGED,
    )


def _change(now: Json | None, before: Json | None, figure: str) -> str | None:
    if not (now and before and Decimal(before[figure]) > 0):
        return None
    return f"{Decimal(now[figure]) / Decimal(before[figure]) - 1:+.0%}"


def _not_on_the_bill(visit: Visit, bill: Json, name: str | None = None) -> float:
    """Return the CPU seconds that its accounts' jobs held in the month, beyond what it charges."""
    charged = {each["account"]: each["allocated_cpu_seconds"] for each in bill["accounts"]}
    rows = visit.ask("usage", month=bill["month"], account=name, by="account")["rows"]
    held = (row["allocated_cpu_seconds"] for row in rows if name or row["account"] in charged)
    return float(round(sum(held) - sum(charged.values()), 3))


def one_account(visit: Visit) -> Response:
    name = _name(visit)
    bill, earlier = (_bill(visit, visit.months[which], name) for which in ("this", "before"))
    own, before = _own(bill), _own(earlier)
    held_before = {
        each["user"]: each["allocated_cpu_seconds"] for each in (before["users"] if before else ())
    }
    month_before = shown_column(
        "Month before", lambda row: held_before.get(row["user"]), CPU_SECONDS
    )
    users = sorted(own["users"] if own else [], key=lambda user: -user["allocated_cpu_seconds"])
    return visit.render(
        "account",
        name=name,
        bill=bill,
        own=own,
        before=before,
        unbilled=_not_on_the_bill(visit, bill, name),
        chart=_chart(bill, earlier),
        by_day=_table(bill, "day", own["days"] if own else []),
        by_user=_table(bill, "user", users, month_before),
        is_comparable=bill["currency"] == earlier["currency"],
        change=_change,
        standing=bill_report.status_in_words(bill),
    )


def statement(visit: Visit) -> Response:
    bill = _bill(visit, visit.months["this"], name := _name(visit))
    return visit.render(
        "statement",
        name=name,
        bill=bill,
        own=_own(bill),
        unbilled=_not_on_the_bill(visit, bill, name),
        standing=bill_report.status_in_words(bill),
        lines_table=bill_report.lines_table,
        not_charged=[row for row in bill["rows"] if row["not_charged"]],
    )


def statement_csv(visit: Visit) -> Response:
    month, file = visit.months["this"], io.StringIO()
    name = _name(visit) if "name" in visit.query else None
    write_csv(bill := visit.table("bill", month=month, account=name), file)
    share = f"share of {visit.viewer.name}" if bill.about["own_shares"] else None
    words = "-".join(filter(None, ["statement", name, month, share]))
    file_name = re.sub(r"[^\w.-]+", "-", words, flags=re.ASCII)[:200]
    headers = {"content-disposition": f'attachment; filename="{file_name}.csv"'}
    return Response(file.getvalue(), headers=headers, media_type="text/csv")


def balances(visit: Visit) -> Response:
    return visit.render("balances", table=visit.table("balance", **visit.given("account")))


def _chart(bill: Json, earlier: Json) -> Chart:
    def hours_by_day(of: Json, figure: str) -> list[float | None]:
        first, own = parse_month(of["month"]), _own(of)
        hours = {each["day"]: each[figure] / 3600 for each in own["days"]} if own else {}
        days = range(first, month_after(first))
        return [hours.get(date.fromordinal(day).isoformat(), 0) for day in days]

    series = [
        Series("the month before", hours_by_day(earlier, "allocated_cpu_seconds"), "lesser"),
        Series("allocated", hours_by_day(bill, "allocated_cpu_seconds")),
        Series("idle", hours_by_day(bill, "idle_cpu_seconds"), "colour1"),
    ]
    return Chart([Panel("CPU hours", series)], 1, 32, 31, "day of the month")
