"""A node's vnodes and jobs, and the vnodes of a saved pbsnodes."""

import math
from collections.abc import Iterator
from dataclasses import asdict, fields

from cputally.model.table import Column, Table, data_columns, shown_column
from cputally.model.units import BYTES, CPUS, NUMBER, SECONDS
from cputally.output import render
from cputally.placement.cluster import Cluster
from cputally.placement.exec_vnode import format_amount
from cputally.placement.view import NodeView, Resource, Vnode
from cputally.util.text import printable, shown
from cputally.util.units import format_kb, format_number, format_size

VNODE_COLUMNS = (
    *data_columns(field.name for field in fields(Vnode)),
    shown_column("Vnode", "name"),
    shown_column("State", "state"),
    shown_column("CPUs", lambda vnode: vnode["cpuset"] or None),
    shown_column("ncpus", "ncpus", NUMBER),
    shown_column("Assigned", "ncpus_assigned", NUMBER),
    shown_column("Used", "used_cpus", CPUS),
    shown_column("Memory", "mem_bytes", BYTES),
    shown_column("Assigned", "mem_assigned_bytes", BYTES),
    shown_column("Used", "mem_used_bytes", BYTES),
    shown_column("Free CPUs", lambda vnode: shown(vnode["free_cpuset"], lambda c: c or "none")),
)
JOB_COLUMNS = (
    *(Column(name, name) for name in ("jobid", "user", "state")),
    Column("cpuset", "CPUs"),
    shown_column("GPUs", lambda job: job["gpus"] or None),
    Column("ncpus", "ncpus", NUMBER),
    Column("usage_cpus", "Used", CPUS),
    Column("idle_cpus", "Idle", CPUS),
    Column("seconds_left", "Time left", SECONDS),
    Column("exec_vnode", "exec_vnode"),
)
SAVED_COLUMNS = (
    Column("vnode", "Vnode"),
    Column("host"),
    Column("state", "State"),
    Column("ncpus", "ncpus", NUMBER),
    Column("ncpus_assigned", "Assigned", NUMBER),
    Column("mem_bytes", "Memory", BYTES),
    Column("mem_assigned_bytes", "Assigned", BYTES),
    Column("jobs"),
    shown_column("Jobs", lambda vnode: ", ".join(vnode["jobs"])),
)


def write_node(node: NodeView, form: str) -> None:
    if form == "pbs":
        _write_pbsnodes(node)
    else:
        vnodes = Table(VNODE_COLUMNS, map(asdict, node.vnodes))
        render.write(vnodes, form, lambda: _write_tables(node, vnodes), asdict(node))


def _cpus(cpus: float | None) -> str | None:
    return shown(cpus, CPUS.show)


def _write_tables(node: NodeView, vnodes: Table) -> None:
    unit = "core" if node.ncpus_are_cores else "thread"
    hardware = f"{node.cores} cores, {node.threads} threads; an ncpu is a {unit}"
    print(printable(f"{node.host}: {node.state} ({hardware})"), end="\n\n")
    render.write_text(vnodes)
    if node.jobs:
        print()
        render.write_text(Table(JOB_COLUMNS, map(asdict, node.jobs)))
    print("", *map(printable, _remarks(node)), sep="\n")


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


def write_saved_vnodes(cluster: Cluster, form: str) -> None:
    assigned = cluster.assigned()
    rows = []
    for host in cluster.hosts:
        for place in host.places:
            cpus, memory = (place.name, "ncpus"), (place.name, "mem")
            jobs = dict.fromkeys(n for t in host.tenants if cpus in t.holds for n in t.jobids)
            size = cluster.capacity.get(memory)
            rows.append(
                {
                    "vnode": place.name,
                    "host": host.name,
                    "state": place.state,
                    "ncpus": cluster.capacity.get(cpus, 0),
                    "ncpus_assigned": assigned[cpus],
                    "mem_bytes": None if size is None else int(size),
                    "mem_assigned_bytes": assigned[memory],
                    "jobs": list(jobs),
                }
            )
    render.write(Table(SAVED_COLUMNS, rows), form)
