"""The node as /api/v1/node gives it. Dataclasses, for a pydantic model costs resident memory.

`ncpus` figures count cores if `ncpus_are_cores`, else threads. Figures that end in `_cpus` are CPU
seconds per second. None is unknown.
"""

from dataclasses import dataclass
from typing import Literal

NodeState = Literal["free", "job-exclusive", "state-unknown"]
PlacedBy = Literal["cpuset", "exec_vnode", "assumed"]
Amount = int | float
Holdings = dict[str, dict[str, Amount]]  # by vnode, then by resource


@dataclass(slots=True)
class Vnode:
    name: str
    numa: int
    state: NodeState
    cpuset: str
    cores: int
    threads: int
    ncpus: int
    ncpus_assigned: Amount | None
    free_cpuset: str | None  # unknown while a job here has no CPUs of its own
    used_cpus: float | None
    mem_bytes: int
    mem_assigned_bytes: int | None
    mem_used_bytes: int


@dataclass(slots=True)
class Resource:
    """A host-level resource, which the vnodes share."""

    name: str
    is_size: bool
    available: Amount | None
    assigned: Amount | None = None
    path: str | None = None
    problem: str | None = None


@dataclass(slots=True)
class NodeJob:
    scheduler: str
    jobid: str
    run: int
    user: str | None
    state: str
    ncpus: Amount | None
    cpuset: str | None
    gpus: tuple[str, ...]
    usage_cpus: float | None
    idle_cpus: float | None
    seconds_left: float | None
    exec_vnode: str | None
    placed_by: PlacedBy
    holds: Holdings


@dataclass(slots=True)
class Overlap:
    cpuset: str
    jobids: list[str]
    running: int  # a suspended job keeps its cpuset, so only two that run are a fault


@dataclass(slots=True)
class NodeView:
    host: str
    state: NodeState
    cores: int
    threads: int
    ncpus_are_cores: bool
    ncpus: int
    ncpus_assigned: Amount | None
    idle_cpus: float | None
    outside_jobs_cpus: float | None
    vnodes: list[Vnode]
    resources: list[Resource]
    jobs: list[NodeJob] | None
    overlaps: list[Overlap] | None
