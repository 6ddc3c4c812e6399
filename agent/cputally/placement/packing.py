"""Places a request's chunks on hosts, given what is free. A chunk may span one host's vnodes.

It goes as PBS does: each chunk in turn takes the first host, and the first vnode, that has room.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cputally.placement.cluster import Host, Place, Pool
from cputally.placement.request import HOST_OR_PROPERTY, Chunk, Request, Spread
from cputally.placement.view import Amount, Holdings

Free = dict[Pool, Amount]
# Chooses the vnodes that a chunk may span when no single vnode holds it. Its arguments: the host,
# the chunk, its eligible vnodes, those that no earlier chunk of its shape skipped, what is free.
MaySpan = Callable[[Host, Chunk, list[Place], list[Place], Free], list[Place]]


@dataclass
class Placed:
    host: Host
    chunk: Chunk
    holds: Holdings


@dataclass
class Packing:
    left: Free
    placed: list[Placed] = field(default_factory=list)
    stuck: Chunk | None = None  # the first chunk that found no host


def eligible(host: Host, chunk: Chunk) -> list[Place]:
    return [
        place
        for place in host.places
        if place.usable and all(place.matches(name, value) for name, value in chunk.labels)
    ]


def free_on(places: Iterable[Place], resource: str, free: Mapping[Pool, Amount]) -> Amount:
    """A pool that several vnodes draw on counts once."""
    pools = {place.pools[resource] for place in places if resource in place.pools}
    return sum(max(free[pool], 0) for pool in pools)


def has_room(places: Sequence[Place], amounts: Mapping[str, Amount], free: Free) -> bool:
    return bool(places) and all(free_on(places, name, free) >= n for name, n in amounts.items())


def hardest_first(request: Request) -> Request:
    """Chunks with the fewest hosts to choose from go first."""

    def hardness(chunk: Chunk) -> tuple[Amount, ...]:
        named = any(name in ("host", "vnode", HOST_OR_PROPERTY) for name, _ in chunk.labels)
        special = len(chunk.labels) + len(chunk.amounts.keys() - {"ncpus", "mem"})
        return named, special, chunk.amounts["ncpus"], chunk.amounts.get("mem", 0)

    return replace(request, chunks=sorted(request.chunks, key=hardness, reverse=True))


def pack(
    request: Request, hosts: Sequence[Host], free: Free, may_span: MaySpan | None = None
) -> Packing:
    if request.spread:
        return _spread(request.chunks[0], request.spread, hosts, dict(free))
    if request.arrangement == "pack":
        for host in hosts:
            own = {pool: free[pool] for place in host.places for pool in place.pools.values()}
            if not (attempt := _first_fit(request, [host], own, may_span)).stuck:
                return Packing(free | attempt.left, attempt.placed)
        return Packing(dict(free), stuck=request.chunks[0])
    return _first_fit(request, hosts, dict(free), may_span)


def _first_fit(
    request: Request, hosts: Sequence[Host], free: Free, may_span: MaySpan | None
) -> Packing:
    packing = Packing(free)
    taken: set[str] = set()  # vnodes that no further chunk may use
    for chunk in request.chunks:
        wanted = chunk.count
        for host in hosts:
            places = ahead = [place for place in eligible(host, chunk) if place.name not in taken]
            while wanted and places:
                if whole := next((p for p in ahead if has_room([p], chunk.amounts, free)), None):
                    chosen, ahead = [whole], ahead[ahead.index(whole) :]
                elif request.arrangement == "vscatter" or not has_room(places, chunk.amounts, free):
                    break
                else:
                    chosen = may_span(host, chunk, places, ahead, free) if may_span else places
                    if not has_room(chosen, chunk.amounts, free):
                        break
                packing.placed.append(Placed(host, chunk, _take(chosen, chunk.amounts, free)))
                wanted -= 1
                if request.arrangement in ("scatter", "vscatter"):
                    closed = host.places if request.arrangement == "scatter" else chosen
                    taken.update(place.name for place in closed)
                    places = ahead = [place for place in ahead if place.name not in taken]
            if not wanted:
                break
        if wanted:
            packing.stuck = chunk
            break
    return packing


def _take(places: Sequence[Place], amounts: Mapping[str, Amount], free: Free) -> Holdings:
    holds: Holdings = {}
    wanted = dict(amounts)
    for place in places:
        for name in wanted:
            if share := min(wanted[name], free_on([place], name, free)):
                holds.setdefault(place.name, {})[name] = share
                free[place.pools[name]] -= share
                wanted[name] -= share
    return holds or {places[0].name: {"ncpus": 0}}


def with_tasks(task: Chunk, spread: Spread, tasks: int) -> dict[str, Amount]:
    """What a host with this many tasks must have."""
    names = [*task.amounts, *spread.per_host]
    return {n: tasks * task.amounts.get(n, 0) + spread.per_host.get(n, 0) for n in names}


def room_for_tasks(
    task: Chunk, spread: Spread, hosts: Sequence[Host], free: Free
) -> dict[str, int]:
    """By host: first those that are required, and then the roomiest, up to the most allowed."""
    room = {}
    for host in hosts:
        places = eligible(host, task)
        if has_room(places, with_tasks(task, spread, 1), free):
            spare = {n: free_on(places, n, free) - spread.per_host.get(n, 0) for n in task.amounts}
            most = min(int(spare[name] // amount) for name, amount in task.amounts.items())
            room[host.name] = min(most, spread.most_on_a_host)
    best = sorted(room, key=lambda name: (name not in spread.required, -room[name]))
    return {name: room[name] for name in best[: spread.most_hosts]}


def _spread(task: Chunk, spread: Spread, hosts: Sequence[Host], free: Free) -> Packing:
    room, packing = room_for_tasks(task, spread, hosts, free), Packing(free)
    has_hosts = len(room) >= spread.fewest_hosts and room.keys() >= set(spread.required)
    if not has_hosts or sum(room.values()) < task.count:
        return Packing(free, stuck=task)
    by_name, left = {host.name: host for host in hosts}, task.count
    for number, (name, most) in enumerate(room.items(), 1):
        if tasks := min(most, left - max(spread.fewest_hosts - number, 0)):
            holds = _take(eligible(by_name[name], task), with_tasks(task, spread, tasks), free)
            packing.placed.append(Placed(by_name[name], task, holds))
            left -= tasks
    return packing
