"""Hosts as the fit sees them, whether an agent or pbsnodes told of them."""

from collections import Counter
from dataclasses import dataclass, field

from cputally.placement.request import HOST_OR_PROPERTY, PROPERTIES, Scheduler, normal_label
from cputally.placement.view import Amount, NodeView

# A quantity of one resource: the vnode that has it, and its name. Other vnodes may draw on it.
Pool = tuple[str, str]


@dataclass(slots=True)
class Place:
    """A vnode that chunks may be placed on."""

    name: str
    state: str
    usable: bool = True
    pools: dict[str, Pool] = field(default_factory=dict)  # by resource
    labels: dict[str, frozenset[str]] = field(default_factory=dict)
    free_cpuset: str | None = None
    exclusive: bool = False  # a job takes all of it, however little it asks for
    is_always_shared: bool = False  # even if a job asks to have it alone
    queues: frozenset[str] = frozenset()  # the only ones that may use it

    def matches(self, name: str, value: str) -> bool:
        """A flag that is not set is false. PBS reads one of Torque's properties as a flag."""
        if "|" in value:
            return any(self.matches(name, each) for each in value.split("|"))
        if name == HOST_OR_PROPERTY:
            return self.matches("host", value) or self.matches(PROPERTIES, value)
        if name == PROPERTIES and "true" in self.labels.get(value, ()):
            return True
        return normal_label(value) in self.labels.get(name, ("false",))


@dataclass(slots=True)
class Tenant:
    """Resources that are freed when the last of these jobs ends. With no jobs, a reservation."""

    jobids: tuple[str, ...]
    seconds_left: float | None
    holds: dict[Pool, Amount]


@dataclass(slots=True)
class Host:
    name: str
    places: list[Place] = field(default_factory=list)
    tenants: list[Tenant] = field(default_factory=list)


@dataclass
class Cluster:
    hosts: list[Host] = field(default_factory=list)
    capacity: dict[Pool, Amount] = field(default_factory=dict)
    sizes: set[str] = field(default_factory=set)  # the resources that are in bytes
    unknown: dict[str, str] = field(default_factory=dict)  # resources without a figure, and why
    paths: dict[str, str] = field(default_factory=dict)  # resources that are free space
    notes: list[str] = field(default_factory=list)
    scheduler: Scheduler | None = None  # whose list it is; None for an agent's
    lists_gpus: bool = True  # so a vnode that shows none has none
    # Resources that count as wholly held on some vnode, since the list does not say how much is.
    use_not_listed: set[str] = field(default_factory=set)
    untyped: set[str] = field(default_factory=set)  # those that may be amounts, or may be text
    doubts: list[str] = field(default_factory=list)  # why there may be more room than it shows

    @property
    def places(self) -> list[Place]:
        return [place for host in self.hosts for place in host.places]

    @property
    def counted(self) -> set[str]:
        return {resource for _, resource in self.capacity}

    def add_doubt(self, text: str) -> None:
        if text not in self.doubts:
            self.doubts.append(text)

    def assigned(self) -> Counter[Pool]:
        held: Counter[Pool] = Counter()
        for host in self.hosts:
            for tenant in host.tenants:
                held.update(tenant.holds)
        return held


def host_label(name: str) -> frozenset[str]:
    return frozenset({normal_label(name), normal_label(name.partition(".")[0])})


def cluster_of(node: NodeView) -> Cluster:
    host = Host(node.host)
    cluster = Cluster([host], sizes={"mem"}, lists_gpus=False)
    shared = {}
    for resource in node.resources:
        cluster.sizes.update([resource.name] * resource.is_size)
        if resource.path:
            cluster.paths[resource.name] = resource.path
        if resource.available is None:
            cluster.unknown[resource.name] = f"{resource.path}: {resource.problem}"
        else:
            shared[resource.name] = node.host, resource.name
            cluster.capacity[node.host, resource.name] = resource.available
    for vnode in node.vnodes:
        own = {"ncpus": vnode.ncpus, "mem": vnode.mem_bytes}
        cluster.capacity |= {(vnode.name, name): amount for name, amount in own.items()}
        pools = {name: (vnode.name, name) for name in own} | shared
        labels = {"host": host_label(node.host), "vnode": frozenset({normal_label(vnode.name)})}
        host.places.append(Place(vnode.name, vnode.state, True, pools, labels, vnode.free_cpuset))
    for job in node.jobs or ():
        holds = {(vnode, name): n for vnode, held in job.holds.items() for name, n in held.items()}
        # A suspended job's walltime stands still, so its limit says nothing of its end.
        left = job.seconds_left if job.state == "running" else None
        host.tenants.append(Tenant((job.jobid,), left, holds))
    if node.jobs is None:
        cluster.notes.append("No agent answers, so jobs are unknown: this is for an empty node.")
    elif unsized := sum(job.ncpus is None for job in node.jobs):
        cluster.notes.append(f"Jobs whose ncpus is unknown are taken to hold no CPUs: {unsized}.")
    return cluster
