"""Names the resource that keeps a request from being placed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cputally.placement.cluster import Host, Place
from cputally.placement.packing import Free, Packing, eligible, free_on
from cputally.placement.request import Chunk, Request
from cputally.placement.view import Amount

HOSTS = "hosts"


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
    for chunk in request.chunks:
        matching = [p for p in places if all(p.matches(*label) for label in chunk.labels)]
        if not matching:
            absent = [(n, v) for n, v in chunk.labels if not any(p.matches(n, v) for p in places)]
            return f"no vnode has {' and '.join(f'{n}={v}' for n, v in absent or chunk.labels)}"
        if not any(place.usable for place in matching):
            states = sorted({place.state for place in matching})
            return f"every vnode that it could use is {' or '.join(states)}"
    return None


def shortages(
    request: Request, hosts: Sequence[Host], free: Free, failed: Packing
) -> list[Shortage]:
    assert failed.stuck
    chunk = failed.stuck
    candidates = [host for host in hosts if eligible(host, chunk)]
    if request.arrangement == "scatter":
        used = {placed.host.name for placed in failed.placed}
        candidates = [host for host in candidates if host.name not in used]
        if not candidates:
            missing = sum(each.count for each in request.chunks) - len(failed.placed)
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
    )
