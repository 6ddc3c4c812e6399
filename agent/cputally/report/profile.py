"""A profile as CSV, JSON or a table."""

from collections.abc import Sequence
from typing import TextIO

from cputally.model.profile import Row
from cputally.report import output
from cputally.util.units import format_number


def write_profile(rows: Sequence[Row], form: str, file: TextIO | None = None) -> None:
    if form == "json":
        output.write_json_list((row._asdict() for row in rows), file)
    elif form == "csv":
        output.write_csv(Row._fields, (row._asdict() for row in rows), file)
    else:
        cells = ([None if value is None else format_number(value) for value in row] for row in rows)
        output.write_table(Row._fields, cells, left=0)
