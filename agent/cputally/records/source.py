"""The questions that every source of records answers, and answers alike.

tests/kernel/records/test_contract.py holds each implementation to this.
"""

from collections.abc import Iterator
from typing import Protocol

from cputally.model.job import Job
from cputally.model.profile import Trace
from cputally.model.records import RecordFilter
from cputally.model.totals import Grouping, Total


class RecordSource(Protocol):
    """Each method raises CputallyError if the source cannot be asked."""

    def finished(self, wanted: RecordFilter) -> Iterator[Job]:
        """Runs that show as finished, in the order of their ends.

        This includes a run whose cgroup is empty but not yet removed, whose record is not final.
        """

    def totals(self, wanted: RecordFilter, by: Grouping) -> dict[str | None, Total]:
        """The runs of `finished`, added up in flat memory."""

    def runs_of(self, jobid: str) -> list[Job]:
        """Every run that this id names (see model.job_id), open ones too, in order of start."""

    def trace(self, key: str) -> Trace | None:
        """A run's profile. None if the source has none."""


def by_start(jobs: list[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: (job.start or 0, job.run))
