"""A profile as a table."""

from collections.abc import Sequence

from cputally.model.efficiency import ratio
from cputally.model.profile import COLUMNS, PROFILE_FIGURES, PartRow, Row
from cputally.model.table import Table, data_columns, shown_column
from cputally.model.units import BYTES, CPUS, NUMBER


def parts_table(rows: Sequence[PartRow], by_task: bool) -> Table:
    """Return the profile of each step, or of each task."""
    columns = [
        *data_columns(name for name in PartRow._fields if by_task or name != "task"),
        shown_column("Seconds", "elapsed_seconds", NUMBER),
        shown_column("Step", "step"),
        *([shown_column("Task", "task", NUMBER)] if by_task else []),
        shown_column("cput seconds", "cput_seconds", NUMBER),
        shown_column("CPUs", lambda row: ratio(row["cpu_utilization"], 100), CPUS),
    ]
    names = [column.name for column in columns if not column.value]
    return Table(columns, ({name: getattr(row, name) for name in names} for row in rows))


def profile_table(rows: Sequence[Row]) -> Table:
    known = {name for row in rows[-1:] for name in row.figures}
    columns = [
        *data_columns(COLUMNS),
        shown_column("Seconds", "elapsed_seconds", NUMBER),
        shown_column("cput seconds", "cput_seconds", NUMBER),
        shown_column("CPUs", lambda row: ratio(row["cpu_utilization"], 100), CPUS),
        shown_column("Peak with cache", "memory_bytes", BYTES),
        shown_column("Peak resident", "memory_resident_bytes", BYTES),
        *(
            shown_column(figure.display.title, figure.name, figure.display.unit)
            for figure in PROFILE_FIGURES.values()
            if figure.display and figure.name in known
        ),
    ]
    return Table(columns, map(Row.by_column, rows))
