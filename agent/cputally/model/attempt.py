"""An attempt: one start of a job, whichever source tells of it. Answers are made from one.

`cputally finish` uses it, so it avoids pydantic.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from cputally.model.efficiency import CpuUse, ratio
from cputally.model.gpu_count import count_gpus
from cputally.model.job_id import owners_id
from cputally.model.outcome import Outcome
from cputally.model.steps import Program, Step

if TYPE_CHECKING:
    from cputally.model.run import Run


class Breach(NamedTuple):
    """A limit that the job went over, by cputally's rules or the scheduler's."""

    rule: str  # cpuburst, cpuaverage, ncpus (either of those), mem, vmem, cput, walltime, gpuidle
    action: str  # as in a Violation; or "logged", if the text does not prove a kill
    message: str = ""
    measured: float | None = None  # in CPUs, bytes or seconds
    requested: float | None = None  # what the scheduler held it against
    arithmetic: str | None = None  # only cputally's own verdicts have these four
    elapsed_seconds: float | None = None
    detail: str | None = None
    program: str | None = None

    @property
    def is_about_cpus(self) -> bool:
        return self.rule in ("cpuburst", "cpuaverage", "ncpus")


class HostUse(NamedTuple):
    host: str
    ncpus: float
    average_cpus: float


@dataclass
class Attempt:
    """None is unknown. Amounts are those of all the hosts that the source knows.

    One without runs is the scheduler's record, which the cluster's database stores by these names.
    """

    jobid: str | None = None  # as its owner knows it
    raw_id: str | None = None  # Slurm's plain number for it
    scheduler: str | None = None
    state: str | None = None  # queued, running, suspended or finished
    outcome: Outcome | None = None
    exit_status: int | None = None
    wait_reason: str | None = None  # in the scheduler's words
    wait_reason_is_old: bool = False  # sacct keeps the last but for Priority and Resources
    dependency: str | None = None
    expected_start: float | None = None  # the scheduler's own estimate
    request: str | None = None  # of a job that waits, as `node --fit` takes it
    refusal: str | None = None  # the words with which the scheduler would not take it
    run_count: int = 1
    was_resized: bool = False  # the job went on with another allocation, in the next attempt
    failed_step: str | None = None  # what happened to it, if the job went on: "step 0 failed"
    name: str | None = None
    workflow_rule: str | None = None  # Snakemake's, from the job's comment
    user: str | None = None
    account: str | None = None
    queue: str | None = None
    qos: str | None = None
    reservation: str | None = None
    submitted: float | None = None
    eligible: float | None = None  # since when nothing but a lack of room kept it waiting
    start: float | None = None
    end: float | None = None

    ncpus: float | None = None
    ncpus_requested: int | None = None  # if that is fewer, as Slurm gives whole cores
    threads: float | None = None  # the hardware threads that ncpus stands for
    host_count: int | None = None
    host_names: Sequence[str] = ()  # each may be a list in Slurm's notation, such as n[1-4]
    task_count: int | None = None
    gpu_count: int | None = None
    # How many it held of each type of GPU that is named. `shard` and `mps` are shares of one.
    gpu_types: Mapping[str, int] | None = None
    billing: float | None = None  # Slurm's weighted sum of what it held
    select: str | None = None  # PBS's select, or Torque's nodes
    request_flags: Sequence[str] = ()  # those of sbatch that it is known to have used, by name
    memory_limit: int | None = None
    walltime_limit: float | None = None
    cput_limit: float | None = None

    cput: float | None = None
    cput_is_lower_bound: bool = False
    walltime: float | None = None
    walltime_is_lower_bound: bool = False  # and so the average and the peak may be too high
    cpupercent: float | None = None
    peak_cpus: float | None = None
    waiting: float | None = None
    throttled: float | None = None
    memory_peak: int | None = None  # the kernel's own, so exact; with page cache
    memory_seen: int | None = None  # the highest sample, so a lower bound
    memory_seen_per_task: bool = False  # of the largest task only
    memory_resident_seen: int | None = None  # likewise, without page cache
    memory_needed: int | None = None  # the peak without the cache that it could have done without
    memory_stalled: float | None = None
    oom_kills: int | None = None
    gpu_measured: float | None = None  # these three are GPU-seconds
    gpu_busy: float | None = None
    gpu_shared: float | None = None
    gpus_used: int | None = None
    gpu_memory_peak: int | None = None
    energy: int | None = None
    disk_read: int | None = None
    disk_written: int | None = None
    syscall_read: int | None = None
    syscall_written: int | None = None
    io_waiting: float | None = None
    steps: tuple[Step, ...] = ()
    programs: tuple[Program, ...] = ()
    breaches: list[Breach] = field(default_factory=list)
    # What the source itself cannot tell, as sentences.
    doubts: list[str] = field(default_factory=list)

    # What `join` made it from.
    runs: "Sequence[Run]" = ()
    record: "Attempt | None" = None  # the scheduler's
    as_measured: "Attempt | None" = None  # by its runs alone, if it has both

    @property
    def average_cpus(self) -> float | None:
        return ratio(self.cput, self.walltime)

    @property
    def tasks(self) -> int:
        """Return how many processes it asked to have started, as for MPI."""
        chunks = re.findall(r"(?:^|\+)(?:(\d{1,9}):)?([^+]*)", self.select) if self.select else ()
        ranks = (
            int(number or 1) * int(found[1])
            for number, chunk in chunks
            if (found := re.search(r"\bmpiprocs=(\d{1,9})", chunk))
        )
        return max(self.task_count or 1, sum(ranks))

    @property
    def gpu_utilization(self) -> float | None:
        return ratio(self.gpu_busy or 0, self.gpu_measured)

    @property
    def cpu_use(self) -> CpuUse:
        """Return its use of the CPUs that it held, as far as that use is known."""
        is_whole = self.record and self.covers_every_host and all(run.exact for run in self.runs)
        if is_whole or not self.runs:
            return CpuUse.of(self.cput, self.ncpus, self.walltime)
        return CpuUse.total(run.cpu_use for run in self.runs)

    @property
    def hosts(self) -> list[HostUse]:
        """Return the CPUs that it had and used on each host, where both are known."""
        return [
            HostUse(run.host, run.ncpus, run.cput / run.walltime)
            for run in {run.host: run for run in self.runs}.values()
            if run.ncpus and run.walltime and run.cput is not None
        ]

    @property
    def has_several_hosts(self) -> bool:
        return (self.host_count or 1) > 1

    @property
    def covers_every_host(self) -> bool:
        """A scheduler's figures do. One node's ledger has only its own share."""
        return len(self.hosts) in (0, self.host_count or 1)

    @property
    def lacks_hosts(self) -> bool:
        """Tell whether it has ended, by the scheduler's word, on hosts that recorded nothing."""
        record = self.record
        if not (record and record.state == "finished" and (self.runs or self.cput is not None)):
            return False
        return (record.host_count or 1) > len({run.host for run in self.runs})

    def trusted(self, name: str) -> str | None:
        """Return its `account` or its `queue`, if root or the scheduler gave that."""
        if self.record and (given := getattr(self.record, name)):
            return str(given)
        for run in self.runs:
            if getattr(run, f"{name}_source") == "registered":
                return getattr(run, name) or None
        return None

    @property
    def kill(self) -> Breach | None:
        return next((each for each in reversed(self.breaches) if each.action == "kill"), None)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Attempt":
        """Make one from some of its fields, in a fraction of the time that setting all would take.

        The dictionary becomes its own. The other fields are found among the class's defaults.
        """
        attempt = cls.__new__(cls)
        attempt.__dict__ = fields
        fields.setdefault("breaches", [])
        fields.setdefault("doubts", [])
        return attempt

    def known(self) -> dict[str, Any]:
        """Return those fields of a scheduler's record that say something, always in one order."""
        own = vars(self)
        return {n: own[n] for n, unset in RECORD_DEFAULTS.items() if n in own and own[n] != unset}

    @classmethod
    def from_run_fields(cls, given: Mapping[str, Any]) -> "Attempt":
        """Make one from the fields of a run, or of several that were added up."""
        fields = dict(zip(RUN_FIELDS, _of_a_run(given), strict=True))
        fields.update(
            jobid=owners_id(given["scheduler"], given["jobid"], given["array_id"]),
            run_count=given["run"],
            host_count=given["host_count"] or 1,
            task_count=given["task_count"] or 1,
            ncpus_requested=_requested_cpus(given),
            gpu_count=count_gpus(given["gpus"], given["exec_vnode"]),
            memory_limit=memory_asked_for(given),
            cput_is_lower_bound=given["exact"] is False,
            walltime_is_lower_bound=given["start_estimated"] or given["end_estimated"],
            breaches=[_breach(dict(each)) for each in given["violations"]],
            steps=tuple(map(Step.of, given["steps"])),
            programs=tuple(map(Program.of, given["programs"])),
        )
        return cls.of(fields)

    def as_json(self) -> dict[str, Any]:
        """Return the fields of a scheduler's record."""
        known = {name: getattr(self, name) for name in RECORD_DEFAULTS}
        return known | {
            "steps": [each.as_json() for each in self.steps],
            "breaches": [each._asdict() for each in self.breaches],
        }

    @classmethod
    def from_json(cls, given: Mapping[str, Any]) -> "Attempt":
        record = cls.of({name: value for name, value in given.items() if name in RECORD_DEFAULTS})
        record.steps = tuple(map(Step.of, given.get("steps", ())))
        record.breaches = [Breach(**each) for each in given.get("breaches", ())]
        return record


