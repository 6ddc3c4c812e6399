"""What the exporter needs of the agent. Every method is called from HTTP threads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cputally.config.schema import Config
from cputally.model.job import Action, Job, Rule
from cputally.model.profile import Trace
from cputally.model.records import RecordPage, RecordQuery
from cputally.placement.view import NodeView


class StepUsage(NamedTuple):
    scheduler: str
    jobid: str
    run: int
    step: str
    cput: float


@dataclass(frozen=True)
class LedgerStatus:
    healthy: bool
    size: int
    waiting: int
    dropped: int


@dataclass(frozen=True)
class Status:
    ready: bool
    stalled: str | None  # what has stopped turning, if anything has
    samples: int
    sample_errors: int
    overruns: int
    sample_age: float
    tracked: int
    untracked: int
    runs_closed: int
    errors: Mapping[str, int]
    unattributed: Mapping[str, float]
    violations: Mapping[tuple[Rule, Action], int]
    config_loaded: bool
    ledger: LedgerStatus | None


class Source(Protocol):
    @property
    def config(self) -> Config: ...

    def status(self) -> Status: ...

    def jobs(self) -> list[Job]:
        """Live runs, and finished ones that still linger."""

    def node(self, jobs: Sequence[Job]) -> NodeView | None:
        """The node with these jobs on it. None if its hardware could not be read."""

    def steps(self) -> list[StepUsage]: ...

    def records(self, query: RecordQuery) -> RecordPage:
        """Raises CputallyError if the ledger cannot be read; so does `trace`."""

    def trace(self, key: str) -> Trace | None: ...
