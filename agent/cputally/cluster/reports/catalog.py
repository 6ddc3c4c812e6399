"""Finds every report, and is the one way in which each is asked."""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import ValidationError

from cputally.cluster import reports
from cputally.cluster.reports.context import Context, Viewer
from cputally.cluster.reports.question import REPORTS
from cputally.cluster.store import database as db
from cputally.cluster.store.rows import calendar_of
from cputally.config.schema import Config
from cputally.model.table import Json, Table
from cputally.util.errors import NotFound, UsageError

for module in pkgutil.iter_modules(reports.__path__, f"{reports.__name__}."):
    importlib.import_module(module.name)

# By pydantic's name for what is wrong.
_PLAIN_WORDS = {
    "missing": "is missing",
    "extra_forbidden": "is nothing that this takes",
    "literal_error": "must be one of {expected}",
    "value_error": "cannot be that: {error}",
    "string_too_long": "is too long; it may have {max_length} characters",
    "string_too_short": "must not be empty",
    "string_pattern_mismatch": "has characters that it cannot have",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "decimal_max_places": "may have at most {decimal_places} decimals",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    **dict.fromkeys(
        ("float_parsing", "decimal_parsing", "finite_number"), "must be a number, as in 12.5"
    ),
    **dict.fromkeys(
        ("date_from_datetime_parsing", "date_from_datetime_inexact"),
        "must be a day, as in 2027-01-01",
    ),
}


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:80]
        why = _PLAIN_WORDS.get(problem["type"], "cannot be that").format(**problem.get("ctx", {}))
        raise UsageError(f"`{place}` {why}") from error


@dataclass(frozen=True)
class Reports:
    database: db.Database
    config: Config
    viewer: Viewer
    time_limit: float = 0  # of one query, in seconds

    @contextmanager
    def context(self, writes: bool = False) -> Iterator[Context]:
        database = self.database
        with database.writing() if writes else database.reading(self.time_limit) as connection:
            calendar = database.calendar = calendar_of(connection)
            yield Context(connection, calendar, self.config, self.viewer, db.now()).seen_by(
                self.viewer
            )

    def ask(self, name: str, parameters: Mapping[str, object]) -> Json:
        if not (report := REPORTS.get(name)):
            raise NotFound(f"no such report; try {', '.join(REPORTS)}")
        if report.writes:  # before the lock is taken
            self.viewer.must_be_admin(report.writes)
        with as_usage_errors():
            given = {name: value for name, value in parameters.items() if value is not None}
            asked = report.question.model_validate(given)
        with self.context(bool(report.writes)) as context:
            answer: Table | Json = report.answer(context, asked)
            return answer.as_json() if isinstance(answer, Table) else answer
