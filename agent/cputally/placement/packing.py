"""Places a request's chunks on hosts, given what is free. A chunk may span one host's vnodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cputally.placement.cluster import Host, Place, Pool
from cputally.placement.request import Chunk, Request
from cputally.placement.view import Amount, Holdings

Free = dict[Pool, Amount]


@dataclass
class Placed:
    host: Host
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


def pack(request: Request, hosts: Sequence[Host], free: Free) -> Packing:
    if request.arrangement == "pack":
        for host in hosts:
            own = {pool: free[pool] for place in host.places for pool in place.pools.values()}
            if not (attempt := _first_fit(request, [host], own)).stuck:
                return Packing(free | attempt.left, attempt.placed)
        return Packing(dict(free), stuck=request.chunks[0])
    return _first_fit(request, hosts, dict(free))


def _first_fit(request: Request, hosts: Sequence[Host], free: Free) -> Packing:
    packing = Packing(free)
    used: set[str] = set()
    scatter = request.arrangement == "scatter"
    for chunk in sorted(request.chunks, key=_placement_order, reverse=True):
        wanted = chunk.count
        for host in hosts:
            places = eligible(host, chunk)
            while wanted and not (scatter and host.name in used) and _has_room(places, chunk, free):
                packing.placed.append(Placed(host, _take(places, chunk, free)))
                used.add(host.name)
                wanted -= 1
            if not wanted:
                break
        if wanted:
            packing.stuck = chunk
            break
    return packing


def _placement_order(chunk: Chunk) -> tuple[Amount, ...]:
    """Chunks with the fewest hosts to choose from go first."""
    named = any(name in ("host", "vnode") for name, _ in chunk.labels)
    special = len(chunk.labels) + len(chunk.amounts.keys() - {"ncpus", "mem"})
    return named, special, chunk.amounts["ncpus"], chunk.amounts.get("mem", 0)


def _has_room(places: Sequence[Place], chunk: Chunk, free: Free) -> bool:
    return bool(places) and all(free_on(places, r, free) >= n for r, n in chunk.amounts.items())


def _take(places: Sequence[Place], chunk: Chunk, free: Free) -> Holdings:
    whole = next((place for place in places if _has_room([place], chunk, free)), None)
    by_room = sorted(places, key=lambda place: -free_on([place], "ncpus", free))
    holds: Holdings = {}
    for name, wanted in chunk.amounts.items():
        for place in [whole] if whole else by_room:
            if share := min(wanted, free_on([place], name, free)):
                holds.setdefault(place.name, {})[name] = share
                free[place.pools[name]] -= share
                wanted -= share
    return holds or {places[0].name: {"ncpus": 0}}
