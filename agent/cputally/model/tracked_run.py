"""One run's state, which must outlive a restart of the agent, and how it becomes a Run."""

import re
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from cputally.model.cpu_allocation import CpuAllocation
from cputally.model.cpupercent import MovingAverage
from cputally.model.device_use import DeviceUse
from cputally.model.efficiency import CpuUse
from cputally.model.outcome import Ending
from cputally.model.program_tally import ProgramUse
from cputally.model.reading import Reading
from cputally.model.registration import Registration
from cputally.model.resources.declaration import FromFile, PeakOf, figures_of
from cputally.model.resources.page_cache import PageCache, memory_needed
from cputally.model.run import FIGURES, Action, Closure, LabelSource, Rule, Run, State, Violation
from cputally.model.steps import OTHER, Step, fewest_steps
from cputally.model.wallclock import WallClock

UNREGISTERED = Registration(jobid="")
SAMPLED_FIGURES = (*FIGURES, *figures_of([PageCache]))
# Totals over disks are kept like peaks: a restarted agent cannot see a removed disk, so its own
# total may be lower.
PEAKS = tuple(
    each.name
    for each in SAMPLED_FIGURES
    if isinstance(each.source, PeakOf)
    or (isinstance(each.source, FromFile) and each.source.by_disk)
)


@dataclass(frozen=True, slots=True)
class StepUse:
    """A run's steps, each as it was last read. Checkpoints store these fields by name."""

    ended: tuple[Step, ...] = ()
    open: dict[str, Step] = field(default_factory=dict)  # these two are by id
    began: dict[str, float] = field(default_factory=dict)  # less the run's suspensions until then

    def listed(self, cput: float, memory_needed: int | None, is_over: bool) -> tuple[Step, ...]:
        """Return the steps of a run with these figures."""
        steps: list[Step] = []
        for step in fewest_steps([*self.ended, *self.open.values()]):
            if step.id == OTHER:  # which is last
                step = replace(step, cput=round(max(cput - sum(s.cput or 0 for s in steps), 0), 6))
            elif is_over and step.exact is None:
                step = replace(step, exact=False)
            # The run's memory is read far more often, which tells more of it to be cache.
            if memory_needed and (step.memory_needed_bytes or 0) > memory_needed:
                step = replace(step, memory_needed_bytes=memory_needed)
            steps.append(step)
        return tuple(steps)


