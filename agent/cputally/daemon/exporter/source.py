"""What the exporter needs of the agent. Every method is called from HTTP threads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from cputally.config.schema import Config
from cputally.daemon.recorder.ledger_service import LedgerStatus
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.model.machine import Machine
from cputally.model.run import Action, Rule, Run
from cputally.placement.view import NodeView
from cputally.sources.ledger import LedgerReader

if TYPE_CHECKING:
    from cputally.model.device_poll import DeviceStatus

Answer = TypeVar("Answer")


class StepUsage(NamedTuple):
    scheduler: str
    jobid: str
    run: int
    step: str
    cput: float


@dataclass(frozen=True)
class Status:
    ready: bool
    stalled: str | None  # which part has stopped running, if one has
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
    machine: Machine


class Source(Protocol):
    @property
    def config(self) -> Config: ...

    def status(self) -> Status: ...

    def jobs(self, jobid: str | None = None, with_parts: bool = True) -> list[Run]:
        """Live runs, and finished ones that still linger. Without parts, see `for_a_scrape`."""

    def node(self, runs: Sequence[Run]) -> NodeView:
        """The node with these jobs on it. Raises CputallyError if its hardware was never read."""

    def devices(self) -> "DeviceStatus | None":
        """None if the host has no GPU and no energy meter."""

    def steps(self) -> list[StepUsage]: ...

    def read_ledger(self, question: Callable[[LedgerReader], Answer]) -> Answer:
        """Raises CputallyError if the ledger cannot be read."""

    @property
    def errors(self) -> ErrorCounter: ...
