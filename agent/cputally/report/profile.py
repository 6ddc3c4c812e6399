"""A profile as CSV, JSON or a table."""

from collections.abc import Sequence
from typing import TextIO

from cputally.model.profile import Row
from cputally.report import output
from cputally.report.jobs import shown
from cputally.util.units import format_number, format_size


def write_profile(rows: Sequence[Row], form: str, file: TextIO | None = None) -> None:
    if form == "json":
        output.write_json_list((row._asdict() for row in rows), file)
    elif form == "csv":
        output.write_csv(Row._fields, (row._asdict() for row in rows), file)
    else:
        cells = (
            [
                format_number(row.elapsed_seconds),
                format_number(row.cput_seconds),
                shown(row.cpu_utilization, lambda percent: f"{percent / 100:.2f}"),
                shown(row.memory_bytes, format_size),
                shown(row.memory_resident_bytes, format_size),
            ]
            for row in rows
        )
        headers = ["SECONDS", "CPUT SECONDS", "CPUS", "PEAK WITH CACHE", "PEAK RESIDENT"]
        output.write_table(headers, cells, left=0)
