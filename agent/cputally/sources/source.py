"""The questions that every source of records answers, and answers alike.

tests/kernel/sources/test_contract.py holds each implementation to this.
"""

from collections.abc import Iterator
from typing import Protocol

from cputally.model.profile import Trace
from cputally.model.records import RecordFilter
from cputally.model.run import Run
from cputally.model.totals import Grouping, Total


class RecordSource(Protocol):
    """Each method raises CputallyError if the source cannot be asked."""

    def finished(self, wanted: RecordFilter) -> Iterator[Run]:
        """Runs that show as finished, in the order of their ends.

        This includes a run whose cgroup is empty but not yet removed, whose record is not final.
        """

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        """The runs of `finished`, added up in flat memory."""

    def runs_of(self, jobid: str) -> list[Run]:
        """Every run that this id names (see model.job_id), open ones too, in order of start."""

    def trace(self, key: str) -> Trace | None:
        """A run's profile. None if the source has none."""


def by_start(runs: list[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.start or 0, run.run))
