"""A month's statements."""

from collections.abc import Sequence
from dataclasses import replace

from cputally.model.table import Column, Json, Row, Table, shown_column
from cputally.model.units import ISO_DATE, MONEY
from cputally.output import render
from cputally.util.text import printable

WHY_NOT_CHARGED = {
    "no_account": "no account from root or the scheduler",
    "unmeasured": "only the scheduler has a record",
    "no_rate": "no rate",
    "free": "its outcome is free",
}


_ENTERED = ("account", "user", "queue", "cost", "note")
_FINER = ("qos", "reservation", "gpu_type")


def status_in_words(bill: Json) -> str:
    if bill["status"] == "closed":
        despite = " despite its gaps" if bill["forced"] else ""
        return f"closed on {ISO_DATE.show(bill['closed_at'])[:10]} by {bill['closed_by']}{despite}"
    if bill["status"] == "trial":
        return "a trial of other rates; the closed month is unchanged"
    return "open, so it can still change"


def _remark(line: Row) -> str:
    if line["not_charged"]:
        return WHY_NOT_CHARGED[line["not_charged"]]
    if line["kind"] == "adjustment":
        return f"adjustment for {line['month']}"
    if line["kind"] in ("rerate", "credit"):
        what = f"refund of job {line['job']}" if line["job"] else "credit"
        what = f"new rates for {line['month']}" if line["kind"] == "rerate" else what
        return f"{what}, by {line['by']} on {line['at'][:10]}: {line['reason']}"
    return "" if line["measured"] else "by the scheduler's record"


def lines_table(
    bill: Json, lines: Sequence[Row], names: Sequence[str] = ("user", "queue")
) -> Table:
    """Return some of a bill's lines for people: whose they are, the amounts, and then the cost."""
    every = Table.from_json(bill).columns
    columns = [each for each in every if each.name in names or each.unit.is_number]
    columns += (
        replace(each, is_optional=True, unknown=None) for each in every if each.name in _FINER
    )
    columns.sort(key=lambda column: (column.unit.is_number, column.unit is MONEY))
    return Table([*columns, shown_column("Note", _remark, is_optional=True)], lines)


def departments_table(bill: Json) -> Table:
    columns = Column("department", "Department"), Column("within", "Within", is_optional=True)
    return Table([*columns, Column("total", "Total", MONEY)], bill["departments"])


def write_bill(bill: Json, form: str) -> None:
    render.write(Table.from_json(bill), form, lambda: _write_statements(bill), bill)


def write_entries(entered: Json, form: str) -> None:
    """Print the lines that a credit or a re-rating has put on a bill."""

    def say() -> None:
        amount = printable(f"{MONEY.show(entered['total'])} {entered['currency'] or ''}".strip())
        print(f"Entered on the bill for {entered['month']}: {amount}.\n")
        table = lines_table(entered, entered["rows"], ["account", "user", "queue"])
        render.write_text(replace(table, columns=[c for c in table.columns if c.name in _ENTERED]))

    render.write(replace(Table.from_json(entered), gaps=None), form, say, entered)


def _write_statements(bill: Json) -> None:
    def money(amount: str) -> str:
        return f"{MONEY.show(amount)} {printable(bill['currency'])}"

    def write(table: Table) -> None:
        print(*(f"  {line}" for line in render.text_lines(table)), sep="\n")

    print(f"Bill for {bill['month']} ({bill['time_zone']}): {status_in_words(bill)}.")
    print(render.units_in_words(lines_table(bill, bill["rows"])))
    for account in bill["accounts"]:
        share = ", your own share" if account["account"] in bill["own_shares"] else ""
        print(f"\nAccount {printable(account['account'])}{share}")
        write(lines_table(bill, [*account["lines"], *account["adjustments"]]))
        for rate in account["rates"]:
            print(f"  Rate for {printable(rate)}")
        idle = "CPUs and GPUs" if account["idle_gpu_seconds"] else "CPUs"
        print(
            f"  Total: {money(account['total'])}. "
            f"{idle} that stood idle cost {money(account['total_idle_cost'])} of that."
        )
    if bill["departments"]:
        print("\nDepartments")
        write(departments_table(bill))
    if bill["not_charged"]:
        print("\nNot charged")
        write(lines_table(bill, bill["not_charged"], ["account", "user", "queue"]))
    print(f"\nAll accounts: {money(bill['total'])}")
    if bill["accounts"]:
        dates = f"--since {bill['since'][:10]} --until {bill['until'][:10]}"
        print(f"A line's jobs: cputally jobs --finished {dates} --account A --user U")
