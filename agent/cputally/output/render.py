"""Writes a Table as text, CSV or JSON. Users' text stays text in each."""

import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import TextIO

import tabulate

from cputally.model.table import Column, Row, Table
from cputally.model.units import MONEY
from cputally.output.gaps import completeness_in_words, gap_lines
from cputally.util.text import printable, spreadsheet_cell

UNKNOWN = "-"
ROWS_THAT_SET_WIDTHS = 2000
tabulate.MIN_PADDING = 0  # columns are two spaces apart already


def write(
    table: Table, form: str, text: Callable[[], object] | None = None, nested: object = None
) -> None:
    """Print the table in the form that `--format` names.

    An answer that is more than its rows gives `text` to print it for people, and `nested` as JSON.
    """
    if form == "json":
        _write_json(table, nested)
    elif form == "csv":
        write_csv(table, sys.stdout)
        for line in gap_lines(table.gaps or []):
            note(f"incomplete: {line}")
    else:
        text() if text else write_text(table)
        if table.gaps is not None:
            print(f"\n{completeness_in_words(table.gaps)}")


def note(message: str) -> None:
    """Print a remark that is no part of the report."""
    print(f"cputally: {printable(message)}", file=sys.stderr)


def units_in_words(table: Table) -> str:
    labels = dict.fromkeys(each.unit.label for each in table.shown_columns() if each.unit.label)
    return f"Amounts are {', '.join(labels)}." if labels else ""


def write_text(table: Table) -> None:
    if table.title:
        print(printable(f"{table.title}. {units_in_words(table)}".strip()), end="\n\n")
    for line in text_lines(table):
        print(line)
    for remark in table.notes:
        print(f"\n{printable(remark)}")


def text_lines(table: Table) -> Iterator[str]:
    """Yield the headings, the rows and the total.

    The first rows set the columns' widths. Any more are written as they come.
    """
    columns = table.shown_columns()
    cells: Iterator[list[str]] = ([_cell(column, row) for column in columns] for row in table.rows)
    if table.total:
        rest = (
            _cell(each, table.total) if each.name in table.total else "" for each in columns[1:]
        )
        cells = itertools.chain(cells, [["total", *rest]])
    first = list(itertools.islice(cells, ROWS_THAT_SET_WIDTHS))
    headings = [column.title.upper() for column in columns]
    sides = ["right" if column.unit.is_number else "left" for column in columns]
    aligned = sides if first else None
    text = tabulate.tabulate(first, headings, "plain", disable_numparse=True, colalign=aligned)
    yield from text.split("\n")
    widths = [max(map(len, column)) for column in zip(headings, *first, strict=True)]
    line = "  ".join(
        f"{{:{'>' if side == 'right' else '<'}{width}}}"
        for side, width in zip(sides, widths, strict=True)
    )
    for row in cells:
        yield line.format(*row).rstrip()


def _cell(column: Column, row: Row) -> str:
    if (value := column.of(row)) is None:
        return UNKNOWN if column.unknown is None else column.unknown
    return printable(column.unit.show(value))


def write_csv(table: Table, file: TextIO) -> None:
    """Write the rows. A column that they lack has the table's own value, such as `complete`."""
    columns = [column for column in table.columns if not column.value]
    shared = table.about | {"complete": not table.gaps}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(column.name for column in columns)
    writer.writerows(
        [_csv_cell(column, row.get(column.name, shared.get(column.name))) for column in columns]
        for row in table.rows
    )


def _csv_cell(column: Column, value: object) -> object:
    if isinstance(value, list | tuple):
        value = "; ".join(map(_list_item, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    if isinstance(value, str):
        return f"{Decimal(value):f}" if column.unit is MONEY else spreadsheet_cell(value)
    return value


def _list_item(item: str | dict[str, str]) -> str:
    """Return a verdict's message, a GPU's UUID, a step's or program's name, or the text."""
    if isinstance(item, str):
        return item
    return item.get("message") or item.get("uuid") or item.get("name", "")


def _write_json(table: Table, nested: object) -> None:
    """Print a report that knows its gaps as an object, and any other as the list of its rows."""
    if nested is None and table.gaps is None:
        _write_json_list(table.rows)
    else:
        print(json.dumps(table.as_json() if nested is None else nested, indent=2))


def _write_json_list(items: Iterable[object]) -> None:
    separator = "["
    for item in items:
        print(separator, json.dumps(item), sep="\n", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")
