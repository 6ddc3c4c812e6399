"""A run whose cgroup exists, and how others hear of it."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from cputally._fastpath import GATE_FROZEN, GATE_POPULATED, Probe
from cputally.model.job import Job
from cputally.model.reading import Limits, Reading
from cputally.model.run import Run
from cputally.model.schedulers import Layout
from cputally.util.cpulist import parse_cpu_list

Quota = tuple[int, int]  # cpu.max: microseconds of CPU in each period, and the period


class Cap(NamedTuple):
    written: Quota
    previous: Quota | None


class Read(NamedTuple):
    """cput as it was at some moment between two times."""

    before: float
    after: float
    cput: float


@dataclass(slots=True)
class Gate:
    """A cgroup whose cgroup.events is followed: the job's own, or a payload's."""

    path: str  # from the job's cgroup
    state: int
    watched: bool


@dataclass(slots=True, eq=False)
class LiveRun:
    token: int
    run: Run
    probe: Probe
    path: str
    path_id: str
    layout: Layout
    parent_inode: int
    gates: dict[int, Gate] = field(default_factory=dict)  # the job's own is 0
    limits: Limits = field(default_factory=Limits)
    cap: Cap | None = None  # a cpu.max that the agent wrote
    # What a look-up has yet to give before the run is shown: "start" and "jobid".
    awaiting: frozenset[str] = frozenset()
    poll_ticket: int = 0  # names the timer of the next poll; 0 while none is set

    @property
    def label(self) -> str:
        return f"{self.run.scheduler} job {self.run.jobid} run {self.run.number}"

    @property
    def populated(self) -> bool:
        return bool(self.gates[0].state & GATE_POPULATED)

    @property
    def payloads(self) -> list[str]:
        """Those that hold processes, named from the job's cgroup."""
        if self.layout.payload == ():
            return ["."] if self.populated else []
        return [g.path for number, g in self.gates.items() if number and g.state & GATE_POPULATED]

    @property
    def frozen(self) -> bool:
        """By the scheduler: all of the job's work stands still, and only root could stop it."""
        own = self.gates[0]
        working = [g for number, g in self.gates.items() if number and g.state & GATE_POPULATED]
        return self._frozen_by_root(own) or bool(
            working and all(map(self._frozen_by_root, working))
        )

    def _frozen_by_root(self, gate: Gate) -> bool:
        if not gate.state & GATE_FROZEN:
            return False
        try:
            return os.stat(f"{self.path}/{gate.path}/cgroup.freeze").st_uid == 0
        except OSError:
            return False

    def reading(self) -> Reading:
        return Reading._make(self.probe.figures())

    def read_now(self, slow_files: bool = False) -> Read | None:
        read = self.probe.read(slow_files)
        return Read._make(read) if read else None

    def current_limits(self) -> Limits:
        own, effective, quota = self.probe.limits()
        if self.cap and quota == self.cap.written:
            quota = self.cap.previous
        return Limits(
            parse_cpu_list(own.decode("latin-1")),
            parse_cpu_list(effective.decode("latin-1")),
            quota[0] / quota[1] if quota else None,
        )


class Observer:
    """Hears of every run, on the main thread."""

    def opened(self, live: LiveRun) -> None:
        """Before the run's first `changed`."""

    def changed(self, live: LiveRun) -> None:
        """Anything but its counters."""

    def polled(self, live: LiveRun, read: Read) -> None: ...

    def trace_ready(self, live: LiveRun) -> None: ...

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        """`live` is None for a run that this agent never had open."""
