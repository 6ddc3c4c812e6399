"""One request for a page: who asks, with what, and how the answer becomes HTML."""

import re
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from cputally import __version__
from cputally.cluster.accounting import calendar
from cputally.cluster.reports.catalog import Reports
from cputally.cluster.store.database import now
from cputally.cluster.web.state import ServerState
from cputally.model.table import Column, Json, Row, Table
from cputally.model.units import DATE, MONEY
from cputally.output import gaps
from cputally.util import units
from cputally.util.text import printable

UNKNOWN = "\N{EN DASH}"


def link(page: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"./{page}?{given}" if given else f"./{page}"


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
TEMPLATES.filters.update(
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
        return link(self.page, **{**self.query, "page": None, **changes})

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
