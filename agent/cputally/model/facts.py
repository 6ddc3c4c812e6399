"""What is known of one start of a job, whichever source it came from. Answers are made of this.

`cputally finish` uses it, so it avoids pydantic.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cputally.model.gpu_count import count_gpus
from cputally.model.job_id import owners_id
from cputally.model.outcome import Outcome

# Hosts can disagree, and the one on which the job went wrong knows best.
TELLING_FIRST: tuple[Outcome, ...] = (
    "node_failure",
    "preempted",
    "requeued",
    "timeout",
    "killed_by_policy",
    "out_of_memory",
    "cancelled",
    "failed",
    "completed",
)


class Breach(NamedTuple):
    """A limit that the job went over, by cputally's rules or the scheduler's."""

    rule: str  # cpuburst, cpuaverage, ncpus (either of those), mem, vmem, cput, walltime, gpuidle
    action: str  # as in a Violation; or "logged", if the text does not prove a kill
    message: str = ""
    measured: float | None = None  # in CPUs, bytes or seconds
    requested: float | None = None  # what the scheduler held it against
    arithmetic: str | None = None  # only cputally's own verdicts have these three
    elapsed_seconds: float | None = None
    detail: str | None = None

    @property
    def is_about_cpus(self) -> bool:
        return self.rule in ("cpuburst", "cpuaverage", "ncpus")


class HostUse(NamedTuple):
    host: str
    ncpus: float
    average_cpus: float


@dataclass
class JobFacts:
    """None is unknown. Amounts are those of all the hosts that the source knows."""

    jobid: str | None = None  # as its owner knows it
    scheduler: str | None = None
    state: str | None = None  # queued, running, suspended or finished
    outcome: Outcome | None = None
    exit_status: int | None = None
    run_count: int = 1
    name: str | None = None
    user: str | None = None
    account: str | None = None
    queue: str | None = None
    submitted: float | None = None
    start: float | None = None
    end: float | None = None

    ncpus: float | None = None
    threads: float | None = None  # the hardware threads that ncpus stands for
    host_count: int | None = None
    task_count: int | None = None
    gpu_count: int | None = None
    select: str | None = None  # PBS's select, or Torque's nodes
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
    oom_kills: int | None = None
    gpu_measured: float | None = None  # these three are GPU-seconds
    gpu_busy: float | None = None
    gpu_shared: float | None = None
    gpus_used: int | None = None
    gpu_memory_peak: int | None = None
    energy: int | None = None
    disk_read: int | None = None
    disk_written: int | None = None
    breaches: list[Breach] = field(default_factory=list)
    hosts: list[HostUse] = field(default_factory=list)
    # What the source itself cannot tell, as sentences.
    doubts: list[str] = field(default_factory=list)

    @property
    def average_cpus(self) -> float | None:
        return self.cput / self.walltime if self.walltime and self.cput is not None else None

    @property
    def gpu_utilization(self) -> float | None:
        return (self.gpu_busy or 0) / self.gpu_measured if self.gpu_measured else None

    @property
    def has_several_hosts(self) -> bool:
        return (self.host_count or 1) > 1

    @property
    def covers_every_host(self) -> bool:
        """A scheduler's figures do. One node's ledger has only its own share."""
        return len(self.hosts) in (0, self.host_count or 1)

    @property
    def kill(self) -> Breach | None:
        return next((each for each in reversed(self.breaches) if each.action == "kill"), None)

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], run_count: int = 1) -> "JobFacts":
        """From the runs of one start, each as a Job's fields. Most jobs have just one."""
        latest = list({record["host"]: record for record in records}.values())

        def known(name: str, among: Iterable[Mapping[str, Any]] = records) -> list[Any]:
            return [record[name] for record in among if record.get(name) is not None]

        def first(name: str) -> Any:
            return next(iter(known(name)), None)

        def combine(how: Callable[[list[Any]], Any], name: str) -> Any:
            return how(values) if (values := known(name)) else None

        def of_every_host(name: str) -> Any:
            return sum(values) if len(values := known(name, latest)) == len(latest) else None

        states = known("state")
        state = next(each for each in ("running", "suspended", "finished") if each in states)
        outcome = next((each for each in TELLING_FIRST if each in known("outcome")), None)
        gpus = sum(count_gpus(each.get("gpus", ()), each.get("exec_vnode")) for each in latest)
        return cls(
            jobid=owners_id(first("scheduler"), first("jobid"), first("array_id")),
            scheduler=first("scheduler"),
            state=state,
            outcome=outcome if state == "finished" else None,
            exit_status=combine(max, "exit_status"),
            run_count=run_count,
            name=first("name"),
            user=first("user"),
            account=first("account"),
            queue=first("queue"),
            start=combine(min, "start"),
            end=combine(max, "end") if state == "finished" else None,
            ncpus=of_every_host("ncpus"),
            threads=of_every_host("threads"),
            host_count=max([len(latest), *known("host_count")]),
            task_count=first("task_count") or 1,
            gpu_count=gpus,
            select=first("select"),
            memory_limit=of_every_host("mem_request_bytes") or of_every_host("memory_limit_bytes"),
            walltime_limit=combine(max, "walltime_limit"),
            cput_limit=first("cput_limit"),
            cput=combine(sum, "cput"),
            cput_is_lower_bound=False in known("exact"),
            walltime=combine(max, "walltime"),
            walltime_is_lower_bound=any(known("start_estimated") + known("end_estimated")),
            cpupercent=of_every_host("cpupercent"),
            peak_cpus=of_every_host("peak_cpus"),
            waiting=combine(max, "waiting"),
            throttled=combine(max, "throttled"),
            memory_peak=of_every_host("memory_peak_bytes"),
            memory_seen=of_every_host("memory_sampled_peak_bytes"),
            memory_resident_seen=of_every_host("memory_resident_peak_bytes"),
            oom_kills=combine(sum, "oom_kills"),
            gpu_measured=combine(sum, "gpu_measured_seconds"),
            gpu_busy=combine(sum, "gpu_busy_seconds"),
            gpu_shared=combine(sum, "gpu_shared_seconds"),
            gpus_used=of_every_host("gpus_used"),
            gpu_memory_peak=of_every_host("gpu_memory_peak_bytes"),
            energy=of_every_host("energy_joules"),
            disk_read=of_every_host("io_read_bytes"),
            disk_written=of_every_host("io_write_bytes"),
            breaches=[_breach(each) for violations in known("violations") for each in violations],
            hosts=[
                HostUse(each["host"], each["ncpus"], each["cput"] / each["walltime"])
                for each in latest
                if each.get("ncpus") and each.get("walltime") and each.get("cput") is not None
            ],
        )


def _breach(violation: Mapping[str, Any]) -> Breach:
    if not violation["message"]:  # Prometheus knows only the rule and the action
        return Breach(violation["rule"], violation["action"])
    return Breach(**{name: violation[name] for name in Breach._fields if name in violation})
