"""Rows as a table, CSV or JSON. Users' text stays text in each."""

import csv
import itertools
import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

import tabulate

from cputally.util.text import printable, spreadsheet_cell

UNKNOWN = "-"
ROWS_THAT_SET_WIDTHS = 2000
tabulate.MIN_PADDING = 0  # columns are two spaces apart already


def write_table(headers: Sequence[str], rows: Iterable[Sequence[str | None]], left: int) -> None:
    for line in table_lines(headers, rows, left):
        print(line)


def table_lines(
    headers: Sequence[str], rows: Iterable[Sequence[str | None]], left: int
) -> Iterator[str]:
    """The first `left` columns, and the last, hold words. The others hold numbers.

    The first rows set the columns' widths. Any more are written as they come.
    """
    cells = ([UNKNOWN if cell is None else printable(cell) for cell in row] for row in rows)
    first = list(itertools.islice(cells, ROWS_THAT_SET_WIDTHS))
    sides = ["right" if left <= n < len(headers) - 1 else "left" for n in range(len(headers))]
    aligned = sides if first else None
    yield tabulate.tabulate(first, headers, "plain", disable_numparse=True, colalign=aligned)
    widths = [max(map(len, column)) for column in zip(headers, *first, strict=True)]
    line = "  ".join(
        f"{{:{'>' if side == 'right' else '<'}{width}}}"
        for side, width in zip(sides, widths, strict=True)
    )
    for row in cells:
        yield line.format(*row).rstrip()


def write_csv(
    columns: Sequence[str], rows: Iterable[Mapping[str, Any]], file: TextIO | None = None
) -> None:
    writer = csv.writer(file or sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def _csv_cell(value: object) -> object:
    if isinstance(value, list):
        value = "; ".join(map(_list_item, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return spreadsheet_cell(value) if isinstance(value, str) else value


def _list_item(item: str | dict[str, str]) -> str:
    """A verdict is given by its message, and a GPU by its UUID."""
    return item if isinstance(item, str) else item.get("message", item.get("uuid", ""))


def write_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def write_json_list(items: Iterable[object], file: TextIO | None = None) -> None:
    """One item to a line, written as they come."""
    separator = "["
    for item in items:
        print(separator, json.dumps(item), sep="\n", end="", file=file)
        separator = ","
    print("[]" if separator == "[" else "\n]", file=file)


def note(message: str) -> None:
    """A remark for the reader that is no part of the report."""
    print(f"cputally: {printable(message)}", file=sys.stderr)


def format_date(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))
