"""What a report returns: typed columns, rows, a total, and what they lack."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cputally.model.units import TEXT, UNITS, Unit

Json = dict[str, Any]
Row = Mapping[str, Any]


@dataclass(frozen=True)
class Column:
    """People see the columns that have a title. CSV has those that have no `value`."""

    name: str
    title: str = ""
    unit: Unit = TEXT
    is_optional: bool = False  # people see it only if some row has something in it
    unknown: str | None = None  # what people see in place of None, if not a dash
    value: Callable[[Row], Any] | None = None  # works out what people see from the whole row

    def of(self, row: Row) -> Any:
        return self.value(row) if self.value else row.get(self.name)


def data_columns(names: Iterable[str]) -> list[Column]:
    """Return columns that only programs get."""
    return list(map(Column, names))


def shown_column(
    title: str, value: str | Callable[[Row], Any], unit: Unit = TEXT, is_optional: bool = False
) -> Column:
    """Return a column that only people get. Its value is a row's field, or made from the row."""
    if isinstance(value, str):
        return Column(value, title, unit, is_optional, value=lambda row: row.get(value))
    return Column(title.lower(), title, unit, is_optional, value=value)


@dataclass
class Table:
    columns: Sequence[Column]
    rows: Iterable[Row]  # an iterator is read once, as it is written
    total: Row | None = None
    gaps: list[Json] | None = None  # None if the source cannot tell what it lacks
    title: str = ""
    notes: list[str] = field(default_factory=list)
    about: Json = field(default_factory=dict)  # what holds for every row, such as the period

    def shown_columns(self) -> list[Column]:
        rows = [self.total] if self.total else self.rows
        return [
            column
            for column in self.columns
            if column.title and (not column.is_optional or any(map(column.of, rows)))
        ]

    def only(self, *names: str) -> "Table":
        """Return the table with just these of its columns, in this order."""
        by_name = {column.name: column for column in self.columns}
        return replace(self, columns=[by_name[name] for name in names])

    def as_json(self) -> Json:
        lacks = {} if self.gaps is None else {"complete": not self.gaps, "gaps": self.gaps}
        return {
            "total": self.total,  # a bill has its own in `about`, which is one amount of money
            **self.about,
            "rows": list(self.rows),
            **lacks,
            "title": self.title,
            "notes": self.notes,
            "columns": [
                {name: getattr(column, name) for name in _DESCRIBED} | {"unit": column.unit.name}
                for column in self.columns
            ],
        }

    @classmethod
    def from_json(cls, given: Json) -> Self:
        parts = {name: given[name] for name in ("rows", "title", "notes")}
        parts["total"] = given["total"] if isinstance(given["total"], dict) else None
        parts["gaps"] = given.get("gaps")
        columns = [
            Column(unit=UNITS.get(each["unit"], TEXT), **{name: each[name] for name in _DESCRIBED})
            for each in given["columns"]
        ]
        about = {name: value for name, value in given.items() if name not in (*parts, "columns")}
        return cls(columns, about=about, **parts)


_DESCRIBED = ("name", "title", "is_optional", "unknown")
