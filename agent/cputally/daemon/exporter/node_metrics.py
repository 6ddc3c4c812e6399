"""The series of the node and its vnodes."""

from collections.abc import Iterator

from prometheus_client import Metric

from cputally.daemon.exporter.family import family
from cputally.placement.view import NodeView
from cputally.util.cpulist import parse_cpu_list

# The name after cputally_node_, the field of Vnode, and the help.
VNODE_FIGURES = (
    ("ncpus", "ncpus", "The vnode's CPUs: cores if node.ncpus_are_cores, else threads."),
    ("ncpus_assigned", "ncpus_assigned", "The part of ncpus that running jobs hold."),
    ("cpu_usage_cpus", "used_cpus", "The vnode's CPUs in use, by jobs or anything else."),
    ("memory_bytes", "mem_bytes", "The vnode's memory."),
    ("memory_assigned_bytes", "mem_assigned_bytes", "Memory that jobs asked for."),
    ("memory_used_bytes", "mem_used_bytes", "Memory in use, less what can be reclaimed."),
)


def node_metrics(node: NodeView) -> Iterator[Metric]:
    for name, field, documentation in VNODE_FIGURES:
        series = (({"vnode": vnode.name}, getattr(vnode, field)) for vnode in node.vnodes)
        yield family(f"cputally_node_{name}", documentation, series)
    contested = (overlap.cpuset for overlap in node.overlaps or () if overlap.running > 1)
    for name, documentation, value in (
        ("cores", "Physical cores.", node.cores),
        ("threads", "Hardware threads.", node.threads),
        ("job_exclusive", "1 while jobs hold every CPU.", int(node.state == "job-exclusive")),
        ("assigned_idle_cpus", "CPUs that jobs without GPUs hold and leave idle.", node.idle_cpus),
        ("outside_jobs_cpus", "CPUs in use outside any job.", node.outside_jobs_cpus),
        (
            "overlapping_cpus",
            "Threads in the cpusets of several running jobs.",
            sum(len(parse_cpu_list(cpuset)) for cpuset in contested),
        ),
    ):
        yield family(f"cputally_node_{name}", documentation, [({}, value)])
    for field, documentation in (
        ("available", "A host-level resource of the config: a number, or bytes."),
        ("assigned", "How much of a host-level resource jobs hold."),
    ):
        series = (({"resource": each.name}, getattr(each, field)) for each in node.resources)
        yield family(f"cputally_node_resource_{field}", documentation, series)
