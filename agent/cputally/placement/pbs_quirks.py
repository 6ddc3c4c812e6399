"""Where PBS's scheduler turns down a request that there is room for, or starts one too early.

The rules are from src/scheduler in OpenPBS, and tests/unit/placement holds its real answers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from cputally.placement.cluster import Host, Place
from cputally.placement.exec_vnode import format_amount
from cputally.placement.packing import Free, Packing, Placed, hardest_first, has_room, pack
from cputally.placement.request import Chunk, Request
from cputally.placement.view import Amount
from cputally.util.units import format_size

WRONG_ORDER = (
    "PBS places chunks in the order in which they are written, and an earlier one takes what a "
    "later one needs."
)
BUSY_VNODE_OVERLOOKED = (
    "PBS may start it now all the same. When it checks that a host is unused, it overlooks the "
    "jobs of a vnode whose state is not free."
)


class Refusal(NamedTuple):
    cause: str
    cure: str | None  # a request that PBS does run


class PbsScheduler:
    def __init__(self, hosts: Sequence[Host], free: Free, free_if_shared: Free) -> None:
        """`free` leaves out what an exclusive request may not use."""
        self._hosts, self._free, self._free_if_shared = hosts, free, free_if_shared

    def place(self, request: Request, possible: Packing) -> Packing | Refusal:
        """Where PBS puts a request, given one way in which it fits."""
        outcome = self._attempt(request)
        if isinstance(outcome, Packing):
            return outcome
        cures = (each for each in _rewritten(request, possible) if len(each.chunks) <= 100)
        cure = next((each for each in cures if isinstance(self._attempt(each), Packing)), None)
        return Refusal(f"There is room, but {outcome}", _select(cure) if cure else None)

    def _attempt(self, request: Request) -> Packing | str:
        """Tries with and without OpenPBS's 32-bit overflow: a node list may not give a version."""
        as_released = self._attempt_as(request, has_overflow=True)
        return as_released if isinstance(as_released, str) else self._attempt_as(request, False)

    def _attempt_as(self, request: Request, has_overflow: bool) -> Packing | str:
        causes: list[str] = []

        def may_span(
            host: Host, chunk: Chunk, places: list[Place], ahead: list[Place], free: Free
        ) -> list[Place]:
            cause = (
                (has_overflow and _overflow(request, chunk, places, free))
                or self._misleading_vnode(host, chunk, places)
                or _passed_over(chunk, ahead, free)
            )
            causes.append(cause or "")
            return [] if cause else ahead

        packing = pack(request, self._hosts, self._free, may_span)
        return next(filter(None, causes), WRONG_ORDER) if packing.stuck else packing

    def _misleading_vnode(self, host: Host, chunk: Chunk, places: list[Place]) -> str | None:
        """can_fit_on_vnode() looks at vnodes that the job may not use, too."""
        for place in host.places:
            pools = place.pools.values()
            is_closed = place not in places or any(
                self._free[pool] != self._free_if_shared[pool] for pool in pools
            )
            is_match = all(place.matches(*label) for label in chunk.labels)
            if is_closed and is_match and has_room([place], chunk.amounts, self._free_if_shared):
                return (
                    f"PBS will not split a chunk that {place.name} could hold whole, even though "
                    "the job cannot use that vnode."
                )
        return None


def free_vnodes(hosts: Sequence[Host]) -> list[Host]:
    """The vnodes that check_node_eligibility_chunk() looks at."""
    return [
        replace(host, places=[place for place in host.places if place.state == "free"])
        for host in hosts
    ]


def _overflow(request: Request, chunk: Chunk, places: list[Place], free: Free) -> str | None:
    """match_resource() returned an int until commit e3c8fbf."""
    for name in request.sizes & chunk.amounts.keys():
        for vnode, _ in (place.pools[name] for place in places if name in place.pools):
            kilobytes = int(free[vnode, name]) // 1024
            as_counted = (kilobytes + 2**31) % 2**32 - 2**31
            if as_counted != kilobytes and as_counted * 1024 < chunk.amounts[name]:
                return (
                    "OpenPBS 22.05 and 23.06 will not run it. A chunk has to span vnodes, and for "
                    f"that they count the free {name} in kilobytes, in 32 bits. "
                    f"{format_size(kilobytes * 1024)} on {vnode} overflows that, so they find too "
                    "little, and often blame ncpus. OpenPBS's source was mended in October 2025."
                )
    return None


def _passed_over(chunk: Chunk, ahead: list[Place], free: Free) -> str | None:
    """eval_simple_selspec() marks each vnode that was too full for a whole chunk."""
    if has_room(ahead, chunk.amounts, free):
        return None
    return (
        "PBS does not go back to a vnode that was too full for an earlier chunk of the same shape, "
        "so it cannot gather what is left over on each."
    )


def _rewritten(request: Request, possible: Packing) -> Iterator[Request]:
    """The same resources in chunks that need no splitting, the least changed first."""
    yield hardest_first(request)
    hosts = {placed.host.name for placed in possible.placed}
    for pin in ("",) * (len(hosts) == 1) + ("host", "vnode"):
        pieces = (piece for placed in possible.placed for piece in _pieces(placed, pin))
        chunks = [replace(piece, count=len([*same])) for piece, same in groupby(pieces)]
        yield replace(request, chunks=chunks, arrangement="free" if pin else "pack")


def _pieces(placed: Placed, pin: str) -> Iterator[Chunk]:
    """One for each vnode. What the vnodes share goes with the first that has CPUs."""
    pools = {place.name: place.pools for place in placed.host.places}
    first = next((name for name, held in placed.holds.items() if held.get("ncpus")), "")
    pieces: dict[str, Counter[str]] = {first: Counter()} if first else {}
    for vnode, held in placed.holds.items():
        for name, amount in held.items():
            is_shared = first and pools[first].get(name) == pools[vnode].get(name)
            pieces.setdefault(first if is_shared else vnode, Counter()).update({name: amount})
    labels = [label for label in placed.chunk.labels if label[0] != pin]
    for vnode, amounts in pieces.items():
        pinned = [(pin, vnode if pin == "vnode" else placed.host.name)] * bool(pin)
        yield Chunk(1, {"ncpus": 0, **amounts}, labels + pinned)


def _select(request: Request) -> str:
    def written(chunk: Chunk) -> str:
        pairs = [(name, _amount(n, name in request.sizes)) for name, n in chunk.amounts.items()]
        return ":".join([str(chunk.count), *map("=".join, pairs + chunk.labels)])

    sharing = {"vnode": ":excl", "host": ":exclhost", None: ""}[request.exclusive]
    return f"select={'+'.join(map(written, request.chunks))},place={request.arrangement}{sharing}"


def _amount(amount: Amount, is_size: bool) -> str:
    for unit, size in ("gb", 1 << 30), ("mb", 1 << 20):
        if is_size and amount % size == 0:
            return f"{int(amount) // size}{unit}"
    return format_amount(amount, is_size)
