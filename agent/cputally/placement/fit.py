"""Whether a request fits now, when it would, and what could run before it without delaying it."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cputally.placement.cluster import Cluster, Host, Pool, Tenant
from cputally.placement.exec_vnode import format_chunk
from cputally.placement.packing import Free, Packing, free_on, pack
from cputally.placement.placer import rounded
from cputally.placement.request import Request
from cputally.placement.shortage import Shortage, mismatch, shortages
from cputally.placement.view import Amount, Holdings
from cputally.util.errors import CputallyError, UsageError


@dataclass
class Gap:
    vnode: str
    ncpus: Amount
    cpuset: str | None


@dataclass
class Backfill:
    """The CPUs that stand free, on the hosts that the request waits for, until it can start."""

    ncpus: Amount
    vnodes: list[Gap]
    spare_ncpus: Amount  # those of them that the request will not need
    walltime: float | None = None  # of the small job that was asked about
    would_delay: bool | None = None


@dataclass
class Fit:
    request: str
    verdict: Literal["fits", "waits", "cannot"]
    fits: bool = False
    exec_vnode: str | None = None  # now, or once it can start
    placement: list[Holdings] = field(default_factory=list)  # one for each chunk
    chunks: int = 0
    chunks_placed: int = 0
    short: list[Shortage] = field(default_factory=list)
    mismatch: str | None = None
    start_in_seconds: float | None = None
    waits_for: list[str] = field(default_factory=list)  # in the order of their ends
    backfill: Backfill | None = None
    notes: list[str] = field(default_factory=list)


def fit(request: Request, cluster: Cluster, small_walltime: float | None = None) -> Fit:
    request = _with_texts(request, cluster)
    _check_resources(request, cluster)
    count = sum(chunk.count for chunk in request.chunks)
    answer = Fit(request.text, "cannot", chunks=count, notes=_notes(request, cluster))
    answer.mismatch = mismatch(request, cluster.hosts)
    if answer.mismatch:
        return answer
    assigned = cluster.assigned()
    free = {pool: rounded(amount - assigned[pool]) for pool, amount in cluster.capacity.items()}
    now = pack(request, cluster.hosts, free)
    if not now.stuck:
        answer.verdict, answer.fits, answer.chunks_placed = "fits", True, count
        _show_placement(answer, now, request)
        return answer
    # Of the hosts that would do, those with the most CPUs free are likeliest to be ready first.
    hosts = sorted(cluster.hosts, key=lambda host: -free_on(host.places, "ncpus", free))
    if (ever := pack(request, hosts, cluster.capacity)).stuck:
        _show_shortage(answer, request, cluster, cluster.capacity, ever)
        return answer
    answer.verdict = "waits"
    _show_shortage(answer, request, cluster, free, now)
    _foresee(answer, request, hosts, free, small_walltime)
    return answer


def _with_texts(request: Request, cluster: Cluster) -> Request:
    """Treats a value such as `gpu_model=4090` as text, and not an amount, if the vnodes do."""
    texts = {name for host in cluster.hosts for place in host.places for name in place.labels}
    texts -= {resource for _, resource in cluster.capacity}
    chunks = [
        replace(
            chunk,
            amounts={name: n for name, n in chunk.amounts.items() if name not in texts},
            labels=chunk.labels + [pair for pair in chunk.written.items() if pair[0] in texts],
        )
        for chunk in request.chunks
    ]
    return replace(request, chunks=chunks)


def _check_resources(request: Request, cluster: Cluster) -> None:
    counted = {resource for _, resource in cluster.capacity}
    for chunk in request.chunks:
        for name, value in chunk.labels:
            if name in counted:
                raise UsageError(f"--fit: {name}={value} is not an amount, such as 4 or 10gb")
        for name in (name for name, amount in chunk.amounts.items() if amount):
            if name in cluster.unknown:
                raise CputallyError(f"how much {name} is free is unknown: {cluster.unknown[name]}")
            if name in cluster.sizes and name not in request.sizes:
                raise UsageError(f"--fit: {name} is a size, and needs a unit, as in {name}=10gb")
            if name in request.sizes and name in counted - cluster.sizes:
                raise UsageError(f"--fit: {name} is a plain number, and takes no unit")


def _notes(request: Request, cluster: Cluster) -> list[str]:
    notes = list(cluster.notes)
    counted = {resource for _, resource in cluster.capacity}
    asked = {name for chunk in request.chunks for name, n in chunk.amounts.items() if n}
    if absent := sorted(asked - counted):
        known = ", ".join(sorted(counted))
        notes.append(f"No vnode has any {' or '.join(absent)}. The resources here are: {known}.")
    closed = Counter(p.state for host in cluster.hosts for p in host.places if not p.usable)
    if closed:
        notes.append(f"Vnodes left out: {'; '.join(f'{n} {s}' for s, n in closed.items())}.")
    return notes


def _show_placement(answer: Fit, packing: Packing, request: Request) -> None:
    answer.placement = [placed.holds for placed in packing.placed]
    answer.exec_vnode = "+".join(format_chunk(holds, request.sizes) for holds in answer.placement)


def _show_shortage(
    answer: Fit, request: Request, cluster: Cluster, free: Free, failed: Packing
) -> None:
    answer.short = shortages(request, cluster.hosts, free, failed)
    answer.chunks_placed = len(failed.placed)
    if not answer.short:
        answer.mismatch = "no one host can take all its chunks"
    for name in (each.resource for each in answer.short if each.resource in cluster.paths):
        answer.notes.append(
            f"{name} is what is free in {cluster.paths[name]} now. Removing files would add to it."
        )
    if len(request.chunks) > 1 and len(cluster.hosts) > 1:
        answer.notes.append(
            "Chunks of different shapes are placed first-fit; another order may do better."
        )


def _released(free: Free, tenants: Iterable[Tenant]) -> Free:
    given_back: Counter[Pool] = Counter()
    for tenant in tenants:
        given_back.update(tenant.holds)
    return free | {pool: rounded(free[pool] + n) for pool, n in given_back.items() if pool in free}


def _foresee(
    answer: Fit, request: Request, hosts: Sequence[Host], free: Free, small_walltime: float | None
) -> None:
    tenants = [tenant for host in hosts for tenant in host.tenants]
    ends = sorted({tenant.seconds_left for tenant in tenants if tenant.seconds_left is not None})

    def ended_by(among: Iterable[Tenant], moment: float | None) -> list[Tenant]:
        """A `moment` of None is after every job has ended, including those with no limit."""
        if moment is None:
            return list(among)
        return [t for t in among if t.seconds_left is not None and t.seconds_left <= moment]

    def packed_at(moment: float | None) -> Packing:
        return pack(request, hosts, _released(free, ended_by(tenants, moment)))

    first = bisect.bisect_left(ends, True, key=lambda moment: not packed_at(moment).stuck)
    start = answer.start_in_seconds = ends[first] if first < len(ends) else None
    packing = packed_at(start)
    _show_placement(answer, packing, request)
    chosen = list({placed.host.name: placed.host for placed in packing.placed}.values())
    awaited = ended_by((tenant for host in chosen for tenant in host.tenants), start)
    awaited.sort(key=lambda t: (t.seconds_left is None, t.seconds_left or 0, len(t.jobids)))
    answer.waits_for = list(dict.fromkeys(jobid for t in awaited if t.holds for jobid in t.jobids))
    answer.backfill = _backfill(chosen, free, packing.left)
    answer.backfill.walltime = small_walltime
    if small_walltime is not None and start is not None and answer.backfill.ncpus:
        needed = answer.backfill.spare_ncpus < answer.backfill.ncpus
        answer.backfill.would_delay = needed and not 0 < small_walltime <= start


def _backfill(hosts: Sequence[Host], free: Free, left_at_start: Free) -> Backfill:
    backfill = Backfill(0, [], 0)
    for host in hosts:
        places = [place for place in host.places if place.usable]
        for place in places:
            if ncpus := free_on([place], "ncpus", free):
                backfill.vnodes.append(Gap(place.name, ncpus, place.free_cpuset))
        free_now = free_on(places, "ncpus", free)
        backfill.ncpus += free_now
        shared = [place for place in places if not place.exclusive]
        backfill.spare_ncpus += min(free_now, free_on(shared, "ncpus", left_at_start))
    return backfill
