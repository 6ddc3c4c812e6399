"""Every report by name, and the one way in which each is asked."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError

from cputally.cluster.reports import bill, browse, jobs, reconcile, status, usage
from cputally.cluster.reports.context import Context, InPeriod, Json, Question, Viewer
from cputally.cluster.store import database as db
from cputally.config.schema import Config
from cputally.util.errors import NotFound, UsageError


class Report(NamedTuple):
    question: type[Question]
    answer: Callable[[Context, Any], Json]
    writes: bool = False


REPORTS = {
    "status": Report(Question, status.status),
    "job": Report(jobs.JobQuestion, jobs.job),
    "jobs": Report(jobs.JobsQuestion, jobs.list_jobs),
    "runs": Report(jobs.RunsQuestion, jobs.list_runs),
    "profile": Report(jobs.ProfileQuestion, jobs.profile),
    "browse": Report(browse.BrowseQuestion, browse.browse),
    "verdicts": Report(InPeriod, browse.verdicts),
    "usage": Report(usage.UsageQuestion, usage.usage),
    "bill": Report(bill.BillQuestion, bill.bill),
    "close": Report(bill.BillQuestion, bill.close, writes=True),
    "reconcile": Report(InPeriod, reconcile.reconcile),
}


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))[:80]
        raise UsageError(f"{place}: {problem['msg']}") from error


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
            yield Context(connection, database.calendar, self.config, self.viewer, db.now())

    def ask(self, name: str, parameters: Mapping[str, object]) -> Json:
        if not (report := REPORTS.get(name)):
            raise NotFound(f"no such report; try {', '.join(REPORTS)}")
        if report.writes:  # before the lock is taken
            self.viewer.must_be_admin("close a month")
        with as_usage_errors():
            given = {name: value for name, value in parameters.items() if value is not None}
            asked = report.question.model_validate(given)
        with self.context(report.writes) as context:
            return report.answer(context, asked)
