"""A run: one attempt of a job on one host, as the API, the metrics and the records have it."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, TypeAdapter, field_validator

from cputally.model.attempt import memory_asked_for
from cputally.model.cpu_allocation import NcpusSource
from cputally.model.device_use import JobGpu
from cputally.model.efficiency import CpuUse
from cputally.model.outcome import Outcome, decide_outcome
from cputally.model.resources.cpu import Cpu
from cputally.model.resources.declaration import Counter, Gauge, Resource, figures_of
from cputally.model.resources.energy import Energy
from cputally.model.resources.gpu import Gpu
from cputally.model.resources.io import Io
from cputally.model.resources.memory import Memory
from cputally.model.steps import Program, Step, check_parts

Rule = Literal["cpuburst", "cpuaverage", "mem", "cput", "walltime", "gpuidle"]
Action = Literal["warn", "throttle", "kill", "impossible"]
State = Literal["running", "suspended", "finished"]
LabelSource = Literal["registered", "environment"]
Closure = Literal["removal", "downtime", "reboot"]

RULES: tuple[Rule, ...] = get_args(Rule)
CPU_RULES: tuple[Rule, ...] = ("cpuburst", "cpuaverage")
ACTIONS: tuple[Action, ...] = get_args(Action)


class Verdict(BaseModel):
    """A broken rule. `measured` and `limit` are in CPUs, bytes or seconds."""

    model_config = ConfigDict(frozen=True, extra="allow")

    rule: Rule
    message: str
    measured: float
    limit: float
    arithmetic: str


class Violation(Verdict):
    """A verdict, and what was done about it."""

    action: Action
    elapsed_seconds: float
    detail: str | None = None
    program: str | None = None  # the busiest at the time, or the largest


class _Description(BaseModel):
    """Which run it is, whose it is, what it asked for, and when it ran."""

    model_config = ConfigDict(defer_build=True)

    key: str
    jobid: str
    run: int
    scheduler: str
    host: str
    state: State
    cgroup: str | None = None

    user: str | None = None
    uid: int | None = None
    group: str | None = None
    account: str | None = None
    account_source: LabelSource | None = None
    queue: str | None = None
    queue_source: LabelSource | None = None
    name: str | None = None
    array_id: str | None = None

    ncpus: int | float | None = None
    ncpus_source: NcpusSource | None = None
    threads: int | float | None = None
    cpuset: str | None = None
    gpus: tuple[str, ...] = ()
    exec_vnode: str | None = None
    select: str | None = None
    host_count: int | None = None
    task_count: int | None = None
    cpus_per_task: int | None = None
    request_flags: tuple[str, ...] = ()  # as in Attempt
    mem_request_bytes: int | None = None
    cput_limit: float | None = None
    walltime_limit: float | None = None

    start: float | None = None
    start_estimated: bool = False
    end: float | None = None
    end_estimated: bool = False
    walltime: float | None = None
    suspended: float | None = None


# pydantic lists the fields of the last base first.
class Run(Io, Energy, Gpu, Memory, Cpu, _Description):
    """One cgroup's life. Times are seconds, dates are epoch seconds, and None is unknown.

    Fields from a newer version are kept, so that a record passes through an older one whole.
    """

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=False)

    gpu_devices: tuple[JobGpu, ...] = ()
    violations: tuple[Violation, ...] = ()
    final: bool = False
    exact: bool | None = None
    closed_by: Closure | None = None
    exit_status: int | None = None
    outcome: Outcome | None = None
    reported_outcome: Outcome | None = None
    steps: tuple[Step, ...] = ()
    programs: tuple[Program, ...] = ()

    _parts_are_possible = field_validator("steps", "programs")(check_parts)

    def model_post_init(self, context: object) -> None:
        """Work out a finished run's outcome, which a record of format 1 does not have."""
        if self.state == "finished" and self.outcome is None:
            outcome = decide_outcome(self.reported_outcome, self.killed_under, self.oom_kills)
            self.__dict__["outcome"] = outcome

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Run":
        run = cls.model_validate(fields)
        # pydantic gives each instance a set of the names that were given, which is half of its
        # memory. A list of jobs holds a Run for every run at once, so they share one set.
        object.__setattr__(run, "__pydantic_fields_set__", _ALL_FIELDS)
        return run

    @property
    def memory_asked_for(self) -> int | None:
        return memory_asked_for(vars(self))

    @property
    def killed_under(self) -> Rule | None:
        return next((each.rule for each in self.violations[::-1] if each.action == "kill"), None)

    @property
    def cpu_use(self) -> CpuUse:
        return CpuUse.of(self.cput, self.ncpus, self.walltime)

    def as_listed(self) -> "Run":
        """Return it as other users may see it: with no program's name."""
        if not self.programs and not any(each.program for each in self.violations):
            return self
        violations = tuple(each.model_copy(update={"program": None}) for each in self.violations)
        return self.model_copy(update={"programs": (), "violations": violations})

    def ended_unseen(self, end: float) -> dict[str, Any]:
        """Return the fields that close it as it was last seen."""
        outcome = decide_outcome(self.reported_outcome, self.killed_under, self.oom_kills)
        ended = {"state": "finished", "outcome": outcome, "end": end}
        return ended | {"end_estimated": True, "exact": False}

    def compact(self) -> bytes:
        """Return JSON without the defaults, which validation puts back."""
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True)


_ALL_FIELDS = set(Run.model_fields)
RUN_LIST = TypeAdapter(list[Run])
FIGURES = figures_of(base for base in reversed(Run.__bases__) if issubclass(base, Resource))
COUNTERS = tuple(each.name for each in FIGURES if isinstance(each.metric, Counter))
# Many nodes have none of these, and their outputs do not mention them.
DEVICE_FIGURES = frozenset(
    {*Gpu.model_fields, *Energy.model_fields, "io_read_bytes", "io_write_bytes"}
)
# Each field that is exported as a number, and its metric.
JOB_METRICS = {
    "start": Gauge("start_time_seconds", "When the run began, in seconds since the epoch."),
    "walltime": Gauge("walltime_seconds", "Time since the run began, less time suspended."),
    "ncpus": Gauge("ncpus", "This host's share of the job's CPUs."),
} | {figure.name: figure.metric for figure in FIGURES if figure.metric}
# What advice needs. Only a finished run has these series, which keeps a running one's few.
FINISHED_JOB_METRICS = {
    "exit_status": Gauge("exit_status", "Its exit status; 128 + N if signal N ended it."),
    "walltime_limit": Gauge("walltime_limit_seconds", "The time that it asked for."),
    "mem_request_bytes": Gauge("memory_request_bytes", "The memory that it asked for here."),
    "memory_needed_bytes": Gauge("memory_needed_bytes", "Its peak, less cache it had no need of."),
    "memory_stalled": Gauge("memory_stalled_seconds", "Time in which it waited for memory."),
    "threads": Gauge("threads", "The hardware threads that its ncpus stand for."),
    "host_count": Gauge("hosts", "How many hosts the whole job has."),
    "task_count": Gauge("tasks", "How many tasks the whole job asked for."),
}
