"""One run's account: all that must outlive a restart, and how it becomes a Job."""

import math
import re
from dataclasses import dataclass, field
from typing import TypeVar

from cputally.model.cpu_allocation import CpuAllocation
from cputally.model.cpupercent import MovingAverage
from cputally.model.job import Action, Closure, Job, LabelSource, Rule, State, Violation
from cputally.model.reading import Reading
from cputally.model.registration import Registration
from cputally.model.wallclock import WallClock

UNREGISTERED = Registration(jobid="")
Figure = TypeVar("Figure", int, float)


@dataclass(slots=True)
class Run:
    """Checkpoints store these fields by name, so a change here is a change of ledger format."""

    key: str
    host: str
    boot_id: str
    inode: int
    cgroup: str
    scheduler: str
    jobid: str
    clock: WallClock
    date_offset: float  # epoch minus monotonic time at first sight; a stepped date moves nothing
    number: int = 0
    start_estimated: bool = False
    end_estimated: bool = False
    unwatched: float = 0.0  # walltime that no agent saw, which may hide a suspension
    has_run: bool = False  # its cgroup was seen with a process, or with cput
    average: MovingAverage = field(default_factory=MovingAverage)
    share: CpuAllocation = field(default_factory=CpuAllocation)
    cpuset: str | None = None
    uid: int | None = None
    user: str | None = None
    group: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # untrusted: shown, never judged by
    registration: Registration = UNREGISTERED
    violations: tuple[Violation, ...] = ()
    earlier_peak_cpus: float | None = None  # these two are from before the agent's restart
    earlier_resident_peak: int | None = None

    def state(self, now: float, empty_after: float) -> State:
        clock = self.clock
        if clock.emptied is not None and now - clock.emptied >= empty_after:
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

    def _array_id(self) -> str | None:
        if self.registration.array_id:
            return self.registration.array_id
        if "array_job" in self.variables and "array_index" in self.variables:
            return f"{self.variables['array_job']}_{self.variables['array_index']}"
        subjob = re.match(r"\d+\[\d+\]", self.jobid) if "[" in self.jobid else None
        return subjob[0] if subjob else None

    def job(
        self, reading: Reading, now: float, empty_after: float, closed_by: Closure | None = None
    ) -> Job:
        if closed_by and reading.cput is None:  # gone before its first read: a lower bound
            reading = reading._replace(cput=0.0, read_while_empty=False)
        clock, share, registered = self.clock, self.share, self.registration
        state = "finished" if closed_by else self.state(now, empty_after)
        finished = state == "finished"
        until, suspended = clock.until(now), clock.suspended(now)
        walltime = clock.walltime(now) if suspended else until - clock.started
        average = reading.cput / walltime if walltime and reading.cput is not None else None
        peak_cpus, resident_peak = self.peaks(reading)
        account, account_source = _label(registered.account, self.variables.get("account"))
        queue, queue_source = _label(registered.queue, self.variables.get("queue"))
        return Job.model_validate(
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
                "ncpus": share.ncpus,
                "ncpus_source": share.source,
                "threads": share.threads,
                "cpuset": self.cpuset,
                "gpus": registered.gpus,
                "exec_vnode": registered.exec_vnode,
                "mem_request_bytes": registered.mem,
                "cput_limit": registered.cput,
                "walltime_limit": registered.walltime,
                "start": clock.started + self.date_offset,
                "start_estimated": self.start_estimated,
                "end": until + self.date_offset if finished else None,
                "end_estimated": self.end_estimated,
                "walltime": walltime,
                "suspended": suspended,
                "cput": reading.cput,
                "cput_user": reading.user,
                "cput_system": reading.system,
                "throttled": reading.throttled,
                "waiting": reading.waiting,
                "cpupercent": self.average.percent,
                "usage_cpus": 0.0 if finished else reading.usage_cpus,
                "peak_cpus": peak_cpus,
                "average_cpus": average,
                "efficiency": self._efficiency(average),
                "memory_bytes": reading.memory,
                "memory_peak_bytes": reading.memory_peak,
                "memory_limit_bytes": reading.memory_limit,
                "memory_resident_bytes": reading.resident,
                "memory_resident_peak_bytes": resident_peak,
                "memory_anon_bytes": reading.anon,
                "memory_cache_bytes": reading.cache,
                "memory_shmem_bytes": reading.shmem,
                "memory_swap_cached_bytes": reading.swap_cached,
                "oom_kills": reading.oom_kills,
                "violations": self.violations,
                "final": closed_by is not None,
                "exact": self._is_exact(reading, closed_by) if finished else None,
                "closed_by": closed_by,
            }
        )

    def peaks(self, reading: Reading) -> tuple[float | None, int | None]:
        """Of CPU usage and resident memory, across restarts of the agent."""
        return (
            _highest(reading.peak_cpus, self.earlier_peak_cpus),
            _highest(reading.resident_peak, self.earlier_resident_peak),
        )

    def _efficiency(self, average: float | None) -> float | None:
        return average / self.share.ncpus if self.share.ncpus and average is not None else None

    def _is_exact(self, reading: Reading, closed_by: Closure | None) -> bool:
        # A cgroup seen only before its first process may have had a whole life after that.
        watched_to_the_end = closed_by in (None, "removal")
        return watched_to_the_end and reading.read_while_empty and self.has_run


def _label(registered: str | None, claimed: str | None) -> tuple[str | None, LabelSource | None]:
    if registered:
        return registered, "registered"
    return claimed, "environment" if claimed else None


def _highest(first: Figure | None, second: Figure | None) -> Figure | None:
    return first if second is None else second if first is None else max(first, second)


@dataclass(slots=True)
class Checkpoint:
    run: Run
    reading: Reading
    at: float
    parent_inode: int

    def job(self) -> Job:
        return self.run.job(self.reading, self.at, empty_after=math.inf)
