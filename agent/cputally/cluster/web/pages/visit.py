"""One request for a page: who asks, with what, and how the answer becomes HTML."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from cputally import __version__
from cputally.cluster.accounting import calendar
from cputally.cluster.accounting.measures import FIGURES, FILTERS, NONE, column_of
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.reports.context import Viewer
from cputally.cluster.reports.listed import SORTS
from cputally.cluster.store.database import now
from cputally.cluster.web.state import ServerState
from cputally.model.table import Column, Json, Row, Table
from cputally.model.units import DATE, MONEY
from cputally.output import gaps
from cputally.util import units
from cputally.util.text import printable

ROWS_ON_A_PAGE = 50
UNKNOWN = "\N{EN DASH}"


def link(page: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"./{page}?{given}" if given else f"./{page}"


class Page(NamedTuple):
    """One page of a list."""

    items: Sequence[Any]
    key: str  # of the query
    number: int
    pages: int
    count: int  # type: ignore[assignment]


_COSTS = {
    "cost": Column("cost", "Cost", MONEY),
    "idle_cost": Column("idle_cost", "Idle cost", MONEY),
}


def _group_of(columns: Sequence[Column], row: Row) -> dict[str, object]:
    """Return the query that chooses the jobs of a report's row."""
    names = {column.name for column in columns}
    query: dict[str, object] = {name: row[name] or NONE for name in names.intersection(FILTERS)}
    if "day" in names:
        query |= {"since": row["day"], "until": date.fromisoformat(row["day"]) + timedelta(1)}
    if "month" in names:
        query["month"] = row["month"]
    if "kind" in row:  # a bill has lines apart for what no node measured
        query["measured"] = str(row["measured"]).lower()
    return query


def _jobs_behind(column: Column, row: Row, query: dict[str, object]) -> str | None:
    """Return the list of jobs that a value leads to, with those that have most of it first."""
    name = column.name
    if name in query or (name in (*FIGURES, *_COSTS) and column.of(row) is not None):
        return link("", whose="all", **query, sort=name if name in SORTS else None)
    return None


def _as_text(value: object) -> object:
    """Make safe all that a template prints, as escaping leaves controls and bidi overrides."""
    if value is None:
        return UNKNOWN
    return printable(value) if type(value) is str else value


def _with_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _unless_none(show: Any) -> Any:
    return lambda value: None if value is None else show(value)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cputally.cluster.web.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(link=link, version=__version__, count=units.count, complete=gaps.COMPLETE)
TEMPLATES.globals.update(
    group_of=_group_of,
    jobs_behind=_jobs_behind,
    figure_names=[name for name, each in FIGURES.items() if each.title],
    figure_column=lambda name: _COSTS.get(name) or column_of(name),
)
TEMPLATES.filters.update(
    brief=lambda number: f"{number:,.4g}" if abs(number) < 1000 else f"{number:,.0f}",
    with_code=_with_code,
    span=gaps.span_in_words,
    hours=_unless_none(units.format_hours),
    percent=_unless_none(units.format_share),
    hms=_unless_none(units.format_hms),
    energy=_unless_none(units.format_energy),
    size=_unless_none(units.format_size),
    number=_unless_none("{:,}".format),
    money=MONEY.show,
    month_in_words=lambda text: f"{date.fromisoformat(text + '-01'):%B %Y}",
)


@dataclass
class Visit:
    state: ServerState
    page: str
    query: dict[str, str]  # without the fields that a form left empty
    body: bytes = b""
    signed_in: Reports | None = None
    has_session: bool = False
    now: int = field(default_factory=now)

    @property
    def reports(self) -> Reports:
        assert self.signed_in
        return self.signed_in

    @cached_property
    def viewer(self) -> Viewer:
        """Return who asks, with every account that they manage, also through a department."""
        if not self.reports.viewer.accounts:
            return self.reports.viewer
        with self.reports.context() as context:
            return context.viewer

    def page_of(self, items: Sequence[Any], name: str = "", size: int = ROWS_ON_A_PAGE) -> Page:
        key, pages = f"page-{name.lower()[:20]}".strip("-"), max(math.ceil(len(items) / size), 1)
        asked = self.query.get(key, "")[:9]
        number = min(max(int(asked), 1), pages) if asked.isdecimal() else 1
        return Page(items[(number - 1) * size : number * size], key, number, pages, len(items))

    def given(self, *names: str) -> dict[str, str]:
        return {name: self.query[name] for name in names if name in self.query}

    def ask(self, report: str, **parameters: object) -> Json:
        return self.reports.ask(report, parameters)

    def table(self, report: str, **parameters: object) -> Table:
        return Table.from_json(self.ask(report, **parameters))

    def cell(self, column: Column, row: Row) -> str | None:
        """Return a table's value as the commands show it, but with dates in the site's zone."""
        if (value := column.of(row)) is None:
            return column.unknown
        return self.date(value)[:16] if column.unit is DATE else column.unit.show(value)

    def here(self, **changes: object) -> str:
        """Return this view with some of its query changed, from its first page."""
        kept = {name: value for name, value in self.query.items() if not name.startswith("page")}
        return link(self.page, **kept | changes)

    def date(self, seconds: float) -> str:
        moment = self.state.database.calendar.local(calendar.microseconds(seconds))
        return f"{moment:%Y-%m-%d %H:%M:%S}"

    @cached_property
    def months(self) -> dict[str, str | None]:
        """Return the month that is asked for, or else the present one, and those beside it."""
        present = calendar.month_of(self.state.database.calendar.day_of(self.now))
        month = calendar.parse_month(self.query["month"]) if "month" in self.query else present
        after = calendar.month_name(calendar.month_after(month)) if month < present else None
        before = calendar.month_name(calendar.month_before(month))
        return {"this": calendar.month_name(month), "before": before, "after": after}

    def render(self, template: str, status: int = 200, **values: object) -> HTMLResponse:
        viewer = self.signed_in.viewer if self.signed_in else None
        html = TEMPLATES.get_template(f"{template}.html").render(values, visit=self, viewer=viewer)
        return HTMLResponse(html, status)
