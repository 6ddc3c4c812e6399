"""A month's statements."""

from collections.abc import Iterator
from decimal import Decimal
from typing import TextIO

from cputally.report import output
from cputally.report.gaps import Json, short_time, write_gaps
from cputally.report.usage import COLUMNS, NO_ACCOUNT
from cputally.util.text import printable, shown

CSV_COLUMNS = """
    bill kind month account user queue measured not_charged allocated_cpu_seconds cput
    idle_cpu_seconds memory_gib_seconds gpu_seconds cost idle_cost currency status complete
    idle_gpu_seconds energy_joules io_read_bytes io_write_bytes
""".split()  # noqa: SIM905
WHY_NOT_CHARGED = {
    "no_account": "no account from root or the scheduler",
    "unmeasured": "only the scheduler has a record",
    "no_rate": "no rate",
}
_AMOUNTS = {
    "allocated_cpu_seconds": "CPU HOURS",
    "idle_cpu_seconds": "IDLE",
    "memory_gib_seconds": "GIB HOURS",
    "gpu_seconds": "GPU HOURS",
    "idle_gpu_seconds": "IDLE GPUS",
    "energy_joules": "ENERGY",
}


def status_in_words(bill: Json) -> str:
    if bill["status"] == "closed":
        return f"closed on {short_time(bill['closed_at'])[:10]}"
    if bill["status"] == "trial":
        return "a trial of other rates; the closed month is unchanged"
    return "open, so it can still change"


def _every_line(bill: Json) -> Iterator[tuple[str, Json]]:
    for account in bill["accounts"]:
        yield from (("charge", line) for line in account["lines"])
        yield from (("adjustment", line) for line in account["adjustments"])
    yield from (("not_charged", line) for line in bill["not_charged"])


def write_csv(bill: Json, file: TextIO | None = None) -> None:
    """`cost` is empty in a line that is not charged, so that the column adds up to the bill."""
    shared = {name: bill[name] for name in ("currency", "status", "complete")}
    rows = (
        line
        | shared
        | {"bill": bill["month"], "kind": kind}
        | {n: None if line["not_charged"] else Decimal(line[n]) for n in ("cost", "idle_cost")}
        for kind, line in _every_line(bill)
    )
    output.write_csv(CSV_COLUMNS, rows, file)


def write_bill(bill: Json, form: str) -> None:
    if form == "json":
        output.write_json(bill)
        return
    if form == "csv":
        write_csv(bill)
    else:
        _write_statements(bill)
    write_gaps(bill, form)


def _write_statements(bill: Json) -> None:
    currency = printable(bill["currency"])
    print(f"Bill for {bill['month']} ({bill['time_zone']}): {status_in_words(bill)}.")
    for account in bill["accounts"]:
        print(f"\nAccount {printable(account['account'])}")
        late = [(line, f"adjustment for {line['month']}") for line in account["adjustments"]]
        _write_lines([*((line, "") for line in account["lines"]), *late], ["user", "queue"])
        idle = "CPUs and GPUs" if account["idle_gpu_seconds"] else "CPUs"
        print(
            f"  Total: {account['total']} {currency}. "
            f"{idle} that stood idle cost {account['idle_cost']} {currency} of that."
        )
    if bill["not_charged"]:
        print("\nNot charged")
        lines = [(line, WHY_NOT_CHARGED[line["not_charged"]]) for line in bill["not_charged"]]
        _write_lines(lines, ["account", "user", "queue"])
    print(f"\nAll accounts: {bill['total']} {currency}")


def _write_lines(lines: list[tuple[Json, str]], names: list[str]) -> None:
    amounts = [n for i, n in enumerate(_AMOUNTS) if i < 2 or any(line[n] for line, _ in lines)]
    headers = [*map(str.upper, names), *(_AMOUNTS[name] for name in amounts), "COST", "IDLE COST"]
    rows = (
        [
            *(line[name] or NO_ACCOUNT for name in names),
            *(shown(line[name], COLUMNS[name][1]) for name in amounts),
            line["cost"],
            line["idle_cost"],
            remark or ("" if line["measured"] else "by the scheduler's record"),
        ]
        for line, remark in lines
    )
    for text in "\n".join(output.table_lines([*headers, ""], rows, len(names))).split("\n"):
        print(f"  {text}")
