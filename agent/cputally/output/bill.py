"""A month's statements."""

from collections.abc import Sequence

from cputally.model.table import Json, Row, Table, shown_column
from cputally.model.units import ISO_DATE, MONEY
from cputally.output import render
from cputally.util.text import printable

WHY_NOT_CHARGED = {
    "no_account": "no account from root or the scheduler",
    "unmeasured": "only the scheduler has a record",
    "no_rate": "no rate",
}


def status_in_words(bill: Json) -> str:
    if bill["status"] == "closed":
        return f"closed on {ISO_DATE.show(bill['closed_at'])[:10]}"
    if bill["status"] == "trial":
        return "a trial of other rates; the closed month is unchanged"
    return "open, so it can still change"


def _remark(line: Row) -> str:
    if line["not_charged"]:
        return WHY_NOT_CHARGED[line["not_charged"]]
    if line["kind"] == "adjustment":
        return f"adjustment for {line['month']}"
    return "" if line["measured"] else "by the scheduler's record"


def lines_table(
    bill: Json, lines: Sequence[Row], names: Sequence[str] = ("user", "queue")
) -> Table:
    """Return some of a bill's lines for people: whose they are, the amounts, and then the cost."""
    every = Table.from_json(bill).columns
    columns = [each for each in every if each.name in names or each.unit.is_number]
    columns.sort(key=lambda column: column.unit is MONEY)
    return Table([*columns, shown_column("Note", _remark, is_optional=True)], lines)


def write_bill(bill: Json, form: str) -> None:
    render.write(Table.from_json(bill), form, lambda: _write_statements(bill), bill)


def _write_statements(bill: Json) -> None:
    def money(amount: str) -> str:
        return f"{MONEY.show(amount)} {printable(bill['currency'])}"

    def write(table: Table) -> None:
        print(*(f"  {line}" for line in render.text_lines(table)), sep="\n")

    print(f"Bill for {bill['month']} ({bill['time_zone']}): {status_in_words(bill)}.")
    print(render.units_in_words(lines_table(bill, bill["rows"])))
    for account in bill["accounts"]:
        print(f"\nAccount {printable(account['account'])}")
        write(lines_table(bill, [*account["lines"], *account["adjustments"]]))
        idle = "CPUs and GPUs" if account["idle_gpu_seconds"] else "CPUs"
        print(
            f"  Total: {money(account['total'])}. "
            f"{idle} that stood idle cost {money(account['idle_cost'])} of that."
        )
    if bill["not_charged"]:
        print("\nNot charged")
        write(lines_table(bill, bill["not_charged"], ["account", "user", "queue"]))
    print(f"\nAll accounts: {money(bill['total'])}")
