"""A job on several hosts: each run's share, and their total."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

from cputally.model.facts import JobFacts
from cputally.model.job import Job
from cputally.model.outcome import Outcome

# stale: the host is not heard from. incomplete: the run's last counters were never seen.
Data = Literal["ok", "stale", "incomplete"]
RunState = Literal["running", "suspended", "finished", "unknown"]


@dataclass
class HostRun:
    host: str
    run: int
    state: RunState
    data: Data
    problem: str | None
    ncpus: int | float | None
    cput: float | None
    walltime: float | None
    start: float | None
    end: float | None
    memory_peak_bytes: int | None = None
    gpus: list[str] = field(default_factory=list)
    share: float | None = None  # of the job's cput
    efficiency: float | None = None
    outcome: Outcome | None = None
    oom_kills: int | None = None
    verdicts: list[str] = field(default_factory=list)  # each as rule:action

    @classmethod
    def of(cls, job: Job, state: RunState, data: Data, problem: str | None) -> "HostRun":
        shared = "host run ncpus cput walltime start end memory_peak_bytes outcome oom_kills"
        return cls(
            **{name: getattr(job, name) for name in shared.split()},
            state=state,
            data=data,
            problem=problem,
            gpus=list(job.gpus),
            verdicts=[f"{each.rule}:{each.action}" for each in job.violations],
        )


class Timed(Protocol):
    """A run on a host, with its times in any one unit."""

    @property
    def host(self) -> str: ...
    @property
    def state(self) -> str: ...
    @property
    def start(self) -> float | None: ...
    @property
    def end(self) -> float | None: ...
    @property
    def walltime(self) -> float | None: ...


AnyRun = TypeVar("AnyRun", bound=Timed)


@dataclass
class MultiHostJob:
    jobid: str
    scheduler: str
    cluster: str | None
    user: str | None
    account: str | None
    state: RunState
    complete: bool
    attempts: int
    cput: float
    walltime: float
    ncpus: int | float | None  # this and the imbalance are of the latest attempt
    efficiency: float | None
    imbalance: float | None
    busiest_host: str | None
    hosts: list[HostRun]
    warnings: list[str]


def _reach(run: Timed) -> float:
    if run.state in ("running", "suspended"):
        return math.inf
    return run.end or (run.start or 0) + (run.walltime or 0)


def attempts(runs: Sequence[AnyRun]) -> list[list[AnyRun]]:
    """Run numbers are each host's own, so runs that overlap in time are taken as one attempt."""
    groups: list[list[AnyRun]] = []
    reach = -math.inf
    reach_of: dict[str, float] = {}  # by host, in the latest attempt
    for run in sorted(runs, key=lambda run: run.start or 0):
        start = run.start or 0
        # Slurm may remove a host's cgroup between steps. Then, unlike after a requeue, another
        # host's run goes on through most of this one.
        middle = (start + _reach(run)) / 2
        is_again = run.host in reach_of and not any(
            until >= middle for host, until in reach_of.items() if host != run.host
        )
        if start > reach or is_again:
            groups.append([])
            reach_of.clear()
        groups[-1].append(run)
        reach_of[run.host] = _reach(run)
        reach = max(reach, _reach(run))
    return groups


def facts_of_each_start(runs: Sequence[Job]) -> list[JobFacts]:
    return [
        JobFacts.of_records([job.model_dump() for job in group], number)
        for number, group in enumerate(attempts(runs), 1)
    ]


def _ncpus_by_host(runs: Sequence[HostRun]) -> dict[str, int | float]:
    """0 is unknown. A host's later steps are not registered, so they may know less."""
    ncpus: dict[str, int | float] = {}
    for run in runs:
        ncpus[run.host] = max(ncpus.get(run.host, 0), run.ncpus or 0)
    return ncpus


def _imbalance(runs: Sequence[HostRun]) -> tuple[float | None, str | None]:
    """The busiest host's efficiency over that of all. Without ncpus, hosts count alike."""
    cput: dict[str, float] = defaultdict(float)
    walltime: dict[str, float] = defaultdict(float)
    for run in runs:
        if run.walltime and run.cput is not None:
            cput[run.host] += run.cput
            walltime[run.host] += run.walltime
    cpus = {host: cput[host] / walltime[host] for host in cput}
    ncpus = _ncpus_by_host(runs)
    sized = all(ncpus[host] for host in cpus)
    weights = {host: ncpus[host] if sized else 1 for host in cpus}
    if len(cpus) < 2 or not (overall := sum(cpus.values()) / sum(weights.values())):
        return None, None
    most, host = max((cpus[host] / weights[host], host) for host in cpus)
    return most / overall, host


def add_up(
    jobid: str,
    labels: dict[str, str],
    runs: Sequence[HostRun],
    warnings: list[str],
) -> MultiHostJob:
    cput = sum(run.cput or 0.0 for run in runs)
    used = allocated = 0.0
    for run in runs:
        run.share = run.cput / cput if cput and run.cput is not None else None
        if run.ncpus and run.walltime and run.cput is not None:
            run.efficiency = run.cput / (run.ncpus * run.walltime)
            used, allocated = used + run.cput, allocated + run.ncpus * run.walltime
    groups = attempts(runs)
    latest = groups[-1]
    states = {run.state for run in latest}
    by_rank: tuple[RunState, ...] = ("running", "suspended", "unknown", "finished")
    imbalance, busiest = _imbalance(latest)
    ncpus = _ncpus_by_host(latest).values()
    return MultiHostJob(
        jobid=jobid,
        scheduler=labels["scheduler"],
        cluster=labels.get("cluster") or None,
        user=labels.get("user") or None,
        account=labels.get("account") or None,
        state=next(state for state in by_rank if state in states),
        complete=not warnings and all(run.data == "ok" for run in runs),
        attempts=len(groups),
        cput=cput,
        walltime=sum(max(run.walltime or 0.0 for run in group) for group in groups),
        ncpus=sum(ncpus) if all(ncpus) else None,
        efficiency=used / allocated if allocated else None,
        imbalance=imbalance,
        busiest_host=busiest,
        hosts=[run for group in groups for run in sorted(group, key=lambda run: run.host)],
        warnings=warnings,
    )
