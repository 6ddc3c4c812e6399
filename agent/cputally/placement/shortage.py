"""Names the resource that keeps a request from being placed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cputally.placement.cluster import Host, Place
from cputally.placement.packing import Free, Packing, eligible, free_on, room_for_tasks, with_tasks
from cputally.placement.request import HOST_OR_PROPERTY, Chunk, Request, Spread
from cputally.placement.view import Amount

HOSTS, VNODES, TASKS = "hosts", "vnodes", "tasks"


@dataclass
class Shortage:
    resource: str
    requested: Amount
    available: Amount
    short_by: Amount
    is_size: bool = False
    host: str | None = None  # the one that comes closest


def mismatch(request: Request, hosts: Sequence[Host]) -> str | None:
    """Why some chunk has no vnode at all, however little it asks for."""
    places = [place for host in hosts for place in host.places]
    if not places:
        return f"no node{''.join(f' of {queue}' for queue in request.queues[:1])} is left for it"
    required = request.spread.required if request.spread else ()
    for chunk in (*request.chunks, *(Chunk(1, labels=[("host", name)]) for name in required)):
        matching = [p for p in places if all(p.matches(*label) for label in chunk.labels)]
        if not matching:
            absent = [(n, v) for n, v in chunk.labels if not any(p.matches(n, v) for p in places)]
            return f"no vnode has {' and '.join(_label(*each) for each in absent or chunk.labels)}"
        if not any(place.usable for place in matching):
            states = sorted({place.state for place in matching})
            return f"every vnode that it could use is {' or '.join(states)}"
    return None


def _label(name: str, value: str) -> str:
    return f"the name or the property {value}" if name == HOST_OR_PROPERTY else f"{name}={value}"


def shortages(
    request: Request, hosts: Sequence[Host], free: Free, failed: Packing
) -> list[Shortage]:
    assert failed.stuck
    chunk = failed.stuck
    candidates = [host for host in hosts if eligible(host, chunk)]
    if request.spread:
        return _of_tasks(request, request.spread, candidates, free)
    if request.arrangement == "vscatter":
        missing = request.count - len(failed.placed)
        return [Shortage(VNODES, request.count, len(failed.placed), missing)]
    if request.arrangement == "scatter":
        used = {placed.host.name for placed in failed.placed}
        candidates = [host for host in candidates if host.name not in used]
        if not candidates:
            missing = request.count - len(failed.placed)
            return [Shortage(HOSTS, missing + len(used), len(used), missing)]
    elif request.arrangement == "pack" or len(hosts) == 1:
        # The chunks must share a host, so report their total, and not the one that failed.
        total: Counter[str] = Counter()
        for each in request.chunks:
            total.update({name: n * each.count for name, n in each.amounts.items()})
        usable = {host.name: eligible(host, Chunk(1)) for host in candidates}
        if found := _closest(request, total, usable, free):
            return found
    places = {host.name: eligible(host, chunk) for host in candidates}
    return _closest(request, chunk.amounts, places, failed.left)


def _of_tasks(request: Request, spread: Spread, hosts: list[Host], free: Free) -> list[Shortage]:
    (task,) = request.chunks
    room = room_for_tasks(task, spread, hosts, free)
    lacking = [host for host in hosts if host.name in spread.required and host.name not in room]
    if lacking or not room:
        places = {host.name: eligible(host, task) for host in lacking or hosts}
        return _closest(request, with_tasks(task, spread, 1), places, free)
    if len(room) < spread.fewest_hosts:
        return [Shortage(HOSTS, spread.fewest_hosts, len(room), spread.fewest_hosts - len(room))]
    return [Shortage(TASKS, task.count, sum(room.values()), task.count - sum(room.values()))]


def _closest(
    request: Request, wanted: Mapping[str, Amount], hosts: Mapping[str, list[Place]], free: Free
) -> list[Shortage]:
    def lacking(host: str) -> list[Shortage]:
        has = {name: free_on(hosts[host], name, free) for name in wanted}
        return [
            Shortage(name, amount, has[name], amount - has[name], name in request.sizes, host)
            for name, amount in wanted.items()
            if has[name] < amount
        ]

    return min(
        map(lacking, hosts),
        key=lambda found: (len(found), sum(each.short_by / each.requested for each in found)),
        default=[],
    )
