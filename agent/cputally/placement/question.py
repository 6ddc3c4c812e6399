"""Reads a request against a cluster's resources, and says which hosts are open to it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cputally.placement.cluster import Cluster, Host, Place
from cputally.placement.exec_vnode import parse_amount
from cputally.placement.packing import Free
from cputally.placement.request import HOST_OR_PROPERTY, PROPERTIES, Chunk, Request, normal_label
from cputally.util.errors import UsageError


def as_read_by(cluster: Cluster, request: Request, also_text: Iterable[str] = ()) -> Request:
    """Treats a value such as `gpu_model=4090` as text, and not an amount, if the vnodes do."""
    texts = {name for place in cluster.places for name in place.labels} - cluster.counted
    texts.update(also_text)
    request = replace(
        request,
        chunks=[replace(c, amounts={**c.amounts}, labels=[*c.labels]) for c in request.chunks],
        not_weighed=[*request.not_weighed],
        notes=[*request.notes],
        sizes=request.sizes | cluster.sizes,
    )
    for name, value in request.perhaps_on_nodes.items():
        _add_if_on_nodes(name, value, request, cluster, texts)
    for chunk in request.chunks:
        for name in texts.intersection(chunk.written):
            chunk.labels.append((name, chunk.written[name]))
            del chunk.amounts[name]
        _check_kinds(chunk, request, cluster)
    if request.queues and not any(place.queues for place in cluster.places):
        if cluster.scheduler == "slurm":
            request.not_weighed.append(f"--partition={','.join(request.queues)}")
        request.queues = []
    return request


def _add_if_on_nodes(
    name: str, value: str, request: Request, cluster: Cluster, texts: set[str]
) -> None:
    chunk, amount = request.chunks[0], parse_amount(value)
    features = [(PROPERTIES, each) for each in value.split(":")]
    if name == "feature" and any(all(p.matches(*f) for f in features) for p in cluster.places):
        request.notes.append(f"feature={value} is taken to be a property of the nodes.")
        for each in request.chunks:
            each.labels += features
    elif name in texts:
        chunk.labels.append((name, value))
    elif name in cluster.counted and amount:
        chunk.amounts[name] = amount[0]
    else:
        request.not_weighed.append(f"{name}={value}")


def _check_kinds(chunk: Chunk, request: Request, cluster: Cluster) -> None:
    counted = cluster.counted
    for name, value in chunk.labels:
        if name in counted - cluster.untyped:
            raise UsageError(f"--fit: {name}={value} is not an amount, such as 4 or 10gb")
    for name, value in chunk.written.items():
        amount, is_size = parse_amount(value) or (0, False)
        if amount and is_size and name in counted - cluster.sizes:
            raise UsageError(f"--fit: {name} is a plain number, and takes no unit")
        if amount and not is_size and name in cluster.sizes - {"mem"}:
            request.notes.append(f"{name}={value} has no unit, so the scheduler reads it as bytes.")


def doubts_about(request: Request, cluster: Cluster) -> list[str]:
    """Why a request that finds no room may run all the same."""
    doubts = request.doubts + cluster.doubts
    known = cluster.counted | {name for place in cluster.places for name in place.labels}
    labels = {
        PROPERTIES if name == HOST_OR_PROPERTY else name
        for chunk in request.chunks
        for name, value in chunk.labels
        if not any(place.matches(name, value) for place in cluster.places)
    }
    absent = (request.resources | labels) - known
    if cluster.lists_gpus:
        absent = {name for name in absent if name != "ngpus" and not name.startswith("gpu:")}
    if cluster.scheduler == "torque":
        absent.discard(PROPERTIES)
    if absent:
        doubts.append(
            f"No vnode shows any {' or '.join(sorted(absent))}, so it is not known what the "
            f"scheduler makes of that. The resources here are: "
            f"{', '.join(sorted(cluster.counted))}."
        )
    if cluster.scheduler and (request.scheduler == "slurm") != (cluster.scheduler == "slurm"):
        doubts.append("The request is not written for the scheduler that listed these nodes.")
    tied = {queue for place in cluster.places for queue in place.queues}
    if cluster.scheduler == "pbs" and tied and not _own_queues(request, cluster):
        doubts.append(f"Vnodes of the queues {', '.join(sorted(tied))} are left out; see -q.")
    return doubts


def _own_queues(request: Request, cluster: Cluster) -> set[str]:
    return {queue for place in cluster.places for queue in place.queues} & {*request.queues}


def open_hosts(request: Request, cluster: Cluster) -> list[Host]:
    """Under PBS, a queue with vnodes of its own uses only those, and other queues use the rest."""
    own, excluded = _own_queues(request, cluster), set(map(normal_label, request.excluded))

    def is_open(place: Place) -> bool:
        if cluster.scheduler == "slurm":
            return not request.queues or bool(own & place.queues)
        return bool(own & place.queues) if own else not place.queues

    hosts = (replace(host, places=list(filter(is_open, host.places))) for host in cluster.hosts)
    return [host for host in hosts if host.places and normal_label(host.name) not in excluded]


def free_for(request: Request, hosts: Sequence[Host], free: Free, capacity: Free) -> Free:
    """A request that will not share finds nothing free on a vnode or a host that is in use."""
    if not request.exclusive:
        return free

    def own_pools(place: Place) -> list[tuple[str, str]]:
        return [pool for pool in place.pools.values() if pool[0] == place.name]

    def is_in_use(place: Place) -> bool:
        return any(
            free[pool] < capacity[pool] for pool in own_pools(place) if pool[1] in ("ncpus", "mem")
        )

    closed: Free = {}
    for host in hosts:
        is_host_closed = request.exclusive == "host" and any(map(is_in_use, host.places))
        for place in host.places:
            if not place.is_always_shared and (is_host_closed or is_in_use(place)):
                closed |= dict.fromkeys(own_pools(place), 0)
    return free | closed
