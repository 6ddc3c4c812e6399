"""A job on several hosts: each run's share, and their total."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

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


@dataclass
class Spread:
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


def attempts(runs: Sequence[HostRun]) -> list[list[HostRun]]:
    """Run numbers are each host's own, so runs that overlap in time are taken as one attempt."""
    groups: list[list[HostRun]] = []
    reach = -math.inf
    hosts: set[str] = set()
    for run in sorted(runs, key=lambda run: run.start or 0):
        start = run.start or 0
        if start > reach or run.host in hosts:
            groups.append([])
            hosts.clear()
        groups[-1].append(run)
        hosts.add(run.host)
        if run.state in ("running", "suspended"):
            reach = math.inf
        else:
            reach = max(reach, run.end or start + (run.walltime or 0))
    return groups


def _imbalance(runs: Sequence[HostRun]) -> tuple[float | None, str | None]:
    """The busiest host's efficiency over that of all. Without ncpus, hosts count alike."""
    timed = [
        (run, run.cput / run.walltime) for run in runs if run.walltime and run.cput is not None
    ]
    sized = all(run.ncpus for run, _ in timed)
    weights = [(run.ncpus or 1) if sized else 1 for run, _ in timed]
    if len(timed) < 2 or not (overall := sum(cpus for _, cpus in timed) / sum(weights)):
        return None, None
    most, host = max((cpus / n, run.host) for (run, cpus), n in zip(timed, weights, strict=True))
    return most / overall, host


def add_up(
    jobid: str,
    labels: dict[str, str],
    runs: Sequence[HostRun],
    warnings: list[str],
) -> Spread:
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
    return Spread(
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
        ncpus=sum(run.ncpus or 0 for run in latest) if all(run.ncpus for run in latest) else None,
        efficiency=used / allocated if allocated else None,
        imbalance=imbalance,
        busiest_host=busiest,
        hosts=[run for group in groups for run in sorted(group, key=lambda run: run.host)],
        warnings=warnings,
    )
