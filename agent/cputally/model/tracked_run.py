"""One run's state, which must outlive a restart of the agent, and how it becomes a Run."""

import re
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, cast

from cputally.model.attempt import memory_asked_for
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
        self, reading: Reading, now: float, empty_after: float, closed_by: Closure | None = None
    ) -> Run:
        if closed_by and reading.cput is None:  # gone before its first read: a lower bound
            zero = reading.figures | {"cput": 0.0}
            reading = replace(reading, figures=zero, read_while_empty=False)
        state = "finished" if closed_by else self.state(now, empty_after)
        fields, finished = self._exported_fields(reading, now, state), state == "finished"
        registered, variables, walltime = self.registration, self.variables, fields["walltime"]
        cput, needed = reading.cput or 0.0, memory_needed(fields, walltime)
        for name in _NOT_IN_A_RUN:
            fields.pop(name, None)
        fields |= {
            "key": self.key,
            "host": self.host,
            "cgroup": self.cgroup,
            "group": registered.group or self.group,
            "account_source": _source(registered.account, fields["account"]),
            "queue_source": _source(registered.queue, fields["queue"]),
            "name": registered.name or variables.get("name"),
            "threads": self.allocation.threads,
            "select": registered.select,
            "host_count": registered.hosts or _count(variables.get("hosts")),
            "task_count": _count(variables.get("tasks")),
            "cpus_per_task": _count(variables.get("cpus_per_task")),
            "request_flags": [name for name in variables if name.startswith("--")],
            "cput_limit": registered.cput,
            "start_estimated": self.start_estimated,
            "end_estimated": self.end_estimated,
            "suspended": self.clock.suspended(now),
            "memory_needed_bytes": needed,
            "efficiency": CpuUse.of(reading.cput, self.allocation.ncpus, walltime).efficiency,
            "io_waiting": self.programs and self.programs.io_waiting,
            "steps": self.steps.listed(cput, needed, finished) if self.steps else (),
            "programs": self.programs.programs_at(walltime, cput) if self.programs else (),
            "final": closed_by is not None,
            "closed_by": closed_by,
        }
        if finished:
            fields["end"] = self.clock.until(now) + self.date_offset
            fields |= {"usage_cpus": 0.0, "exact": self._is_exact(reading, closed_by)}
            fields |= self.ending.fields() if self.ending else {}
        return Run.from_fields(fields)

    def for_a_scrape(self, reading: Reading, now: float, empty_after: float) -> Run:
        """Return what the metrics and the node's view read of it. That costs a quarter of a Run."""
        state = self.state(now, empty_after)
        if state == "finished" or (self.devices and self.devices.gpus):  # these have more series
            return self.job(reading, now, empty_after)
        exported = _Exported()
        exported.__dict__ = self._exported_fields(reading, now, state)
        return cast("Run", exported)

    def _exported_fields(self, reading: Reading, now: float, state: State) -> dict[str, Any]:
        registered, walltime, cput = self.registration, self.clock.walltime(now), reading.cput
        average = cput / walltime if walltime and cput is not None else None
        fields: dict[str, Any] = {
            "jobid": self.jobid,
            "run": self.number,
            "scheduler": self.scheduler,
            "state": state,
            "user": self.owner,
            "uid": self.uid,
            "account": registered.account or self.variables.get("account"),
            "queue": registered.queue or self.variables.get("queue"),
            "array_id": self._array_id(),
            "ncpus": self.allocation.ncpus,
            "ncpus_source": self.allocation.source,
            "cpuset": self.cpuset,
            "gpus": registered.gpus,
            "exec_vnode": registered.exec_vnode,
            "mem_request_bytes": registered.mem,
        }
        fields["walltime_limit"], fields["violations"] = registered.walltime, self.violations
        fields["start"], fields["walltime"] = self.clock.started + self.date_offset, walltime
        fields["cpupercent"], fields["average_cpus"] = self.average.percent, average
        fields |= self.measured_figures(reading, state == "finished")
        _raise_peaks(fields, average)
        return fields

    def measured_figures(self, reading: Reading, is_finished: bool = False) -> dict[str, Any]:
        """Return the figures of the sampler, the devices and /proc, without the cost of a Run."""
        figures: dict[str, Any] = reading.figures
        if self.earlier_peaks:
            figures = figures | self.peaks(reading)
        if self.devices:
            figures = figures | self.devices.figures(is_finished)
        if (use := self.programs) and use.read is not None:
            figures = figures | {"syscall_read_bytes": use.read, "syscall_write_bytes": use.written}
        return figures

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


class _Exported:
    """Stands for an unfinished Run in a scrape. It has only TrackedRun._exported_fields."""

    gpu_devices = ()

    @property
    def memory_asked_for(self) -> int | None:
        return memory_asked_for(vars(self))

    def as_listed(self) -> "_Exported":
        return self  # no output that is made from it names a program


for _figure in FIGURES:
    if _figure.source or _figure.metric:
        setattr(_Exported, _figure.name, None)


def _raise_peaks(figures: dict[str, Any], average: float | None) -> None:
    """Raise a peak to a figure that proves it too low: the average, or the highest sample."""
    if average is not None and average > figures.get("peak_cpus", average):
        figures["peak_cpus"] = average
    sampled = figures.get("memory_sampled_peak_bytes", 0)
    if sampled > figures.get("memory_peak_bytes", sampled):
        figures["memory_peak_bytes"] = sampled


def _count(claimed: str | None) -> int | None:
    return int(claimed) if claimed and claimed.isdecimal() and len(claimed) < 8 else None


def _source(registered: str | None, label: str | None) -> LabelSource | None:
    if registered:
        return "registered"
    return "environment" if label else None