@dataclass(frozen=True, slots=True)
class TrackedRun:
    """Immutable, so any thread may read one. The tracker replaces it on each change.

    Checkpoints store these fields by name: to rename one, add an upgrade in model.checkpoint.
    """

    key: str
    host: str
    boot_id: str
    inode: int
    cgroup: str
    scheduler: str
    jobid: str
    clock: WallClock
    date_offset: float  # epoch minus monotonic time, fixed at first sight
    number: int = 0
    start_estimated: bool = False
    end_estimated: bool = False
    unwatched: float = 0.0  # walltime that no agent saw, which may hide a suspension
    has_run: bool = False  # its cgroup was seen with a process, or with cput
    average: MovingAverage = field(default_factory=MovingAverage)
    allocation: CpuAllocation = field(default_factory=CpuAllocation)
    cpuset: str | None = None
    uid: int | None = None
    user: str | None = None
    group: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # set by the job, so never judged by
    registration: Registration = UNREGISTERED
    violations: tuple[Violation, ...] = ()
    ending: Ending | None = None
    # The peaks from before the agent's restart, by figure.
    earlier_peaks: dict[str, int | float] = field(default_factory=dict)
    devices: DeviceUse | None = None
    steps: StepUse | None = None
    programs: ProgramUse | None = None

    def copy_with(self, **changes: Any) -> "TrackedRun":
        """A copy with other values. Every poll makes one, and `replace` is slower."""
        copy = TrackedRun(*_ALL_FIELDS(self))
        for name, value in changes.items():
            object.__setattr__(copy, name, value)
        return copy

    def state(self, now: float, empty_after: float) -> State:
        clock = self.clock
        if clock.emptied is not None and (self.ending or now - clock.emptied >= empty_after):
            return "finished"
        return "running" if clock.frozen is None else "suspended"

    @property
    def owner(self) -> str | None:
        # Only root's own processes are believed when they say whom they work for.
        works_for = self.variables.get("user") if self.uid == 0 else None
        return (
            self.registration.user
            or works_for
            or self.user
            or (None if self.uid is None else str(self.uid))
        )

    def has_violation(self, rule: Rule, action: Action) -> bool:
        return any((each.rule, each.action) == (rule, action) for each in self.violations)

    def violations_after_cancelled_kill(self, rule: Rule) -> tuple[Violation, ...]:
        """Record a cancelled kill as a warning, so that a later kill is reported."""
        kills = [each for each in self.violations if (each.rule, each.action) == (rule, "kill")]
        others = tuple(each for each in self.violations if each not in kills)
        if not kills or self.has_violation(rule, "warn"):
            return others
        warning = {"action": "warn", "detail": "its kill was called off before any signal"}
        return (*others, kills[0].model_copy(update=warning))

    def _array_id(self) -> str | None:
        if self.registration.array_id:
            return self.registration.array_id
        if "array_job" in self.variables and "array_index" in self.variables:
            return f"{self.variables['array_job']}_{self.variables['array_index']}"
        subjob = re.match(r"\d+\[\d+\]", self.jobid) if "[" in self.jobid else None
        return subjob[0] if subjob else None

    def job(
        self,
        reading: Reading,
        now: float,
        empty_after: float,
        closed_by: Closure | None = None,
        with_parts: bool = True,
    ) -> Run:
        """Return it as a Run. A scrape needs no steps or programs, and saves their cost."""
        if closed_by and reading.cput is None:  # gone before its first read: a lower bound
            zero = reading.figures | {"cput": 0.0}
            reading = replace(reading, figures=zero, read_while_empty=False)
        figures = self._sampled_figures(reading)
        clock, allocation, registered = self.clock, self.allocation, self.registration
        state = "finished" if closed_by else self.state(now, empty_after)
        finished = state == "finished"
        until, suspended = clock.until(now), clock.suspended(now)
        walltime = clock.walltime(now) if suspended else until - clock.started
        average = reading.cput / walltime if walltime and reading.cput is not None else None
        account, account_source = _label(registered.account, self.variables.get("account"))
        queue, queue_source = _label(registered.queue, self.variables.get("queue"))
        cput, needed = reading.cput or 0.0, memory_needed(figures, walltime)
        parts: dict[str, Any] = self.programs.figures() if self.programs else {}
        if self.steps and with_parts:
            parts["steps"] = self.steps.listed(cput, needed, finished)
        if self.programs and with_parts:
            parts["programs"] = self.programs.programs_at(walltime, cput)
        return Run.from_fields(
            {
                "key": self.key,
                "jobid": self.jobid,
                "run": self.number,
                "scheduler": self.scheduler,
                "host": self.host,
                "state": state,
                "cgroup": self.cgroup,
                "user": self.owner,
                "uid": self.uid,
                "group": registered.group or self.group,
                "account": account,
                "account_source": account_source,
                "queue": queue,
                "queue_source": queue_source,
                "name": registered.name or self.variables.get("name"),
                "array_id": self._array_id(),
                "ncpus": allocation.ncpus,
                "ncpus_source": allocation.source,
                "threads": allocation.threads,
                "cpuset": self.cpuset,
                "gpus": registered.gpus,
                "exec_vnode": registered.exec_vnode,
                "select": registered.select,
                "host_count": registered.hosts or _count(self.variables.get("hosts")),
                "task_count": _count(self.variables.get("tasks")),
                "cpus_per_task": _count(self.variables.get("cpus_per_task")),
                "request_flags": [name for name in self.variables if name.startswith("--")],
                "mem_request_bytes": registered.mem,
                "cput_limit": registered.cput,
                "walltime_limit": registered.walltime,
                "start": clock.started + self.date_offset,
                "start_estimated": self.start_estimated,
                "end": until + self.date_offset if finished else None,
                "end_estimated": self.end_estimated,
                "walltime": walltime,
                "suspended": suspended,
                **{name: each for name, each in figures.items() if name not in _NOT_IN_A_RUN},
                "memory_needed_bytes": needed,
                **parts,
                **_raised_peaks(figures, average),
                **(self.devices.figures(finished) if self.devices else {}),
                "cpupercent": self.average.percent,
                "usage_cpus": 0.0 if finished else reading.figures.get("usage_cpus"),
                "average_cpus": average,
                "efficiency": CpuUse.of(reading.cput, allocation.ncpus, walltime).efficiency,
                "violations": self.violations,
                "final": closed_by is not None,
                "exact": self._is_exact(reading, closed_by) if finished else None,
                "closed_by": closed_by,
                **(self.ending.fields() if self.ending and finished else {}),
            }
        )

    def measured_figures(self, reading: Reading) -> dict[str, Any]:
        """Return the figures that a profile may keep, without the cost of a whole Run."""
        figures: dict[str, Any] = self._sampled_figures(reading)
        for source in self.devices, self.programs:
            figures = figures | source.figures() if source else figures
        return figures

    def _sampled_figures(self, reading: Reading) -> dict[str, int | float]:
        return reading.figures | self.peaks(reading) if self.earlier_peaks else reading.figures

    def peaks(self, reading: Reading) -> dict[str, int | float]:
        """Each peak over the run's whole life, across restarts of the agent."""
        earlier, latest = self.earlier_peaks, reading.figures
        return earlier | {
            name: max(latest[name], earlier.get(name, 0)) for name in PEAKS if name in latest
        }

    def _is_exact(self, reading: Reading, closed_by: Closure | None) -> bool:
        # A cgroup seen only before its first process may have had a whole life after that.
        watched_to_the_end = closed_by in (None, "removal")
        return watched_to_the_end and reading.read_while_empty and self.has_run


_NOT_IN_A_RUN = frozenset(PageCache.model_fields)
_ALL_FIELDS = attrgetter(*TrackedRun.__slots__)


def _raised_peaks(figures: dict[str, int | float], average: float | None) -> dict[str, int | float]:
    """Raises a peak to a figure that proves it too low: the average, or the highest sample."""
    raised = {}
    if average is not None and average > figures.get("peak_cpus", average):
        raised["peak_cpus"] = average
    sampled = figures.get("memory_sampled_peak_bytes", 0)
    if sampled > figures.get("memory_peak_bytes", sampled):
        raised["memory_peak_bytes"] = sampled
    return raised


def _count(claimed: str | None) -> int | None:
    return int(claimed) if claimed and claimed.isdecimal() and len(claimed) < 8 else None


def _label(registered: str | None, claimed: str | None) -> tuple[str | None, LabelSource | None]:
    if registered:
        return registered, "registered"
    return claimed, "environment" if claimed else None
