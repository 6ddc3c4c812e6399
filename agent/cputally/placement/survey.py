"""Builds the node's view from its hardware, its load and its jobs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cputally.config.node import Node
from cputally.host.numa import NumaNode
from cputally.model.machine import Machine
from cputally.model.run import Run
from cputally.placement.allotment import Allotment
from cputally.placement.placer import Place, Placer, rounded
from cputally.placement.view import Amount, NodeJob, NodeState, NodeView, Overlap, Resource, Vnode
from cputally.util.cpulist import format_cpu_list, parse_cpu_list
from cputally.util.units import parse_size

# These are followed as jobs are, but no scheduler gave them anything.
NOT_JOBS = frozenset({"sessions", "containers", "services"})
OVERRUN = 120.0  # a job this far past its limit has had it extended, which no node is told


class Load(NamedTuple):
    """The host over the latest window."""

    numa: Sequence[NumaNode]
    busy: Mapping[int, float] | None = None  # by CPU, from 0 to 1
    jobs_cpus: float | None = None


def busy_between(
    before: Mapping[int, float], after: Mapping[int, float], seconds: float
) -> dict[int, float]:
    both = before.keys() & after.keys()
    return {cpu: max(after[cpu] - before[cpu], 0) / seconds for cpu in both}


def survey(
    machine: Machine,
    settings: Node,
    load: Load,
    free_space: Callable[[str], int | str],
    runs: Sequence[Run] | None,
    placer: Placer | None = None,
) -> NodeView:
    """`jobs` is None if no agent could be asked."""
    known = runs is not None
    resources = [_resource(name, settings, free_space) for name in settings.resources]
    live = [run for run in runs or () if run.state != "finished" and run.scheduler not in NOT_JOBS]
    allotment, places = (placer or Placer()).place(machine, load.numa, settings, live)
    placed = [_node_job(live[place.position], place) for place in places]
    for resource in resources if known else ():
        held = (run.holds.get(allotment.host, {}).get(resource.name, 0) for run in placed)
        resource.assigned = sum(held)
    vnodes = [
        _vnode(name, node, allotment, load, known)
        for name, node in zip(allotment.vnodes, load.numa, strict=True)
    ]
    ncpus = sum(vnode.ncpus for vnode in vnodes)
    assigned = rounded(sum(vnode.ncpus_assigned or 0 for vnode in vnodes)) if known else None
    outside = None
    if load.busy is not None and load.jobs_cpus is not None:
        outside = max(sum(load.busy.values()) - load.jobs_cpus, 0.0)
    return NodeView(
        host=allotment.host,
        state=_state(ncpus, assigned),
        cores=sum(vnode.cores for vnode in vnodes),
        threads=sum(vnode.threads for vnode in vnodes),
        ncpus_are_cores=settings.ncpus_are_cores,
        ncpus=ncpus,
        ncpus_assigned=assigned,
        idle_cpus=sum(run.idle_cpus or 0.0 for run in placed) if known else None,
        outside_jobs_cpus=outside,
        vnodes=vnodes,
        resources=resources,
        jobs=placed if known else None,
        overlaps=_overlaps(placed) if known else None,
    )


def _state(ncpus: int, assigned: Amount | None) -> NodeState:
    if assigned is None:
        return "state-unknown"
    return "job-exclusive" if 0 < ncpus <= assigned else "free"


def _resource(name: str, settings: Node, free_space: Callable[[str], int | str]) -> Resource:
    value = settings.resources[name]
    if not isinstance(value, str):
        return Resource(name, False, value)
    if name not in settings.paths:
        return Resource(name, True, parse_size(value))
    if isinstance(answer := free_space(value), str):
        return Resource(name, True, None, path=value, problem=answer)
    return Resource(name, True, answer, path=value)


def _node_job(run: Run, place: Place) -> NodeJob:
    # A GPU job's CPUs often wait for its GPUs, and are not wasted.
    can_idle = place.ncpus and run.usage_cpus is not None and not place.has_gpus
    return NodeJob(
        scheduler=run.scheduler,
        jobid=run.jobid,
        run=run.run,
        user=run.user,
        state=run.state,
        ncpus=None if run.ncpus is None else place.ncpus,
        cpuset=run.cpuset,
        gpus=run.gpus,
        usage_cpus=run.usage_cpus,
        idle_cpus=max(place.ncpus - (run.usage_cpus or 0), 0.0) if can_idle else None,
        seconds_left=_seconds_left(run),
        exec_vnode=place.exec_vnode,
        placed_by=place.placed_by,
        holds=place.holds,
    )


def _seconds_left(run: Run) -> float | None:
    if not run.walltime_limit:
        return None
    left = run.walltime_limit - (run.walltime or 0)
    return max(left, 0.0) if left > -OVERRUN else None


def _vnode(name: str, node: NumaNode, allotment: Allotment, load: Load, jobs_known: bool) -> Vnode:
    ncpus, busy = allotment.ncpus[name], load.busy
    assigned = rounded(ncpus - allotment.ncpus_left[name]) if jobs_known else None
    all_pinned = jobs_known and name not in allotment.with_unpinned
    return Vnode(
        name=name,
        numa=node.number,
        state=_state(ncpus, assigned),
        cpuset=format_cpu_list(node.cpus),
        cores=len(allotment.cores(node.cpus)),
        threads=len(node.cpus),
        ncpus=ncpus,
        ncpus_assigned=assigned,
        free_cpuset=format_cpu_list(allotment.unheld(node.cpus)) if all_pinned else None,
        used_cpus=None if busy is None else sum(busy.get(cpu, 0.0) for cpu in node.cpus),
        mem_bytes=node.memory,
        mem_assigned_bytes=int(node.memory - allotment.memory_left[name]) if jobs_known else None,
        mem_used_bytes=node.memory_used,
    )


def _overlaps(jobs: Sequence[NodeJob]) -> list[Overlap]:
    """Goes by distinct cpusets, for a thousand jobs may share one."""
    jobs_on: dict[str, list[NodeJob]] = defaultdict(list)
    for job in jobs:
        if job.cpuset:
            jobs_on[job.cpuset].append(job)
    cpusets_with: dict[int, list[str]] = defaultdict(list)
    for cpuset in jobs_on:
        for cpu in parse_cpu_list(cpuset):
            cpusets_with[cpu].append(cpuset)
    cpus_of: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for cpu, cpusets in sorted(cpusets_with.items()):
        cpus_of[tuple(cpusets)].append(cpu)
    overlaps = []
    for sharing, cpus in cpus_of.items():
        holders = [job for cpuset in sharing for job in jobs_on[cpuset]]
        if len(holders) > 1:
            running = sum(job.state == "running" for job in holders)
            overlaps.append(Overlap(format_cpu_list(cpus), [j.jobid for j in holders], running))
    return overlaps
