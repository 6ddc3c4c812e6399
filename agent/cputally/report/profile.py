"""A profile as CSV, JSON or a table."""

from collections.abc import Sequence
from typing import TextIO

from cputally.model.profile import COLUMNS, PROFILE_FIGURES, Row
from cputally.report import output
from cputally.util.text import shown
from cputally.util.units import format_number, format_size


def write_profile(rows: Sequence[Row], form: str, file: TextIO | None = None) -> None:
    if form == "json":
        output.write_json_list(map(Row.by_column, rows), file)
    elif form == "csv":
        output.write_csv(COLUMNS, map(Row.by_column, rows), file)
    else:
        known = {name for row in rows[-1:] for name in row.figures}
        more = {f.name: f.column for f in PROFILE_FIGURES.values() if f.column and f.name in known}
        cells = (
            [
                format_number(row.elapsed_seconds),
                format_number(row.cput_seconds),
                shown(row.cpu_utilization, lambda percent: f"{percent / 100:.2f}"),
                shown(row.memory_bytes, format_size),
                shown(row.memory_resident_bytes, format_size),
                *(shown(row.figures.get(name), each.unit.in_table) for name, each in more.items()),
            ]
            for row in rows
        )
        headers = ["SECONDS", "CPUT SECONDS", "CPUS", "PEAK WITH CACHE", "PEAK RESIDENT"]
        headers += [column.title for column in more.values()]
        output.write_table(headers, cells, left=0)
