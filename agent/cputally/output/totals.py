"""Totals by user or by account."""

from collections.abc import Mapping

from cputally.model.efficiency import CpuUse
from cputally.model.table import Column, Json, Table
from cputally.model.totals import TOTALLED, Grouping, Total
from cputally.model.units import SECONDS, SHARE, WHOLE

_RELEASED = "gpu_measured_seconds gpu_idle_seconds energy_joules io_read_bytes io_write_bytes"
_RELEASED += " syscall_read_bytes syscall_write_bytes"
COLUMNS = (
    Column("runs", "Runs", WHOLE),
    Column("cput", "cput", SECONDS),
    Column("walltime", "Walltime", SECONDS),
    Column("allocated_cpu_seconds", "Allocated", SECONDS),
    Column("efficiency", "Efficiency", SHARE),
    Column("lower_bounds", "Lower bounds", WHOLE),
    Column("unverified_runs", "Unverified runs", WHOLE),
    Column("unverified_cput", "Unverified cput", SECONDS),
    # A new figure that declares a total follows the released columns.
    *(
        Column(name, TOTALLED[name].title, TOTALLED[name].unit, is_optional=True)
        for name in dict.fromkeys([*_RELEASED.split(), *TOTALLED])
        if name != "cput"
    ),
)
UNVERIFIED = "Unverified: the account came from the job's own environment, which it can forge."


def _row(total: Total) -> Json:
    efficiency = CpuUse(total.used_of_allocated, total.allocated_cpu_seconds).efficiency
    values = {"cput": 0.0, "efficiency": efficiency, **vars(total), **total.figures}
    return {column.name: values.get(column.name) for column in COLUMNS}


def totals_table(totals: Mapping[str | None, Total], by: Grouping) -> Table:
    rows: list[Json] = [{by: name, **_row(total)} for name, total in totals.items()]
    rows.sort(key=lambda row: (-row["cput"], row[by] or ""))
    notes = [UNVERIFIED] if any(row["unverified_runs"] for row in rows) else []
    return Table([Column(by, by), *COLUMNS], rows, notes=notes)
