"""A run whose cgroup exists, and the interface through which others hear of runs."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cputally.daemon.sampling.sampler import OWN_EVENTS, EventsState, Probe, Read
from cputally.daemon.tracking.step_log import StepLog
from cputally.host.cgroup import Cap, Cgroup
from cputally.model.reading import Limits
from cputally.model.run import Run
from cputally.model.schedulers import Layout
from cputally.model.stored import UnknownFields
from cputally.model.tracked_run import TrackedRun

Awaited = Literal["start", "jobid"]


class FoundJob(NamedTuple):
    """A job's cgroup, as discovery found it."""

    path: str
    layout: Layout
    path_id: str  # the job id, or its stand-in, as the path spells it
    parent_inode: int


class EventsWatch(NamedTuple):
    """A cgroup whose cgroup.events is followed: the job's own, or a payload's."""

    path: str  # relative to the job's cgroup
    state: EventsState


class GpuActivity(NamedTuple):
    """What a run's GPUs did between two polls."""

    since: float
    until: float
    is_idle: bool  # beyond doubt


@dataclass(slots=True, eq=False)
class LiveRun:
    """Only the tracker changes these fields, and only the main thread reads them."""

    token: int
    run: TrackedRun
    probe: Probe
    cgroup: Cgroup
    path_id: str
    layout: Layout
    parent_inode: int
    steps: StepLog
    events_watches: dict[int, EventsWatch] = field(default_factory=dict)  # by number
    limits: Limits = field(default_factory=Limits)
    cap: Cap | None = None
    # While it is empty: the latest moment at which it can have emptied.
    empty_by: float | None = None
    # What a look-up has yet to find out. Until it has, no output shows the run.
    awaiting: tuple[Awaited, ...] = ()
    last_cput: float | None = None  # proved after its cgroup was removed
    unknown_fields: UnknownFields = ()  # of the checkpoint that it was restored from

    @property
    def label(self) -> str:
        return f"{self.run.scheduler} job {self.run.jobid} run {self.run.number}"

    @property
    def lacks_id(self) -> bool:
        """Its path has only a stand-in for the job id, and the real one is not known yet."""
        return self.layout.id_from != "path" and self.run.jobid == self.path_id

    @property
    def populated(self) -> bool:
        return self.events_watches[OWN_EVENTS].state.populated

    @property
    def fully_watched(self) -> bool:
        return all(watch.state.watched for watch in self.events_watches.values())

    @property
    def payloads(self) -> list[str]:
        """The payload cgroups that hold processes, relative to the job's cgroup."""
        if self.layout.payload == ():
            return ["."] if self.populated else []
        return [watch.path for watch in self._populated_payloads()]

    @property
    def frozen(self) -> bool:
        """The scheduler has frozen all of its work. A job that freezes itself is still billed."""
        working = self._populated_payloads()
        return self._frozen_by_root(self.events_watches[OWN_EVENTS]) or bool(
            working and all(map(self._frozen_by_root, working))
        )

    def _populated_payloads(self) -> list[EventsWatch]:
        return [
            watch
            for number, watch in self.events_watches.items()
            if number != OWN_EVENTS and watch.state.populated
        ]

    def _frozen_by_root(self, watch: EventsWatch) -> bool:
        return watch.state.frozen and self.cgroup.only_root_can_freeze(watch.path)


class Observer:
    """Hears of every run, on the main thread, after the tracker has finished a change.

    These methods must not change a run. An observer that wants to calls the tracker later, through
    `loop.soon`, so that every observer hears of the same changes in the same order.
    """

    def opened(self, live: LiveRun) -> None:
        """Called once, just before the run's first `changed`."""

    def changed(self, live: LiveRun) -> None:
        """Called when a run's state, limits or owner change."""

    def polled(self, live: LiveRun, read: Read) -> None:
        """Called when its cpupercent has been stepped with this read."""

    def devices_polled(self, live: LiveRun, gpus: GpuActivity | None) -> None:
        """Called when its energy or its GPU figures have been added to."""

    def looked_into(self, live: LiveRun) -> None:
        """Called when its steps or its programs have been read."""

    def trace_ready(self, live: LiveRun) -> None:
        """Called when its profile's points should be taken from the probe."""

    def usage_changed(self, live: LiveRun) -> None:
        """Called when its usage leaves the range that `Probe.expect_usage` was given."""

    def closing(self, live: LiveRun) -> None:
        """Called just before the final record is made. It may still add to the run."""

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        """Called with the final record. `live` is None if this agent never had the run open."""