GPU_SHARES = ("shard", "mps")
RECORD_DEFAULTS: dict[str, Any] = {
    each.name: [] if each.default is MISSING else each.default
    for each in fields(Attempt)
    if each.name not in ("runs", "record", "as_measured", "doubts", "programs")
}
_SAME_NAMES = """
    scheduler state outcome exit_status name user account queue start end ncpus threads select
    walltime_limit cput_limit cput walltime cpupercent peak_cpus waiting throttled oom_kills
    gpus_used memory_stalled request_flags io_waiting
"""
# The fields of an attempt that a run has too, each with its name there.
RUN_FIELDS = {name: name for name in _SAME_NAMES.split()} | {
    "memory_peak": "memory_peak_bytes",
    "memory_seen": "memory_sampled_peak_bytes",
    "memory_resident_seen": "memory_resident_peak_bytes",
    "memory_needed": "memory_needed_bytes",
    "gpu_measured": "gpu_measured_seconds",
    "gpu_busy": "gpu_busy_seconds",
    "gpu_shared": "gpu_shared_seconds",
    "gpu_memory_peak": "gpu_memory_peak_bytes",
    "energy": "energy_joules",
    "disk_read": "io_read_bytes",
    "disk_written": "io_write_bytes",
    "syscall_read": "syscall_read_bytes",
    "syscall_written": "syscall_write_bytes",
}
_of_a_run = itemgetter(*RUN_FIELDS.values())


def memory_asked_for(run: Mapping[str, Any]) -> int | None:
    """Return a run's registered memory, or else the lower of its cgroup's two limits."""
    limits = filter(None, (run.get("memory_high_bytes"), run.get("memory_limit_bytes")))
    asked: int | None = run["mem_request_bytes"] or min(limits, default=None)
    return asked


def _requested_cpus(run: Mapping[str, Any]) -> int | None:
    asked = (run["cpus_per_task"] or 0) * (run["task_count"] or 1)
    return asked if 0 < asked < (run["ncpus"] or 0) and (run["host_count"] or 1) == 1 else None


def _breach(violation: Mapping[str, Any]) -> Breach:
    if not violation["message"]:  # Prometheus knows only the rule and the action
        return Breach(violation["rule"], violation["action"])
    return Breach(**{name: violation[name] for name in Breach._fields if name in violation})
