"""A node's vnodes and jobs, and the vnodes of a saved pbsnodes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, fields

from cputally.placement.cluster import Cluster
from cputally.placement.exec_vnode import format_amount
from cputally.placement.view import NodeJob, NodeView, Resource, Vnode
from cputally.report import output
from cputally.util.text import printable, shown
from cputally.util.units import format_hms, format_kb, format_number, format_size


def write_node(node: NodeView, form: str) -> None:
    if form == "json":
        output.write_json(asdict(node))
    elif form == "csv":
        output.write_csv([field.name for field in fields(Vnode)], map(asdict, node.vnodes))
    elif form == "pbs":
        _write_pbsnodes(node)
    else:
        _write_tables(node)


def _cpus(cpus: float | None) -> str | None:
    return shown(cpus, "{:.2f}".format)


def _write_tables(node: NodeView) -> None:
    unit = "core" if node.ncpus_are_cores else "thread"
    hardware = f"{node.cores} cores, {node.threads} threads; an ncpu is a {unit}"
    print(printable(f"{node.host}: {node.state} ({hardware})"), end="\n\n")
    headers = ["VNODE", "STATE", "CPUS", "NCPUS", "ASSIGNED", "USED"]
    output.write_table(
        [*headers, "MEMORY", "ASSIGNED", "USED", "FREE CPUS"],
        (
            [
                vnode.name,
                vnode.state,
                vnode.cpuset or None,
                str(vnode.ncpus),
                shown(vnode.ncpus_assigned, format_number),
                _cpus(vnode.used_cpus),
                format_size(vnode.mem_bytes),
                shown(vnode.mem_assigned_bytes, format_size),
                format_size(vnode.mem_used_bytes),
                shown(vnode.free_cpuset, lambda cpus: cpus or "none"),
            ]
            for vnode in node.vnodes
        ),
        left=3,
    )
    if node.jobs:
        print()
        headers = ["JOBID", "USER", "STATE", "CPUS", "GPUS", "NCPUS", "USED", "IDLE", "TIME LEFT"]
        output.write_table([*headers, "EXEC_VNODE"], map(_job_row, node.jobs), left=5)
    print("", *map(printable, _remarks(node)), sep="\n")


def _job_row(job: NodeJob) -> list[str | None]:
    return [
        job.jobid,
        job.user,
        job.state,
        job.cpuset,
        ",".join(job.gpus) or None,
        shown(job.ncpus, format_number),
        _cpus(job.usage_cpus),
        _cpus(job.idle_cpus),
        shown(job.seconds_left, format_hms),
        job.exec_vnode,
    ]


def _resource(resource: Resource) -> str:
    if resource.available is None:
        return f"{resource.name}: unknown ({resource.path}: {resource.problem})"
    available, assigned = (
        format_size(int(amount)) if resource.is_size else format_number(amount)
        for amount in (resource.available, resource.assigned or 0)
    )
    where = f" free in {resource.path}" if resource.path else ""
    return f"{resource.name}: {available}{where}" + f", {assigned} assigned" * bool(
        resource.assigned
    )


def _remarks(node: NodeView) -> Iterator[str]:
    yield from map(_resource, node.resources)
    if node.jobs is None:
        yield "No agent answers, so jobs are unknown. `cputally serve` starts one."
        return
    assigned = format_number(node.ncpus_assigned or 0)
    yield f"Assigned: {assigned} of {node.ncpus} CPUs, of which {_cpus(node.idle_cpus)} stand idle."
    if node.outside_jobs_cpus is not None:
        yield f"In use outside any job: {_cpus(node.outside_jobs_cpus)} CPUs."
    for overlap in node.overlaps or ():
        cause = "" if overlap.running > 1 else " (no two of them are running)"
        holders = ", ".join(overlap.jobids)
        yield f"Overlap: CPU {overlap.cpuset} is in the cpusets of {holders}{cause}."
    if assumed := sum(job.placed_by == "assumed" and bool(job.ncpus) for job in node.jobs):
        yield f"Jobs with no CPUs of their own, whose vnodes are assumed: {assumed}."
    if unsized := sum(job.ncpus is None for job in node.jobs):
        yield f"Jobs whose ncpus is unknown, and not counted: {unsized}. See `cputally register`."


def _write_pbsnodes(node: NodeView) -> None:
    """The host itself has the host-level resources, and its vnodes point to them."""
    known = node.jobs is not None
    shared = [resource for resource in node.resources if resource.available is not None]
    for vnode in (None, *node.vnodes):
        name = vnode.name if vnode else node.host
        available = {
            "host": node.host,
            "mem": format_kb(vnode.mem_bytes if vnode else 0),
            "ncpus": str(vnode.ncpus if vnode else 0),
            "vnode": name,
        }
        assigned = {
            "mem": format_kb((vnode and vnode.mem_assigned_bytes) or 0),
            "ncpus": str(math.ceil((vnode and vnode.ncpus_assigned) or 0)),
        }
        for each in shared:
            for table, amount in (available, each.available), (assigned, each.assigned):
                own = format_amount(amount or 0, each.is_size)
                table[each.name] = f"@{node.host}" if vnode else own
        lines = {"Mom": node.host, "ntype": "PBS", "state": (vnode or node).state}
        lines["pcpus"] = str(vnode.threads if vnode else 0)
        held = ((job.jobid, job.holds.get(name, {}).get("ncpus", 0)) for job in node.jobs or ())
        slots = [jobid for jobid, ncpus in held for _ in range(math.ceil(ncpus))]
        if slots:
            lines["jobs"] = ", ".join(f"{jobid}/{slot}" for slot, jobid in enumerate(slots))
        lines |= {f"resources_available.{key}": available[key] for key in sorted(available)}
        lines |= {f"resources_assigned.{key}": assigned[key] for key in sorted(assigned) if known}
        print(printable(name))
        print(*(printable(f"     {key} = {value}") for key, value in lines.items()), "", sep="\n")


SAVED_COLUMNS = (
    "vnode",
    "host",
    "state",
    "ncpus",
    "ncpus_assigned",
    "mem_bytes",
    "mem_assigned_bytes",
    "jobs",
)


def write_saved_vnodes(cluster: Cluster, form: str) -> None:
    assigned = cluster.assigned()
    rows = []
    for host in cluster.hosts:
        for place in host.places:
            cpus, memory = (place.name, "ncpus"), (place.name, "mem")
            jobs = dict.fromkeys(n for t in host.tenants if cpus in t.holds for n in t.jobids)
            rows.append(
                (
                    place.name,
                    host.name,
                    place.state,
                    cluster.capacity.get(cpus, 0),
                    assigned[cpus],
                    int(cluster.capacity[memory]) if memory in cluster.capacity else None,
                    assigned[memory],
                    list(jobs),
                )
            )
    named = (dict(zip(SAVED_COLUMNS, row, strict=True)) for row in rows)
    if form == "json":
        output.write_json_list(named)
    elif form == "csv":
        output.write_csv(SAVED_COLUMNS, named)
    else:
        output.write_table(
            ["VNODE", "STATE", "NCPUS", "ASSIGNED", "MEMORY", "ASSIGNED", "JOBS"],
            (
                [
                    name,
                    state,
                    format_number(ncpus),
                    format_number(taken),
                    shown(size, format_size),
                    format_size(size_taken),
                    ", ".join(jobids),
                ]
                for name, _, state, ncpus, taken, size, size_taken, jobids in rows
            ),
            left=2,
        )
