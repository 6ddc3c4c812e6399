"""Totals by user or by account."""

from collections.abc import Mapping
from typing import Any

from cputally.model.resources.declaration import SECONDS, SHARE, WHOLE, Column
from cputally.model.totals import TOTALLED, Grouping, Total
from cputally.report import output
from cputally.util.text import shown

_RELEASED = "gpu_measured_seconds gpu_idle_seconds energy_joules io_read_bytes io_write_bytes"
# A new figure that declares a total follows the released columns.
COLUMNS = {
    "runs": Column("RUNS", WHOLE),
    "cput": TOTALLED["cput"],
    "walltime": Column("WALLTIME", SECONDS),
    "allocated_cpu_seconds": Column("ALLOCATED", SECONDS),
    "efficiency": Column("EFFICIENCY", SHARE),
    "lower_bounds": Column("LOWER BOUNDS", WHOLE),
    "unverified_runs": Column("UNVERIFIED RUNS", WHOLE),
    "unverified_cput": Column("UNVERIFIED CPUT", SECONDS),
    **{name: TOTALLED[name] for name in _RELEASED.split()},
} | TOTALLED


def _row(total: Total) -> dict[str, Any]:
    allocated = total.allocated_cpu_seconds
    efficiency = total.used_of_allocated / allocated if allocated else None
    values = {"cput": 0.0, "efficiency": efficiency, **vars(total), **total.figures}
    return {name: values.get(name) for name in COLUMNS}


def write_totals(totals: Mapping[str | None, Total], by: Grouping, form: str) -> None:
    rows: list[dict[str, Any]] = [{by: name, **_row(total)} for name, total in totals.items()]
    rows.sort(key=lambda row: (-row["cput"], row[by] or ""))
    if form == "json":
        output.write_json_list(rows)
    elif form == "csv":
        output.write_csv([by, *COLUMNS], rows)
    else:
        columns = {
            name: column
            for name, column in COLUMNS.items()
            if name == "cput" or name not in TOTALLED or any(row[name] is not None for row in rows)
        }
        cells = (
            [row[by], *(shown(row[name], column.unit.in_table) for name, column in columns.items())]
            for row in rows
        )
        output.write_table([by.upper(), *(c.title for c in columns.values())], cells, left=1)
        if any(total.unverified_runs for total in totals.values()):
            print(
                "\nUnverified: the account came from the job's own environment, which it can forge."
            )
