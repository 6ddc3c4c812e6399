"""Where PBS's scheduler turns down a request that there is room for.

The rules are from src/scheduler in OpenPBS, and tests/unit/placement holds its real answers.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cputally.placement.cluster import Host, Pool
from cputally.placement.exec_vnode import format_amount
from cputally.placement.packing import Free, Packing, Placed, has_room
from cputally.placement.request import Chunk, Request
from cputally.placement.view import Amount
from cputally.util.units import format_size


class Quirk(NamedTuple):
    cause: str
    cure: str  # a request that PBS does run


def wrong_order(request: Request) -> Quirk:
    """`request` has its chunks in an order that works."""
    chunks = (
        _written(request, chunk.count, chunk.amounts, chunk.labels) for chunk in request.chunks
    )
    return Quirk(
        "There is room, but PBS places chunks in the order in which they are written, and an "
        "earlier one takes what a later one needs.",
        _select(request, chunks, request.arrangement),
    )


def in_splitting(
    request: Request, packing: Packing, hosts: Sequence[Host], free: Free
) -> Quirk | None:
    """What can go wrong when a chunk is too large for any one vnode."""
    left, by_name = dict(free), {host.name: host for host in hosts}
    for placed in packing.placed:
        host = by_name[placed.host.name]
        cause = len(placed.holds) > 1 and (
            _overflow(request, placed, host, left) or _misleading_vnode(placed.chunk, host, left)
        )
        if cause:
            return Quirk(cause, _already_split(request, packing))
        pools = {place.name: place.pools for place in host.places}
        for vnode, held in placed.holds.items():
            for name in held.keys() & pools[vnode].keys():
                left[pools[vnode][name]] -= held[name]
    return None


def _overflow(request: Request, placed: Placed, host: Host, free: Free) -> str | None:
    """match_resource() returned an int until commit e3c8fbf."""
    taken: Counter[Pool] = Counter()
    for place in host.places:
        held = placed.holds.get(place.name, {})
        taken.update({place.pools[name]: held[name] for name in request.sizes & held.keys()})
    for pool, amount in taken.items():
        as_counted = (int(free[pool]) // 1024 + 2**31) % 2**32 - 2**31
        if free[pool] >= 2**31 * 1024 and as_counted * 1024 < amount:
            return (
                f"There is room, but OpenPBS 22.05 and 23.06 will not run it. A chunk has to span "
                f"vnodes, and for that they count the free {pool[1]} in kilobytes, in 32 bits. "
                f"{format_size(int(free[pool]))} on {pool[0]} overflows that, so they find too "
                "little, and often blame ncpus. OpenPBS's source was mended in October 2025."
            )
    return None


def _misleading_vnode(chunk: Chunk, host: Host, free: Free) -> str | None:
    """can_fit_on_vnode() looks at vnodes that the job may not use, too."""
    for place in host.places:
        is_match = all(place.matches(*label) for label in chunk.labels)
        if is_match and has_room([place], chunk.amounts, free):
            return (
                f"There is room, but PBS will not split a chunk that {place.name} could hold "
                "whole, even though the job cannot use that vnode."
            )
    return None


def _already_split(request: Request, packing: Packing) -> str:
    """Each piece with CPUs is a chunk. What vnodes share goes with the first."""
    is_pinned, chunks = len(packing.placed) > 1, Counter[str]()
    for placed in packing.placed:
        pieces = [Counter(held) for held in placed.holds.values() if held.get("ncpus")]
        pieces = pieces or [Counter({"ncpus": 0})]
        for held in placed.holds.values():
            pieces[0].update({} if held.get("ncpus") else held)
        labels = [label for label in placed.chunk.labels if not is_pinned or label[0] != "host"]
        labels += [("host", placed.host.name)] * is_pinned
        chunks.update(_written(request, 0, dict(piece), labels) for piece in pieces)
    counted = (f"{count}:{chunk}" for chunk, count in chunks.items())
    return _select(request, counted, "free" if is_pinned else "pack")


def _written(
    request: Request, count: int, amounts: dict[str, Amount], labels: list[tuple[str, str]]
) -> str:
    pairs = [(name, _amount(n, name in request.sizes)) for name, n in amounts.items()] + labels
    return ":".join([str(count)] * bool(count) + [f"{name}={value}" for name, value in pairs])


def _amount(amount: Amount, is_size: bool) -> str:
    for unit, size in ("gb", 1 << 30), ("mb", 1 << 20):
        if is_size and amount % size == 0:
            return f"{int(amount) // size}{unit}"
    return format_amount(amount, is_size)


def _select(request: Request, chunks: Iterable[str], arrangement: str) -> str:
    sharing = {"vnode": ":excl", "host": ":exclhost", None: ""}[request.exclusive]
    return f"select={'+'.join(chunks)},place={arrangement}{sharing}"
